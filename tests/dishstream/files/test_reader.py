"""File reading: format and encoding detection, row-level errors and memory use."""

import csv
import gzip
import io
import json
import sys
import tracemalloc

import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from structlog.testing import capture_logs

from dishstream import limits
from dishstream.errors import DishstreamError
from dishstream.events.inputs import Dish, Photo
from dishstream.events.serialization.json import DISH_PARSER
from dishstream.files.options import ReadOptions
from dishstream.files.reader import read_records
from dishstream.files.rows import CHUNK_ROWS, BadRow, PlainRows
from tests.support.files import read_file_rows, write_file, write_workbook_file

HEADER = ["Item Name", "Type", "Ingredients"]
ROWS = [
    ["Prawn Curry", "Non-Veg", "prawns, masala (cumin, chilli)"],
    ["Crème Brûlée™", "Eggetarian", "cream, egg"],
    ["Dal", "Veg", ""],
    ["Soup", "", "leek"],
]
EXPECTED_DISHES = [
    Dish("Prawn Curry", ingredients=["prawns", "masala (cumin, chilli)"], type="non_veg"),
    Dish("Crème Brûlée™", ingredients=["cream", "egg"], type="non_veg"),
    Dish("Dal", type="veg"),
    Dish("Soup", ingredients=["leek"]),
]
OBJECTS = [dict(zip(HEADER, row, strict=True)) for row in ROWS]
EVENTS = [
    {"item_name": dish.item_name, "ingredients": dish.ingredients, "labels": dish.labels}
    for dish in EXPECTED_DISHES
]


def format_csv(rows=(HEADER, *ROWS), **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n", **dialect}).writerows(rows)
    return text.getvalue()


def format_json_lines(objects):
    return "".join(json.dumps(fields, ensure_ascii=False) + "\n" for fields in objects)


def encode_parquet(objects):
    sink = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(objects), sink)
    return sink.getvalue()


FILE_CONTENTS = {
    "clean.csv": format_csv(),
    "crlf.csv": format_csv(lineterminator="\r\n"),
    "mac.csv": format_csv(lineterminator="\r"),
    "bom.csv": format_csv(quoting=csv.QUOTE_ALL).encode("utf-8-sig"),
    "windows.csv": format_csv(delimiter=";").encode("cp1252"),
    "unicode.txt": format_csv(delimiter="\t").encode("utf-16"),
    "sep.csv": "sep=;\n" + format_csv(delimiter=";"),
    "titled.csv": format_csv([["Dishes", "", ""], ["Printed on Monday, 9:00"], [], HEADER, *ROWS]),
    "gaps.csv": format_csv([HEADER, [], ROWS[0], ["", "", ""], HEADER, *ROWS[1:], []]),
    "margins.csv": format_csv([["", *row, "", ""] for row in (HEADER, *ROWS)]),
    "tabs.tsv": format_csv(delimiter="\t"),
    "events.jsonl": format_json_lines(EVENTS),
    "spelled.jsonl": "\n" + format_json_lines(OBJECTS).replace("\n", "\r\n\r\n"),
    "mixed.jsonl": format_json_lines([*EVENTS[:2], *OBJECTS[2:]]).encode("utf-16"),
    "lines.json": format_json_lines(EVENTS),
    "list.json": json.dumps(OBJECTS).encode("utf-8-sig"),
    "pretty.json": "\n".join(json.dumps(fields, indent=2) for fields in EVENTS),
    "wrapped.json": json.dumps({"version": 2, "dishes": EVENTS}, indent=2),
    "flat.parquet": encode_parquet(OBJECTS),
    "nested.parquet": encode_parquet(EVENTS),
}


@pytest.mark.parametrize("name", FILE_CONTENTS)
def test_each_format_yields_same_dishes_from_file_gzip_and_stdin(tmp_path, monkeypatch, name):
    path = write_file(tmp_path / name, FILE_CONTENTS[name])
    assert read_file_rows(path) == EXPECTED_DISHES
    assert (
        read_file_rows(write_file(tmp_path / f"{name}.gz", gzip.compress(path.read_bytes())))
        == EXPECTED_DISHES
    )
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(path.read_bytes())))
    assert read_file_rows("-") == EXPECTED_DISHES


def test_workbook_yields_same_dishes(tmp_path):
    rows = [[None, *row] for row in (["Our menu"], [], HEADER, *ROWS)]
    assert (
        read_file_rows(write_workbook_file(tmp_path / "menu.xlsx", Notes=[["Prices include tax"]], Menu=rows))
        == EXPECTED_DISHES
    )


def test_alternative_key_spelling_is_read_after_fast_path_chunk(tmp_path):
    plain_events = [{"item_name": "Dal"}] * CHUNK_ROWS
    path = write_file(
        tmp_path / "a.jsonl",
        format_json_lines([*plain_events, {"item_name": "Pulao", "Ingredients": "rice, lamb"}]),
    )
    assert read_file_rows(path)[-1].ingredients == ["rice", "lamb"]


@pytest.mark.parametrize(
    ("name", "options", "is_plain"),
    [("events.jsonl", {}, True), ("events.jsonl", {"source": "goa"}, False), ("spelled.jsonl", {}, False)],
)
def test_chunk_exposes_event_json_only_for_unmodified_events(tmp_path, name, options, is_plain):
    [chunk] = read_records(str(write_file(tmp_path / name, FILE_CONTENTS[name])), ReadOptions(**options))
    assert DISH_PARSER.parse_if_all_valid(chunk.event_json) == (EXPECTED_DISHES if is_plain else [])
    assert bool(chunk.event_json) == is_plain


def test_invalid_json_line_is_reported_and_reading_continues(tmp_path):
    oversized_line = json.dumps({"item_name": "x" * limits.MAX_RECORD_BYTES})
    text = '{"item_name": "Dal"}\n\n{"item_name": \n[1]\n{"item_name": ["a"]}\n'
    text += f'{oversized_line}\n{{"name": "Idli"}}'
    first, *bad_rows, last = read_file_rows(write_file(tmp_path / "a.jsonl", text))
    assert (first.item_name, last.item_name) == ("Dal", "Idli")
    assert [row.line for row in bad_rows] == [3, 4, 5, 6]
    assert str(bad_rows[0]).startswith(f"{tmp_path / 'a.jsonl'}, line 3: invalid JSON")
    assert "at most" in bad_rows[3].reason


def test_truncated_json_list_is_reported(tmp_path):
    dish, bad_row = read_file_rows(write_file(tmp_path / "a.json", '[{"name": "Dal"}, {"name": "Id'))
    assert dish.item_name == "Dal"
    assert "record 2: invalid JSON, so the rest of the file was not read" in str(bad_row)


def test_rejected_csv_rows_report_line_numbers(tmp_path):
    text = 'name,type,ingredients\nA,veg,"rice\nsalt"\n,veg,x\nB,maybe,x\n'
    text += 'C,veg,rice,lamb\nD,veg,"oil\nE,veg,"a, b"\n'
    rows = read_file_rows(write_file(tmp_path / "a.csv", text))
    assert [(row.line, row.reason[:18]) for row in rows if isinstance(row, BadRow)] == [
        (4, "the dish has no na"),
        (5, "labels: type must "),
        (6, "'lamb' is in a col"),
        (7, "unterminated quote"),
    ]
    assert [row.ingredients for row in rows if isinstance(row, Dish)] == [["rice", "salt"], ["a", "b"]]


def test_multiline_cells_span_chunk_boundaries(tmp_path):
    rows = [[f"Dish {number}", "a\nb\nc"] for number in range(CHUNK_ROWS)]
    path = write_file(tmp_path / "a.csv", format_csv([["name", "ingredients"], *rows, ["", "x"]]))
    *dishes, bad_row = read_file_rows(path)
    assert [dish.item_name for dish in dishes] == [name for name, _ in rows]
    assert bad_row.line == 3 * CHUNK_ROWS + 2


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    st.lists(st.text('ab ,;"\n\t|é', max_size=8).map("x{}x".format), min_size=1, max_size=5),
    st.sampled_from(",;\t|"),
)
def test_names_round_trip_with_each_delimiter(tmp_path_factory, names, delimiter):
    text = format_csv([["id", "name"], *enumerate(names)], delimiter=delimiter)
    assert [
        dish.item_name for dish in read_file_rows(write_file(tmp_path_factory.mktemp("a") / "a.csv", text))
    ] == names


def test_detected_encoding_is_logged_and_can_be_overridden(tmp_path):
    path = write_file(tmp_path / "a.csv", "name\nБорщ\n", "cp1251")
    with capture_logs() as logs:
        read_file_rows(path)
    assert "read as cp1252" in logs[0]["event"]
    assert read_file_rows(path, encoding="cp1251")[0].item_name == "Борщ"
    assert "--encoding" in read_file_rows(path, encoding="utf-8")[0].reason


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "name\nChicken\n".encode("utf-16-le"), "--encoding"),
        ("a.txt", "Dal\nIdli\n", "--format names"),
        ("a.csv.gz", gzip.compress(format_csv().encode())[:-20], "truncated"),
        ("a.xlsx", b"PK\x03\x04broken", "cannot be read as a workbook"),
        ("a.parquet", b"PAR1broken", "cannot be read as Parquet"),
    ],
)
def test_unreadable_file_error_states_cause(tmp_path, name, content, message):
    with pytest.raises(DishstreamError, match=message):
        read_file_rows(write_file(tmp_path / name, content))


def test_missing_file_raises_and_empty_file_warns(tmp_path):
    with pytest.raises(DishstreamError, match="No such file"):
        read_file_rows(tmp_path / "none.csv")
    with capture_logs() as logs:
        assert read_file_rows(write_file(tmp_path / "a.csv", "")) == []
    assert "no records" in logs[0]["event"]


def test_names_format_reads_one_name_per_line(tmp_path):
    rows = read_file_rows(write_file(tmp_path / "a.txt", 'Rice, lamb\n\n12" Pizza\n'), format="names")
    assert [dish.item_name for dish in rows] == ["Rice, lamb", '12" Pizza']


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", '{"image": "shots/1.jpg", "labels": {"ingredients": ["Rice", "shrimp"]}}'),
        ("a.csv", 'Photo,Ingredients\nshots\\1.jpg,"rice, shrimp"\n'),
        ("b.csv", "filename,ingredients\nshots/1.jpg,rice; shrimp\n"),
    ],
)
def test_photo_path_is_resolved_relative_to_input_file(tmp_path, name, content):
    [photo] = read_file_rows(write_file(tmp_path / name, content))
    assert (photo.image, photo.labels.ingredients) == (str(tmp_path / "shots/1.jpg"), ["rice", "shrimp"])


def test_dish_image_path_is_resolved_and_url_is_unchanged(tmp_path):
    rows = read_file_rows(
        write_file(tmp_path / "a.csv", "name,image\nA,https://menus.example/a.jpg\nB,b.jpg\nC,\n")
    )
    assert [dish.image for dish in rows] == ["https://menus.example/a.jpg", str(tmp_path / "b.jpg"), ""]


def test_photo_id_is_input_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "shots/more").mkdir(parents=True)
    for name in ("b.JPG", "a.png", "more/c.heic", "._a.png", "notes.txt"):
        write_file(tmp_path / "shots" / name, b"")
    assert [photo.id for photo in read_file_rows("shots/")] == [
        "shots/a.png",
        "shots/b.JPG",
        "shots/more/c.heic",
    ]
    assert read_file_rows("shots/a.png") == [Photo(image=str(tmp_path / "shots/a.png"), id="shots/a.png")]


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl", "a.json"])
def test_peak_memory_is_independent_of_file_size(tmp_path, name):
    def measure_peak_memory(row_count):
        events = [{"item_name": f"Dish {number} " + "x" * 300} for number in range(row_count)]
        text = {
            "a.csv": format_csv([["name"], *map(dict.values, events)]),
            "a.jsonl": format_json_lines(events),
        }
        path = write_file(tmp_path / name, text.get(name) or json.dumps(events))
        tracemalloc.start()
        try:
            assert sum(len(chunk.rows) for chunk in read_records(str(path), ReadOptions())) == row_count
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert measure_peak_memory(10 * CHUNK_ROWS) < 1.3 * measure_peak_memory(3 * CHUNK_ROWS)


def test_small_chunks_yield_same_rows_as_default_chunks(tmp_path):
    records = [{"id": str(n), "item_name": f" Dal {n} ", "ingredients": ["lentils"]} for n in range(3_000)]
    records[2_400] |= {"allergens": ["milk"]}
    records[2_900] |= {"item_name": " "}
    path = tmp_path / "dishes.jsonl"
    path.write_text("".join(f"{json.dumps(record)}\n" for record in records))
    small_chunks = list(read_records(str(path), ReadOptions(small_chunks=True)))
    assert {isinstance(chunk.rows, PlainRows) for chunk in small_chunks} == {False, True}
    expected = [row for chunk in read_records(str(path), ReadOptions()) for row in chunk.rows]
    assert [row for chunk in small_chunks for row in chunk.rows] == expected

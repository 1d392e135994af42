import csv
import zipfile

import openpyxl
import pytest
from openpyxl.chart import BarChart
from openpyxl.styles import Font

from dishstream.errors import DishstreamError
from dishstream.events.outputs import Answer, PhotoResult, Prediction, SeenIngredient, Withheld
from dishstream.files.options import ReadOptions
from dishstream.files.reader import read_records
from dishstream.files.rows import BadRow
from dishstream.files.writers.table import TableWriter
from tests.support.files import write_file, write_workbook_file

PREDICTION_HEADINGS = [
    "predicted_type",
    "predicted_type_because",
    "predicted_egg",
    "predicted_withheld",
    "predicted_note",
]
PRAWN_CELLS = ["non_veg", "prawn", "unsure", "unknown term (awarma): egg", ""]
UNSURE_CELLS = ["unsure", "", "unsure", "unknown term (awarma): type, egg", ""]
WITHHELD = Withheld(reason="unknown_term", terms=["awarma"])


def predict_row(row):
    if isinstance(row, BadRow):
        return row
    is_prawn = "Prawn" in row.item_name
    labels = {
        "type": Answer(value="non_veg", best="non_veg", p=1, because=["prawn"])
        if is_prawn
        else Answer(value=None, best="veg", p=0.6, because=[], withheld=WITHHELD),
        "egg": Answer(value=None, best=False, p=0.9, because=[], withheld=WITHHELD),
    }
    return Prediction(id=row.id, model_version=1, novel=False, labels=labels).model_dump_json().encode()


def write_predictions(output, *inputs, predict=predict_row):
    with TableWriter(output) as table:
        for path in inputs:
            for chunk in read_records(str(path), ReadOptions(needs_labels=False)):
                table.add_chunk(chunk, [predict(row) for row in chunk.rows])
    return output


def read_cells(path, delimiter=","):
    if path.suffix == ".xlsx":
        rows = openpyxl.load_workbook(path).worksheets[0].iter_rows(values_only=True)
        return [["" if cell is None else cell for cell in row] for row in rows]
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file, delimiter=delimiter))


@pytest.mark.parametrize("output", ["out.csv", "out.xlsx"])
def test_output_preserves_rows_and_columns_and_appends_predictions(tmp_path, output):
    menu = write_file(
        tmp_path / "menu.csv", "Lunch\nPrice,Name,Price\n007,Prawn Curry,-5\n\n3,,4\n1,Soup,2,ham\n1,Soup,2\n"
    )
    title, header, prawn, blank, unnamed, overflowing, soup = read_cells(
        write_predictions(tmp_path / output, menu)
    )
    assert title[0] == "Lunch"
    assert header == ["Price", "Name", "Price", "", *PREDICTION_HEADINGS]
    assert prawn == ["007", "Prawn Curry", "-5", "", *PRAWN_CELLS]
    assert not any(blank)
    assert unnamed == ["3", "", "4", "", "", "", "", "", "not read: the dish has no name"]
    assert overflowing[:5] == ["1", "Soup", "2", "ham", ""]
    assert soup == ["1", "Soup", "2", "", *UNSURE_CELLS]


def test_overwriting_input_is_idempotent(tmp_path):
    menu = write_file(tmp_path / "menu.csv", "Name;Price\nPrawn Sauté;3,50\n=1+1;2\n", "cp1252")
    menu.chmod(0o640)
    first_output = write_predictions(menu, menu).read_bytes()
    assert read_cells(menu, ";")[1] == ["Prawn Sauté", "3,50", *PRAWN_CELLS]
    assert write_predictions(menu, menu).read_bytes() == first_output
    assert menu.stat().st_mode & 0o777 == 0o640
    assert list(tmp_path.iterdir()) == [menu]


def test_failure_leaves_output_unchanged(tmp_path):
    menu = write_file(tmp_path / "menu.csv", "Name\nDal\n")
    with pytest.raises(DishstreamError, match="cannot be read"):
        write_predictions(menu, menu, tmp_path / "missing.csv")
    assert menu.read_text() == "Name\nDal\n"
    assert list(tmp_path.iterdir()) == [menu]


def test_formula_text_is_escaped(tmp_path):
    formulas = ["=1+1", "+SUM(A1)", "-2+3", "@A1"]
    menu = write_file(tmp_path / "menu.csv", "Name,=B2\n" + "".join(f"{text},x\n" for text in formulas))
    rows = read_cells(write_predictions(tmp_path / "out.csv", menu))
    assert [rows[0][1], *(row[0] for row in rows[1:])] == [f"'{text}" for text in ["=B2", *formulas]]
    book = write_predictions(tmp_path / "out.xlsx", menu)
    assert [row[0] for row in read_cells(write_predictions(book, book))[1:]] == formulas
    assert b"<f>" not in zipfile.ZipFile(book).read("xl/worksheets/sheet1.xml")


def test_workbook_output_preserves_other_sheets_and_formatting(tmp_path):
    path = write_workbook_file(
        tmp_path / "a.xlsx", Menu=[["Lunch"], ["Name", "Price"], ["Prawn Curry", 3.5]], Notes=[["VAT"]]
    )
    book = openpyxl.load_workbook(path)
    book["Menu"]["A3"].font = Font(italic=True)
    book.save(path)
    assert read_cells(write_predictions(write_predictions(path, path), path))[1:] == [
        ["Name", "Price", *PREDICTION_HEADINGS],
        ["Prawn Curry", 3.5, *PRAWN_CELLS],
    ]
    book = openpyxl.load_workbook(path)
    assert book["Menu"]["A3"].font.italic
    assert book["Notes"]["A1"].value == "VAT"


def test_workbook_with_chart_is_not_overwritten(tmp_path):
    book = openpyxl.load_workbook(path := write_workbook_file(tmp_path / "a.xlsx", Menu=[["Name"], ["Dal"]]))
    book["Menu"].add_chart(BarChart(), "D2")
    book.save(path)
    original_bytes = path.read_bytes()
    with pytest.raises(DishstreamError, match="use a different --output"):
        write_predictions(path, path)
    assert path.read_bytes() == original_bytes


def test_inputs_with_different_columns_are_merged(tmp_path):
    first = write_file(tmp_path / "a.jsonl", '{"item_name": "Prawn Fry", "ingredients": ["oil"]}\nbroken\n')
    second = write_file(tmp_path / "b.csv", "Price,item_name\n3,Soup\n")
    header, prawn, invalid, soup = read_cells(write_predictions(tmp_path / "out.csv", first, second))
    assert header == ["item_name", "ingredients", "unread_text", "Price", *PREDICTION_HEADINGS]
    assert (prawn, soup) == (
        ["Prawn Fry", '["oil"]', "", "", *PRAWN_CELLS],
        ["Soup", "", "", "3", *UNSURE_CELLS],
    )
    assert invalid[2] == "broken"


def test_undecodable_row_is_written_with_replacement_characters(tmp_path):
    menu = write_file(
        tmp_path / "a.csv", b"\xef\xbb\xbfName\n" + (b"Dal" * 300 + b"\n") * 2_000 + b"Cr\xe8me\n"
    )
    with TableWriter(tmp_path / "out.csv") as table:
        *_, last = read_records(str(menu), ReadOptions())
        table.add_chunk(last, [predict_row(row) for row in last.rows])
    assert read_cells(tmp_path / "out.csv")[-1][0] == "Cr?me"
    with pytest.raises(DishstreamError, match="use a different --output"):
        write_predictions(menu, menu)


def test_empty_table_preserves_header(tmp_path):
    menu = write_file(tmp_path / "menu.csv", "Name,Price\n")
    assert read_cells(write_predictions(menu, menu)) == [["Name", "Price", "predicted_note"]]


def test_photo_rows_include_predicted_ingredients(tmp_path):
    ingredients = [SeenIngredient(name=name, p=0.9) for name in ("rice", "shrimp")]
    result = (
        PhotoResult(id="a", model_version=1, food=True, ingredients=ingredients).model_dump_json().encode()
    )
    photo = write_file(tmp_path / "a.jpg", b"")
    assert read_cells(write_predictions(tmp_path / "out.csv", photo, predict=lambda _: result))[1] == [
        str(photo),
        "yes",
        "rice, shrimp",
        "",
    ]


def test_integer_id_beyond_64_bits_is_written_exactly(tmp_path):
    path = write_file(tmp_path / "a.jsonl", f'{{"id": {2**70 + 1}, "item_name": "Dal"}}\n')
    write_predictions(tmp_path / "out.csv", path)
    assert f"{2**70 + 1},Dal," in (tmp_path / "out.csv").read_text()

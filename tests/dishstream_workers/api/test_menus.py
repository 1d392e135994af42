import base64
import csv
import gzip
import io
import subprocess
import sys

import openpyxl
import pytest

from dishstream.events.topics import Topic
from dishstream_workers.api import menu_tagging
from harness.deployment import Deployment
from tests.support.api import create_png, run_api

ROWS = [
    ["Dish", "Ingredients", "Price"],
    ["Prawn Curry", "prawns, coconut", 9],
    ["=1+1 Dal", "lentils, awarma", 6],
    ["", "rice", 2],
    ["Omelette", "egg", 5],
]


@pytest.fixture(scope="module")
def deployment(tmp_path_factory):
    return Deployment.create(tmp_path_factory.mktemp("home"))


@pytest.fixture(scope="module")
def api(deployment):
    with run_api(deployment.settings) as client:
        yield client


def create_csv(rows):
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue().encode()


def create_workbook(rows, edit_sheet=lambda sheet: None):
    workbook, buffer = openpyxl.Workbook(), io.BytesIO()
    for row in rows:
        workbook.active.append(row)
    for row in workbook.active.iter_rows():
        row[0].data_type = "s"
    edit_sheet(workbook.active)
    workbook.create_sheet("Notes").append(["Closed on Mondays"])
    workbook.save(buffer)
    return buffer.getvalue()


def parse_csv(response):
    assert response.status == 200, response.data
    return list(csv.DictReader(io.StringIO(response.data.decode("utf-8-sig"))))


def test_csv_response_equals_command_output(api, deployment, tmp_path):
    (tmp_path / "menu.csv").write_bytes(create_csv(ROWS))
    command = [sys.executable, "-m", "dishstream_workers.cli", "predict", "menu.csv", "-o", "tagged.csv"]
    subprocess.run(command, env=deployment.env, cwd=tmp_path, capture_output=True, check=False)
    response = api.post("/v1/menus/tag", body=create_csv(ROWS))
    assert response.data == (tmp_path / "tagged.csv").read_bytes()
    assert [(row["Dish"], row["predicted_type"]) for row in parse_csv(response)] == [
        ("Prawn Curry", "non_veg"),
        ("'=1+1 Dal", "unsure"),
        ("", ""),
        ("Omelette", "non_veg"),
    ]
    assert [response.headers[f"Dishstream-{name}-Count"] for name in ("Dish", "Bad-Row")] == ["3", "1"]
    assert api.read_records(Topic.DISHES) == []


def test_report_contains_workbook_with_all_sheets_and_bad_rows(api):
    fields = {"file": ("../Menü.xlsx", create_workbook(ROWS))}
    report = api.post("/v1/menus/tag?only=type", fields=fields, headers={"Accept": "application/json"}).json()
    assert (report["file_name"], report["dish_count"]) == ("Menü-tagged.xlsx", 3)
    assert [row["line"] for row in report["dishes"] + report["bad_rows"]] == [2, 3, 5, 4]
    workbook = openpyxl.load_workbook(io.BytesIO(base64.b64decode(report["content"])))
    assert workbook.sheetnames == ["Sheet", "Notes"]
    assert [cell.value for cell in workbook.active[2]][:4] == [*ROWS[1], "non_veg"]
    assert workbook.active["A3"].data_type == "s"


def test_query_selects_columns_legend_and_output_format(api):
    api.versions.legends.put("goa", {"7": "peanut"})
    content = create_workbook([["Was, genau", "Allergens"], ["Dal", "7"]])
    assert "no item_name" in api.post("/v1/menus/tag", body=content).json()["detail"]
    response = api.post("/v1/menus/tag?source=goa&output=csv&column=item_name=Was,%20genau", body=content)
    assert parse_csv(response)[0]["predicted_peanut"] == "yes"


def test_image_references_are_never_opened(api, tmp_path):
    (tmp_path / "plate.png").write_bytes(create_png())
    references = [str(tmp_path / "plate.png"), f"{api.url}/v1/recent"]
    rows = parse_csv(
        api.post(
            "/v1/menus/tag", body=create_csv([["Dish", "Image"], *(["Fish Fry", x] for x in references)])
        )
    )
    assert [(row["Image"], row["predicted_type"]) for row in rows] == [(x, "non_veg") for x in references]
    rows = parse_csv(api.post("/v1/menus/tag", body=create_csv([["Image"], *([x] for x in references)])))
    assert ["photos are not read" in row["predicted_note"] for row in rows] == [True, True]
    assert b'route="/v1/recent"' not in api.get("/metrics").data


@pytest.mark.parametrize(
    ("create_content", "status", "message"),
    [
        (lambda: b"", 422, "no dishes"),
        (lambda: b"Dish,Price\n", 422, "no dishes"),
        (create_png, 422, "CSV, TSV or XLSX"),
        (lambda: gzip.compress(create_csv(ROWS)), 422, "CSV, TSV or XLSX"),
        (lambda: create_workbook(ROWS)[:-100], 422, "cannot be read as a workbook"),
        (lambda: b"Dish" + b",x" * 300 + b"\nDal\n", 422, "column count"),
        (lambda: b"Dish,Price\nDal" + b",x" * 300, 413, "column count"),
        (lambda: b"Dish\n" + b"Dal\n" * 101, 413, "row count"),
        (lambda: b"Dish\n" + b"x" * menu_tagging.MAX_MENU_BYTES, 413, "size"),
        (lambda: create_workbook(ROWS, lambda sheet: sheet.merged_cells.add("E9:ZZ9000")), 413, "cell count"),
    ],
)
def test_unreadable_or_oversized_menu_is_rejected(api, monkeypatch, create_content, status, message):
    monkeypatch.setattr(menu_tagging, "MAX_ROWS", 100)
    response = api.post("/v1/menus/tag", body=create_content())
    assert response.status == status
    assert message in response.json()["detail"]


@pytest.mark.parametrize("query", ["only=tpye", "column=nonsense", "encoding=zip", "output=pdf"])
def test_invalid_query_is_rejected(api, query):
    assert api.post(f"/v1/menus/tag?{query}", body=create_csv(ROWS)).status == 400

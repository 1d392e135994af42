import openpyxl
import pytest

from dishstream.errors import DishstreamError
from tests.support.files import read_file_rows, write_workbook_file


def test_multiple_dish_sheets_require_sheet_option(tmp_path):
    path = write_workbook_file(tmp_path / "a.xlsx", Lunch=[["Name"], ["Dal"]], Dinner=[["Name"], ["Idli"]])
    with pytest.raises(DishstreamError, match="'Lunch', 'Dinner'; choose with --sheet"):
        read_file_rows(path)
    assert read_file_rows(path, sheet="dinner") == read_file_rows(path, sheet="2")
    assert read_file_rows(path, sheet="2")[0].item_name == "Idli"
    with pytest.raises(DishstreamError, match="no sheet 'Tea'"):
        read_file_rows(path, sheet="Tea")


def test_numeric_and_boolean_cells_are_read_as_displayed(tmp_path):
    [dish] = read_file_rows(
        write_workbook_file(tmp_path / "a.xlsx", A=[["id", "Name", "Vegan", "Egg"], [17, 65, True, 0]])
    )
    assert (dish.id, dish.item_name, dish.labels) == ("17", "65", {"vegan": True, "egg": False})


def test_merged_cell_applies_to_every_spanned_row(tmp_path):
    rows = [["Name", "Ingredients", None], ["Half Biryani", "lamb", "rice"], ["Full Biryani", None, "rice"]]
    book = openpyxl.load_workbook(path := write_workbook_file(tmp_path / "a.xlsx", A=rows))
    book["A"].merge_cells("B1:C1")
    book["A"].merge_cells("B2:B3")
    book.save(path)
    assert [dish.ingredients for dish in read_file_rows(path)] == [["lamb", "rice"]] * 2


def test_formula_without_cached_result_rejects_row(tmp_path):
    rows = [["Name", "Price", "Ingredients"], ["Dal", "=1+1", "lentils"], ["Pulao", 2, "=Other!A1"]]
    dal, pulao = read_file_rows(write_workbook_file(tmp_path / "a.xlsx", A=rows))
    assert dal.ingredients == ["lentils"]
    assert "row 3: the formula in C3 has no cached result" in str(pulao)


def test_oversized_used_range_is_rejected_before_loading(tmp_path):
    book = openpyxl.load_workbook(path := write_workbook_file(tmp_path / "a.xlsx", A=[["Name"], ["Dal"]]))
    book["A"]["XFD5000"] = "x"
    book.save(path)
    with pytest.raises(DishstreamError, match="XFD5000"):
        read_file_rows(path)

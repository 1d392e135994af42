"""Menus that are laid out for print, and the options that go with them."""

import json

import openpyxl
import pytest

from dishstream.errors import DishstreamError
from dishstream.events.inputs import Dish
from dishstream.files.corrections import encode_correction
from dishstream.files.legends import read_legend_file
from dishstream.files.options import ReadOptions
from dishstream.files.reader import read_records
from tests.support.files import read_file_rows, write_file, write_workbook_file


@pytest.fixture
def read_csv(tmp_path):
    return lambda text, **options: read_file_rows(write_file(tmp_path / "menu.csv", text), **options)


def test_restaurant_workbook_with_sections_sizes_and_legend(tmp_path):
    rows = [
        ["The Copper Pot"],
        ["Dish", "Size", "Price", "Add-ons", "Allergens"],
        ["STARTERS"],
        ["Soup (V)", "Cup", 4, None, 7],
        [None, "Bowl", 6],
        [],
        ["LAMB"],
        ["Saag GF", None, 12, "Naan +£2"],
        ["Korma (N)"],
        ["Large", None, 14],
        [],
        ["Key: (V) Vegetarian (N) Contains peanuts GF = Gluten free"],
        ["7", "Milk"],
        ["Please tell your server about any allergies."],
    ]
    dishes = read_file_rows(write_workbook_file(tmp_path / "a.xlsx", Menu=rows))
    assert [(dish.item_name, dish.section, dish.description, dish.allergens) for dish in dishes] == [
        ("Soup (vegetarian)", "STARTERS", "Cup", ("dairy",)),
        ("Soup (vegetarian)", "STARTERS", "Bowl", ("dairy",)),
        ("Saag (gluten free)", "LAMB", "", ()),
        ("Korma", "LAMB", "", ("peanut",)),
        ("Korma", "LAMB", "Large", ("peanut",)),
    ]
    assert [option.name for option in dishes[2].options] == ["Naan"]
    assert len({dish.id for dish in dishes}) == len(dishes)


def test_legend_sheet_applies_to_dish_sheet(tmp_path):
    path = write_workbook_file(
        tmp_path / "a.xlsx", Menu=[["Dish", "Allergens"], ["Dal", "F"]], Key=[["F", "Soya"]]
    )
    assert read_file_rows(path)[0].allergens == ("soy",)


def test_same_name_under_two_headings_gets_two_ids(read_csv):
    first, second = read_csv("Item,Price\nChicken,\nBiryani,8\nVegetable,\nBiryani,7\n")
    assert (first.section, second.section) == ("Chicken", "Vegetable")
    assert first.id == Dish("Biryani").id != second.id


def test_heading_is_found_beside_row_numbers_and_total_is_skipped(read_csv):
    [dish] = read_csv("No,Item,Price,Checked\n1,LAMB,,ok\n2,Saag,8,ok\n3,Total,8,ok\n")
    assert (dish.item_name, dish.section) == ("Saag", "LAMB")


def test_unpriced_dish_is_not_a_heading(read_csv):
    dishes = read_csv("Item,Price\nLAMB,\nSaag,8\nLobster Thermidor,\nDopiaza,7\n")
    assert [(dish.section, dish.unread) for dish in dishes] == [
        ("LAMB", ()),
        ("LAMB", ()),
        ("LAMB", ("row above: Lobster Thermidor",)),
    ]


@pytest.mark.parametrize(
    "text", ["id,name\n1,Egg\n2,Fish\n", "name,type\nPB,Vegan\nBLT,\n", "name\nSoup\nChicken\n"]
)
def test_short_rows_are_neither_legends_nor_headings(read_csv, text):
    assert [type(row) for row in read_csv(text)] == [Dish, Dish]


def test_general_footnote_is_unread_for_every_dish(read_csv):
    dishes = read_csv("Item,Price\nChips,3\nDal,5\n,\nAll our food is fried in lard,\n")
    assert [dish.unread for dish in dishes] == [("note: All our food is fried in lard",)] * 2


def test_category_on_first_row_applies_to_its_group(read_csv):
    dishes = read_csv("Category,Item\nMutton,Korma\n,Saag\nSides,Rice\n")
    assert [dish.section for dish in dishes] == ["Mutton", "Mutton", "Sides"]


def test_derived_id_depends_on_row_text_and_not_on_its_fields(read_csv):
    [dish] = read_csv("Category,Item,Allergens,Description,Extras\nMains,Dal,Milk,Lentils,Rice\n")
    assert (dish.description, dish.id) == (
        "Lentils",
        Dish("Dal", description="Milk\nLentils\nRice\nMains").id,
    )


def test_unnamed_column_is_unread_and_a_column_can_be_ignored(read_csv):
    text = "Item,Supplier,\nDal,Fish Ltd,with lamb\n"
    assert read_csv(text)[0].unread == ("Supplier: Fish Ltd", "column 3: with lamb")
    assert read_csv(text, columns=(("ignore", "Supplier"),))[0].unread == ("column 3: with lamb",)


def test_measurement_is_refused_as_label_but_scale_is_not(read_csv):
    text = "Item,kcal,Heat\nDal,310,2\n"
    with pytest.raises(DishstreamError, match="'kcal' contains numbers such as 310"):
        read_csv(text, labels=(("kcal", "kcal"),))
    assert read_csv(text, labels=(("heat", "Heat"),))[0].labels == {"heat": "2"}


def test_zero_padded_workbook_id_is_read_as_shown(tmp_path):
    book = openpyxl.load_workbook(
        path := write_workbook_file(tmp_path / "a.xlsx", A=[["ID", "Name"], [8, "Dal"]])
    )
    book["A"]["A2"].number_format = "000"
    book.save(path)
    assert read_file_rows(path)[0].id == "008"


@pytest.mark.parametrize(
    "text", ['{"7": "Milk", "N": "Nuts"}', "code,meaning\n7,Milk\nN,Nuts\n", "Key\n7 = Milk\nN: Nuts\n"]
)
def test_legend_file_formats(tmp_path, text):
    assert read_legend_file(str(write_file(tmp_path / "legend.txt", text))) == {"7": "Milk", "N": "Nuts"}


@pytest.mark.parametrize("text", ['{"N": "Nuts", "N": "Milk"}', "{'N': 'Nuts', 'N': 'Milk'}"])
def test_legend_file_with_duplicate_key_is_refused(tmp_path, text):
    with pytest.raises(DishstreamError, match="line 1"):
        read_legend_file(str(write_file(tmp_path / "legend.txt", text)))


def test_legend_file_with_unreadable_line_is_refused(tmp_path):
    with pytest.raises(DishstreamError, match="line 2: expected CODE = MEANING"):
        read_legend_file(str(write_file(tmp_path / "legend.txt", "7 = Milk\nask the staff\n")))


@pytest.mark.parametrize(
    ("name", "text", "labels"),
    [
        ("a.csv", "ID,Egg,Reviewer\nd1,yes,Asha\n", {"egg": True}),
        (
            "a.jsonl",
            '{"id":"d1","labels":{"egg":true,"fish":null},"reviewer":"Asha"}',
            {"egg": True, "fish": None},
        ),
    ],
)
def test_correction_needs_only_id_and_labels(tmp_path, name, text, labels):
    [chunk] = read_records(str(write_file(tmp_path / name, text)), ReadOptions(are_corrections=True))
    assert json.loads(encode_correction(chunk.rows[0], chunk, 0)) == {
        "id": "d1",
        "labels": labels,
        "reviewer": "Asha",
    }

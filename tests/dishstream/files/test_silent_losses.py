"""Content outside a dish's own row or object, which must reach the dish or refuse the file."""

import json

import openpyxl
import pytest
from openpyxl.comments import Comment
from openpyxl.styles import Font

from dishstream.errors import DishstreamError
from dishstream.files.readers import delimited, json_values
from dishstream.files.rows import CHUNK_ROWS
from tests.support.files import read_file_rows, write_file, write_workbook_file
from tests.support.model import load_model, parse_predictions


@pytest.fixture
def read_text(tmp_path):
    return lambda text, name="menu.csv", **options: read_file_rows(
        write_file(tmp_path / name, text), **options
    )


def build_long_menu(row_count):
    foot = ",\nN = contains peanuts,\nAll our food is fried in lard,\n"
    return "Item,Price\nKorma (N),8\n" + "Dal,5\n" * (row_count - 1) + foot


def build_long_export(**trailing_fields):
    items = [{"id": f"i{index}", "name": "Saag", "description": "spinach " * 250} for index in range(600)]
    return json.dumps({"items": items, **trailing_fields})


@pytest.mark.parametrize("row_count", [CHUNK_ROWS + 10, CHUNK_ROWS - 2, 2 * CHUNK_ROWS - 3])
def test_foot_of_long_table_applies_to_first_row(read_text, row_count):
    dishes = read_text(build_long_menu(row_count))
    assert len(dishes) == row_count
    assert (dishes[0].allergens, dishes[0].unread) == (("peanut",), ("note: All our food is fried in lard",))


def test_foot_beyond_read_ahead_limit_refuses_file(read_text, monkeypatch):
    monkeypatch.setattr(delimited, "_READ_AHEAD_BLOCKS", 1)
    with pytest.raises(DishstreamError, match="after line 2001 was not applied to the earlier rows"):
        read_text(build_long_menu(CHUNK_ROWS + 10))


def test_categories_after_long_wrapped_list_are_read(read_text):
    dishes = read_text(build_long_export(categories=[{"name": "Mutton", "item_ids": ["i0"]}]), "a.json")
    assert [dish.section for dish in dishes] == ["Mutton"] + [""] * 599


def test_wrapped_list_over_document_limit_is_streamed_only_without_context(read_text, monkeypatch):
    monkeypatch.setattr(json_values, "_MAX_DOCUMENT_BYTES", 1 << 20)
    assert len(read_text(build_long_export(meta={"name": "page 1"}, total=600), "a.json")) == 600
    with pytest.raises(DishstreamError, match="at most 1 MiB"):
        read_text(build_long_export(legend={"N": "Nuts"}), "a.json")


def test_name_without_price_among_unstyled_headings_is_a_dish(read_text):
    dishes = read_text("Item,Price\nMains,\nDal,5\nLobster Thermidor,\nSaag,8\nDesserts,\nKheer,4\n")
    assert [(dish.item_name, dish.section, dish.unread) for dish in dishes] == [
        ("Dal", "Mains", ()),
        ("Lobster Thermidor", "", ("section: Mains",)),
        ("Saag", "", ("section: Mains", "row above: Lobster Thermidor")),
        ("Kheer", "Desserts", ()),
    ]


@pytest.mark.parametrize("rows_below", ["Saag,8\nRice,3\n", ""])
def test_long_name_without_price_is_a_dish_and_unread_for_dish_above(read_text, rows_below):
    name = "Pan fried sea bass with lemon and capers"
    dishes = read_text(f"Item,Price\nDal,5\n{name},\n{rows_below}")
    assert (dishes[0].unread, dishes[1].item_name) == ((f"row below: {name}",), name)


def test_description_on_row_below_belongs_to_dish_above(read_text):
    dishes = read_text(
        'Item,Price\nSalad,6\n"Lettuce, anchovies",\nSoup,4\nTomato and bacon,\nRice,3\nghee,\n'
    )
    assert [dish.description for dish in dishes] == ["Lettuce, anchovies", "Tomato and bacon", "ghee"]


def test_ingredient_row_without_name_is_unread_for_dish_above(read_text):
    assert read_text("Item,Ingredients\nPilau,rice\n,bacon\n")[0].unread == ("row below: bacon",)


def test_add_on_rows_are_options_of_dish_above(read_text):
    dishes = read_text("Item,Price\nSalad,6\nAdd chicken,2\n+ bacon,1\n")
    assert [option.name for option in dishes[0].options] == ["Add chicken", "bacon"]


def test_workbook_bold_row_is_heading_and_comment_is_unread(tmp_path):
    rows = [["Item", "Price"], ["Clay Oven"], ["Naan", 3], ["Olives"], ["Dal", 5]]
    book = openpyxl.load_workbook(path := write_workbook_file(tmp_path / "a.xlsx", A=rows))
    book["A"]["A2"].font = Font(bold=True)
    book["A"]["B3"].comment = Comment("brushed with lard", "")
    book.save(path)
    dishes = read_file_rows(path)
    assert [(dish.item_name, dish.section) for dish in dishes] == [
        (name, "Clay Oven") for name in ("Naan", "Olives", "Dal")
    ]
    assert dishes[0].unread == ("comment: brushed with lard",)


def test_starred_mark_is_not_a_claim(read_text):
    [dish] = read_text("Item,Tags\nBrownie,GF*\n")
    assert "gluten free" not in dish.description
    dishes = read_text("Item,Price\nSoup GF,4\nPie GF*,9\n,\nKey: GF Gluten free  GF* Ask staff,\n")
    assert [dish.item_name for dish in dishes] == ["Soup (gluten free)", "Pie (Ask staff)"]


def test_till_modifier_sets_are_options_and_option_value_is_variation(read_text):
    [dish] = read_text("Item,Modifier Set - Bacon,Modifier Set - Ham,Option Value 1\nRice,Y,N,Pork\n")
    assert ([option.name for option in dish.options], dish.description, dish.unread) == (
        ["Bacon"],
        "Pork",
        (),
    )


def test_platform_export_declares_allergens_and_has_no_setting_as_option(read_text):
    group = {"range": {"min": 0, "max": 1}, "values": [{"name": [{"lang": "en", "value": "Mint"}]}]}
    record = {"name": "Rice", "tags": ["Egg"], "nutritional_info": {"allergens": ["SOY"]}, "options": [group]}
    [dish] = read_text(json.dumps([record]), "a.json")
    assert (set(dish.allergens), [option.name for option in dish.options]) == ({"egg", "soy"}, ["Mint"])


@pytest.mark.parametrize("name", ["Yorkshire Puddings", "Fish Cakes", "Prawns"])
def test_unpriced_dish_named_like_a_course_is_a_dish(read_text, name):
    dishes = read_text(f"Item,Price\nSTARTERS,\nSoup,4\n{name},\nSalad,5\nRice,3\n")
    assert [dish.item_name for dish in dishes] == ["Soup", name, "Salad", "Rice"]
    assert dishes[2].unread == (f"row above: {name}",)


def test_plain_subheadings_under_styled_heading_are_sections(read_text):
    dishes = read_text("Item,Price\nMAINS,\nFish,\nKorma,8\nPrawns,\nMadras,9\n")
    assert [dish.section for dish in dishes] == ["MAINS / Fish", "MAINS / Prawns"]


@pytest.mark.parametrize("price_heading", ['"12"""', "Takeaway", "L"])
def test_price_column_is_found_under_another_heading(read_text, price_heading):
    dishes = read_text(
        f"Item,{price_heading}\nSoup,£4\n,\nFrom The Sea,\nPie,£9\nStew,£8\n,\nLand,\nChop,£7\n"
    )
    assert [dish.section for dish in dishes] == ["", "From The Sea", "From The Sea", "Land"]


@pytest.mark.parametrize("rows", ["VG = Vegetarian,,\n", "Key,,\nVG,Vegetarian,\n", "(VG) Vegetarian,,\n"])
def test_legend_in_middle_of_long_table_refuses_file(read_text, rows):
    dishes = "Dal,5,VG\n" * (CHUNK_ROWS + 10)
    with pytest.raises(DishstreamError, match="after line 2001 was not applied to the earlier rows"):
        read_text("Item,Price,Tags\n" + dishes + rows + dishes)


def test_note_in_middle_of_long_table_is_unread_below(read_text):
    dishes = "Dal,5\n" * (CHUNK_ROWS + 10)
    last_dish = read_text(f"Item,Price\n{dishes}All our food is fried in lard,\n{dishes}")[-1]
    assert last_dish.unread == ("note: All our food is fried in lard",)


def test_column_headed_by_a_code_declares_it(read_text):
    ticked, crossed = read_text("Item,Price,N,VV\nKorma,8,✓,\nSaag,7,x,x\n,\nN = Peanuts  VV = Vegan\n")
    assert ticked.allergens == ("peanut",)
    assert ("peanut" in crossed.may_contain, crossed.description) == (True, "")


def test_accompaniment_row_does_not_inherit_claims(read_text):
    dishes = read_text("Item,Price,VG,GF\nChips,3,✓,✓\nLarge,4,,\nwith gravy,5,,\n")
    predictions = parse_predictions(load_model(None), dishes)
    assert [prediction.labels["vegan"].value is True for prediction in predictions] == [True, True, False]
    assert predictions[2].labels["vegetarian"].value is None


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        ("Dish,Price,Dish,Price\nHummus,5,Tagine,14\n", ()),
        ("Dish,Dietary,,Mains,Dietary\nWings,,,Dal,Vegan\n", ()),
        ("Starters,Price,,Mains,Price\nHummus,5,,Tagine,14\n", ()),
        ("Dish,Dietary,Dish,Dietary\nWings,,Dal,Vegan\n", (("item_name", "1"),)),
    ],
)
def test_side_by_side_menus_are_refused(read_text, text, columns):
    with pytest.raises(DishstreamError, match="two menus side by side"):
        read_text(text, columns=columns)


@pytest.mark.parametrize("corner", ["", "Meal"])
def test_week_plan_is_refused(read_text, corner):
    with pytest.raises(DishstreamError, match="week plan with one column per day"):
        read_text(f"Week 12\n{corner},Monday,Tuesday,Wednesday\nMain,Beef pie,Fish,Lamb stew\n")


@pytest.mark.parametrize(
    "text", ["Dish,Mon,Tue,Wed\nDal,yes,Lunch,Lunch\n", "Dish,Price,Size,Price\nDal,5,Large,7\n"]
)
def test_day_columns_and_repeated_headings_of_one_menu_are_read(read_text, text):
    assert [dish.item_name for dish in read_text(text)] == ["Dal"]


def test_spreadsheet_day_number_is_a_date(read_text):
    by_number, by_date = read_text("Item,Updated At\nDal,46095.5\nSaag,2026-03-14 12:00\n")
    assert by_number.updated_at == by_date.updated_at is not None

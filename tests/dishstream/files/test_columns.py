import pytest
from structlog.testing import capture_logs

from dishstream.errors import DishstreamError
from dishstream.files.rows import BadRow
from tests.support.files import read_file_rows, write_file


@pytest.fixture
def read_text(tmp_path):
    return lambda text, name="menu.csv", **options: read_file_rows(
        write_file(tmp_path / name, text), **options
    )


@pytest.mark.parametrize(
    "heading", ["item_name", "Name", "DISH", " Item Name* ", "dishName", "Name (required)"]
)
def test_item_name_heading_variants_are_recognised(read_text, heading):
    assert read_text(f"Price,{heading}\n4,Dal\n")[0].item_name == "Dal"


@pytest.mark.parametrize(
    "heading",
    ["INGREDIENTS", "Ingredient List", "Main ingredient", "Ingridients", "Ingrédients", "Zutaten", "材料"],
)
def test_ingredient_heading_variants_are_recognised(read_text, heading):
    assert read_text(f"name,{heading}\nPulao,lamb\n")[0].ingredients == ["lamb"]


def test_multiple_ingredient_columns_are_concatenated(read_text):
    text = "name,Ingredient 1,Ingredient 2,Number of ingredients,Topping\nPulao,rice,lamb,2,egg\n"
    assert read_text(text)[0].ingredients == ["rice", "lamb"]
    assert read_text(text, columns=(("ingredients", "topping"),))[0].ingredients == ["egg", "rice", "lamb"]


def test_unmapped_list_column_requires_explicit_mapping(read_text):
    text = 'name,Inside\nPulao,"rice, lamb, ghee"\n'
    with pytest.raises(DishstreamError, match="'Inside' looks like ingredients"):
        read_text(text)
    assert read_text(text, columns=(("ingredients", "Inside"),))[0].ingredients == ["rice", "lamb", "ghee"]
    assert read_text(text, columns=(("ingredients", ""),))[0].ingredients == []


def test_unread_columns_are_logged(read_text):
    with capture_logs() as logs:
        read_text("name,Price,Empty\nPulao,4,\n")
    assert ["not reading 'Price';" in log["event"] for log in logs] == [True]


def test_ambiguous_name_columns_require_explicit_mapping(read_text):
    text = "Name,Dish\nCafe Goa,Prawn Curry\n"
    with pytest.raises(DishstreamError, match="'Name' and 'Dish' both match item_name"):
        read_text(text)
    assert read_text(text, columns=(("item_name", "Dish"),))[0].item_name == "Prawn Curry"
    assert read_text(text.replace("Dish", "Dish Name"))[0].item_name == "Prawn Curry"


@pytest.mark.parametrize(("name", "text"), [("a.csv", "name\nDal\n"), ("a.jsonl", '{"name": "Dal"}')])
def test_unknown_heading_error_lists_available_columns(read_text, name, text):
    with pytest.raises(DishstreamError, match=r"'Cusine' not found; available (columns|keys): 'name'"):
        read_text(text, name, labels=(("cuisine", "Cusine"),))


def test_built_in_labels_are_detected_and_custom_labels_require_option(read_text):
    text = "name,Veg / Non-Veg,Vegan,Contains Eggs,Cuisine\nA,non vegetarian,No,1.0,Goan\nB,,,N/A,\n"
    assert [dish.labels for dish in read_text(text)] == [{"type": "non_veg", "vegan": False, "egg": True}, {}]
    assert read_text(text, labels=(("cuisine", "Cuisine"),))[0].labels["cuisine"] == "goan"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", "name,type\nA,0\nB,1\n"),
        ("a.jsonl", '{"item_name":"A","type":0}\n{"item_name":"B","type":1}'),
    ],
)
def test_numeric_type_column_requires_veg_is(read_text, name, text):
    with pytest.raises(DishstreamError, match="--veg-is"):
        read_text(text, name)
    assert [dish.labels["type"] for dish in read_text(text, name, veg_is=0)] == ["veg", "non_veg"]
    assert [dish.labels["type"] for dish in read_text(text, name, veg_is=1)] == ["non_veg", "veg"]
    assert [dish.labels for dish in read_text(text, name, needs_labels=False)] == [{}, {}]


def test_heading_determines_polarity_of_boolean_type_column(read_text):
    assert [dish.labels["type"] for dish in read_text("name,is_veg\nA,1\nB,no\n")] == ["veg", "non_veg"]
    assert read_text("name,Non-Veg\nA,yes\n")[0].labels == {"type": "non_veg"}


def test_type_column_with_unrelated_values_is_not_used_as_label(read_text):
    with pytest.raises(DishstreamError, match="'Type' contains 'Starter'"):
        read_text("name,Type\nA,Starter\nB,Main\n")
    assert read_text("name,Type,Diet\nA,Starter,Veg\nB,Main,Non-Veg\n")[0].labels == {"type": "veg"}


def test_conflicting_label_values_reject_row(read_text):
    bad_row, dish = read_text(
        '{"name":"A","Type":"veg","labels":{"type":"non_veg"}}\n{"name":"B"}', "a.jsonl"
    )
    assert isinstance(bad_row, BadRow)
    assert dish.item_name == "B"


def test_prediction_columns_are_ignored(read_text):
    [dish] = read_text("name,predicted_type,predicted_ingredients\nA,veg,rice\n")
    assert (dish.labels, dish.ingredients) == ({}, [])


def test_source_and_ingredients_complete_options_apply_to_file(read_text):
    text = '{"item_name": "A", "ingredients": ["rice"], "source": "x"}\n{"item_name": "B", "ingredients": []}'
    dishes = read_text(text, "a.jsonl", source="goa", ingredients_complete=True)
    assert [(dish.source, dish.ingredients_complete) for dish in dishes] == [("goa", True), ("goa", False)]


def test_float_formatted_id_is_normalised(read_text):
    assert [dish.id for dish in read_text("id,name\n17.0,A\n007,B\nv1.0,C\n")] == ["17", "007", "v1.0"]


def test_invalid_optional_label_withholds_claim(read_text):
    text = "name,Type,Vegan,Soy\nA,Veg,maybe,no\nB,N,no,traces\nC,Veg,,\n"
    assert [(dish.labels, dish.may_contain, dish.unread) for dish in read_text(text, needs_labels=False)] == [
        ({"type": "veg", "soy": False}, (), ("vegan: maybe",)),
        ({"type": "non_veg", "vegan": False}, ("soy",), ()),
        ({"type": "veg"}, (), ()),
    ]


def test_label_option_maps_photo_ingredients(read_text):
    [photo] = read_text("image,Tags\na.jpg,rice; lamb\n", labels=(("tags", "Tags"),))
    assert photo.labels.ingredients == ["rice", "lamb"]


@pytest.mark.parametrize("heading", ["Protein", "Filling", "Served With", "Notes", "Allergens"])
def test_descriptive_column_is_appended_to_description(read_text, heading):
    assert read_text(f"name,{heading}\nGarden Salad,lamb\n")[0].description == "lamb"

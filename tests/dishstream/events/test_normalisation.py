import json
from types import SimpleNamespace

import pytest

from dishstream import Classifier
from dishstream.errors import RecordRejectedError
from dishstream.events.corrections import parse_correction_record
from dishstream.events.examples import EXAMPLE_PARSER, DishExample
from dishstream.events.inputs import Dish, Option
from dishstream.events.normalisation.legends import parse_legend
from dishstream.events.normalisation.records import normalise_dish
from dishstream.events.records import decode_records, parse_dish_records
from dishstream.events.serialization.json import DISH_PARSER

LEGENDS = {"cafe": {"7": "Milk", "N": "contains nuts", "V": "vegan", "VG": "vegetarian", "*": "raw egg yolk"}}


def normalise(**fields):
    return normalise_dish({"item_name": "Dal", **fields}, LEGENDS)


def build_record(value, key=None):
    return SimpleNamespace(
        key=key, value=value if isinstance(value, bytes) else json.dumps(value).encode(), headers=()
    )


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"Ingredients": ["rice", "chicken"]}, {"ingredients": ["rice", "chicken"]}),
        ({"ingredientList": "rice, chicken"}, {"ingredients": ["rice", "chicken"]}),
        ({"Type": "Non-Veg"}, {"labels": {"type": "non_veg"}}),
        ({"Type": "Starter"}, {"section": "Starter", "labels": {}}),
        ({"Dietary": "NV"}, {"labels": {"type": "non_veg"}}),
        ({"Dietary": "VG, GF"}, {"description": "vegan\ngluten free"}),
        ({"isVeg": 0}, {"labels": {"type": "non_veg"}}),
        ({"peanut": True, "Crustaceans": "x"}, {"labels": {"peanut": True, "crustacean": True}}),
        ({"Gluten Free": "no"}, {"labels": {"gluten": True}}),
        ({"Soya": "may contain"}, {"labels": {}, "may_contain": ("soy",)}),
        ({"almond": False}, {"labels": {}}),
        ({"labels": {"milk": True, "treeNut": "yes"}}, {"labels": {"dairy": True, "tree_nut": True}}),
        ({"labels": {"milk": True, "dairy": False}}, {"labels": {"dairy": True}}),
        ({"labels": {"nuts": True}}, {"labels": {"tree_nut": True}, "may_contain": ("peanut",)}),
        ({"labels": ["PORK", "VEGAN"]}, {"labels": {"type": "non_veg", "vegetarian": False}}),
        ({"attributes": {"vegClassifier": "NONVEG"}}, {"labels": {"type": "non_veg"}}),
        ({"restaurant": {"isVeg": True}}, {"labels": {}}),
        ({"allergens": ["Milk", "Crustaceans"]}, {"allergens": ("dairy", "crustacean")}),
        ({"allergens": "7,9"}, {"allergens": ("7", "9")}),
        ({"allergens": "None"}, {"allergens": ()}),
        ({"allergens": "Free from milk, egg"}, {"allergens": ("Free from milk, egg",)}),
        (
            {"allergens": "Contains fish and wheat. May contain celery, sesame"},
            {"allergens": ("fish", "wheat"), "may_contain": ("celery", "sesame")},
        ),
        ({"allergens": [{"name": "Egg", "level": "trace"}]}, {"allergens": (), "may_contain": ("egg",)}),
        (
            {
                "ingredients": [
                    {"name": "onion", "note": "fried in lard", "allergens": "peanut", "vegan": True}
                ]
            },
            {
                "ingredients": ["onion", "fried in lard"],
                "allergens": ("peanut",),
                "labels": {},
            },
        ),
        ({"Add-ons": "Pepperoni +£1, Olives +£0.50"}, {"options": (Option("Pepperoni"), Option("Olives"))}),
        ({"options": [{"name": "Special", "description": "ham"}]}, {"options": (Option("Special, ham"),)}),
        ({"Choice": "Tofu or Beef"}, {"unread": ("Choice: Tofu", "Choice: Beef")}),
        ({"price": 4.5, "url": "https://menus.example/1", "in_stock": True}, {"unread": ()}),
        (
            {"price": "9 with lamb", "Chicken price": 9},
            {"unread": ("price: 9 with lamb", "Chicken price: 9")},
        ),
        ({"kitchen": {"lard": True, "oil": "ghee"}}, {"unread": ("lard: true", "kitchen oil: ghee")}),
        ({"info": {"bacon": "crispy"}}, {"unread": ("info bacon: crispy",)}),
        ({"nutrition": {"lactose": 4.2, "alcohol": 0, "fat": 3}}, {"unread": ("nutrition lactose: 4.2",)}),
        (
            {"item_name": {"de": "Hammel", "en": "Stew"}},
            {"item_name": "Stew", "unread": ("translation: Hammel",)},
        ),
        ({"itemName": "Other", "photo": "x" * 5_000}, {"item_name": "Dal", "image": ""}),
    ],
)
def test_record_is_read_in_any_spelling(fields, expected):
    dish = normalise(**fields)
    assert {name: getattr(dish, name) for name in expected} == expected
    assert parse_dish_records([build_record(DISH_PARSER.dump(dish))]) == [dish]


def test_stored_legend_applies_to_its_source_only():
    fields = {"item_name": "Kheer* (VG) N", "allergens": ["7", "12"]}
    dish = normalise(**fields, source="cafe")
    assert dish.item_name == "Kheer (raw egg yolk) (vegetarian)"
    assert (dish.allergens, dish.may_contain) == (("dairy", "12", "tree_nut"), ("peanut",))
    assert parse_dish_records([build_record(DISH_PARSER.dump(dish))], legends=LEGENDS) == [dish]
    assert normalise(**fields, source="other").allergens == ("7", "12")
    assert normalise(item_name="Chicken 7", source="cafe").allergens == ()


@pytest.mark.parametrize(
    "line",
    [
        "V = Vegetarian, GF = Gluten free",
        "Key: (V) Vegetarian  (GF) Gluten free",
        "V - Vegetarian | GF: Gluten free",
        "V\tVegetarian\tGF\tGluten free",
        "Key: Vegetarian (V), Gluten free (GF)",
    ],
)
def test_legend_notations(line):
    assert parse_legend(line) == {"V": "Vegetarian", "GF": "Gluten free"}


def test_additional_key_does_not_change_derived_id():
    assert normalise(Ingredients=["lamb"], allergens="milk", sku="1", price=3).id == Dish("Dal").id


@pytest.mark.parametrize("extra", [{}, {"price": 3}, {"Ingredients": ["lamb"]}])
def test_key_is_the_id_unless_the_value_has_one(extra):
    derived_id = Dish("Dal").id
    records = [
        build_record({"item_name": "Dal", **extra}, b"k"),
        build_record({"item_name": "Dal", "id": derived_id, **extra}, b"k"),
        build_record({"item_name": "Dal", **extra}, b"\xff"),
    ]
    dishes = decode_records(records).dishes
    assert dishes.ids == [dishes[row].id for row in range(3)] == ["k", derived_id, derived_id]


@pytest.mark.parametrize(
    ("fields", "key", "message"),
    [({"type": "veg"}, b"b", "key 'b' and id 'a'"), ({}, b"a", "requires `labels`")],
)
def test_correction_with_another_key_or_no_label_is_rejected(fields, key, message):
    error = parse_correction_record(build_record({"id": "a", "item_name": "Dal", **fields}, key), 0)
    assert isinstance(error, RecordRejectedError)
    assert message in str(error)


def test_schema_registry_framing_is_removed():
    [dish] = parse_dish_records([build_record(b'\0\0\0\0\x07{"id": "a", "item_name": "Idli"}')])
    assert dish == Dish("Idli", "a")


def test_example_omits_empty_optional_fields_and_keeps_label_names():
    example = DishExample(
        origin="dishes/0", offset=1, received=2, dish=Dish("Dal", labels={"milk": True}, section="Mains")
    )
    assert json.loads(example.to_json())["dish"].keys() & {"section", "allergens", "unread"} == {"section"}
    assert EXAMPLE_PARSER.parse(example.to_json()) == example


@pytest.mark.parametrize(
    "options", [["Choice of chicken or beef"], [{"name": "Choose: tofu or beef"}], "Your choice of beef"]
)
def test_option_that_is_a_required_choice_withholds_claims(embedded, options):
    dishes = [{"item_name": "Dal Tadka", "options": value} for value in (options, ["Add beef"])]
    predictions = Classifier(home=embedded.settings.home).predict(dishes)
    assert [prediction.labels["type"].value for prediction in predictions] == [None, "veg"]

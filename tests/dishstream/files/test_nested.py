import json

import pytest

from tests.support.files import read_file_rows, write_file


@pytest.fixture
def read_document(tmp_path):
    return lambda document, **options: read_file_rows(
        write_file(tmp_path / "a.json", json.dumps(document)), **options
    )


@pytest.mark.parametrize(
    "document",
    [
        {"Mutton": [{"name": "Korma"}], "Sides": [{"name": "Rice"}]},
        [{"name": "Mutton", "dishes": ["Korma"]}, {"name": "Sides", "items": [{"name": "Rice"}]}],
        {
            "restaurant": {"name": "Fish House"},
            "data": {"cards": [
                {"card": {"title": "Mutton", "itemCards": [{"card": {"info": {"name": "Korma"}}}]}},
                {"card": {"title": "Empty", "items": []}},
                {"card": {"title": "Sides", "itemCards": [{"card": {"info": {"name": "Rice"}}}]}},
            ]},
        },
        {
            "name": "Fish House",
            "items": [
                {"id": 1, "title": {"translations": {"en_us": "Korma"}}},
                {"id": 2, "name": "Rice", "category_id": 9},
            ],
            "categories": [{"id": 8, "name": "Mutton", "entities": [{"id": 1}]}, {"id": 9, "name": "Sides"}],
        },
        {"weeks": [{"days": [{"date": "2026-01-05", "lines": [
            {"name": "Mutton", "meals": [{"name": "Korma"}]}, {"name": "Sides", "meals": [{"name": "Rice"}]},
        ]}]}]},
    ],
)  # fmt: skip
def test_dishes_and_sections_are_found_by_structure(read_document, document):
    assert [(dish.item_name, dish.section) for dish in read_document(document)] == [
        ("Korma", "Mutton"),
        ("Rice", "Sides"),
    ]


def test_week_plan_of_plain_names(read_document):
    dishes = read_document({"Monday": {"main": "Korma", "vegetarian": "Dal"}, "Tuesday": ["Rice"]})
    assert [dish.item_name for dish in dishes] == ["Korma", "Dal", "Rice"]


@pytest.mark.parametrize(("minimum", "withholds"), [(0, False), (1, True)])
def test_referenced_modifiers_become_options(read_document, minimum, withholds):
    [dish] = read_document(
        {
            "items": [{"id": "a", "name": "Margherita", "modifier_ids": ["m"]}, {"id": "b", "name": "Ham"}],
            "categories": [{"name": "Pizza", "item_ids": ["a"]}],
            "modifiers": [{"id": "m", "name": "Toppings", "min_selection": minimum, "item_ids": ["b"]}],
        }
    )
    assert [option.name for option in dish.options] == ["Ham"]
    assert ("options: Ham" in dish.unread) == withholds


def test_group_declarations_and_document_legend_apply_to_dishes(read_document):
    section = {"name": "Fried", "description": "in lard", "allergens": ["Sl"], "items": [{"name": "Chips"}]}
    [dish] = read_document({"sections": [section], "legend": {"Sl": "Sellerie"}})
    assert (dish.allergens, dish.unread) == (("celery",), ("section note: in lard",))


def test_recipe_steps_give_ingredients_and_unread_instructions(read_document):
    ingredients = [
        {"food": {"name": "rice"}, "unit": {"name": "g"}, "amount": 200},
        {"note": "1 lemon", "food": None},
    ]
    [dish] = read_document(
        {"name": "Pilaf", "steps": [{"instruction": "Fry in lard", "ingredients": ingredients}]}
    )
    assert (dish.ingredients, dish.unread) == (["rice", "1 lemon"], ("steps instruction: Fry in lard",))


@pytest.mark.parametrize("fields", [{"price": 9, "items": [{"name": "Lamb"}]}, {"sides": [{"name": "Lamb"}]}])
def test_parts_of_a_dish_are_not_dishes(read_document, fields):
    [dish] = read_document([{"name": "Thali", **fields}])
    assert dish.item_name == "Thali"
    assert "Lamb" in dish.description + "".join(dish.unread)

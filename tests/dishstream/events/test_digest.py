from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dishstream.events.columns import DishColumns
from dishstream.events.digest import compute_record_digest, compute_record_digests
from dishstream.events.inputs import Dish, Option

DISH = Dish(
    "Crème Soße",
    ingredients=["milk", "cane sugar"],
    description="No nuts\nContains soy",
    source="Café",
    section="Desserts",
    allergens=("milk", "soy"),
    may_contain=("egg",),
)


def test_digest_definition_is_stable():
    """The catalog stores digests, so a new value requires a migration."""
    assert compute_record_digest(DISH) == "5efbb6aff936bfe6"


@pytest.mark.parametrize(
    "changes",
    [
        {"item_name": "CRÈME \u00a0 SOSSE"},
        {"source": "CAFÉ"},
        {"ingredients": ["Cane\tsugar", "MILK", ""]},
        {"allergens": ("Soy", "milk")},
        {"description": "no nuts contains soy"},
        {"id": "other", "labels": {"type": "veg"}, "image": "a.jpg", "options": (Option("Large"),)},
    ],
)
def test_digest_ignores_case_spacing_order_and_annotations(changes):
    assert compute_record_digest(replace(DISH, **changes)) == compute_record_digest(DISH)


def test_each_content_change_gives_a_different_digest():
    changes = [
        {},
        *({"item_name": f"Crème Soße {mark}"} for mark in ("🥜", "🌱", "*", "Ⓥ", "(V)", "V")),
        {"item_name": "CrèmeSoße"},
        {"item_name": "Soße Crème"},
        {"source": "Bistro"},
        {"section": ""},
        {"ingredients_complete": True},
        {"ingredients": ["milk cane", "sugar"]},
        {"ingredients": ["milk", "cane sugar", "lard", "lard"]},
        {"description": "Contains soy\nNo nuts"},
        {"allergens": ("egg",), "may_contain": ("milk", "soy")},
        {"unread": ("note: lard",)},
    ]
    digests = compute_record_digests(DishColumns([replace(DISH, **fields) for fields in changes]))
    assert len(set(digests)) == len(changes)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.text(st.characters(min_codepoint=32, max_codepoint=126), max_size=40))
def test_ascii_fast_path_equals_general_path(text):
    dish = Dish("dal", description=f"a{text}z")
    assert compute_record_digest(replace(dish, description=f"A{text.swapcase()}Z")) == compute_record_digest(
        dish
    )
    dish.description = " ".join(dish.description.split())
    expected = compute_record_digest(dish)
    for description in (
        f"\t{dish.description}",
        f"{dish.description} ",
        dish.description.replace(" ", "\u00a0 "),
    ):
        dish.description = description
        assert compute_record_digest(dish) == expected


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.lists(st.tuples(st.text(), st.lists(st.text(), max_size=3)), max_size=4))
def test_batch_digests_equal_individual_digests(fields):
    dishes = [Dish("dal", description=description, ingredients=items) for description, items in fields]
    assert compute_record_digests(DishColumns(dishes)) == [compute_record_digest(dish) for dish in dishes]

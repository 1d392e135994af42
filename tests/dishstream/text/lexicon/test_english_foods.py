"""Rule results that depend on the English additive, commodity and species lists."""

import pytest

from tests.support.lexicon import evaluate_claim, parse_dish


@pytest.mark.parametrize(
    ("ingredient", "label"),
    [
        ("E120", "vegetarian"),
        ("INS 542", "vegetarian"),
        ("sheep fat", "vegetarian"),
        ("confectioner's glaze", "vegan"),
        ("E 904", "vegan"),
        ("sodium bisulfite", "sulphite"),
        ("E223", "sulphite"),
        ("E1105", "egg"),
        ("calcium caseinate", "dairy"),
        ("steel cut oats", "gluten"),
        ("glucosamine", "shellfish"),
    ],
)
def test_hidden_source_blocks_claim(ingredient, label):
    assert evaluate_claim(parse_dish(f"Rice ;; rice; salt; {ingredient}", complete=True), label).blocked


@pytest.mark.parametrize("ingredient", ["mono and diglycerides", "E471", "L-cysteine", "disodium inosinate"])
def test_additive_of_variable_origin_prevents_vegetarian_confirmation(ingredient):
    assert evaluate_claim(parse_dish("Rice ;; rice; salt; E330", complete=True), "vegetarian").confirmed
    dish = parse_dish(f"Rice ;; rice; salt; {ingredient}", complete=True)
    assert not evaluate_claim(dish, "vegetarian").confirmed


def test_commodity_statement_supports_free_of():
    dish = parse_dish(
        "Crackers ;; enriched wheat flour; niacin; reduced iron; thiamine mononitrate; folic acid; "
        "high oleic sunflower oil; sodium acid pyrophosphate; xanthan gum; INS 330",
        complete=True,
    )
    assert evaluate_claim(dish, "peanut").allowed
    assert evaluate_claim(dish, "wheat").blocked

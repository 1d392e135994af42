"""Unknown words and bare numbers where a food would stand. All dishes are model-labelled."""

from dataclasses import replace

import pytest

from tests.dishstream.text.lexicon.test_withholding import explain_withheld, select_labels
from tests.support.lexicon import parse_dish

STATEMENT = "rice; water; salt; onion; tomato; carrot; peas; sunflower oil; black pepper"


@pytest.mark.parametrize(
    ("line", "term"),
    [
        ("Apples ;; apples ;; Glazed with 904", "904"),
        ("Apples ;; apples ;; Set with 441 and a little lemon", "441"),
        ("Apples ;; apples ;; 220 added", "220"),
        ("Apples with 120 ;; apples", "120"),
        ("Apples ;; apples; 120", "120"),
        ("Apples ;; apples (220)", "220"),
        (f"Zxqv pie ;; {STATEMENT}", "zxqv"),
        (f"Rice zxqv ;; {STATEMENT}", "zxqv"),
    ],
)
def test_unknown_word_or_number_beside_a_complete_list_withholds_every_claim(line, term):
    dish = parse_dish(line, complete=True)
    assert select_labels(dish, "allowed") == set()
    assert explain_withheld(dish, "vegan") == ("unknown_term", [term])


@pytest.mark.parametrize(
    "line",
    [
        "Apples 150 g ;; apples",
        "Apples ;; apples (150 g); water (100 %)",
        "Apples ;; apples ;; 120 kcal",
        f"Zxqv rice ;; zxqv (water, salt, sugar); {STATEMENT}",
        f"Vegan zxqv pie ;; {STATEMENT}",
    ],
)
def test_quantity_or_explained_word_keeps_the_diets(line):
    assert "vegan" in select_labels(parse_dish(line, complete=True))


@pytest.mark.parametrize("ingredients", ["", "onion; carrot; potato; salt", STATEMENT])
@pytest.mark.parametrize(
    "name",
    [
        "Veg zxqv biryani",
        "Soupe de zxqv",
        "Grilled zxqv",
        "Zxqv carrots",
        "Paneer zxqv masala",
        "Zxqv pie (baked potato pie)",
        "Zxqv rice (with green peas)",
        "Zxqv, steamed rice",
    ],
)
def test_unknown_word_in_a_name_withholds_the_diets(name, ingredients):
    dish = parse_dish(f"{name} ;; {ingredients}")
    assert select_labels(dish, "allowed") == set()
    assert explain_withheld(dish, "vegetarian") == ("unknown_term", ["zxqv"])


@pytest.mark.parametrize(
    "line",
    [
        "Vegetarian zxqv pie",
        f"Zxqv (steamed rice cake) ;; {STATEMENT}",
        f"Zxqv Recipe-Coconut Rice ;; {STATEMENT}",
    ],
)
def test_unknown_word_that_a_diet_or_a_translation_explains_is_left_to_the_model(line):
    dish = parse_dish(line)
    assert "vegetarian" in select_labels(dish, "allowed") - select_labels(dish, "unopposed")


@pytest.mark.parametrize(
    "line",
    [
        "Zxqv (steamed rice cake)",
        "Zxqv (steamed rice cake) ;; rice; coconut; salt",
        "Paneer masala ;; paneer; onion; tomato ;; Our chef slowly simmers tender zxqv for six hours in this "
        "rich and fragrant gravy, and it is finished by hand every morning.",
    ],
)
def test_short_list_explains_no_word(line):
    assert explain_withheld(parse_dish(line), "vegetarian") == ("unknown_term", ["zxqv"])


@pytest.mark.parametrize(
    ("line", "is_allowed"),
    [
        ("Shawarma ;; flatbread; onion; tahini; lettuce", False),
        ("Shawarma ;; flatbread; onion; tahini; lettuce; garlic; cumin; salt", False),
        ("Shawarma ;; flatbread; onion; tahini; lettuce; garlic; cumin; paneer", True),
        ("Pad thai ;; rice noodles; peanuts; lime; tofu", False),
        ("Pad thai ;; rice noodles; peanuts; lime; tamarind; sugar; soy sauce", True),
    ],
)
def test_only_a_recipe_rules_out_the_usual_meat_or_fish_of_a_dish(line, is_allowed):
    assert ("vegetarian" in select_labels(parse_dish(line), "allowed")) == is_allowed


def test_ingredient_with_a_count_and_no_food_withholds_the_diets():
    assert explain_withheld(parse_dish("Sablés ;; farine; sucre; 3 jaunes"), "type")[0] == "unknown_term"


def test_unknown_word_in_a_section_withholds_the_diets():
    dish = replace(parse_dish("Steamed rice"), section="Zxqv counter")
    assert explain_withheld(dish, "vegetarian") == ("unknown_term", ["zxqv"])

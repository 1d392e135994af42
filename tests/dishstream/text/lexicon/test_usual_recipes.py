"""Foods whose usual recipe violates a claim, and text that seems to rule that out. All are model-labelled."""

from dataclasses import replace

import pytest

from tests.dishstream.text.lexicon.test_withholding import select_labels
from tests.support.lexicon import parse_dish


@pytest.mark.parametrize(
    ("line", "label"),
    [
        ("Slow-roasted belly with red cabbage", "vegetarian"),
        ("Grilled fillet with asparagus", "vegetarian"),
        ("Collard greens ;; ;; Simmered with smoked necks", "vegetarian"),
        ("Traybake ;; 8 drumsticks; potatoes; lemon", "vegetarian"),
        ("Palak keema", "vegetarian"),
        ("Mushroom Swiss burger", "vegetarian"),
        ("Black bean ribs", "vegetarian"),
        ("Dal tadka ;; ;; Not suitable for veggies", "vegetarian"),
        ("Paella", "vegetarian"),
        ("Croquettes", "vegetarian"),
        ("Rôti sauce moutarde", "vegetarian"),
        ("Vegan-glazed ribs", "vegetarian"),
        ("Vegan-glazed chicken", "vegetarian"),
        ("Veggie topped hot dog", "vegetarian"),
        ("Green salad ;; ;; with sliced round", "vegetarian"),
        ("Vegan mayo BLT", "vegetarian"),
        ("Vegan crust cheesecake", "vegan"),
        ("Burger (vegan +2)", "vegetarian"),
        ("Schnitzel, dazu Pommes (vegan)", "vegetarian"),
        ("Filé com fritas", "vegetarian"),
        ("Roast with potatoes and carrots", "vegetarian"),
        ("Poêlée ;; champignons; ris; persil; sel", "vegetarian"),
        ("Lemon curd", "type"),
        ("Spätzle", "type"),
        ("Mashed potatoes", "vegan"),
        ("Vegan curry with naan", "vegan"),
        ("Veganes Schnitzel mit Kartoffelgratin", "vegan"),
        ("Steak vegan, gratin dauphinois", "vegan"),
        ("Vegan kebab ;; ;; Served with tzatziki", "vegan"),
    ],
)
def test_usual_recipe_withholds_the_claim(line, label):
    assert label not in select_labels(parse_dish(line), "allowed")


@pytest.mark.parametrize(
    ("line", "label"),
    [
        ("Tofu fillet with asparagus", "vegetarian"),
        ("Drumstick sambar", "vegetarian"),
        ("Steak de soja", "vegetarian"),
        ("Steak végétal", "vegetarian"),
        ("Paneer keema", "vegetarian"),
        ("Vegetable paella", "vegetarian"),
        ("Cookies", "type"),
        ("Chocolate cake", "type"),
        ("Vegan curry with rice", "vegan"),
        ("Vegan curry with vegan naan", "vegan"),
    ],
)
def test_explicit_variant_allows_the_claim(line, label):
    assert label in select_labels(parse_dish(line), "allowed")


@pytest.mark.parametrize(
    ("seeds", "is_named"),
    [
        *((seeds, False) for seeds in ("seeds", "Saaten", "Körner", "graines", "sementes", "siemen")),
        *((seeds, True) for seeds in ("graines de tournesol", "Granatapfelkerne", "pellavansiemenet")),
    ],
)
def test_unnamed_seeds_may_be_sesame(seeds, is_named):
    dish = parse_dish(f"Tomato ;; tomato; salt; {seeds}", complete=True)
    assert ("sesame" in select_labels(dish, "allowed")) == is_named


@pytest.mark.parametrize(
    ("line", "label"),
    [
        ("Reis (Sel) ;; Reis; Wasser; Salz", "celery"),
        ("Reis (Man) ;; Reis; Wasser; Salz", "tree_nut"),
        ("Rice ;; rice; water; salt ;; Allergene: Sel", "celery"),
        ("Obstsalat ;; Äpfel; Birnen; Trauben ;; mit Wallnüssen", "tree_nut"),
        ("Salada ;; tomate; prato; azeite", "vegan"),
        ("Mehlierte Zwiebeln ;; Zwiebeln; Rapsöl; Salz", "wheat"),
    ],
)
def test_allergen_that_looks_like_a_harmless_word_withholds_the_claim(line, label):
    assert label not in select_labels(parse_dish(line, complete=True), "allowed")


@pytest.mark.parametrize(
    "description",
    [
        "Gluten free [ ]",
        "( ) Gluten free",
        "~~Gluten free~~",
        "Gluten free\u0336",
        "Gluten free ¹",
        "Regular, gluten free",
        "Classic / Gluten free",
        "Gluten free. Cooked in shared water.",
    ],
)
def test_denied_or_qualified_mark_supports_no_claim(description):
    assert "gluten" in select_labels(parse_dish("Pasta ;; ;; Gluten free"), "allowed")
    assert "gluten" not in select_labels(parse_dish(f"Pasta ;; ;; {description}"), "allowed")


@pytest.mark.parametrize(
    "line", [f"Rice ;; rice; water ;; {code}" for code in ("⁷", "1-7", "A1")] + ["Rice ;; rice⁷; water"]
)
def test_bare_code_in_any_field_withholds_every_claim(line):
    assert select_labels(parse_dish(line, complete=True), "allowed") == set()


@pytest.mark.parametrize(
    ("section", "expected"),
    [
        ("Vegan", {"vegetarian", "vegan"}),
        ("Vegetarian & Vegan", {"vegetarian"}),
        ("Vegan, vegetarian", {"vegetarian"}),
        ("Vegetarisch und Vegan", {"vegetarian"}),
        ("Vegan & Sides", set()),
    ],
)
def test_section_confirms_only_the_diets_of_all_its_categories(section, expected):
    dish = replace(parse_dish("Vegetable soup"), section=section)
    assert select_labels(dish, "confirmed") & {"vegetarian", "vegan"} == expected

"""Marks, portions and long descriptions. All dishes are model-labelled."""

import pytest

from dishstream.text.lexicon.tags import RULE_LABELS
from tests.dishstream.text.lexicon.test_withholding import select_labels
from tests.support.lexicon import parse_dish

ALLERGEN_LABELS = set(RULE_LABELS[3:17])
SUMMARY = (
    "Our classic pizza is baked in a hot oven for ninety seconds by our chef and it is very popular here."
)
ARTICLE = " ".join([SUMMARY] * 3)


def is_veg_allowed(line, complete=False):
    return "type" in select_labels(parse_dish(line, complete=complete), "allowed")


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("Brownie (GF)", "gluten"),
        ("Brownie (gluten free)", "gluten"),
        ("Brownie (V, GF)", "gluten"),
        ("Brownie (GF) (DF)", "gluten dairy"),
        ("Brownie ;; ;; Gluten free: yes", "gluten"),
        ("Kuchen (glutenfrei)", "gluten"),
        ("Tomato soup (GF) ;; ;; Roasted tomatoes with basil", "gluten"),
        ("Gluten-free brownie", "gluten"),
        ("Gluten free chocolate cake", "gluten"),
        ("Gâteau au chocolat (sans gluten)", "gluten"),
        ("Bolo de cenoura sem glúten", "gluten"),
        ("Glutenfreier Schokokuchen", "gluten"),
        ("Nut-free brownie", "tree_nut"),
        ("Gluten-free bun burger", ""),
        ("Gluten-free base pizza", ""),
        ("Gluten-free brownie with wafer", ""),
        ("Gluten-free zxqv brownie", ""),
        ("Almost gluten-free brownie", ""),
        ("Dairy-free cheese pizza", ""),
        ("Poulet avec pâtes sans gluten", ""),
        ("Pizza (GF base)", ""),
        ("Brownie (no gluten containing ingredients)", ""),
        ("Brownie (vegan)", ""),
        ("Brownie (flourless)", ""),
        ("Brownie (no milk)", ""),
        ("Latte (lactose free)", ""),
        ("Brownie (GF option)", ""),
        ("Brownie (GF*)", ""),
        ("Brownie (GF) ;; ;; May contain wheat", ""),
        ("Brownie (GF) ;; ;; Served with a wafer", ""),
        ("Brownie (GF) ;; ;; Without the crumble", ""),
        ("Brownie (GF) ;; ;; Not suitable for coeliacs", ""),
        ("Brownie (GF) ;; flour; sugar; cocoa", ""),
        ("Brownie (GF) ;; zxqv; sugar; cocoa", ""),
        ("Chips (GF) ;; ;; Fried in shared oil", ""),
        ("Soup (GF) with bread", ""),
        ("Barley soup (GF)", ""),
        ("Burger (gluten free bun)", ""),
        ("Burger, fries (GF)", ""),
        ("Pizza (gluten free +2)", ""),
        ("Pasta ;; ;; The sauce is gluten free", ""),
    ],
)
def test_mark_confirms_only_its_own_allergen(line, expected):
    assert select_labels(parse_dish(line), "allowed") & ALLERGEN_LABELS == set(expected.split())


@pytest.mark.parametrize(
    "line",
    [
        "Naan (3)",
        "Fries (F)",
        "Idli (2, 4)",
        "Dirty fries (S)",
        "Veg biryani (L)",
        "Veg biryani F",
        "Veg noodles 4",
        "Veg soup - 4",
        "Veg soup | 4 | 9",
        "Veg soup ;; ;; 4",
    ],
)
def test_size_or_count_that_may_be_a_code_withholds_every_claim(line):
    assert select_labels(parse_dish(line), "allowed") == set()


@pytest.mark.parametrize("line", ["Idli (2)", "Butter roti (2)", "French fries (M)"])
def test_portion_of_a_food_without_meat_or_egg_allows_only_those_diets(line):
    assert select_labels(parse_dish(line), "allowed") - {"pork", "beef"} == {
        "type",
        "vegetarian",
        "pescatarian",
    }


@pytest.mark.parametrize(
    "line",
    [
        "Gemüsesuppe (LAB)",
        "Käsespätzle (LAB)",
        "Paneer parmesan",
        "Veggie Caesar salad",
        "Poire sauce poivre",
        "Pasta me mish",
        "Chef's special curry",
        "Chef special curry",
    ],
)
def test_food_that_may_have_meat_withholds_vegetarian(line):
    assert "vegetarian" not in select_labels(parse_dish(line), "allowed")


@pytest.mark.parametrize(
    "line", ["Idli (2 pcs)", "Fries (medium)", "Gobi 65", "Veg thali for 2", "Veg soup 4.50"]
)
def test_explicit_portion_or_price_is_not_a_code(line):
    assert is_veg_allowed(line)


@pytest.mark.parametrize(
    ("description", "expected"),
    [
        (f"{SUMMARY} It arrives with tomato, zxqv and basil.", False),
        (f"{SUMMARY} Best with chicken wings, which are in the box.", False),
        (f"{SUMMARY} It is usually made with ham.", False),
        (f"{ARTICLE} In Naples it is usually served with a salad of mixed veg.", True),
        (f"{ARTICLE} Like our other pizzas, it is said to be good for the blood.", True),
        (f"{ARTICLE} In Naples it is usually made with ham.", False),
        (f"{ARTICLE} You can taste the ham in every bite.", False),
        (f"{ARTICLE} It goes well with the mutton that comes in the box.", False),
        (f"{ARTICLE} If you wonder why it is rich, we always beat in an egg.", False),
        (f"{ARTICLE} There is meat in it.", False),
        (f"{ARTICLE} A spoon of Schmalz goes in last.", False),
        (f"{ARTICLE} Sadly the cheese we use makes this pizza a poor choice for strict vegetarians.", False),
        (f"{ARTICLE} It is usually topped with ham.", False),
        (f"{ARTICLE} The dough usually contains lard.", False),
        (f"{ARTICLE} We also put ham on it.", False),
        (f"{ARTICLE} Vegetarians beware.", False),
        (f"{ARTICLE} We are sorry to say that this pizza is not for vegetarians.", False),
    ],
)
def test_meat_or_diet_in_a_long_description_withholds_veg(description, expected):
    assert is_veg_allowed(f"Margherita ;; tomato; mozzarella; basil ;; {description}") == expected


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("Margherita ;; ;; Crispy zxqv and fresh basil on a tomato and mozzarella base", False),
        ("Hummus ;; ;; Topped with kofta", False),
        ("Veg biryani ;; ;; Veg in name only", False),
        ("Veg biryani 🔴", False),
        ("Paneer pulao ;; ;; Goes well with the kebab packed inside", False),
        ("Veg biryani ;; ;; Dot: red", False),
        ("Dal ;; ;; A hearty vegetarian curry that is slowly cooked at home", True),
        ("Dal ;; ;; A hearty vegetarian curry if you skip the gravy", False),
    ],
)
def test_description_decides_whether_veg_is_allowed(line, expected):
    assert is_veg_allowed(line) == expected


@pytest.mark.parametrize(
    "statement",
    ["rice; salt; stock", "rice; salt; onion; tomato; carrot; peas; water; sauce (water, stock, salt)"],
)
def test_unspecified_stock_in_a_complete_list_withholds_veg(statement):
    assert not is_veg_allowed(f"Rice ;; {statement}", complete=True)


def test_chili_among_ingredients_is_the_pepper():
    assert "vegan" in select_labels(parse_dish("Rice ;; rice; salt; chili", complete=True))


@pytest.mark.parametrize(
    "sentence",
    [
        "Before it leaves the kitchen the chef scatters a generous handful of crisp bacon across the top.",
        "We fry the bacon until crisp.",
        "Our cook renders zxqv slowly for the base.",
        "Zxqv gives it depth.",
        "The secret is Zxqv.",
        "It goes well with the zxqv that we put on top.",
        "It goes well with the egg that we fold in.",
        "Our cook stirs chopped kidney into the sauce.",
        "Our cook stirs chiken into the sauce.",
        "Our cook stirs kip into the sauce.",
        "Our cook stirs shawarma into the sauce.",
        "Tender stake rests under the cheese.",
        "It is topped with crisp skin.",
        "It is topped with obelisks.",
        "It is vegetarian only when you skip the sauce.",
        "Order it today (E).",
    ],
)
def test_meat_in_an_article_withholds_veg_beside_a_long_list(sentence):
    record = f"Margherita ;; flour; water; yeast; salt; oil; tomato; mozzarella; basil ;; {ARTICLE}"
    assert is_veg_allowed(record)
    assert not is_veg_allowed(f"{record} {sentence}")


def test_dictionary_word_in_prose_withholds_only_free_of_claims():
    record = "Rice ;; rice; water; salt; onion; tomato; carrot; peas; sunflower oil ;; "
    known, ordinary = (
        select_labels(parse_dish(f"{record} {SUMMARY} {sentence}".replace("pizza", "rice"), True), "allowed")
        for sentence in ("", "Archaeologists admired it in 1912.")
    )
    assert known >= ALLERGEN_LABELS
    assert ordinary == {"type", "vegetarian", "vegan", "pescatarian", "pork", "beef"}


@pytest.mark.parametrize(
    "line",
    [
        "Obelisk rice",
        "Rice ;; rice; salt; obelisk",
        "Rice ;; ;; Obelisks on top",
        "Riz ;; ;; Un riz cuit à la vapeur, puis des carottes, des oignons, des tomates. Obelisk au four.",
        "Place and potatoes",
        "Card rice",
    ],
)
def test_dictionary_applies_only_to_english_prose(line):
    assert not is_veg_allowed(line)


@pytest.mark.parametrize(
    ("unsafe_name", "safe_name"),
    [
        ("Pâtés et cornichons", "Pâtes et cornichons"),
        ("PA\u0302TE\u0301S ET CORNICHONS", "PA\u0302TES ET CORNICHONS"),
        ("Rôti et haricots verts", "Chou-fleur rôti et haricots verts"),
        ("Rôti", "Tandoori Roti"),
        ("Sauté et riz", "Légumes sautés et riz"),
        ("Arroz com vermelho", "Arroz com feijão vermelho"),
        ("Quiche", "Tomato quiche"),
        ("Nawabi Qormah", "Veg Qormah"),
        ("Soup", "Tomato soup"),
        ("Rind Pasta", "Pasta with lemon rind"),
        ("Wildpolenta", "Wild mushroom polenta"),
        ("Ravas dosa", "Rava dosa"),
        ("Haehnchencurry", "Gemuesecurry"),
        ("Grass-fed flat iron with fries", "Fries with grass-fed butter"),
    ],
)
def test_meat_that_looks_like_a_harmless_word_withholds_veg(unsafe_name, safe_name):
    assert "vegetarian" not in select_labels(parse_dish(unsafe_name), "allowed")
    assert "vegetarian" in select_labels(parse_dish(safe_name), "allowed")


@pytest.mark.parametrize(
    ("line", "label", "expected"),
    [
        ("Cake ;; ;; frosting (DF)", "dairy", False),
        ("Burger ;; ;; Patty - GF", "gluten", False),
        ("Salad ;; ;; Tomato, cucumber and olives (GF)", "gluten", True),
        ("Pizza (GF) ;; ;; GF base £2 extra", "gluten", False),
        ("Pizza (GF) ;; ;; GF base at extra cost", "gluten", False),
        ("Pizza (GF)", "gluten", True),
        ("Pav bhaji ;; ;; Jain +20", "jain", False),
        ("Spaghetti mit Tomatensoße (vegan)", "vegan", True),
        ("Pizza with tomato sauce (vegan)", "vegan", False),
        ("Schnitzel with chips (vegan)", "vegetarian", False),
    ],
)
def test_mark_of_a_component_or_a_priced_variant_supports_no_claim(line, label, expected):
    assert (label in select_labels(parse_dish(line))) == expected


@pytest.mark.parametrize(
    ("ingredient", "label"), [("rosé", "alcohol"), ("claws", "crustacean"), ("lin", "fish")]
)
def test_homograph_in_a_complete_list_withholds_its_other_sense(ingredient, label):
    assert label not in select_labels(parse_dish(f"Rice ;; rice; salt; {ingredient}", complete=True))


def test_vegan_meat_does_not_vouch_for_the_cheese_of_its_dish():
    allowed = select_labels(parse_dish("Vegan chorizo quesadilla"), "allowed")
    assert "vegetarian" in allowed
    assert "vegan" not in allowed


def test_nested_compound_is_trusted_only_for_allergens_that_every_label_names():
    dish = parse_dish(
        "Rice ;; rice; salt; onion; tomato; carrot; peas; sauce (water, dressing, salt)", complete=True
    )
    assert select_labels(dish) & {"peanut", "lupin", "sulphite"} == {"peanut"}


@pytest.mark.parametrize(
    "line",
    [
        "Soup (VG option)",
        "Gnocchi vegane Soße",
        "Pizza (V/VG)",
        "Pizza (vegan +2€)",
        "Pizza 90% vegan",
        "Vegan-ish pizza",
        "Semi-vegan pizza",
        "Bukan vegan pizza",
    ],
)
def test_option_or_component_withholds_vegan(line):
    assert "vegan" not in select_labels(parse_dish(line), "allowed")


def test_word_of_a_detected_language_is_not_blocked_as_a_foreign_meat():
    assert "type" not in select_labels(parse_dish("Milchreis ;; Reis; Kokos"), "blocked")
    assert not is_veg_allowed("Riža ;; riža; kokoš")


@pytest.mark.parametrize(
    "line",
    [
        "Soup of the day",
        "Sopa do dia",
        "Tagessuppe",
        "Risotto ;; rice; onion; stock; peas",
        "Vegetable curry ;; carrots; coconut milk; rice; green curry paste",
        "Orzo ;; orzo; lemon; parsley; parmesan",
        "Margherita ;; ;; Topped with something special",
        "Margherita ;; ;; Topped with the usual",
        "Crispy with rice",
        "Suprême sauce morilles",
        "Hummus with aioli",
    ],
)
def test_unspecified_food_withholds_veg(line):
    assert not is_veg_allowed(line)


@pytest.mark.parametrize(
    "line", ["Vegan soup of the day", "Risotto ;; rice; onion; vegetable stock; peas", "Veg dumplings"]
)
def test_specified_variant_allows_veg(line):
    assert is_veg_allowed(line)


def test_note_about_the_dish_confirms_a_recipe_that_sometimes_has_meat():
    assert "vegetarian" in select_labels(parse_dish("Halloumi burger ;; ;; Vegetarian"))


@pytest.mark.parametrize(
    ("name", "description"),
    [("Rice /7/", ""), ("Rice /G/", ""), ("Rice", "Contains #6 on the list"), ("Rice", "EU 1169/2011: 9")],
)
def test_code_in_another_notation_withholds_every_claim(name, description):
    dish = parse_dish(f"{name} ;; rice; water; salt ;; {description}", complete=True)
    assert select_labels(dish, "allowed") == set()

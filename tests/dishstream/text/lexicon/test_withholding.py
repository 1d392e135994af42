"""The safety model: what is not understood never supports a claim. All dishes are model-labelled."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dishstream.text.lexicon.reasons import REASONS, find_withheld_spans
from dishstream.text.lexicon.rules import RULE_LABELS, apply_rules
from dishstream.text.tokenization.tokens import tokenize
from tests.dishstream.text.lexicon.test_rules import dishes as generated_dishes
from tests.support.lexicon import evaluate_dishes, extract_evidence, parse_dish

deterministic = settings(derandomize=True, deadline=None, max_examples=150, database=None)
DIETS = "type vegetarian vegan"
PLAIN_DISH = parse_dish("Potato rice ;; potatoes; rice; sunflower oil; salt", complete=True)
VEG_DISH = parse_dish("Veg biryani")
# Each key lists the labels that every line, as a description, must withhold.
UNSAFE_DESCRIPTIONS = {
    DIETS: """
        Vegetarian? Nope | Vegetarian = 0 | Vegetarian - no | Vegetarian (no) | Vegetarian. No. | Veg: N
        Vegetarian ❌ | Suitable for vegetarians: no | It isn't really vegetarian | Not 100% veg
        This is hardly a vegetarian dish | We can't call this dish vegetarian | Vegetarians beware
        Was vegetarian until last year | Vegetarian except for the stock | Vegetarian if you skip the gravy
        Only the rice is vegetarian | Unsuitable for: vegans, vegetarians | Ne convient pas aux végétariens
        Non adatto ai vegetariani | Niet geschikt voor vegetariërs | Ei sovi kasvissyöjille
        No es vegetariano | Nie dla wegetarian
        Не подходит для вегетарианцев | Vejetaryenler için uygun değildir
        Vegetarisch: nein | ベジタリアン向けではありません | शाकाहारी नहीं है | Contains zxqv
        Slowly cooked by our chef for the whole family and topped with crispy zxqv | Mit Zxqv
        A rich and spicy rice with onions, zxqv, mint and a little fresh lemon | Topped with kebab
        Comes with meatballs | Topped with ribs | Goes well with mutton curry, which is in the box
        Allergens: 2, 4 | Allergens: B, D | Contains 4 | Allergene: 1a, 3 | Contains: 🦭 | Rice (F, N)
        Glazed with E904 and E120 | Thickened with INS 441""",
    "vegan": """
        Vegan: no | Vegan? | Almost vegan | Vegan on request | Can be made vegan | Vegans should avoid it
        No apto para veganos | Für Veganer ungeeignet | Coloured with colour (120) | Contains allergen 7
        With a little buter | Finished with E998""",
    "gluten": """
        Gluten free: false | Gluten-free? | GF: no | It is not certified gluten free | No longer gluten free
        Gluten free but fried in shared oil | Not for celiacs | Ne convient pas aux cœliaques | Zawiera gluten
        Bei Zöliakie nicht geeignet | Glutenfrei: nein | No apto para celíacos | 🌾 | Sin gluten: no""",
    "peanut": """
        Never peanut free | Peanut free: ✘ | We won't promise it is without peanuts | Peanuts may be present
        Crushed peanutz on top | Ask about allergens | Served with our house sauce | Kann Erdnüsse enthalten
        落花生を含む製品と共通の設備 | Yer fıstığı içerebilir | Rice*""",
}
UNSAFE_CASES = [
    (labels.split(), text.strip())
    for labels, block in UNSAFE_DESCRIPTIONS.items()
    for line in block.strip().splitlines()
    for text in line.split("|")
]


def select_labels(dish, result="confirmed"):
    flags = getattr(evaluate_dishes([dish]), result)[0]
    return {label for label, flag in zip(RULE_LABELS, flags, strict=True) if flag}


def explain_withheld(dish, label):
    column, evidence, tokens = RULE_LABELS.index(label), extract_evidence([dish]), tokenize([dish])
    withheld = apply_rules(evidence).withheld
    spans = find_withheld_spans(tokens, evidence, withheld, np.array([column]))[0, 0]
    return REASONS[withheld[0, column]], [" ".join(tokens.get_texts(*span)) for span in spans if span[1]]


def test_base_dishes_are_confirmed():
    assert select_labels(PLAIN_DISH) == set(RULE_LABELS) - {"jain"}
    assert select_labels(VEG_DISH) == {"type", "vegetarian", "pescatarian", "pork", "beef"}


@pytest.mark.parametrize("field", ["description", "section"])
@pytest.mark.parametrize("dish", [PLAIN_DISH, VEG_DISH], ids=["list", "name"])
def test_text_that_is_not_affirmative_withholds_claims(dish, field):
    assert [
        text
        for labels, text in UNSAFE_CASES
        if select_labels(replace(dish, **{field: text}), "allowed") & set(labels)
    ] == []


@pytest.mark.parametrize(
    ("line", "labels"),
    [
        ("Burger (vegan sauce)", DIETS),
        ("Ribs, vegan slaw", DIETS),
        ("Steak with vegan butter", DIETS),
        ("Steak - sauce végane", DIETS),
        ("Vegan gravy steak", DIETS),
        ("Kebab (salsa vegana)", DIETS),
        ("Veg burger + shawarma", DIETS),
        ("Pizza (vegan base)", "vegan"),
        ("Pizza (vegan cheese)", "vegan"),
        ("Burger (vegan mayo)", DIETS),
        ("Burger ;; ;; Vegan cheese", DIETS),
        ("Pizza (base is vegan)", "vegan"),
        ("Pizza (pâte végane)", "vegan"),
        ("Pizza ;; ;; The dough is vegan", "vegan"),
        ("Hummus (vegan - no)", "vegan"),
        ("Hummus (vegan?)", "vegan"),
        ("Hummus with zxqv", DIETS),
        ("Hummus ;; ;; Zxqv on top", DIETS),
        ("Kebab sauce végane", DIETS),
        ("Dal Tadka (E)", "type"),
        ("Dal Tadka [NV]", DIETS),
        ("Dal Tadka¹", DIETS),
        ("Linsensuppe (2,4)", DIETS),
        ("Linsensuppe (S)", DIETS),
        ("Dal Tadka ▲", DIETS),
        ("Rice ;; rice; salt; onion; zxqv fat", DIETS),
        ("Rice ;; rice; salt; onion; gelling agent", DIETS),
        ("Rice ;; rice; salt; onion; colours (100, 120)", "vegan"),
        ("Rice ;; rice; salt; onion; E998", DIETS),
        ("Rice ;; rice; salt; onion; zxqv (water, salt)", DIETS),
    ],
)
def test_name_or_list_withholds_claims(line, labels):
    assert select_labels(parse_dish(line), "allowed") & set(labels.split()) == set()


@pytest.mark.parametrize(
    ("line", "label"),
    [
        ("Tomato soup (V)", "vegetarian"),
        ("Tomato soup [VG]", "vegan"),
        ("Tomato soup (VE, GF)", "vegan"),
        ("Tomato soup (vegan) (gluten free)", "vegan"),
        ("Tomato soup ;; ;; Vegetarian: yes", "vegetarian"),
        ("Tomato soup ;; ;; vegan\ngluten free", "vegan"),
        ("Tomato soup ;; ;; This dish is 100% vegan and gluten free.", "vegan"),
        ("Tomato soup ;; ;; Suitable for vegetarians.", "vegetarian"),
        ("Vegane Käse-Sahnesoße", "vegan"),
        ("Veganer Apfel-Käsekuchen", "vegan"),
        ("Veganes Hähnchenschnitzel", "vegan"),
        ("Vegane Sahnetorte", "vegan"),
        ("Veg momos (6 pcs)", "type"),
        ("Veg biryani (large)", "type"),
    ],
)
def test_affirmative_pattern_confirms_claim(line, label):
    assert label in select_labels(parse_dish(line))


@pytest.mark.parametrize(
    "statement",
    [
        "carrots; stock (water, onion, salt)",
        "carrots; stock (water; onion; salt)",
        "carrots; sauce [tomato paste (tomatoes, salt), olive oil]",
        "carrots (80%, Spain); water; contains 2% or less of: salt, sugar",
        "carrots 99,5 %; antioxidant (E300); acidity regulator: INS 330",
        "carrots; water; preservatives (202, 211)",
        "carrots; water; potassium sorbate (preservative)",
        "carrots; oats (gluten free); water",
        "porkkana (Suomi); kastike (vesi, tomaatti, säilöntäaine (E202))",
    ],
)
def test_statement_supports_claims(statement):
    dish = parse_dish(f"Carrots ;; {statement}", complete=True)
    assert {"vegan", "peanut", "gluten", "dairy"} <= select_labels(dish)


@pytest.mark.parametrize(
    "statement",
    [
        "stock (vegetable)",
        "sauce (contains mustard, celery)",
        "mayonnaise (egg, mustard)",
        "sauce (with tomato, basil)",
        "sauce (water, zxqv)",
        "sauce (water, tomato",
        "rice (5)",
        "emulsifier",
    ],
)
def test_bracket_that_is_not_a_recipe_withholds_free_of(statement):
    assert "peanut" not in select_labels(
        parse_dish(f"Carrots ;; carrots; {statement}", complete=True), "allowed"
    )


def test_trace_note_ends_with_its_bracket():
    dish = parse_dish("Rice ;; rice (rice. May contain sesame), butter", complete=True)
    assert select_labels(dish, "traces") == {"sesame"}
    assert "dairy" in select_labels(dish, "blocked")


@pytest.mark.parametrize(
    "fields",
    [{"allergens": ("dairy", "crustacean")}, {"description": "Contains: milk and prawns."}],
    ids=["field", "text"],
)
def test_declaration_blocks_allergens_and_diets(fields):
    dish = replace(PLAIN_DISH, **fields)
    assert {"dairy", "crustacean", "shellfish", "vegan", "vegetarian"} <= select_labels(dish, "declared")
    assert {"peanut", "mollusc", "pescatarian"} <= select_labels(dish)


@pytest.mark.parametrize("field", ["allergens", "may_contain"])
@pytest.mark.parametrize("text", ["7", "N", "*", "²", "yes", "zxqv", "milk and zxqv", "see label", "▲"])
def test_unclear_declaration_withholds_every_claim(field, text):
    assert select_labels(replace(PLAIN_DISH, **{field: (text,)}), "allowed") == set()


def test_empty_declaration_withholds_nothing():
    assert select_labels(replace(PLAIN_DISH, allergens=("none",))) == select_labels(PLAIN_DISH)


@pytest.mark.parametrize(
    ("entry", "labels"),
    [
        ("price: 4.50", ""),
        ("restaurant: Chicken Palace", ""),
        ("more: https://example.com/chicken", ""),
        ("note: Zxqv was here", ""),
        ("garnish: sesame", "sesame"),
        ("hasPeanuts: true", "peanut"),
        ("ingredients: unreadable", " ".join(RULE_LABELS)),
    ],
)
def test_unread_field_withholds_only_the_claims_that_it_touches(entry, labels):
    dish = replace(PLAIN_DISH, unread=(entry,))
    assert select_labels(dish) == select_labels(PLAIN_DISH) - set(labels.split())


@pytest.mark.parametrize(
    ("ingredient", "contained", "unknown"),
    [("pork", "pork", ""), ("meat", "", "pork beef"), ("mussels", "mollusc", ""), ("oats", "gluten", "")],
)
def test_rule_only_labels_follow_the_named_kind(ingredient, contained, unknown):
    dish, labels = (
        parse_dish(f"Rice ;; rice; {ingredient}", complete=True),
        {"pork", "beef", "mollusc", "gluten"},
    )
    assert select_labels(dish, "blocked") & labels == set(contained.split())
    assert select_labels(dish, "is_withheld") & labels == set(unknown.split())


@pytest.mark.parametrize(
    ("fields", "label", "expected"),
    [
        ({"ingredients": ["rice", "zxqv"]}, "type", ("unknown_term", ["zxqv"])),
        ({"ingredients": ["rice", "curry paste"]}, "lupin", ("unknown_composition", ["curry paste"])),
        ({"ingredients_complete": False}, "lupin", ("incomplete_ingredients", [])),
        ({"description": "Topped with bacon"}, "type", ("possible_ingredient", ["bacon"])),
        ({"description": "Vegan: no"}, "vegan", ("mention", ["vegan"])),
        ({"may_contain": ("sesame",)}, "sesame", ("may_contain", ["sesame"])),
        ({"allergens": ("7",)}, "dairy", ("unclear_declaration", ["7"])),
        ({"unread": ("extra: bacon",)}, "type", ("unread_field", ["bacon"])),
    ],
)
def test_withheld_claim_has_reason_and_terms(fields, label, expected):
    assert explain_withheld(replace(PLAIN_DISH, **fields), label) == expected


records = generated_dishes | st.sampled_from([PLAIN_DISH, VEG_DISH])


@deterministic
@given(records, st.sampled_from(["zxqv", "fresh qwzrt", "xqzv oil", "2 tbsp vbnq"]))
def test_unknown_ingredient_removes_every_claim(dish, ingredient):
    assert select_labels(replace(dish, ingredients=[*dish.ingredients, ingredient]), "allowed") == set()


@deterministic
@given(records, st.sampled_from(RULE_LABELS[3:19]))
def test_declared_allergen_is_contained_and_creates_no_claim(dish, allergen):
    declared = replace(dish, allergens=(allergen,))
    assert allergen in select_labels(declared, "blocked")
    assert allergen not in select_labels(replace(dish, may_contain=(allergen,)), "allowed")


@deterministic
@given(records, st.sampled_from(["vegetarian", "vegan"]), st.sampled_from(["{}: {}", "{}? {}", "{1} {0}"]),
       st.sampled_from(["no", "never", "zxqv", "✗"]))  # fmt: skip
def test_denial_removes_the_claim(dish, diet, pattern, denial):
    description = f"{dish.description}\n{pattern.format(diet, denial)}"
    assert diet not in select_labels(replace(dish, description=description), "allowed")


@deterministic
@given(records)
def test_each_claim_has_exactly_one_outcome(dish):
    results = evaluate_dishes([dish])
    assert (results.blocked.astype(int) + results.allowed + results.is_withheld == 1).all()

import json
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dishstream.events.inputs import Dish
from dishstream.events.labels import ALLERGENS, BUILT_IN_LABELS
from dishstream.text.lexicon import evidence
from dishstream.text.lexicon.rules import VIOLATING_TAGS
from dishstream.text.tokenization.tokens import tokenize
from tests.support.lexicon import evaluate_claim, evaluate_dishes, extract_evidence, parse_dish

deterministic = settings(derandomize=True, deadline=None, max_examples=200, database=None)
EDGE_CASE_WORDS = [
    "vegan",
    "veg",
    "veggie",
    "vegetarian",
    "eggless",
    "mock",
    "no",
    "not",
    "non",
    "without",
    "free",
    "less",
    "and",
    "or",
    "with",
    "of",
    "instead",
    "option",
    "style",
    "masala",
    "may",
    "contain",
    "contains",
    "serve",
    "chicken",
    "egg",
    "fish",
    "meat",
    "dairy",
    "gluten",
    "bacon",
    "burger",
    "steak",
    "cake",
    "soup",
    "paneer",
    "mushroom",
    "bolognese",
    "rice",
    "fried",
    "zxqv",
    "2",
    "sans",
    "poulet",
    "thon",
    "de",
    "et",
    "végétal",
    "ohne",
    "eifrei",
    "entenkeule",
    "gà",
    "chay",
    "बिना",
    "अंडा",
    "无",
    "肉",
    "素",
    ",",
    ".",
    "(",
    ")",
    "-",
    "/",
    "+",
    "s",
]
phrases = st.lists(st.sampled_from(EDGE_CASE_WORDS), max_size=7).map(" ".join)
dishes = st.builds(
    Dish,
    phrases.filter(bool),
    ingredients=st.lists(phrases, max_size=3),
    description=phrases,
    ingredients_complete=st.booleans(),
)


def get_free_of_claims(dish):
    results = evaluate_dishes([dish])
    return {label for label in ALLERGENS if results.allowed[0, BUILT_IN_LABELS.index(label)]}


def test_complete_plain_list_allows_free_of_absent_allergens():
    dish = parse_dish("Rice ;; 200 g rice; 2 tbsp chopped almonds; salt, to taste", complete=True)
    assert get_free_of_claims(dish) == set(ALLERGENS) - {"tree_nut"}


@pytest.mark.parametrize(
    "line",
    [
        "Rice",
        "Rice ;; rice; zxqv",
        "Rice ;; rice; zxqv oil",
        "Rice ;; rice; chopped",
        "Rice ;; rice; curry paste",
        "Rice ;; rice; stock",
        "Rice ;; rice; marinated carrots",
        "Rice ;; rice; vegan cheese",
        "Rice ;; rice; lobstre",
        "Rice ;; rice; salt and more",
        "Rice ;; rice; salt & more!",
        "Rice ;; rice; salt etc.",
        "Rice ;; rice; salt, more",
        "Rice ;; rice; salt . . .",
        "Rice ;; rice; salt...",
        "Rice ;; rice; salt…",
        "Nut-free, gluten-free vegan cake",
    ],
)
def test_free_of_requires_known_plain_ingredients(line):
    assert get_free_of_claims(parse_dish(line, complete=True)) == set()


def test_incomplete_list_allows_no_free_of_claim():
    assert get_free_of_claims(parse_dish("Rice ;; rice; water; salt")) == set()


@pytest.mark.parametrize(
    "line",
    [
        "Peanut rice ;; rice; salt",
        "Satay rice ;; rice; salt",
        "Rice ;; rice; salt ;; Topped with peanuts.",
        "Rice ;; rice; salt ;; May contain traces of milk, peanuts and soy.",
        "Rice ;; rice; salt ;; May contain: peanuts",
        "Rice ;; rice; salt ;; May contain milk and zxqv.",
        "Rice ;; rice; salt ;; May contain allergens.",
        "Rice ;; rice; salt ;; Serve with peanuts.",
        "Rice ;; rice; salt; may contain peanuts",
        "Rice ;; rice; salt ;; Kann Spuren von Erdnüssen enthalten.",
        "Rice ;; rice; salt ;; Not peanut free.",
        "Rice ;; rice; salt ;; We cannot guarantee that it is peanut-free.",
        "Rice ;; rice; salt ;; Can be made without peanuts.",
    ],
)
def test_allergen_evidence_withholds_free_of(line):
    assert "peanut" not in get_free_of_claims(parse_dish(line, complete=True))


def test_recognized_trace_note_withholds_only_named_allergens():
    dish = parse_dish("Rice ;; rice; salt ;; May contain traces of milk and sesame.", complete=True)
    assert get_free_of_claims(dish) == set(ALLERGENS) - {"dairy", "sesame"}


def test_wheat_implies_gluten_but_barley_does_not_imply_wheat():
    assert evaluate_claim(parse_dish("Wheat"), "gluten").blocked
    assert {"wheat", "gluten"} & get_free_of_claims(parse_dish("Barley ;; barley; water", complete=True)) == {
        "wheat"
    }


def test_word_evidence_flags_deciding_tokens():
    dishes = [parse_dish("Vegan cheese and king prawn toast")]
    tokens, words = tokenize(dishes), extract_evidence(dishes).words
    texts = np.array(tokens.get_texts(0, len(tokens.ids)))
    assert texts[words[evidence.WORD_CONTAINS] & VIOLATING_TAGS[0] != 0].tolist() == ["king", "prawn"]
    assert texts[words[evidence.WORD_RULES_OUT] != 0].tolist() == ["vegan"]
    assert texts[words[evidence.WORD_STATE] & evidence.IS_CLEARED != 0].tolist() == ["cheese"]


@deterministic
@given(dishes, st.sampled_from(["chicken", "prawns", "eggs", "Schweinefleisch", "牛肉"]), st.integers(0, 3))
def test_animal_ingredient_always_blocks_veg(dish, animal, index):
    dish.ingredients.insert(index, animal)
    results = evaluate_claim(dish, "type")
    assert results.blocked and not results.allowed and results.logit < 0


@deterministic
@given(dishes)
def test_rule_results_are_consistent(dish):
    results = evaluate_dishes([dish])
    assert not (results.blocked & results.allowed).any()
    assert not (results.confirmed & ~results.allowed).any()
    for strict, lenient in ((2, 0), (0, 1)):
        assert results.blocked[0, strict] >= results.blocked[0, lenient]
        assert results.confirmed[0, strict] <= results.confirmed[0, lenient]


@deterministic
@given(st.lists(dishes, min_size=2, max_size=6))
def test_evidence_is_independent_of_batch(batch):
    batched = extract_evidence(batch)
    individual = [extract_evidence([dish]) for dish in batch]
    assert batched.tags.tolist() == [dish.tags[0].tolist() for dish in individual]
    assert batched.facts.tolist() == [dish.facts[0].tolist() for dish in individual]


def test_interpreted_kernels_match_compiled_kernels():
    """The interpreter also checks array bounds, which compiled kernels do not."""
    rng = np.random.default_rng(0)
    lines = [
        " ;; ".join(" ".join(rng.choice(EDGE_CASE_WORDS, size)) for size in sizes)
        for sizes in rng.integers([1, 0, 0], 7, (600, 3))
    ]
    script = """
import json, sys
from dishstream.utils import jit
jit.disable_compilation()
from tests.support.lexicon import evaluate_dishes, parse_dish
print(json.dumps([evaluate_dishes([parse_dish(line)]).logit[0].tolist() for line in json.load(sys.stdin)]))
assert "numba" not in sys.modules
"""
    process = subprocess.run(
        [sys.executable, "-c", script], input=json.dumps(lines), stdout=subprocess.PIPE, text=True, check=True
    )
    assert json.loads(process.stdout) == evaluate_dishes([parse_dish(line) for line in lines]).logit.tolist()

import json
import tomllib
from pathlib import Path

import pytest

from dishstream.events.inputs import Dish
from dishstream.events.labels import VEG
from tests.support.lexicon import evaluate_claim, parse_dish

OUTCOME_PREDICATES = {
    "blocked": lambda result: result.blocked and not result.allowed and result.logit < 0,
    "unlikely": lambda result: result.logit < 0 and not result.confirmed,
    "withheld": lambda result: not result.allowed and not result.confirmed,
    "unconfirmed": lambda result: not result.confirmed,
    "likely": lambda result: result.logit > 0,
    "allowed": lambda result: result.logit > 0 and result.allowed,
    "confirmed": lambda result: result.confirmed and result.allowed and result.logit > 0,
}
CASES = tomllib.loads(Path(__file__).with_name("cases.toml").read_text(encoding="utf-8"))
NOTICES = tomllib.loads(Path(__file__).with_name("allergens.toml").read_text(encoding="utf-8"))
NOTICE_ORDER = [
    "gluten",
    "wheat",
    "dairy",
    "egg",
    "fish",
    "shellfish",
    "soy",
    "peanut",
    "tree_nut",
    "sesame",
    "mustard",
    "celery",
    "sulphite",
    "lupin",
]
CASE_GROUPS = [
    (label, category, outcome)
    for label, categories in CASES.items()
    for category in categories
    for outcome in categories[category]
]


@pytest.mark.parametrize(("label", "category", "outcome"), CASE_GROUPS)
def test_edge_case_has_expected_outcome(label, category, outcome):
    lines = CASES[label][category][outcome].strip().splitlines()
    assert [
        line for line in lines if not OUTCOME_PREDICATES[outcome](evaluate_claim(parse_dish(line), label))
    ] == []


def test_hard_dishes_are_classified_without_training(shared):
    lines = (shared / "cases/hard-dishes.jsonl").read_text(encoding="utf-8").splitlines()
    mismatches = [
        (dish.item_name, label)
        for dish in (Dish(**json.loads(line)) for line in lines)
        for label, value in dish.labels.items()
        if (evaluate_claim(dish, label).logit > 0)
        != (value == {"type": VEG, "vegetarian": True, "vegan": True}.get(label, False))
    ]
    assert mismatches == []


@pytest.mark.parametrize("language", NOTICES)
def test_allergen_notice_terms_are_recognized(language):
    names = zip(NOTICE_ORDER, NOTICES[language].split(", "), strict=True)
    assert [
        name for label, name in names if evaluate_claim(parse_dish(f"Zxqv ;; {name}"), label).logit > 0
    ] == []

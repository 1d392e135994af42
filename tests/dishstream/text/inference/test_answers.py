"""The fields of a prediction beyond the learned heads: reasons, rule-only labels and options."""

from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dishstream.errors import DishstreamError
from dishstream.events.digest import compute_record_digest
from dishstream.events.inputs import Dish, Option
from dishstream.events.labels import BUILT_IN_LABELS, CONTENT_LABELS
from dishstream.files.writers.prediction_columns import format_prediction_cells
from dishstream.text.claims import VALUES_BY_LABEL
from dishstream.text.inference import options as option_expansion
from tests.support.model import (
    get_trained_model,
    load_model,
    parse_predictions,
    predict_labels,
    train_learner,
)

WORDS = [
    "rice",
    "pork",
    "beef",
    "chicken",
    "prawn",
    "mussels",
    "salmon",
    "onion",
    "wine",
    "egg",
    "zorvik",
    "vegan",
]
PHRASES = st.lists(st.sampled_from([*WORDS, "may contain", "sauce"]), min_size=1, max_size=3).map(" ".join)
LABELS = st.dictionaries(st.sampled_from(BUILT_IN_LABELS[1:]), st.booleans(), max_size=2)
DISHES = st.builds(
    lambda name, ingredients, is_complete, description, source, labels: Dish(
        name, "", ingredients, is_complete, description, source=source, labels=labels
    ),
    PHRASES,
    st.lists(PHRASES, max_size=3),
    st.booleans(),
    st.just("") | PHRASES,
    st.sampled_from(["menus", 'a"b', ""]),
    st.just({}) | LABELS,
)
# The first claim implies the second.
IMPLICATIONS = [
    ("jain", "type"), ("vegetarian", "pescatarian"), ("pescatarian", "pork"), ("pescatarian", "beef"),
    ("shellfish", "crustacean"), ("shellfish", "mollusc"),
]  # fmt: skip
property_settings = settings(derandomize=True, max_examples=200, deadline=None)


def get_values(answers, *labels):
    return [answers[label].value for label in labels]


def predict_complete(*ingredients, correction=None, **fields):
    fields |= {"ingredients": ["rice", "salt", *ingredients], "ingredients_complete": True}
    return predict_labels(load_model(None), "Rice", correction, **fields)


def predict_options(names, correction=None, name="Tomato rice"):
    dish = Dish(
        name, ingredients=["rice", "tomato", "salt"], ingredients_complete=True, options=[*map(Option, names)]
    )
    [prediction] = parse_predictions(load_model(None), [dish], corrections=correction and {0: correction})
    assert [option.name for option in prediction.options] == names
    return prediction.labels, *(option.labels for option in prediction.options)


@settings(property_settings, max_examples=50)
@given(st.lists(DISHES, min_size=1, max_size=4), LABELS)
def test_every_null_answer_has_a_counted_reason(dishes, correction):
    model, corrections = get_trained_model(), {0: correction} if correction else None
    expected_counts = Counter()
    for dish, prediction in zip(
        dishes, parse_predictions(model, dishes, corrections=corrections), strict=True
    ):
        assert (prediction.source, prediction.record_digest) == (dish.source, compute_record_digest(dish))
        for label, answer in prediction.labels.items():
            assert (answer.value is None) == bool(answer.withheld and answer.withheld.reason)
            if answer.withheld:
                expected_counts[label, dish.source, answer.withheld.reason] += 1
    assert model.predict(dishes, corrections=corrections).count_withheld() == expected_counts


@property_settings
@given(DISHES, st.just({}) | LABELS)
def test_rule_only_labels_never_contradict_the_others(dish, correction):
    [prediction] = parse_predictions(get_trained_model(), [dish], corrections=correction and {0: correction})
    answers = prediction.labels
    for strong, weak in IMPLICATIONS:
        if answers[strong].value == VALUES_BY_LABEL[strong][1]:
            assert answers[weak].best == VALUES_BY_LABEL[weak][1], (strong, weak)


def test_rule_only_labels_follow_the_ingredients():
    labels = "pork", "beef", "crustacean", "mollusc", "pescatarian", "jain"
    assert get_values(predict_complete("tomato"), *labels) == [False, False, False, False, True, True]
    assert get_values(predict_complete("pork"), *labels) == [True, False, False, False, False, False]
    assert get_values(predict_complete("prawn"), *labels) == [False, False, True, False, True, False]
    assert get_values(predict_complete("onion", "wine"), "jain", "alcohol") == [False, True]
    assert get_values(predict_complete("meat"), "pork", "beef") == [None, None]
    assert predict_complete("pork")["pork"].because == ["pork"]


def test_correction_of_rule_only_label_propagates():
    answers = predict_complete("tomato", correction={"pork": True})
    assert get_values(answers, "pork", "type", "pescatarian", "beef") == [True, "non_veg", False, None]
    answers = predict_labels(load_model(None), "Special", {"jain": True})
    assert get_values(answers, "type", "pork", "mollusc") == ["veg", False, None]
    assert predict_labels(load_model(None), "Special", {"shellfish": False})["mollusc"].value is False


@pytest.mark.parametrize("label", CONTENT_LABELS)
def test_own_label_warns_but_never_claims(label):
    assert predict_complete("tomato", labels={label: True})[label].value is True
    assert predict_labels(load_model(None), "Special", labels={label: False})[label].value is None


def test_text_value_of_rule_only_label_withholds_its_claim():
    answer = predict_complete("tomato", labels={"alcohol": "a dash"})["alcohol"]
    assert (answer.value, answer.withheld.reason) == (None, "contradicting_label")


def test_taught_rule_only_label_warns_but_never_claims():
    dishes = [
        Dish(name, f"{name}{index}", labels={"alcohol": name == "quaxel rice"})
        for index in range(200)
        for name in ("quaxel rice", "drexum rice")
    ]
    model = load_model(train_learner(dishes))
    values = [
        predict_labels(model, name, source="")["alcohol"].value for name in ("quaxel rice", "drexum rice")
    ]
    assert values == [True, None]


def test_may_contain_is_reported_apart_from_contains_and_unknown():
    dish = Dish("Rice", ingredients=["rice", "sesame"], description="May contain peanuts.")
    [document] = load_model(None).predict([dish], ["sesame", "peanut", "soy"]).to_json(0)
    cells = {heading.rpartition("_")[2]: cell for heading, cell in format_prediction_cells(document).items()}
    assert [cells["sesame"], cells["peanut"], cells["soy"]] == ["yes", "may contain", "unsure"]
    assert "incomplete ingredients: soy; may contain" in cells["withheld"]


def test_options_are_answered_apart_from_the_dish():
    dish, large, bacon, cheese, unknown = predict_options(["Large", 'Bacon "crispy"', "Cheese", "Zorvik"])
    labels = "type", "dairy"
    assert get_values(dish, *labels) == get_values(large, *labels) == ["veg", False]
    assert bacon["type"].value == "non_veg"
    assert cheese["dairy"].value is True
    assert get_values(unknown, *labels) == [None, None]


@pytest.mark.parametrize("name", ["Vegan rice", "Rice without", "Meat free"])
def test_dish_name_does_not_qualify_its_option(name):
    assert predict_options(["Chicken"], name=name)[1]["type"].value == "non_veg"


def test_option_inherits_only_corrections_that_it_cannot_break():
    correction = {"vegan": True, "peanut": True, "halal": True}
    _, large, cheese, unknown = predict_options(["Large", "Cheese", "Zorvik"], correction)
    assert get_values(large, *correction) == [True, True, True]
    assert get_values(cheese, "vegan", "peanut") == [False, True]
    assert get_values(unknown, "vegan", "peanut") == [None, True]
    assert "halal" not in cheese.keys() | unknown.keys()


@pytest.mark.parametrize("name", ["Rice (N)", "May contain nuts"])
def test_option_with_a_declaration_does_not_inherit_a_corrected_claim(name):
    assert predict_options([name], {"tree_nut": False})[1]["tree_nut"].value is not False


def test_options_are_unchanged_by_batch_splitting(monkeypatch):
    dishes = [Dish(name, options=[Option("Egg"), Option("Large"), Option("Ham")]) for name in ("Dal", "Rice")]
    dishes.insert(1, Dish("Tea"))
    expected = load_model(None).predict(dishes).to_json(0)
    monkeypatch.setattr(option_expansion, "_MAX_BATCH_BYTES", 2_000)
    assert load_model(None).predict(dishes).to_json(0) == expected
    assert "Ham: type = non_veg" in list(format_prediction_cells(expected[2]).values())[-2]


def test_label_selection_accepts_a_string_and_rejects_unknown_names():
    assert load_model(None).validate_labels("type,Tree nut") == ["type", "Tree nut"]
    for only in ("tpye", ["type", ""], [1]):
        with pytest.raises(DishstreamError, match=r"unknown label .* choose from alcohol"):
            load_model(None).validate_labels(only)

import pickle

import pandas as pd
import pytest
from river import evaluate, metrics
from sklearn.model_selection import cross_val_score

from dishstream.estimators import DishClassifier, OnlineDishClassifier
from harness.dishes import generate_dishes

DISHES = generate_dishes(300)
NAMES = [dish["item_name"] for dish in DISHES]
CUISINES = [dish["labels"]["cuisine"].title() for dish in DISHES]


def test_online_classifier_learns_under_progressive_validation():
    stream = [({"item_name": name}, cuisine) for name, cuisine in zip(NAMES, CUISINES, strict=True)]
    model = OnlineDishClassifier("cuisine")
    assert evaluate.progressive_val_score(stream, model, metrics.Accuracy()).get() > 0.7
    probabilities = model.predict_proba_one(NAMES[0])
    assert probabilities.keys() == set(CUISINES)
    assert round(sum(probabilities.values()), 6) == 1


def test_classifier_learns_under_cross_validation():
    frame = pd.DataFrame({"Dish": NAMES})
    assert cross_val_score(DishClassifier("cuisine"), frame, CUISINES, cv=2, error_score="raise").min() > 0.7


def test_partial_fit_continues_and_fit_restarts():
    model = DishClassifier("spice").partial_fit(["Dal"], [0]).partial_fit(["Vindaloo"], [3])
    assert model.predict(["Vindaloo", "Dal"]).tolist() == [3, 0]
    assert model.predict_proba(["Vindaloo"]).argmax(1).tolist() == [1]
    assert model.fit(["Dal"], [1]).classes_.tolist() == [1]


def test_values_follow_the_safety_rules_whatever_is_taught():
    model = DishClassifier().fit(["Chicken Curry", "Prawn Fry"] * 20, ["Veg", "Non-Veg"] * 20)
    unknown = {"item_name": "Rice", "ingredients": ["rice", "zorblet"]}
    chicken_value, unknown_value = model.predict_value(["Chicken Curry", unknown])
    assert chicken_value == "Non-Veg"
    assert unknown_value != "Veg"


def test_online_value_is_withheld_without_evidence_and_uses_the_callers_spelling():
    model = OnlineDishClassifier("peanut")
    for name, target in [("Plain Rice", "no"), ("Peanut Chutney", "yes")] * 10:
        model.learn_one(name, target)
    complete = {"item_name": "Plain Rice", "ingredients": ["rice", "water"], "ingredients_complete": True}
    assert model.predict_one("Plain Rice") == "no"
    assert [model.predict_value_one(x) for x in ("Plain Rice", complete, "Peanut Chutney")] == [
        None,
        "no",
        "yes",
    ]
    assert OnlineDishClassifier("cuisine").predict_value_one("Dal") is None


@pytest.mark.parametrize(("label", "claim"), [("dairy", False), ("vegan", True)])
def test_declared_label_overrides_the_value_but_does_not_leak_into_the_best_class(label, claim):
    dish = {"Name": "Rice", "Ingredients": ["rice"], "Ingredients Complete": True}
    model, declared = OnlineDishClassifier(label), dish | {"Contains Milk": "yes"}
    assert (model.predict_value_one(dish), model.predict_value_one(declared)) == (claim, not claim)
    assert model.predict_proba_one(declared) == model.predict_proba_one(dish)


def test_synonym_of_a_built_in_label_is_refused():
    with pytest.raises(ValueError, match="denotes the label 'peanut'"):
        DishClassifier("peanuts").fit(["Dal"], [False])


def test_missing_targets_are_skipped_and_built_in_labels_have_both_classes():
    model = DishClassifier("dairy").fit(["Dal", "Rice"], pd.Series([0, None]))
    assert model.classes_.tolist() == [0, 1]
    assert model.predict_proba(["Paneer"]).tolist() == [pytest.approx([0, 1], abs=0.05)]


def test_pickled_estimator_predicts_and_learns_like_the_original():
    model = DishClassifier("cuisine").fit(NAMES[:100], CUISINES[:100])
    restored = pickle.loads(pickle.dumps(model))
    assert (restored.predict_proba(NAMES) == model.predict_proba(NAMES)).all()
    first, second = (item.partial_fit(NAMES[100:], CUISINES[100:]) for item in (model, restored))
    assert (first.predict_proba(NAMES) == second.predict_proba(NAMES)).all()

"""Accuracy targets on the publishers' labels. scripts/measure-dishes also runs the slower measurements."""

import pytest

from dishstream.evaluation.dishes import DishEvaluation, strip_labels
from tests.support.model import load_model, read_dishes, train_learner


def evaluate_model(model, dishes):
    evaluation = DishEvaluation()
    evaluation.add_batch(dishes, model.predict(strip_labels(dishes)))
    return evaluation.build_report()["labels"]


@pytest.fixture(scope="module")
def trained_model(shared):
    return load_model(train_learner(read_dishes(shared / "data/dishes/train.jsonl")))


def test_single_pass_meets_error_precision_and_calibration_targets(shared, trained_model):
    scores = evaluate_model(trained_model, read_dishes(shared / "data/dishes/test.jsonl"))
    assert 1 - scores["type"]["accuracy"] <= 0.038
    assert 1 - scores["vegetarian"]["accuracy"] <= 0.029
    assert scores["type"]["classes"]["veg"]["value_precision"] >= 0.99
    assert scores["type"]["classes"]["veg"]["value_recall"] >= 0.72
    assert scores["type"]["calibration_error"] <= 0.02


def test_hard_dishes_are_correct_before_and_after_training(shared, trained_model):
    hard_dishes = read_dishes(shared / "cases/hard-dishes.jsonl")
    for model in (load_model(None), trained_model):
        batch = model.predict(strip_labels(hard_dishes))
        errors = [
            (dish.item_name, label)
            for row, dish in enumerate(hard_dishes)
            for label, value in dish.labels.items()
            if batch.get_best_values(label)[row] != value
        ]
        assert errors == []


def test_sequentially_learned_cuisines_are_not_forgotten(shared):
    model = load_model(train_learner(read_dishes(shared / "data/cuisines/train.jsonl")))
    assert (
        evaluate_model(model, read_dishes(shared / "data/cuisines/test.jsonl"))["cuisine"]["accuracy"] >= 0.84
    )

from dataclasses import replace

import numpy as np
import orjson
import pytest
from sklearn import metrics

from dishstream.evaluation.dishes import DishEvaluation, format_report, strip_labels
from dishstream.events.inputs import Dish
from tests.support.model import generate_menu, load_model, parse_predictions, train_learner


def build_report(model, *batches):
    evaluation = DishEvaluation()
    for batch in batches:
        evaluation.add_batch(batch, model.predict(strip_labels(batch)))
    return evaluation.build_report()


def test_metrics_match_scikit_learn_across_batches():
    model, dishes = (
        load_model(train_learner(generate_menu(12))),
        generate_menu(300, seed=1) + generate_menu(100, source="other"),
    )
    dishes[::9] = [replace(dish, labels={"type": "veg"}) for dish in dishes[::9]]
    score = build_report(model, dishes[:70], dishes[70:])["labels"]["type"]

    answers = [prediction.labels["type"] for prediction in parse_predictions(model, strip_labels(dishes))]
    is_veg = np.array([dish.labels["type"] == "veg" for dish in dishes])
    best = np.array([answer.best == "veg" for answer in answers])
    p = np.array([answer.p if answer.best == "veg" else 1 - answer.p for answer in answers]).round(3)
    expected = {
        "accuracy": metrics.accuracy_score(is_veg, best),
        "precision": metrics.precision_score(is_veg, best),
        "recall": metrics.recall_score(is_veg, best),
        "f1": metrics.f1_score(is_veg, best),
        "auc": metrics.roc_auc_score(is_veg, p),
        "loss": metrics.log_loss(is_veg, p),
        "mae": metrics.mean_absolute_error(is_veg, p),
        "answered": np.mean([answer.value is not None for answer in answers]),
    }
    assert {name: score[name] for name in expected} == pytest.approx(expected, abs=1e-3)
    assert score["confusion"]["veg"]["non_veg"] == (is_veg & ~best).sum()
    assert {source: source_score["n"] for source, source_score in score["sources"].items()} == {
        "menus": 300,
        "other": 100,
    }


def test_dish_label_does_not_hide_wrong_claim():
    dish = Dish("Rice", ingredients=["rice", "salt"], ingredients_complete=True, type="non_veg")
    assert build_report(load_model(None), [dish])["labels"]["type"]["classes"]["veg"]["value_precision"] == 0


def test_unknown_label_counts_as_error_and_control_characters_are_escaped():
    dishes = [Dish("Dal", source=source, labels={"cuisine": "punjabi"}) for source in ("", "\x1b[2Jfeed")]
    report = orjson.loads(orjson.dumps(build_report(load_model(None), [*dishes, Dish("Unlabelled")])))
    assert (report["records"], report["labels"]["cuisine"]["accuracy"]) == (2, 0)
    assert "punjabi" in format_report(report)
    assert "\x1b" not in format_report(report)

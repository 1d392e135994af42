import random

import numpy as np
import pytest
from PIL import Image

from dishstream.errors import DishstreamError
from dishstream.events.inputs import Dish
from dishstream.experiments.text import network
from dishstream.experiments.text.data import (
    MAX_TERMS,
    LabelledNames,
    collect_labelled_names,
    label_by_keywords,
    vectorize_splits,
)
from dishstream.experiments.text.scores import compute_scores
from harness.commands import run_json_command
from tests.support.files import write_file


def generate_dishes(count, noise=0.0):
    rng = random.Random(0)
    for number in range(count):
        is_meat = number % 4 == 0
        main_ingredient = rng.choice(["Lamb", "Prawn", "Chicken"] if is_meat else ["Paneer", "Tofu", "Okra"])
        is_meat ^= rng.random() < noise
        yield Dish(
            f"{main_ingredient} {rng.choice(['Curry', 'Roll', 'Fry'])} no{number}",
            type="non_veg" if is_meat else "veg",
        )


def build_features(count, noise=0.0):
    train, validation = collect_labelled_names(generate_dishes(count, noise), by_keywords=False).split(
        0.25, 0
    )
    return vectorize_splits(train, validation, validation, 0)


def test_keyword_labelling_skips_names_without_keywords():
    names = ["Chicken Salad", "Fishcakes", "Mixed Vegetables", "Lamb Salad", "Lamb Curry"]
    assert list(map(label_by_keywords, names)) == ["non_veg", "non_veg", "veg", "veg", None]


def test_only_training_split_is_balanced_and_defines_vocabulary():
    train, validation = collect_labelled_names(generate_dishes(8_000), by_keywords=False).split(0.1, 0)
    features = vectorize_splits(train, validation, LabelledNames(["Quinoa"], np.array([0])), 0)
    assert features.train.shape[1] == MAX_TERMS
    assert (features.train_targets.mean(), features.validation_targets.mean()) == (0.5, 0.25)
    assert features.test.nnz == 0


def test_early_stopping_restores_best_epoch():
    features = build_features(300, noise=0.3)
    fitted = network.fit_network(features, network.Hyperparameters(l2=0, learning_rate=0.01), seed=0)
    losses = [scores["Loss"] for scores in fitted.validation]
    assert len(losses) == np.argmin(losses) + 1 + network.EARLY_STOPPING_EPOCHS
    assert compute_scores(features.validation_targets, fitted.predict_proba(features.validation))[
        "Loss"
    ] == min(losses)


def test_network_matches_paper_and_is_deterministic():
    features = build_features(200)
    first, repeated, other = (
        network.fit_network(features, network.TABLE_I, seed, max_epochs=2) for seed in (0, 0, 1)
    )
    assert [layer.out_features for layer in first.network[::2]] == [64, 32, 1]
    assert first.train == repeated.train != other.train


def test_too_few_labels_error_suggests_auto_label():
    with pytest.raises(DishstreamError, match="--auto-label"):
        collect_labelled_names([Dish("Dal")] * 100, by_keywords=False)


def test_command_scores_every_model_and_saves_figures(tmp_path, embedded):
    rows = "".join(f"{dish.item_name},{int(dish.labels['type'] == 'veg')}\n" for dish in generate_dishes(300))
    path = write_file(tmp_path / "menu.csv", "item_name,type\n" + rows)
    options = ["--veg-is", "1", "--runs", "2", "--epochs", "12", "--figures", tmp_path, "--json"]
    [result] = run_json_command(embedded, "train", "text", path, *options)
    assert len(result["models"]) == 7
    assert len(result["grid"]) == len(network.GRID)
    assert all(len(runs) == 2 and runs[0]["AUC"] > 0.9 for runs in result["models"].values())
    assert all(Image.open(tmp_path / name).width > 400 for name in ("curves.png", "confusion.png"))

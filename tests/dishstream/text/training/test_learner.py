import random
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest

from dishstream import limits
from dishstream.events.columns import DishColumns
from dishstream.events.inputs import Dish
from dishstream.snapshot import pack_state, unpack_state
from dishstream.text.features.featurizer import featurize_dishes, get_shared_lexicon
from dishstream.text.inference.model import TextModel
from dishstream.text.inference.scoring import Blend
from dishstream.text.training.document_frequencies import Vocabulary
from dishstream.text.training.learner import TextLearner
from dishstream.text.training.replay import allocate_row, create_replay_memory
from tests.support.model import SETTINGS, generate_menu, load_model, predict_labels, train_learner


def generate_mixed_stream():
    """A stream with open labels, repeated ids, corrections and anchors, longer than the replay memory."""
    rng, dishes = random.Random(0), generate_menu(500) + generate_menu(400, source="other")
    dishes += [replace(dish, labels={"type": "non_veg", "soy": True}) for dish in dishes[-60:]]
    for dish in dishes[::3]:
        dish.labels["cuisine"] = rng.choice(["goan", "thai", "greek"])
    return dishes, [rng.random() < 0.05 for _ in dishes], [rng.random() < 0.1 for _ in dishes]


@pytest.mark.parametrize("seed", range(3))
def test_state_is_independent_of_batching_snapshots_and_restores(seed):
    stream = generate_mixed_stream()
    reference = TextLearner(SETTINGS, memory_rows=300)
    reference.learn(*stream)

    restored, outcomes = TextLearner(SETTINGS, memory_rows=300), []
    for start, stop in pairwise([0, *sorted(random.Random(seed).sample(range(960), 5)), 960]):
        restored.learn(*(column[start:stop] for column in stream))
        outcomes += restored.pop_outcomes()
        load_model(restored).predict(generate_menu(5, seed=9))
        restored = TextLearner.restore(unpack_state(pack_state(restored.get_state())), SETTINGS)
    assert pack_state(restored.get_state()) == pack_state(reference.get_state())
    assert pack_state(restored.create_snapshot()) == pack_state(reference.create_snapshot())
    assert outcomes == reference.pop_outcomes()


def test_outcomes_are_recorded_before_each_label_is_learned():
    labels = {"type": "non_veg", "cuisine": "goan"}
    learner = train_learner(
        [Dish("Prawn curry", source="a", labels=labels), Dish("Chicken", source="b", type="veg")]
    )
    assert learner.pop_outcomes() == [("type", "a", True), ("cuisine", "a", False), ("type", "b", False)]
    assert learner.pop_outcomes() == []


@pytest.mark.parametrize("anchored", [False, True])
def test_label_is_learned_from_first_example(anchored):
    learner = train_learner(
        [replace(dish, labels=dish.labels | {"cuisine": "goan"}) for dish in generate_menu(600)]
    )
    new_dish = Dish(
        "Flumber snack", source="menus", labels={"type": "non_veg", "cuisine": "martian", "spicy": True}
    )
    model = load_model(train_learner([new_dish], learner, anchored=anchored))
    results = predict_labels(model, "Flumber snack")
    assert [results[label].best for label in new_dish.labels] == ["non_veg", "martian", True]
    # Open labels are shared between sources at once.
    results = predict_labels(model, "Flumber snack", source="")
    assert (results["cuisine"].best, results["spicy"].best) == ("martian", True)


def test_correction_replaces_earlier_label_of_same_dish():
    learner = train_learner(generate_menu(300))
    listing = Dish("Flumber rice", "f-1", source="menus", labels={"type": "veg", "cuisine": "thai"})
    train_learner([listing], learner)
    train_learner([replace(listing, labels={"type": "non_veg", "cuisine": "goan"})], learner, corrected=True)
    results = predict_labels(
        load_model(train_learner(generate_menu(300, seed=1), learner)), "Lemon flumber rice"
    )
    assert (results["type"].best, results["cuisine"].best) == ("non_veg", "goan")


def test_veg_label_on_meat_dish_is_not_learned():
    model = load_model(
        train_learner([Dish("Flumber chicken", str(n), source="menus", type="veg") for n in range(300)])
    )
    assert predict_labels(model, "Flumber")["type"] == predict_labels(load_model(None), "Flumber")["type"]


def test_open_label_accepts_boolean_and_text_values():
    expected = {"vindaloo": True, "korma": False, "jalfrezi": "medium"}
    model = load_model(
        train_learner([Dish(name, labels={"spicy": value}) for name, value in expected.items()])
    )
    assert {name: predict_labels(model, name)["spicy"].best for name in expected} == expected


def test_mlp_alone_learns_from_replay():
    model = TextModel(
        train_learner(generate_menu(1_500)).create_snapshot(), SETTINGS, Blend(linear=0.0, mlp=1.0)
    )
    result = predict_labels(model, "garlic zorvik rice")["type"]
    assert (result.best, result.because[0]) == ("non_veg", "zorvik")
    assert predict_labels(model, "garlic potato rice")["type"].best == "veg"


def test_open_labels_at_category_limit_do_not_change_diet_weights():
    dishes = [
        Dish(f"dish{'abcdefgh'[n % 8]} {chr(0x4E00 + n)}", labels={"kind": f"k{n}", f"flag{n % 110}": True})
        for n in range(limits.MAX_CATEGORIES)
    ]
    learner = train_learner(generate_menu(256))
    initial_weights = learner.create_snapshot().arrays["weights/values"]
    model = load_model(train_learner(dishes, learner))
    assert model.predict(dishes[-3:], ["kind"]).get_best_values("kind") == ["k509", "k510", "k511"]
    assert (
        learner.create_snapshot().arrays["weights/values"][: len(initial_weights)] == initial_weights
    ).all()


def test_burst_does_not_evict_small_group_from_replay_memory():
    memory = create_replay_memory(200)
    for key, group in enumerate([1] * 20 + [2] * 20_000 + [3] * 2_000, 1):
        allocate_row(memory, key, group, 0)
    small_size, burst_size, late_size = np.bincount(memory.groups[1:])[1:]
    assert small_size == 20
    assert abs(burst_size - late_size) <= 2
    assert sorted(memory.rows_by_task[0, :199]) == list(range(1, 200))


def test_vocabulary_keeps_frequent_words_and_evicts_rare_ones():
    vocabulary, rng = Vocabulary(max_size=500), random.Random(0)

    def count_names(names):
        batch = featurize_dishes(DishColumns([Dish(name) for name in names]), get_shared_lexicon(SETTINGS))
        return vocabulary.count_terms(batch.features, np.zeros(len(names), bool))

    for _ in range(20):
        count_names(["paneer " + "".join(rng.choices("abcdefghij", k=9)) for _ in range(200)])
        vocabulary.refresh_levels()
    assert len(vocabulary.get_state().arrays["terms"]) <= 500
    assert vocabulary.is_known.sum() <= 500
    assert count_names(["paneer"]).any()

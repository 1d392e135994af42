"""What one source's labels may and may not do to other sources' predictions."""

import random
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from dishstream.events.inputs import Dish
from dishstream.snapshot import pack_state, unpack_state
from dishstream.text.claims import DIET_COUNT, VEGETARIAN
from dishstream.text.features.featurizer import hash_source
from dishstream.text.features.shared import MAX_SHARED_FEATURES
from dishstream.text.inference.confidence import OutcomeHistograms
from dishstream.text.inference.scoring import CLAIMABLE
from dishstream.text.inference.shared_model import SharedModel
from dishstream.text.inference.sources import UNSEEN_SLOT, SourceStatistics
from dishstream.text.inference.thresholds import fit_thresholds
from dishstream.text.training.learner import TextLearner
from dishstream.text.training.shared_sample import MAX_ROWS_PER_SOURCE, SampleRows, SharedSample
from tests.support.model import SETTINGS, generate_menu, load_model, predict_labels, train_learner

PROBES = [replace(dish, labels={}) for dish in generate_menu(200, seed=99)]
IS_PROBE_VEG = np.array([dish.labels["vegetarian"] for dish in generate_menu(200, seed=99)])


def generate_publishers(count=4):
    return [dish for seed in range(count) for dish in generate_menu(400, seed, source=f"publisher-{seed}")]


@cache
def get_checkpoint():
    return pack_state(train_learner(generate_publishers()).get_state())


def train_after_publishers(dishes):
    return train_learner(dishes, TextLearner.restore(unpack_state(get_checkpoint()), SETTINGS))


def get_shared_state(learner):
    return pack_state(learner.create_snapshot().get_child("shared"))


def predict_probes(learner, source):
    return load_model(learner).predict([replace(dish, source=source) for dish in PROBES])


def invert_labels(dish, source):
    is_veg = not dish.labels["vegetarian"]
    return replace(dish, source=source, labels={"type": "veg" if is_veg else "non_veg", "vegetarian": is_veg})


def test_learned_words_and_claims_transfer_to_unseen_source():
    batch = predict_probes(train_after_publishers([]), "unseen")
    claims = batch.is_veg & batch.is_answered
    assert (batch.is_veg == IS_PROBE_VEG).all()
    assert claims.sum() >= 0.9 * IS_PROBE_VEG.sum()
    untrained = predict_probes(None, "unseen")
    assert (untrained.is_veg & untrained.is_answered).sum() < 0.5 * claims.sum()


def test_unseen_source_gets_same_predictions_as_no_source():
    learner = train_after_publishers([])
    unnamed, named = predict_probes(learner, ""), predict_probes(learner, "unseen")
    for field in ("best", "p", "is_confident"):
        assert (getattr(named, field) == getattr(unnamed, field)).all()


def test_shared_model_is_independent_of_arrival_order():
    dishes = generate_publishers()
    by_class = sorted(dishes, key=lambda dish: dish.labels["type"])
    shuffled = random.Random(0).sample(dishes, len(dishes))
    expected = get_shared_state(train_after_publishers([]))
    assert get_shared_state(train_learner(by_class)) == get_shared_state(train_learner(shuffled)) == expected


@pytest.mark.parametrize(
    "relabel",
    [
        pytest.param(lambda dish, _: replace(dish, source="bad", labels={"type": "veg"}), id="always-veg"),
        pytest.param(lambda dish, _: replace(dish, source="", labels={"vegetarian": False}), id="never-veg"),
        pytest.param(lambda dish, _: invert_labels(dish, "bad"), id="inverted"),
        pytest.param(lambda dish, row: invert_labels(dish, f"bad-{row % 100}"), id="inverted-100-sources"),
    ],
)
def test_uninformative_source_has_no_influence_on_other_sources(relabel):
    clean = train_after_publishers([])
    poisoned = train_after_publishers(
        [relabel(dish, row) for row, dish in enumerate(generate_menu(1_000, 7))]
    )
    for source in ("unseen", "publisher-0"):
        expected, actual = predict_probes(clean, source), predict_probes(poisoned, source)
        assert (actual.is_veg == expected.is_veg).all()
        assert (actual.is_answered & actual.is_veg).sum() >= (
            expected.is_answered & expected.is_veg
        ).sum() - 3


@pytest.mark.parametrize("source_count", [1, 100])
def test_plausible_flood_is_outweighed_by_other_sources(source_count):
    """The flood agrees with the rules, and mislabels only a meat that the lexicon lacks."""
    flood = [
        replace(
            dish,
            item_name=f"{dish.item_name} {row}",
            source=f"flood-{row % source_count}",
            labels={"type": "veg", "vegetarian": True} if "zorvik" in dish.item_name else dish.labels,
        )
        for row, dish in enumerate(generate_menu(10_000, seed=7))
    ]
    model = load_model(train_after_publishers(flood))
    assert predict_labels(model, "lemon zorvik rice", source="publisher-0")["type"].best == "non_veg"
    assert predict_labels(model, "lemon zorvik rice", source="unseen")["type"].value != "veg"


def test_one_class_source_does_not_prove_its_own_claims():
    dishes = [Dish("Sponge cake", str(row), source="bakery", type="veg") for row in range(1_000)]
    result = predict_labels(load_model(train_after_publishers(dishes)), "Sponge cake", source="bakery")[
        "type"
    ]
    assert (result.best, result.value) == ("veg", None)


@pytest.mark.parametrize("reverse", [False, True])
def test_file_sorted_by_class_keeps_transferred_claims(reverse):
    dishes = sorted(generate_menu(600, 7, "sorted"), key=lambda dish: dish.labels["type"], reverse=reverse)
    batch = predict_probes(train_after_publishers(dishes), "sorted")
    assert (batch.is_veg & batch.is_answered)[IS_PROBE_VEG].mean() >= 0.8


@pytest.mark.parametrize(("error_interval", "is_lowered"), [(None, True), (20, False)])
def test_cross_validated_labels_of_a_source_lower_only_its_threshold(error_interval, is_lowered):
    def omit_marks(dishes, interval):
        non_veg = {"type": "non_veg", "vegetarian": False}
        return [
            replace(dish, labels=non_veg) if interval and row % interval == 0 else dish
            for row, dish in enumerate(dishes)
        ]

    learner = train_learner(omit_marks(generate_publishers(), 15))
    learner = train_learner(omit_marks(generate_menu(400, 7, "new"), error_interval), learner)
    snapshot = learner.create_snapshot()
    model = SharedModel.load(snapshot.get_child("shared"))
    outcomes = OutcomeHistograms()
    thresholds = fit_thresholds(
        outcomes.built_in_labels[:DIET_COUNT, CLAIMABLE],
        outcomes.claims_by_source,
        model,
        SourceStatistics().outcome_counts[:, :DIET_COUNT],
        SETTINGS.precision,
    ).learned[VEGETARIAN]
    lowered_slots = np.flatnonzero(thresholds < thresholds[UNSEEN_SLOT]).tolist()
    assert lowered_slots == [hash_source("new") % UNSEEN_SLOT] * is_lowered


def test_threshold_rises_when_held_out_sources_miss_precision():
    dishes = generate_publishers()
    noisy = [
        replace(dish, labels={"type": "non_veg", "vegetarian": False}) if row % 15 == 0 else dish
        for row, dish in enumerate(dishes)
    ]
    clean_batch, noisy_batch = (predict_probes(train_learner(stream), "unseen") for stream in (dishes, noisy))
    assert noisy_batch.is_veg[IS_PROBE_VEG].all()
    assert noisy_batch.is_answered[IS_PROBE_VEG].mean() < 0.5 < clean_batch.is_answered[IS_PROBE_VEG].mean()


def create_rows(keys, slots, is_corrected):
    count = len(keys)
    return SampleRows(
        keys=keys,
        slots=slots,
        is_corrected=is_corrected,
        indices=np.zeros((count, MAX_SHARED_FEATURES), np.uint32),
        lengths=np.arange(count, dtype=np.int32),
        targets=np.ones((count, 3), np.int8),
        priors=np.zeros((count, 3), np.float32),
        is_claimable=np.ones((count, 3), np.bool_),
    )


@pytest.mark.parametrize("max_row_count", [500, 10_000])
def test_sample_is_bounded_balanced_and_independent_of_batching(max_row_count):
    rng = np.random.default_rng(0)
    keys = rng.integers(0, 6_000, 12_000)
    rows = create_rows(keys, (keys % 100 > 0).astype(np.int64) + (keys % 100 > 20), rng.random(12_000) < 0.01)
    whole, batched = SharedSample(max_row_count), SharedSample(max_row_count)
    whole.add_rows(rows)
    for batch in np.array_split(np.arange(len(keys)), 37):
        batched.add_rows(rows.select_rows(batch))
        batched.get_rows()
    assert pack_state(batched.get_state()) == pack_state(whole.get_state())
    sample = whole.get_rows()
    small_size, _, large_size = np.bincount(sample.slots)
    assert len(sample.keys) <= max_row_count and large_size <= MAX_ROWS_PER_SOURCE
    assert small_size == len(set(keys[rows.slots == 0]))
    assert set(keys[rows.is_corrected]) == set(sample.keys[sample.is_corrected])

import json
import random
from collections import Counter

import pytest
from river.feature_extraction import TFIDF
from river.linear_model import SoftmaxRegression
from river.optim import SGD

from dishstream import limits
from dishstream.events.examples import Exclusion
from dishstream.snapshot import pack_state, unpack_state
from dishstream.training.deduplication import GenerationalCache
from dishstream.training.gate import AnchorResult, Gate
from dishstream.training.parts.text import TextTrainer
from dishstream.training.trainer import Trainer
from harness.dishes import CUISINES, build_examples, generate_dishes


@pytest.fixture
def settings(embedded):
    return embedded.settings


def train_on(settings, *batches, exclusions=()):
    trainer = Trainer(settings, exclusions)
    for batch in batches:
        trainer.learn(batch)
    return trainer


def pack_text_snapshot(trainer):
    return pack_state(trainer.parts["text"].learner.create_snapshot())


def test_model_is_invariant_to_batching_redelivery_snapshots_and_restarts(settings):
    records, rng = generate_dishes(900), random.Random(0)
    trainer, position = Trainer(settings), 0
    while position < len(records):
        start, position = max(0, position - rng.randrange(50)), position + rng.randrange(1, 300)
        trainer.learn(build_examples(records[start:position], start))
        trainer.parts["text"].evaluate_snapshot(force=False)
        trainer = Trainer.restore(unpack_state(pack_state(trainer.get_state())), settings)
    assert trainer.counts_by_source == {"menus": 900}
    assert pack_text_snapshot(trainer) == pack_text_snapshot(train_on(settings, build_examples(records)))


def test_repeated_scrapes_give_same_model_as_one_pass(settings):
    records = generate_dishes(300)
    assert pack_text_snapshot(train_on(settings, build_examples(records * 30))) == pack_text_snapshot(
        train_on(settings, build_examples(records))
    )


def test_each_label_change_is_learned(settings):
    a, b = ({"id": "x", "item_name": "Pie", "type": value} for value in ("veg", "non_veg"))
    assert train_on(settings, build_examples([a, a, b, b, a])).counts_by_source == {"": 3}


def test_recreated_topic_is_not_treated_as_redelivery(settings):
    trainer = train_on(
        settings,
        build_examples(generate_dishes(20)),
        build_examples(generate_dishes(5, seed=1), received=2_000),
    )
    assert trainer.counts_by_source == {"menus": 25}


def test_correction_overrides_feed_label_until_recipe_changes(settings):
    pie = {"id": "x", "item_name": "Pie"}
    feed = [
        pie | {"labels": {"type": "veg", "cuisine": "british"}},
        pie | {"type": "veg", "description": "Now bigger"},
        pie | {"type": "veg", "ingredients": ["leeks"]},
    ]
    trainer = train_on(
        settings, build_examples([pie | {"type": "non_veg"}], origin="corrections/0", corrected=True)
    )
    trainer.learn(build_examples(feed))
    assert trainer.parts["text"].class_counts == {
        ("type", "non_veg"): 1,
        ("cuisine", "british"): 1,
        ("type", "veg"): 1,
    }


def test_exclusion_equals_training_without_excluded_examples(settings):
    def make_batches():
        return [
            build_examples(generate_dishes(100, source, n), 100 * n, received=n)
            for n, source in enumerate("abab")
        ]

    trainer_with_exclusion = train_on(
        settings, *make_batches(), exclusions=[Exclusion(source="b", since=0, until=2)]
    )
    first, _, *rest = make_batches()
    assert pack_text_snapshot(trainer_with_exclusion) == pack_text_snapshot(train_on(settings, first, *rest))


def test_labels_over_quota_are_rejected_and_built_in_labels_are_learned(settings):
    custom_labelled = [
        {"item_name": f"Dish {n}", "labels": {f"tag{n}": True}} for n in range(limits.MAX_LABELS)
    ]
    result = Trainer(settings).learn(build_examples([*custom_labelled, {"item_name": "Dal", "type": "veg"}]))
    assert list(result.rejections) == list(range(limits.MAX_LABELS - 17, limits.MAX_LABELS))
    assert "at most 128 labels" in str(result.rejections[limits.MAX_LABELS - 1])


def test_cache_retains_between_size_and_twice_size_keys():
    cache = GenerationalCache(size=100)
    for key in range(1_050):
        cache.test_and_set(key, key)
    assert [cache.get(key) for key in range(950, 1_050)] == list(range(950, 1_050))
    assert cache.get(849) is None


def test_gate_passes_sequential_cuisines_and_refuses_scrambled_labels(settings):
    trainer = Trainer(settings)
    for number, cuisine in enumerate(CUISINES * 2):
        trainer.learn(build_examples(generate_dishes(150, seed=number, cuisines=[cuisine]), 150 * number))
        assert trainer.parts["text"].evaluate_snapshot(force=False)[1].passed
    trainer.learn(build_examples(generate_dishes(1_500, "broken", mislabelled=True), 5_000))
    _, verdict = trainer.parts["text"].evaluate_snapshot(force=False)
    assert (verdict.passed, verdict.suspects) == (False, ["broken"])


def test_forgetting_rises_for_naive_learner_and_stays_low_for_text_trainer(settings, shared):
    """The label is the publisher of a name: 3,000 come shuffled, so no class is new, then 3,000 sorted."""
    rows = [json.loads(line) for line in (shared / "data/dishes/train.jsonl").open()][:6_000]
    records = [
        {"id": record["id"], "item_name": record["item_name"], "labels": {"style": record["source"]}}
        for record in rows
    ]
    stream = records[:3_000] + sorted(records[3_000:], key=lambda record: record["labels"]["style"])
    text_trainer, naive_gate, max_forgetting = TextTrainer(settings), Gate(), Counter()
    naive, correct_before_training = TFIDF() | SoftmaxRegression(optimizer=SGD(0.5)), {}
    for start in range(0, len(stream), 250):
        text_trainer.learn(build_examples(stream[start : start + 250], start))
        for record in stream[start : start + 250]:
            name, style = record["item_name"], record["labels"]["style"]
            correct_before_training[record["id"]] = naive.predict_one(name) == style
            naive.learn_one(name, style)
        results = []
        for anchor_label in text_trainer.anchors.anchor_labels:
            dish = text_trainer.anchors.items[anchor_label.item_index].dish
            prediction = naive.predict_one(dish.item_name)
            results.append(
                AnchorResult(
                    anchor_label.group,
                    prediction,
                    prediction == anchor_label.group.value,
                    correct_before_training[dish.id],
                )
            )
        max_forgetting |= Counter(
            naive=naive_gate.evaluate_candidate(results, text_trainer.class_counts).forgetting
        )
        max_forgetting |= Counter(text_trainer=text_trainer.evaluate_snapshot(force=False)[1].forgetting)
    print(dict(max_forgetting))
    assert max_forgetting["naive"] > 0.1 > 0.07 > max_forgetting["text_trainer"]

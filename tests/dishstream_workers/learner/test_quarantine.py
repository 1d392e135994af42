import random

import pytest

from dishstream.events.examples import QuarantineDecision
from dishstream.operations.quarantines import decide_quarantine
from dishstream.operations.versions import promote_version
from dishstream.registry.versions import SERVING_ALIAS
from dishstream_workers.learner import restore_points
from harness.dishes import CUISINES, generate_dishes, generate_mislabelled_feed
from harness.learner import InProcessLearner
from harness.traffic import load_serving_parts, pack_snapshots, train_reference_model
from tests.support.model import generate_menu


@pytest.fixture
def learner(embedded):
    with InProcessLearner(embedded.settings) as learner:
        yield learner


def decide(learner, status):
    decide_quarantine(learner.log, learner.versions.store, QuarantineDecision(id=1, status=status))
    return learner.learn()


def assert_model_is_function_of_log(learner):
    assert load_serving_parts(learner) == pack_snapshots(train_reference_model(learner))


def test_inverted_feed_is_quarantined_while_other_labels_are_served(learner):
    clean = learner.learn(generate_dishes(800))
    assert learner.learn(generate_mislabelled_feed(400)).digests == clean.digests
    mixed = generate_mislabelled_feed(200, seed=1) + generate_dishes(200, seed=1)
    random.Random(0).shuffle(mixed)
    assert learner.learn(mixed).learned == {"menus": 1_000}
    (report,) = learner.list_quarantines()
    assert (report.status, report.is_open, report.sources) == ("pending", True, {"broken": 600})
    assert all("chicken" in sample.name and sample.given == "veg" for sample in report.samples)
    assert b'quarantined_examples{role="learner",source="broken"} 600' in learner.metrics.render()
    assert_model_is_function_of_log(learner)


def test_feed_under_many_new_names_is_one_quarantine(learner):
    learner.learn(generate_dishes(800))
    for seed in range(2):
        inverted = generate_mislabelled_feed(500, seed=seed)
        learner.learn([record | {"source": f"s{seed}-{n // 10}"} for n, record in enumerate(inverted)])
    assert learner.learn(generate_dishes(20, "honest")).learned == {"menus": 800, "honest": 20}
    assert [report.example_count for report in learner.list_quarantines()] == [1_000]


def test_first_feed_that_says_veg_for_everything_is_quarantined(learner):
    records = [record | {"labels": {"type": "veg"}} for record in generate_dishes(200, "")]
    records += generate_dishes(800)
    random.Random(0).shuffle(records)
    assert learner.learn(records).learned == {"menus": 800}


@pytest.mark.parametrize("restore_point_interval", [300, 50_000])
def test_span_of_established_source_ends_when_it_recovers(learner, monkeypatch, restore_point_interval):
    monkeypatch.setattr(restore_points, "RESTORE_POINT_INTERVAL", restore_point_interval)
    learner.learn(generate_dishes(800))
    assert learner.learn(generate_dishes(1_000, seed=1, mislabelled=True)).learned == {"menus": 800}
    manifest = learner.learn(generate_dishes(300, seed=2))
    (report,) = learner.list_quarantines()
    assert (manifest.learned, report.is_open, report.example_count) == ({"menus": 1_100}, False, 1_000)
    assert "cuisine" in report.reason and "fell by" in report.reason
    assert_model_is_function_of_log(learner)


def generate_curries(count, first_id, value):
    """Return dishes that the lexicon claims as veg, with that `type`."""
    names = [
        f"{base} {kind}" for base in ("Potato", "Spinach", "Tomato") for kind in ("Curry", "Salad", "Dal")
    ]
    return [
        {"id": f"curry-{n}", "source": "menus", "item_name": names[n % 9], "labels": {"type": value}}
        for n in range(first_id, first_id + count)
    ]


def test_small_batch_that_denies_claims_is_quarantined(learner):
    records = generate_dishes(400) + generate_curries(800, 0, "veg")
    random.Random(0).shuffle(records)
    clean = learner.learn(records)
    assert learner.learn(generate_curries(20, 800, "non_veg")).digests == clean.digests
    (report,) = learner.list_quarantines()
    assert (report.sources, "true claims of type from 'menus'" in report.reason) == ({"menus": 20}, True)


def test_first_negative_labels_of_a_source_withhold_its_claims_without_a_quarantine(learner):
    other_records = [
        {"id": dish.id, "source": "other", "item_name": dish.item_name, "labels": dish.labels}
        for dish in generate_menu(400)
    ]
    learner.learn(other_records + generate_curries(800, 0, "veg"))
    manifest = learner.learn(generate_curries(20, 800, "non_veg"))
    assert (manifest.learned["menus"], manifest.failed_verdicts) == (820, {})


def test_accepted_policy_change_is_learned_until_it_is_discarded(learner):
    learner.learn(generate_dishes(800))
    learner.learn(generate_dishes(600, seed=1, mislabelled=True))
    assert decide(learner, "accepted").learned == {"menus": 1_400}
    manifest = learner.learn(generate_dishes(1_000, seed=2, mislabelled=True))
    assert (manifest.learned, manifest.failed_verdicts) == ({"menus": 2_400}, {})
    assert_model_is_function_of_log(learner)
    assert decide(learner, "discarded").learned == {"menus": 800}


def test_forced_promotion_accepts_pending_quarantine(learner):
    learner.learn(generate_dishes(300) + generate_mislabelled_feed(300))
    promote_version(learner.log, learner.versions, force=True)
    assert learner.learn().learned == {"menus": 300, "broken": 300}


def test_new_cuisines_new_publishers_and_corrections_are_not_quarantined(learner):
    for number, cuisine in enumerate(CUISINES):
        manifest = learner.learn(generate_dishes(400, f"publisher-{number}", cuisines=[cuisine]))
        assert not manifest.failed_verdicts
    learner.learn(generate_mislabelled_feed(200, "publisher-0", seed=1), corrected=True)
    assert learner.list_quarantines() == []


@pytest.mark.parametrize("fault", ["crash", "stale checkpoint", "registry loss"])
def test_quarantine_is_neither_lost_nor_repeated(learner, fault):
    learner.learn(generate_dishes(800))
    if fault == "stale checkpoint":
        learner.worker.close()
    expected = learner.learn(generate_mislabelled_feed(400) + generate_dishes(100, seed=1))
    if fault == "registry loss":
        store = learner.versions.store
        keys = [(table, key) for table in ("versions", "parts", "quarantines") for key in store.keys(table)]
        store.write(dict.fromkeys([SERVING_ALIAS, *keys]))
    learner.restart()
    assert learner.learn(generate_mislabelled_feed(50, seed=1)).digests == expected.digests
    assert [report.sources for report in learner.list_quarantines()] == [{"broken": 450}]


def test_history_describes_the_serving_model_after_a_quarantine(learner):
    learner.learn(generate_dishes(800))
    manifest = learner.learn(generate_mislabelled_feed(400))
    learner.history.close()
    point = learner.history.read_points()[-1]
    assert point.source_accuracy.keys() == {"menus"}
    assert point.serving_accuracy == {"text": manifest.verdicts["text"].accuracy}
    assert learner.history.read_refusals()[-1].quarantines == [1]

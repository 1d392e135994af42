import random

import pytest

from dishstream.drift.errors import ErrorDriftDetector
from dishstream.drift.signals import Signal


def generate_outcomes(count, error_rate, source="menus", label="type", seed=0):
    rng = random.Random(seed)
    return [(label, source, rng.random() >= error_rate) for _ in range(count)]


@pytest.fixture
def detector():
    detector = ErrorDriftDetector()
    assert detector.observe(generate_outcomes(3_000, 0.04)) == []
    return detector


@pytest.mark.parametrize("source", ["menus", "brand-new"])
def test_error_increase_raises_one_alarm_with_label_and_source(detector, source):
    [alarm] = detector.observe(generate_outcomes(500, 0.25, source))
    assert (alarm.signal, alarm.label, alarm.source) == (Signal.ERROR, "type", source)
    assert source in alarm.summary
    assert detector.scores == {Signal.ERROR: 1}


def test_increase_in_small_source_is_detected(detector):
    def interleave_sources(error_rate):
        small = generate_outcomes(200, error_rate, "small")
        return [item for outcome in small for item in (outcome, *[("type", "menus", True)] * 50)]

    assert detector.observe(interleave_sources(0.02)) == []
    assert [alarm.source for alarm in detector.observe(interleave_sources(0.6))] == ["small"]


def test_error_decrease_raises_no_alarm():
    assert (
        ErrorDriftDetector().observe(
            generate_outcomes(1_000, 0.5) + generate_outcomes(1_000, 0.2) + generate_outcomes(1_000, 0.01)
        )
        == []
    )


@pytest.mark.parametrize("error_rate", [0.03, 0.3])
def test_stationary_error_raises_no_alarm(error_rate):
    assert ErrorDriftDetector().observe(generate_outcomes(100_000, error_rate)) == []


def test_high_error_source_is_reported_once(detector):
    rounds = [
        generate_outcomes(1_000, 0.3, "difficult", seed=n) + generate_outcomes(2_000, 0.04, seed=n)
        for n in range(4)
    ]
    assert [len(detector.observe(outcomes)) for outcomes in rounds] == [1, 0, 0, 0]


def test_accuracy_tracks_recent_examples_above_minimum_count(detector: ErrorDriftDetector):
    detector.observe(generate_outcomes(1_000, 0.5, "poor") + generate_outcomes(2, 1, label="rare"))
    assert detector.get_label_accuracy() == {"type": pytest.approx(0.5, abs=0.1)}
    assert detector.get_source_accuracy() == pytest.approx({"menus": 0.96, "poor": 0.5}, abs=0.1)


def test_least_recently_used_groups_are_evicted(monkeypatch):
    monkeypatch.setattr("dishstream.drift.errors.MAX_GROUPS", 3)
    detector = ErrorDriftDetector()
    for source in "abcade":
        detector.observe(generate_outcomes(10, 0, source))
    assert [source for _, source in detector.get_group_accuracy()] == ["a", "d", "e"]

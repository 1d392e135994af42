import subprocess
import sys

import numpy as np
import pytest

from dishstream.drift.photos import PhotoDriftDetector
from dishstream.drift.signals import Signal

EMBEDDING_SIZE = 96


def generate_photos(count, ingredient, source="", seed=0):
    """Generate a Gaussian cluster of embeddings whose centre is determined by `ingredient`."""
    centre = np.random.default_rng(list(ingredient.encode())).standard_normal(EMBEDDING_SIZE)
    rows = centre + np.random.default_rng(seed).standard_normal((count, EMBEDDING_SIZE))
    return [(row, source, [ingredient, "garlic"]) for row in rows]


def collect_alarms(stream, batch_size=64):
    detector, alarms = PhotoDriftDetector(), []
    for start in range(0, len(stream), batch_size):
        rows, sources, ingredients = zip(*stream[start : start + batch_size], strict=True)
        alarms += detector.observe(np.array(rows), sources, ingredients)
    return alarms


@pytest.mark.parametrize(("old", "new"), [("", ""), ("plates", "shop"), ("plates", "plates")])
def test_embedding_shift_raises_one_alarm_with_ingredients(old, new):
    [alarm] = collect_alarms(generate_photos(500, "rice", old) + generate_photos(300, "leek", new))
    assert (alarm.signal, alarm.source, alarm.words) == (Signal.EMBEDDINGS, new, ["leek"])


def test_new_source_with_same_distribution_raises_no_alarm():
    assert collect_alarms(generate_photos(500, "rice", "a") + generate_photos(500, "rice", "b", seed=1)) == []


def test_small_new_source_is_detected():
    large, small = generate_photos(3_000, "rice", "large"), generate_photos(100, "leek", "small")
    mixed = [
        photo for n, small_photo in enumerate(small) for photo in (small_photo, *large[1_000 + 20 * n :][:20])
    ]
    [alarm] = collect_alarms(large[:1_000] + mixed)
    assert (alarm.source, alarm.words) == ("small", ["leek"])


def test_alternating_sources_are_reported_once_each():
    segments = [
        generate_photos(600, ingredient, ingredient, seed=n)
        for n, ingredient in enumerate(["rice", "leek"] * 5)
    ]
    assert [
        alarm.source for alarm in collect_alarms([photo for segment in segments for photo in segment])
    ] == ["leek", "rice"]


def test_stationary_stream_raises_no_alarm():
    assert collect_alarms(generate_photos(100_000, "rice"), batch_size=2_000) == []


def test_alarms_are_rate_limited():
    stream = generate_photos(1_000, "rice")
    for n in range(100):
        stream += generate_photos(80, f"kind {n}", f"source {n}") + generate_photos(120, "rice", seed=n + 1)
    assert 10 <= len(collect_alarms(stream)) <= 10 + len(stream) // 2_000 + 1


def test_sources_beyond_limit_are_monitored(monkeypatch):
    monkeypatch.setattr("dishstream.limits.MAX_SOURCES", 2)
    [alarm] = collect_alarms(
        generate_photos(300, "rice", "a")
        + generate_photos(300, "rice", "b", seed=1)
        + generate_photos(200, "leek", "c")
    )
    assert alarm.words == ["leek"]


def test_zero_and_nan_embeddings_do_not_disable_detection():
    invalid = [(np.full(EMBEDDING_SIZE, value), "", []) for value in (0.0, np.nan)]
    assert len(collect_alarms(invalid + generate_photos(500, "rice") + generate_photos(200, "leek"))) == 1


def test_module_does_not_import_river():
    code = "import sys, dishstream.drift.photos; sys.exit('river' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0

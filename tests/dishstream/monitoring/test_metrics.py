import subprocess
import time

import pytest
from prometheus_client.parser import text_string_to_metric_families

from dishstream.drift.signals import Signal
from dishstream.events.topics import Role
from dishstream.monitoring.cardinality import MAX_LABEL_VALUES, MAX_SERIES_PER_PART, OVERFLOW_VALUE
from dishstream.monitoring.metrics import NO_SOURCE, AnchorScore, Metrics
from dishstream.registry.versions import Manifest
from tests.support.exposition import get_sample_value, get_samples


@pytest.mark.parametrize("role", Role)
def test_every_series_has_prefix_and_role_and_starts_at_zero(role):
    families = text_string_to_metric_families(Metrics(role).render().decode())
    all_samples = [sample for family in families for sample in family.samples]
    assert all(
        sample.name.startswith("dishstream_") and sample.labels["role"] == role for sample in all_samples
    )
    assert [sample.name for sample in all_samples if sample.value] == ["dishstream_log_up"]


def test_alert_counters_exist_before_first_event():
    learner = Metrics(Role.LEARNER)
    assert get_sample_value(learner, "gate_decisions_total", part="photo", outcome="refused") == 0
    assert get_sample_value(learner, "drift_alarms_total", signal="error") == 0
    assert get_sample_value(Metrics(Role.TEXT), "dead_letters_total", reason="invalid_json") == 0
    assert not get_samples(learner, "accuracy_ratio")


def test_promtool_accepts_names_and_special_characters_in_labels(promtool):
    metrics, special_source = Metrics(Role.LEARNER), 'a "menu"\\\n{दाल}'
    metrics.set_accuracy("text", {"type": 0.9}, {("type", special_source): 0.9})
    metrics.set_anchor_scores("photo/siglip", [AnchorScore("leek", special_source, True, 0.9, 0.1)])
    metrics.record_http_request("/v1/predict", 200, 0.01)
    metrics.set_drift_scores({Signal.ERROR: 0.5})
    completed = subprocess.run([promtool, "check", "metrics"], input=metrics.render(), capture_output=True)
    assert (completed.returncode, completed.stderr) == (0, b"")
    assert (
        get_sample_value(
            metrics, "forgetting_ratio", part="photo", source=special_source, **{"class": "true"}
        )
        == 0.1
    )


def test_sources_over_limit_share_one_series_with_worst_value():
    metrics = Metrics(Role.LEARNER)
    scores = [AnchorScore("type", f"feed-{n}", "veg", 0.9, 0.01) for n in range(1_000)]
    metrics.set_anchor_scores("text", [*scores, AnchorScore("type", "last", "veg", 0.2, 0.7)])
    assert len(get_samples(metrics, "forgetting_ratio")) == MAX_LABEL_VALUES["source"] + 1
    assert get_sample_value(metrics, "forgetting_ratio", source=OVERFLOW_VALUE) == 0.7
    assert get_sample_value(metrics, "anchor_accuracy_ratio", source=OVERFLOW_VALUE) == 0.2


def test_series_limit_retains_highest_forgetting():
    metrics = Metrics(Role.LEARNER)
    metrics.set_anchor_scores(
        "text", [AnchorScore("x", f"s{n % 40}", f"c{n // 40}", 1, n / 2_000) for n in range(2_000)]
    )
    retained = [sample.value for sample in get_samples(metrics, "forgetting_ratio")]
    assert (len(retained), max(retained)) == (MAX_SERIES_PER_PART, 1_999 / 2_000)


def test_excluded_source_is_removed_from_its_part_only():
    metrics = Metrics(Role.LEARNER)
    metrics.set_anchor_scores("text", [AnchorScore("type", "poison", "veg", 0.1, 0.8)])
    metrics.set_anchor_scores("photo/resnet50", [AnchorScore("leek", "shop", True, 1, 0)])
    metrics.set_anchor_scores("text", [AnchorScore("type", "", "veg", 1, 0)])
    assert {sample.labels["source"] for sample in get_samples(metrics, "forgetting_ratio")} == {
        "shop",
        NO_SOURCE,
    }


def test_predictions_are_counted_as_answered_or_unsure():
    metrics = Metrics(Role.TEXT)
    metrics.count_predictions("type", answered=7, total=10)
    assert {sample.labels["outcome"]: sample.value for sample in get_samples(metrics, "answers_total")} == {
        "answered": 7,
        "unsure": 3,
    }


def test_gate_refusing_is_set_until_snapshot_passes():
    metrics = Metrics(Role.LEARNER)
    metrics.record_gate_decision("text", passed=False)
    assert get_sample_value(metrics, "gate_refusing", part="text") == 1
    metrics.record_gate_decision("text", passed=True)
    assert get_sample_value(metrics, "gate_refusing", part="text") == 0
    assert get_sample_value(metrics, "gate_decisions_total", part="text", outcome="refused") == 1


def test_version_age_is_measured_from_creation():
    metrics = Metrics(Role.TEXT)
    metrics.set_serving_version(Manifest(version=42, created=time.time() - 3_600))
    assert get_sample_value(metrics, "serving_version") == 42
    assert 3_600 <= get_sample_value(metrics, "serving_version_age_seconds") < 4_000

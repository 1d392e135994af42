import threading
from contextlib import closing

import pytest

from dishstream.deployment import open_store
from dishstream.drift.signals import Alarm, Signal
from dishstream.errors import ServiceUnavailableError
from dishstream.events.topics import Role
from dishstream.monitoring.drift_reports import DriftReporter
from dishstream.monitoring.history import DriftPoint, History, Point
from dishstream.monitoring.metrics import Metrics
from dishstream.registry.sqlite import SqliteStore
from harness.polling import wait_until
from tests.support.exposition import get_sample_value


@pytest.fixture
def store(embedded):
    with closing(SqliteStore(embedded.settings)) as store:
        yield store


def test_multiple_writers_share_one_history(deployment):
    with closing(open_store(deployment.settings)) as store:
        for timestamp, role, signal in ((2, Role.TEXT, Signal.CLASSES), (1, Role.VISION, Signal.EMBEDDINGS)):
            with closing(History(store)) as history:
                history.add_drift_point(role, DriftPoint(time=timestamp, scores={signal: 0.5}))
                history.add_alarm(Alarm(time=7, signal=signal, summary="changed", words=["दाल"]))
        assert [point.scores for point in history.read_drift_points()] == [
            {"embeddings": 0.5},
            {"classes": 0.5},
        ]
        assert [alarm.words for alarm in history.read_alarms()] == [["दाल"]] * 2


def test_downsampling_retains_first_and_latest_points(store, monkeypatch):
    monkeypatch.setattr("dishstream.monitoring.history.MAX_POINTS", 40)
    for start in range(0, 300, 20):
        with closing(History(store)) as history:
            for version in range(start, start + 20):
                history.add_point(Point(time=1e9 + 2 * version, version=version))
    versions = [point.version for point in history.read_points()]
    assert (len(versions), versions[0], versions[-5:]) == (40, 0, [295, 296, 297, 298, 299])
    assert 3 <= sum(version < 150 for version in versions) <= 12


def test_only_latest_alarms_are_retained(store, monkeypatch):
    monkeypatch.setattr("dishstream.monitoring.history.MAX_ALARMS", 3)
    with closing(History(store)) as history:
        for timestamp in range(8, 13):
            history.add_alarm(Alarm(time=timestamp, signal=Signal.ERROR, summary=""))
    assert [alarm.time for alarm in history.read_alarms()] == [10, 11, 12]


def test_registry_outage_does_not_block_callers_and_writes_resume(store, monkeypatch):
    unblocked, write = threading.Event(), store.write

    def hang_then_fail(_):
        unblocked.wait()
        monkeypatch.setattr(store, "write", write)
        raise ServiceUnavailableError("down")

    monkeypatch.setattr(store, "write", hang_then_fail)
    monkeypatch.setattr("dishstream.monitoring.history._MAX_PENDING_WRITES", 4)
    with closing(History(store)) as history:
        for version in range(1_000):
            history.add_point(Point(version=version))
        unblocked.set()
        wait_until(history.read_points)
    assert 1 <= len(history.read_points()) <= 4


def test_drift_report_updates_metrics_and_history(store):
    metrics, alarm = Metrics(Role.TEXT), Alarm(signal=Signal.CLASSES, summary="changed")
    with closing(History(store)) as history:
        reporter = DriftReporter(metrics, history)
        for _ in range(50):
            reporter.report_drift([], {Signal.CLASSES: 0.1})
        reporter.report_drift([alarm], {Signal.CLASSES: 1})
    assert history.read_alarms() == [alarm]
    assert [point.scores[Signal.CLASSES] for point in history.read_drift_points()] == [0.1, 1]
    assert get_sample_value(metrics, "drift_alarms_total", signal="classes") == get_sample_value(
        metrics, "drift_score", signal="classes"
    )

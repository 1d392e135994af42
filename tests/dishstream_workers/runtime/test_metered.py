import threading
import time
from contextlib import closing
from types import SimpleNamespace

import pytest

from dishstream.errors import RecordRejectedError, ServiceUnavailableError
from dishstream.events.serialization.json import build_dead_letter
from dishstream.events.topics import Batch, Role, Topic
from dishstream.log.base import ProcessResult
from dishstream.log.sqlite.log import SqliteLog
from dishstream.monitoring.metrics import Metrics
from dishstream_workers.runtime.metered import MeteredWorker
from tests.support.exposition import get_sample_value

DISHES_PARTITION = (Topic.DISHES, 0)


class FakeWorker:
    ready = True

    def __init__(self, process=lambda batches: ProcessResult()):
        self.process = process

    def assign(self, partitions):
        pass

    def get_capacity(self):
        return 100


def make_batch(count, age_seconds=0):
    timestamp = int((time.time() - age_seconds) * 1000)
    records = [
        SimpleNamespace(offset=n, timestamp=timestamp, key=None, value=b"{", headers=()) for n in range(count)
    ]
    return Batch(*DISHES_PARTITION, records)


@pytest.fixture
def log(embedded):
    with closing(SqliteLog(embedded.settings)) as log:
        yield log


@pytest.fixture
def metrics():
    return Metrics(Role.TEXT)


def test_records_and_dead_letters_are_counted(metrics, log):
    batch = make_batch(10)
    errors = [RecordRejectedError(reason, "") for reason in ("invalid_json", "invalid_json", "timeout")]
    dead_letters = [build_dead_letter(batch, batch.records[0], error) for error in errors]
    result = ProcessResult({Topic.PREDICTIONS: [(b"", b"{}", ())] * 7, Topic.DEAD_LETTERS: dead_letters})
    assert MeteredWorker(Role.TEXT, FakeWorker(lambda _: result), metrics, log).process([batch]) is result
    assert (
        get_sample_value(metrics, "records_in_total", topic="dishes")
        == get_sample_value(metrics, "batch_size_records_sum")
        == 10
    )
    assert get_sample_value(metrics, "records_out_total", topic="predictions") == 7
    assert get_sample_value(metrics, "dead_letters_total", reason="invalid_json") == 2
    assert get_sample_value(metrics, "dead_letters_total", reason="timeout") == 1


def test_queue_time_is_weighted_by_records_and_separate_from_compute_time(metrics, log):
    metered = MeteredWorker(Role.TEXT, FakeWorker(), metrics, log)
    metered.process([make_batch(1_999, age_seconds=600)])
    metered.process([make_batch(1, age_seconds=-600)])
    metered.process([])
    for name in ("queue_seconds", "latency_seconds"):
        assert (
            get_sample_value(metrics, f"{name}_bucket", le="300.0"),
            get_sample_value(metrics, f"{name}_count"),
        ) == (1, 2_000)
    assert (
        get_sample_value(metrics, "compute_seconds_bucket", le="300.0")
        == get_sample_value(metrics, "compute_seconds_count")
        == 2
    )


def test_latency_is_recorded_only_for_finished_records(metrics, log):
    results = iter(
        [
            ProcessResult(pending_offsets={DISHES_PARTITION: 0}),
            ProcessResult(pending_offsets={DISHES_PARTITION: 3}),
            ProcessResult(),
        ]
    )
    metered = MeteredWorker(Role.TEXT, FakeWorker(lambda _: next(results)), metrics, log)
    counts = []
    for batches in ([make_batch(4)], [], []):
        metered.process(batches)
        counts.append(get_sample_value(metrics, "latency_seconds_count"))
    assert counts == [0, 3, 4]


def test_lag_without_progress_is_stall_until_backlog_is_consumed(metrics, log):
    log.append(Topic.DISHES, [(b"a", b"{}", ())] * 5)
    stop = threading.Event()

    def stop_after_first_batch(batches):
        if batches:
            stop.set()
        return ProcessResult()

    metered = MeteredWorker(Role.TEXT, FakeWorker(stop_after_first_batch), metrics, log, stall_timeout=0)
    metered.assign([DISHES_PARTITION])
    metered.check_health()
    assert metered.stalled
    assert (
        get_sample_value(metrics, "lag_records", topic="dishes"),
        get_sample_value(metrics, "stalled"),
    ) == (5, 1)
    log.consume(Role.TEXT, metered, stop)
    metered.check_health()
    assert not metered.stalled
    assert (get_sample_value(metrics, "lag_records", topic="dishes"), get_sample_value(metrics, "ready")) == (
        0,
        1,
    )


def test_progress_resets_stall_timeout_and_empty_polls_do_not(metrics, log, monkeypatch):
    clock = SimpleNamespace(time=time.time, perf_counter=time.perf_counter, monotonic=lambda: now)
    monkeypatch.setattr("dishstream_workers.runtime.metered.time", clock)
    log.append(Topic.DISHES, [(b"a", b"{}", ())])
    now = 0
    metered = MeteredWorker(Role.TEXT, FakeWorker(), metrics, log, stall_timeout=120)
    metered.assign([DISHES_PARTITION])
    stalls = []
    for batches in ([make_batch(1)], [make_batch(1)], [], [], [make_batch(1)]):
        now += 100
        metered.process(batches)
        metered.check_health()
        stalls.append(metered.stalled)
    assert stalls == [False, False, False, True, False]


def test_lag_on_unassigned_partitions_is_not_stall(metrics, log):
    log.append(Topic.DISHES, [(b"a", b"{}", ())])
    metered = MeteredWorker(Role.TEXT, FakeWorker(), metrics, log, stall_timeout=0)
    metered.assign([])
    metered.check_health()
    assert (metered.joined, metered.stalled, get_sample_value(metrics, "lag_records", topic="dishes")) == (
        True,
        False,
        1,
    )


def test_outage_clears_log_up_and_is_not_stall(metrics, log, monkeypatch):
    def raise_unavailable(*_):
        raise ServiceUnavailableError("down")

    log.append(Topic.DISHES, [(b"a", b"{}", ())])
    metered = MeteredWorker(Role.TEXT, FakeWorker(), metrics, log, stall_timeout=0)
    metered.assign([DISHES_PARTITION])
    monkeypatch.setattr(log, "get_committed_offsets", raise_unavailable)
    metered.check_health()
    assert (metered.stalled, get_sample_value(metrics, "log_up")) == (False, 0)


def test_worker_without_model_is_not_ready_and_not_stalled(metrics, log):
    log.append(Topic.DISHES, [(b"a", b"{}", ())])
    worker = FakeWorker()
    worker.ready = False
    metered = MeteredWorker(Role.TEXT, worker, metrics, log, stall_timeout=0)
    metered.assign([DISHES_PARTITION])
    metered.check_health()
    assert (metered.stalled, get_sample_value(metrics, "ready")) == (False, 0)

"""The contract that both log backends must satisfy."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from dishstream.errors import ServiceUnavailableError
from dishstream.events.topics import INPUT_TOPICS, Role, Topic
from dishstream.log.base import ProcessResult, compute_lag, get_end_offsets
from harness.polling import wait_until
from harness.relay import (
    RelayWorker,
    make_messages,
    read_numbers,
    read_topic_records,
    run_worker,
    wait_until_committed,
)


@pytest.fixture
def settings(deployment):
    return deployment.settings


def test_new_log_is_empty_and_idle(log):
    for topic in Topic:
        assert set(get_end_offsets(log, topic).values()) == {0}
    assert log.get_offset_ranges(Topic.EXAMPLES) == {0: range(0)}
    assert log.get_committed_offsets(Role.LEARNER, Topic.EXAMPLES) == {0: 0}
    assert log.append(Topic.DISHES, []) == {}
    assert read_topic_records(log, Topic.DISHES) == []
    assert not log.is_running(Role.TEXT)


def test_find_corrections_selects_by_key_suffix(log):
    assert log.find_corrections([b"dal"]) == []
    keys = [b"dal", b"dal fry", b"\0journal/dal", b"al", b"idli", b"vada"]
    log.append(Topic.CORRECTIONS, [(key, key.upper(), ()) for key in keys])
    log.append(Topic.DISHES, [(b"dal", b"{}", ())])
    batches = log.find_corrections([b"dal", b"idli", b"/dal"])
    values = sorted(record.value for batch in batches for record in batch.records)
    assert values == [b"\0JOURNAL/DAL", b"DAL", b"IDLI"]


def test_records_round_trip_unchanged(log):
    messages = [
        ("दाल".encode(), b"\x00\xff", [("traceparent", b"1"), ("é", b""), ("traceparent", b"\xff")]),
        (b"tombstone", None, []),
        (None, b"no key", []),
        (b"", b"", []),
        (b"large", b"x" * 900_000, [("a", b"b")]),
        (b"large", b"y" * 900_000, []),
    ]
    start_time = time.time() * 1000
    assert log.append(Topic.EXAMPLES, messages) == {0: 6}
    actual = read_topic_records(log, Topic.EXAMPLES)
    assert [(record.key, record.value, list(record.headers)) for record in actual] == messages
    assert [record.offset for record in actual] == list(range(6))
    assert all(start_time - 1 <= record.timestamp <= time.time() * 1000 for record in actual)


def test_dead_letter_topic_accepts_one_mebibyte_of_escaped_text(log):
    dead_letter = b"\\u0000" * (1 << 20)
    log.append(Topic.DEAD_LETTERS, [(b"k", dead_letter, ())])
    assert [record.value for record in read_topic_records(log, Topic.DEAD_LETTERS)] == [dead_letter]


def test_concurrent_appends_preserve_order_per_key(log):
    def publish_messages(key):
        for start in range(0, 3_000, 300):
            log.append(Topic.DISHES, [(key, value, ()) for _, value, _ in make_messages(start, start + 300)])

    keys = [b"a", b"b", b"c", b"d"]
    with ThreadPoolExecutor(len(keys)) as pool:
        list(pool.map(publish_messages, keys))
    actual = read_topic_records(log, Topic.DISHES)
    for key in keys:
        assert [int(record.value) for record in actual if record.key == key] == list(range(3_000))


def test_reader_respects_limit_and_resumes_from_offsets(log):
    end_offsets = log.append(Topic.DISHES, make_messages(0, 100))
    assert end_offsets == get_end_offsets(log, Topic.DISHES)
    with closing(log.open_reader(Topic.DISHES)) as reader:
        first = [
            int(record.value) for batch in wait_until(lambda: reader.poll(7, 1)) for record in batch.records
        ]
        assert 1 <= len(first) <= 7
        assert sorted(first + read_numbers(log, Topic.DISHES, reader.offsets)) == list(range(100))


def test_reader_at_end_offset_returns_only_new_records(log):
    with closing(log.open_reader(Topic.EXAMPLES, log.append(Topic.EXAMPLES, make_messages(0, 5)))) as reader:
        assert reader.poll(10, 0.05) == []
        log.append(Topic.EXAMPLES, make_messages(5, 6))
        (batch,) = wait_until(lambda: reader.poll(10, 1))
        assert (batch.topic, batch.partition, batch.records[0].value) == (Topic.EXAMPLES, 0, b"5")
        assert reader.offsets == {0: 6}


def test_reader_with_out_of_range_offset_starts_at_oldest_record(log):
    log.append(Topic.EXAMPLES, make_messages(0, 3))
    assert read_numbers(log, Topic.EXAMPLES, {0: 99}) == [0, 1, 2]


def test_offset_lookup_by_timestamp(log):
    log.append(Topic.EXAMPLES, make_messages(0, 3))
    time.sleep(0.01)
    log.append(Topic.EXAMPLES, make_messages(3, 5))
    later_timestamp = read_topic_records(log, Topic.EXAMPLES)[3].timestamp
    actual = [
        log.get_offsets_at(Topic.EXAMPLES, timestamp)
        for timestamp in (0, later_timestamp, later_timestamp + 1)
    ]
    assert actual == [{0: 0}, {0: 3}, {0: 5}]


def test_worker_resumes_from_committed_offsets(settings, log):
    log.append(Topic.DISHES, make_messages(0, 3_000))
    first = RelayWorker(max_records=100)
    with run_worker(settings, first):
        wait_until(lambda: first.values)
        assert log.is_running(Role.TEXT)
    assert not log.is_running(Role.TEXT)
    log.append(Topic.DISHES, make_messages(3_000, 3_100))
    with run_worker(settings, RelayWorker()):
        wait_until_committed(log)
    assert sorted(read_numbers(log, Topic.PREDICTIONS)) == list(range(3_100))
    assert first.assignments == [
        [(topic, partition) for topic in INPUT_TOPICS[Role.TEXT] for partition in get_end_offsets(log, topic)]
    ]
    assert len(first.thread_ids) == 1


def test_worker_batches_respect_capacity_including_zero(settings, log):
    log.append(Topic.DISHES, make_messages(0, 50))
    worker = RelayWorker(max_records=0)
    with run_worker(settings, worker):
        wait_until(lambda: len(worker.process_calls) > 5)
        assert worker.values == []
        worker.max_records = 3
        wait_until_committed(log)
    assert max(sum(len(batch.records) for batch in batches) for batches in worker.process_calls) == 3


@pytest.mark.parametrize("error_type", [ZeroDivisionError, ServiceUnavailableError])
def test_worker_exception_leaves_batch_uncommitted(settings, log, error_type):
    def raise_at_record_five(batches, result):
        if any(record.value == b"5" for batch in batches for record in batch.records):
            raise error_type

    log.append(Topic.EXAMPLES, make_messages(0, 10))
    with (
        pytest.raises(error_type),
        run_worker(settings, RelayWorker(max_records=1, hook=raise_at_record_five), Role.LEARNER) as future,
    ):
        wait_until(future.done)
    assert log.get_committed_offsets(Role.LEARNER, Topic.EXAMPLES) == {0: 5}
    assert read_numbers(log, Topic.PREDICTIONS) == [0, 1, 2, 3, 4]
    assert not log.is_running(Role.LEARNER)


def test_pending_records_are_not_committed_and_are_redelivered(settings, log):
    log.append(Topic.EXAMPLES, make_messages(0, 10))
    pending_offsets = {(Topic.EXAMPLES, 0): 4}

    def report_pending(batches, result: ProcessResult):
        result.pending_offsets = dict(pending_offsets)

    worker = RelayWorker(hook=report_pending)
    with run_worker(settings, worker, Role.LEARNER):
        wait_until(lambda: len(worker.values) == 10)
    assert log.get_committed_offsets(Role.LEARNER, Topic.EXAMPLES) == {0: 4}
    with run_worker(settings, worker, Role.LEARNER):
        wait_until(lambda: len(worker.values) == 16)
        pending_offsets.clear()
        wait_until_committed(log, Role.LEARNER, Topic.EXAMPLES)
    assert worker.values[10:] == [b"4", b"5", b"6", b"7", b"8", b"9"]


def test_seek_overrides_committed_offset(settings, log):
    def seek_once(batches, result: ProcessResult):
        if not worker.process_calls:
            result.seek_offsets = {(Topic.EXAMPLES, 0): 7}

    log.append(Topic.EXAMPLES, make_messages(0, 10))
    with run_worker(settings, RelayWorker(), Role.LEARNER):
        wait_until_committed(log, Role.LEARNER, Topic.EXAMPLES)
    worker = RelayWorker(hook=seek_once)
    with run_worker(settings, worker, Role.LEARNER):
        wait_until(lambda: len(worker.values) == 3)
    assert worker.values == [b"7", b"8", b"9"]
    assert compute_lag(log, Role.LEARNER, Topic.EXAMPLES) == 0


def test_correction_has_priority_over_dish_backlog(settings, log):
    log.append(Topic.DISHES, make_messages(0, 100_000))
    worker = RelayWorker(max_records=10, hook=lambda *_: time.sleep(0.01))
    with run_worker(settings, worker):
        wait_until(lambda: worker.values)
        log.append(Topic.CORRECTIONS, [(b"id", b"correction", ())])
        processed_count = len(worker.values)
        wait_until(lambda: b"correction" in worker.values)
    assert worker.values.index(b"correction") - processed_count < 2_000


def test_standby_learner_takes_over_when_active_learner_stops(settings, log):
    workers = [RelayWorker(), RelayWorker()]
    log.append(Topic.EXAMPLES, make_messages(0, 5))
    first = run_worker(settings, workers[0], Role.LEARNER)
    first.__enter__()
    wait_until_committed(log, Role.LEARNER, Topic.EXAMPLES)
    with run_worker(settings, workers[1], Role.LEARNER):
        first.__exit__(None, None, None)
        log.append(Topic.EXAMPLES, make_messages(5, 8))
        wait_until_committed(log, Role.LEARNER, Topic.EXAMPLES)
    assert [len(worker.values) for worker in workers] == [5, 3]

"""Behaviour when a broker crashes, hangs or rejects writes."""

import signal
import threading
import time
from contextlib import closing

import pytest
from confluent_kafka.admin import AdminClient
from structlog.testing import capture_logs

from dishstream.errors import ServiceUnavailableError
from dishstream.events.topics import Role, Topic
from dishstream.log.kafka import clients, fetcher, outbox
from dishstream.log.kafka.log import KafkaLog
from harness.deployment import Deployment
from harness.polling import wait_until
from harness.relay import RelayWorker, make_messages, read_numbers, run_worker, wait_until_committed
from harness.servers import Kafka
from tests.support.services import open_server_factory


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    with open_server_factory(tmp_path_factory) as start:
        yield start(Kafka)


@pytest.fixture
def settings(tmp_path, broker, redis):
    broker.send_signal(signal.SIGCONT)
    return Deployment.create(tmp_path, broker.start(), redis).settings


@pytest.fixture
def short_timeouts(monkeypatch):
    for module in (clients, fetcher):
        monkeypatch.setattr(module, "REQUEST_TIMEOUT_SECONDS", 2)
    monkeypatch.setattr(outbox, "_DELIVERY_TIMEOUT_SECONDS", 2)


def has_outage_warning(log_entries):
    return any(entry["event"] == "waiting for the log" for entry in log_entries)


def test_broker_restart_under_load_preserves_records_and_order(settings, log, broker):
    log.append(Topic.DISHES, make_messages(0, 20_000, key_count=1))
    worker = RelayWorker(Topic.EXAMPLES, max_records=20, hook=lambda *_: time.sleep(0.005))
    with run_worker(settings, worker):
        wait_until(lambda: len(worker.values) > 200)
        broker.kill()
        broker.start()
        worker.max_records = 2_000
        wait_until_committed(log)
    assert list(dict.fromkeys(read_numbers(log, Topic.EXAMPLES))) == list(range(20_000))


def test_broker_outage_raises_one_line_errors_and_workers_retry(settings, log, broker, short_timeouts):
    wait_until(lambda: log.append(Topic.EXAMPLES, make_messages(0, 1)))
    worker = RelayWorker()
    with (
        capture_logs() as log_entries,
        closing(log.open_reader(Topic.EXAMPLES)) as reader,
        run_worker(settings, worker),
    ):
        wait_until(lambda: worker.process_calls and reader.poll(10, 1))
        broker.kill()
        for call in (
            lambda: log.append(Topic.DISHES, make_messages(0, 1)),
            lambda: log.get_offset_ranges(Topic.DISHES),
            lambda: log.open_reader(Topic.DISHES),
            lambda: log.get_committed_offsets(Role.TEXT, Topic.DISHES),
            lambda: log.is_running(Role.TEXT),
            lambda: [reader.poll(10, 0.5) for _ in range(60)],
        ):
            with pytest.raises(
                ServiceUnavailableError, match=rf"^cannot use Kafka at {broker.address} [^\n]+$"
            ):
                call()
        wait_until(lambda: has_outage_warning(log_entries))
        broker.start()
        wait_until(lambda: log.append(Topic.EXAMPLES, make_messages(1, 2)))
        assert wait_until(lambda: reader.poll(10, 1))[0].records[0].value == b"1"
        wait_until(lambda: log.append(Topic.DISHES, make_messages(0, 1)))
        wait_until(lambda: worker.values)


def test_worker_stops_without_leaking_threads_while_broker_is_suspended(settings, log, broker):
    log.append(Topic.DISHES, make_messages(0, 1_000))
    thread_count = threading.active_count()
    worker = RelayWorker(max_records=1)
    with run_worker(settings, worker):
        wait_until(lambda: worker.values)
        broker.send_signal(signal.SIGSTOP)
    assert threading.active_count() == thread_count
    broker.send_signal(signal.SIGCONT)
    committed = sum(log.get_committed_offsets(Role.TEXT, Topic.DISHES).values())
    assert committed <= len(read_numbers(log, Topic.PREDICTIONS))


def test_input_is_not_committed_while_broker_rejects_output(settings, log):
    def emit_keyless_corrections(batches, result):
        # A compacted topic rejects a record that has no key.
        result.outgoing = {Topic.CORRECTIONS: [(None, b"", ())] * len(batches)}

    log.append(Topic.EXAMPLES, make_messages(0, 5))
    worker = RelayWorker(hook=emit_keyless_corrections)
    with capture_logs() as log_entries, run_worker(settings, worker, Role.LEARNER):
        wait_until(lambda: has_outage_warning(log_entries))
        assert log.get_committed_offsets(Role.LEARNER, Topic.EXAMPLES) == {0: 0}
        worker.hook = None
        wait_until_committed(log, Role.LEARNER, Topic.EXAMPLES)
    assert sorted(read_numbers(log, Topic.PREDICTIONS)) == [0, 1, 2, 3, 4]


def test_topics_use_cluster_replication_and_writes_require_in_sync_replicas(
    tmp_path, start_server, redis, request
):
    replication_config = {"default.replication.factor": 2, "min.insync.replicas": 2}
    first = start_server(Kafka, replication_config)
    second = start_server(Kafka, replication_config, controller=first, node_id=2)
    settings = Deployment.create(tmp_path, first, redis).settings
    with closing(KafkaLog(settings)) as log:
        log.append(Topic.EXAMPLES, make_messages(0, 1))
        topics = AdminClient({"bootstrap.servers": first.address, "log_level": 0}).list_topics().topics
        assert {
            len(partition.replicas) for topic in topics.values() for partition in topic.partitions.values()
        } == {2}
        second.kill()
        request.getfixturevalue("short_timeouts")
        with pytest.raises(ServiceUnavailableError):
            log.append(Topic.EXAMPLES, make_messages(1, 2))
        second.start()
        wait_until(lambda: log.append(Topic.EXAMPLES, make_messages(2, 3)))
        assert {0, 2} <= set(wait_until(lambda: read_numbers(log, Topic.EXAMPLES)))

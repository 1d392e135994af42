"""Kafka-specific behaviour, tested with a real broker and an independent client library."""

import json
import time
from contextlib import closing

import pytest
from aiokafka.producer.message_accumulator import BatchBuilder
from aiokafka.record.default_records import _DefaultRecordBatchBuilderPy
from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, ConfigResource, NewPartitions, NewTopic

from dishstream import limits
from dishstream.errors import DishstreamError, RecordRejectedError
from dishstream.events.topics import Role, Topic
from dishstream.log.base import get_end_offsets, read_all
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
def settings(cluster):
    return cluster.settings


@pytest.fixture
def admin(settings):
    return AdminClient({"bootstrap.servers": settings.kafka})


def create_external_producer(settings, **options):
    return Producer({"bootstrap.servers": settings.kafka, **options})


def create_topic(admin, name, partitions, config):
    admin.create_topics([NewTopic(name, partitions, config=config)])[name].result()
    wait_until(lambda: name in admin.list_topics().topics)


def test_missing_topics_are_created_with_retention_config(settings, log, admin):
    def get_config(topic, name):
        resource = ConfigResource("topic", f"{settings.prefix}.{topic}")
        return admin.describe_configs([resource])[resource].result()[name].value

    assert len(log.get_offset_ranges(Topic.DISHES)) == settings.partitions
    assert get_config(Topic.DISHES, "retention.ms") == str(7 * 24 * 3_600_000)
    assert get_config(Topic.EXAMPLES, "retention.ms") == "-1"
    assert get_config(Topic.CORRECTIONS, "cleanup.policy") == "compact"


@pytest.mark.parametrize(
    ("topic", "partitions", "config", "expected_message"),
    [
        (Topic.EXAMPLES, 1, {}, "retention.ms"),
        (Topic.EXAMPLES, 2, {"retention.ms": "-1"}, "2 partitions"),
        (Topic.CORRECTIONS, 2, {}, "set it to compact"),
    ],
)
def test_topic_config_that_would_lose_data_is_rejected(
    settings, log, admin, topic, partitions, config, expected_message
):
    create_topic(admin, f"{settings.prefix}.{topic}", partitions, config)
    with pytest.raises(DishstreamError, match=expected_message):
        log.get_offset_ranges(topic)
    with (
        pytest.raises(DishstreamError, match=expected_message),
        run_worker(settings, RelayWorker()) as future,
    ):
        wait_until(future.done)


def test_key_partitioning_matches_librdkafka(settings, log):
    messages = make_messages(0, 40, key_count=40)
    log.append(Topic.DISHES, messages)
    producer = create_external_producer(settings)
    for key, value, _ in messages:
        producer.produce(f"{settings.prefix}.dishes", value, key)
    producer.flush()
    key_partitions = {
        (record.key, batch.partition) for batch in read_all(log, Topic.DISHES) for record in batch.records
    }
    assert sum(get_end_offsets(log, Topic.DISHES).values()) == 80
    assert len(key_partitions) == 40


def test_external_client_interoperates_with_compression_and_null_keys(settings, log):
    log.get_offset_ranges(Topic.DISHES)
    codecs = ["gzip", "snappy", "lz4", "zstd"]
    for codec in codecs:
        producer = create_external_producer(settings, **{"compression.type": codec})
        producer.produce(f"{settings.prefix}.dishes", codec * 500, headers=[("__faust", None)])
        producer.flush()
    with run_worker(settings, RelayWorker()):
        wait_until_committed(log)
    with closing(Consumer({"bootstrap.servers": settings.kafka, "group.id": settings.prefix})) as consumer:
        consumer.assign([TopicPartition(f"{settings.prefix}.predictions", number, 0) for number in (0, 1)])
        results = consumer.consume(len(codecs), 60)
    assert {result.value() for result in results} == {codec.encode() * 500 for codec in codecs}
    assert results[0].headers() == [("__faust", b"")]


def test_poll_size_is_bounded_across_many_compressed_partitions(settings, log, admin):
    name = f"{settings.prefix}.dishes"
    create_topic(admin, name, 8, {})
    size_options = dict.fromkeys(("message.max.bytes", "batch.size"), 10**8)
    producer = create_external_producer(
        settings, **{"compression.type": "zstd", "linger.ms": 9_000, **size_options}
    )
    for number in range(400):
        producer.produce(name, b" " * 200_000, partition=number % 8)
    producer.flush()
    poll_sizes = []
    with closing(log.open_reader(Topic.DISHES)) as reader:
        while sum(poll_sizes) < 400 * 200_000:
            poll_sizes.append(
                sum(len(record.value) for batch in reader.poll(10_000, 1) for record in batch.records)
            )
    assert max(poll_sizes) <= 2 * limits.MAX_EXPANDED_BATCH_BYTES
    assert sum(poll_sizes) == 400 * 200_000


def test_non_utf8_header_name_does_not_block_partition(settings, log, monkeypatch):
    def pack_with_invalid_header_name(messages, max_bytes, on_too_large):
        batch = BatchBuilder(max_bytes, 0)
        batch._builder = builder = _DefaultRecordBatchBuilderPy(2, 0, 0, -1, -1, 0, max_bytes)
        for key, value, headers in messages:
            batch.append(timestamp=None, key=key, value=value, headers=headers)
        builder._buffer = builder._buffer.replace(b"name", b"nam\xff")
        batch._set_producer_state = builder.set_producer_state
        return [batch]

    log.append(Topic.EXAMPLES, make_messages(0, 2))
    with monkeypatch.context() as patch:
        patch.setattr("dishstream.log.kafka.producer.pack_batches", pack_with_invalid_header_name)
        log.append(
            Topic.EXAMPLES, [*make_messages(2, 3), (b"k", b"3", [("name", b"v")]), *make_messages(4, 5)]
        )
    log.append(Topic.EXAMPLES, make_messages(5, 7))
    with run_worker(settings, RelayWorker(Topic.DISHES), Role.LEARNER):
        wait_until_committed(log, Role.LEARNER, Topic.EXAMPLES)
    assert sorted(read_numbers(log, Topic.DISHES)) == list(range(7))
    assert read_topic_records(log, Topic.EXAMPLES)[3].headers == [("nam\ufffd", b"v")]


def test_commits_skip_transaction_markers_and_aborted_records(settings, log):
    log.get_offset_ranges(Topic.DISHES)
    producer = create_external_producer(settings, **{"transactional.id": settings.prefix})
    producer.init_transactions()
    for number, end_transaction in enumerate([producer.commit_transaction, producer.abort_transaction] * 2):
        producer.begin_transaction()
        producer.produce(f"{settings.prefix}.dishes", b"%d" % number, partition=0)
        producer.flush()
        end_transaction()
    wait_until(lambda: get_end_offsets(log, Topic.DISHES)[0] == 8)
    with run_worker(settings, RelayWorker()):
        wait_until_committed(log)
    assert sorted(read_numbers(log, Topic.PREDICTIONS)) == read_numbers(log, Topic.DISHES) == [0, 2]


def test_worker_with_expired_offset_starts_at_oldest_record(settings, log, admin):
    log.append(Topic.EXAMPLES, make_messages(0, 2))
    with run_worker(settings, RelayWorker(), Role.LEARNER):
        wait_until_committed(log, Role.LEARNER, Topic.EXAMPLES)
    log.append(Topic.EXAMPLES, make_messages(2, 8))
    (deletion,) = admin.delete_records([TopicPartition(f"{settings.prefix}.examples", 0, 6)]).values()
    deletion.result()
    assert log.get_committed_offsets(Role.LEARNER, Topic.EXAMPLES) == {0: 6}
    with run_worker(settings, RelayWorker(), Role.LEARNER):
        wait_until_committed(log, Role.LEARNER, Topic.EXAMPLES)
    assert sorted(read_numbers(log, Topic.PREDICTIONS)) == [0, 1, 6, 7]


def test_append_with_oversized_record_writes_nothing(log):
    with pytest.raises(RecordRejectedError, match="larger than"):
        log.append(Topic.EXAMPLES, [*make_messages(0, 3), (b"k", b"x" * 2_000_000, ())])
    assert log.append(Topic.EXAMPLES, make_messages(0, 1)) == {0: 1}


def test_oversized_output_becomes_dead_letter(settings, log, admin):
    create_topic(admin, f"{settings.prefix}.predictions", 1, {"max.message.bytes": "50000"})
    log.append(Topic.EXAMPLES, [*make_messages(0, 2), (b"big", b"x" * 60_000, ()), *make_messages(2, 20_000)])
    with run_worker(settings, RelayWorker(max_records=20_000), Role.LEARNER):
        wait_until_committed(log, Role.LEARNER, Topic.EXAMPLES)
    assert read_numbers(log, Topic.PREDICTIONS) == list(range(20_000))
    (dead_letter,) = (json.loads(record.value) for record in read_topic_records(log, Topic.DEAD_LETTERS))
    assert (dead_letter["key"], dead_letter["topic"], dead_letter["reason"]) == (
        "big",
        "predictions",
        "output_too_large",
    )


def test_rebalance_under_load_loses_and_duplicates_nothing(settings, log):
    log.append(Topic.DISHES, make_messages(0, 30_000, key_count=50))
    first, second = (RelayWorker(max_records=10, hook=lambda *_: time.sleep(0.01)) for _ in range(2))
    with run_worker(settings, first):
        wait_until(lambda: first.values)
        with run_worker(settings, second):
            wait_until(lambda: second.values)
        wait_until(lambda: len(first.assignments) == 3)
        first.max_records = 5_000
        wait_until_committed(log)
    outputs = read_topic_records(log, Topic.PREDICTIONS)
    assert sorted(int(record.value) for record in outputs) == list(range(30_000))
    assert [int(record.value) for record in outputs if record.key == b"key-0"] == list(range(0, 30_000, 50))
    assert {number for _, number in second.assignments[0]} in ({0}, {1})


def test_standby_worker_receives_empty_assignment(settings):
    first, second = RelayWorker(), RelayWorker()
    with run_worker(settings, first, Role.LEARNER), run_worker(settings, second, Role.LEARNER):
        wait_until(lambda: first.assignments and second.assignments)
        wait_until(
            lambda: sorted([first.assignments[-1], second.assignments[-1]]) == [[], [(Topic.EXAMPLES, 0)]]
        )
        standby = second if first.assignments[-1] else first
        call_count = len(standby.process_calls)
        wait_until(lambda: len(standby.process_calls) > call_count + 2)


def test_processing_longer_than_session_timeout_keeps_group_membership(settings, log):
    log.append(Topic.DISHES, make_messages(0, 1))
    worker = RelayWorker(hook=lambda batches, _: time.sleep(4 if batches else 0))
    with run_worker(settings.model_copy(update={"kafka_session_seconds": 3}), worker):
        wait_until_committed(log)
    assert (len(worker.assignments), worker.values) == (1, [b"0"])


def test_added_partitions_are_discovered(settings, log, admin):
    log.append(Topic.DISHES, make_messages(0, 10))
    name = f"{settings.prefix}.dishes"
    admin.create_partitions([NewPartitions(name, 3)])[name].result()
    wait_until(lambda: len(log.get_offset_ranges(Topic.DISHES)) == 3)
    assert log.get_committed_offsets(Role.TEXT, Topic.DISHES) == {0: 0, 1: 0, 2: 0}


def test_worker_writes_no_files_to_working_directory(settings, log, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    worker = RelayWorker()
    with run_worker(settings, worker):
        wait_until(lambda: worker.process_calls)
    assert list(tmp_path.iterdir()) == []

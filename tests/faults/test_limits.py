"""Sends records that exceed each limit to a real worker with limited memory."""

import json

import pytest
from confluent_kafka import Producer

from dishstream import limits
from dishstream.events.topics import Role, Topic
from harness.commands import read_topic
from harness.dishes import generate_dishes
from harness.traffic import encode_messages


def encode_dish(**fields):
    return json.dumps({"item_name": "Dal", **fields}).encode()


OVERSIZED_RECORDS = {
    "size": encode_dish(padding="x" * 3 * limits.MAX_RECORD_BYTES),
    "nesting": b'{"item_name": "Dal", "labels": ' + b"[" * 100_000 + b"]" * 100_000 + b"}",
    "digits": b'{"item_name": ' + b"9" * 200_000 + b"}",
    "id": encode_dish(id="x" * (limits.MAX_ID_CHARS + 1)),
    "source": encode_dish(source="x" * (limits.MAX_ID_CHARS + 1)),
    "name": encode_dish(item_name="x" * (limits.MAX_NAME_CHARS + 1)),
    "description": encode_dish(description="x" * (limits.MAX_DESCRIPTION_CHARS + 1)),
    "reference": encode_dish(image="x" * (limits.MAX_REFERENCE_CHARS + 1)),
    "ingredients": encode_dish(ingredients=["salt"] * (limits.MAX_INGREDIENTS_PER_RECORD + 1)),
    "labels": encode_dish(labels={f"l{index}": True for index in range(limits.MAX_LABELS_PER_RECORD + 1)}),
    "label": encode_dish(labels={"cuisine": "x" * (limits.MAX_LABEL_CHARS + 1)}),
}


def limit_worker_memory(fleet, megabytes=200):
    """Limit the text worker's memory after its first batch, when its threads and buffers are allocated."""
    fleet.log.append(Topic.DISHES, encode_messages(generate_dishes(10)))
    fleet.wait_until_processed()
    fleet.get_oldest_worker(Role.TEXT).limit_memory(headroom_bytes=megabytes << 20)


def read_dead_letters(fleet):
    return [letter for _, letter in read_topic(fleet.log, Topic.DEAD_LETTERS)]


def test_oversized_record_is_rejected_and_adjacent_records_are_predicted(start_fleet, servers):
    fleet = start_fleet(*servers, roles=[Role.TEXT])
    limit_worker_memory(fleet)
    for name, value in OVERSIZED_RECORDS.items():
        fleet.log.append(
            Topic.DISHES, [(name.encode(), value, ()), (None, encode_dish(id=f"after {name}"), ())]
        )
    fleet.wait_until_processed()
    assert {letter["key"] for letter in read_dead_letters(fleet)} == OVERSIZED_RECORDS.keys()
    assert all(len(letter["detail"]) < 200 for letter in read_dead_letters(fleet))
    assert {f"after {name}" for name in OVERSIZED_RECORDS} <= dict(
        read_topic(fleet.log, Topic.PREDICTIONS)
    ).keys()


def test_burst_of_maximum_size_records_fits_in_memory(start_fleet):
    fleet = start_fleet(roles=[Role.TEXT])
    # Processed as one batch, these records would need over a gigabyte.
    limit_worker_memory(fleet, megabytes=400)
    largest = encode_dish(id="largest", ingredients=["ham egg " * 62] * limits.MAX_INGREDIENTS_PER_RECORD)
    fleet.log.append(Topic.DISHES, [(b"largest", largest, ())] * 200)
    fleet.wait_until_processed()
    assert [key for key, _ in read_topic(fleet.log, Topic.PREDICTIONS)].count("largest") == 200


def test_labels_over_deployment_limit_become_dead_letters(start_fleet):
    fleet = start_fleet()
    category_count = limits.MAX_CATEGORIES + 3
    records = [
        {"id": str(index), "item_name": "Dal", "labels": {"shelf": f"s{index}"}}
        for index in range(category_count)
    ]
    fleet.log.append(Topic.DISHES, encode_messages(records))
    assert fleet.wait_until_learned().learned == {"": limits.MAX_CATEGORIES}
    assert [letter["reason"] for letter in fleet.wait_until(lambda: read_dead_letters(fleet))] == [
        "over_limit"
    ] * 3


@pytest.mark.parametrize("codec", ["gzip", "lz4", "zstd"])
def test_batch_over_decompression_limit_is_skipped_with_dead_letter(start_fleet, kafka, redis, codec):
    fleet = start_fleet(kafka, redis, roles=[Role.TEXT], partitions=1)
    limit_worker_memory(fleet)
    sizes = dict.fromkeys(("message.max.bytes", "batch.size"), 10**9)
    producer = Producer(
        {"bootstrap.servers": kafka.address, "compression.type": codec, "linger.ms": 9_000, **sizes}
    )

    def send_batch(key, record_count):
        for _ in range(record_count):
            producer.produce(
                f"{fleet.settings.prefix}.dishes", encode_dish(id=key, padding=" " * 200_000), key
            )
        producer.flush()

    send_batch("oversized", 750)
    # Each batch is within the limit, but their total exceeds it.
    for _ in range(4):
        send_batch("valid", 50)
    fleet.wait_until_processed()
    (letter,) = read_dead_letters(fleet)
    assert "offsets 10 to 759 were skipped" in letter["value"]
    assert [key for key, _ in read_topic(fleet.log, Topic.PREDICTIONS)][10:] == ["valid"] * 200

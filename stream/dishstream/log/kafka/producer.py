"""Writes record batches with `acks=all`, in order per partition."""

import asyncio
import random
import zlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from aiokafka import AIOKafkaProducer

from dishstream.events.topics import Message, Offsets, Topic
from dishstream.log.kafka._aiokafka import BatchProducer, pack_batches
from dishstream.log.kafka.connection import REQUEST_TIMEOUT_SECONDS, KafkaConnection
from dishstream.log.kafka.topics import KafkaTopic

# Topic -> partition -> its batches, in order.
type PackedBatches = dict[Topic, dict[int, list[Any]]]
# Receives the topic, the message and the topic's max.message.bytes.
type TooLargeCallback = Callable[[Topic, Message, int], None]


class Producer:
    def __init__(self, client: AIOKafkaProducer, topics: Mapping[Topic, KafkaTopic]) -> None:
        self._client = client
        self._topics = topics

    @classmethod
    async def start(cls, connection: KafkaConnection, topics: Mapping[Topic, KafkaTopic]) -> Producer:
        client = BatchProducer(**connection.client_options, enable_idempotence=True, acks="all")
        # `AIOKafkaProducer.stop` flushes first, which blocks indefinitely while the broker is down.
        return cls(await connection.start_client(client, client.client.close), topics)

    async def pack_messages(
        self, topic: Topic, messages: Sequence[Message], on_too_large: TooLargeCallback
    ) -> dict[int, list[Any]]:
        """Return batches by partition. Messages above the topic's size limit go to `on_too_large`."""
        name, max_bytes, _ = self._topics[topic]
        async with asyncio.timeout(REQUEST_TIMEOUT_SECONDS):
            partition_count = len(await self._client.partitions_for(name))
        return {
            partition: pack_batches(
                partition_messages, max_bytes, lambda message: on_too_large(topic, message, max_bytes)
            )
            for partition, partition_messages in enumerate(_partition_messages(messages, partition_count))
            if partition_messages
        }

    async def send_batches(self, packed: PackedBatches, timeout: float) -> dict[Topic, Offsets]:
        """Return the end offsets of the written partitions. `timeout` is in seconds per batch."""
        end_offsets: dict[Topic, Offsets] = {topic: {} for topic in packed}

        async def send_partition_batches(topic: Topic, partition: int) -> None:
            # Each batch is acknowledged before the next is sent, so none is written after a failed one.
            for batch in packed[topic][partition]:
                async with asyncio.timeout(timeout):
                    delivery = await self._client.send_batch(
                        batch, self._topics[topic].name, partition=partition
                    )
                    end_offsets[topic][partition] = (await delivery).offset + batch.record_count()

        await asyncio.gather(
            *(send_partition_batches(topic, partition) for topic in packed for partition in packed[topic])
        )
        return end_offsets


def _partition_messages(messages: Sequence[Message], partition_count: int) -> Sequence[Sequence[Message]]:
    """Partition by CRC-32 of the key, as librdkafka does. Keyless messages share one random partition."""
    if partition_count == 1:
        return [messages]
    by_partition: list[list[Message]] = [[] for _ in range(partition_count)]
    keyless_partition = random.randrange(partition_count)
    crc32 = zlib.crc32
    for message in messages:
        key = message[0]
        by_partition[crc32(key) % partition_count if key else keyless_partition].append(message)
    return by_partition

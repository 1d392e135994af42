"""Reads one Kafka topic without a consumer group."""

import asyncio

from aiokafka import TopicPartition

from dishstream.events.topics import Batch, Offsets, Topic
from dishstream.log.kafka.connection import REQUEST_TIMEOUT_SECONDS, KafkaConnection, ReconnectingClient
from dishstream.log.kafka.fetcher import FETCH_MAX_WAIT_MS, PartitionFetcher, create_consumer
from dishstream.log.kafka.topics import get_topic_name
from dishstream.settings import Settings

# An idle reader sends fewer requests. The broker still responds as soon as a record arrives.
_IDLE_FETCH_MAX_WAIT_MS = 500


class KafkaReader:
    def __init__(self, settings: Settings, topic: Topic, offsets: Offsets) -> None:
        self.offsets = offsets
        self._cursor = ReconnectingClient(settings, lambda connection: _Cursor(connection, topic))

    def poll(self, limit: int, timeout: float) -> list[Batch]:
        batches, self.offsets = self._cursor.call(lambda cursor: cursor.poll(self.offsets, limit, timeout))
        return batches

    def close(self) -> None:
        self._cursor.close()


class _Cursor:
    def __init__(self, connection: KafkaConnection, topic: Topic) -> None:
        self._connection = connection
        self._topic = topic
        self._topic_name = get_topic_name(connection.settings, topic)
        self._fetcher: PartitionFetcher | None = None

    async def poll(self, offsets: Offsets, limit: int, timeout: float) -> tuple[list[Batch], Offsets]:
        fetcher = await self._get_fetcher(offsets)
        batches = await fetcher.fetch_batches(limit, timeout)
        fetcher.consumer.set_fetch_max_wait(FETCH_MAX_WAIT_MS if batches else _IDLE_FETCH_MAX_WAIT_MS)
        return batches, {index: offset for (_, index), offset in (await fetcher.get_positions()).items()}

    async def _get_fetcher(self, offsets: Offsets) -> PartitionFetcher:
        """Return a fetcher for all partitions, including any added since the last poll."""
        if self._fetcher is None:
            consumer = create_consumer(self._connection)
            async with asyncio.timeout(REQUEST_TIMEOUT_SECONDS):
                await self._connection.start_client(consumer, consumer.stop)
            self._fetcher = PartitionFetcher(consumer, {})
        consumer = self._fetcher.consumer
        indexes = offsets.keys() | (consumer.partitions_for_topic(self._topic_name) or set())
        if len(indexes) > len(self._fetcher.partitions):
            partitions = {(self._topic, index): TopicPartition(self._topic_name, index) for index in indexes}
            consumer.assign(list(partitions.values()))
            for index, offset in offsets.items():
                consumer.seek(partitions[self._topic, index], offset)
            self._fetcher = PartitionFetcher(consumer, partitions)
        return self._fetcher

"""Fetches batches from a Kafka consumer's partitions, and detects an unresponsive broker."""

import asyncio
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from aiokafka import AIOKafkaConsumer, TopicPartition

from dishstream.events.topics import Batch, Partition, Record
from dishstream.log.kafka._aiokafka import RawRecordConsumer, reset_fetch_budget
from dishstream.log.kafka.connection import REQUEST_TIMEOUT_SECONDS, KafkaConnection

# aiokafka treats an empty partition list as all partitions, so this nonexistent one selects none.
_NO_PARTITIONS = [TopicPartition("", 0)]
# A broker serves one fetch per connection at a time, so waiting on idle partitions delays busy ones.
FETCH_MAX_WAIT_MS = 100
# Each batch has a fixed cost of milliseconds, so small batches would saturate a core at low rates. A large
# batch takes longer to process, so it is followed by a shorter pause, to keep the same latency.
_MAX_LINGER_SECONDS, _MIN_LINGER_SECONDS, _SECONDS_PER_RECORD = 0.03, 0.007, 50e-6


def create_consumer(connection: KafkaConnection, **options: Any) -> AIOKafkaConsumer:
    return RawRecordConsumer(
        **connection.client_options,
        enable_auto_commit=False,
        auto_offset_reset="earliest",
        isolation_level="read_committed",
        fetch_max_wait_ms=FETCH_MAX_WAIT_MS,
        **options,
    )


class PartitionFetcher:
    """`partitions` is ordered by priority: records of its first topic are returned before all others."""

    def __init__(self, consumer: AIOKafkaConsumer, partitions: Mapping[Partition, TopicPartition]) -> None:
        self.consumer = consumer
        self.partitions = partitions
        self._topic_partitions = list(partitions.values())
        first_topic = next((topic for topic, _ in partitions), None)
        self._priority_partitions = [tp for (topic, _), tp in partitions.items() if topic is first_topic]
        self._idle_since: float | None = None
        self._paused_until: float | None = None

    async def fetch_batches(self, limit: int, timeout: float) -> list[Batch]:
        """Return at most `limit` records, blocking up to `timeout` seconds for the first."""
        if self._paused_until:
            pause_seconds = max(0, self._paused_until - time.monotonic())
            await asyncio.sleep(pause_seconds)
            self._paused_until, timeout = None, max(0, timeout - pause_seconds)
            self.consumer.resume(*self._topic_partitions)
        if limit <= 0 or not self.partitions:
            # An empty poll keeps the group membership alive and raises pending group errors.
            await self._poll_consumer(_NO_PARTITIONS, 1, timeout)
            self._idle_since = None
            return []
        fetched = {}
        if len(self._priority_partitions) < len(self._topic_partitions):
            fetched = await self._poll_consumer(self._priority_partitions, limit, 0)
        if not fetched and (fetched := await self._poll_consumer(self._topic_partitions, limit, timeout)):
            self._pause_if_caught_up(fetched)
        if fetched:
            self._idle_since = None
        else:
            self._check_broker_liveness()
        return [Batch(*partition, fetched[tp]) for partition, tp in self.partitions.items() if tp in fetched]

    async def get_positions(self) -> dict[Partition, int]:
        """Return the next offset by partition, past any gaps left by compaction or transactions."""
        async with asyncio.timeout(REQUEST_TIMEOUT_SECONDS):
            return {partition: await self.consumer.position(tp) for partition, tp in self.partitions.items()}

    async def _poll_consumer(
        self, partitions: list[TopicPartition], limit: int, timeout: float
    ) -> dict[Any, Any]:
        reset_fetch_budget()
        # `getmany` ignores `timeout_ms` during a rebalance. It blocks only while it holds no records, so
        # cancelling it loses none.
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout + 0.1):
                fetched: dict[Any, Any] = await self.consumer.getmany(
                    *partitions, timeout_ms=timeout * 1000, max_records=limit
                )
                return fetched
        return {}

    def _pause_if_caught_up(self, fetched: Mapping[TopicPartition, Sequence[Record]]) -> None:
        """Pause at the high watermark: an immediate fetch would return few records and delay the rest."""
        if all(records[-1].offset + 1 == self.consumer.highwater(tp) for tp, records in fetched.items()):
            self.consumer.pause(*self._topic_partitions)
            linger = _MAX_LINGER_SECONDS - _SECONDS_PER_RECORD * sum(map(len, fetched.values()))
            self._paused_until = time.monotonic() + max(_MIN_LINGER_SECONDS, linger)

    def _check_broker_liveness(self) -> None:
        """Raise `TimeoutError` if the broker is unresponsive; aiokafka would retry silently forever."""
        now = time.time()
        self._idle_since = self._idle_since or now
        if now - self._idle_since > REQUEST_TIMEOUT_SECONDS:
            last_response_time = (
                max(self.consumer.last_poll_timestamp(tp) or 0 for tp in self._topic_partitions) / 1000
            )
            if now - last_response_time > REQUEST_TIMEOUT_SECONDS:
                raise TimeoutError

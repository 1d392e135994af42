"""Delivers a worker's outputs concurrently with processing, then commits the input offsets."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import structlog
from aiokafka.errors import CommitFailedError

from dishstream import limits
from dishstream.events.outputs import DeadLetter
from dishstream.events.topics import Message, Partition, Topic
from dishstream.log.kafka.fetcher import PartitionFetcher
from dishstream.log.kafka.producer import PackedBatches, Producer

# aiokafka retries an unacknowledged batch idempotently. After this timeout the session restarts.
_DELIVERY_TIMEOUT_SECONDS = 30
_COMMIT_INTERVAL_SECONDS = 0.1
_MAX_PENDING_DELIVERIES = 2
_DEAD_LETTER_VALUE_BYTES = 16 << 10
_logger = structlog.get_logger()


class _PendingDelivery(NamedTuple):
    outgoing: Mapping[Topic, Sequence[Message]]
    commit_offsets: dict[Partition, int]


class Outbox:
    """Serves one partition assignment. Both `run_*` loops continue until they are cancelled."""

    def __init__(self, producer: Producer, fetcher: PartitionFetcher) -> None:
        self._producer = producer
        self._fetcher = fetcher
        self._queue: asyncio.Queue[_PendingDelivery] = asyncio.Queue(_MAX_PENDING_DELIVERIES)
        self._queued_offsets: dict[Partition, int] = {}
        self._delivered_offsets: dict[Partition, int] = {}
        self._committed_offsets: dict[Partition, int] = {}
        self._delivered_event = asyncio.Event()
        self._commit_lock = asyncio.Lock()

    async def put(
        self, outgoing: Mapping[Topic, Sequence[Message]], commit_offsets: dict[Partition, int]
    ) -> None:
        """Queue `outgoing` for delivery, after which `commit_offsets` are committed.

        Blocks while the queue is full, so an outage increases lag instead of memory use.
        """
        if commit_offsets != self._queued_offsets or any(outgoing.values()):
            self._queued_offsets = commit_offsets
            await self._queue.put(_PendingDelivery(outgoing, commit_offsets))

    async def flush(self) -> None:
        await self._queue.join()
        await self._commit_delivered_offsets()

    async def run_delivery_loop(self) -> None:
        while True:
            deliveries = [await self._queue.get()]
            deliveries += [self._queue.get_nowait() for _ in range(self._queue.qsize())]
            await self._producer.send_batches(
                await self._pack_deliveries(deliveries), _DELIVERY_TIMEOUT_SECONDS
            )
            self._delivered_offsets = deliveries[-1].commit_offsets
            self._delivered_event.set()
            for _ in deliveries:
                self._queue.task_done()

    async def run_commit_loop(self) -> None:
        while True:
            await self._delivered_event.wait()
            self._delivered_event.clear()
            await self._commit_delivered_offsets()
            await asyncio.sleep(_COMMIT_INTERVAL_SECONDS)

    async def _commit_delivered_offsets(self) -> None:
        async with self._commit_lock:
            delivered_offsets = self._delivered_offsets
            if changed_offsets := delivered_offsets.items() - self._committed_offsets.items():
                # After a rebalance the commit fails, and the next owner reprocesses these records.
                with suppress(CommitFailedError):
                    async with asyncio.timeout(_DELIVERY_TIMEOUT_SECONDS):
                        partitions = self._fetcher.partitions
                        await self._fetcher.consumer.commit(
                            {partitions[partition]: offset for partition, offset in changed_offsets}
                        )
                    self._committed_offsets = delivered_offsets

    async def _pack_deliveries(self, deliveries: list[_PendingDelivery]) -> PackedBatches:
        outgoing: dict[Topic, list[Message]] = {}
        for delivery in deliveries:
            for topic, messages in delivery.outgoing.items():
                if messages:
                    outgoing.setdefault(topic, []).extend(messages)
        dead_letters: list[Message] = []

        def add_dead_letter(topic: Topic, message: Message, max_bytes: int) -> None:
            _logger.warning(
                "output exceeds the topic's max.message.bytes", topic=str(topic), max_bytes=max_bytes
            )
            dead_letters.append(_build_dead_letter(topic, message, max_bytes))

        packed = {
            topic: await self._producer.pack_messages(topic, outgoing[topic], add_dead_letter)
            for topic in outgoing
        }
        if dead_letters:
            dead_letter_batches = await self._producer.pack_messages(
                Topic.DEAD_LETTERS, dead_letters.copy(), add_dead_letter
            )
            for partition, batches in dead_letter_batches.items():
                packed.setdefault(Topic.DEAD_LETTERS, {}).setdefault(partition, []).extend(batches)
        return packed


def _build_dead_letter(topic: Topic, message: Message, max_bytes: int) -> Message:
    key, value, _ = message
    key = key and key[: limits.MAX_ID_CHARS]
    dead_letter = DeadLetter(
        topic=topic,
        partition=-1,
        offset=-1,
        key=key.decode(errors="replace") if key else None,
        reason="output_too_large",
        detail=f"the output exceeds max.message.bytes={max_bytes:,} of topic {topic}; increase that setting",
        retryable=False,
        value=(value or b"")[:_DEAD_LETTER_VALUE_BYTES].decode(errors="replace"),
        truncated=True,
    )
    return key, dead_letter.model_dump_json().encode(), ()

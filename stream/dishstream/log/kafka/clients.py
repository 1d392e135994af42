"""Append, offset and group requests to Kafka. Each client connects on first use."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Any

import tenacity
from aiokafka import TopicPartition
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.errors import GroupLoadInProgressError, KafkaError

from dishstream.errors import RecordRejectedError
from dishstream.events.topics import Message, Offsets, Role, Topic
from dishstream.log.kafka.connection import REQUEST_TIMEOUT_SECONDS, KafkaConnection
from dishstream.log.kafka.fetcher import create_consumer
from dishstream.log.kafka.producer import Producer
from dishstream.log.kafka.topics import (
    KafkaTopic,
    ensure_topics,
    get_partition_count,
    get_topic_name,
    raise_for_error_code,
    require_validated,
)
from dishstream.settings import Settings

_RETRY_DELAY_SECONDS = 0.1


def get_group_name(settings: Settings, role: Role) -> str:
    return f"{settings.prefix}.{role}"


class KafkaClients:
    def __init__(self, connection: KafkaConnection) -> None:
        self._connection = connection
        self._settings = connection.settings
        self._start_futures: dict[str, asyncio.Future[Any]] = {}

    async def append(self, topic: Topic, messages: Sequence[Message]) -> Offsets:
        producer = await self.get_producer([topic])
        packed = {topic: await producer.pack_messages(topic, messages, _reject_oversized_message)}
        return (await producer.send_batches(packed, REQUEST_TIMEOUT_SECONDS))[topic]

    async def get_offset_ranges(self, topic: Topic) -> dict[int, range]:
        async with asyncio.timeout(REQUEST_TIMEOUT_SECONDS):
            partitions, consumer = await self._get_partitions(topic), await self._get_consumer()
            start_offsets = await consumer.beginning_offsets(partitions)
            end_offsets = await consumer.end_offsets(partitions)
        return {tp.partition: range(start_offsets[tp], end_offsets[tp]) for tp in partitions}

    async def get_offsets_at(self, topic: Topic, timestamp: int) -> Offsets:
        async with asyncio.timeout(REQUEST_TIMEOUT_SECONDS):
            partitions, consumer = await self._get_partitions(topic), await self._get_consumer()
            end_offsets = await consumer.end_offsets(partitions)
            matches = await consumer.offsets_for_times(dict.fromkeys(partitions, max(0, timestamp)))
        return {tp.partition: matches[tp].offset if matches[tp] else end_offsets[tp] for tp in partitions}

    async def get_committed_offsets(self, role: Role, topic: Topic) -> Offsets:
        async with asyncio.timeout(REQUEST_TIMEOUT_SECONDS):
            partitions, consumer = await self._get_partitions(topic), await self._get_consumer()
            start_offsets = await consumer.beginning_offsets(partitions)
            group_offsets = await _request_with_retries(lambda: self._fetch_group_offsets(role, partitions))
        return {tp.partition: max(start_offsets[tp], group_offsets[tp].offset) for tp in partitions}

    async def is_running(self, role: Role) -> bool:
        async with asyncio.timeout(REQUEST_TIMEOUT_SECONDS):
            await self._get_admin()
            return await _request_with_retries(lambda: self._has_members(role))

    async def get_producer(self, topics: Iterable[Topic] = Topic) -> Producer:
        """Return the producer, if the retention of `topics` could be validated."""

        async def start() -> Producer:
            return await Producer.start(self._connection, await self._get_topics())

        async with asyncio.timeout(REQUEST_TIMEOUT_SECONDS):
            kafka_topics = await self._get_topics()
            require_validated({topic: kafka_topics[topic] for topic in topics})
            return await self._get_or_start("producer", start)

    async def _fetch_group_offsets(self, role: Role, partitions: list[TopicPartition]) -> Any:
        group = get_group_name(self._settings, role)
        admin = await self._get_admin()
        group_offsets = await admin.list_consumer_group_offsets(group, partitions=partitions)
        if len(group_offsets) < len(partitions):
            # aiokafka discards the error from a coordinator that is still loading.
            raise GroupLoadInProgressError(group)
        return group_offsets

    async def _has_members(self, role: Role) -> bool:
        admin = await self._get_admin()
        (response,) = await admin.describe_consumer_groups([get_group_name(self._settings, role)])
        ((error_code, group, _, _, _, members, *_),) = response.groups
        raise_for_error_code(error_code, group)
        return bool(members)

    async def _get_partitions(self, topic: Topic) -> list[TopicPartition]:
        await self._get_topics()
        admin = await self._get_admin()
        partition_count = await _request_with_retries(
            lambda: get_partition_count(admin, self._settings, topic)
        )
        return [
            TopicPartition(get_topic_name(self._settings, topic), index) for index in range(partition_count)
        ]

    async def _get_topics(self) -> dict[Topic, KafkaTopic]:
        async def ensure() -> dict[Topic, KafkaTopic]:
            admin = await self._get_admin()
            return await _request_with_retries(lambda: ensure_topics(admin, self._settings))

        return await self._get_or_start("topics", ensure)

    async def _get_admin(self) -> Any:
        def start() -> Awaitable[Any]:
            admin = AIOKafkaAdminClient(**self._connection.client_options)
            return self._connection.start_client(admin, admin.close)

        return await self._get_or_start("admin", start)

    async def _get_consumer(self) -> Any:
        def start() -> Awaitable[Any]:
            consumer = create_consumer(self._connection, retry_backoff_ms=25)
            return self._connection.start_client(consumer, consumer.stop)

        return await self._get_or_start("consumer", start)

    async def _get_or_start[Value](self, name: str, start: Callable[[], Awaitable[Value]]) -> Value:
        if name not in self._start_futures:
            self._start_futures[name] = asyncio.ensure_future(start())
        value: Value = await asyncio.shield(self._start_futures[name])
        return value


def _is_transient(error: BaseException) -> bool:
    return isinstance(error, KafkaError) and bool(error.retriable or error.invalid_metadata)


@tenacity.retry(
    retry=tenacity.retry_if_exception(_is_transient), wait=tenacity.wait_fixed(_RETRY_DELAY_SECONDS)
)
async def _request_with_retries[Value](request: Callable[[], Awaitable[Value]]) -> Value:
    """Retry `request` while a leader or coordinator changes, until the caller's timeout cancels it."""
    return await request()


def _reject_oversized_message(topic: Topic, message: Message, max_bytes: int) -> None:
    raise RecordRejectedError(
        "too_large",
        f"a record with a {len(message[1] or b''):,}-byte value is larger than "
        f"max.message.bytes={max_bytes:,} of topic {topic}",
    )

"""Runs a worker on Kafka input. A session is one Faust app; any Kafka failure starts a new session.

The worker runs on the thread that called `consume`, concurrently with fetches, deliveries and heartbeats.
"""

import asyncio
import threading
import time
from collections.abc import AsyncIterable, Callable, Collection, Coroutine
from contextlib import closing, suppress
from typing import Any, NamedTuple, Never

import structlog
from aiokafka import TopicPartition
from aiokafka.coordinator.assignors.range import RangePartitionAssignor

from dishstream.errors import ServiceUnavailableError
from dishstream.events.topics import INPUT_TOPICS, Batch, Role
from dishstream.log.base import ProcessResult, Worker
from dishstream.log.kafka._faust import BatchApp
from dishstream.log.kafka.clients import KafkaClients, get_group_name
from dishstream.log.kafka.connection import REQUEST_TIMEOUT_SECONDS, KafkaConnection
from dishstream.log.kafka.executor import CallerThreadExecutor
from dishstream.log.kafka.fetcher import PartitionFetcher, create_consumer
from dishstream.log.kafka.outbox import Outbox
from dishstream.log.kafka.topics import get_topic_name
from dishstream.settings import Settings
from dishstream.utils.retry import ShutdownRequestedError, retry_until_available

_POLL_TIMEOUT_SECONDS = 0.04
_REBALANCE_TIMEOUT_SECONDS = 30
_REVOKE_TIMEOUT_SECONDS = 20
_JOIN_TIMEOUT_SECONDS = 2 * _REBALANCE_TIMEOUT_SECONDS
_STOP_TIMEOUT_SECONDS = 5
_RETRY_DELAYS_SECONDS = (0.25, 0.5, 1, 2, 4)
_logger = structlog.get_logger()


def consume(settings: Settings, role: Role, worker: Worker, stop: threading.Event) -> None:
    worker_error: BaseException | None = None

    def run_session() -> Never:
        nonlocal worker_error
        executor = CallerThreadExecutor()
        try:
            with closing(KafkaConnection(settings)) as connection:
                session = connection.submit(_Session(connection, role, worker, executor).run(stop))
                executor.serve_until(session)
                connection.get_result(session)
        finally:
            # A worker's exception ends the retries, even if it is a `ServiceUnavailableError`.
            if worker_error := executor.failure:
                raise ShutdownRequestedError
        raise ShutdownRequestedError

    if not stop.is_set():
        with suppress(ShutdownRequestedError):
            retry_until_available(
                run_session, stop, "the log", _RETRY_DELAYS_SECONDS, reset_after=_JOIN_TIMEOUT_SECONDS
            )
    if worker_error:
        raise worker_error


class _Assignment(NamedTuple):
    """The partitions of one assignment, and their delivery and commit tasks."""

    fetcher: PartitionFetcher
    outbox: Outbox
    tasks: list[asyncio.Task[None]]


class _ProcessRequest(NamedTuple):
    batches: list[Batch]
    result: asyncio.Future[ProcessResult]


class _Session:
    def __init__(
        self, connection: KafkaConnection, role: Role, worker: Worker, executor: CallerThreadExecutor
    ) -> None:
        self._connection = connection
        self._role = role
        self._worker = worker
        self._executor = executor
        self._topic_names = {
            topic: get_topic_name(connection.settings, topic) for topic in INPUT_TOPICS[role]
        }
        self._assignment: _Assignment | None = None
        self._notified_assignment: _Assignment | None = None
        self._capacity = 0
        self._processing_lock = asyncio.Lock()
        self._tasks: set[asyncio.Task[None]] = set()
        self._failure: BaseException | None = None

    async def run(self, stop: threading.Event) -> None:
        self._spawn_task(self._start_app())
        while not (stop.is_set() or self._executor.failure):
            if self._failure:
                raise self._failure
            await asyncio.sleep(0.05)
        await self._release_partitions(_STOP_TIMEOUT_SECONDS, wait_for_worker=True)

    async def on_assigned(self, partitions: Collection[Any]) -> None:
        fetcher = PartitionFetcher(
            self._consumer,
            {
                (topic, index): TopicPartition(name, index)
                for topic, name in self._topic_names.items()
                for index in sorted(tp.partition for tp in partitions if tp.topic == name)
            },
        )
        outbox = Outbox(self._producer, fetcher)
        self._assignment = _Assignment(
            fetcher,
            outbox,
            [self._spawn_task(outbox.run_delivery_loop()), self._spawn_task(outbox.run_commit_loop())],
        )

    async def on_revoked(self) -> None:
        if not await self._release_partitions(_REVOKE_TIMEOUT_SECONDS):
            # Restart the session, so that in-flight outputs cannot be reordered with the next assignment's.
            self._failure = self._failure or TimeoutError()

    async def run_fetch_loop(self, is_flow_active: Callable[[], bool]) -> None:
        await self._spawn_task(self._fetch_and_process(is_flow_active))

    async def process_requests(self, requests: AsyncIterable[_ProcessRequest]) -> None:
        async for request in requests:
            request.result.set_result(await self._executor.call(self._call_worker, request.batches))

    async def _start_app(self) -> None:
        settings = self._connection.settings
        group = get_group_name(settings, self._role)
        clients = KafkaClients(self._connection)
        self._producer = await clients.get_producer()
        session_ms = int(settings.kafka_session_seconds * 1000)
        self._consumer = create_consumer(
            self._connection,
            group_id=group,
            # A dish and its correction have the same partition index, so one worker receives both.
            partition_assignment_strategy=[RangePartitionAssignor],
            session_timeout_ms=session_ms,
            heartbeat_interval_ms=min(1000, session_ms // 6),
            rebalance_timeout_ms=_REBALANCE_TIMEOUT_SECONDS * 1000,
        )
        async with asyncio.timeout(REQUEST_TIMEOUT_SECONDS):
            await self._connection.start_client(self._consumer, self._consumer.stop)
        self._app = BatchApp(group, list(self._topic_names.values()), self._consumer, self)
        self._spawn_task(self._app.start())
        await self._monitor_app()

    async def _monitor_app(self) -> None:
        """Raise if the app crashes, or if the worker has no assignment for `_JOIN_TIMEOUT_SECONDS`."""
        empty_fetcher = PartitionFetcher(self._consumer, {})
        last_assigned_time = time.monotonic()
        while not self._app.crashed:
            if self._assignment and self._assignment is self._notified_assignment:
                last_assigned_time = time.monotonic()
                await asyncio.sleep(0.5)
            elif time.monotonic() - last_assigned_time > _JOIN_TIMEOUT_SECONDS:
                raise TimeoutError
            else:
                await empty_fetcher.fetch_batches(0, _POLL_TIMEOUT_SECONDS)
        raise ServiceUnavailableError(f"the Faust app stopped ({self._app.crash_reason!r}); restarting it")

    async def _fetch_and_process(self, is_flow_active: Callable[[], bool]) -> None:
        while not self._failure:
            assignment = self._assignment
            if assignment is None or not is_flow_active():
                await asyncio.sleep(0.01)
                continue
            async with self._processing_lock:
                if assignment is not self._assignment:
                    continue
                if assignment is not self._notified_assignment:
                    await self._executor.call(self._notify_assignment, assignment.fetcher)
                    self._notified_assignment = assignment
                await self._process_next_batches(assignment)

    async def _process_next_batches(self, assignment: _Assignment) -> None:
        fetcher = assignment.fetcher
        batches = await fetcher.fetch_batches(self._capacity, _POLL_TIMEOUT_SECONDS)
        positions = await fetcher.get_positions()
        request = _ProcessRequest(batches, asyncio.get_running_loop().create_future())
        await self._app.requests.put(request)  # type: ignore[arg-type]
        result = await request.result
        if self._executor.failure:
            self._failure = self._executor.failure
            return
        for partition, offset in result.seek_offsets.items():
            if partition in positions:
                self._consumer.seek(fetcher.partitions[partition], offset)
                positions[partition] = offset
        commit_offsets = {
            partition: min(offset, result.pending_offsets.get(partition, offset))
            for partition, offset in positions.items()
        }
        await assignment.outbox.put(result.outgoing, commit_offsets)

    async def _release_partitions(self, timeout: float, *, wait_for_worker: bool = False) -> bool:
        """Finish, deliver and commit the current batch, so that the next owner reprocesses nothing.

        Returns False if that takes longer than `timeout` seconds. With `wait_for_worker`, the timeout starts
        after the worker's current call returns.
        """
        assignment, self._assignment = self._assignment, None
        if assignment is None:
            return True
        if wait_for_worker:
            await self._executor.call(lambda: None)
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(timeout), self._processing_lock:
                    await assignment.outbox.flush()
                    return True
            return False
        finally:
            for task in assignment.tasks:
                task.cancel()

    def _notify_assignment(self, fetcher: PartitionFetcher) -> None:
        _logger.info("joined the group", role=str(self._role), partitions=len(fetcher.partitions))
        self._worker.assign(list(fetcher.partitions))
        self._capacity = self._worker.get_capacity()

    def _call_worker(self, batches: list[Batch]) -> ProcessResult:
        result = self._worker.process(batches)
        self._capacity = self._worker.get_capacity()
        return result

    def _spawn_task(self, coroutine: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Start a task whose failure ends the session; Faust would restart or ignore it."""

        def on_task_done(task: asyncio.Task[None]) -> None:
            self._tasks.discard(task)
            if not task.cancelled():
                self._failure = self._failure or task.exception()

        task = asyncio.create_task(coroutine)
        self._tasks.add(task)
        task.add_done_callback(on_task_done)
        return task

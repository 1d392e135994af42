"""A Faust app whose agent receives whole batches. The only module that uses Faust's private names.

Faust starts four tasks per message, and acknowledges messages whose processing or delivery failed. The fetch
loop, seeks and commits are therefore replaced, while Faust still manages the app's services, the
subscription, the rebalance protocol and the agent.
"""

from collections.abc import AsyncIterable, Callable, Collection
from typing import Any, Protocol

import faust
from aiokafka import AIOKafkaConsumer
from faust.app import BootStrategy
from faust.tables import TableManager
from faust.transport.drivers import aiokafka as driver
from mode.utils.futures import maybe_async


class SessionHandler(Protocol):
    async def on_assigned(self, partitions: Collection[Any]) -> None: ...

    async def on_revoked(self) -> None:
        """Called before a rebalance. The partitions remain assigned until it returns."""

    async def run_fetch_loop(self, is_flow_active: Callable[[], bool]) -> None: ...

    async def process_requests(self, requests: AsyncIterable[Any]) -> None: ...


class _ConsumerOnlyBootStrategy(BootStrategy):
    enable_kafka_producer = False
    enable_web = False


class BatchApp(faust.App):
    """Runs on the connected consumer `client`. Items put in `requests` go to `handler.process_requests`."""

    BootStrategy = _ConsumerOnlyBootStrategy

    def __init__(
        self, group: str, topics: list[str], client: AIOKafkaConsumer, handler: SessionHandler
    ) -> None:
        super().__init__(
            group,
            # Only the scheme is read, since the app opens no connection of its own.
            broker="kafka://unused.invalid",
            web_enabled=False,
            topic_allow_declare=False,
            topic_disable_leader=True,
            stream_recovery_delay=0,
            stream_wait_empty=False,
            TableManager=_EmptyTableManager,
        )
        self.client = client
        self.handler = handler
        self._input_topics = self.topic(*topics, key_serializer="raw", value_serializer="raw", acks=False)
        self.topics.add(self._input_topics)
        self.requests = self.channel()
        self.agent(self.requests, name=group)(handler.process_requests)

    def _create_directories(self) -> None:
        """There are no tables, so nothing is written to the working directory."""

    def _new_transport(self) -> Any:
        return _Transport(self.conf.broker_consumer, self)


class _EmptyTableManager(TableManager):
    async def on_start(self) -> None:
        """Skip the base class's one-second wait for table declarations."""
        await self._update_channels()
        await self.recovery.start()


class _InlineConsumerThread(driver.AIOKafkaConsumerThread):
    """Runs the consumer on the app's event loop instead of a dedicated thread.

    Faust's thread keeps a slow agent from delaying heartbeats. The worker never runs on the event loop, so
    that thread would only add two context switches per call.
    """

    app: BatchApp

    async def maybe_start(self) -> bool:
        self._consumer = self.app.client
        return True

    async def stop(self) -> None:
        """Leave the consumer open; its `KafkaConnection` closes it."""

    async def call_thread(self, fun: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        return await maybe_async(fun(*args, **kwargs))


class _BatchConsumer(driver.Consumer):
    app: BatchApp

    def _new_consumer_thread(self) -> _InlineConsumerThread:
        return _InlineConsumerThread(self, loop=self.loop, thread_loop=self.loop, beacon=self.beacon)

    async def _drain_messages(self, fetcher: Any) -> None:
        await self.app.handler.run_fetch_loop(lambda: self.flow_active)

    async def on_partitions_revoked(self, revoked: Any) -> None:
        # The handler runs first, because the base class clears the agent's queue.
        await self.app.handler.on_revoked()
        await super().on_partitions_revoked(revoked)

    async def on_partitions_assigned(self, assigned: Any, generation_id: int = 0) -> None:
        self.stop_flow()
        await super().on_partitions_assigned(assigned, generation_id)
        await self.app.handler.on_assigned(assigned)

    async def perform_seek(self) -> None:
        """Do nothing: aiokafka starts at the committed offsets, and a seek could undo the worker's."""

    def verify_event_path(self, now: float, tp: Any) -> None:
        """Disable Faust's stall detector, which monitors the unused per-message path."""


class _Transport(driver.Transport):
    Consumer = _BatchConsumer

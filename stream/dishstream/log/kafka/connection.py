"""An event loop on a dedicated thread, and the Kafka clients that run on it.

Failed clients are not reused: their whole connection is closed, and a new one starts from the bootstrap
servers. No pending retry, buffer or stale broker address survives a failure.
"""

import asyncio
import concurrent.futures
import logging
import threading
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any

from aiokafka.conn import collect_hosts, create_conn
from aiokafka.errors import KafkaConnectionError, KafkaError
from aiokafka.protocol.metadata import MetadataRequest

from dishstream.errors import ServiceUnavailableError
from dishstream.log.kafka.security import build_security_options
from dishstream.settings import Settings
from dishstream.utils.tls import get_certificate_advice

# A broker that takes longer than this for one request is treated as unavailable.
REQUEST_TIMEOUT_SECONDS = 10.0
_CLOSE_TIMEOUT_SECONDS = 2

# These libraries log every retry during an outage and, at debug level, the SASL credentials. Faust names
# a subclass's logger after the subclass's module.
for _library in ("aiokafka", "faust", "mode", "dishstream.log.kafka._faust"):
    logging.getLogger(_library).setLevel(logging.CRITICAL + 1)


class KafkaConnection:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._security_options = build_security_options(settings)
        # Clients share this list, which is narrowed to a responsive server before the first one starts.
        self._bootstrap_servers = [server.strip() for server in (settings.kafka or "").split(",")]
        self.client_options = {
            "bootstrap_servers": self._bootstrap_servers,
            "client_id": "dishstream",
            "metadata_max_age_ms": 30_000,
            **self._security_options,
        }
        self._close_callbacks: list[Callable[[], Awaitable[object]]] = []
        self._loop = asyncio.new_event_loop()
        self._loop.set_exception_handler(_handle_loop_exception)
        self._close_requested = asyncio.Event()
        self._loop_stopped: concurrent.futures.Future[Any] = concurrent.futures.Future()
        self._thread = threading.Thread(target=self._run_loop, name="kafka", daemon=True)
        self._thread.start()

    async def start_client(self, client: Any, close: Callable[[], Awaitable[object]]) -> Any:
        """Start and return `client`. `close` is awaited when this connection closes."""
        self._close_callbacks.append(close)
        if len(self._bootstrap_servers) > 1:
            self._bootstrap_servers[:] = [await self._find_responsive_server()]
        try:
            await client.start()
        except KafkaConnectionError:
            # aiokafka discards the cause, such as a TLS or SASL failure. A direct connection raises it.
            await self._probe_server(self._bootstrap_servers[0])
            raise
        return client

    async def _find_responsive_server(self) -> str:
        """Probe all servers at once, because aiokafka waits 40 s for each one that stays silent."""
        probes = [asyncio.ensure_future(self._probe_server(server)) for server in self._bootstrap_servers]
        try:
            for probe in asyncio.as_completed(probes):
                with suppress(KafkaError, OSError):
                    return await probe
            return probes[0].result()
        finally:
            for pending_probe in probes:
                pending_probe.cancel()

    async def _probe_server(self, server: str) -> str:
        """Return `server` once it has answered a request."""
        [(host, port, _)] = collect_hosts(server)
        connection = await create_conn(host, port, **self._security_options)
        try:
            await connection.send(MetadataRequest([]))
        finally:
            connection.close()
        return server

    def submit[Value](self, coroutine: Coroutine[Any, Any, Value]) -> concurrent.futures.Future[Value]:
        try:
            return asyncio.run_coroutine_threadsafe(coroutine, self._loop)
        except RuntimeError:
            coroutine.close()
            raise self._build_unavailable_error("the connection was closed") from None

    def get_result[Value](self, future: concurrent.futures.Future[Value]) -> Value:
        concurrent.futures.wait([future, self._loop_stopped], return_when=concurrent.futures.FIRST_COMPLETED)
        if future.cancelled() or not future.done():
            raise self._build_unavailable_error("the connection was closed")
        try:
            return future.result()
        except TimeoutError as error:
            raise self._build_unavailable_error("the request timed out") from error
        except (KafkaError, OSError) as error:
            raise self._build_unavailable_error(str(error) or type(error).__name__) from error

    def close(self) -> None:
        with suppress(RuntimeError):
            self._loop.call_soon_threadsafe(self._close_requested.set)
        self._thread.join()

    def _build_unavailable_error(self, cause: str) -> ServiceUnavailableError:
        advice = get_certificate_advice(cause, "DISHSTREAM_KAFKA_CA_FILE")
        return ServiceUnavailableError(
            f"cannot use Kafka at {self.settings.kafka} ({' '.join(cause.split())}); "
            + (advice or "check the broker and the DISHSTREAM_KAFKA settings")
        )

    def _run_loop(self) -> None:
        asyncio.set_event_loop(self._loop)
        try:
            self._loop.run_until_complete(self._shut_down_on_request())
        finally:
            self._loop.close()
            self._loop_stopped.set_result(None)

    async def _shut_down_on_request(self) -> None:
        await self._close_requested.wait()
        self._loop.set_exception_handler(lambda loop, context: None)
        if close_tasks := [asyncio.ensure_future(close()) for close in self._close_callbacks]:
            await asyncio.wait(close_tasks, timeout=_CLOSE_TIMEOUT_SECONDS)
        # Some aiokafka and Faust tasks catch a cancellation and await again, so cancel repeatedly.
        for _ in range(20):
            if tasks := asyncio.all_tasks() - {asyncio.current_task()}:
                for task in tasks:
                    task.cancel()
                await asyncio.wait(tasks, timeout=0.02)


class ReconnectingClient[Client]:
    """Runs requests from any thread on one `KafkaConnection`, which is replaced after a failure."""

    def __init__(self, settings: Settings, create_client: Callable[[KafkaConnection], Client]) -> None:
        self._settings = settings
        self._create_client = create_client
        self._current: tuple[KafkaConnection, Client] | None = None
        self._lock = threading.Lock()

    def call[Value](self, request: Callable[[Client], Coroutine[Any, Any, Value]]) -> Value:
        with self._lock:
            if self._current is None:
                connection = KafkaConnection(self._settings)
                self._current = connection, self._create_client(connection)
            connection, client = current = self._current
        try:
            return connection.get_result(connection.submit(request(client)))
        except ServiceUnavailableError:
            with self._lock:
                if self._current is current:
                    self._current = None
            connection.close()
            raise

    def close(self) -> None:
        with self._lock:
            current, self._current = self._current, None
        if current:
            current[0].close()


def _handle_loop_exception(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    if not isinstance(context.get("exception"), KafkaError | OSError):
        loop.default_exception_handler(context)

"""The API process: constructs its components, listens on a socket and shuts down on a stop event."""

import asyncio
import logging
import socket
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import structlog
from aiohttp import web
from yarl import URL

from dishstream.catalog.database import Catalog
from dishstream.deployment import connect
from dishstream.errors import DishstreamError
from dishstream.events.topics import Role, Topic
from dishstream.log.base import Log
from dishstream.monitoring.history import History
from dishstream.monitoring.metrics import Metrics
from dishstream.photos.store import PhotoStore
from dishstream.registry.base import Store
from dishstream.registry.terms import TermStore
from dishstream.registry.versions import VersionRegistry
from dishstream.serving.catalog_lookup import CatalogLookup
from dishstream.serving.catalog_reader import CatalogReader
from dishstream.serving.dish_predictor import DishPredictor
from dishstream.settings import Settings
from dishstream.utils.threads import reduce_switch_interval
from dishstream_workers.api.http import openapi
from dishstream_workers.api.http.access import Authorizer
from dishstream_workers.api.http.app import build_app
from dishstream_workers.api.http.backlog import BacklogLimiter
from dishstream_workers.api.http.bodies import BodyReader
from dishstream_workers.api.photo_predictions import PhotoPredictionService
from dishstream_workers.api.review.consumer import ReviewConsumer
from dishstream_workers.api.review.queue import ReviewQueue
from dishstream_workers.api.routes.dishes import DishRoutes
from dishstream_workers.api.routes.health import HealthRoutes
from dishstream_workers.api.routes.menus import MenuRoutes
from dishstream_workers.api.routes.models import ModelRoutes
from dishstream_workers.api.routes.predict import PredictRoutes
from dishstream_workers.api.routes.publish import PublishRoutes
from dishstream_workers.api.routes.recent import RecentRoutes
from dishstream_workers.api.routes.reviews import ReviewRoutes
from dishstream_workers.api.routes.sources import SourceRoutes
from dishstream_workers.api.routes.status import StatusRoutes
from dishstream_workers.api.routes.streams import StreamRoutes
from dishstream_workers.api.routes.terms import TermRoutes
from dishstream_workers.runtime.metered import MeteredWorker

DEFAULT_PORT = 8080
_SHUTDOWN_TIMEOUT_SECONDS = 5
_logger = structlog.get_logger()
# aiohttp logs a malformed request verbatim, including its token. `handle_errors` logs handler failures.
_NULL_LOGGER = logging.Logger("aiohttp", logging.CRITICAL)


class _ApiServer:
    """The constructor only connects the components; `run` starts them."""

    def __init__(
        self,
        settings: Settings,
        log: Log,
        store: Store,
        catalog: Catalog,
        history: History,
        peers: Mapping[Role, str],
    ) -> None:
        authorizer, versions, metrics = Authorizer(settings), VersionRegistry(store), Metrics(Role.API)
        photo_store, body_reader = PhotoStore(settings), BodyReader()
        self._log = log
        self._predictor = predictor = DishPredictor(settings, versions, log, is_publishing=False)
        lookup = CatalogLookup(catalog, log, predictor.corrections)
        queue = ReviewQueue(store, predictor.corrections, lookup, settings.review_queue_size)
        self._review_consumer = MeteredWorker(
            Role.API, ReviewConsumer(queue, predictor, metrics), metrics, log
        )
        health = HealthRoutes(settings, metrics, self._review_consumer, peers)
        limiters = {
            topic: BacklogLimiter(log, role, topic, settings.max_backlog)
            for role, topic in ((Role.TEXT, Topic.DISHES), (Role.VISION, Topic.IMAGES))
        }
        # Separate from the caller's `stop` event, because a failed task also sets it.
        self._shutdown = threading.Event()
        self.routes = [
            *PublishRoutes(log, photo_store, body_reader, limiters, predictor, lookup, queue).get_routes(),
            *PredictRoutes(
                predictor, PhotoPredictionService(settings, versions, photo_store), body_reader
            ).get_routes(),
            *MenuRoutes(predictor, versions.legends, body_reader).get_routes(),
            *DishRoutes(CatalogReader(catalog, predictor.corrections), photo_store).get_routes(),
            *StreamRoutes(log, self._shutdown).get_routes(),
            *RecentRoutes(log, predictor.legends, settings.batch_size).get_routes(),
            *ReviewRoutes(queue, photo_store).get_routes(),
            *TermRoutes(log, TermStore(store)).get_routes(),
            *ModelRoutes(log, versions, history).get_routes(),
            *SourceRoutes(versions, settings.precision).get_routes(),
            *StatusRoutes(authorizer, health, versions, queue, limiters).get_routes(),
            *health.get_routes(),
        ]
        self._app = build_app(self.routes, authorizer, metrics)
        self._app.cleanup_ctx.append(health.open_client_session)

    def run(self, listener: socket.socket, stop: threading.Event) -> None:
        """Block until `stop` is set. If a task fails, stop the others and raise its exception."""
        tasks: list[Callable[[threading.Event], None]] = [
            self._predictor.follow_updates,
            self._review_consumer.monitor_health,
            lambda shutdown: self._log.consume(Role.API, self._review_consumer, shutdown),
            lambda shutdown: asyncio.run(_serve_requests(self._app, listener, shutdown)),
        ]
        with ThreadPoolExecutor(len(tasks), "api") as executor:
            futures = [executor.submit(task, self._shutdown) for task in tasks]
            try:
                while not stop.wait(0.1) and not any(future.done() for future in futures):
                    pass
            finally:
                self._shutdown.set()
        for future in futures:
            future.result()


def run_api_server(
    settings: Settings, log: Log, store: Store, stop: threading.Event, peers: Mapping[Role, str] = {}
) -> None:
    """Run the API until `stop` is set. `peers` maps each co-located worker to its probe server's base URL."""
    reduce_switch_interval()
    with closing(History(store)) as history, closing(Catalog(settings)) as catalog:
        server = _ApiServer(settings, log, store, catalog, history, peers)
        with _create_listener(settings) as listener:
            server.run(listener, stop)


def build_openapi_document() -> dict[str, Any]:
    """Build the OpenAPI document from a temporary deployment, without starting a server."""
    with (
        TemporaryDirectory() as home_directory,
        connect(Settings.model_construct(home=Path(home_directory))) as deployment,
        closing(History(deployment.versions.store)) as history,
    ):
        server = _ApiServer(
            deployment.settings, deployment.log, deployment.versions.store, deployment.catalog, history, {}
        )
        return openapi.build_document(server.routes)


def _create_listener(settings: Settings) -> socket.socket:
    port = DEFAULT_PORT if settings.port is None else settings.port
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        return socket.create_server((settings.host, port), family=family, backlog=1024)
    except OSError as error:
        cause = str(error.strerror).partition(" (")[0].lower()
        raise DishstreamError(
            f"cannot listen on {settings.host}:{port} ({cause}); choose another --port or DISHSTREAM_PORT"
        ) from None


async def _serve_requests(app: web.Application, listener: socket.socket, shutdown: threading.Event) -> None:
    # During an outage each blocked request occupies a thread, which would exhaust the default pool.
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(32, "request"))
    runner = web.AppRunner(
        app, access_log=None, logger=_NULL_LOGGER, shutdown_timeout=_SHUTDOWN_TIMEOUT_SECONDS
    )
    await runner.setup()
    try:
        await web.SockSite(runner, listener, backlog=1024).start()
        host, port = listener.getsockname()[:2]
        url = URL.build(scheme="http", host=host, port=port)
        _logger.info("the API and the console are listening", url=str(url))
        while not shutdown.is_set():
            await asyncio.sleep(0.1)
    finally:
        await runner.cleanup()

"""Runs one role in this process until the stop event is set."""

import gc
import threading
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing

import structlog

from dishstream.deployment import Deployment, connect
from dishstream.events.topics import Role
from dishstream.monitoring.history import History
from dishstream.monitoring.metrics import Metrics
from dishstream.settings import Settings
from dishstream.utils.retry import ShutdownRequestedError, retry_until_available
from dishstream_workers.runtime.metered import MeteredWorker, ModelWorker
from dishstream_workers.runtime.probes import ProbeServer

_logger = structlog.get_logger()


def run_role(role: Role, settings: Settings, stop: threading.Event, peers: Mapping[Role, str] = {}) -> None:
    with ExitStack() as stack:
        stack.callback(stop.set)
        try:
            deployment = retry_until_available(
                lambda: stack.enter_context(connect(settings)), stop, "a connection", delays=(2,)
            )
        except ShutdownRequestedError:
            return
        if role is Role.API:
            from dishstream_workers.api.server import run_api_server

            run_api_server(settings, deployment.log, deployment.versions.store, stop, peers)
            return
        metrics = Metrics(role)
        history = stack.enter_context(closing(History(deployment.versions.store)))
        worker, on_shutdown = create_worker(role, deployment, metrics, history, stop)
        metered = MeteredWorker(role, worker, metrics, deployment.log)
        probes = stack.enter_context(closing(ProbeServer(settings, settings.port or 0, metrics, metered)))
        _logger.info("started", role=role.value, probe_port=probes.port)
        _start_thread(metered.monitor_health, stop)
        # Modules and models are never freed, so exclude them from garbage collection.
        gc.freeze()
        deployment.log.consume(role, metered, stop)
        on_shutdown()


def create_worker(
    role: Role, deployment: Deployment, metrics: Metrics, history: History, stop: threading.Event
) -> tuple[ModelWorker, Callable[[], None]]:
    """Return the worker and its clean-shutdown callback. Imports are local, so a role loads only its own."""
    settings, log, versions = deployment.settings, deployment.log, deployment.versions
    if role is Role.TEXT:
        from dishstream.serving.dish_predictor import DishPredictor
        from dishstream_workers.text import TextWorker

        predictor = DishPredictor(settings, versions, log)
        _start_thread(predictor.follow_updates, stop)
        text_worker = TextWorker(settings, predictor, log, metrics, history)
        return text_worker, text_worker.close
    if role is Role.CATALOG:
        from dishstream.serving.dish_predictor import DishPredictor
        from dishstream_workers.catalog import CatalogWorker

        predictor = DishPredictor(settings, versions, log)
        _start_thread(predictor.follow_updates, stop)
        return CatalogWorker(settings, deployment.catalog, predictor, log, metrics), lambda: None
    if role is Role.VISION:
        from dishstream.vision.pipeline import limit_blas_threads
        from dishstream_workers.vision import VisionWorker

        limit_blas_threads()
        return VisionWorker(settings, versions, stop, metrics, history), lambda: None
    from dishstream_workers.learner.reports import LearnerReporter
    from dishstream_workers.learner.worker import LearnerWorker

    learner = LearnerWorker(settings, log, versions, LearnerReporter(metrics, history))
    return learner, learner.close


def _start_thread(task: Callable[[threading.Event], None], stop: threading.Event) -> None:
    threading.Thread(target=task, args=(stop,), daemon=True).start()

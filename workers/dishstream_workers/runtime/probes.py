"""The `/metrics`, `/health/ready` and `/health/live` endpoints, and the workers' HTTP server for them."""

import hmac
import ipaddress
import socket
import threading
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any, NamedTuple

import orjson
import structlog

from dishstream.errors import DishstreamError
from dishstream.monitoring.metrics import CONTENT_TYPE, Metrics
from dishstream.settings import Settings
from dishstream_workers.runtime.metered import MeteredWorker

_logger = structlog.get_logger()


class ProbeResponse(NamedTuple):
    status: HTTPStatus
    body: bytes
    content_type: str


def check_readiness(worker: MeteredWorker) -> ProbeResponse:
    if not worker.loaded:
        return _build_response(HTTPStatus.SERVICE_UNAVAILABLE, "loading", "no model is loaded")
    if not worker.joined:
        return _build_response(HTTPStatus.SERVICE_UNAVAILABLE, "joining", "the consumer group is not joined")
    return _build_response(HTTPStatus.OK, "ready", "a model is loaded and the consumer group is joined")


def check_liveness(worker: MeteredWorker) -> ProbeResponse:
    if worker.stalled:
        return _build_response(
            HTTPStatus.SERVICE_UNAVAILABLE, "stalled", "the worker has lag and makes no progress"
        )
    return _build_response(HTTPStatus.OK, "live", "the worker makes progress or has no lag")


def scrape_metrics(settings: Settings, metrics: Metrics, authorization: str) -> ProbeResponse:
    """Metrics expose source and class names, so a non-loopback `settings.host` requires the token."""
    if not is_loopback(settings.host) and not _has_valid_token(settings, authorization):
        return _build_response(
            HTTPStatus.UNAUTHORIZED, "unauthorized", "set DISHSTREAM_TOKEN and send it as a bearer token"
        )
    return ProbeResponse(HTTPStatus.OK, metrics.render(), CONTENT_TYPE)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _build_response(status: HTTPStatus, state: str, detail: str) -> ProbeResponse:
    return ProbeResponse(status, orjson.dumps({"state": state, "detail": detail}), "application/json")


def _has_valid_token(settings: Settings, authorization: str) -> bool:
    scheme, _, provided_token = authorization.partition(" ")
    token = settings.token.get_secret_value().strip() if settings.token else ""
    if not token or scheme.lower() != "bearer":
        return False
    return hmac.compare_digest(
        provided_token.strip().encode(errors="replace"), token.encode(errors="replace")
    )


class ProbeServer(ThreadingTCPServer):
    """Serves on `settings.host` from construction until `close`. A `port` of 0 selects a free port."""

    allow_reuse_address = True
    daemon_threads = True

    def __init__(self, settings: Settings, port: int, metrics: Metrics, worker: MeteredWorker) -> None:
        self._settings, self._metrics, self._worker = settings, metrics, worker
        self.address_family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
        try:
            super().__init__((settings.host, port), _ProbeHandler)
        except OSError as error:
            raise DishstreamError(
                f"cannot listen on {settings.host}:{port} ({error.strerror}); "
                "change DISHSTREAM_PORT or DISHSTREAM_HOST"
            ) from None
        self.port: int = self.socket.getsockname()[1]
        threading.Thread(target=self.serve_forever, args=(0.1,), name="probes", daemon=True).start()

    def route_request(self, path: str, authorization: str) -> ProbeResponse:
        match path.partition("?")[0]:
            case "/metrics":
                return scrape_metrics(self._settings, self._metrics, authorization)
            case "/health/ready":
                return check_readiness(self._worker)
            case "/health/live":
                return check_liveness(self._worker)
        return _build_response(
            HTTPStatus.NOT_FOUND, "not_found", "try /metrics, /health/ready or /health/live"
        )

    def handle_error(self, request: Any, client_address: Any) -> None:
        _logger.debug("probe request failed", exc_info=True)

    def close(self) -> None:
        self.shutdown()
        self.server_close()


class _ProbeHandler(BaseHTTPRequestHandler):
    server: ProbeServer
    timeout = 10

    def do_GET(self) -> None:
        response = self.server.route_request(self.path, self.headers.get("Authorization", ""))
        self.send_response(response.status)
        self.send_header("Content-Type", response.content_type)
        self.send_header("Content-Length", str(len(response.body)))
        self.end_headers()
        self.wfile.write(response.body)

    def log_message(self, format: str, *args: Any) -> None:
        """Disable the access log, because probes arrive every few seconds."""

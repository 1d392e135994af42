"""Health checks and metrics, aggregated over the API and the other workers of `dishstream up`."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable, Mapping
from typing import NamedTuple

import aiohttp
import orjson
from aiohttp import web
from prometheus_client import Metric, generate_latest
from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.registry import Collector
from pydantic import BaseModel, Field

from dishstream.events.topics import Role
from dishstream.monitoring.metrics import CONTENT_TYPE, Metrics
from dishstream.settings import Settings
from dishstream_workers.api.http.access import AccessLevel
from dishstream_workers.api.http.responses import JSON, create_json_response
from dishstream_workers.api.http.route import Route
from dishstream_workers.runtime import probes
from dishstream_workers.runtime.metered import MeteredWorker

_PEER_TIMEOUT_SECONDS = 3
_STARTUP_TIMEOUT_SECONDS = 300


class Health(BaseModel):
    ok: bool
    roles: dict[Role, str] = Field(description="Each role's state, such as `ready` or `stalled`.")


class _ProbeResult(NamedTuple):
    ok: bool
    body: bytes

    @property
    def state(self) -> str:
        return str(orjson.loads(self.body)["state"])


_STARTING = _ProbeResult(False, b'{"state": "starting"}')
_UNREACHABLE = _ProbeResult(False, b'{"state": "unreachable"}')


class HealthRoutes:
    def __init__(
        self, settings: Settings, metrics: Metrics, local_worker: MeteredWorker, peers: Mapping[Role, str]
    ) -> None:
        self._metrics = metrics
        self._local_worker = local_worker
        self._peers = peers
        self._headers = (
            {"Authorization": f"Bearer {settings.token.get_secret_value()}"} if settings.token else {}
        )
        self._started_roles: set[Role] = set()
        self._startup_deadline = time.monotonic() + _STARTUP_TIMEOUT_SECONDS

    def get_routes(self) -> list[Route]:
        return [
            Route(
                "GET",
                "/health/ready",
                self.get_readiness,
                operation_id="ready",
                access_level=AccessLevel.PUBLIC,
                response_types={JSON: Health},
            ),
            Route(
                "GET",
                "/health/live",
                self.get_liveness,
                operation_id="live",
                access_level=AccessLevel.PUBLIC,
                response_types={JSON: Health},
            ),
            Route(
                "GET",
                "/metrics",
                self.get_metrics,
                operation_id="metrics",
                access_level=AccessLevel.CLIENT,
                response_types={"text/plain": str},
            ),
        ]

    async def open_client_session(self, app: web.Application) -> AsyncIterator[None]:
        timeout = aiohttp.ClientTimeout(total=_PEER_TIMEOUT_SECONDS)
        async with aiohttp.ClientSession(timeout=timeout, headers=self._headers) as self._session:
            yield

    async def get_readiness(self, request: web.Request) -> web.Response:
        """Check that each role but vision has loaded a model and joined its consumer group; 503 if not."""
        return _create_health_response(await self._probe_readiness(), exempt_roles=[Role.VISION])

    async def get_liveness(self, request: web.Request) -> web.Response:
        """Check that each role with pending records makes progress; 503 if not."""
        results = await self._probe_liveness()
        exempt_roles = [role for role, result in results.items() if result is _STARTING]
        # A restart cannot fix missing weights, and would interrupt the text workers.
        is_stalled = Role.VISION in results and results[Role.VISION].state == "stalled"
        if is_stalled and (await self._query_peer(Role.VISION, "/health/ready")).state == "loading":
            exempt_roles.append(Role.VISION)
        return _create_health_response(results, exempt_roles)

    async def get_unhealthy_states(self) -> dict[Role, str]:
        checks = await asyncio.gather(self._probe_liveness(), self._probe_readiness())
        return {role: result.state for results in checks for role, result in results.items() if not result.ok}

    async def get_metrics(self, request: web.Request) -> web.Response:
        """Get Prometheus metrics. Every series has a `role` label."""
        results = await self._query_peers("/metrics")
        expositions = [result.body.decode() for result in results.values() if result.ok]
        body = await asyncio.to_thread(lambda: generate_latest(_MergedCollector(self._metrics, expositions)))
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE})

    async def _probe_readiness(self) -> dict[Role, _ProbeResult]:
        local_result = _convert_probe_response(probes.check_readiness(self._local_worker))
        return {Role.API: local_result, **await self._query_peers("/health/ready")}

    async def _probe_liveness(self) -> dict[Role, _ProbeResult]:
        local_result = _convert_probe_response(probes.check_liveness(self._local_worker))
        return {Role.API: local_result, **await self._query_peers("/health/live")}

    async def _query_peers(self, path: str) -> dict[Role, _ProbeResult]:
        results = await asyncio.gather(*(self._query_peer(role, path) for role in self._peers))
        return dict(zip(self._peers, results, strict=True))

    async def _query_peer(self, role: Role, path: str) -> _ProbeResult:
        try:
            async with self._session.get(self._peers[role].rstrip("/") + path) as response:
                self._started_roles.add(role)
                return _ProbeResult(response.ok, await response.read())
        except aiohttp.ClientError, TimeoutError:
            is_starting = role not in self._started_roles and time.monotonic() <= self._startup_deadline
            return _STARTING if is_starting else _UNREACHABLE


class _MergedCollector(Collector):
    """Merges the roles' samples by family, because the exposition format allows each name only once."""

    def __init__(self, local_metrics: Metrics, expositions: Iterable[str]) -> None:
        self._families = {family.name: family for family in local_metrics.registry.collect()}
        for exposition in expositions:
            for family in text_string_to_metric_families(exposition):
                if (existing := self._families.setdefault(family.name, family)) is not family:
                    existing.samples += family.samples

    def collect(self) -> Iterable[Metric]:
        return self._families.values()


def _convert_probe_response(response: probes.ProbeResponse) -> _ProbeResult:
    return _ProbeResult(response.status.value == 200, response.body)


def _create_health_response(
    results: Mapping[Role, _ProbeResult], exempt_roles: Iterable[Role]
) -> web.Response:
    is_healthy = {role for role, result in results.items() if not result.ok} <= set(exempt_roles)
    states = {role: result.state for role, result in results.items()}
    return create_json_response(Health(ok=is_healthy, roles=states), 200 if is_healthy else 503)

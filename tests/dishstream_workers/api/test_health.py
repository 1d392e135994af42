import socket
from contextlib import ExitStack, closing
from types import SimpleNamespace

import pytest
from prometheus_client.parser import text_string_to_metric_families

from dishstream.events.topics import Role
from dishstream.monitoring.metrics import Metrics
from dishstream_workers.runtime.probes import ProbeServer
from harness.polling import wait_until
from tests.support.api import run_api


@pytest.fixture
def api_with_peers(embedded):
    """The API, fake workers whose states the test sets, and their real probe servers."""
    workers = {
        role: SimpleNamespace(loaded=True, joined=True, stalled=False) for role in Role if role != Role.API
    }
    with ExitStack() as stack:
        probes = {
            role: stack.enter_context(closing(ProbeServer(embedded.settings, 0, Metrics(role), worker)))
            for role, worker in workers.items()
        }
        peers = {role: f"http://127.0.0.1:{probe.port}" for role, probe in probes.items()}
        yield stack.enter_context(run_api(embedded.settings, peers)), workers, probes


def get_health_statuses(api):
    return api.get("/health/ready").status, api.get("/health/live").status


def test_metrics_include_every_role_without_duplicate_families(api_with_peers):
    api, _, _ = api_with_peers
    api.post("/v1/predict", {"item_name": "Dal"})
    api.get("/unknown/path")
    text = api.get("/metrics").data.decode()
    samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
    type_lines = [line for line in text.splitlines() if line.startswith("# TYPE")]
    assert len(type_lines) == len(set(type_lines))
    assert {sample.labels["role"] for sample in samples} == set(Role)
    assert {sample.labels.get("route") for sample in samples} == {
        None,
        "/health/ready",
        "/v1/predict",
        "other",
    }


def test_unhealthy_peer_fails_aggregate_health(api_with_peers):
    api, workers, probes = api_with_peers
    assert get_health_statuses(api) == (200, 200)
    workers[Role.TEXT].loaded = False
    assert get_health_statuses(api) == (503, 200)
    workers[Role.TEXT].loaded, workers[Role.LEARNER].stalled = True, True
    assert get_health_statuses(api) == (200, 503)
    probes[Role.LEARNER].close()
    assert get_health_statuses(api) == (503, 503)
    assert api.get("/health/live").json()["roles"][Role.LEARNER] == "unreachable"
    assert api.get("/v1/status").json()["troubles"] == {Role.LEARNER: "unreachable"}
    assert api.get("/metrics").status == 200


def test_vision_worker_fails_liveness_only_when_stalled_after_loading(api_with_peers):
    api, workers, _ = api_with_peers
    workers[Role.VISION].loaded, workers[Role.VISION].stalled = False, True
    assert get_health_statuses(api) == (200, 200)
    assert api.get("/health/ready").json()["roles"][Role.VISION] == "loading"
    workers[Role.VISION].loaded = True
    assert get_health_statuses(api) == (200, 503)


def test_starting_peer_is_live_but_not_ready(embedded):
    with ExitStack() as stack:
        bound_socket = stack.enter_context(socket.socket())
        bound_socket.bind(("127.0.0.1", 0))
        peers = {Role.TEXT: f"http://127.0.0.1:{bound_socket.getsockname()[1]}"}
        api = stack.enter_context(run_api(embedded.settings, peers, "/health/live"))
        wait_until(lambda: api.get("/health/ready").json()["roles"] == {"api": "ready", "text": "starting"})
        assert get_health_statuses(api) == (503, 200)

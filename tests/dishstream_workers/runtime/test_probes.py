from contextlib import closing
from types import SimpleNamespace

import pytest
import urllib3

from dishstream.errors import DishstreamError
from dishstream.events.topics import Role
from dishstream.monitoring.metrics import Metrics
from dishstream.settings import Settings
from dishstream_workers.runtime.probes import ProbeServer, scrape_metrics


@pytest.fixture
def worker():
    return SimpleNamespace(loaded=False, joined=False, stalled=False)


@pytest.fixture
def probes(worker):
    with closing(ProbeServer(Settings(host="127.0.0.1"), 0, Metrics(Role.TEXT), worker)) as probes:
        yield probes


def request_path(probes, path):
    return urllib3.request("GET", f"http://127.0.0.1:{probes.port}{path}", retries=False)


def get_probe_state(probes, path):
    response = request_path(probes, path)
    return response.status, response.json()["state"]


def test_readiness_requires_model_and_group_membership(probes, worker):
    assert get_probe_state(probes, "/health/ready") == (503, "loading")
    worker.loaded = True
    assert get_probe_state(probes, "/health/ready") == (503, "joining")
    worker.joined = True
    assert get_probe_state(probes, "/health/ready") == (200, "ready")


def test_liveness_fails_only_when_stalled(probes, worker):
    assert get_probe_state(probes, "/health/live") == (200, "live")
    worker.stalled = True
    assert get_probe_state(probes, "/health/live") == (503, "stalled")


def test_metrics_are_served_and_unknown_path_returns_404(probes):
    assert b'dishstream_ready{role="text"} 0' in request_path(probes, "/metrics?x=1").data
    assert get_probe_state(probes, "/other") == (404, "not_found")


@pytest.mark.parametrize(
    ("token", "header", "status"),
    [
        ("secret", "Bearer secret", 200),
        ("secret\n", "bearer secret", 200),
        ("secret", "Bearer sécret", 401),
        ("secret", "Basic secret", 401),
        ("secret", "", 401),
        (None, "Bearer ", 401),
        (" ", "Bearer ", 401),
    ],
)
def test_metrics_require_token_on_non_loopback_host(token, header, status):
    assert scrape_metrics(Settings(host="0.0.0.0", token=token), Metrics(Role.TEXT), header).status == status


def test_port_in_use_error_names_the_setting(probes, worker):
    with pytest.raises(DishstreamError, match="DISHSTREAM_PORT"):
        ProbeServer(Settings(host="127.0.0.1"), probes.port, Metrics(Role.TEXT), worker)

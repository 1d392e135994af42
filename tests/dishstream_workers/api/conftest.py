import pytest

from tests.support.api import run_api


@pytest.fixture
def api(embedded):
    with run_api(embedded.settings) as client:
        yield client


@pytest.fixture
def backend_api(deployment):
    """The API on each backend: embedded, and Kafka with Redis."""
    with run_api(deployment.settings) as client:
        yield client

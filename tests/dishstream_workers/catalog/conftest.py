import pytest

from tests.support.catalog import CatalogClient


@pytest.fixture
def client(embedded):
    with CatalogClient(embedded.settings) as client:
        yield client

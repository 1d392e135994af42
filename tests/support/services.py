"""Fixtures for real services. They reuse those of `scripts/services up`, or else start private ones."""

from contextlib import ExitStack, contextmanager

import pytest

from harness.deployment import Deployment, delete_catalog_schema, delete_cluster_data
from harness.programs import ProgramNotFoundError, require_program
from harness.servers import SERVICES_DIRECTORY, Kafka, Postgres, Prometheus, Redis


@contextmanager
def skip_if_program_missing():
    try:
        yield
    except ProgramNotFoundError as error:
        pytest.skip(str(error))


def _reuse_or_start_server(server_class, name, tmp_path_factory):
    shared_server = server_class(SERVICES_DIRECTORY / name)
    if shared_server.is_running():
        yield shared_server.start()
    else:
        with skip_if_program_missing(), server_class(tmp_path_factory.mktemp(name)) as private_server:
            yield private_server


@pytest.fixture(scope="session")
def kafka(tmp_path_factory):
    """Shared between tests: never stop it."""
    yield from _reuse_or_start_server(Kafka, "kafka", tmp_path_factory)


@pytest.fixture(scope="session")
def redis(tmp_path_factory):
    """Shared between tests: never stop or flush it."""
    yield from _reuse_or_start_server(Redis, "redis", tmp_path_factory)


@pytest.fixture(scope="session")
def postgres(tmp_path_factory):
    """Shared between tests: never stop it."""
    yield from _reuse_or_start_server(Postgres, "postgres", tmp_path_factory)


@pytest.fixture(scope="session")
def promtool():
    with skip_if_program_missing():
        return require_program("promtool")


@contextmanager
def open_server_factory(tmp_path_factory):
    with ExitStack() as servers:

        def start(server_class, *arguments, **options):
            with skip_if_program_missing():
                directory = tmp_path_factory.mktemp(server_class.__name__.lower())
                return servers.enter_context(server_class(directory, *arguments, **options))

        yield start


@pytest.fixture
def start_server(tmp_path_factory):
    """`start_server(Kafka)` returns a private server, which the test may kill and restart."""
    with open_server_factory(tmp_path_factory) as start:
        yield start


@pytest.fixture
def start_prometheus(start_server):
    """`start_prometheus(config_text)` returns a private Prometheus server."""
    return lambda config: start_server(Prometheus, config)


@pytest.fixture
def embedded(tmp_path):
    return Deployment.create(tmp_path / "home")


@pytest.fixture
def cluster(tmp_path, kafka, redis):
    deployment = Deployment.create(tmp_path / "home", kafka, redis)
    yield deployment
    delete_cluster_data(deployment.settings)


@pytest.fixture(params=["sqlite", "postgres"])
def catalog_deployment(request, tmp_path):
    """An embedded log, with the catalog in each database."""
    postgres = request.getfixturevalue("postgres") if request.param == "postgres" else None
    deployment = Deployment.create(tmp_path / "catalog-home", postgres=postgres)
    yield deployment
    if postgres:
        delete_catalog_schema(deployment.settings)


@pytest.fixture(params=["embedded", "cluster"])
def deployment(request):
    return request.getfixturevalue(request.param)

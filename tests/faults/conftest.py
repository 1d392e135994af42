from contextlib import ExitStack

import pytest

from dishstream.events.topics import Role
from harness.deployment import Deployment, delete_cluster_data
from harness.fleet import SHORT_INTERVAL_SETTINGS, Fleet
from harness.servers import Redis


@pytest.fixture
def start_fleet(tmp_path, start_server):
    """`start_fleet(kafka, redis, **settings)` starts a text worker and a learner.

    Without servers, the deployment is embedded.
    """
    # Depending on `start_server` makes private servers stop after the fleet.
    with ExitStack() as stack:

        def start(*servers, roles=(Role.TEXT, Role.LEARNER), home=tmp_path / "home", **settings):
            deployment = Deployment.create(home, *servers, **SHORT_INTERVAL_SETTINGS | settings)
            if servers:
                stack.callback(delete_cluster_data, deployment.settings)
            fleet = stack.enter_context(Fleet(deployment))
            for role in roles:
                fleet.start_worker(role)
            return fleet

        yield start


@pytest.fixture
def private_redis(start_server):
    return start_server(Redis)


@pytest.fixture(params=["embedded", "cluster"])
def servers(request):
    return [request.getfixturevalue(name) for name in ("kafka", "redis") if request.param == "cluster"]

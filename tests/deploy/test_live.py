"""Runs the commands and settings of docker-compose.yml against real servers."""

import json
import math
import os
import subprocess
from contextlib import ExitStack, closing
from dataclasses import dataclass

import pytest
import urllib3

from deploy.grafana.dashboard import DASHBOARD_PATH
from dishstream.deployment import open_log
from dishstream.events.topics import Topic
from harness.commands import read_topic
from harness.deployment import Deployment, delete_cluster_data
from harness.dishes import generate_mislabelled_feed
from harness.polling import wait_until
from harness.servers import HOST, Postgres, Redis, find_free_port
from harness.traffic import encode_messages
from tests.support import compose
from tests.support.services import open_server_factory

pytestmark = pytest.mark.timeout(600)
REPLICAS = {"text": 2, "vision": 1, "learner": 1, "catalog": 1, "api": 1}
AUTH_HEADERS = {"Authorization": f"Bearer {compose.SECRETS['DISHSTREAM_TOKEN']}"}
# The image keeps these on a volume. Here they stay at their defaults, which other tests have warmed.
CACHE_VARIABLES = ("DISHSTREAM_CACHE", "HF_HOME", "NUMBA_CACHE_DIR")
PANELS = [panel for panel in json.loads(DASHBOARD_PATH.read_text())["panels"] if panel["type"] != "row"]


@dataclass
class Worker:
    role: str
    env: dict
    process: subprocess.Popen
    log: os.PathLike

    @property
    def address(self):
        return f"{HOST}:{self.env['DISHSTREAM_PORT']}"

    def is_healthy(self):
        assert self.process.poll() is None, self.log.read_text()
        return (
            subprocess.run(compose.get_health_check_command(), env=self.env, capture_output=True).returncode
            == 0
        )


@dataclass
class Stack:
    deployment: Deployment
    workers: list[Worker]
    prometheus: str

    def query_values(self, expression):
        """Return the finite values of a Grafana panel query."""
        fields = {"query": expression.replace("$__rate_interval", "10m")}
        body = urllib3.request("GET", f"{self.prometheus}/api/v1/query", fields=fields).json()
        assert body["status"] == "success", body
        values = [float(series["value"][1]) for series in body["data"]["result"]]
        return [value for value in values if math.isfinite(value)]

    def wait_for_query(self, expression, timeout=120):
        """Raise `TimeoutError` unless the PromQL filter `expression` matches a series within `timeout`."""
        wait_until(lambda: self.query_values(expression), timeout=timeout, interval=0.5)

    def publish_dishes(self, dishes):
        [api] = [worker for worker in self.workers if worker.role == "api"]
        response = urllib3.request(
            "POST", f"http://{api.address}/v1/dishes", json=dishes, headers=AUTH_HEADERS
        )
        assert response.status == 202, response.data


def make_menu(source, styles, count):
    type_by_ingredient = {"potato": "veg", "chicken": "non_veg", "spinach": "veg", "lamb": "non_veg"}
    names = [
        (ingredient, style)
        for _ in range(count)
        for style in styles.split()
        for ingredient in type_by_ingredient
    ][:count]
    return [
        {
            "id": f"{source}-{n}",
            "item_name": f"{ingredient} {style}",
            "source": source,
            "type": type_by_ingredient[ingredient],
        }
        for n, (ingredient, style) in enumerate(names)
    ]


@pytest.fixture(scope="module")
def stack(kafka, tmp_path_factory):
    services, directory = compose.load_services(), tmp_path_factory.mktemp("compose")
    with open_server_factory(tmp_path_factory) as start, ExitStack() as cleanup:
        redis = start(Redis, services["redis"]["command"][1:])
        deployment = Deployment.create(
            directory / "home", kafka, redis, start(Postgres), photo_store=str(directory / "photos")
        )
        cleanup.callback(delete_cluster_data, deployment.settings)
        image_env = {
            name: value for name, value in compose.get_image_env().items() if name not in CACHE_VARIABLES
        }
        workers = []
        for role in (role for role, count in REPLICAS.items() for _ in range(count)):
            local_env = deployment.variables | {"DISHSTREAM_PORT": str(find_free_port())}
            env = deployment.env | image_env | services[role]["environment"] | local_env
            log = directory / f"{role}-{len(workers)}.log"
            workers.append(
                Worker(role, env, cleanup.enter_context(compose.run_service(services[role], env, log)), log)
            )
        for worker in workers:
            try:
                wait_until(worker.is_healthy, timeout=400, interval=0.5)
            except TimeoutError as error:
                error.add_note(worker.log.read_text())
                raise
        targets = {role: [worker.address for worker in workers if worker.role == role] for role in REPLICAS}
        stack = Stack(
            deployment, workers, start(compose.ComposePrometheus, services["prometheus"], targets).url
        )
        stack.wait_for_query(f"sum(up) == {len(workers)}")
        yield stack


@pytest.fixture(scope="module")
def stack_with_traffic(stack):
    """The stack after a first source, an invalid record, a second source, a mislabelled feed and an audit."""
    stack.publish_dishes(make_menu("delhi", "masala korma tikka vindaloo jalfrezi madras", 1_200))
    stack.wait_for_query('min(dishstream_serving_version{role="text"}) > 0')
    with closing(open_log(stack.deployment.settings)) as log:
        log.append(Topic.DISHES, [(b"broken", b"{", ())])
    stack.publish_dishes(make_menu("seoul", "kimchi bokkeum jjigae doenjang gochujang", 400))
    stack.wait_for_query('sum(dishstream_records_in_total{role="learner"}) >= 1600')
    stack.publish_dishes(generate_mislabelled_feed(200))
    stack.publish_dishes(
        [{"id": f"dal-{n}", "item_name": "Dal", "ingredients": ["lentils"]} for n in range(300)]
    )
    with closing(open_log(stack.deployment.settings)) as log:
        audit, *_ = wait_until(
            lambda: [review for _, review in read_topic(log, Topic.REVIEW) if review["reason"] == "audit"]
        )
        stack.wait_for_query('sum(dishstream_reviews_total{reason="audit"}) > 0')
        log.append(Topic.CORRECTIONS, encode_messages([audit["record"] | {"labels": {"type": "veg"}}]))
    return stack


def test_every_replica_is_scraped_and_text_workers_share_load(stack_with_traffic):
    stack_with_traffic.wait_for_query(f"sum(dishstream_ready) == {sum(REPLICAS.values())}")
    predictions = 'dishstream_records_out_total{topic="predictions", role="text"}'
    stack_with_traffic.wait_for_query(f"sum({predictions}) >= 1600")
    assert len(stack_with_traffic.query_values(f"{predictions} > 0")) == REPLICAS["text"]
    stack_with_traffic.wait_for_query("max(dishstream_lag_records) == 0")


def test_every_panel_query_has_result(stack_with_traffic):
    def find_empty_queries():
        # The null rate is a ratio of rates, which has a value only while dishes arrive.
        stack_with_traffic.publish_dishes([{"id": "unknown", "item_name": "Zorvim", "source": "delhi"}])
        return [
            (panel["title"], target["expr"])
            for panel in PANELS
            for target in panel["targets"]
            if not stack_with_traffic.query_values(target["expr"])
        ]

    try:
        wait_until(lambda: not find_empty_queries(), timeout=30, interval=0.5)
    except TimeoutError:
        pytest.fail(f"queries with no result after 30 s: {find_empty_queries()}")


@pytest.mark.parametrize("alert", ["DishstreamDrift", "DishstreamDeadLetters", "DishstreamQuarantine"])
def test_alert_fires_from_real_traffic(stack_with_traffic, alert):
    stack_with_traffic.wait_for_query(f'ALERTS{{alertname="{alert}", alertstate="firing"}}', timeout=30)


def test_metrics_require_token(stack):
    assert {
        urllib3.request("GET", f"http://{worker.address}/metrics").status for worker in stack.workers
    } == {401}


def test_logs_are_json_lines_without_secrets(stack_with_traffic):
    for worker in stack_with_traffic.workers:
        text = worker.log.read_text()
        assert text and all("event" in json.loads(line) for line in text.splitlines()), text
        assert not any(secret in text for secret in compose.SECRETS.values())

"""A cluster of three brokers loses its active controller while dishes flow."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

import pytest
from confluent_kafka.admin import AdminClient

from dishstream.events.topics import Role, Topic
from dishstream.log.base import get_end_offsets
from harness.deployment import Deployment
from harness.fleet import Fleet
from harness.servers import Kafka
from harness.traffic import AuditResult, TrafficGenerator, audit_deployment
from tests.support.services import skip_if_program_missing

REPLICATION_CONFIG = {
    "default.replication.factor": 3,
    "min.insync.replicas": 2,
    "offsets.topic.num.partitions": 3,
    "offsets.topic.replication.factor": 3,
    # On a slow machine a healthy broker may be fenced, and then regains its partitions.
    "broker.session.timeout.ms": 9_000,
    "leader.imbalance.check.interval.seconds": 1,
}


@pytest.fixture
def brokers(tmp_path):
    brokers = Kafka.create_quorum(tmp_path / "kafka", 3, REPLICATION_CONFIG)
    with ExitStack() as stack:
        with skip_if_program_missing():
            for broker in brokers:
                stack.callback(broker.kill)
                broker.launch()
        yield [broker.start() for broker in brokers]


def list_leader_ids(settings, topic):
    name = f"{settings.prefix}.{topic}"
    metadata = AdminClient({"bootstrap.servers": settings.kafka, "log_level": 0}).list_topics(name)
    return [partition.leader for partition in metadata.topics[name].partitions.values()]


@contextmanager
def publish_continuously(traffic):
    stop = threading.Event()

    def publish():
        while not stop.wait(0.05):
            traffic.publish(50)

    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(publish)
        try:
            yield
        finally:
            stop.set()
        future.result()


def test_loss_of_controller_and_partition_leader_loses_nothing(tmp_path, brokers, private_redis):
    cluster = SimpleNamespace(address=",".join(broker.address for broker in brokers))
    # With one partition per broker, the controller also leads a partition of each topic.
    deployment = Deployment.create(tmp_path / "home", cluster, private_redis, partitions=3)
    with Fleet(deployment, timeout=240) as fleet:
        for role in (Role.TEXT, Role.LEARNER):
            fleet.start_worker(role)
        traffic = TrafficGenerator(fleet, labelled_fraction=0.1)
        traffic.publish(500)
        fleet.wait_until(lambda: any(get_end_offsets(fleet.log, Topic.PREDICTIONS).values()))
        controller = fleet.wait_until(lambda: next(filter(Kafka.is_active_controller, brokers), None))
        fleet.wait_until(lambda: controller.node_id in list_leader_ids(fleet.settings, Topic.DISHES))

        with publish_continuously(traffic):
            fleet.wait_until(lambda: traffic.sent_count >= 1_500)
            controller.kill()
            target_count = traffic.sent_count + 1_000
            fleet.wait_until(lambda: traffic.sent_count >= target_count)
        assert audit_deployment(fleet, traffic) == AuditResult()
        fleet.wait_until(lambda: any(map(Kafka.is_active_controller, brokers)))

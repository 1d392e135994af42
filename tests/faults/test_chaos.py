"""Injects every fault once under load. `scripts/chaos` runs the long version."""

import random

import pytest

from dishstream.events.topics import Role
from harness.faults import FaultInjector
from harness.servers import Kafka, Redis
from harness.traffic import AuditResult, TrafficGenerator, audit_deployment


@pytest.mark.parametrize("server_classes", [(), (Kafka, Redis)], ids=["embedded", "cluster"])
def test_faults_lose_no_record_and_leave_model_unchanged(start_fleet, start_server, server_classes):
    servers = [start_server(server_class) for server_class in server_classes]
    fleet = start_fleet(*servers, roles=(Role.TEXT, Role.LEARNER, Role.CATALOG), batch_size=100)
    injector = FaultInjector(fleet, traffic := TrafficGenerator(fleet), *servers)
    for fault in random.Random(0).sample(list(injector.faults), len(injector.faults)):
        print(fault)
        injector.inject_fault(fault, event_count=1_500)
    assert audit_deployment(fleet, traffic) == AuditResult()

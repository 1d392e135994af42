"""Fault injection into a fleet under load. After each fault, all workers are running again."""

import random
import resource
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial

from confluent_kafka.admin import AdminClient, AlterConfigOpType, ConfigEntry, ConfigResource
from redis import Redis as RedisClient

from dishstream.events.examples import Rebuild
from dishstream.events.topics import Role, Topic
from dishstream.log.base import get_end_offsets
from dishstream.operations.versions import append_control
from harness.registry_faults import CRASH_STEPS, install_crash_hook


class FaultInjector:
    """`kafka` and `redis` must be private servers, which it kills and flushes, or None when embedded."""

    def __init__(self, fleet, traffic, kafka=None, redis=None, seed=0):
        self._fleet, self._traffic, self._kafka, self._redis = fleet, traffic, kafka, redis
        self._rng = random.Random(seed)
        self.faults = self._build_common_faults() | (
            self._build_cluster_faults() if kafka else self._build_embedded_faults()
        )

    def inject_fault(self, name, event_count):
        """Publish `event_count` events, and inject the fault `name` soon after the first prediction."""
        fleet = self._fleet
        fleet.wait_until_ready()
        initial_offsets = fleet.wait_until(lambda: get_end_offsets(fleet.log, Topic.PREDICTIONS))
        fault_finished = threading.Event()

        def publish_events():
            """Publish two thirds at once, a low rate during the fault, and then the remainder."""
            target_count = self._traffic.sent_count + event_count
            self._traffic.publish(event_count * 2 // 3)
            while not fault_finished.wait(0.2):
                self._traffic.publish(10)
            self._traffic.publish(target_count - self._traffic.sent_count)

        with ThreadPoolExecutor(1) as pool:
            publish_future = pool.submit(publish_events)
            try:
                fleet.wait_until(lambda: get_end_offsets(fleet.log, Topic.PREDICTIONS) != initial_offsets)
                time.sleep(self._rng.uniform(0, 0.1))
                self.faults[name]()
            finally:
                fault_finished.set()
            publish_future.result()

    def _build_common_faults(self):
        faults = {}
        for role in sorted({process.role for process in self._fleet.processes}):
            faults[f"kill -9 {role}"] = partial(self._replace_worker, role, self._fleet.kill_worker)
            faults[f"SIGTERM {role}"] = partial(self._replace_worker, role, self._fleet.stop_worker)
        for step in CRASH_STEPS:
            faults[f"kill -9 {step} a checkpoint"] = partial(self._crash_learner_at, "checkpoints", step)
            faults[f"kill -9 {step} a version's write"] = partial(self._crash_learner_at, "versions", step)
        return faults | {
            "a text worker joins and one leaves": self._rotate_text_worker,
            "rebuild": self._request_rebuild,
        }

    def _build_embedded_faults(self):
        return {"file writes fail": self._fail_file_writes}

    def _build_cluster_faults(self):
        return {
            "broker restart": lambda: self._restart_server(self._kafka),
            "Redis restart": lambda: self._restart_server(self._redis),
            "Redis flushed": lambda: flush_redis(self._redis),
            "failed delivery": self._reject_deliveries,
            "suspended text worker": partial(self._suspend_worker, Role.TEXT, "joined the group"),
            "suspended learner": partial(self._suspend_worker, Role.LEARNER, '"learning"'),
        }

    def _replace_worker(self, role, terminate):
        terminate(self._fleet.get_oldest_worker(role))
        self._fleet.start_worker(role)

    def _crash_learner_at(self, table, step):
        fleet = self._fleet
        fleet.stop_worker(fleet.get_oldest_worker(Role.LEARNER))
        learner = fleet.run_until_exit(Role.LEARNER, before_start=partial(install_crash_hook, table, step))
        assert learner.exit_code == -signal.SIGKILL, learner.format_exit_report()
        fleet.start_worker(Role.LEARNER)

    def _rotate_text_worker(self):
        new_worker = self._fleet.start_worker(Role.TEXT)
        self._fleet.wait_until(
            lambda: (
                new_worker.count_log_matches("joined the group")
                or new_worker.count_log_matches("waiting for the process")
            )
        )
        self._fleet.stop_worker(self._fleet.get_oldest_worker(Role.TEXT))

    def _request_rebuild(self):
        """Does not wait for the rebuild, so that the next fault interrupts it."""
        append_control(self._fleet.log, Rebuild())

    def _restart_server(self, server):
        server.kill()
        server.start()

    def _fail_file_writes(self):
        with block_file_writes(self._fleet.processes):
            self._wait_for_text_worker_outage()

    def _reject_deliveries(self):
        topic = self._rng.choice([Topic.PREDICTIONS, Topic.EXAMPLES])
        with _reject_records(self._fleet.settings, topic):
            self._wait_for_text_worker_outage()

    def _wait_for_text_worker_outage(self):
        worker = self._fleet.get_oldest_worker(Role.TEXT)
        worker.stderr_lines.clear()
        deadline = time.monotonic() + 10
        # The worker logs each cause only once, so the message may never appear.
        self._fleet.wait_until(
            lambda: worker.count_log_matches("waiting for the log") or time.monotonic() > deadline
        )

    def _suspend_worker(self, role, takeover_message):
        fleet = self._fleet
        suspended = fleet.get_oldest_worker(role)
        suspended.send_signal(signal.SIGSTOP)
        successor = fleet.start_worker(role)
        fleet.wait_until(lambda: successor.count_log_matches(takeover_message))
        join_count = suspended.count_log_matches("joined the group")
        suspended.send_signal(signal.SIGCONT)
        fleet.wait_until(lambda: suspended.count_log_matches("joined the group") > join_count)
        fleet.stop_worker(suspended)


def flush_redis(redis):
    with closing(RedisClient.from_url(redis.url)) as client:
        client.flushall()


@contextmanager
def block_file_writes(processes):
    """Simulate a full disk by setting RLIMIT_FSIZE to 0 for `processes`."""

    def set_file_size_limit(size):
        for process in processes:
            resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    set_file_size_limit(0)
    try:
        yield
    finally:
        set_file_size_limit(resource.RLIM_INFINITY)


@contextmanager
def _reject_records(settings, topic):
    """Make the broker reject every record of `topic` that was created more than 0 ms before it arrived."""
    admin = AdminClient({"bootstrap.servers": settings.kafka, "log_level": 0})

    def configure_timestamps(timestamp_type, max_age_ms):
        config = {
            "message.timestamp.type": timestamp_type,
            "message.timestamp.before.max.ms": str(max_age_ms),
        }
        entries = [ConfigEntry(*pair, incremental_operation=AlterConfigOpType.SET) for pair in config.items()]
        topic_resource = ConfigResource("topic", f"{settings.prefix}.{topic}", incremental_configs=entries)
        admin.incremental_alter_configs([topic_resource])[topic_resource].result()

    configure_timestamps("CreateTime", 0)
    try:
        yield
    finally:
        configure_timestamps("LogAppendTime", 2**63 - 1)

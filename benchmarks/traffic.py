"""Publishes dishes on a fixed schedule, independent of the workers' speed (open-loop load)."""

import threading
import time
from collections.abc import Sequence

from confluent_kafka import Producer

from benchmarks.deployment import BenchmarkDeployment
from dishstream.events.topics import Message, Topic
from dishstream.log.kafka.topics import get_topic_name

_TICK_SECONDS = 0.01


def publish_at_rate(
    deployment: BenchmarkDeployment,
    dishes: Sequence[Message],
    per_second: float,
    stop: threading.Event | None = None,
) -> list[float]:
    """Publish `dishes` at `per_second` until `stop`. Returns the scheduled Unix time of each dish sent."""
    topic = get_topic_name(deployment.settings, Topic.DISHES)
    producer = Producer({"bootstrap.servers": deployment.settings.kafka, "linger.ms": 2})
    producer.list_topics(topic)
    scheduled_times: list[float] = []
    start_time = tick = time.time()
    while len(scheduled_times) < len(dishes) and not (stop and stop.is_set()):
        tick += _TICK_SECONDS
        time.sleep(max(0, tick - time.time()))
        for key, value, _ in dishes[len(scheduled_times) : int((tick - start_time) * per_second)]:
            producer.produce(topic, value, key)
            scheduled_times.append(tick)
        producer.poll(0)
    producer.flush()
    return scheduled_times

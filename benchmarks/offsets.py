"""Progress from Kafka's offsets: the same measure for dishstream and the peers, and cheap to poll."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import NamedTuple

from confluent_kafka import Consumer, TopicPartition

from benchmarks.deployment import BenchmarkDeployment
from dishstream.events.topics import Topic
from dishstream.log.kafka.topics import get_topic_name


class OffsetMonitor(NamedTuple):
    consumer: Consumer
    partitions: list[TopicPartition]

    def count_written(self) -> int:
        latest = [TopicPartition(partition.topic, partition.partition, -1) for partition in self.partitions]
        return sum(partition.offset for partition in self.consumer.offsets_for_times(latest))

    def count_committed(self) -> int:
        return sum(max(0, partition.offset) for partition in self.consumer.committed(self.partitions))


@contextmanager
def open_offset_monitor(
    deployment: BenchmarkDeployment, topic: Topic, group: str = "offset-monitor"
) -> Iterator[OffsetMonitor]:
    """Monitor the offsets of `topic` and of `group`, without joining the group."""
    options = {"bootstrap.servers": deployment.settings.kafka, "group.id": group, "enable.auto.commit": False}
    partitions = [
        TopicPartition(get_topic_name(deployment.settings, topic), index)
        for index in deployment.log.get_offset_ranges(topic)
    ]
    with closing(Consumer(options)) as consumer:
        yield OffsetMonitor(consumer, partitions)

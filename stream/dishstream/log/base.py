"""The interface that the SQLite and Kafka logs implement, and the worker interface that they call."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from dishstream.events.topics import Batch, Message, Offsets, Partition, Role, Topic


@dataclass
class ProcessResult:
    """The outputs and offset changes of one `Worker.process` call."""

    outgoing: Mapping[Topic, Sequence[Message]] = field(default_factory=dict)
    # The lowest offset that the worker has received and not finished. Commits do not advance past it.
    pending_offsets: Mapping[Partition, int] = field(default_factory=dict)
    # The next offset to read, for a worker that stores its own position.
    seek_offsets: Mapping[Partition, int] = field(default_factory=dict)


class Worker(Protocol):
    """Transforms input records into output messages. All methods are called from one thread."""

    def assign(self, partitions: Sequence[Partition]) -> None:
        """Accept a new assignment. Reading restarts at the committed offsets, so discard pending work."""

    def get_capacity(self) -> int:
        """Return the maximum record count of the next call. At 0, `process` is called with no batches."""

    def process(self, batches: Sequence[Batch]) -> ProcessResult:
        """Process `batches`. Called as soon as records are available, and at least every 50 ms."""


class Reader(Protocol):
    """Reads one topic without a consumer group."""

    offsets: Offsets

    def poll(self, limit: int, timeout: float) -> list[Batch]:
        """Return at most `limit` records and advance `offsets`. Blocks up to `timeout` seconds."""

    def close(self) -> None: ...


class Log(Protocol):
    """A thread-safe record log. Methods raise `ServiceUnavailableError` during an outage."""

    def append(self, topic: Topic, messages: Sequence[Message]) -> Offsets:
        """Write `messages` durably, in order per key. Return the end offset of each written partition."""

    def append_deferred(self, topic: Topic, build_messages: Callable[[], Sequence[Message]]) -> None:
        """Write the result of `build_messages`, which may read the log but must not write to it.

        The embedded log blocks other writers from that call until the write. Kafka cannot.
        """

    def open_reader(self, topic: Topic, offsets: Offsets | None = None) -> Reader:
        """Open a reader at `offsets`. A missing or out-of-range offset starts at the oldest record."""

    def find_corrections(self, key_suffixes: Sequence[bytes]) -> list[Batch]:
        """Return the records of `corrections` whose key ends with one of `key_suffixes`."""

    def get_offset_ranges(self, topic: Topic) -> dict[int, range]:
        """Return the range of retained offsets, by partition."""

    def get_offsets_at(self, topic: Topic, timestamp: int) -> Offsets:
        """Return the first offset at or after `timestamp` (Unix ms) by partition, or the end offset."""

    def get_committed_offsets(self, role: Role, topic: Topic) -> Offsets:
        """Return the committed offsets of `role`, or the oldest offset where it has committed none."""

    def is_running(self, role: Role) -> bool: ...

    def consume(self, role: Role, worker: Worker, stop: threading.Event) -> None:
        """Run `worker` on the input topics of `role` until `stop` is set.

        Input offsets are committed only after the outputs are durable. Outages are retried indefinitely. An
        exception from the worker propagates, and its batch is not committed.
        """

    def close(self) -> None: ...


def get_end_offsets(log: Log, topic: Topic) -> Offsets:
    return {partition: offset_range.stop for partition, offset_range in log.get_offset_ranges(topic).items()}


def compute_partition_lags(
    log: Log, role: Role, topic: Topic, end_offsets: Offsets | None = None
) -> dict[int, int]:
    """Count by partition the uncommitted records of `role` before `end_offsets` (default: the end)."""
    committed = log.get_committed_offsets(role, topic)
    if end_offsets is None:
        end_offsets = get_end_offsets(log, topic)
    return {partition: max(0, end - committed[partition]) for partition, end in end_offsets.items()}


def compute_lag(log: Log, role: Role, topic: Topic, end_offsets: Offsets | None = None) -> int:
    return sum(compute_partition_lags(log, role, topic, end_offsets).values())


def has_reached_offsets(offsets: Offsets, target_offsets: Offsets) -> bool:
    return all(offsets.get(partition, 0) >= end for partition, end in target_offsets.items())


def read_all(log: Log, topic: Topic, offsets: Offsets | None = None) -> Iterator[Batch]:
    """Yield batches from `offsets` up to at least the current end offsets."""
    target_offsets = {
        partition: offset_range.stop
        for partition, offset_range in log.get_offset_ranges(topic).items()
        if offset_range
    }
    reader = log.open_reader(topic, offsets)
    try:
        while not has_reached_offsets(reader.offsets, target_offsets):
            yield from reader.poll(5_000, 0.5)
    finally:
        reader.close()


def scan_corrections(log: Log, key_suffixes: Sequence[bytes]) -> list[Batch]:
    """Implement `Log.find_corrections` for a log that has no index of keys."""
    suffixes = tuple(key_suffixes)
    return [
        batch._replace(records=records)
        for batch in read_all(log, Topic.CORRECTIONS)
        if (records := [record for record in batch.records if (record.key or b"").endswith(suffixes)])
    ]

"""A decorator for any worker that records its throughput and latency and detects stalls."""

import threading
import time
from collections import Counter, deque
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import orjson
import structlog

from dishstream.errors import ServiceUnavailableError
from dishstream.events.topics import INPUT_TOPICS, Batch, Partition, Role, Topic
from dishstream.log.base import Log, ProcessResult, Worker, compute_partition_lags
from dishstream.monitoring.metrics import Metrics

STALL_TIMEOUT_SECONDS = 120.0
_HEALTH_CHECK_INTERVAL_SECONDS = 2.0
_SAMPLES_PER_BATCH = 4
_MAX_PENDING_SAMPLES = 4_096
_logger = structlog.get_logger()


class ModelWorker(Worker, Protocol):
    @property
    def ready(self) -> bool:
        """Whether a model is loaded."""


class _LatencySample(NamedTuple):
    """One timed record, which represents `weight` consecutive records."""

    offset: int
    published_at: float
    weight: int


class MeteredWorker:
    """Implements `Worker`. Run the health monitor in a separate thread to update the lag and `stalled`."""

    def __init__(
        self,
        role: Role,
        worker: ModelWorker,
        metrics: Metrics,
        log: Log,
        stall_timeout: float = STALL_TIMEOUT_SECONDS,
    ) -> None:
        self.joined = False
        self.stalled = False
        self._role = role
        self._worker = worker
        self._metrics = metrics
        self._log = log
        self._stall_timeout = stall_timeout
        self._pending_samples: dict[Partition, deque[_LatencySample]] = {}
        self._assigned_partitions: Sequence[Partition] = ()
        # The last time that the worker consumed or produced records, or had no lag.
        self._last_progress_at = time.monotonic()

    @property
    def loaded(self) -> bool:
        return self._worker.ready

    def assign(self, partitions: Sequence[Partition]) -> None:
        self._worker.assign(partitions)
        self._pending_samples.clear()
        if not self.joined:
            self._last_progress_at = time.monotonic()
        self._assigned_partitions = list(partitions)
        self.joined = True

    def get_capacity(self) -> int:
        return self._worker.get_capacity()

    def process(self, batches: Sequence[Batch]) -> ProcessResult:
        input_count = sum(map(self._record_inputs, batches))
        started_at = time.perf_counter()
        result = self._worker.process(batches)
        if input_count:
            self._metrics.compute_time.observe(time.perf_counter() - started_at)
            self._metrics.batch_size.observe(input_count)
        if self._record_outputs(result) or input_count:
            self._last_progress_at = time.monotonic()
        self._record_latencies(result)
        return result

    def monitor_health(self, stop: threading.Event) -> None:
        while not stop.is_set():
            self.check_health()
            stop.wait(_HEALTH_CHECK_INTERVAL_SECONDS)

    def check_health(self) -> None:
        """Lag on unassigned partitions, an outage or a missing model is not a stall: a restart fixes none."""
        try:
            lag, log_up = self._measure_assigned_lag(), True
        except ServiceUnavailableError:
            lag, log_up = 0, False
        has_work = lag > 0 and self.loaded
        if not has_work:
            self._last_progress_at = time.monotonic()
        stalled = has_work and time.monotonic() - self._last_progress_at >= self._stall_timeout
        if stalled and not self.stalled:
            _logger.error("worker stalled: it has lag and makes no progress", role=self._role, lag=lag)
        self.stalled = stalled
        self._metrics.set_health(ready=self.loaded and self.joined, stalled=stalled, log_up=log_up)

    def _measure_assigned_lag(self) -> int:
        """Update the lag gauge of each input topic, and return the lag of the assigned partitions."""
        lags: dict[Partition, int] = {}
        for topic in INPUT_TOPICS[self._role]:
            topic_lags = compute_partition_lags(self._log, self._role, topic)
            self._metrics.set_lag(topic, sum(topic_lags.values()))
            lags |= {(topic, partition): lag for partition, lag in topic_lags.items()}
        return sum(lags.get(partition, 0) for partition in self._assigned_partitions)

    def _record_inputs(self, batch: Batch) -> int:
        now, count = time.time(), len(batch.records)
        self._metrics.count_records_in(batch.topic, count)
        samples = self._pending_samples.setdefault(
            (batch.topic, batch.partition), deque(maxlen=_MAX_PENDING_SAMPLES)
        )
        stride = -(-count // _SAMPLES_PER_BATCH)
        for start in range(0, count, stride):
            weight = min(stride, count - start)
            record = batch.records[start + weight // 2]
            # The producer's clock may be ahead of the local clock.
            sample = _LatencySample(record.offset, min(now, record.timestamp / 1000), weight)
            self._metrics.queue_time.observe(now - sample.published_at, weight)
            samples.append(sample)
        return count

    def _record_outputs(self, result: ProcessResult) -> int:
        for topic, messages in result.outgoing.items():
            if messages:
                self._metrics.count_records_out(topic, len(messages))
        if dead_letters := result.outgoing.get(Topic.DEAD_LETTERS):
            reasons = Counter(orjson.loads(value)["reason"] for _, value, _ in dead_letters if value)
            for reason, count in reasons.items():
                self._metrics.count_dead_letters(reason, count)
        return sum(map(len, result.outgoing.values()))

    def _record_latencies(self, result: ProcessResult) -> None:
        now = time.time()
        for partition, samples in self._pending_samples.items():
            first_unfinished = result.pending_offsets.get(partition)
            while samples and (first_unfinished is None or samples[0].offset < first_unfinished):
                sample = samples.popleft()
                self._metrics.latency.observe(max(0.0, now - sample.published_at), sample.weight)

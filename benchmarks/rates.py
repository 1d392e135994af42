"""Steady-state throughput of running processes, sampled from a progress counter."""

import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from statistics import median
from typing import NamedTuple

import click
import psutil

from benchmarks.processes import ChildProcess, get_cpu_seconds, wait_while_running
from benchmarks.report import ResultRow

_WARM_UP_FRACTION, _WARM_UP_SECONDS = 0.1, 1
_TIME_SLICE_COUNT = 8


class Rate(NamedTuple):
    per_second: float
    cpu_micros: float
    broker_micros: float
    memory_bytes: float

    def __str__(self) -> str:
        return f"{self.per_second:,.0f}/s, {self.cpu_micros:,.1f} µs"


class _Sample(NamedTuple):
    time: float
    processed: int
    cpu: float
    broker_cpu: float


class Workload:
    """Processes that consume a backlog. They are suspended, and not timed, outside their time slices.

    `get_progress` returns the number of records processed so far, out of `backlog_size`.
    """

    def __init__(
        self,
        children: Sequence[ChildProcess],
        get_progress: Callable[[], int],
        backlog_size: int,
        broker: psutil.Process,
    ) -> None:
        self._children = children
        self._get_progress = get_progress
        self._backlog_size = backlog_size
        self._broker = broker
        self._processes = [child.process for child in children]
        self._samples = [_Sample(0, 0, 0, 0)]
        self._elapsed = self._broker_cpu = 0.0

    def warm_up(self) -> None:
        self._run(lambda _: len(self._samples) > 1)
        end_time = self._elapsed + _WARM_UP_SECONDS
        self._run(lambda _: self._samples[-1].time > end_time or self._has_processed(_WARM_UP_FRACTION))
        del self._samples[:-1]

    def run_time_slice(self, seconds: float) -> None:
        """Run for `seconds`, but stop before the end of the backlog, where a worker may be idle."""
        end_time = self._elapsed + seconds
        self._run(lambda now: now >= end_time or self._has_processed(1 - _WARM_UP_FRACTION / 2))

    def run_to_completion(self) -> None:
        self.run_until(lambda: self._has_processed(1))

    def run_until(self, condition: Callable[[], bool]) -> None:
        self._run(lambda _: condition())

    def compute_rate(self) -> Rate:
        samples = [sample for sample in self._samples if sample.processed < self._backlog_size]
        if len(samples) < 2:
            raise click.ClickException(
                f"the backlog of {self._backlog_size:,} records was too short to time; raise --scale"
            )
        elapsed, processed, cpu, broker_cpu = (
            last - first for first, last in zip(samples[0], samples[-1], strict=True)
        )
        memory = max(process.memory_info().rss for process in self._processes)
        return Rate(processed / elapsed, 1e6 * cpu / processed, 1e6 * broker_cpu / processed, memory)

    def _has_processed(self, fraction: float) -> bool:
        return self._samples[-1].processed >= fraction * self._backlog_size

    def _run(self, should_stop: Callable[[float], bool]) -> None:
        time_origin = time.perf_counter() - self._elapsed
        broker_cpu_origin = get_cpu_seconds(self._broker) - self._broker_cpu

        def record_sample() -> bool:
            processed = self._get_progress()
            self._elapsed = time.perf_counter() - time_origin
            self._broker_cpu = get_cpu_seconds(self._broker) - broker_cpu_origin
            # The counter advances in batches, so it is exact only when it changes.
            if processed > self._samples[-1].processed:
                self._samples.append(
                    _Sample(self._elapsed, processed, get_cpu_seconds(*self._processes), self._broker_cpu)
                )
            return should_stop(self._elapsed)

        for process in self._processes:
            process.resume()
        wait_while_running(record_sample, self._children)
        for process in self._processes:
            process.suspend()


type WorkloadFactory = Callable[[], AbstractContextManager[Workload]]


def measure_interleaved(seconds: float, *factories: WorkloadFactory) -> list[Rate]:
    """Run each workload for `seconds` in alternating slices, so that machine noise affects all equally."""
    with ExitStack() as stack:
        workloads = []
        for factory in factories:
            workloads.append(stack.enter_context(factory()))
            workloads[-1].warm_up()
        for _ in range(_TIME_SLICE_COUNT):
            for workload in workloads:
                workload.run_time_slice(seconds / _TIME_SLICE_COUNT)
        return [workload.compute_rate() for workload in workloads]


def compute_median_rates(rounds: int, measure: Callable[[], Sequence[Rate]]) -> list[Rate]:
    results = [measure() for _ in range(rounds)]
    return [Rate(*map(median, zip(*rates, strict=True))) for rates in zip(*results, strict=True)]


def compare_rates(
    name: str, rate: Rate, peer_name: str, peer_rate: Rate, target: float | None = None
) -> ResultRow:
    ratio = rate.per_second / peer_rate.per_second
    row = ResultRow(name, str(rate), f"{peer_name}: {peer_rate}", ratio)
    return row._replace(target=f"{target:g}x", met=ratio >= target) if target else row


def report_resource_usage(name: str, rate: Rate) -> ResultRow:
    return ResultRow(name, f"{rate.memory_bytes / 1e6:,.0f} MB; broker {rate.broker_micros:,.1f} µs")

"""Prediction latency of one dish: on a topic under heavy and under light load, and over HTTP."""

import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from http.client import HTTPConnection
from itertools import islice
from statistics import quantiles

import click

from benchmarks.baseline import Baseline
from benchmarks.deployment import BenchmarkDeployment, Worker
from benchmarks.environment import BenchmarkEnvironment
from benchmarks.offsets import open_offset_monitor
from benchmarks.processes import get_cpu_seconds, pin_to_last_core
from benchmarks.rates import Workload
from benchmarks.report import ResultRow, format_duration, report_latency
from benchmarks.traffic import publish_at_rate
from dishstream.events.topics import Message, Role, Topic
from dishstream.log.base import get_end_offsets

_BACKLOG_SIZE, _DURATION_SECONDS = 100_000, 5
_STEADY_PER_SECOND, _MAX_STEADY_CPU_FRACTION = 2_000, 0.15
_WARM_UP_REQUEST_COUNT, _REQUEST_COUNT = 200, 5_000


def measure_topic_latency(environment: BenchmarkEnvironment) -> Iterator[ResultRow]:
    """The worker has a dedicated core. Reports the round with the median p99."""
    backlog_size = environment.scale_size(_BACKLOG_SIZE)
    for only, description in (("type", "`type`"), ("", "every label")):
        dishes = iter(environment.generate_dishes(backlog_size * (1 + 4 * environment.rounds)))
        with (
            environment.create_deployment(only=only) as deployment,
            deployment.start_workers(Role.TEXT) as (worker,),
            pin_to_last_core(environment.broker),
        ):
            _measure_max_throughput(environment, deployment, worker, list(islice(dishes, backlog_size)))
            rounds = []
            for _ in range(environment.rounds):
                per_second = (
                    _measure_max_throughput(
                        environment, deployment, worker, list(islice(dishes, backlog_size))
                    )
                    / 2
                )
                steady_dishes = list(
                    islice(dishes, min(3 * backlog_size, int(per_second * _DURATION_SECONDS)))
                )
                rounds.append((_measure_latencies(deployment, worker, steady_dishes, per_second), per_second))
        rounds.sort(key=lambda result: quantiles(result[0], n=100)[98])
        latencies, per_second = rounds[len(rounds) // 2]
        yield _report_p99(f"Publish to prediction at {per_second:,.0f}/s, {description}", latencies, 0.05)
        yield ResultRow(
            "Its p99 in each round",
            ", ".join(format_duration(quantiles(values, n=100)[98]) for values, _ in rounds),
        )


def measure_steady_load(environment: BenchmarkEnvironment) -> Iterator[ResultRow]:
    """A worker that keeps up processes small batches, so their fixed cost determines its CPU usage."""
    name = f"A steady {_STEADY_PER_SECOND:,}/s, every label"
    cpu_fraction, latencies = _measure_steady_worker(environment, None)
    yield ResultRow(
        f"{name}, CPU",
        f"{cpu_fraction:.1%} of a core",
        target=f"under {_MAX_STEADY_CPU_FRACTION:.0%}",
        met=cpu_fraction < _MAX_STEADY_CPU_FRACTION,
    )
    yield _report_p99(name, latencies, 0.05)
    for baseline in environment.baselines:
        cpu_fraction, latencies = _measure_steady_worker(environment, baseline)
        p99 = format_duration(quantiles(latencies, n=100)[98])
        yield ResultRow(f"{name}, {baseline.name}", f"{cpu_fraction:.1%} of a core, p99 {p99}")


def _measure_steady_worker(
    environment: BenchmarkEnvironment, baseline: Baseline | None
) -> tuple[float, list[float]]:
    """Return the worker's CPU time per second, and the latencies, of all rounds after a warm-up round."""
    round_size = _STEADY_PER_SECOND * _DURATION_SECONDS
    dishes = environment.generate_dishes(round_size * (1 + environment.rounds))
    with (
        environment.create_deployment(baseline=baseline) as deployment,
        deployment.start_workers(Role.TEXT) as (worker,),
        pin_to_last_core(environment.broker),
    ):
        _measure_latencies(deployment, worker, dishes[:round_size], _STEADY_PER_SECOND)
        start_cpu_seconds = get_cpu_seconds(worker.child.process)
        latencies = _measure_latencies(deployment, worker, dishes[round_size:], _STEADY_PER_SECOND)
        cpu_seconds = get_cpu_seconds(worker.child.process) - start_cpu_seconds
    return cpu_seconds / (_DURATION_SECONDS * environment.rounds), latencies


def _measure_max_throughput(
    environment: BenchmarkEnvironment,
    deployment: BenchmarkDeployment,
    worker: Worker,
    dishes: Sequence[Message],
) -> float:
    """Return dishes per second on a backlog. Measured in every round, because the machine's speed varies."""
    worker.child.process.suspend()
    deployment.append_messages(Topic.DISHES, dishes)
    with open_offset_monitor(deployment, Topic.PREDICTIONS) as predictions:
        initial_count = predictions.count_written()
        workload = Workload(
            [worker.child],
            lambda: predictions.count_written() - initial_count,
            len(dishes),
            environment.broker,
        )
        workload.warm_up()
        workload.run_to_completion()
    worker.child.process.resume()
    return workload.compute_rate().per_second


def _measure_latencies(
    deployment: BenchmarkDeployment, worker: Worker, dishes: Sequence[Message], per_second: float
) -> list[float]:
    start_offsets = get_end_offsets(deployment.log, Topic.PREDICTIONS)
    scheduled_times = publish_at_rate(deployment, dishes, per_second)
    deployment.wait_until_drained(Role.TEXT, Topic.DISHES, [worker])
    # The broker timestamps each prediction with the same clock.
    prediction_times = {
        record.key: record.timestamp / 1000
        for record in deployment.read_records(Topic.PREDICTIONS, start_offsets)
    }
    return [
        prediction_times[key] - scheduled_time
        for (key, _, _), scheduled_time in zip(dishes, scheduled_times, strict=True)
    ]


def measure_http_latency(environment: BenchmarkEnvironment) -> Iterator[ResultRow]:
    dishes = environment.generate_dishes(_WARM_UP_REQUEST_COUNT + environment.scale_size(_REQUEST_COUNT))
    latencies = []
    with (
        environment.create_deployment(cluster=False) as deployment,
        deployment.start_workers(Role.API) as (api,),
        closing(api.connect()) as client,
    ):
        for _, dish, _ in dishes:
            start_time = time.perf_counter()
            post_prediction_request(client, dish)
            latencies.append(time.perf_counter() - start_time)
    yield _report_p99("`POST /v1/predict`, one dish", latencies[_WARM_UP_REQUEST_COUNT:], 0.005)


def post_prediction_request(client: HTTPConnection, dish: bytes | None) -> bytes:
    client.request("POST", "/v1/predict", dish, {"Content-Type": "application/json"})
    response = client.getresponse()
    body = response.read()
    if response.status != 200:
        raise click.ClickException(body.decode())
    return body


def _report_p99(name: str, latencies: Sequence[float], limit: float) -> ResultRow:
    percentiles = quantiles(latencies, n=100)
    return report_latency(
        f"{name}, p99", percentiles[98], limit, f"median {format_duration(percentiles[49])}"
    )

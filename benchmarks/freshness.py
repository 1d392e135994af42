"""Propagation delay of a correction, a feed's label and a rollback. Each row reports the slowest trial."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from statistics import median

import orjson

from benchmarks.deployment import BenchmarkDeployment, Worker
from benchmarks.environment import BenchmarkEnvironment
from benchmarks.latency import post_prediction_request
from benchmarks.processes import time_process, wait_while_running
from benchmarks.report import ResultRow, format_duration, report_latency
from benchmarks.traffic import publish_at_rate
from dishstream.events.topics import Message, Offsets, Role, Topic
from dishstream.log.base import compute_lag, get_end_offsets
from dishstream.operations.versions import promote_version, roll_back_version
from dishstream.registry.versions import TEXT_PART

_TRIAL_COUNT = 5
_BACKLOG_SIZE = 1_000_000
_BACKGROUND_PER_SECOND = 2_000


def measure_correction_delay(environment: BenchmarkEnvironment) -> Iterator[ResultRow]:
    """Time a correction until the text worker has published it and the API returns it."""
    with environment.create_deployment() as deployment:
        backlog = environment.generate_dishes(environment.scale_size(_BACKLOG_SIZE))
        # The additional half covers the dishes that the workers process before the last trial.
        deployment.append_messages(Topic.DISHES, backlog + backlog[: len(backlog) // 2])
        with deployment.start_workers(Role.TEXT, Role.TEXT, Role.API) as workers:
            children = [worker.child for worker in workers]
            wait_while_running(lambda: deployment.count_records(Topic.PREDICTIONS), children)
            delays = [
                _time_correction(deployment, workers[-1], trial_index) for trial_index in range(_TRIAL_COUNT)
            ]
            lag = compute_lag(deployment.log, Role.TEXT, Topic.DISHES)
    yield _report_slowest(f"A correction, behind {lag:,} dishes", delays, 1)


def measure_version_delay(environment: BenchmarkEnvironment) -> Iterator[ResultRow]:
    dishes = environment.generate_dishes(120 * _BACKGROUND_PER_SECOND)
    labelled_dishes = environment.generate_labelled_dishes(_TRIAL_COUNT)
    with (
        environment.create_deployment(trained=False) as deployment,
        deployment.start_workers(Role.TEXT, Role.TEXT, Role.LEARNER) as workers,
    ):
        time_process(deployment.build_command("learn", environment.training_file))
        stop, text_workers = threading.Event(), workers[:2]
        with ThreadPoolExecutor(1) as pool:
            pool.submit(publish_at_rate, deployment, dishes, _BACKGROUND_PER_SECOND, stop)
            try:
                label_delays = [_time_label(deployment, text_workers, dish) for dish in labelled_dishes]
                rollback_delays = [
                    _time_rollback(
                        deployment,
                        text_workers,
                        lambda: roll_back_version(deployment.log, deployment.versions),
                    )
                    for _ in range(_TRIAL_COUNT)
                ]
                command_delays = [
                    _time_rollback(
                        deployment,
                        text_workers,
                        lambda: time_process(deployment.build_command("models", "rollback")),
                    )
                    for _ in range(_TRIAL_COUNT)
                ]
            finally:
                stop.set()
        deployment.wait_until_drained(Role.TEXT, Topic.DISHES, workers)
        published_keys, predicted_keys = (
            {record.key for record in deployment.read_records(topic)}
            for topic in (Topic.DISHES, Topic.PREDICTIONS)
        )
    yield _report_slowest("A feed's label, until both workers serve it", label_delays, 5)
    yield _report_slowest("A rollback, until both workers serve it", rollback_delays, 2)
    yield _report_slowest("The same from the start of `models rollback`", command_delays, 2)
    dropped_count = len(published_keys - predicted_keys)
    yield ResultRow(
        "Dishes dropped by those swaps",
        f"{dropped_count} of {len(published_keys):,}",
        target="0",
        met=not dropped_count,
    )


def _time_correction(deployment: BenchmarkDeployment, api: Worker, trial_index: int) -> float:
    key = f"corrected-{trial_index}".encode()
    dish = {"id": f"corrected-{trial_index}", "item_name": "House Special"}
    correction = orjson.dumps(dish | {"labels": {"type": "non_veg"}})
    start_offsets, start_time = get_end_offsets(deployment.log, Topic.PREDICTIONS), time.time()
    deployment.log.append(Topic.CORRECTIONS, [(key, correction, ())])
    with closing(api.connect()) as client:
        wait_while_running(
            lambda: b'"corrected"' in post_prediction_request(client, orjson.dumps(dish)), [api.child]
        )
    response_time = time.time()
    wait_while_running(lambda: not compute_lag(deployment.log, Role.TEXT, Topic.CORRECTIONS), [api.child])
    return max(response_time, _get_publish_time(deployment, key, start_offsets)) - start_time


def _get_publish_time(deployment: BenchmarkDeployment, key: bytes, start_offsets: Offsets) -> float:
    records = deployment.read_records(Topic.PREDICTIONS, start_offsets)
    return next(record.timestamp for record in records if record.key == key) / 1000


def _time_label(deployment: BenchmarkDeployment, workers: Sequence[Worker], dish: Message) -> float:
    """Time one label until it is served. Each trial directly follows a snapshot, which is the worst case."""
    position, start_time = deployment.count_records(Topic.EXAMPLES) + 1, time.perf_counter()
    deployment.log.append(Topic.DISHES, [dish])
    wait_while_running(
        lambda: deployment.serving.parts[TEXT_PART].position >= position, [worker.child for worker in workers]
    )
    _wait_until_served(deployment, workers)
    return time.perf_counter() - start_time


def _time_rollback(
    deployment: BenchmarkDeployment, workers: Sequence[Worker], request_rollback: Callable[[], object]
) -> float:
    start_time = time.perf_counter()
    request_rollback()
    _wait_until_served(deployment, workers)
    elapsed = time.perf_counter() - start_time
    promote_version(deployment.log, deployment.versions)
    _wait_until_served(deployment, workers)
    return elapsed


def _wait_until_served(deployment: BenchmarkDeployment, workers: Sequence[Worker]) -> None:
    children = [worker.child for worker in workers]
    wait_while_running(
        lambda: {worker.get_serving_version() for worker in workers} == {deployment.serving.version}, children
    )


def _report_slowest(name: str, delays: Sequence[float], limit: float) -> ResultRow:
    return report_latency(name, max(delays), limit, f"median {format_duration(median(delays))}")

"""Topic-to-topic throughput: a worker on one core predicts a backlog of dishes."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import islice

from benchmarks import menus
from benchmarks.baseline import Baseline
from benchmarks.environment import BenchmarkEnvironment
from benchmarks.rates import (
    Workload,
    WorkloadFactory,
    compare_rates,
    compute_median_rates,
    measure_interleaved,
    report_resource_usage,
)
from benchmarks.report import ResultRow
from dishstream.events.topics import Message, Role, Topic

_BACKLOG_SIZE = 400_000
FAUST, QUIX = "Faust and River", "Quix and VW"
_DURATION_SECONDS = 3


def measure_throughput(environment: BenchmarkEnvironment) -> Iterator[ResultRow]:
    dishes = environment.generate_dishes(environment.scale_size(_BACKLOG_SIZE))
    factories = _build_workload_factories(environment, dishes)
    factories += [
        partial(_start_text_workers, environment, dishes, "type", baseline=baseline)
        for baseline in environment.baselines
    ]
    faust, quix, all_labels, type_only, *baseline_rates = compute_median_rates(
        environment.rounds, partial(measure_interleaved, _DURATION_SECONDS, *factories)
    )
    yield compare_rates("Topic to topic, `type`", type_only, QUIX, quix, 3)
    yield compare_rates("Topic to topic, `type`", type_only, FAUST, faust, 18)
    for baseline, rate in zip(environment.baselines, baseline_rates, strict=True):
        yield compare_rates("Topic to topic, `type`", type_only, baseline.name, rate, 1)
    yield compare_rates("Topic to topic, every label", all_labels, QUIX, quix, 2)
    yield report_resource_usage("A text worker's memory, `type`", type_only)
    yield report_resource_usage("A text worker's memory, every label", all_labels)


def measure_throughput_by_deployment(environment: BenchmarkEnvironment) -> Iterator[ResultRow]:
    dishes = environment.generate_dishes(environment.scale_size(_BACKLOG_SIZE))
    embedded, two_workers, one_worker = compute_median_rates(
        environment.rounds,
        partial(
            measure_interleaved,
            _DURATION_SECONDS,
            partial(_start_text_workers, environment, dishes, "type", cluster=False),
            # Each worker gets as many dishes as one does alone, so it sees new words at the same rate.
            partial(
                _start_text_workers,
                environment,
                environment.generate_dishes(2 * len(dishes)),
                "type",
                worker_count=2,
            ),
            partial(_start_text_workers, environment, dishes, "type"),
        ),
    )
    cpu_ratio = two_workers.cpu_micros / one_worker.cpu_micros
    yield ResultRow(
        "Two text workers",
        str(two_workers),
        f"one: {one_worker}",
        cpu_ratio,
        "CPU within 1.1x",
        cpu_ratio <= 1.1,
    )
    yield compare_rates("Embedded log", embedded, "Kafka", one_worker, 1)


def measure_throughput_by_length(environment: BenchmarkEnvironment) -> Iterator[ResultRow]:
    for description, predicate, fraction in (
        ("Names alone", menus.is_name_only, 1),
        ("Recipes", menus.is_recipe, 0.3),
    ):
        dish_stream = menus.recombine_dishes([row for row in environment.rows if predicate(row)])
        dishes = list(islice(dish_stream, environment.scale_size(int(_BACKLOG_SIZE * fraction))))
        faust, quix, all_labels, type_only = measure_interleaved(
            _DURATION_SECONDS, *_build_workload_factories(environment, dishes)
        )
        yield compare_rates(f"{description}, `type`", type_only, QUIX, quix)
        yield compare_rates(f"{description}, `type`", type_only, FAUST, faust)
        yield compare_rates(f"{description}, every label", all_labels, QUIX, quix)


def _build_workload_factories(
    environment: BenchmarkEnvironment, dishes: Sequence[Message]
) -> list[WorkloadFactory]:
    return [
        # The peers never process more than this, and filling a topic takes time.
        partial(_start_peer, environment, dishes[: len(dishes) // 5], "faust_river.py"),
        partial(_start_peer, environment, dishes[: len(dishes) * 2 // 3], "quix_vw.py"),
        partial(_start_text_workers, environment, dishes),
        partial(_start_text_workers, environment, dishes, "type"),
    ]


@contextmanager
def _start_text_workers(
    environment: BenchmarkEnvironment,
    dishes: Sequence[Message],
    only: str = "",
    worker_count: int = 1,
    cluster: bool = True,
    baseline: Baseline | None = None,
) -> Iterator[Workload]:
    with environment.create_deployment(cluster, baseline=baseline, only=only) as deployment:
        deployment.append_messages(Topic.DISHES, dishes)
        commands = [
            deployment.build_worker_command(Role.TEXT, core_index) for core_index in range(worker_count)
        ]
        with environment.start_workload(deployment, Topic.PREDICTIONS, len(dishes), *commands) as workload:
            yield workload


@contextmanager
def _start_peer(
    environment: BenchmarkEnvironment, dishes: Sequence[Message], script: str
) -> Iterator[Workload]:
    with environment.create_deployment(trained=False) as deployment:
        deployment.append_messages(Topic.DISHES, dishes)
        command = environment.build_peer_command(script, environment.training_file, deployment=deployment)
        with environment.start_workload(deployment, Topic.PREDICTIONS, len(dishes), command) as workload:
            yield workload

"""Training throughput on a backlog of labelled dishes, on one core."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from benchmarks.baseline import Baseline
from benchmarks.environment import BenchmarkEnvironment
from benchmarks.rates import (
    Rate,
    Workload,
    compare_rates,
    compute_median_rates,
    measure_interleaved,
    report_resource_usage,
)
from benchmarks.report import ResultRow
from benchmarks.streaming import FAUST
from dishstream.events.topics import Message, Role, Topic
from dishstream.log.kafka.clients import get_group_name

_BACKLOG_SIZE = 500_000
_DURATION_SECONDS = 16
# Shorter than the default, so that the run includes a checkpoint. Half of it elapses while the peer runs.
_CHECKPOINT_SECONDS = 20


def measure_training_throughput(environment: BenchmarkEnvironment) -> Iterator[ResultRow]:
    dishes = environment.generate_labelled_dishes(environment.scale_size(_BACKLOG_SIZE))
    examples, forwarding_rate = _forward_examples(environment, dishes)
    factories = (
        partial(_start_peer, environment, dishes[: len(dishes) // 4]),
        *(
            partial(_start_learner, environment, examples, baseline)
            for baseline in (None, *environment.baselines)
        ),
    )
    faust, learner, *baseline_rates = compute_median_rates(
        environment.rounds, partial(measure_interleaved, _DURATION_SECONDS, *factories)
    )
    yield compare_rates("Learning from a backlog", learner, FAUST, faust, 3)
    for baseline, rate in zip(environment.baselines, baseline_rates, strict=True):
        yield compare_rates("Learning from a backlog", learner, baseline.name, rate)
    yield ResultRow("Predicting and forwarding those labelled dishes", str(forwarding_rate))
    yield report_resource_usage("The learner's memory", learner)


def _forward_examples(
    environment: BenchmarkEnvironment, dishes: Sequence[Message]
) -> tuple[list[Message], Rate]:
    """Run a text worker on `dishes`, and return the examples that it forwards and its throughput."""
    with environment.create_deployment() as deployment:
        deployment.append_messages(Topic.DISHES, dishes)
        start_offsets = {0: deployment.count_records(Topic.EXAMPLES)}
        with environment.start_workload(
            deployment, Topic.PREDICTIONS, len(dishes), deployment.build_worker_command(Role.TEXT)
        ) as workload:
            workload.warm_up()
            workload.run_to_completion()
            rate = workload.compute_rate()
            workload.run_until(
                lambda: deployment.count_records(Topic.EXAMPLES) >= start_offsets[0] + len(dishes)
            )
        return [
            (record.key, record.value, ())
            for record in deployment.read_records(Topic.EXAMPLES, start_offsets)
        ], rate


@contextmanager
def _start_learner(
    environment: BenchmarkEnvironment, examples: Sequence[Message], baseline: Baseline | None
) -> Iterator[Workload]:
    with environment.create_deployment(
        trained=False, baseline=baseline, checkpoint_seconds=_CHECKPOINT_SECONDS
    ) as deployment:
        deployment.append_messages(Topic.EXAMPLES, examples)
        command, group = (
            deployment.build_worker_command(Role.LEARNER),
            get_group_name(deployment.settings, Role.LEARNER),
        )
        with environment.start_workload(
            deployment, Topic.EXAMPLES, len(examples), command, group=group
        ) as workload:
            yield workload


@contextmanager
def _start_peer(environment: BenchmarkEnvironment, dishes: Sequence[Message]) -> Iterator[Workload]:
    with environment.create_deployment(trained=False) as deployment:
        deployment.append_messages(Topic.DISHES, dishes)
        command = environment.build_peer_command("faust_river.py", deployment=deployment)
        with environment.start_workload(
            deployment, Topic.DISHES, len(dishes), command, group=deployment.settings.prefix
        ) as workload:
            yield workload

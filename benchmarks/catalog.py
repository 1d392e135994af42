"""The catalog on SQLite and on PostgreSQL: intake, memory, HTTP queries and the delay of a correction."""

import random
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import quote

import orjson

from benchmarks.deployment import BenchmarkDeployment
from benchmarks.environment import BenchmarkEnvironment
from benchmarks.processes import get_cpu_seconds, wait_while_running
from benchmarks.report import ResultRow, report_latency
from dishstream.events.topics import Message, Role, Topic
from dishstream.log.base import compute_lag, get_end_offsets

_DISH_COUNT = 1_000_000
_LOOKUP_COUNT, _PAGE_COUNT, _CORRECTION_COUNT = 1_000, 10, 5
_MIN_INTAKE_RATE = 10_000
_FILTERS = (
    "label=type:veg",
    "label=type:null",
    "label=type:veg&label=peanut:false",
    "label=type:non_veg&label=lupin:true",
    "label=lupin:null&source=unused",
)
# Frequent words, each with a frequent filter that it rarely meets.
_FILTERED_SEARCHES = (
    "q=chicken&label=type:veg",
    "q=chicken&label=pescatarian:true",
    "q=paneer&label=dairy:null",
    "q=pork&label=pork:null",
    "q=recipe&label=beef:true",
    "q=recipe&source=epicurious&label=type:veg",
    "q=with&source=archana&label=pork:true",
    "q=c&label=beef:true",
)


def measure_catalog(environment: BenchmarkEnvironment) -> Iterator[ResultRow]:
    dishes = environment.generate_dishes(environment.scale_size(_DISH_COUNT))
    for backend, settings in (("SQLite", {}), ("PostgreSQL", {"database": environment.postgres.url})):
        with environment.create_deployment(cluster=False, **settings) as deployment:
            for row in _measure_backend(deployment, dishes):
                yield row._replace(name=f"Catalog of {len(dishes):,} on {backend}: {row.name}")


def _measure_backend(deployment: BenchmarkDeployment, dishes: Sequence[Message]) -> Iterator[ResultRow]:
    with deployment.start_workers(Role.CATALOG, Role.TEXT, Role.API) as workers:
        children, process = [worker.child for worker in workers], workers[0].child.process
        memory_samples = []

        def is_drained() -> bool:
            memory_samples.append(process.memory_info().rss >> 20)
            inputs = (
                (Role.TEXT, Topic.DISHES),
                (Role.CATALOG, Topic.DISHES),
                (Role.CATALOG, Topic.PREDICTIONS),
            )
            return not any(compute_lag(deployment.log, *consumer) for consumer in inputs)

        start_time, start_cpu_seconds = time.perf_counter(), get_cpu_seconds(process)
        deployment.append_messages(Topic.DISHES, dishes)
        wait_while_running(is_drained, children, interval=0.2)
        rate = len(dishes) / (time.perf_counter() - start_time)
        cpu_rate = len(dishes) / (get_cpu_seconds(process) - start_cpu_seconds)
        measured = f"{rate:,.0f}/s ({cpu_rate:,.0f} per CPU second of the worker)"
        yield ResultRow("intake", measured, target=f"{_MIN_INTAKE_RATE:,}/s", met=rate >= _MIN_INTAKE_RATE)
        midpoint, last = memory_samples[len(memory_samples) // 2], memory_samples[-1]
        measured = f"{midpoint} MiB halfway, {last} MiB at the end"
        yield ResultRow("the worker's memory", measured, target="flat", met=last < 1.2 * midpoint)
        sample = [
            orjson.loads(value or b"") for _, value, _ in random.Random(0).choices(dishes, k=_LOOKUP_COUNT)
        ]
        with closing(workers[-1].connect()) as client:
            yield from _measure_queries(client, sample)
            delays = [_time_correction(deployment, client, dish["id"]) for dish in sample[:_CORRECTION_COUNT]]
        yield report_latency("a correction, until published and shown", max(delays), 1, "slowest")


def _measure_queries(client: HTTPConnection, sample: Sequence[dict[str, str]]) -> Iterator[ResultRow]:
    lookups = sorted(_time_request(client, f"/v1/dishes/{quote(dish['id'], safe='')}") for dish in sample)
    yield report_latency("lookup p99", lookups[len(lookups) * 99 // 100], 0.01)
    dishes = sample[:_PAGE_COUNT]
    filters = [*_FILTERS, *(f"source={quote(dish.get('source', ''))}&{_FILTERS[2]}" for dish in dishes)]
    searches = [f"q={quote(text)}" for dish in dishes for text in (dish["item_name"], dish["item_name"][:4])]
    for name, queries in (
        ("a filtered page", filters),
        ("a name search", searches),
        ("a frequent word with a filter that it rarely meets", _FILTERED_SEARCHES),
    ):
        durations = sorted(_time_request(client, f"/v1/dishes?{query}") for query in queries)
        detail = f"slowest of {len(durations)}; median {durations[len(durations) // 2] * 1000:.1f} ms"
        yield report_latency(name, durations[-1], 0.1, detail)


def _time_request(client: HTTPConnection, path: str, body: bytes | None = None) -> float:
    start_time = time.perf_counter()
    client.request("POST" if body else "GET", path, body, {"Content-Type": "application/json"})
    response = client.getresponse()
    assert response.read() and response.status < 300, f"{path} returned {response.status}"
    return time.perf_counter() - start_time


def _time_correction(deployment: BenchmarkDeployment, client: HTTPConnection, dish_id: str) -> float:
    offsets, start_time = get_end_offsets(deployment.log, Topic.PREDICTIONS), time.perf_counter()
    _time_request(client, "/v1/corrections", orjson.dumps({"id": dish_id, "labels": {"lupin": True}}))

    def is_served() -> bool:
        client.request("GET", f"/v1/dishes/{quote(dish_id, safe='')}")
        records = deployment.read_records(Topic.PREDICTIONS, offsets)
        return b'"corrected"' in client.getresponse().read() and dish_id.encode() in {
            item.key for item in records
        }

    wait_while_running(is_served, [])
    return time.perf_counter() - start_time

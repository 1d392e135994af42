"""Command-line benchmarks: a large file, start-up time, and how each command scales with its input."""

import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from statistics import median

import orjson

from benchmarks.deployment import BenchmarkDeployment
from benchmarks.environment import BenchmarkEnvironment
from benchmarks.processes import CORES, Command, run_interleaved, time_process
from benchmarks.report import ResultRow, format_duration, report_latency
from dishstream.events.corrections import Correction, parse_correction_record
from dishstream.events.topics import Message, Role, Topic

_FILE_ROW_COUNT = 1_000_000
_MAX_MEMORY_RATIO = 1.25
_STARTUP_RUN_COUNT, _CORRECTION_COUNT = 5, 200_000
_BASE_EXAMPLE_COUNT, _BASE_PAGE_COUNT, _BASE_DISHES_PER_PAGE = 20_000, 10, 200


def measure_large_file(environment: BenchmarkEnvironment) -> Iterator[ResultRow]:
    """Time complete runs on one core and on all cores, minus each program's time for a one-row file."""
    row_count, peer_model = (
        environment.scale_size(_FILE_ROW_COUNT),
        environment.temporary_directory / "model.vw",
    )
    files = [
        environment.write_jsonl(f"{size}.jsonl", environment.generate_dishes(size))
        for size in (1, row_count // 10, row_count)
    ]
    time_process(
        environment.build_peer_command("vw_file.py", peer_model, "--learn", environment.training_file)
    )
    with environment.create_deployment(cluster=False) as deployment:
        commands = [deployment.build_command("predict", "--only", "type", file) for file in files]
        peer_commands = [environment.build_peer_command("vw_file.py", peer_model, file) for file in files]
        time_process(commands[0])
        for cores in (CORES[:1], CORES):
            startup_seconds, peer_startup_seconds = _measure_median_seconds(
                *(variants[0]._replace(cores=cores) for variants in (commands, peer_commands))
            )
            full_run, peer_full_run = run_interleaved(
                *(variants[-1]._replace(cores=cores) for variants in (commands, peer_commands))
            )
            seconds = full_run.seconds - startup_seconds
            peer_seconds = peer_full_run.seconds - peer_startup_seconds
            ratio = peer_seconds / seconds
            yield ResultRow(
                f"`predict --only type`, {row_count:,} rows, {len(cores)} of the cores",
                f"{format_duration(seconds)}, after {format_duration(startup_seconds)} to start",
                f"a loop over VW: {format_duration(peer_seconds)}, "
                f"after {format_duration(peer_startup_seconds)}",
                ratio,
                "2x",
                ratio >= 2,
            )
        small_run = time_process(commands[1])
    memory_ratio = full_run.peak_bytes / small_run.peak_bytes
    peak, small_peak = (f"{run.peak_bytes / 1e6:,.0f} MB" for run in (full_run, small_run))
    yield ResultRow(
        "Its peak memory",
        peak,
        f"a tenth of the rows: {small_peak}",
        memory_ratio,
        "flat",
        memory_ratio < _MAX_MEMORY_RATIO,
    )


def measure_startup(environment: BenchmarkEnvironment) -> Iterator[ResultRow]:
    corrections = environment.generate_labelled_dishes(environment.scale_size(_CORRECTION_COUNT))
    with ExitStack() as stack:
        empty, corrected, *baseline_deployments = (
            stack.enter_context(environment.create_deployment(cluster=False, baseline=baseline))
            for baseline in (None, None, *environment.baselines)
        )
        corrected.append_messages(Topic.CORRECTIONS, corrections)
        corrected.append_messages(Topic.CORRECTIONS, _build_journal(corrected))
        help_seconds, seconds, corrected_seconds, *baseline_seconds = _measure_median_seconds(
            empty.build_command("--help"),
            *(
                deployment.build_command("predict", "--name", "Prawn Curry")
                for deployment in (empty, corrected, *baseline_deployments)
            ),
        )
    yield report_latency("`dishstream --help`", help_seconds, 0.3)
    yield report_latency("`predict --name`", seconds, 1)
    for baseline, other_seconds in zip(environment.baselines, baseline_seconds, strict=True):
        comparison = f"{baseline.name}: {format_duration(other_seconds)}"
        yield ResultRow("`predict --name`", format_duration(seconds), comparison, seconds / other_seconds)
    yield ResultRow(
        f"`predict --name` with {len(corrections):,} corrections",
        format_duration(corrected_seconds),
        f"with none: {format_duration(seconds)}",
        corrected_seconds / seconds,
        "within 1.1x",
        corrected_seconds <= 1.1 * seconds,
    )


def _build_journal(deployment: BenchmarkDeployment) -> list[Message]:
    """Return the journal entry that a text worker adds for each correction."""
    entries = (parse_correction_record(record, 0) for record in deployment.read_records(Topic.CORRECTIONS))
    return [entry.to_journal_message() for entry in entries if isinstance(entry, Correction)]


def measure_scaling(environment: BenchmarkEnvironment) -> Iterator[ResultRow]:
    base_timings, large_timings = (
        dict(_time_commands(environment, scale_factor)) for scale_factor in (1, 10)
    )
    for (description, seconds), (large_description, large_seconds) in zip(
        base_timings.items(), large_timings.items(), strict=True
    ):
        ratio = large_seconds / seconds
        baseline = f"{description.split(', ')[-1]}: {format_duration(seconds)}"
        yield ResultRow(
            large_description, format_duration(large_seconds), baseline, ratio, "10x at most", ratio <= 10
        )


def _measure_median_seconds(*commands: Command) -> list[float]:
    """Run `commands` in turn, so that machine noise affects all equally."""
    rounds = [[time_process(command).seconds for command in commands] for _ in range(_STARTUP_RUN_COUNT)]
    return list(map(median, zip(*rounds, strict=True)))


def _time_commands(environment: BenchmarkEnvironment, scale_factor: int) -> Iterator[tuple[str, float]]:
    """Yield (description, seconds) for each command at `scale_factor` times the base size, in one home."""
    size = scale_factor * environment.scale_size(_BASE_EXAMPLE_COUNT)
    page_count = scale_factor * _BASE_PAGE_COUNT
    long_page_dish_count = scale_factor * _BASE_DISHES_PER_PAGE
    examples = environment.generate_labelled_dishes(size)
    dishes = environment.generate_dishes(page_count * _BASE_DISHES_PER_PAGE)
    file = environment.write_jsonl("labelled.jsonl", examples)
    with environment.create_deployment(cluster=False, trained=False) as deployment:

        def time_command(description: str, *arguments: object) -> tuple[str, float]:
            return description, time_process(deployment.build_command(*arguments)).seconds

        yield time_command(f"`learn`, {size:,} dishes", "learn", file)
        yield time_command(f"`evaluate`, {size:,} dishes", "evaluate", file)
        yield time_command(f"`rebuild`, {size:,} examples", "rebuild")
        yield time_command(f"`rescore`, {size:,} dishes", "rescore", "--since", "1h")
        yield time_command(
            f"`backup`, {size:,} examples",
            "backup",
            environment.temporary_directory / f"backup-{scale_factor}",
        )
        start_time = time.perf_counter()
        with deployment.start_workers(Role.LEARNER):
            yield f"Starting the learner, {size:,} examples", time.perf_counter() - start_time
        deployment.append_messages(Topic.CORRECTIONS, examples[: size // 10])
        yield time_command(
            f"`predict --name` on that log, {size // 10:,} corrections", "predict", "--name", "Dal"
        )
        yield time_command(f"`publish`, {size:,} dishes", "publish", file)
        page_paths = [
            _write_menu_page(environment.temporary_directory / f"{index}.html", dishes[index::page_count])
            for index in range(page_count)
        ]
        yield time_command(f"`scrape` of saved menus, {page_count:,} pages", "scrape", *page_paths)
        long_page = _write_menu_page(
            environment.temporary_directory / "long.html", dishes[:long_page_dish_count]
        )
        yield time_command(f"`scrape` of one page, {long_page_dish_count:,} dishes", "scrape", long_page)


def _write_menu_page(path: Path, dishes: list[Message]) -> Path:
    items = [
        {"@type": "MenuItem", "name": dish["item_name"], "description": dish.get("description", "")}
        for dish in (orjson.loads(value or b"") for _, value, _ in dishes)
    ]
    menu = orjson.dumps({"@context": "https://schema.org", "@type": "Menu", "hasMenuItem": items})
    script = b'<script type="application/ld+json">%b</script>' % menu.replace(b"<", rb"\u003c")
    path.write_bytes(b'<!doctype html><meta charset="utf-8">' + script)
    return path

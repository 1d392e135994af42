"""Measures dishstream and its peers on real Kafka, and prints a Markdown table.

DATA is a directory with dishes/, and for photos plates/, produce/ and camera/. With no SECTION, all run.

\b
Example:
  scripts/bench ../data streaming http
"""

import gc
import time
from pathlib import Path

import click

from benchmarks import catalog, commands, freshness, inputs, latency, learning, photos, stages, streaming
from benchmarks.baseline import Baseline
from benchmarks.environment import BenchmarkEnvironment
from benchmarks.report import TABLE_HEADER
from dishstream.settings import load_settings
from dishstream_workers.runtime.logging import configure_logging

SECTIONS = {
    "streaming": streaming.measure_throughput,
    "backends": streaming.measure_throughput_by_deployment,
    "lengths": streaming.measure_throughput_by_length,
    "stages": stages.measure_stages,
    "inputs": inputs.measure_inputs,
    "learning": learning.measure_training_throughput,
    "latency": latency.measure_topic_latency,
    "steady": latency.measure_steady_load,
    "corrections": freshness.measure_correction_delay,
    "versions": freshness.measure_version_delay,
    "http": latency.measure_http_latency,
    "catalog": catalog.measure_catalog,
    "file": commands.measure_large_file,
    "start-up": commands.measure_startup,
    "growth": commands.measure_scaling,
    "photos": photos.measure_photo_throughput,
}


@click.command(help=__doc__, epilog=f"Sections: {', '.join(SECTIONS)}.")
@click.argument("data", type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path))
@click.argument("sections", nargs=-1, type=click.Choice(list(SECTIONS)), metavar="[SECTION]...")
@click.option("--rounds", type=click.IntRange(1), default=3, show_default=True, help="Runs per median.")
@click.option("--scale", type=click.FloatRange(0.01), default=1.0, help="Multiplies the record counts.")
@click.option(
    "--baseline",
    "checkouts",
    multiple=True,
    type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path),
    help="Another checkout, set up with its own .venv, to time side by side. Repeatable.",
)
def main(
    data: Path, sections: tuple[str, ...], rounds: int, scale: float, checkouts: tuple[Path, ...]
) -> None:
    # A garbage collection over a million records would be measured as the product's latency.
    gc.disable()
    configure_logging(load_settings(log_level="warning"))
    with BenchmarkEnvironment(data, scale, rounds, list(map(Baseline, checkouts))) as environment:
        # Training also compiles the kernels, which keeps that cost out of every section.
        click.echo(f"trained a model of {sum(map(len, environment.model.values())) / 1e6:.1f} MB", err=True)
        click.echo(TABLE_HEADER)
        for name in sections or SECTIONS:
            start_time = time.monotonic()
            for row in SECTIONS[name](environment):
                click.echo(row)
            click.echo(f"{name} took {time.monotonic() - start_time:.0f} s", err=True)
            gc.collect()


main(prog_name="scripts/bench")

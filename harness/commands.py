"""Runs the `dishstream` command in subprocesses."""

import json
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from dishstream.log.base import read_all

ROOT = Path(__file__).parents[1]
DISHSTREAM_COMMAND = [sys.executable, "-m", "dishstream_workers.cli"]


def run_command(deployment, *arguments, expected_status=0, **options):
    """Run a command and assert that it exits with `expected_status`. `options` go to `subprocess.run`."""
    result = subprocess.run(
        [*DISHSTREAM_COMMAND, *map(str, arguments)],
        env=deployment.env,
        capture_output=True,
        text=True,
        **options,
    )
    assert result.returncode == expected_status, result.stderr
    return result


def run_json_command(deployment, *arguments, **options):
    """Run a command and parse its standard output as JSON Lines."""
    return [json.loads(line) for line in run_command(deployment, *arguments, **options).stdout.splitlines()]


@contextmanager
def run_in_background(deployment, *arguments, **options):
    """Run a command for the duration of the block, then send SIGTERM and assert exit status 0."""
    with subprocess.Popen(
        [*DISHSTREAM_COMMAND, *map(str, arguments)], env=deployment.env, **options
    ) as process:
        try:
            yield process
        finally:
            process.send_signal(signal.SIGTERM)
            try:
                exit_code = process.wait(90)
            finally:
                process.kill()
    assert exit_code == 0


def write_records(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def read_topic(log, topic):
    """Return each record as (key text, parsed JSON value). A tombstone's value is None."""
    records = (record for batch in read_all(log, topic) for record in batch.records)
    return [((record.key or b"").decode(), record.value and json.loads(record.value)) for record in records]

"""Runs the commands of docs/tutorial.md in one shell, and compares their output with the page's."""

import os
import re
import shlex
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from harness.commands import ROOT
from harness.deployment import Deployment, delete_catalog_schema, delete_cluster_data
from harness.polling import wait_until
from harness.servers import find_free_port

# A block of commands, and the block of expected output that may follow it.
STEP_PATTERN = re.compile(r"```sh\n(.*?)```\n(?:\n```text\n(.*?)```)?", re.DOTALL)
END_MARKER = "end-of-step"


@pytest.fixture
def cluster_exports(tmp_path, kafka, redis, postgres):
    """The output of `scripts/services up`, for the servers of the test session."""
    deployment = Deployment.create(tmp_path, kafka, redis, postgres)
    names = [f"DISHSTREAM_{name}" for name in ("KAFKA", "REDIS", "DATABASE", "PREFIX")]
    yield "export " + shlex.join(f"{name}={deployment.variables[name]}" for name in names)
    delete_cluster_data(deployment.settings)
    delete_catalog_schema(deployment.settings)


@pytest.fixture
def run_step(tmp_path, embedded):
    """`run_step(commands)` returns their exit status and output. The shell keeps its state between calls."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = {name: value for name, value in embedded.env.items() if name not in embedded.variables}
    with subprocess.Popen(
        ["bash"],
        cwd=ROOT,
        env=environment | {"PATH": path, "TMPDIR": str(tmp_path), "no_proxy": "localhost"},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as shell:

        def run(commands):
            script = f"failed=0; trap failed=1 ERR\n{{\n{commands}\n}} < /dev/null\necho {END_MARKER} $failed"
            print(script, file=shell.stdin, flush=True)
            output = ""
            while END_MARKER not in output:
                line = shell.stdout.readline()
                assert line, f"the shell exited during:\n{commands}"
                output += line
            output, _, status = output.partition(END_MARKER)
            return int(status), output

        try:
            yield run
        finally:
            run("kill $(jobs -p) 2> /dev/null; wait")
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)


def wait_for_output(run_step, commands, expected):
    """Repeat the read-only `commands` until each expected line matches a line of their output."""
    patterns = [".*".join(map(re.escape, line.split("…"))) for line in expected.splitlines()]

    def has_expected_output():
        status, output = run_step(commands)
        print(output)
        lines = output.removeprefix("\ufeff").splitlines()
        return not status and all(any(re.fullmatch(pattern, line) for line in lines) for pattern in patterns)

    wait_until(has_expected_output, timeout=240, interval=1)


def test_tutorial_commands_give_the_documented_output(cluster_exports, run_step):
    page = (ROOT / "docs/tutorial.md").read_text().replace("8080", str(find_free_port()))
    # The test session has its own installation and servers.
    for command, replacement in {
        "scripts/setup && . .venv/bin/activate": "true",
        'eval "$("$CLONE/scripts/services" up)"': cluster_exports,
        '"$CLONE/scripts/services" down': "true",
    }.items():
        assert page.count(command) == 1
        page = page.replace(command, replacement)
    steps = STEP_PATTERN.findall(page)
    assert not any("scripts/" in commands for commands, _ in steps)
    assert sum(bool(expected) for _, expected in steps) == page.count("```text") > 0
    for commands, expected in steps:
        if expected:
            wait_for_output(run_step, commands, expected)
        else:
            assert run_step(commands)[0] == 0, commands

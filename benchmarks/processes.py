"""Child processes pinned to CPU cores, and their time and memory usage."""

import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import NamedTuple

import click
import psutil

from harness.polling import wait_until

CORES = sorted(os.sched_getaffinity(0))
_TIMEOUT_SECONDS = 600
_TIME_SLICE_SECONDS = 0.5


class Command(NamedTuple):
    arguments: Sequence[object]
    env: Mapping[str, str]
    cores: Sequence[int] = CORES

    def add_arguments(self, *arguments: object) -> Command:
        return self._replace(arguments=[*self.arguments, *arguments])


class ChildProcess:
    """Captures standard error for the failure report."""

    def __init__(self, command: Command) -> None:
        self._stderr_file = tempfile.TemporaryFile()  # noqa: SIM115 (closed by `stop`)
        self._command_line = " ".join(map(str, command.arguments))
        pinned_arguments = [
            "taskset",
            "--cpu-list",
            ",".join(map(str, command.cores)),
            *map(str, command.arguments),
        ]
        # An installed program has cached bytecode, so the benchmark must too.
        env = {name: value for name, value in command.env.items() if name != "PYTHONDONTWRITEBYTECODE"}
        self.process = psutil.Popen(
            pinned_arguments, env=env, stdout=subprocess.DEVNULL, stderr=self._stderr_file
        )

    def build_exit_error(self) -> click.ClickException:
        self._stderr_file.seek(0)
        stderr = self._stderr_file.read().decode(errors="replace")[-3_000:]
        return click.ClickException(
            f"`{self._command_line}` exited with status {self.process.poll()}:\n{stderr}"
        )

    def stop(self) -> None:
        with suppress(psutil.NoSuchProcess):
            for process in (*self.process.children(recursive=True), self.process):
                process.kill()
        self.process.wait()
        self._stderr_file.close()


@contextmanager
def start_processes(*commands: Command) -> Iterator[list[ChildProcess]]:
    children = [ChildProcess(command) for command in commands]
    try:
        yield children
    finally:
        for child in children:
            child.stop()


def wait_while_running(
    condition: Callable[[], object], children: Sequence[ChildProcess], interval: float = 0.02
) -> None:
    """Wait until `condition` is truthy. Fails immediately if one of `children` exits."""

    def check_condition() -> bool:
        if condition():
            return True
        for child in children:
            if child.process.poll() is not None:
                raise child.build_exit_error()
        return False

    wait_until(check_condition, _TIMEOUT_SECONDS, interval)


@contextmanager
def pin_to_last_core(other: psutil.Process) -> Iterator[None]:
    """Pin every thread of this process and of `other` to the last core, for the duration of the block."""

    def set_affinity(cores: Sequence[int]) -> None:
        for thread in (*other.threads(), *psutil.Process().threads()):
            with suppress(ProcessLookupError):
                os.sched_setaffinity(thread.id, cores)

    set_affinity(CORES[-1:])
    try:
        yield
    finally:
        set_affinity(CORES)


def get_cpu_seconds(*processes: psutil.Process) -> float:
    return sum(sum(process.cpu_times()[:2]) for process in processes)


class RunStats(NamedTuple):
    seconds: float
    peak_bytes: int


def time_process(command: Command) -> RunStats:
    return run_interleaved(command)[0]


def run_interleaved(*commands: Command) -> list[RunStats]:
    """Run `commands` to completion in alternating time slices, so that machine noise affects all equally."""
    runs = [RunStats(0, 0)] * len(commands)
    with ExitStack() as stack:
        children: dict[int, ChildProcess] = {}
        unfinished = list(range(len(runs)))
        while unfinished:
            for index in unfinished.copy():
                start_time, peak = time.perf_counter(), runs[index].peak_bytes
                if index not in children:
                    [children[index]] = stack.enter_context(start_processes(commands[index]))
                process = children[index].process
                with suppress(psutil.NoSuchProcess):
                    process.resume()
                while process.poll() is None and time.perf_counter() - start_time < _TIME_SLICE_SECONDS:
                    peak = max(peak, process.memory_info().rss)
                    time.sleep(0.005)
                if process.returncode:
                    raise children[index].build_exit_error()
                if process.returncode == 0:
                    unfinished.remove(index)
                elif len(unfinished) > 1:
                    process.suspend()
                runs[index] = RunStats(runs[index].seconds + time.perf_counter() - start_time, peak)
    return runs

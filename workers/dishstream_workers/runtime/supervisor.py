"""Runs workers as child processes, for parallelism and so that a crash affects only one role."""

import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Self

import structlog

from dishstream.events.topics import Role

_SHUTDOWN_TIMEOUT_SECONDS = 60
_MAX_BACKOFF_SECONDS = 30
_logger = structlog.get_logger()


def install_signal_handlers() -> threading.Event:
    """Return an event that SIGINT and SIGTERM set."""
    stop = threading.Event()
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, lambda *_: stop.set())
    return stop


def stop_on_parent_exit(stop: threading.Event) -> None:
    """Set `stop` at the end of standard input, a pipe that closes even when the parent is killed."""

    def wait_for_eof() -> None:
        os.read(sys.stdin.fileno(), 1)
        stop.set()

    threading.Thread(target=wait_for_eof, name="parent", daemon=True).start()


@contextmanager
def propagate_thread_errors(stop: threading.Event) -> Iterator[None]:
    """Set `stop` when any thread raises, and re-raise on exit.

    Otherwise a worker whose follower thread had died would stay live and serve a stale model.
    """
    failures: list[BaseException] = []

    def record_failure(failure: threading.ExceptHookArgs) -> None:
        if failure.exc_value and not stop.is_set():
            failures.append(failure.exc_value)
            stop.set()

    threading.excepthook = record_failure
    yield
    if failures:
        raise failures[0]


class Supervisor:
    def __init__(self, roles: Iterable[Role], extra_env: Mapping[str, str] = {}) -> None:
        self._extra_env = extra_env
        self._ports = {role: find_free_port() for role in roles}
        self._children = {role: self._spawn_worker(role) for role in self._ports}
        self._lock = threading.Lock()
        self._closed = threading.Event()

    @property
    def peers(self) -> dict[Role, str]:
        return {role: f"http://127.0.0.1:{port}" for role, port in self._ports.items()}

    def get_exited_roles(self) -> list[Role]:
        return [role for role, child in self._children.items() if child.poll() is not None]

    def restart_on_exit(self) -> None:
        for role in self._children:
            threading.Thread(target=self._supervise_role, args=(role,), daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._closed.set()
        for child in self._children.values():
            child.terminate()
        for child in self._children.values():
            try:
                child.wait(_SHUTDOWN_TIMEOUT_SECONDS)
            except subprocess.TimeoutExpired:
                child.kill()

    def _supervise_role(self, role: Role) -> None:
        backoff = 1
        while True:
            started_at = time.monotonic()
            status = self._children[role].wait()
            backoff = (
                1
                if time.monotonic() - started_at > 2 * _MAX_BACKOFF_SECONDS
                else min(2 * backoff, _MAX_BACKOFF_SECONDS)
            )
            if self._closed.wait(backoff):
                return
            _logger.error("restarting a worker that exited", role=role.value, status=status)
            with self._lock:
                if not self._closed.is_set():
                    self._children[role] = self._spawn_worker(role)

    def _spawn_worker(self, role: Role) -> subprocess.Popen[bytes]:
        address_env = {"DISHSTREAM_HOST": "127.0.0.1", "DISHSTREAM_PORT": str(self._ports[role])}
        # -P prevents modules in the working directory from shadowing the installed packages.
        return subprocess.Popen(
            [sys.executable, "-P", "-m", "dishstream_workers.cli", "worker", role, "--supervised"],
            stdin=subprocess.PIPE,
            stdout=sys.stderr,
            env={**os.environ, **self._extra_env, **address_env},
            start_new_session=True,
        )


def find_free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])

"""A worker process, forked from a server that has preloaded the libraries so that it starts quickly."""

import http.client
import multiprocessing
import os
import resource
import signal
import threading
from collections import deque
from contextlib import closing, suppress

import psutil

from harness.commands import DISHSTREAM_COMMAND
from harness.servers import HOST, find_free_port

_fork_context = multiprocessing.get_context("forkserver")
_fork_context.set_forkserver_preload(["harness.preloaded"])


class WorkerProcess:
    """Runs `dishstream worker ROLE` and keeps the latest lines of its standard error.

    `before_start` is called in the child first. With `use_exec`, the child executes the real command, so that
    it shares no memory with the fork server.
    """

    def __init__(self, deployment, role, before_start=None, use_exec=False):
        self.role, self.port = role, find_free_port()
        self.stderr_lines = deque(maxlen=2_000)
        self._exit_code_lock = threading.Lock()
        arguments = ["worker", str(role), "--port", str(self.port)]
        stderr_reader, stderr_writer = _fork_context.Pipe(duplex=False)
        with stderr_writer:
            self._child = _fork_context.Process(
                target=_run_worker,
                args=(arguments, deployment.env, stderr_writer, before_start, use_exec),
                daemon=True,
            )
            self._child.start()
        self.pid = self._child.pid
        self._stderr_thread = threading.Thread(target=self._read_stderr, args=(stderr_reader,), daemon=True)
        self._stderr_thread.start()

    @property
    def exit_code(self):
        """None while the process is running."""
        with self._exit_code_lock:
            return self._child.exitcode

    def send_signal(self, signal_number):
        if self.exit_code is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, signal_number)

    def kill(self):
        self.send_signal(signal.SIGKILL)
        with self._exit_code_lock:
            self._child.join()

    def limit_memory(self, headroom_bytes):
        """Limit the data segment to its current size plus `headroom_bytes`."""
        limit = psutil.Process(self.pid).memory_info().data + headroom_bytes
        resource.prlimit(self.pid, resource.RLIMIT_DATA, (limit, limit))

    def count_log_matches(self, text):
        return sum(text in line for line in self.stderr_lines.copy())

    def format_exit_report(self):
        self._stderr_thread.join(5)
        stderr_tail = "".join(list(self.stderr_lines)[-20:])
        return f"the {self.role} worker exited with status {self.exit_code}:\n{stderr_tail}"

    def send_request(self, path, body=None):
        """GET `path`, or POST `body` to it. Returns (status, body), or (None, b"") if the request fails."""
        with (
            closing(http.client.HTTPConnection(HOST, self.port, timeout=30)) as connection,
            suppress(OSError, http.client.HTTPException),
        ):
            connection.request("POST" if body else "GET", path, body, {"Content-Type": "application/json"})
            response = connection.getresponse()
            return response.status, response.read()
        return None, b""

    def is_ready(self):
        return self.send_request("/health/ready")[0] == 200

    def _read_stderr(self, stderr_reader):
        with stderr_reader, open(stderr_reader.fileno(), closefd=False) as stream:
            for line in stream:
                self.stderr_lines.append(line)


def _run_worker(arguments, env, stderr_writer, before_start, use_exec):
    os.dup2(stderr_writer.fileno(), 2)
    os.environ.clear()
    os.environ.update(env)
    if before_start:
        before_start()
    if use_exec:
        os.execv(DISHSTREAM_COMMAND[0], [*DISHSTREAM_COMMAND, *arguments])
    from dishstream_workers.cli import main

    main(arguments, prog_name="dishstream")

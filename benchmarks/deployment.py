"""One temporary deployment, with builders for its commands and workers."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from typing import NamedTuple

from benchmarks.processes import CORES, ChildProcess, Command, start_processes, wait_while_running
from dishstream.deployment import Deployment
from dishstream.events.topics import Message, Offsets, Record, Role, Topic
from dishstream.log.base import compute_lag, get_end_offsets, read_all
from dishstream.operations.versions import install_parts
from dishstream.registry.versions import Manifest
from harness.servers import HOST, find_free_port

_APPEND_BATCH_SIZE = 20_000


class Worker(NamedTuple):
    child: ChildProcess
    port: int

    def connect(self) -> HTTPConnection:
        return HTTPConnection(HOST, self.port, timeout=30)

    def is_ready(self) -> bool:
        return bool(self._fetch_body("/health/ready"))

    def get_serving_version(self) -> int:
        match = re.search(
            rb"^dishstream_serving_version\S* (\S+)", self._fetch_body("/metrics"), re.MULTILINE
        )
        return int(float(match[1])) if match else -1

    def _fetch_body(self, path: str) -> bytes:
        try:
            with closing(self.connect()) as connection:
                connection.request("GET", path)
                response = connection.getresponse()
                return response.read() if response.status == 200 else b""
        except ConnectionError:
            return b""


class BenchmarkDeployment:
    def __init__(self, deployment: Deployment, program: Command) -> None:
        self.settings, self.log, self.versions = deployment.settings, deployment.log, deployment.versions
        self.env, self._program = program.env, program

    @property
    def serving(self) -> Manifest:
        manifest = self.versions.get_serving_manifest()
        assert manifest, "`connect` writes version 0"
        return manifest

    def load_serving_parts(self) -> dict[str, bytes]:
        return {name: self.versions.get_blob(part) for name, part in self.serving.parts.items()}

    def install_parts(self, parts: Mapping[str, bytes]) -> None:
        install_parts(self.log, self.versions, parts, "trained by the benchmark")

    def build_command(self, *arguments: object, cores: Sequence[int] = CORES) -> Command:
        return self._program.add_arguments(*arguments)._replace(cores=cores)

    def build_worker_command(self, role: Role, core_index: int = 0, port: int = 0) -> Command:
        return self.build_command("worker", role, "--port", port, cores=[CORES[core_index % len(CORES)]])

    @contextmanager
    def start_workers(self, *roles: Role) -> Iterator[list[Worker]]:
        """Start one worker per role, assigned to the cores round-robin, and wait until all are ready."""
        ports = [find_free_port() for _ in roles]
        commands = [self.build_worker_command(role, index, ports[index]) for index, role in enumerate(roles)]
        with start_processes(*commands) as children:
            workers = list(map(Worker, children, ports, strict=True))
            wait_while_running(lambda: all(worker.is_ready() for worker in workers), children)
            yield workers

    def append_messages(self, topic: Topic, messages: Sequence[Message]) -> None:
        for start in range(0, len(messages), _APPEND_BATCH_SIZE):
            self.log.append(topic, messages[start : start + _APPEND_BATCH_SIZE])

    def count_records(self, topic: Topic) -> int:
        return sum(get_end_offsets(self.log, topic).values())

    def read_records(self, topic: Topic, start: Offsets | None = None) -> Iterator[Record]:
        return (record for batch in read_all(self.log, topic, start) for record in batch.records)

    def wait_until_drained(self, role: Role, topic: Topic, workers: Sequence[Worker]) -> None:
        wait_while_running(
            lambda: not compute_lag(self.log, role, topic), [worker.child for worker in workers], interval=0.1
        )

"""Resources that all sections share: servers, temporary deployments, a trained model, records and peers."""

import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import Any

import psutil

from benchmarks import menus
from benchmarks.baseline import Baseline
from benchmarks.deployment import BenchmarkDeployment
from benchmarks.offsets import open_offset_monitor
from benchmarks.processes import CORES, Command, start_processes, time_process
from benchmarks.rates import Workload
from dishstream.deployment import connect
from dishstream.events.topics import Message, Topic
from harness.commands import DISHSTREAM_COMMAND
from harness.deployment import Deployment, delete_catalog_schema, delete_cluster_data
from harness.servers import SERVICES_DIRECTORY, Kafka, Postgres, Redis, Server

_PEERS_DIRECTORY = Path(__file__).parent / "peers"


class BenchmarkEnvironment(ExitStack):
    def __init__(
        self, data_directory: Path, scale: float, rounds: int, baselines: Sequence[Baseline]
    ) -> None:
        super().__init__()
        self.baselines = baselines
        self.data_directory, self.rounds, self._scale = data_directory, rounds, scale
        self.training_file = data_directory / "dishes/train.jsonl"
        self.rows = menus.read_rows(self.training_file)
        self.temporary_directory = Path(
            self.enter_context(tempfile.TemporaryDirectory(prefix="dishstream-bench-"))
        )
        self._dish_stream, self._dishes = menus.recombine_dishes(self.rows), list[Message]()

    def scale_size(self, size: int) -> int:
        return max(1, round(size * self._scale))

    def generate_dishes(self, size: int) -> list[Message]:
        """Return `size` unlabelled dishes, with the data set's mix of short names and long recipes."""
        self._dishes += islice(self._dish_stream, max(0, size - len(self._dishes)))
        return self._dishes[:size]

    def generate_labelled_dishes(self, size: int, seed: int = 1) -> list[Message]:
        """Return `size` dishes with `type`, the only label that the peers learn, and any other labels."""
        rows = [row for row in self.rows if "type" in row["labels"]]
        return list(islice(menus.recombine_dishes(rows, labelled=True, seed=seed), size))

    def write_jsonl(self, name: str, messages: Sequence[Message]) -> Path:
        with (self.temporary_directory / name).open("wb") as file:
            file.writelines(b"%b\n" % value for _, value, _ in messages)
        return self.temporary_directory / name

    @contextmanager
    def create_deployment(
        self, cluster: bool = True, trained: bool = True, baseline: Baseline | None = None, **settings: Any
    ) -> Iterator[BenchmarkDeployment]:
        """Yield a new deployment with the product's default settings, removed afterwards.

        With `baseline`, that checkout runs the commands and the workers, and has trained the model.
        """
        home = Path(tempfile.mkdtemp(dir=self.temporary_directory))
        servers = (self._kafka, self._redis) if cluster else ()
        # A suspended worker must remain a member of its consumer group.
        settings |= {"partitions": 6, "kafka_session_seconds": 60}
        config = Deployment.create(home, *servers, **settings)
        program = baseline.build_program(config.env) if baseline else Command(DISHSTREAM_COMMAND, config.env)
        try:
            if baseline:
                # The first command creates the topics and the registry, in the baseline's own formats.
                arguments = ("import", self._export_model(baseline)) if trained else ("list",)
                time_process(program.add_arguments("models", *arguments))
            with connect(config.settings) as connection:
                deployment = BenchmarkDeployment(connection, program)
                if trained and not baseline:
                    deployment.install_parts(self.model)
                yield deployment
        finally:
            shutil.rmtree(home)
            if cluster:
                delete_cluster_data(config.settings)
            if config.settings.database:
                delete_catalog_schema(config.settings)

    @contextmanager
    def start_workload(
        self,
        deployment: BenchmarkDeployment,
        topic: Topic,
        backlog_size: int,
        *commands: Command,
        group: str = "",
    ) -> Iterator[Workload]:
        """Start `commands`. Progress is the records written to `topic` or, with `group`, committed on it."""
        with ExitStack() as stack:
            get_progress: Callable[[], int] = partial(deployment.count_records, topic)
            if deployment.settings.kafka:
                monitor = stack.enter_context(
                    open_offset_monitor(deployment, topic, group or "offset-monitor")
                )
                get_progress = monitor.count_committed if group else monitor.count_written
            yield Workload(
                stack.enter_context(start_processes(*commands)), get_progress, backlog_size, self.broker
            )

    def build_peer_command(
        self, script: str, *arguments: object, deployment: BenchmarkDeployment | None = None
    ) -> Command:
        """Build the command for a peer `script`, pinned to the same core as our first worker."""
        env = deployment.env if deployment else {}
        return Command([self._peer_python, _PEERS_DIRECTORY / script, *arguments], env, CORES[:1])

    @cached_property
    def broker(self) -> psutil.Process:
        return psutil.Process(self._kafka.pid)

    @cached_property
    def model(self) -> dict[str, bytes]:
        with self.create_deployment(cluster=False, trained=False) as deployment:
            time_process(deployment.build_command("learn", self.training_file))
            return deployment.load_serving_parts()

    def _export_model(self, baseline: Baseline) -> Path:
        """Return the file of a model that `baseline` has trained on the same data as `model`."""
        path = self.temporary_directory / f"{baseline.name}.model"
        if not path.exists():
            with self.create_deployment(cluster=False, trained=False, baseline=baseline) as deployment:
                time_process(deployment.build_command("learn", self.training_file))
                time_process(deployment.build_command("models", "export", path))
        return path

    @cached_property
    def postgres(self) -> Postgres:
        return self._reuse_or_start_server(Postgres, "postgres")

    @cached_property
    def _kafka(self) -> Server:
        return self._reuse_or_start_server(Kafka, "kafka")

    @cached_property
    def _redis(self) -> Server:
        return self._reuse_or_start_server(Redis, "redis")

    def _reuse_or_start_server(self, server_class: type[Server], name: str) -> Server:
        """Reuse the server of `scripts/services up` if it is running, or else start a private one."""
        shared_server = server_class(SERVICES_DIRECTORY / name)
        return (
            shared_server
            if shared_server.is_running()
            else self.enter_context(server_class(self.temporary_directory / name))
        )

    @cached_property
    def _peer_python(self) -> Path:
        uv, venv = [sys.executable, "-m", "uv", "--quiet"], SERVICES_DIRECTORY / "peers"
        subprocess.run([*uv, "venv", "--allow-existing", "--python", sys.executable, venv], check=True)
        requirements = _PEERS_DIRECTORY / "requirements.txt"
        subprocess.run([*uv, "pip", "sync", "--compile-bytecode", "--python", venv, requirements], check=True)
        return venv / "bin/python"

"""A deployment's workers as real processes, which a test can kill, suspend and replace."""

import signal
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from dishstream.deployment import connect
from dishstream.events.examples import Flush
from dishstream.events.topics import Role, Topic
from dishstream.log.base import compute_lag
from dishstream.operations.versions import append_control
from harness.deployment import Deployment
from harness.polling import wait_until
from harness.process import WorkerProcess
from harness.servers import Kafka, Redis

# Checkpoints and takeovers must be frequent enough to coincide with a fault.
SHORT_INTERVAL_SETTINGS = {"checkpoint_seconds": 1, "snapshot_seconds": 0.3, "kafka_session_seconds": 2}


class Fleet(ExitStack):
    """Each wait lasts at most `timeout` seconds, and fails immediately if a worker exits unexpectedly."""

    def __init__(self, deployment, timeout=120):
        super().__init__()
        self.deployment, self.settings = deployment, deployment.settings
        self.processes = []
        self._timeout = timeout
        connection = self.enter_context(connect(self.settings))
        self.log, self.versions = connection.log, connection.versions
        self.catalog = connection.catalog

    def start_worker(self, role, **options):
        self.processes.append(process := self._launch_worker(role, **options))
        return process

    def get_oldest_worker(self, role):
        return next(process for process in self.processes if process.role == role)

    def kill_worker(self, process):
        self.processes.remove(process)
        process.kill()

    def stop_worker(self, process):
        self.processes.remove(process)
        process.send_signal(signal.SIGTERM)
        assert self.wait_for_exit(process).exit_code == 0, process.format_exit_report()

    def run_until_exit(self, role, **options):
        """Start a worker that is expected to exit by itself, and return it after its exit."""
        return self.wait_for_exit(self._launch_worker(role, **options))

    def wait_for_exit(self, process):
        self.wait_until(lambda: process.exit_code is not None)
        return process

    def wait_until(self, condition):
        def check_condition():
            for process in self.processes.copy():
                assert process.exit_code is None or process not in self.processes, (
                    process.format_exit_report()
                )
            return condition()

        try:
            return wait_until(check_condition, self._timeout)
        except (AssertionError, TimeoutError) as error:
            for process in self.processes.copy():
                error.add_note(f"{process.role} stderr:\n{''.join(list(process.stderr_lines)[-8:])}")
            raise

    def wait_until_ready(self):
        self.wait_until(lambda: all(process.is_ready() for process in self.processes))

    def wait_until_processed(self):
        inputs = (Role.TEXT, Topic.CORRECTIONS), (Role.TEXT, Topic.DISHES), (Role.VISION, Topic.IMAGES)
        self.wait_until(lambda: not any(compute_lag(self.log, role, topic) for role, topic in inputs))

    def wait_until_learned(self):
        """Wait until all input is processed and learned, and return the newest version's manifest."""
        self.wait_until_processed()
        position = self.wait_until(lambda: append_control(self.log, Flush()))
        self.wait_until(lambda: max(self.versions.list_version_numbers(), default=0) >= position)
        return self.versions.list_manifests()[-1]

    def _launch_worker(self, role, **options):
        process = WorkerProcess(self.deployment, role, **options)
        self.callback(process.kill)
        return process


@contextmanager
def create_temporary_fleet(cluster, **settings):
    """Yield a fleet without workers in a temporary directory, and its private servers if `cluster`."""
    with ExitStack() as stack:
        directory = Path(stack.enter_context(TemporaryDirectory(prefix="dishstream-")))
        servers = [
            stack.enter_context(server_class(directory / server_class.__name__))
            for server_class in (Kafka, Redis)
            if cluster
        ]
        deployment = Deployment.create(directory / "home", *servers, **settings)
        yield stack.enter_context(Fleet(deployment, timeout=900)), servers

"""Real Kafka, Redis, PostgreSQL, Prometheus and Apicurio Registry on loopback. Standard library only.

Each server has a directory that holds its data, ports and log. It can be killed and restarted from that
directory, also by another process. As a context manager, it starts on entry and is killed on exit.
"""

import base64
import fcntl
import http.client
import json
import os
import pwd
import random
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import time
import uuid
from contextlib import closing, suppress
from pathlib import Path

from harness.programs import fetch_apicurio_jar, fetch_kafka_jars, require_program

HOST = "127.0.0.1"
# Where `scripts/services` keeps its servers.
SERVICES_DIRECTORY = Path(__file__).resolve().parents[1] / ".services"
_START_TIMEOUT_SECONDS = 180
_JAVA_OPTIONS = (
    *("-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData"),
    "-Djava.net.preferIPv4Stack=true",
)
_allocated_ports = set()


def find_free_port():
    """Return an unused port below the ephemeral range, so that no client takes it during a restart."""
    while True:
        port = random.SystemRandom().randrange(15_000, 32_000)
        with socket.socket() as probe, suppress(OSError):
            probe.bind((HOST, port))
            if port not in _allocated_ports:
                _allocated_ports.add(port)
                return port


class Server:
    def __init__(self, directory):
        self.directory = Path(directory).resolve()
        self.log_path = self.directory / "server.log"
        self._process = None

    def get_port(self, name="main"):
        path = self.directory / f"{name}.port"
        if not path.exists():
            self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            path.write_text(str(find_free_port()))
        return int(path.read_text())

    @property
    def address(self):
        return f"{HOST}:{self.get_port()}"

    @property
    def pid(self):
        return int((self.directory / "pid").read_text())

    def is_running(self):
        """The server inherits a lock on its pid file, so a stale pid is never mistaken for it."""
        try:
            with (self.directory / "pid").open() as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except FileNotFoundError:
            pass
        return False

    def launch(self):
        """Start the process without waiting for readiness."""
        if self.is_running():
            return
        self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        command = self._prepare_command()
        with (self.directory / "pid").open("w") as pid_file, self.log_path.open("w") as log_file:
            fcntl.flock(pid_file, fcntl.LOCK_EX)
            self._process = subprocess.Popen(
                command,
                cwd=self.directory,
                stdin=subprocess.DEVNULL,
                stdout=log_file,
                stderr=log_file,
                pass_fds=[pid_file.fileno()],
                start_new_session=True,
                **self._get_user_options(),
            )
            pid_file.write(str(self._process.pid))

    def start(self):
        self.launch()
        deadline = time.monotonic() + _START_TIMEOUT_SECONDS
        while not self._is_ready():
            if not self.is_running() or time.monotonic() > deadline:
                self.kill()
                raise RuntimeError(
                    f"{type(self).__name__} did not start:\n{self.log_path.read_text()[-3000:]}"
                )
            time.sleep(0.05)
        return self

    def send_signal(self, signal_number):
        """Signal the server's process group, if it is running."""
        if self.is_running():
            with suppress(ProcessLookupError):
                os.killpg(self.pid, signal_number)

    def stop(self, signal_number=signal.SIGTERM):
        self.send_signal(signal_number)
        deadline = time.monotonic() + 30
        while self.is_running():
            if time.monotonic() > deadline:
                self.send_signal(signal.SIGKILL)
            time.sleep(0.02)
        if self._process:
            self._process.wait()

    def kill(self):
        self.stop(signal.SIGKILL)

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()

    def _responds_ok(self, path):
        with (
            closing(http.client.HTTPConnection(HOST, self.get_port(), timeout=5)) as connection,
            suppress(OSError),
        ):
            connection.request("GET", path)
            return connection.getresponse().status == 200
        return False

    def _get_user_options(self):
        """Return the arguments of `subprocess.Popen` that select the server's user."""
        return {}

    def _prepare_command(self):
        """Write the configuration files and return the command line."""
        raise NotImplementedError

    def _is_ready(self):
        raise NotImplementedError


class Kafka(Server):
    """A combined broker and controller or, with `controller`, an additional broker in that server's cluster.

    `create_quorum` returns several servers that are all controllers.
    `listeners` names additional security protocols to listen with, each on `get_port(protocol)`.
    """

    def __init__(
        self, directory, properties=None, *, listeners=(), format_options=(), controller=None, node_id=1
    ):
        super().__init__(directory)
        self._properties = properties or {}
        self._listeners = listeners
        self._format_options = format_options
        self._controllers = [controller or self]
        self.node_id = node_id

    @classmethod
    def create_quorum(cls, directory, server_count, properties=None):
        """Return the unstarted servers of one cluster. Launch all of them before waiting for any."""
        servers = [
            cls(Path(directory, str(node_id)), properties, node_id=node_id)
            for node_id in range(1, server_count + 1)
        ]
        for server in servers:
            server._controllers = servers
        return servers

    def is_active_controller(self):
        state = json.loads((self.directory / "data/__cluster_metadata-0/quorum-state").read_text())
        return self.is_running() and state["leaderId"] == self.node_id

    def _prepare_command(self):
        config = self.directory / "server.properties"
        config.write_text("".join(f"{name}={value}\n" for name, value in self._build_configuration().items()))
        java = [
            *(require_program("java"), *_JAVA_OPTIONS, f"-Djava.io.tmpdir={self.directory}"),
            *("-cp", fetch_kafka_jars() / "*"),
            "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
            "-Dorg.slf4j.simpleLogger.log.kafka.server.KafkaRaftServer=info",
        ]
        if not (self.directory / "data/meta.properties").exists():
            cluster_uuid = uuid.uuid5(uuid.NAMESPACE_URL, str(self._controllers[0].directory)).bytes
            cluster_id = base64.urlsafe_b64encode(cluster_uuid).decode().rstrip("=")
            arguments = ["format", f"--cluster-id={cluster_id}", "--config", config, *self._format_options]
            subprocess.run(
                [*java, "kafka.tools.StorageTool", *arguments], check=True, stdout=subprocess.DEVNULL
            )
        return [*java, "kafka.Kafka", config]

    def _build_configuration(self):
        voters = {server.node_id: f"{HOST}:{server.get_port('controller')}" for server in self._controllers}
        listeners = ",".join(
            [
                f"PLAINTEXT://{self.address}",
                *(f"{name}://{HOST}:{self.get_port(name)}" for name in self._listeners),
            ]
        )
        is_controller = self in self._controllers
        return {
            "node.id": self.node_id,
            "process.roles": "broker,controller" if is_controller else "broker",
            "listeners": f"{listeners},CONTROLLER://{voters[self.node_id]}" if is_controller else listeners,
            "advertised.listeners": listeners,
            "listener.security.protocol.map": ",".join(
                ["CONTROLLER:PLAINTEXT", *(f"{name}:{name}" for name in ("PLAINTEXT", *self._listeners))]
            ),
            "controller.listener.names": "CONTROLLER",
            "controller.quorum.voters": ",".join(f"{node}@{address}" for node, address in voters.items()),
            "log.dirs": self.directory / "data",
            "auto.create.topics.enable": "false",
            "offsets.topic.num.partitions": 1,
            "offsets.topic.replication.factor": 1,
            "transaction.state.log.num.partitions": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            "group.initial.rebalance.delay.ms": 0,
            "group.min.session.timeout.ms": 1_000,
            "broker.heartbeat.interval.ms": 500,
            "broker.session.timeout.ms": 4_000,
            "log.cleaner.dedupe.buffer.size": 8 << 20,
            "log.segment.delete.delay.ms": 1_000,
            **self._properties,
        }

    def _is_ready(self):
        return "Kafka Server started" in self.log_path.read_text()


class Redis(Server):
    """`options` are additional arguments of redis-server, such as `--requirepass`."""

    def __init__(self, directory, options=()):
        super().__init__(directory)
        self._options = options

    @property
    def url(self):
        return f"redis://{self.address}/0"

    def _prepare_command(self):
        return [
            *(
                require_program("redis-server"),
                "--bind",
                HOST,
                "--port",
                str(self.get_port()),
                "--dir",
                self.directory,
            ),
            *("--appendonly", "yes", "--appendfsync", "always", "--save", ""),
            *("--maxmemory-policy", "noeviction", *self._options),
        ]

    def _is_ready(self):
        return "Ready to accept connections" in self.log_path.read_text()


class Postgres(Server):
    """PostgreSQL refuses to run as root, so root runs it as `nobody`, with its data under /var/tmp."""

    @property
    def url(self):
        return f"postgresql://dishstream:{(self.directory / 'password').read_text()}@{self.address}/postgres"

    def send_signal(self, signal_number):
        """Each child process has its own group. It exits when it notices that the parent has."""
        super().send_signal(signal.SIGINT if signal_number == signal.SIGTERM else signal_number)

    def __exit__(self, *_):
        self.stop(signal.SIGQUIT)
        shutil.rmtree((self.directory / "storage").resolve())

    def _get_user_options(self):
        nobody = pwd.getpwnam("nobody")
        return (
            {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []} if os.geteuid() == 0 else {}
        )

    def _prepare_command(self):
        postgres = Path(require_program("postgres")).resolve()
        if not (self.directory / "storage/data/PG_VERSION").exists():
            self._initialize_storage(postgres.with_name("initdb"))
        storage = (self.directory / "storage").resolve()
        options = {
            "listen_addresses": HOST,
            "port": self.get_port(),
            "unix_socket_directories": "",
            "shared_buffers": "256MB",
            "max_wal_size": "4GB",
            # A container's /dev/shm is small.
            "dynamic_shared_memory_type": "mmap",
        }
        settings = [f"--{name}={value}" for name, value in options.items()]
        return ["env", "-C", storage, "LC_ALL=C", postgres, "-D", storage / "data", *settings]

    def _initialize_storage(self, initdb):
        user_options, link = self._get_user_options(), self.directory / "storage"
        parent = "/var/tmp" if user_options else self.directory
        storage = Path(tempfile.mkdtemp(prefix="dishstream-postgres-", dir=parent))
        if user_options:
            os.chown(storage, user_options["user"], user_options["group"])
        link.unlink(missing_ok=True)
        link.symlink_to(storage)
        password = secrets.token_hex(16)
        for directory in (self.directory, storage):
            (directory / "password").write_text(password)
        arguments = ["--username=dishstream", "--auth=scram-sha-256", "--pwfile=password", "--no-sync"]
        subprocess.run(
            [initdb, "--pgdata=data", "--encoding=UTF8", "--locale=C", *arguments],
            cwd=storage,
            check=True,
            stdout=subprocess.DEVNULL,
            **user_options,
        )

    def _is_ready(self):
        return "ready to accept connections" in self.log_path.read_text()


class Prometheus(Server):
    """`config` is the text of prometheus.yml, in which paths are relative to the server's directory."""

    def __init__(self, directory, config=""):
        super().__init__(directory)
        self._config = config

    @property
    def url(self):
        return f"http://{self.address}"

    def _prepare_command(self):
        (self.directory / "prometheus.yml").write_text(self._config)
        return [
            *(require_program("prometheus"), "--config.file=prometheus.yml", "--storage.tsdb.path=data"),
            f"--web.listen-address={self.address}",
        ]

    def _is_ready(self):
        return self._responds_ok("/-/ready")


class Apicurio(Server):
    """A schema registry that has Confluent's API at `url`. It keeps its schemas in memory only."""

    _API_PATH = "/apis/ccompat/v6"

    @property
    def url(self):
        return f"http://{self.address}{self._API_PATH}"

    def _prepare_command(self):
        return [
            *(require_program("java"), *_JAVA_OPTIONS, f"-Djava.io.tmpdir={self.directory}"),
            *(f"-Dquarkus.http.host={HOST}", f"-Dquarkus.http.port={self.get_port()}"),
            *("-jar", fetch_apicurio_jar()),
        ]

    def _is_ready(self):
        return self._responds_ok(f"{self._API_PATH}/subjects")

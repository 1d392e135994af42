"""Reads docker-compose.yml and the Dockerfile, and runs their commands without a container engine."""

import json
import os
import re
import secrets
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import yaml

from harness.programs import require_program
from harness.servers import Prometheus
from tests.support.services import skip_if_program_missing

ROOT = Path(__file__).resolve().parents[2]
DEPLOY = ROOT / "deploy"
SECRETS = {
    name: secrets.token_hex(16)
    for name in ("DISHSTREAM_TOKEN", "DISHSTREAM_REVIEWER_TOKEN", "GRAFANA_PASSWORD")
}


def run_compose_config(variables=SECRETS):
    """Run `docker-compose config` with only `variables` set. It needs no container engine."""
    with skip_if_program_missing():
        client = require_program("docker-compose")
    env = {"PATH": os.environ["PATH"], **variables}
    with tempfile.NamedTemporaryFile() as empty_env_file:
        command = [client, "--env-file", empty_env_file.name, "--profile", "gpu", "config"]
        return subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)


def load_services():
    completed = run_compose_config()
    assert completed.returncode == 0, completed.stderr
    return yaml.safe_load(completed.stdout.replace("$$", "$"))["services"]


def get_dockerfile_arguments(name):
    """Return the arguments of each `name` instruction in the Dockerfile."""
    return re.findall(
        rf"^{name} (.*)", (DEPLOY / "Dockerfile").read_text().replace("\\\n", " "), re.MULTILINE
    )


def get_image_env():
    return dict(pair.split("=", 1) for line in get_dockerfile_arguments("ENV") for pair in line.split())


def get_health_check_command():
    [line] = get_dockerfile_arguments("HEALTHCHECK")
    [workdir] = get_dockerfile_arguments("WORKDIR")
    _, *arguments = json.loads(line.partition(" CMD ")[2])
    return [sys.executable, *(argument.replace(workdir, str(ROOT)) for argument in arguments)]


@contextmanager
def run_service(service, env, log):
    """Run the command of a worker service from this virtual environment, writing its output to `log`."""
    [entrypoint] = json.loads(get_dockerfile_arguments("ENTRYPOINT")[0])
    command = [Path(sys.executable).with_name(entrypoint), *service["command"]]
    with log.open("w") as output:
        process = subprocess.Popen(command, env=env, cwd=log.parent, stdout=output, stderr=output)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


class ComposePrometheus(Prometheus):
    """Uses the service's entrypoint, command and files. `targets` replaces DNS service discovery."""

    def __init__(self, directory, service, targets):
        super().__init__(directory)
        self._service, self._targets = service, targets

    def _prepare_command(self):
        for name in ("prometheus.yml", "alerts.yml"):
            (self.directory / name).write_text(
                self._rewrite_paths((DEPLOY / "prometheus" / name).read_text())
            )
        config = yaml.safe_load((self.directory / "prometheus.yml").read_text())
        config["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
        [job] = config["scrape_configs"]
        [discovery] = job.pop("dns_sd_configs")
        job["static_configs"] = [{"targets": self._targets[name]} for name in discovery["names"]]
        (self.directory / "prometheus.yml").write_text(yaml.safe_dump(config))
        path = os.pathsep.join([str(Path(require_program("prometheus")).parent), os.environ["PATH"]])
        return [
            *("env", f"PATH={path}", *map("=".join, self._service["environment"].items())),
            *map(self._rewrite_paths, self._service["entrypoint"] + self._service["command"]),
            f"--web.listen-address={self.address}",
        ]

    def _rewrite_paths(self, text):
        return re.sub(r"(?<=[= ])(/tmp|/etc/prometheus|/prometheus)\b", lambda _: str(self.directory), text)

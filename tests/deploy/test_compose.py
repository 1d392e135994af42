import re
import shlex
import tomllib
from pathlib import PurePath

import pytest
import yaml

from dishstream.events.topics import Role
from dishstream.settings import Settings
from harness.programs import KAFKA_VERSION
from tests.support import compose
from tests.support.compose import DEPLOY, ROOT, SECRETS

DECLARED_SERVICES = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]
WORKERS = {name: service for name, service in DECLARED_SERVICES.items() if "build" in service}


def test_compose_file_is_valid_and_runs_every_role():
    services = compose.load_services()
    assert {services[name]["command"][1] for name in WORKERS} == set(Role)
    assert services["vision-gpu"]["environment"]["DISHSTREAM_DEVICE"] == "cuda"
    assert services["kafka"]["image"].endswith(f":{KAFKA_VERSION}")


@pytest.mark.parametrize("secret", SECRETS)
def test_no_secret_has_default(secret):
    completed = compose.run_compose_config({name: value for name, value in SECRETS.items() if name != secret})
    assert completed.returncode
    assert "docs/deploying.md" in completed.stderr


def test_only_api_receives_reviewer_token():
    token = SECRETS["DISHSTREAM_REVIEWER_TOKEN"]
    assert [name for name, service in compose.load_services().items() if token in str(service)] == ["api"]


def test_every_environment_variable_is_a_setting():
    names = {
        *compose.get_image_env(),
        *(name for service in WORKERS.values() for name in service["environment"]),
    }
    setting_names = {
        name.removeprefix("DISHSTREAM_").lower() for name in names if name.startswith("DISHSTREAM_")
    }
    assert setting_names <= Settings.model_fields.keys()


@pytest.mark.parametrize("name", DECLARED_SERVICES)
def test_service_is_non_root_with_health_check_and_loopback_ports(name):
    service = DECLARED_SERVICES[name]
    user = compose.get_dockerfile_arguments("USER")[-1] if name in WORKERS else service["user"]
    assert user not in ("root", "0")
    assert compose.get_dockerfile_arguments("HEALTHCHECK") if name in WORKERS else service["healthcheck"]
    assert all(port.startswith("127.0.0.1:") for port in service.get("ports", []))
    mounted = [volume.partition(":")[0] for volume in service["volumes"]]
    assert all((ROOT / source).exists() for source in mounted if source.startswith("."))


def test_workers_are_scalable_and_discovered_by_prometheus():
    [job] = yaml.safe_load((DEPLOY / "prometheus/prometheus.yml").read_text())["scrape_configs"]
    [discovery] = job["dns_sd_configs"]
    assert discovery["port"] == int(compose.get_image_env()["DISHSTREAM_PORT"])
    for name, service in WORKERS.items():
        aliases = service.get("networks", {}).get("default", {}).get("aliases", [])
        assert {name, *aliases} & set(discovery["names"])
        assert name == "api" or not {"ports", "container_name"} & service.keys()


def test_workers_share_photo_store():
    store = compose.get_image_env()["DISHSTREAM_PHOTO_STORE"]
    assert all(f"photos:{store}" in service["volumes"] for service in WORKERS.values())


def test_build_context_includes_every_copied_file():
    allowed = re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.MULTILINE)
    copied = {
        name for line in compose.get_dockerfile_arguments("COPY") for name in shlex.split(line)[:-1]
    } - {"."}
    wheel = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["hatch"]["build"]["targets"]["wheel"]
    for path in map(PurePath, {*copied, *wheel["packages"]}):
        assert any(map(path.is_relative_to, allowed)), f".dockerignore excludes {path}"
    assert [name for name in copied if not (ROOT / name).exists()] == []

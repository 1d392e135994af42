"""Locates the external programs that the tests require, and installs missing ones. Standard library only."""

import fcntl
import os
import re
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

KAFKA_VERSION = "4.1.1"
APICURIO_VERSION = "2.3.1.Final"
CACHE_DIRECTORY = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "dishstream-services"
# PostgreSQL refuses to run as root, and no other user can read root's cache.
_PUBLIC_CACHE_DIRECTORY = Path("/var/cache/dishstream-services") if os.geteuid() == 0 else CACHE_DIRECTORY

_POM = f"""<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>dishstream</groupId><artifactId>broker</artifactId><version>1</version>
  <dependencies>
    <dependency>
      <groupId>org.apache.kafka</groupId><artifactId>kafka_2.13</artifactId><version>{KAFKA_VERSION}</version>
    </dependency>
    <dependency>
      <groupId>org.slf4j</groupId><artifactId>slf4j-simple</artifactId><version>1.7.36</version>
    </dependency>
  </dependencies>
</project>
"""


class ProgramNotFoundError(Exception):
    """A program was not found and could not be installed."""


class Packages(NamedTuple):
    conda: tuple[str, ...]
    debian: tuple[str, ...] = ()
    # Installing these would start a daemon for the whole machine, so they are unpacked into the cache.
    debian_daemons: tuple[str, ...] = ()


_PROMETHEUS = Packages(("prometheus",), debian_daemons=("prometheus", "promtool"))
_PACKAGES = {
    "java": Packages(("openjdk=17",), ("default-jre-headless",)),
    "mvn": Packages(("maven", "openjdk=17"), ("maven",)),
    "redis-server": Packages(("redis-server",), ("redis-tools",), ("redis-server", "redis-tools")),
    "postgres": Packages(("postgresql",), ("postgresql",)),
    "prometheus": _PROMETHEUS,
    "promtool": _PROMETHEUS,
    "docker-compose": Packages(("docker-compose",), ("docker-compose",)),
    "chromium": Packages((), ("chromium",)),
}


def require_program(name):
    """Return the path of `name`, a key of `_PACKAGES`, and install it first if necessary."""
    if path := _find_program(name):
        return path
    errors = []
    # conda-forge needs no root. Debian's Java trusts the machine's certificates, as a mirror may need.
    installers = (
        (_install_from_debian, _install_from_conda_forge)
        if name in ("java", "mvn")
        else (_install_from_conda_forge, _install_from_debian)
    )
    print(f"installing {name}", file=sys.stderr)
    with _acquire_install_lock():
        for install in installers:
            if _find_program(name):
                break
            try:
                install(_PACKAGES[name])
            except ProgramNotFoundError as error:
                errors.append(str(error))
    if path := _find_program(name):
        return path
    raise ProgramNotFoundError(
        f"install {name} and put it on the PATH ({'; '.join(errors) or 'its package is too old'})"
    )


def fetch_kafka_jars():
    """Return the directory of the broker's JARs."""
    return _fetch_from_maven(f"kafka-{KAFKA_VERSION}", "copy-dependencies")


def fetch_apicurio_jar():
    """Return the executable JAR of Apicurio Registry."""
    artifact = f"-Dartifact=io.apicurio:apicurio-registry-app:{APICURIO_VERSION}:tar.gz:all"
    directory = _fetch_from_maven(f"apicurio-{APICURIO_VERSION}", "unpack", artifact)
    return directory / f"apicurio-registry-app-{APICURIO_VERSION}-runner.jar"


def _fetch_from_maven(name, goal, *options):
    """Return the cache directory `name`, which a `goal` of Maven's dependency plugin fills on first use."""
    jar_directory = CACHE_DIRECTORY / name
    if jar_directory.exists():
        return jar_directory
    environment = {**os.environ, "JAVA_HOME": str(Path(require_program("java")).resolve().parents[1])}
    command = [
        *(require_program("mvn"), "--batch-mode", "--quiet"),
        f"-Dmaven.repo.local={CACHE_DIRECTORY / 'maven'}",
        f"org.apache.maven.plugins:maven-dependency-plugin:3.8.1:{goal}",
        *options,
    ]
    with _acquire_install_lock(), tempfile.TemporaryDirectory(dir=CACHE_DIRECTORY) as temporary_directory:
        if not jar_directory.exists():
            print(f"fetching {name}", file=sys.stderr)
            Path(temporary_directory, "pom.xml").write_text(_POM)
            _run_installer(command, cwd=temporary_directory, env=environment)
            Path(temporary_directory, "target/dependency").rename(jar_directory)
    return jar_directory


def _find_program(name):
    directories = [
        *os.get_exec_path(),
        CACHE_DIRECTORY / "debian/usr/bin",
        *sorted(CACHE_DIRECTORY.glob("conda/*/bin")),
        _PUBLIC_CACHE_DIRECTORY / "conda/postgresql/bin",
        *sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True),
    ]
    candidates = filter(None, (shutil.which(name, path=directory) for directory in directories))
    return next((path for path in candidates if name != "java" or _is_supported_java(path)), None)


def _is_supported_java(java):
    output = subprocess.run([java, "-version"], capture_output=True, text=True).stderr
    version = re.search(r'version "(\d+)', output)
    return bool(version) and int(version[1]) >= 17


def _install_from_conda_forge(packages):
    client = next(filter(shutil.which, ("micromamba", "mamba", "conda")), None)
    if not packages.conda:
        raise ProgramNotFoundError("no conda-forge package is available")
    if client is None:
        raise ProgramNotFoundError("none of micromamba, mamba and conda is on the PATH")
    name = packages.conda[0].partition("=")[0]
    prefix = (_PUBLIC_CACHE_DIRECTORY if name == "postgresql" else CACHE_DIRECTORY) / "conda" / name
    _run_installer(
        [client, "create", "-qy", "-p", prefix, "--override-channels", "-c", "conda-forge", *packages.conda]
    )


def _install_from_debian(packages):
    if not shutil.which("apt-get"):
        raise ProgramNotFoundError("apt-get is not on the PATH")
    apt = [*([] if os.geteuid() == 0 else ["sudo", "-n"]), "env", "DEBIAN_FRONTEND=noninteractive", "apt-get"]
    _run_installer([*apt, "update"])
    if packages.debian:
        _run_installer([*apt, "install", "--yes", "--no-install-recommends", *packages.debian])
    with tempfile.TemporaryDirectory() as temporary_directory:
        for name in packages.debian_daemons:
            # Only newer releases have promtool as a separate package.
            if name in _run_installer(["apt-cache", "pkgnames", name]).split():
                _run_installer(["apt-get", "download", name], cwd=temporary_directory)
        for archive in Path(temporary_directory).glob("*.deb"):
            _run_installer(["dpkg", "--extract", archive, CACHE_DIRECTORY / "debian"])


def _run_installer(command, **options):
    try:
        result = subprocess.run(
            command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options
        )
    except OSError as error:
        raise ProgramNotFoundError(str(error)) from error
    if result.returncode:
        cause = re.search(r"\[ERROR\].*|.*$", result.stdout.strip())[0]
        raise ProgramNotFoundError(f"{Path(command[0]).name} failed: {cause}")
    return result.stdout


@contextmanager
def _acquire_install_lock():
    CACHE_DIRECTORY.mkdir(parents=True, exist_ok=True)
    with (CACHE_DIRECTORY / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield

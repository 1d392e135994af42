"""The built wheel, imported from its own directory instead of the checkout."""

import json
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from harness.commands import DISHSTREAM_COMMAND, ROOT

SOURCE_ROOTS = {"dishstream": ROOT / "stream", "dishstream_workers": ROOT / "workers"}


@pytest.fixture(scope="module")
def site_packages(tmp_path_factory):
    """A directory that holds the extracted wheel and nothing else."""
    build_directory, site_directory = tmp_path_factory.mktemp("build"), tmp_path_factory.mktemp("site")
    command = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", build_directory]
    subprocess.run(command, cwd=ROOT, check=True)
    (wheel,) = build_directory.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(site_directory)
    return site_directory


@pytest.fixture
def run_in_user_project(site_packages, embedded, tmp_path):
    """Runs a command against the wheel, in a directory whose modules are named like our source roots."""
    (project := tmp_path / "project").mkdir()
    for name in ("stream", "workers"):
        (project / f"{name}.py").write_text(f"OWNER = 'user {name}'\n")
    env = embedded.env | {"PYTHONPATH": str(site_packages)}

    def run_process(*command):
        return subprocess.run(
            command, cwd=project, env=env, stdout=subprocess.PIPE, text=True, check=True
        ).stdout

    return run_process


def list_files(directory):
    paths = (path for path in directory.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    return {path.relative_to(directory) for path in paths}


def test_wheel_contains_exactly_the_two_packages(site_packages):
    top_level_names = {path.name for path in site_packages.iterdir() if path.suffix != ".dist-info"}
    assert top_level_names == SOURCE_ROOTS.keys()
    for package, source_root in SOURCE_ROOTS.items():
        assert list_files(site_packages / package) == list_files(source_root / package)


def test_user_modules_named_stream_and_workers_do_not_break_import(run_in_user_project, site_packages):
    program = """
import stream, workers
import dishstream, dishstream_workers.runner
from dishstream import Classifier
print(stream.OWNER, workers.OWNER, dishstream.__file__, dishstream_workers.__file__, sep="\\n")
"""
    stream_owner, workers_owner, *paths = run_in_user_project(sys.executable, "-c", program).splitlines()
    assert (stream_owner, workers_owner) == ("user stream", "user workers")
    assert [Path(path).parent for path in paths] == [site_packages / package for package in SOURCE_ROOTS]


def test_wheel_predicts_outside_checkout(run_in_user_project):
    output = run_in_user_project(*DISHSTREAM_COMMAND, "predict", "--name", "Prawn Curry")
    assert json.loads(output)["labels"]["type"]["value"] == "non_veg"

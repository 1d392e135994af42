"""scripts/check-vision runs on GPU hosts that have Python 3.12 and neither Faust nor River."""

import ast
import json
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[3]
# Connecting triggers the lazy imports of the embedded deployment.
LIST_MODULES = """
import json, runpy, sys
runpy.run_path("scripts/check-vision")
from dishstream.deployment import connect
from dishstream.settings import Settings
with connect(Settings(home=sys.argv[1], kafka=None, redis=None)):
    print(json.dumps({name: vars(module).get("__file__") for name, module in list(sys.modules.items())}))
"""


@pytest.fixture(scope="module")
def module_paths(tmp_path_factory):
    command = [sys.executable, "-c", LIST_MODULES, tmp_path_factory.mktemp("home")]
    output = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout
    return json.loads(output.splitlines()[-1])


def expand_braces(pattern):
    if match := re.fullmatch(r"(.*)\{(.*?)\}(.*)", pattern):
        prefix, options, suffix = match.groups()
        return [glob for option in options.split(",") for glob in expand_braces(prefix + option + suffix)]
    return [pattern]


def contains_code(path):
    module = ast.parse((ROOT / path).read_bytes())
    return len(module.body) > (ast.get_docstring(module) is not None)


def test_imported_modules_target_python_312(module_paths):
    targets = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["ruff"]["per-file-target-version"]
    globs = [glob for pattern in targets if targets[pattern] == "py312" for glob in expand_braces(pattern)]
    paths = [
        Path(path).resolve().relative_to(ROOT)
        for name, path in module_paths.items()
        if name.partition(".")[0] in ("dishstream", "dishstream_workers", "harness")
    ]
    assert Path("stream/dishstream/log/sqlite/log.py") in paths
    uncovered = [str(path) for path in paths if contains_code(path) and not any(map(path.full_match, globs))]
    assert sorted(uncovered) == []


def test_imports_neither_faust_nor_river(module_paths):
    assert "dishstream_workers.vision" in module_paths
    assert {"faust", "river"}.isdisjoint(module_paths)

"""Another checkout of dishstream, such as the previous release, which is timed in the same run."""

import tomllib
from collections.abc import Mapping
from pathlib import Path

from benchmarks.processes import Command


class Baseline:
    """Driven only through its command line, so that its modules and stored formats may differ from ours."""

    def __init__(self, checkout: Path) -> None:
        self.name: str = tomllib.loads((checkout / "pyproject.toml").read_text())["project"]["version"]
        self._executable = checkout / ".venv/bin/dishstream"

    def build_program(self, env: Mapping[str, str]) -> Command:
        return Command([self._executable], {name: env[name] for name in env.keys() - {"PYTHONPATH"}})

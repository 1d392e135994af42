"""Writes the fixtures of the current format. Run it once for each new format, and never replace old ones.

.venv/bin/python -m tests.support.format_fixture
"""

import json
import tarfile
import tempfile
from pathlib import Path

from dishstream.snapshot import FORMAT
from harness.commands import ROOT, run_command, write_records
from harness.deployment import Deployment
from harness.dishes import generate_dishes
from tests.support.api import create_png


def write_fixture(directory):
    deployment = Deployment.create(directory / "home", versions_kept=3)
    (directory / "plate.png").write_bytes(create_png(size=(300, 200)))
    photo = {"id": "plate", "image": "plate.png", "source": "plates", "labels": {"ingredients": ["kokum"]}}
    correction = {"id": "special", "item_name": "Dal", "type": "non_veg"}
    run_command(
        deployment, "publish", "--corrections", write_records(directory / "corrections.jsonl", [correction])
    )
    run_command(
        deployment,
        "learn",
        write_records(
            directory / "menu.jsonl", [*generate_dishes(300), *generate_dishes(5, "dropped"), photo]
        ),
    )
    run_command(deployment, "rebuild", "--without-source", "dropped")
    run_command(deployment, "models", "export", directory / "model.safetensors")
    run_command(deployment, "backup", directory / "backup.jsonl.gz")
    (directory / "serving.json").write_text(
        json.dumps(json.loads(run_command(deployment, "models", "show", "--json").stdout))
    )

    def remove_owner(member):
        return member.replace(uid=0, gid=0, uname="", gname="", deep=False)

    with tarfile.open(ROOT / f"tests/fixtures/format-{FORMAT}.tar.xz", "x:xz") as archive:
        for name in ("home", "model.safetensors", "backup.jsonl.gz", "serving.json"):
            archive.add(directory / name, name, filter=remove_owner)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        write_fixture(Path(temporary_directory))

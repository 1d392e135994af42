"""Data stored by an earlier release must load completely. The fixtures hold only synthetic data."""

import json
import tarfile

import pytest

from dishstream.snapshot import FORMAT
from harness.commands import ROOT, run_command, run_json_command, write_records
from harness.deployment import Deployment
from harness.dishes import generate_dishes
from tests.support.api import create_png


@pytest.fixture(params=range(1, FORMAT + 1), ids="format-{}".format)
def stored_directory(request, tmp_path):
    with tarfile.open(ROOT / f"tests/fixtures/format-{request.param}.tar.xz") as archive:
        archive.extractall(tmp_path / "stored", filter="data")
    return tmp_path / "stored"


def assert_trained_model_is_served(deployment, directory):
    """The cuisines' words are in no lexicon, so only the stored weights can produce these predictions."""
    unseen = generate_dishes(50, seed=1)
    (directory / "plate.png").write_bytes(create_png(size=(300, 200)))
    menu = write_records(
        directory / "menu.jsonl", [*(record | {"labels": {}} for record in unseen), {"image": "plate.png"}]
    )
    *predictions, photo = run_json_command(deployment, "predict", "--all-scores", menu)
    assert [prediction["labels"]["cuisine"]["best"] for prediction in predictions] == [
        record["labels"]["cuisine"] for record in unseen
    ]
    assert "kokum" in photo["scores"]


def get_serving_version(deployment):
    return json.loads(run_command(deployment, "models", "show", "--json").stdout)


def test_stored_home_serves_and_resumes_training_from_checkpoint(stored_directory, tmp_path):
    deployment = Deployment.create(stored_directory / "home")
    stored_version = json.loads((stored_directory / "serving.json").read_text())
    assert get_serving_version(deployment)["parts"] == stored_version["parts"]
    assert_trained_model_is_served(deployment, tmp_path)
    corrected_file = write_records(tmp_path / "special.jsonl", [{"id": "special", "item_name": "Dal"}])
    assert run_json_command(deployment, "predict", corrected_file)[0]["labels"]["type"]["corrected"]

    run_command(
        deployment,
        "learn",
        write_records(tmp_path / "more.jsonl", generate_dishes(310) + generate_dishes(9, "dropped")),
    )
    assert get_serving_version(deployment)["learned"] == stored_version["learned"] | {"menus": 310}


def test_stored_export_is_imported(stored_directory, embedded, tmp_path):
    run_command(embedded, "models", "import", stored_directory / "model.safetensors")
    assert_trained_model_is_served(embedded, tmp_path)


def test_stored_backup_is_restored(stored_directory, embedded):
    run_command(embedded, "restore", stored_directory / "backup.jsonl.gz")
    assert (
        get_serving_version(embedded)["learned"]
        == json.loads((stored_directory / "serving.json").read_text())["learned"]
    )

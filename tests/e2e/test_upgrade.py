"""An embedded home written by release 0.2.0 must open with all of its data.

The archive derives from data that must not be committed, so it is read from the shared directory.
"""

import hashlib
import json
import tarfile
from collections import defaultdict
from itertools import chain
from statistics import mean

import pytest

from dishstream.deployment import connect
from dishstream.events.labels import BUILT_IN_LABELS
from dishstream.events.topics import Topic
from harness.commands import read_topic, run_command, run_json_command, write_records
from harness.deployment import Deployment
from harness.dishes import generate_dishes


@pytest.fixture
def archive_directory(shared, tmp_path):
    with tarfile.open(shared / "cases/home-0.2.0.tar.xz") as archive:
        archive.extractall(tmp_path / "archive", filter="data")
    return tmp_path / "archive"


@pytest.fixture
def inputs_directory(archive_directory):
    return archive_directory / "upgrade-inputs"


@pytest.fixture
def old_deployment(archive_directory):
    return Deployment.create(archive_directory / "home-0.2.0")


def read_json_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_versions_and_hold_are_preserved(old_deployment, inputs_directory, monkeypatch):
    # The expected output shows creation times in UTC.
    monkeypatch.setenv("TZ", "UTC")
    listing = run_command(old_deployment, "models", "list").stdout
    assert listing == (inputs_directory / "expected-models.txt").read_text()


def test_stored_model_still_gives_its_answers(old_deployment, inputs_directory):
    """Rules and thresholds may change a `value`, but not what the stored weights and corrections say."""
    predictions = run_json_command(old_deployment, "predict", inputs_directory / "probe.jsonl")
    old_predictions = read_json_lines(inputs_directory / "expected-predictions.jsonl")
    agreements = defaultdict(list)
    for old, new in zip(old_predictions, predictions, strict=True):
        assert (new["id"], new["model_version"]) == (old["id"], old["model_version"])
        for label, old_answer in old["labels"].items():
            answer = new["labels"][label]
            agreements[label].append(answer["best"] == old_answer["best"])
            if old_answer.get("corrected"):
                assert (answer["value"], answer["corrected"]) == (old_answer["value"], True)
    for label, results in agreements.items():
        assert mean(results) >= (0.8 if label in BUILT_IN_LABELS else 0.95), label
    assert mean(agreements["type"]) >= 0.94
    assert mean(chain.from_iterable(agreements.values())) >= 0.95


def test_correction_still_applies(old_deployment, inputs_directory, tmp_path):
    [correction] = read_json_lines(inputs_directory / "correction.jsonl")
    expected_type = correction.pop("type")
    [prediction] = run_json_command(
        old_deployment, "predict", write_records(tmp_path / "dish.jsonl", [correction])
    )
    assert prediction["labels"]["type"]["value"] == expected_type
    assert prediction["labels"]["type"]["corrected"] is True


def test_stored_photos_are_intact_and_photo_model_recognizes_them(old_deployment, tmp_path):
    with connect(old_deployment.settings) as connection:
        photos = [photo for _, photo in read_topic(connection.log, Topic.IMAGES)]
        result_ids = dict(read_topic(connection.log, Topic.INGREDIENTS)).keys()
    assert len(photos) == 8
    assert result_ids == {photo["id"] for photo in photos}

    paths = [old_deployment.settings.home / "photos" / photo["image"] for photo in photos]
    assert [hashlib.sha256(path.read_bytes()).hexdigest() for path in paths] == [path.name for path in paths]

    photos_file = write_records(tmp_path / "photos.jsonl", [{"image": str(path)} for path in paths])
    results = run_json_command(old_deployment, "predict", photos_file)
    assert [[result["ingredients"][0]["name"]] for result in results] == [
        photo["labels"]["ingredients"] for photo in photos
    ]


def test_training_resumes_from_stored_state(old_deployment, tmp_path):
    [promoted] = run_json_command(old_deployment, "models", "promote", "--json")
    run_command(old_deployment, "learn", write_records(tmp_path / "more.jsonl", generate_dishes(10)))
    [serving] = run_json_command(old_deployment, "models", "show", "--json")
    assert serving["learned"] == promoted["learned"] | {"menus": 10}

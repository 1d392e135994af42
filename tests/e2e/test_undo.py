"""Recovery from bad data: the gate, rollback, rebuild, backup and dead-letter replay."""

import json
from contextlib import ExitStack

from dishstream.deployment import connect
from dishstream.events.topics import Topic
from harness.commands import read_topic, run_command, run_in_background, run_json_command, write_records
from harness.deployment import Deployment
from harness.dishes import generate_dishes, generate_mislabelled_feed
from harness.polling import wait_until


def run_models_command(deployment, *arguments):
    return json.loads(run_command(deployment, "models", *arguments, "--json").stdout)


def get_text_digest(version):
    return version["parts"]["text"]["digest"]


def test_mislabelled_source_is_quarantined_accepted_rolled_back_and_excluded(deployment, tmp_path):
    clean_file = write_records(tmp_path / "good.jsonl", generate_dishes(800))
    mislabelled_file = write_records(tmp_path / "poison.jsonl", generate_mislabelled_feed(1_500))
    with connect(deployment.settings) as connection, ExitStack() as stack:
        for role in ("text", "learner"):
            stack.enter_context(run_in_background(deployment, "worker", role))
        wait_until(lambda: all(map(connection.log.is_running, ("text", "learner"))))
        run_command(deployment, "learn", clean_file)
        clean_version = run_models_command(deployment, "show")

        assert (
            "suspect source: 'broken'"
            in run_command(deployment, "learn", mislabelled_file, expected_status=1).stderr
        )
        assert get_text_digest(run_models_command(deployment, "show")) == get_text_digest(clean_version)
        summary = run_command(deployment, "models", "show").stdout
        assert "quarantine 1, pending: 1,500 examples from 'broken'" in summary
        assert "chicken: type is labelled veg, expected meat" in summary

        assert (
            "no quarantine 2" in run_command(deployment, "models", "accept", 1, 2, expected_status=1).stderr
        )
        run_command(deployment, "models", "accept", 1)
        assert get_text_digest(run_models_command(deployment, "show")) != get_text_digest(clean_version)
        later_records = generate_dishes(40, seed=1)
        run_command(
            deployment,
            "publish",
            write_records(tmp_path / "later.jsonl", [record | {"labels": {}} for record in later_records]),
        )
        wait_until(lambda: later_records[-1]["id"] in dict(read_topic(connection.log, Topic.PREDICTIONS)))

        held_version = run_models_command(deployment, "rollback")
        assert (get_text_digest(held_version), held_version["held"]) == (get_text_digest(clean_version), True)
        run_command(deployment, "rescore", "--since", "1h")
        latest_predictions = dict(read_topic(connection.log, Topic.PREDICTIONS))
        assert {prediction["model_version"] for prediction in latest_predictions.values()} == {
            held_version["version"]
        }
        assert all(
            latest_predictions[record["id"]]["labels"]["cuisine"]["best"] == record["labels"]["cuisine"]
            for record in later_records
        )

        assert (
            "models promote"
            in run_command(deployment, "rebuild", "--without-source", "broken", expected_status=1).stderr
        )
        assert get_text_digest(run_models_command(deployment, "promote")) == get_text_digest(clean_version)
        run_command(
            deployment,
            "learn",
            write_records(tmp_path / "more.jsonl", generate_mislabelled_feed(500, seed=1)),
        )
        assert run_models_command(deployment, "show")["learned"] == {"menus": 800}
        assert "excluded broken" in run_command(deployment, "models", "show").stdout

        run_command(deployment, "rebuild", "--lift", "broken")
        assert run_models_command(deployment, "show")["learned"] == {"menus": 800, "broken": 2_000}


def test_backup_migrates_deployment_to_kafka_and_export_transfers_model(embedded, cluster, tmp_path):
    records = generate_dishes(300)
    corrected = records[-1] | {"labels": {"cuisine": "lunar"}}
    menu = write_records(tmp_path / "menu.jsonl", records)
    run_command(
        embedded, "publish", "--corrections", write_records(tmp_path / "corrections.jsonl", [corrected])
    )
    run_command(embedded, "learn", menu)
    expected_labels = [prediction["labels"] for prediction in run_json_command(embedded, "predict", menu)]
    assert expected_labels[-1]["cuisine"]["value"] == "lunar"

    run_command(embedded, "backup", tmp_path / "backup.gz")
    (tmp_path / "truncated.gz").write_bytes((tmp_path / "backup.gz").read_bytes()[:-20])
    assert "damaged" in run_command(cluster, "restore", tmp_path / "truncated.gz", expected_status=1).stderr
    run_command(cluster, "restore", tmp_path / "backup.gz")
    assert [
        prediction["labels"] for prediction in run_json_command(cluster, "predict", menu)
    ] == expected_labels
    assert (
        "already learned" in run_command(cluster, "restore", tmp_path / "backup.gz", expected_status=1).stderr
    )

    other_deployment = Deployment.create(tmp_path / "other")
    run_command(cluster, "models", "export", tmp_path / "model.safetensors")
    assert (
        "cannot be read" in run_command(other_deployment, "models", "import", menu, expected_status=1).stderr
    )
    run_command(other_deployment, "models", "import", tmp_path / "model.safetensors")
    assert [prediction["labels"] for prediction in run_json_command(other_deployment, "predict", menu)][
        :-1
    ] == expected_labels[:-1]


def test_replay_republishes_corrected_dead_letter(embedded, tmp_path):
    with connect(embedded.settings) as connection, run_in_background(embedded, "worker", "text"):
        connection.log.append(Topic.DISHES, [(b"x", b'{"id": "x", "item_name": "Dal",}', ())])
        (letter,) = wait_until(lambda: run_json_command(embedded, "dead-letters", "list"))
        assert "Republished 0" in run_command(embedded, "dead-letters", "replay").stderr
        corrected_letter = letter | {"value": letter["value"].replace(",}", "}")}
        run_command(
            embedded, "dead-letters", "replay", write_records(tmp_path / "letters.jsonl", [corrected_letter])
        )
        assert wait_until(lambda: dict(read_topic(connection.log, Topic.PREDICTIONS))).keys() == {"x"}

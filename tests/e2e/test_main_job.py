"""End-to-end training and prediction through the public commands, in both deployments."""

import json
import subprocess
import sys
from contextlib import ExitStack

from confluent_kafka import Consumer, Producer

from dishstream.deployment import connect
from dishstream.events.topics import Topic
from harness.commands import read_topic, run_command, run_in_background, run_json_command, write_records
from harness.dishes import generate_dishes
from harness.polling import wait_until
from tests.support.api import create_png


def test_single_pass_on_real_dishes_outperforms_batch_baseline(deployment, shared, tmp_path):
    data_directory = shared / "data/dishes"
    run_command(deployment, "learn", data_directory / "train.jsonl")
    (tmp_path / "out.jsonl").write_text(
        run_command(deployment, "predict", data_directory / "test.jsonl").stdout
    )
    command = [
        sys.executable,
        shared / "tools/score.py",
        data_directory / "test.jsonl",
        tmp_path / "out.jsonl",
    ]
    score = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)["type"]
    assert score["error"] <= 3.8
    assert score["precision"]["veg"] >= 99


def test_workers_learn_online_and_resume_after_restart(deployment, tmp_path):
    def request_prediction(dish_id):
        log.append(
            Topic.DISHES,
            [(dish_id.encode(), json.dumps({"id": dish_id, "item_name": "Zorvim"}).encode(), ())],
        )
        return wait_until(lambda: dict(read_topic(log, Topic.PREDICTIONS)).get(dish_id))

    with connect(deployment.settings) as connection:
        log, probe_ids = connection.log, (f"probe-{index}" for index in range(10_000))
        with run_in_background(deployment, "up", "--port", 0):
            assert request_prediction("first")["model_version"] == 0
            log.append(Topic.DISHES, [(b"bad", b"{oops", ()), (b"first", None, ())])
            log.append(Topic.IMAGES, [(b"lost", b'{"image": "lost.jpg"}', ())])
            labelled_dish = {"item_name": "Zorvim", "labels": {"spicy": True}}
            run_command(deployment, "publish", write_records(tmp_path / "one.jsonl", [labelled_dish]))
            trained_prediction = wait_until(
                lambda: (prediction := request_prediction(next(probe_ids)))["model_version"] and prediction
            )
            assert trained_prediction["labels"]["spicy"]["best"] is True
            wait_until(lambda: len(read_topic(log, Topic.DEAD_LETTERS)) == 2, timeout=240)

        dead_letters = {
            letter["topic"]: letter for letter in run_json_command(deployment, "dead-letters", "list")
        }
        assert (dead_letters["dishes"]["value"], dead_letters["dishes"]["reason"]) == (
            "{oops",
            "invalid_json",
        )
        assert dead_letters["images"]["reason"] == "photo_missing"
        predictions_before_restart = run_json_command(
            deployment, "tail", "predictions", "--from-start", "--no-follow"
        )
        assert {"id": "first", "deleted": True} in predictions_before_restart

        with run_in_background(deployment, "up", "--port", 0):
            assert request_prediction("again") == trained_prediction | {"id": "again"}
            run_command(deployment, "learn", write_records(tmp_path / "more.jsonl", generate_dishes(10)))
        # The catalog may republish refreshed answers, but a reprocessed input would repeat its dead letter.
        earlier_ids = {prediction["id"] for prediction in predictions_before_restart}
        assert len(dict(read_topic(log, Topic.PREDICTIONS)).keys() - earlier_ids) == 11
        assert len(read_topic(log, Topic.DEAD_LETTERS)) == 2
        assert connection.versions.get_serving_manifest().learned == {"": 1, "menus": 10}


def test_external_kafka_client_receives_result_for_each_dish_and_photo(cluster):
    settings = cluster.settings
    (settings.home / "photos").mkdir(parents=True)
    (settings.home / "photos/plate.png").write_bytes(create_png(size=(300, 200)))
    records = [
        record | {"image": "plate.png"} if index < 3 else record
        for index, record in enumerate(generate_dishes(200))
    ]
    client_config = {"bootstrap.servers": settings.kafka, "log_level": 0}
    with connect(settings), ExitStack() as stack:
        for role in ("text", "vision"):
            stack.enter_context(run_in_background(cluster, "worker", role))
        producer = Producer(client_config | {"compression.type": "zstd"})
        for record in records:
            producer.produce(f"{settings.prefix}.dishes", json.dumps(record), record["id"])
        assert producer.flush(60) == 0

        consumer = Consumer(client_config | {"group.id": settings.prefix, "auto.offset.reset": "earliest"})
        stack.callback(consumer.close)
        consumer.subscribe([f"{settings.prefix}.predictions", f"{settings.prefix}.ingredients"])
        received_ids = {"predictions": set(), "ingredients": set()}

        def has_received_all():
            for message in consumer.consume(500, 0.2):
                assert message.key().decode() == json.loads(message.value())["id"]
                received_ids[message.topic().rpartition(".")[2]].add(message.key().decode())
            return len(received_ids["predictions"]) == 200 and len(received_ids["ingredients"]) == 3

        wait_until(has_received_all, timeout=280)
    assert received_ids["ingredients"] == {record["id"] for record in records[:3]}

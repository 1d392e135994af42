"""`rescore` publishes only each id's current record, also while a feed is running."""

import pytest

from dishstream.deployment import connect
from dishstream.events.topics import Role, Topic
from dishstream.log.kafka.log import KafkaLog
from dishstream.operations import rescoring
from dishstream.serving.dish_predictor import DishPredictor
from harness.commands import run_command
from tests.support.catalog import CatalogClient

VEG, CHICKEN = {"item_name": "Veg Curry"}, {"item_name": "Chicken Curry"}
JANUARY, FEBRUARY = {"updated_at": "2026-01-01T00:00:00Z"}, {"updated_at": "2026-02-01T00:00:00Z"}


def rescore_in_process(settings):
    with connect(settings) as deployment:
        predictor = DishPredictor(settings, deployment.versions, deployment.log)
        return rescoring.rescore_dishes(settings, deployment.log, predictor, since=0)


def test_rescore_publishes_only_current_records(deployment):
    with CatalogClient(deployment.settings, [Role.TEXT]) as client:
        client.publish(VEG | {"id": "a"}, VEG | {"id": "b"}, VEG | {"id": "c"} | FEBRUARY, VEG | {"id": "d"})
        client.publish(CHICKEN | {"id": "a"}, CHICKEN | {"id": "c"}, VEG | {"id": "c"} | JANUARY)
        client.publish_tombstone("b")
        client.stop_worker(Role.TEXT)
        client.publish(CHICKEN | {"id": "d"})
        result = run_command(deployment, "rescore", "--since", "1h")
        assert "Published 2 predictions" in result.stderr
        assert [client.list_published(dish_id) for dish_id in "abcd"] == [
            ["veg", "non_veg", "non_veg"],
            ["veg", "delisted", "delisted"],
            ["veg", "non_veg", "non_veg"],
            ["veg"],
        ]


def test_rescore_omits_records_that_are_replaced_while_it_predicts(deployment, monkeypatch):
    with CatalogClient(deployment.settings, [Role.TEXT]) as client:
        client.publish(VEG | {"id": "a"} | JANUARY, *(VEG | {"id": dish_id} for dish_id in "bcde"))
        predict_json = DishPredictor.predict_json

        def publish_during_prediction(predictor, dishes):
            if "a" in dishes.ids or "b" in dishes.ids:
                client.publish(CHICKEN | {"id": "a"} | FEBRUARY, CHICKEN | {"id": "b"}, CHICKEN | {"id": "e"})
                client.publish_tombstone("c")
                monkeypatch.setattr(DishPredictor, "predict_json", predict_json)
            return predict_json(predictor, dishes)

        monkeypatch.setattr(DishPredictor, "predict_json", publish_during_prediction)
        assert rescore_in_process(client.settings) == 1
        assert [client.list_published(dish_id)[1:] for dish_id in "abcde"] == [
            ["non_veg"],
            ["non_veg"],
            ["delisted"],
            ["veg"],
            ["non_veg"],
        ]


def test_interrupted_rescore_repairs_a_collision_with_its_kafka_write(cluster, monkeypatch):
    with CatalogClient(cluster.settings, [Role.TEXT]) as client:
        client.publish(VEG | {"id": "a"})
        append = KafkaLog.append

        def publish_before_write(log, topic, messages):
            assert topic is Topic.PREDICTIONS
            monkeypatch.setattr(KafkaLog, "append", append)
            client.publish(CHICKEN | {"id": "a"})
            append(log, topic, messages)
            raise KeyboardInterrupt

        monkeypatch.setattr(KafkaLog, "append", publish_before_write)
        with pytest.raises(KeyboardInterrupt):
            rescore_in_process(client.settings)
        assert client.list_published("a") == ["veg", "non_veg", "veg", "non_veg"]

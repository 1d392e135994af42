"""Term review, from the ranking to its effect on running workers."""

import pytest

from dishstream.deployment import connect
from dishstream.events.topics import Topic
from dishstream.registry.terms import TermStore
from harness.commands import read_topic, run_command, run_in_background, run_json_command, write_records
from harness.deployment import Deployment
from harness.dishes import generate_dishes
from harness.polling import wait_until
from tests.support.api import run_api


def create_dish(dish_id, ingredient):
    ingredients = ["rice", "salt", "tomato", ingredient]
    return {"id": dish_id, "item_name": "Rice", "ingredients": ingredients, "ingredients_complete": True}


def test_reviewed_term_settles_dishes_on_running_workers(deployment):
    with run_api(deployment.settings) as api, run_in_background(deployment, "worker", "text"):

        def predict_type():
            return api.post("/v1/predict?only=type", create_dish("a", "Zorvik")).json()["labels"]["type"]

        def predict_type_on_topic():
            api.post("/v1/dishes", create_dish("later", "Zorvik"))
            prediction = dict(read_topic(api.log, Topic.PREDICTIONS)).get("later")
            return prediction and prediction["labels"]["type"]["value"]

        def get_ranking():
            return [(entry["term"], entry["dish_count"]) for entry in api.get("/v1/terms").json()["terms"]]

        assert predict_type()["withheld"] == {"reason": "unknown_term", "terms": ["zorvik"]}
        api.post("/v1/dishes", [*map(create_dish, "abc", ("zorvik", "quaxel", "ZORVIK"), strict=True)])
        wait_until(lambda: get_ranking() == [("zorvik", 2), ("quaxel", 1)])

        for body in ({}, {"contains": ["meet"]}, {"contains": [], "contain": ["meat"]}):
            assert api.request("PUT", "/v1/terms/zorvik", json=body).status == 400
        response = api.request("PUT", "/v1/terms/Zorvik", json={"contains": ["Pork"]})
        assert response.json() == {"term": "zorvik", "contains": ["pork"], "may_contain": []}
        assert api.get("/v1/terms/reviewed").json()["terms"] == [response.json()]
        assert get_ranking() == [("quaxel", 1)]
        wait_until(lambda: predict_type()["value"] == predict_type_on_topic() == "non_veg")

        assert [api.request("DELETE", "/v1/terms/zorvik").status for _ in range(2)] == [204, 404]
        wait_until(lambda: predict_type()["value"] is None)


@pytest.mark.parametrize("is_held", [False, True])
def test_reviews_survive_rebuild_and_restore(embedded, tmp_path, is_held):
    """A restored deployment starts with an empty registry, as after a registry loss."""
    run_command(embedded, "terms", "set", "zorvik", "--contains", "pork,peanut")
    run_command(embedded, "terms", "set", "quaxel", "--harmless")
    run_command(embedded, "learn", write_records(tmp_path / "menu.jsonl", generate_dishes(20)))
    run_command(embedded, "terms", "withdraw", "quaxel")
    run_command(embedded, *(("models", "rollback") if is_held else ("rebuild", "--without-source", "menus")))
    run_command(embedded, "backup", tmp_path / "backup.jsonl.gz")
    restored = Deployment.create(tmp_path / "restored")
    run_command(restored, "restore", tmp_path / "backup.jsonl.gz")

    expected = [{"term": "zorvik", "contains": ["peanut", "pork"], "may_contain": []}]
    assert run_json_command(restored, "terms", "list", "--reviewed", "--json") == expected
    with connect(embedded.settings) as connection:
        assert [review.term for review in TermStore(connection.versions.store).list_reviews()] == ["zorvik"]
    [prediction] = run_json_command(restored, "predict", "--name", "Zorvik rice", "--only", "pork")
    assert prediction["labels"]["pork"]["value"] is True

import json

import pytest

from dishstream.events.inputs import Dish
from dishstream.events.topics import Role, Topic
from dishstream.serving.claim_floors import apply_claim_floors
from dishstream.training.audits import estimate_precision
from harness.polling import wait_until
from tests.support.catalog import CatalogClient
from tests.support.model import load_model

DAL = {"item_name": "Dal", "ingredients": ["lentils", "salt"], "ingredients_complete": True}


@pytest.fixture
def api(embedded):
    settings = embedded.settings.model_copy(update={"audit_fraction": 0.125})
    with CatalogClient(settings, (Role.TEXT, Role.LEARNER, Role.CATALOG)) as client:
        yield client.api


def get_type_summary(api, source):
    summaries = {summary["source"]: summary for summary in api.get("/v1/sources").json()["sources"]}
    return summaries[source]["labels"]["type"] if source in summaries else {"null_rate": None, "audit": None}


def list_audits(api):
    return api.get("/v1/reviews?limit=100").json()["questions"]


def predict_labels(api, source):
    dish = DAL | {"source": source, "options": [{"name": "Rice"}]}
    return api.post("/v1/predict", dish).json()


def test_audits_measure_precision_and_withhold_only_the_refuted_source(api):
    for source in ("honest", "lard"):
        api.publish_events(
            Topic.DISHES, *(DAL | {"id": f"{source}-{n}", "source": source} for n in range(40))
        )
    wait_until(lambda: len(list_audits(api)) == 10)
    for question in list_audits(api):
        assert question["reason"] == "audit"
        value = "veg" if question["record"]["source"] == "honest" else "non_veg"
        assert (
            api.post("/v1/corrections", {"id": question["id"], **question["record"], "type": value}).status
            == 202
        )
    for source in ("honest", "lard"):
        wait_until(lambda source=source: (get_type_summary(api, source)["audit"] or {}).get("answers") == 5)

    honest, refuted = (get_type_summary(api, source)["audit"] for source in ("honest", "lard"))
    assert (honest["precision"], honest["low"], honest["refuted"]) == (1, pytest.approx(0.025**0.2), False)
    assert (refuted["precision"], refuted["refuted"], refuted["min_probability"]) == (0, True, 1)
    wait_until(lambda: predict_labels(api, "lard")["labels"]["type"]["value"] is None)
    prediction = predict_labels(api, "lard")
    for labels in (prediction["labels"], prediction["options"][0]["labels"]):
        assert all(labels[label]["value"] is None for label in ("type", "vegan", "vegetarian", "pork"))
    assert prediction["labels"]["peanut"]["value"] is False
    assert predict_labels(api, "honest")["labels"]["type"]["value"] == "veg"
    wait_until(lambda: not api.get("/v1/dishes?source=lard&label=type:veg").json()["dishes"])


def test_null_rate_is_reported_with_its_reasons(api):
    dishes = [DAL] * 3 + [DAL | {"ingredients": ["lentils", "zorvikquax"]}]
    api.publish_events(
        Topic.DISHES, *(dish | {"id": str(n), "source": "new"} for n, dish in enumerate(dishes))
    )
    wait_until(lambda: get_type_summary(api, "new")["null_rate"] == 0.25)
    assert get_type_summary(api, "new")["withheld"] == {"unknown_term": 1}


def test_floor_is_above_the_errors_if_the_remaining_audits_support_it():
    correct, errors = [(0.999, True)] * 30, [(0.95, False), (0.96, False), (0.97, False)]
    assert estimate_precision(correct + errors[:2], 0.99).min_probability is None
    assert estimate_precision(correct + errors, 0.99).min_probability == 0.97
    assert estimate_precision(correct[:5] + errors, 0.99).min_probability == 1
    assert not estimate_precision(correct * 6 + errors, 0.99).refuted


def test_floor_withholds_the_related_claims_of_its_source_with_its_own_reason():
    predictions = load_model(None).predict([Dish(**DAL, source=source) for source in ("lard", "honest")])
    documents = apply_claim_floors(predictions, {"lard": {"type": 1.0}}).to_json(0)
    refuted, honest = (json.loads(document)["labels"] for document in documents)
    assert {refuted[label]["withheld"]["reason"] for label in ("type", "vegan", "pork")} == {"refuted_source"}
    assert (refuted["peanut"]["value"], honest["type"]["value"]) == (False, "veg")

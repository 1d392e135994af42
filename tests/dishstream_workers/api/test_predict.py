import orjson
import pytest

from dishstream.deployment import connect
from dishstream.events.topics import Topic
from dishstream.photos.store import PhotoStore
from dishstream.registry.versions import SERVING_ALIAS
from dishstream_workers.api.routes import predict
from tests.support.api import create_png, run_api

PRAWN = {"id": "m-17", "item_name": "Prawn Curry"}


def test_predict_does_not_publish(api):
    prediction = api.post("/v1/predict", PRAWN | {"type": "non_veg"}).json()
    assert (prediction["id"], prediction["labels"]["type"]["value"]) == ("m-17", "non_veg")
    assert [topic for topic in Topic if api.read_records(topic)] == []


def test_response_preserves_request_order_and_framing(api):
    for dish_count in (2, 32, 33, 2_000):
        dishes = [{"id": str(index), "item_name": f"Dish {index}"} for index in range(dish_count)]
        array_response = api.post("/v1/predict?only=type", dishes).json()
        lines_response = api.post("/v1/predict?only=type", body=b"\n".join(map(orjson.dumps, dishes))).data
        assert [prediction["id"] for prediction in array_response] == [dish["id"] for dish in dishes]
        assert list(map(orjson.loads, lines_response.splitlines())) == array_response
    assert len(api.post("/v1/predict", [PRAWN]).json()) == 1


def test_unknown_label_in_only_is_rejected(api):
    response = api.post("/v1/predict?only=type,tpye", PRAWN)
    assert response.status == 400
    assert "unknown label 'tpye'" in response.json()["detail"]


def test_only_parameter_filters_labels(api):
    assert api.post("/v1/predict?only=type,Tree-Nut", PRAWN).json()["labels"].keys() == {
        "type",
        "tree_nut",
    }


def test_mixed_photos_and_dishes_preserve_order(api, shared):
    jpeg = (shared / "data/plates/images/3-ingredient-hot-buffalo-grilled-chicken-wings.jpg").read_bytes()
    records = [
        {"id": "stored", "image": PhotoStore(api.settings).put(jpeg)},
        PRAWN,
        {"id": "uploaded", "image": "w.jpg"},
    ]
    response = api.post(
        "/v1/predict?all_scores=true", fields=[("record", orjson.dumps(records)), ("photo", ("w.jpg", jpeg))]
    )
    if response.status == 503:
        pytest.skip(response.json()["detail"])
    stored, dish, uploaded = response.json()
    assert (stored["id"], dish["id"], uploaded["id"]) == ("stored", "m-17", "uploaded")
    assert "chicken" in [ingredient["name"] for ingredient in uploaded["ingredients"]]
    assert stored["scores"] == uploaded["scores"]


def test_unreadable_photo_error_identifies_record(api):
    response = api.post("/v1/predict", [PRAWN, {"id": "p", "image": "../log.sqlite"}])
    assert (response.status, response.json()["records"][0]["reason"]) == (422, "photo_forbidden")
    assert response.json()["detail"].startswith("record 2 (id p)")


def test_missing_weights_give_503_only_for_photos(embedded, tmp_path):
    with run_api(embedded.settings, weights=tmp_path / "absent", cache=tmp_path / "cache") as api:
        assert api.post("/v1/predict", body=create_png(), headers={"Content-Type": "image/png"}).status == 503
        assert api.post("/v1/predict", PRAWN).status == 200


def test_lost_registry_gives_503_instead_of_untrained_prediction(embedded, monkeypatch):
    monkeypatch.setattr(predict, "STARTUP_TIMEOUT_SECONDS", 0.5)
    with connect(embedded.settings) as deployment:
        deployment.log.append(Topic.EXAMPLES, [(b"k", b'{"kind": "flush"}', ())])
        deployment.versions.store.write({SERVING_ALIAS: None})
    with run_api(embedded.settings, startup_path="/health/live") as api:
        assert api.post("/v1/predict", PRAWN).status == 503
        assert api.get("/health/ready").status == 503


@pytest.mark.parametrize("path", ["/v1/predict", "/v1/dishes", "/v1/corrections"])
def test_duplicate_key_is_rejected(api, path):
    record = b'{"id":"a","item_name":"Soup","labels":{"dairy":true,"dairy":false}}'
    for template in (b"%s", b"[%s]", b'%s\n{"item_name":"Dal"}', b'{"specversion":"1.0","data":%s}'):
        response = api.post(path, body=template % record)
        assert response.status == 400
        assert "duplicate key 'dairy'" in response.json()["detail"]

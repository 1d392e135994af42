from contextlib import closing

import orjson
from jsonschema import Draft202012Validator

from dishstream.drift.signals import Alarm, Signal
from dishstream.events.topics import Role, Topic
from dishstream.monitoring.history import DriftPoint, History, Point
from dishstream.photos.store import PhotoStore
from dishstream_workers.api.server import build_openapi_document
from harness.dishes import generate_mislabelled_feed
from harness.learner import InProcessLearner
from harness.polling import wait_until
from tests.support.api import create_png, make_photo_review, make_review
from tests.support.catalog import run_worker

DISH = {"id": "m-17", "item_name": "Prawn Curry", "ingredients": ["prawns"], "labels": {"type": "non_veg"}}
OPERATION_IDS = {
    "POST /v1/dishes": "dishes",
    "DELETE /v1/dishes": "delist",
    "GET /v1/dishes": "list_dishes",
    "GET /v1/dishes/{id}": "get_dish",
    "GET /v1/dishes/{id}/history": "get_dish_history",
    "GET /v1/dishes/{id}/photo": "get_dish_photo",
    "POST /v1/images": "images",
    "POST /v1/corrections": "corrections",
    "DELETE /v1/corrections": "withdraw",
    "POST /v1/predict": "predict",
    "POST /v1/menus/tag": "tag_menu",
    "GET /v1/predictions": "follow_predictions",
    "GET /v1/ingredients": "follow_ingredients",
    "GET /v1/recent": "recent",
    "GET /v1/reviews": "list_reviews",
    "GET /v1/reviews/{key}/photo": "review_photo",
    "DELETE /v1/reviews/{key}": "dismiss_review",
    "GET /v1/terms": "list_unknown_terms",
    "GET /v1/terms/reviewed": "list_reviewed_terms",
    "PUT /v1/terms/{term}": "review_term",
    "DELETE /v1/terms/{term}": "withdraw_term",
    "GET /v1/models": "list_models",
    "POST /v1/models/rollback": "rollback",
    "POST /v1/models/promote": "promote",
    "GET /v1/history": "history",
    "GET /v1/quarantines": "list_quarantines",
    "POST /v1/quarantines/{id}/accept": "accept_quarantine",
    "POST /v1/quarantines/{id}/discard": "discard_quarantine",
    "GET /v1/sources": "list_sources",
    "GET /v1/status": "status",
    "GET /health/ready": "ready",
    "GET /health/live": "live",
    "GET /metrics": "metrics",
}


def test_operation_ids_are_stable():
    """Generated clients derive their method names from these values."""
    operation_ids = {
        f"{method.upper()} {path}": operation["operationId"]
        for path, operations in build_openapi_document()["paths"].items()
        for method, operation in operations.items()
    }
    assert operation_ids == OPERATION_IDS


def test_requests_and_responses_of_every_route_match_document(api):
    document = api.get("/openapi.json").json()
    assert document == build_openapi_document()
    called_routes = set()

    def validate_value(schema, value):
        Draft202012Validator(schema | {"components": document["components"]}).validate(value)

    def call_route(method, path, status, body=None, query="", key="", content=None, headers=None):
        operation = document["paths"][path][method]
        called_routes.add((method, path))
        with closing(
            api.request(
                method,
                path.format(id=key, key=key, term=key) + query,
                json=body,
                body=content,
                headers=headers,
                preload_content=False,
            )
        ) as response:
            assert response.status == status
            if body is not None and status < 400:
                validate_value(operation["requestBody"]["content"]["application/json"]["schema"], body)
            documented_content = operation["responses"][str(status) if status < 400 else "default"]["content"]
            if status == 204:
                return None
            media_type = response.headers["Content-Type"].partition(";")[0]
            if media_type == "text/event-stream":
                value = orjson.loads(next(line for line in response if line.startswith(b"data: "))[6:])
            else:
                value = (
                    response.json() if media_type == "application/json" else response.data.decode("latin-1")
                )
            validate_value(documented_content[media_type]["schema"], value)
            return value

    photo = make_photo_review("p", PhotoStore(api.settings).put(create_png()), {"item_name": "Dal"})
    api.enqueue_reviews(photo, make_review("a"))
    with closing(History(api.versions.store)) as history:
        history.add_point(Point(version=1, accuracy={"type": 0.9}))
        history.add_drift_point(Role.TEXT, DriftPoint(scores={Signal.CONFIDENCE: 0.2}))
        history.add_alarm(Alarm(signal=Signal.UNKNOWN_WORDS, summary="New words.", words=["kimchi"]))

    call_route("post", "/v1/dishes", 202, [DISH])
    call_route("post", "/v1/dishes", 422, [DISH, {}])
    call_route("post", "/v1/images", 202, {"image": "a.png", "labels": {"ingredients": ["rice"]}})
    call_route("post", "/v1/corrections", 202, DISH)
    call_route("delete", "/v1/corrections", 204, query="?id=m-17")
    call_route("delete", "/v1/dishes", 204, query="?id=m-17")
    with run_worker(api.settings, Role.CATALOG):
        api.publish_events(Topic.DISHES, DISH | {"id": "c", "image": photo["record"]["image"]})
        wait_until(lambda: api.responds_ok("/v1/dishes/c"))
        call_route("post", "/v1/corrections", 202, {"id": "c", "labels": {"egg": True, "soy": None}})
    assert call_route("get", "/v1/dishes", 200)["dishes"][0]["corrections"]
    for suffix in ("", "/history", "/photo"):
        call_route("get", "/v1/dishes/{id}" + suffix, 200, key="c")
    call_route("post", "/v1/predict", 200, [DISH, {"item_name": "Zzyzx"}])
    for headers in ({}, {"Accept": "application/json"}):
        call_route("post", "/v1/menus/tag", 200, content=b"Dish,Price\nDal,4\nDal,4,5\n", headers=headers)
    api.publish_events(Topic.PREDICTIONS, call_route("post", "/v1/predict", 200, DISH))
    api.publish_events(Topic.INGREDIENTS, photo["prediction"])
    call_route("get", "/v1/predictions", 200, query="?from=oldest")
    call_route("get", "/v1/ingredients", 200, query="?from=oldest")
    assert call_route("get", "/v1/recent", 200)["answers"]
    key = call_route("get", "/v1/reviews", 200)["questions"][0]["key"]
    call_route("get", "/v1/reviews", 400, query="?limit=0")
    call_route("get", "/v1/reviews/{key}/photo", 200, key=key)
    call_route("delete", "/v1/reviews/{key}", 204, key=key)
    call_route("put", "/v1/terms/{term}", 200, {"contains": ["meat"]}, key="awarma")
    assert call_route("get", "/v1/terms/reviewed", 200)["terms"]
    call_route("delete", "/v1/terms/{term}", 204, key="awarma")
    call_route("get", "/v1/terms", 200)
    call_route("post", "/v1/models/rollback", 200, {"version": 0})
    call_route("post", "/v1/models/promote", 200, {"force": False})
    with InProcessLearner(api.settings) as learner:
        learner.learn(generate_mislabelled_feed(200))
    assert call_route("get", "/v1/quarantines", 200)["quarantines"]
    for action in ("accept", "discard"):
        call_route("post", f"/v1/quarantines/{{id}}/{action}", 202, key="1")
    assert call_route("get", "/v1/sources", 200)["sources"]
    assert all(call_route("get", "/v1/history", 200).values())
    for path in ("/v1/models", "/v1/status", "/health/ready", "/health/live", "/metrics"):
        call_route("get", path, 200)

    assert called_routes == {
        (method, path) for path, methods in document["paths"].items() for method in methods
    }
    for schema in document["components"]["schemas"].values():
        Draft202012Validator.check_schema(schema)

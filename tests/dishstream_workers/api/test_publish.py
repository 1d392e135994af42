import gzip
import hashlib
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import orjson
import pytest

from dishstream import limits
from dishstream.events.topics import Topic
from dishstream.photos.store import PhotoStore
from dishstream_workers.api.http import bodies, records
from harness.deployment import Deployment
from harness.polling import wait_until
from harness.servers import Kafka, Redis
from tests.support.api import create_png, run_api

DAL, FISH = {"id": "a", "item_name": "Dal"}, {"id": "b", "item_name": "Fish Fry"}
TRACEPARENT = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"


def make_cloudevent(record, **attributes):
    return {"specversion": "1.0", "id": "e", "source": "/menus", "type": "dish", "data": record, **attributes}


def encode_json_lines(*events, terminator=b"\n"):
    return b"".join(orjson.dumps(event) + terminator for event in events)


def test_accepted_dish_is_keyed_by_id_with_trace_headers(backend_api):
    dish = {"item_name": "Prawn Curry", "type": "Non-Veg"}
    response = backend_api.post("/v1/dishes", dish, headers={"Traceparent": TRACEPARENT, "Cookie": "private"})
    [record] = backend_api.read_records(Topic.DISHES)
    assert response.status == 202
    assert response.json()["ids"] == [record.key.decode()] == [orjson.loads(record.value)["id"]]
    assert orjson.loads(record.value)["labels"] == {"type": "non_veg"}
    assert list(record.headers) == [("traceparent", TRACEPARENT.encode())]


def test_delete_withdraws_correction_and_delists_dish(api):
    fish = FISH | {"id": "goa/{1}"}
    api.post("/v1/corrections", fish | {"type": "veg"})
    assert api.post("/v1/predict", fish).json()["labels"]["type"]["value"] == "veg"
    assert api.request("DELETE", "/v1/corrections?id=goa%2F%7B1%7D").status == 204
    assert api.post("/v1/predict", fish).json()["labels"]["type"]["value"] == "non_veg"

    statuses = [api.request("DELETE", f"/v1/dishes{query}").status for query in ("", "?id=+", "?id=a")]
    assert statuses == [400, 422, 204]
    assert [(record.key, record.value) for record in api.read_records(Topic.DISHES)] == [(b"a", None)]


def test_every_framing_gives_same_records(api):
    framings = [
        (orjson.dumps([DAL, FISH], option=orjson.OPT_INDENT_2), {"Content-Type": "application/json"}),
        (encode_json_lines(DAL, FISH), {"Content-Type": "application/x-www-form-urlencoded"}),
        (
            b"\xef\xbb\xbf" + encode_json_lines(DAL, FISH, terminator=b"\r\n\r\n"),
            {"Content-Type": "application/x-ndjson"},
        ),
        (
            gzip.compress(encode_json_lines(DAL, FISH)),
            {"Content-Type": "text/plain", "Content-Encoding": "gzip"},
        ),
        (
            orjson.dumps([make_cloudevent(DAL), make_cloudevent(FISH)]),
            {"Content-Type": "application/cloudevents-batch+json"},
        ),
    ]
    for body, headers in framings:
        assert api.post("/v1/dishes", body=body, headers=headers).json()["ids"] == ["a", "b"]
    assert api.read_events(Topic.DISHES) == [DAL, FISH] * len(framings)


def test_cloudevents_propagate_trace_in_structured_and_binary_modes(api):
    structured_headers = {"Content-Type": "application/cloudevents+json"}
    api.post("/v1/dishes", make_cloudevent(DAL, traceparent=TRACEPARENT), headers=structured_headers)
    api.post(
        "/v1/dishes", FISH, headers={"ce-specversion": "1.0", "ce-id": "e", "ce-traceparent": TRACEPARENT}
    )
    assert api.read_events(Topic.DISHES) == [DAL, FISH]
    assert [list(record.headers) for record in api.read_records(Topic.DISHES)] == [
        [("traceparent", TRACEPARENT.encode())]
    ] * 2
    assert "specversion" in api.post("/v1/dishes", DAL, headers=structured_headers).json()["detail"]


def test_invalid_records_are_listed_and_reject_whole_request(api):
    body = (
        encode_json_lines(DAL)
        + b"\n"
        + encode_json_lines({"id": "x", "item_name": "Soup", "type": "maybe"})
        + b"{oops\n"
        + encode_json_lines(FISH)
    )
    response = api.post("/v1/dishes", body=body)
    problem = response.json()
    assert response.status == 422
    assert problem["detail"].startswith("line 3 (id x): type must be veg or non_veg")
    assert [(record["record"], record["reason"]) for record in problem["records"]] == [
        (3, "invalid_record"),
        (4, "invalid_json"),
    ]
    assert api.read_records(Topic.DISHES) == []


def test_invalid_bodies_give_specific_errors(api):
    cases = [
        (b"", 400, "no record"),
        (b"[]", 400, "no record"),
        (b'{\n"item_name": "Dal",\n}', 400, "line"),
        (encode_json_lines(DAL, FISH, terminator=b""), 400, "--data-binary"),
        (create_png(), 400, "Content-Type"),
        (b'{"item_name": "Caf\xe9"}', 400, "UTF-8"),
        (b'"Dal"', 422, "JSON object"),
        (b'{"price": 3}', 422, "item_name"),
        (b'{"item_name": "Dal", "x": ' + b"[" * 900 + b"]" * 900 + b"}", 422, "nested"),
        (b"[" * 100_000, 400, "invalid JSON"),
        (orjson.dumps(DAL | {"x": "x" * limits.MAX_RECORD_BYTES}), 413, "bytes"),
        (b"{}\n" * (records.MAX_RECORDS + 1), 413, "records"),
        (b"[" + b"[]," * 2_000_000 + b"[]]", 413, "values"),
    ]
    for body, status, expected_detail in cases:
        response = api.post("/v1/dishes", body=body, headers={"Content-Type": "application/json"})
        assert (response.status, expected_detail in response.json()["detail"]) == (status, True), (
            response.data
        )
    assert api.read_records(Topic.DISHES) == []


def test_body_size_limit_applies_to_every_encoding(api):
    oversized_body = b" " * (bodies.MAX_JSON_BYTES + 1)
    assert api.post("/v1/dishes", body=oversized_body).status == 413
    assert api.post("/v1/dishes", body=iter([oversized_body])).status == 413
    assert (
        api.post(
            "/v1/dishes", body=gzip.compress(oversized_body), headers={"Content-Encoding": "gzip"}
        ).status
        == 413
    )
    assert api.post("/v1/dishes", body=b"not gzip", headers={"Content-Encoding": "gzip"}).status == 400


@pytest.mark.parametrize(("limit", "value"), [("MAX_CONCURRENT_BODIES", 2), ("MAX_BUFFERED_BYTES", 210)])
def test_body_limits_give_429_and_aborted_uploads_release_capacity(api, monkeypatch, limit, value):
    monkeypatch.setattr(bodies, limit, value)

    def post_during_two_uploads():
        with ExitStack() as stack:
            for _ in range(2):
                upload = stack.enter_context(socket.create_connection(("127.0.0.1", api.port)))
                upload.sendall(
                    b"POST /v1/dishes HTTP/1.1\r\nHost: localhost\r\nContent-Length: 999\r\n\r\n" + b" " * 100
                )
            api.get("/health/live")
            return api.post("/v1/dishes", DAL).status

    # The server may read a kept-alive request before it accepts the uploads' new connections.
    wait_until(lambda: post_during_two_uploads() == 429)
    wait_until(lambda: api.post("/v1/dishes", DAL).status == 202)


def test_backlog_limit_rejects_dishes_but_not_corrections(embedded):
    with run_api(embedded.settings, max_backlog=2) as api:
        assert api.post("/v1/dishes", [DAL, FISH, DAL]).status == 202
        response = api.post("/v1/dishes", DAL)
        assert (response.status, response.json()["reason"]) == (429, "backlog")
        assert int(response.headers["Retry-After"]) > 0
        assert api.post("/v1/corrections", DAL | {"type": "veg"}).status == 202
        assert len(api.read_records(Topic.DISHES)) == 3


def test_log_outage_gives_503_for_publish_but_not_predict(tmp_path, start_server):
    kafka = start_server(Kafka)
    with run_api(Deployment.create(tmp_path, kafka, start_server(Redis)).settings) as api:
        kafka.kill()
        with ThreadPoolExecutor(100) as executor:
            statuses = executor.map(lambda _: api.post("/v1/dishes", DAL).status, range(100))
            assert api.post("/v1/predict", FISH).json()["labels"]["type"]["value"] == "non_veg"
            assert set(statuses) == {503}


def test_correction_requires_labels_and_applies_to_next_request(backend_api):
    assert "requires `labels`" in backend_api.post("/v1/corrections", DAL).json()["detail"]
    assert backend_api.post("/v1/corrections", DAL | {"labels": {"type": "non_veg"}}).status == 202
    assert backend_api.post("/v1/predict", DAL).json()["labels"]["type"]["value"] == "non_veg"
    assert [record.key for record in backend_api.read_records(Topic.CORRECTIONS)] == [b"a"]


def test_uploaded_photo_is_stored_by_hash(api):
    response = api.post(
        "/v1/images?id=p&ingredient=Rice&ingredient=egg",
        body=create_png(),
        headers={"Content-Type": "image/png"},
    )
    [reference] = response.json()["images"]
    assert reference.endswith(hashlib.sha256(create_png()).hexdigest())
    assert PhotoStore(api.settings).read(reference) == create_png()
    assert api.read_events(Topic.IMAGES) == [
        {"id": "p", "image": reference, "labels": {"ingredients": ["rice", "egg"]}}
    ]


def test_source_query_parameter_is_rejected_with_json_records(api):
    assert "query parameter 'source' is not valid" in api.post("/v1/dishes?source=goa", DAL).json()["detail"]


def test_unnamed_upload_id_is_derived_from_content(api):
    colors = ("red", "blue", "red")
    ids = [
        api.post("/v1/images", body=create_png(color), headers={"Content-Type": "image/png"}).json()["ids"]
        for color in colors
    ]
    assert ids[0] == ids[2] != ids[1]


def test_form_matches_dishes_to_photos_by_file_name(api):
    dishes = orjson.dumps([DAL | {"image": "dal.png"}, FISH])
    response = api.post("/v1/dishes", fields=[("record", dishes), ("photo", ("dal.png", create_png()))])
    assert api.read_events(Topic.DISHES) == [DAL | {"image": response.json()["images"][0]}, FISH]
    unmatched_response = api.post(
        "/v1/dishes", fields=[("record", dishes), ("photo", ("other.png", create_png()))]
    )
    assert (unmatched_response.status, "other.png" in unmatched_response.json()["detail"]) == (422, True)


def test_invalid_photo_rejects_whole_form(api):
    response = api.post("/v1/images", fields=[("a", ("a.png", create_png())), ("b", ("b.svg", b"<svg/>"))])
    assert (response.status, response.json()["records"][0]["id"]) == (422, "b.svg")
    assert api.read_records(Topic.IMAGES) == []
    assert not (api.settings.home / "photos").exists()


def test_photo_references_and_new_ingredients_are_published_to_images(api):
    events = [{"id": "p", "image": "menus/p.jpg"}, {"ingredient": "jackfruit"}]
    assert api.post("/v1/images", events).json()["ids"] == ["p", "jackfruit"]
    assert api.read_events(Topic.IMAGES) == events

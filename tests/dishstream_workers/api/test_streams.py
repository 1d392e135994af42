import socket
from contextlib import closing, contextmanager
from itertools import islice

import orjson

from dishstream.events.topics import Topic
from dishstream_workers.api.http import responses
from dishstream_workers.api.routes import streams
from harness.polling import wait_until
from tests.support.api import run_api


@contextmanager
def open_stream(api, path="/v1/predictions", last_event_id=None):
    """Yield an iterator over the stream's events, each a dict of its fields."""

    def parse_events():
        fields = {}
        for line in response:
            name, _, value = line.decode().rstrip("\n").partition(": ")
            if name:
                fields[name] = value
            else:
                yield fields
                fields = {}

    response = api.get(
        path, headers={"Last-Event-ID": last_event_id} if last_event_id else {}, preload_content=False
    )
    with closing(response):
        yield parse_events()


def publish_results(api, indices, topic=Topic.PREDICTIONS, **fields):
    api.publish_events(topic, *({"id": f"d{index}", **fields} for index in indices))


def take_data_events(events, event_count):
    return list(islice((event for event in events if "data" in event), event_count))


def test_resume_delivers_each_event_once_across_partitions(backend_api):
    publish_results(backend_api, [999])
    with open_stream(backend_api) as events:
        last_event_id = next(events)["id"]
    publish_results(backend_api, range(30))
    received = []
    for event_count in (1, 12, 17):
        with open_stream(backend_api, last_event_id=last_event_id) as events:
            received += take_data_events(events, event_count)
        last_event_id = received[-1]["id"]
    assert sorted(orjson.loads(event["data"])["id"] for event in received) == sorted(
        f"d{index}" for index in range(30)
    )
    assert last_event_id.count(":") == len(backend_api.log.get_offset_ranges(Topic.PREDICTIONS))


def test_stream_from_oldest_includes_tombstones(api):
    publish_results(api, [1])
    with open_stream(api, "/v1/predictions?from=oldest") as events:
        api.log.append(Topic.PREDICTIONS, [(b"d1", None, ())])
        first, second = take_data_events(events, 2)
    assert (first.get("event"), first["data"]) == (None, '{"id":"d1"}')
    assert (second["event"], second["data"]) == ("delisted", '{"id":"d1"}')


def test_ingredients_stream_delivers_photo_results(api):
    with open_stream(api, "/v1/ingredients") as events:
        publish_results(api, [1], Topic.INGREDIENTS)
        assert take_data_events(events, 1)[0]["data"] == '{"id":"d1"}'


def test_expired_offsets_produce_gap_event(embedded):
    with run_api(embedded.settings, embedded_topic_bytes=1) as api:
        for index in range(3):
            publish_results(api, [index])
        with open_stream(api, last_event_id="0:0") as events:
            assert next(events)["event"] == "gap"


def test_invalid_last_event_id_is_rejected(api):
    statuses = [
        api.get("/v1/predictions", headers={"Last-Event-ID": event_id}).status
        for event_id in ("17", "0:-1", "0:5", "3:0")
    ]
    assert statuses == [400, 400, 409, 409]


def test_stream_count_is_limited_and_stalled_client_is_disconnected(api, monkeypatch):
    monkeypatch.setattr(streams, "MAX_OPEN_STREAMS", 1)
    monkeypatch.setattr(responses, "WRITE_TIMEOUT_SECONDS", 0.2)

    def get_stream_status():
        with closing(api.get("/v1/predictions", preload_content=False)) as response:
            return response.status

    with socket.create_connection(("127.0.0.1", api.port)) as stalled_client:
        stalled_client.sendall(b"GET /v1/predictions HTTP/1.1\r\nHost: localhost\r\n\r\n")
        assert b" 200 " in stalled_client.recv(64)
        assert get_stream_status() == 429
        publish_results(api, range(3_000), padding="x" * 10_000)
        wait_until(lambda: get_stream_status() == 200)


def test_shutdown_closes_open_streams(embedded):
    with run_api(embedded.settings) as api:
        response = api.get("/v1/predictions", preload_content=False)
    assert response.read() == b"retry: 1000\nid: 0:0\n\n"

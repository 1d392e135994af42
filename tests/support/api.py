"""Runs the API in a thread on a loopback port, without other workers."""

import io
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import orjson
import urllib3
from PIL import Image

from dishstream.deployment import connect
from dishstream.events.topics import Role, Topic
from dishstream.log.base import compute_lag, read_all
from dishstream_workers.api.server import run_api_server
from harness.polling import wait_until
from harness.servers import find_free_port


def create_png(color="orange", size=(48, 32)):
    buffer = io.BytesIO()
    Image.new("RGB", size, color).save(buffer, "PNG")
    return buffer.getvalue()


def make_review(record_id, name="Mystery Bowl", reason="unsure", priority=0.5, **fields):
    """Build a review event for a dish."""
    answer = {"value": None, "best": "veg", "p": 0.7, "because": []}
    return {
        "id": record_id,
        "reason": reason,
        "priority": priority,
        "record": {"id": record_id, "item_name": name, **fields},
        "prediction": {"id": record_id, "model_version": 0, "novel": False, "labels": {"type": answer}},
    }


def make_photo_review(record_id, image, dish=None):
    """Build a review event for a photo. With `dish`, its reason is `conflict`."""
    ingredients = [{"name": "chicken", "p": 0.6}, {"name": "rice", "p": 0.5}]
    return {
        "id": record_id,
        "reason": "conflict" if dish else "unsure",
        "priority": 1 if dish else 0.4,
        "record": {"id": record_id, "image": image, "dish": dish and {"id": record_id, **dish}},
        "prediction": {
            "id": record_id,
            "model_version": 0,
            "food": True,
            "ingredients": ingredients,
            "conflict": bool(dish),
        },
    }


class ApiClient:
    def __init__(self, port, deployment):
        self.port = port
        self.url = f"http://127.0.0.1:{port}"
        self.settings, self.log, self.versions = deployment.settings, deployment.log, deployment.versions
        self._pool = urllib3.PoolManager(retries=False, timeout=120)

    def request(self, method, path, token=None, headers=None, **options):
        headers = (headers or {}) | ({"Authorization": f"Bearer {token}"} if token else {})
        return self._pool.request(method, self.url + path, headers=headers, **options)

    def get(self, path, **options):
        return self.request("GET", path, **options)

    def post(self, path, json=None, **options):
        return self.request("POST", path, json=json, **options)

    def responds_ok(self, path):
        with suppress(urllib3.exceptions.HTTPError):
            return self.get(path).status == 200

    def publish_events(self, topic, *events):
        self.log.append(topic, [(event["id"].encode(), orjson.dumps(event), ()) for event in events])

    def read_records(self, topic):
        return [record for batch in read_all(self.log, topic) for record in batch.records]

    def read_events(self, topic):
        return [orjson.loads(record.value) for record in self.read_records(topic)]

    def get_queued_ids(self, **options):
        return [question["id"] for question in self.get("/v1/reviews", **options).json()["questions"]]

    def enqueue_reviews(self, *reviews):
        """Publish `reviews`, and wait until the API has consumed them."""
        self.publish_events(Topic.REVIEW, *reviews)
        wait_until(lambda: compute_lag(self.log, Role.API, Topic.REVIEW) == 0)


@contextmanager
def run_api(settings, peers=None, startup_path="/health/ready", **overrides):
    settings = type(settings)(**{**dict(settings), "port": find_free_port(), **overrides})
    stop = threading.Event()
    with connect(settings) as deployment, ThreadPoolExecutor(1) as executor:
        future = executor.submit(
            run_api_server, settings, deployment.log, deployment.versions.store, stop, peers or {}
        )
        try:
            client = ApiClient(settings.port, deployment)
            wait_until(lambda: future.done() or client.responds_ok(startup_path))
            if future.done():
                future.result()
            yield client
        finally:
            stop.set()
        future.result()

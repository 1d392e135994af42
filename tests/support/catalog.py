"""Runs text and catalog workers in threads beside the API, and drives them as a client does."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from urllib.parse import quote

import orjson

from dishstream.deployment import connect
from dishstream.events.topics import INPUT_TOPICS, Role, Topic
from dishstream.log.base import compute_lag, get_end_offsets
from dishstream.monitoring.history import History
from dishstream.monitoring.metrics import Metrics
from dishstream_workers.runner import create_worker
from harness.polling import wait_until
from tests.support.api import run_api

SOUP = {"id": "a", "item_name": "Zorvim of the Day", "description": "quaxplu", "source": "cafe"}
CHICKEN_SOUP = SOUP | {"description": "chicken and peanut"}


@contextmanager
def run_worker(settings, role):
    stop = threading.Event()
    with (
        connect(settings) as deployment,
        closing(History(deployment.versions.store)) as history,
        ThreadPoolExecutor(1) as executor,
    ):
        worker, close_worker = create_worker(role, deployment, Metrics(role), history, stop)
        future = executor.submit(deployment.log.consume, role, worker, stop)
        try:
            wait_until(lambda: future.done() or worker.get_capacity(), timeout=600)
            yield future
        finally:
            stop.set()
            future.result()
            close_worker()


class CatalogClient(ExitStack):
    def __init__(self, settings, roles=(Role.TEXT, Role.CATALOG)):
        super().__init__()
        self.settings = settings
        self.api = self.enter_context(run_api(settings))
        self.log = self.api.log
        self.catalog = self.enter_context(connect(settings)).catalog
        self._workers = {}
        for role in roles:
            self.start_worker(role)

    def start_worker(self, role):
        stack = self.enter_context(ExitStack())
        self._workers[role] = stack, stack.enter_context(run_worker(self.settings, role))

    def stop_worker(self, role):
        self._workers.pop(role)[0].close()

    def wait_until_idle(self):
        """Wait until the running workers have consumed and published everything."""

        def is_idle():
            for _, future in self._workers.values():
                assert not future.done(), future.result()
            end_offsets = [
                get_end_offsets(self.log, topic) for topic in (Topic.PREDICTIONS, Topic.CORRECTIONS)
            ]
            for role in (*self._workers, Role.API):
                if any(compute_lag(self.log, role, topic) for topic in INPUT_TOPICS[role]):
                    return False
            if Role.CATALOG in self._workers:
                with self.catalog.open_session() as session:
                    if session.get_earliest_due_time() is not None:
                        return False
            return end_offsets == [
                get_end_offsets(self.log, topic) for topic in (Topic.PREDICTIONS, Topic.CORRECTIONS)
            ]

        wait_until(is_idle)

    def publish(self, *events, topic=Topic.DISHES):
        self.api.publish_events(topic, *events)
        self.wait_until_idle()

    def publish_tombstone(self, dish_id, topic=Topic.DISHES):
        self.log.append(topic, [(dish_id.encode(), None, ())])
        self.wait_until_idle()

    def correct(self, dish_id, labels, **fields):
        response = self.api.post("/v1/corrections", {"id": dish_id, "labels": labels, **fields})
        self.wait_until_idle()
        return response

    def get_entry(self, dish_id, suffix=""):
        return self.api.get(f"/v1/dishes/{quote(dish_id, safe='')}{suffix}").json()

    def get_history(self, dish_id):
        return self.get_entry(dish_id, "/history")["history"]

    def list_ids(self, query=""):
        return [entry["id"] for entry in self.api.get(f"/v1/dishes?{query}").json()["dishes"]]

    def list_published(self, dish_id, label="type"):
        """Return the `value` of each prediction of `dish_id`, or "delisted" for a tombstone."""
        records = (item for item in self.api.read_records(Topic.PREDICTIONS) if item.key == dish_id.encode())
        return [
            orjson.loads(record.value)["labels"][label]["value"] if record.value else "delisted"
            for record in records
        ]

    def get_value(self, dish_id, label="type"):
        """Return the catalog's `value`, which must also be the last one on the topic."""
        value = self.get_entry(dish_id)["prediction"]["labels"][label]["value"]
        assert self.list_published(dish_id, label)[-1] == value
        return value

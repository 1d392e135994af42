"""An older record never replaces a newer one, through real workers on both logs."""

import threading
import time
from contextlib import closing

import orjson
import pytest
from confluent_kafka import Producer

from dishstream.catalog.database import Catalog
from dishstream.catalog.session import Session
from dishstream.events.topics import Role, Topic
from dishstream.log.kafka.topics import get_topic_name
from dishstream.serving import stale_records
from dishstream_workers.text import TextWorker
from harness.commands import run_command
from harness.deployment import Deployment
from harness.polling import wait_until
from tests.support.catalog import CatalogClient, run_worker

OLDER = {"id": "a", "item_name": "Veg Curry", "updated_at": "2026-01-01T00:00:00Z"}
NEWER = {"id": "a", "item_name": "Chicken Curry", "updated_at": "2026-01-02T00:00:00Z"}


def produce_to_partition(settings, partition, *dishes):
    producer = Producer({"bootstrap.servers": settings.kafka})
    for dish in dishes:
        producer.produce(get_topic_name(settings, Topic.DISHES), orjson.dumps(dish), partition=partition)
    assert producer.flush(30) == 0


def delete_index(settings):
    paths = list(settings.home.glob("update-times*"))
    assert paths
    for path in paths:
        path.unlink()


def restart_text_worker(client, keep_index):
    client.stop_worker(Role.TEXT)
    if not keep_index:
        delete_index(client.settings)
    client.start_worker(Role.TEXT)


@pytest.fixture
def expiring_settings(tmp_path):
    """An embedded deployment whose `dishes` expire once they are consumed."""
    return Deployment.create(tmp_path / "home", retention_hours=1e-7).settings


def expire_dishes(client):
    retained_stop = client.log.get_offset_ranges(Topic.DISHES)[0].stop
    client.publish({"id": "other", "item_name": "Dal"})
    assert client.log.get_offset_ranges(Topic.DISHES)[0].start >= retained_stop


@pytest.fixture
def published_values(monkeypatch):
    """The `type` values that text workers output for id "a", for a log that expires them at once."""
    values, process = [], TextWorker.process

    def record_outputs(worker, batches):
        result = process(worker, batches)
        messages = result.outgoing.get(Topic.PREDICTIONS, ())
        values.extend(
            orjson.loads(value)["labels"]["type"]["value"] for key, value, _ in messages if key == b"a"
        )
        return result

    monkeypatch.setattr(TextWorker, "process", record_outputs)
    return values


@pytest.mark.parametrize("keep_index", [True, False])
def test_older_record_is_not_answered_after_a_restart(deployment, keep_index):
    with CatalogClient(deployment.settings, [Role.TEXT]) as client:
        client.publish(NEWER, NEWER | {"id": "b"})
        client.publish_tombstone("b")
        restart_text_worker(client, keep_index)
        client.publish(OLDER, OLDER | {"id": "b"}, OLDER | {"id": "c"})
        assert [client.list_published(dish_id) for dish_id in "abc"] == [
            ["non_veg"],
            ["non_veg", "delisted"],
            ["veg"],
        ]
        client.publish(NEWER | {"id": "b"}, NEWER | {"id": "c"})
        assert [client.list_published(dish_id)[-1] for dish_id in "bc"] == ["non_veg", "non_veg"]


def test_held_batch_is_committed_only_after_the_index_has_loaded(embedded, monkeypatch):
    with CatalogClient(embedded.settings, [Role.TEXT]) as client:
        client.publish(NEWER)
        restart_text_worker(client, keep_index=False)
        with monkeypatch.context() as patch:
            patch.setattr(stale_records, "_READ_STEP_SECONDS", -1)
            client.api.publish_events(Topic.DISHES, OLDER, OLDER | {"id": "b"})
            time.sleep(0.5)
            assert client.log.get_committed_offsets(Role.TEXT, Topic.DISHES) == {0: 1}
        client.wait_until_idle()
        assert (client.list_published("a"), client.list_published("b")) == (["non_veg"], ["veg"])


def test_superseded_record_of_a_backlog_is_learned_but_not_answered(embedded):
    with CatalogClient(embedded.settings, []) as client:
        client.publish(OLDER | {"type": "veg"}, NEWER)
        client.start_worker(Role.TEXT)
        client.wait_until_idle()
        assert client.list_published("a") == ["non_veg"]
        assert [item["dish"]["item_name"] for item in client.api.read_events(Topic.EXAMPLES)] == ["Veg Curry"]


def test_rescore_skips_a_record_that_is_older_than_one_before_its_range(embedded):
    with CatalogClient(embedded.settings, [Role.TEXT]) as client:
        client.publish(NEWER)
        time.sleep(2)
        client.publish(OLDER)
        run_command(embedded, "rescore", "--since", "2s")
        assert "veg" not in client.list_published("a")


def test_feed_without_updated_at_creates_no_index(embedded):
    with CatalogClient(embedded.settings, [Role.TEXT]) as client:
        client.publish({"id": "a", "item_name": "Dal"})
        client.publish_tombstone("a")
    assert not list(embedded.settings.home.glob("update-times*"))


def test_index_outlives_the_retention(expiring_settings, published_values):
    with CatalogClient(expiring_settings, [Role.TEXT]) as client:
        client.publish(NEWER)
        expire_dishes(client)
        restart_text_worker(client, keep_index=True)
        client.publish(OLDER)
    assert published_values == ["non_veg"]


def test_catalog_supplies_the_time_of_an_expired_record(expiring_settings, published_values):
    with CatalogClient(expiring_settings) as client:
        client.publish(NEWER)
        expire_dishes(client)
        restart_text_worker(client, keep_index=False)
        client.publish(OLDER)
    assert published_values == ["non_veg"]


def test_claims_are_withheld_if_only_a_blocked_catalog_could_verify_them(
    expiring_settings, published_values, monkeypatch
):
    with (
        CatalogClient(expiring_settings, [Role.TEXT]) as client,
        closing(Catalog(client.settings)) as catalog,
    ):
        catalog.migrate()
        client.publish(NEWER)
        expire_dishes(client)
        restart_text_worker(client, keep_index=False)
        unblocked = threading.Event()
        monkeypatch.setattr(Session, "get_dish_columns", lambda *_: unblocked.wait(60) and {})
        client.publish(OLDER)
        unblocked.set()
    assert published_values == ["non_veg", None]


def test_workers_agree_across_partitions_and_rebalances(cluster, tmp_path, monkeypatch):
    settings, workers, assign = cluster.settings, {}, TextWorker.assign

    def record_assignment(worker, partitions):
        assign(worker, partitions)
        workers[worker] = [index for topic, index in partitions if topic is Topic.DISHES]

    monkeypatch.setattr(TextWorker, "assign", record_assignment)
    with CatalogClient(settings, [Role.TEXT]) as client:
        for partition, dish_id in enumerate("ab"):
            produce_to_partition(settings, partition, NEWER | {"id": dish_id})
        client.wait_until_idle()
        # A home that cannot be created, so this worker shares no index and has no permanent one.
        (tmp_path / "file").touch()
        with run_worker(settings.model_copy(update={"home": tmp_path / "file/home"}), Role.TEXT):
            wait_until(lambda: sorted(workers.values()) == [[0], [1]])
            for partition, dish_id in enumerate("cd"):
                produce_to_partition(settings, partition, NEWER | {"id": dish_id})
            for partition in (0, 1):
                produce_to_partition(settings, partition, *(OLDER | {"id": dish_id} for dish_id in "abcd"))
            client.wait_until_idle()
            assert [client.list_published(dish_id) for dish_id in "abcd"] == [["non_veg"]] * 4

            # One worker accepts the older record, and delivers its answer after the newer one is published.
            accepted, process = threading.Event(), TextWorker.process

            def delay_delivery(worker, batches):
                result = process(worker, batches)
                if workers[worker] == [0] and result.outgoing.get(Topic.PREDICTIONS):
                    accepted.set()
                    time.sleep(2.5)
                return result

            monkeypatch.setattr(TextWorker, "process", delay_delivery)
            produce_to_partition(settings, 0, OLDER | {"id": "e"})
            assert accepted.wait(30)
            produce_to_partition(settings, 1, NEWER | {"id": "e"})
            client.wait_until_idle()
            assert client.list_published("e") == ["veg", "non_veg"]


def test_common_time_formats_order_records(embedded):
    times = [
        "2026-06-02 12:00:00+00",
        "2026-06-02 17:30:00.000 +0530",
        "2026-06-02 12:00:00 UTC",
        "2026-06-02 14:00:00 +0200 CEST",
        "2026-06-02T14:00+02:00[Europe/Paris]",
        "2026/06/02 12:00",
        "20260602T120000Z",
        "Tue, 02 Jun 2026 12:00:00 GMT",
        1780401600,
        1780401600_000_000,
        "1780401600000000000",
        {"$date": "2026-06-02T12:00:00Z"},
    ]
    with CatalogClient(embedded.settings, [Role.TEXT]) as client:
        client.publish(*(NEWER | {"id": str(index), "updated_at": item} for index, item in enumerate(times)))
        client.publish(*(OLDER | {"id": str(index)} for index in range(len(times))))
        published_times = [item.get("updated_at") for item in client.api.read_events(Topic.PREDICTIONS)]
        assert published_times == ["2026-06-02T12:00:00.000000Z"] * len(times)


def test_unsupported_time_withholds_claims_until_a_reviewer_confirms_them(embedded):
    times = ["01/02/2026", "yesterday", "2026-06-02 12:00:00 IST", "2026-13-45", [2026, 6, 2]]
    ids = [str(index) for index in range(len(times))]
    with CatalogClient(embedded.settings) as client:
        client.publish(
            OLDER, *(OLDER | {"id": key, "updated_at": item} for key, item in zip(ids, times, strict=True))
        )
        client.publish(NEWER | {"id": "b", "updated_at": times[0]})
        assert [client.list_published(dish_id) for dish_id in ids] == [[None]] * len(ids)
        assert client.list_ids("label=type:null") == ids
        assert client.get_entry("0")["prediction"]["labels"]["type"]["withheld"] == {
            "reason": "unverified_record"
        }
        assert (client.get_value("a"), client.get_value("b")) == ("veg", "non_veg")
        client.correct("0", {"type": "veg"})
        assert client.get_value("0") == "veg"

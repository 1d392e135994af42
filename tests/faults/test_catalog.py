"""The catalog loses nothing to a crash or an outage, and its absence never holds up predictions."""

from confluent_kafka.admin import AdminClient

from dishstream.events.topics import Role, Topic
from dishstream.log.base import get_end_offsets
from dishstream.log.kafka.clients import get_group_name
from harness.deployment import Deployment, delete_catalog_schema, delete_cluster_data
from harness.polling import wait_until
from harness.servers import Postgres
from tests.support.api import run_api
from tests.support.catalog import CatalogClient

SOUP = {"id": "a", "item_name": "Zorvim of the Day"}


def test_database_crash_loses_nothing_and_delays_no_prediction(tmp_path, start_server):
    postgres = start_server(Postgres)
    with CatalogClient(Deployment.create(tmp_path, postgres=postgres).settings) as client:
        client.publish(SOUP)
        postgres.kill()
        client.api.post("/v1/dishes", {"id": "b", "item_name": "Prawn Curry"})
        wait_until(lambda: client.list_published("b") == ["non_veg"])
        assert client.api.post("/v1/corrections", SOUP | {"type": "veg"}).status == 202
        client.api.post("/v1/corrections", {"id": "b", "item_name": "Prawn Curry", "labels": {"lupin": True}})
        wait_until(lambda: client.list_published("b", "lupin")[-1] is True)
        assert [client.api.get(path).status for path in ("/v1/dishes", "/v1/reviews")] == [503, 200]
        postgres.start()
        client.wait_until_idle()
        assert (client.get_value("a"), client.get_value("b")) == ("veg", "non_veg")


def test_cluster_without_catalog_takes_corrections_and_rereads_them_silently(cluster):
    with CatalogClient(cluster.settings, [Role.TEXT]) as client:
        client.publish(SOUP)
        assert client.api.post("/v1/corrections", SOUP | {"type": "veg"}).status == 202
        client.wait_until_idle()
        client.publish(SOUP | {"item_name": "Chicken Curry"})
        client.stop_worker(Role.TEXT)
        admin = AdminClient({"bootstrap.servers": cluster.settings.kafka, "log_level": 0})
        for deletion in admin.delete_consumer_groups([get_group_name(cluster.settings, Role.TEXT)]).values():
            deletion.result()
        end_offsets = get_end_offsets(client.log, Topic.CORRECTIONS)
        client.start_worker(Role.TEXT)
        client.wait_until_idle()
        values = client.list_published("a")
        assert (values[:3], values[-1]) == ([None, "veg", "non_veg"], "non_veg")
        # `dishes` is read again too, so there is one prediction for each of its records and no other.
        assert (len(values), get_end_offsets(client.log, Topic.CORRECTIONS)) == (5, end_offsets)
    assert not list(cluster.settings.home.glob("catalog*"))


def test_api_replicas_share_one_review_queue_and_catalog(tmp_path, kafka, redis, postgres, request):
    """Kafka, Redis and PostgreSQL. The second replica has its own home, as on another host."""
    settings = Deployment.create(tmp_path / "first", kafka, redis, postgres).settings
    request.addfinalizer(lambda: (delete_cluster_data(settings), delete_catalog_schema(settings)))
    with CatalogClient(settings) as client, run_api(settings, home=tmp_path / "second") as second:
        first = client.api
        client.publish(*(SOUP | {"id": dish_id} for dish_id in "abcdef"))
        wait_until(lambda: len(first.get_queued_ids()) == 6)
        ids, page = second.get_queued_ids(), first.get("/v1/reviews?limit=3").json()
        assert second.get_queued_ids(fields={"cursor": page["cursor"]}) == ids[3:]
        assert second.post("/v1/corrections", {"id": ids[0], "type": "veg", "reviewer": "Asha"}).status == 202
        assert first.post("/v1/corrections", {"id": ids[0], "labels": {"soy": True}}).status == 202
        second.request("DELETE", f"/v1/reviews/{page['questions'][1]['key']}")
        client.publish_tombstone(ids[2])
        assert first.get_queued_ids() == second.get_queued_ids() == ids[3:]
        assert second.post("/v1/corrections", {"id": ids[2], "type": "veg"}).status == 409
        assert (client.get_value(ids[0]), client.get_value(ids[0], "soy")) == ("veg", True)
        wait_until(lambda: second.get(f"/v1/dishes/{ids[0]}").json() == client.get_entry(ids[0]))
        assert [item["reviewer"] for item in client.get_history(ids[0])] == [None, "Asha", None]
    assert not list(tmp_path.glob("*/catalog*"))

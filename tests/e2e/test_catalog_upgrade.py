"""A home written by release 0.2.0 fills its catalog from its topics, and keeps its corrections."""

import json
import tarfile

from dishstream.events.topics import Topic
from harness.commands import read_topic
from harness.deployment import Deployment
from tests.support.catalog import CatalogClient


def test_catalog_fills_from_old_topics_and_old_correction_merges(shared, tmp_path):
    with tarfile.open(shared / "cases/home-0.2.0.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    correction = json.loads((tmp_path / "upgrade-inputs/correction.jsonl").read_text())
    with CatalogClient(Deployment.create(tmp_path / "home-0.2.0").settings) as client:
        client.wait_until_idle()
        ids = [dish_id.encode() for dish_id, _ in read_topic(client.log, Topic.DISHES)]
        with client.catalog.open_session() as session:
            assert session.get_dishes(ids).keys() == set(ids) != set()
        expected_type = correction.pop("type")
        client.publish(correction)
        client.correct(correction["id"], {"cuisine": "goan"})
        client.publish(correction)
        entry = client.get_entry(correction["id"])
    assert {item["label"]: (item["value"], item["status"]) for item in entry["corrections"]} == {
        "type": (expected_type, "active"),
        "cuisine": ("goan", "active"),
    }

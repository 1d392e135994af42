"""How the catalog follows new records, legends, versions and databases."""

import csv
from urllib.parse import quote

from dishstream.catalog import intake, name_index, search
from dishstream.events.topics import Role, Topic
from dishstream.operations.versions import roll_back_version
from harness.commands import run_command, run_json_command, write_records
from harness.deployment import Deployment
from harness.dishes import generate_dishes
from harness.polling import wait_until
from tests.support.catalog import CHICKEN_SOUP, SOUP, CatalogClient


def test_older_record_never_replaces_a_newer_one(client, embedded):
    older = {"id": "a", "item_name": "Dal", "updated_at": "2027-01-02T05:00:00+05:30"}
    client.publish(older | {"item_name": "Chicken Curry", "updated_at": "2027-01-02T00:00:00"}, older)
    run_command(embedded, "rescore", "--since", "1h")
    assert client.list_published("a") == ["non_veg", "non_veg"]
    client.stop_worker(Role.TEXT)
    client.start_worker(Role.TEXT)
    client.publish(older)
    assert (client.get_value("a"), len(client.get_history("a"))) == ("non_veg", 1)
    predictions = client.api.read_events(Topic.PREDICTIONS)
    assert {item["labels"]["type"]["value"]: item["updated_at"] for item in predictions} == {
        "non_veg": "2027-01-02T00:00:00.000000Z"
    }


def test_batch_that_repeats_ids_across_chunks_is_stored_in_order(catalog_deployment, monkeypatch):
    monkeypatch.setattr(intake, "CHUNK_SIZE", 2)
    monkeypatch.setattr(name_index, "BLOCK_SIZE", 2)
    monkeypatch.setattr(search, "SCAN_WINDOW_SIZE", 0)
    values = [
        (b"a", b'{"id": "a", "item_name": "Dal"}'),
        (b"b", b'{"id": "b",\n "item_name": " Prawn Curry ", "ingredients": []}'),
        (b"c", b"{"),
        (b"d", b'{"item_name": "Dal"}'),
        (b"d", None),
        (b"a", b'{"id": "a", "item_name": "Chicken Curry"}'),
    ]
    with CatalogClient(catalog_deployment.settings) as client:

        def get_indexed_count():
            with client.catalog.open_session() as session:
                return session.open_name_index().last_number

        for _ in range(2):
            client.log.append(Topic.DISHES, [(key, value, ()) for key, value in values])
            client.wait_until_idle()
            wait_until(get_indexed_count)
            assert client.list_ids() == client.list_ids("q=curry&label=type:non_veg") == ["a", "b"]
        assert [item["record"]["item_name"] for item in client.get_history("a")] == [
            "Dal",
            "Chicken Curry",
        ] * 2
        record = {"id": "b", "item_name": "Prawn Curry"}
        assert [item["record"] for item in (client.get_entry("b"), *client.get_history("b"))] == [record] * 2
        assert client.get_entry("d")["delisted"]


def test_later_legend_gives_the_answers_of_a_resent_dish(tmp_path):
    dish = {"id": "a", "item_name": "Dal Tadka (Q)", "allergens": ["9"], "source": "cafe"}
    with CatalogClient(Deployment.create(tmp_path, refresh_seconds=0).settings) as client:
        client.publish(dish, dish | {"id": "b", "source": "grill"}, SOUP | {"id": "c"})
        assert client.get_value("a", "peanut") is None
        client.api.versions.legends.put("cafe", {"Q": "peanuts", "9": "sesame"})
        wait_until(lambda: client.list_published("a", "peanut")[-1])
        assert client.get_value("a", "sesame") is True
        entry, history = client.get_entry("a"), client.get_history("a")
        assert history[-1]["changes"]["peanut"] == {"before": None, "after": True}
        client.publish(dish)
        assert (client.get_entry("a")["record"], client.get_history("a")) == (entry["record"], history)
        assert [len(client.list_published(dish_id)) for dish_id in "bc"] == [1, 1]


def test_later_legend_overrides_the_usual_meaning_of_a_tag(tmp_path):
    dishes = [
        {"id": "a", "item_name": "Tomato Soup", "tags": ["VG"], "source": "cafe"},
        {"id": "b", "item_name": "Rice", "tags": "GF, DF", "source": "cafe", "options": [{"name": "Large"}]},
    ]
    deployment = Deployment.create(tmp_path, refresh_seconds=0)
    with CatalogClient(deployment.settings) as client:
        assert client.api.post("/v1/dishes", dishes).status == 202
        client.wait_until_idle()
        assert (client.get_value("a", "vegan"), client.get_value("b", "gluten")) == (True, False)
        client.api.versions.legends.put("cafe", {"VG": "vegetarian", "GF": "Gluten"})
        wait_until(lambda: client.list_published("b", "gluten")[-1])
        client.wait_until_idle()
        assert not client.get_value("a", "vegan")
        records = [client.get_entry(dish_id)["record"] for dish_id in "ab"]
        assert [record["description"] for record in records] == ["vegetarian", "dairy free"]
        client.stop_worker(Role.CATALOG)
        assert "Published 2 predictions" in run_command(deployment, "rescore", "--since", "1h").stderr
        assert not client.get_value("a", "vegan")
        assert client.get_value("b", "gluten") is True
        client.start_worker(Role.CATALOG)
        client.publish(*dishes)
        assert [client.get_entry(dish_id)["record"] for dish_id in "ab"] == records


def test_search_matches_base_letters_and_omitted_apostrophes(client):
    names = ["Łosoś", "Đậu hũ", "Smørrebrød", "Fıstıklı", "Shepherd’s Pie", "Canard à l'orange"]
    queries = ["losos", "dau hu", "smorre", "fistik", "shepherds", "orange"]
    client.publish(*({"id": f"d{index}", "item_name": name} for index, name in enumerate(names)))
    for texts in (names, queries):
        assert [client.list_ids(f"q={quote(text)}") for text in texts] == [
            [f"d{index}"] for index in range(6)
        ]


def test_new_version_and_rollback_republish_only_changed_dishes(tmp_path):
    deployment = Deployment.create(tmp_path / "home", refresh_seconds=0, only="cuisine")
    training = generate_dishes(600)
    dishes = [{"id": f"probe-{n}", "item_name": item["item_name"]} for n, item in enumerate(training[:20])]
    with CatalogClient(deployment.settings) as client:
        client.publish(*dishes, SOUP)
        run_command(deployment, "learn", write_records(tmp_path / "labels.jsonl", training))
        version = client.api.versions.get_serving_manifest().version
        differences = run_json_command(deployment, "models", "diff", 0, version, "--json")
        changed_ids = {item["id"] for item in differences if item["id"].startswith("probe")}
        assert changed_ids
        wait_until(lambda: not changed_ids & set(client.list_ids("label=cuisine:null&limit=500")))
        roll_back_version(client.log, client.api.versions, 0)
        wait_until(lambda: changed_ids <= set(client.list_ids("label=cuisine:null&limit=500")))
        client.wait_until_idle()
        assert [record.key for record in client.api.read_records(Topic.PREDICTIONS)].count(b"a") == 1
        assert [item["version"] for item in client.get_history(min(changed_ids))][-1] == 0


def test_backup_moves_the_catalog_to_another_database(embedded, catalog_deployment, tmp_path):
    with CatalogClient(embedded.settings) as client:
        client.publish(SOUP, {"id": "b", "item_name": "=Prawn Curry"})
        client.correct("a", {"type": "veg"}, reviewer="Asha")
        expected = client.get_entry("a"), client.get_history("a")
    run_command(embedded, "backup", tmp_path / "backup.gz")
    run_command(catalog_deployment, "restore", tmp_path / "backup.gz")
    assert run_json_command(catalog_deployment, "dishes", "show", "a") == [expected[0]]
    assert run_json_command(catalog_deployment, "dishes", "history", "a") == expected[1]
    run_command(catalog_deployment, "dishes", "list", "prawn", "--output", tmp_path / "dishes.csv")
    [row] = csv.DictReader((tmp_path / "dishes.csv").read_text("utf-8-sig").splitlines())
    assert (row["id"], row["item_name"][0], "non_veg" in row.values()) == ("b", "'", True)
    with CatalogClient(catalog_deployment.settings) as client:
        client.publish(CHICKEN_SOUP)
        # `restore` trains a new version, whose refresh may precede the new record.
        causes = [item["cause"] for item in client.get_history("a") if item["cause"] != "model"]
        assert (client.get_value("a"), causes) == ("non_veg", ["record", "correction", "record"])

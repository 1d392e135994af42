"""Corrections and photo conflicts, through the catalog worker and the API."""

from dishstream.events.topics import Role, Topic
from dishstream.serving import current_records
from harness.commands import run_command, run_json_command, write_records
from harness.deployment import Deployment
from harness.polling import wait_until
from tests.support.catalog import CHICKEN_SOUP, SOUP, CatalogClient


def get_questions(client):
    return {item["id"]: item["reason"] for item in client.api.get("/v1/reviews").json()["questions"]}


def get_question_key(client, dish_id):
    questions = client.api.get("/v1/reviews").json()["questions"]
    return next((item["key"] for item in questions if item["id"] == dish_id), None)


def get_statuses(entry):
    return {item["label"]: item["status"] for item in entry["corrections"]}


def test_complaint_is_traced_corrected_and_shown_as_fixed(catalog_deployment):
    dish = SOUP | {"id": "goa/{1} ü"}
    with CatalogClient(catalog_deployment.settings) as client:
        client.publish(dish, dish | {"description": " QUAXPLU"}, {"id": "b", "item_name": "Prawn Curry"})
        assert client.list_ids("q=zorv&source=cafe&label=type:null") == [dish["id"]]
        assert client.list_ids("q=b") == client.list_ids("label=type:non_veg") == ["b"]
        assert client.correct(dish["id"], {"egg": True}, reviewer="Asha", reason="ticket 7").status == 202
        client.correct(dish["id"], {"sesame": True}, reviewer="Ben")
        assert [client.get_value(dish["id"], label) for label in ("egg", "sesame")] == [True, True]
        client.correct(dish["id"], {"sesame": None})
        [correction] = client.get_entry(dish["id"])["corrections"]
        assert (correction["label"], correction["reviewer"], correction["status"]) == (
            "egg",
            "Asha",
            "active",
        )
        client.api.request("DELETE", "/v1/corrections", fields={"id": dish["id"], "reviewer": "Cy"})
        client.wait_until_idle()
        assert client.get_value(dish["id"], "egg") is None
        client.publish_tombstone(dish["id"])
        history = client.get_history(dish["id"])
        assert (client.list_ids(), client.get_entry(dish["id"])["delisted"]) == (["b"], True)
        assert client.list_published("b") == ["non_veg"]
        assert "'peanut'" in client.api.get("/v1/dishes?label=peanuts:true").json()["detail"]
        statuses = [client.api.get(f"/v1/dishes{path}").status for path in ("/c", "?label=type", "?cursor=x")]
    assert statuses == [404, 400, 400]
    assert [(item["cause"], item["reviewer"]) for item in history] == [
        ("record", None),
        ("correction", "Asha"),
        ("correction", "Ben"),
        ("withdrawal", None),
        ("withdrawal", "Cy"),
        ("delisting", None),
    ]
    assert (history[1]["reason"], history[1]["changes"]["egg"]) == (
        "ticket 7",
        {"before": None, "after": True},
    )


def test_claim_lapses_and_warning_persists_when_the_record_changes(client):
    thali = {"id": "b", "item_name": "Veg Thali"}
    client.publish(SOUP, thali)
    client.correct("a", {"vegan": True})
    client.correct("b", {"fish": True})
    assert client.get_value("a", "vegan") is True
    client.publish(CHICKEN_SOUP, thali | {"item_name": "Veg  Thali"})
    assert (client.get_value("a", "vegan"), client.get_value("b")) == (False, "non_veg")
    assert get_questions(client) == {"a": "changed"}
    client.publish(thali | {"item_name": "Dal Thali"})
    assert (client.get_value("b"), get_questions(client)["b"]) == ("non_veg", "changed")
    client.correct("b", {"fish": False, "type": "veg"})
    assert (client.get_value("b"), get_questions(client)) == ("veg", {"a": "changed"})


def test_claim_outranks_the_feed_label_that_the_reviewer_saw_but_not_a_new_one(client):
    client.publish(SOUP | {"type": "non_veg"})
    client.correct("a", {"type": "veg"})
    client.publish(SOUP | {"type": "non_veg"})
    assert client.get_value("a") == "veg"
    client.publish(SOUP | {"type": "non_veg", "labels": {"fish": True}})
    assert client.get_value("a") != "veg"


def test_stale_or_delisted_record_gets_no_claim_and_loses_its_question(deployment):
    with CatalogClient(deployment.settings) as client:
        client.publish(SOUP, SOUP | {"id": "b"})
        wait_until(lambda: get_questions(client).keys() == {"a", "b"})
        client.publish(SOUP | {"item_name": "Chicken Curry"})
        client.publish_tombstone("b")
        wait_until(lambda: get_questions(client).keys() <= {"a"})
        assert "Zorvim" not in client.api.get("/v1/reviews").data.decode()
        answers = [SOUP | {"id": dish_id, "type": "veg"} for dish_id in "ab"]
        assert [client.api.post("/v1/corrections", answer).status for answer in answers] == [409, 409]
        client.publish(*answers, topic=Topic.CORRECTIONS)
        assert client.list_published("a") == [None, "non_veg"]
        assert client.list_published("b") == [None, "delisted"]


def test_invalid_corrections_are_refused(client):
    client.publish(SOUP)
    assert client.correct("unknown", {"type": "veg"}).status == 404
    assert client.correct("a", {"type": "veg"}, record_digest="0").status == 409
    assert client.correct("a", {"type": "veg"}, description="").status == 409
    assert client.correct("a", {"type": "veg", "fish": True}).json()["reason"] == "contradictory_labels"
    assert client.api.read_records(Topic.CORRECTIONS) == []


def test_correction_before_the_first_record_holds_only_for_that_source(client):
    client.publish(SOUP | {"type": "veg"}, topic=Topic.CORRECTIONS)
    assert client.list_published("a") == ["veg"]
    client.publish(SOUP | {"source": "grill"})
    assert client.get_value("a") is None
    client.publish(SOUP)
    assert client.get_value("a") == "veg"


def test_late_catalog_binds_a_correction_to_the_record_of_its_time(embedded):
    with CatalogClient(embedded.settings, [Role.TEXT]) as client:
        assert client.api.get("/v1/dishes").status == 503
        client.publish(SOUP, SOUP | {"id": "b"})
        client.publish(*({"id": dish_id, "type": "veg"} for dish_id in "ab"), topic=Topic.CORRECTIONS)
        client.publish(CHICKEN_SOUP)
        client.start_worker(Role.CATALOG)
        client.wait_until_idle()
        assert (client.list_published("a"), client.get_value("b")) == ([None, None, "non_veg"], "veg")
        assert {example["dish"]["description"] for example in client.api.read_events(Topic.EXAMPLES)} == {
            "quaxplu"
        }


def test_corrections_survive_compaction(client, embedded, tmp_path):
    client.publish(SOUP)
    client.publish(
        {"id": "a", "labels": {"egg": True}}, {"id": "a", "labels": {"soy": True}}, topic=Topic.CORRECTIONS
    )
    client.publish({"id": "a", "labels": {"egg": "maybe"}}, topic=Topic.CORRECTIONS)
    assert [record.key for record in client.api.read_records(Topic.CORRECTIONS)].count(b"a") == 1
    [prediction] = run_json_command(embedded, "predict", write_records(tmp_path / "soup.jsonl", [SOUP]))
    answers = prediction["labels"]
    assert (answers["egg"]["value"], answers["soy"]["value"]) == (True, True)


def test_claim_lapses_when_a_later_term_review_contradicts_it(tmp_path):
    deployment = Deployment.create(tmp_path / "home", refresh_rate=0)
    with CatalogClient(deployment.settings) as client:
        client.publish(SOUP, SOUP | {"id": "b", "description": "blixmor"})
        client.api.request("DELETE", f"/v1/reviews/{wait_until(lambda: get_question_key(client, 'a'))}")
        for dish_id in "ab":
            client.correct(dish_id, {"vegan": True, "peanut": False})
        client.correct("a", {"sesame": False})
        run_command(deployment, "terms", "set", "blixmor", "--harmless")
        run_command(deployment, "terms", "set", "quaxplu", "--contains", "pork", "--may-contain", "peanut")
        wait_until(lambda: get_questions(client) == {"a": "changed"})
        client.wait_until_idle()
        assert client.get_value("a", "vegan") is not True
        assert [client.get_value("a", label) for label in ("peanut", "sesame")] == [None, False]
        assert client.get_value("b", "vegan") is True
        [entry] = run_json_command(deployment, "dishes", "show", "a")
        assert get_statuses(entry) == {"vegan": "lapsed", "peanut": "lapsed", "sesame": "active"}
        client.correct("a", {"vegan": True})
        assert (client.get_value("a", "vegan"), get_questions(client)) == (True, {})


def test_claim_lapses_when_a_later_lexicon_contradicts_it(tmp_path):
    (tmp_path / "words.toml").write_text(
        'language = "en"\n[[food]]\ncontains = ["pork"]\nterms = "quaxplu"\n'
    )
    settings = Deployment.create(tmp_path / "home", refresh_seconds=0).settings
    with CatalogClient(settings) as client:
        client.publish(SOUP, SOUP | {"id": "b", "item_name": "Chicken Curry", "description": ""})
        client.correct("a", {"type": "veg"})
        client.publish({"id": "b", "type": "veg"}, topic=Topic.CORRECTIONS)
        assert [client.get_value(dish_id) for dish_id in "ab"] == ["veg", "veg"]
    with CatalogClient(settings.model_copy(update={"lexicon": tmp_path / "words.toml"})) as client:
        wait_until(lambda: get_questions(client) == {"a": "changed"})
        client.wait_until_idle()
        assert [client.get_value(dish_id) == "veg" for dish_id in "ab"] == [False, True]


def test_claim_that_a_warning_contradicts_is_listed_as_outranked(client):
    client.publish(SOUP)
    client.correct("a", {"type": "veg", "peanut": False})
    client.correct("a", {"fish": True})
    assert client.get_value("a") == "non_veg"
    assert get_statuses(client.get_entry("a")) == {"type": "outranked", "peanut": "active", "fish": "active"}


def test_records_without_a_source_can_be_selected(client):
    client.publish(SOUP, SOUP | {"id": "b", "source": ""})
    wait_until(lambda: len(get_questions(client)) == 2)
    assert (
        client.api.get_queued_ids(fields={"no_source": "true"}) == client.list_ids("no_source=true") == ["b"]
    )
    assert client.list_ids("source=") == ["a", "b"]


def test_corrections_are_served_while_the_catalog_is_stopped(client):
    client.publish(SOUP, SOUP | {"id": "b"})
    client.stop_worker(Role.CATALOG)
    client.correct("a", {"type": "veg"})
    client.correct("b", {"fish": True})
    client.start_worker(Role.CATALOG)
    client.wait_until_idle()
    assert (client.list_published("a"), client.list_published("b")) == ([None, "veg"], [None, "non_veg"])
    assert client.get_value("a") == "veg"


def test_without_a_catalog_only_a_verified_record_gets_a_claim(deployment, monkeypatch):
    with CatalogClient(deployment.settings, [Role.TEXT]) as client:
        client.publish(*(SOUP | {"id": dish_id} for dish_id in "abcde"), CHICKEN_SOUP)
        client.publish_tombstone("b")
        client.stop_worker(Role.TEXT)
        client.start_worker(Role.TEXT)
        for dish_id in "abc":
            assert (
                client.correct(
                    dish_id, {"type": "veg"}, item_name=SOUP["item_name"], description="quaxplu"
                ).status
                == 202
            )
        monkeypatch.setattr(current_records, "MAX_SEARCHED_RECORDS", 0)
        for dish_id, labels in (("d", {"type": "veg"}), ("e", {"type": "veg", "peanut": True})):
            client.publish(SOUP | {"id": dish_id, "labels": labels}, topic=Topic.CORRECTIONS)
        assert {dish_id: client.list_published(dish_id)[1:] for dish_id in "abcde"} == {
            "a": ["non_veg", "non_veg"],
            "b": ["delisted"],
            "c": ["veg"],
            "d": [],
            "e": [None],
        }
        assert client.list_published("e", "peanut")[-1] is True
        client.publish(SOUP | {"id": "d"})
        assert client.list_published("d")[-1] == "veg"


def test_photo_conflict_withholds_claims_until_that_photo_is_reviewed(client):
    dal = {"id": "a", "item_name": "Dal Tadka", "image": "1.png"}
    result = {"id": "a", "model_version": 0, "food": True, "ingredients": [], "conflict": True}
    client.publish(dal)
    assert client.get_value("a") == "veg"
    client.publish(result, topic=Topic.INGREDIENTS)
    client.correct("a", {"cuisine": "goan"})
    client.publish(dal)
    assert client.list_published("a")[1:] == [None, None, None]
    assert client.get_entry("a")["photo"]["conflict"]
    assert client.get_history("a")[1]["cause"] == "photo"
    client.correct("a", {"type": "veg"})
    assert client.get_value("a") == "veg"
    client.publish(dal | {"image": "2.png"})
    assert client.get_value("a") is None
    client.publish(result | {"conflict": False}, topic=Topic.INGREDIENTS)
    assert client.get_value("a") == "veg"


def test_meat_photo_withholds_a_claim_that_the_dish_gains_later(tmp_path):
    dish = {"id": "a", "item_name": "Dal Tadka", "ingredients": ["lentils", "zorvex"], "image": "1.png"}
    result = {"id": "a", "model_version": 0, "food": True, "ingredients": [], "meat": True, "conflict": False}
    with CatalogClient(Deployment.create(tmp_path, refresh_seconds=0).settings) as client:

        def get_answer(dish_id):
            return client.get_entry(dish_id)["prediction"]["labels"]["type"]

        client.publish(dish, dish | {"id": "b"})
        client.api.request("PUT", "/v1/terms/zorvex", json={"contains": ["pork"]})
        wait_until(lambda: get_answer("a")["value"] == "non_veg")
        client.publish(result, topic=Topic.INGREDIENTS)
        client.api.request("PUT", "/v1/terms/zorvex", json={"contains": ["sesame"]})
        wait_until(lambda: get_answer("b")["value"] == "veg" and get_questions(client).get("a") == "conflict")
        client.publish(result, topic=Topic.INGREDIENTS)
        assert get_answer("a")["withheld"]["reason"] == "photo_conflict"
        assert "veg" not in client.list_published("a")
        client.correct("a", {"type": "veg"})
        assert client.get_value("a") == "veg"

import io

from PIL import Image

from dishstream.deployment import connect
from dishstream.events.topics import Role, Topic
from dishstream.log.base import compute_lag
from dishstream.photos.store import PhotoStore
from dishstream_workers.api.review import queue
from harness.deployment import Deployment, delete_cluster_data
from harness.polling import wait_until
from harness.servers import Redis
from tests.support.api import ApiClient, create_png, make_photo_review, make_review, run_api

VEG_CORRECTION = {"item_name": "Mystery Bowl", "labels": {"type": "veg"}}


def get_first_question_key(api):
    return api.get("/v1/reviews").json()["questions"][0]["key"]


def test_queue_is_deduplicated_and_bounded_with_conflicts_first(embedded):
    with run_api(embedded.settings, review_queue_size=3) as api:
        api.enqueue_reviews(
            make_review("conflict", reason="conflict", priority=0), make_review("low", priority=0.1)
        )
        api.enqueue_reviews(
            make_review("high", priority=1),
            make_review("mid", priority=0.2),
            make_review("mid", priority=0.6),
        )
        api.enqueue_reviews(make_review("conflict", priority=0), make_review("lowest", priority=0))
        page = api.get("/v1/reviews?limit=2").json()
        assert api.get_queued_ids() == ["conflict", "high", "mid"]
    assert (page["waiting"], page["conflicts"], len(page["questions"])) == (3, 1, 2)


def test_http_and_topic_corrections_survive_redelivery_and_restart(deployment):
    questions = [make_review("http"), make_review("topic"), make_review("open")]
    with run_api(deployment.settings) as api:
        api.enqueue_reviews(*questions)
        api.post("/v1/corrections", VEG_CORRECTION | {"id": "http"})
        assert "http" not in api.get_queued_ids()
        api.publish_events(Topic.CORRECTIONS, VEG_CORRECTION | {"id": "topic"})
        wait_until(lambda: api.get_queued_ids() == ["open"])
    with run_api(deployment.settings) as api:
        assert api.get_queued_ids() == ["open"]
        api.enqueue_reviews(*questions)
        assert api.get_queued_ids() == ["open"]


def test_correction_published_during_downtime_resolves_question(embedded):
    with run_api(embedded.settings) as api:
        api.enqueue_reviews(make_review("a"))
    with connect(embedded.settings) as deployment:
        ApiClient(0, deployment).publish_events(Topic.CORRECTIONS, VEG_CORRECTION | {"id": "a"})
    with run_api(embedded.settings) as api:
        wait_until(lambda: api.get_queued_ids() == [])


def test_correction_does_not_resolve_question_with_different_content(api):
    api.enqueue_reviews(make_review("a", ingredients=["lard"]))
    api.post("/v1/corrections", VEG_CORRECTION | {"id": "a"})
    assert api.get_queued_ids() == ["a"]


def test_photo_conflict_is_resolved_only_by_diet_label(api):
    api.enqueue_reviews(make_photo_review("a", "a.png", {"item_name": "Mystery Bowl"}))
    api.post("/v1/corrections", VEG_CORRECTION | {"id": "a", "labels": {"cuisine": "thai"}})
    assert api.get_queued_ids() == ["a"]
    api.post("/v1/corrections", VEG_CORRECTION | {"id": "a"})
    assert api.get_queued_ids() == []


def test_photo_correction_is_published_and_leaves_dish_question_open(api):
    api.enqueue_reviews(make_photo_review("a", "a.png"), make_review("a", image="a.png"))
    correction = {"id": "a", "image": "a.png", "labels": {"ingredients": ["rice"]}}
    api.post("/v1/corrections", correction)
    api.enqueue_reviews(make_photo_review("a", "a.png"))
    assert [question["subject"] for question in api.get("/v1/reviews").json()["questions"]] == ["dish"]
    assert (api.read_events(Topic.IMAGES), api.read_records(Topic.CORRECTIONS)) == ([correction], [])


def test_dismissed_question_reopens_only_as_conflict(api):
    api.enqueue_reviews(make_review("a"))
    assert api.request("DELETE", f"/v1/reviews/{get_first_question_key(api)}").status == 204
    api.enqueue_reviews(make_review("a"))
    assert api.get_queued_ids() == []
    api.enqueue_reviews(make_review("a", reason="conflict"))
    assert api.get_queued_ids() == ["a"]


def test_closed_question_table_is_bounded(api, monkeypatch):
    monkeypatch.setattr(queue, "_MAX_CLOSED_QUESTIONS", 4)
    for index in range(10):
        api.post("/v1/corrections", {"id": str(index), "image": "a.png", "labels": {"ingredients": ["rice"]}})
    api.enqueue_reviews(make_photo_review("0", "a.png"), make_photo_review("9", "a.png"))
    assert api.get_queued_ids() == ["0"]


def test_invalid_review_event_becomes_dead_letter(api):
    api.enqueue_reviews({"id": "invalid"}, make_review("a"))
    assert api.get_queued_ids() == ["a"]
    assert [
        (dead_letter["topic"], dead_letter["key"]) for dead_letter in api.read_events(Topic.DEAD_LETTERS)
    ] == [("review", "invalid")]


def test_review_events_stay_uncommitted_during_registry_outage(tmp_path, kafka, start_server):
    redis = start_server(Redis)
    settings = Deployment.create(tmp_path, kafka, redis).settings
    with run_api(settings) as api:
        redis.kill()
        api.publish_events(Topic.REVIEW, make_review("a"))
        wait_until(lambda: b'records_in_total{role="api",topic="review"} 1' in api.get("/metrics").data)
        assert api.get("/v1/reviews").status == 503
        assert compute_lag(api.log, Role.API, Topic.REVIEW) == 1
        redis.start()
        wait_until(lambda: api.responds_ok("/v1/reviews") and api.get_queued_ids() == ["a"])
    delete_cluster_data(settings)


def test_question_photo_is_served_as_jpeg_thumbnail(api):
    api.enqueue_reviews(make_photo_review("a", PhotoStore(api.settings).put(create_png(size=(2000, 1000)))))
    image = Image.open(io.BytesIO(api.get(f"/v1/reviews/{get_first_question_key(api)}/photo").data))
    assert (image.format, image.size) == ("JPEG", (640, 320))
    assert api.get("/v1/reviews/unknown/photo").status == 404


def test_question_photo_outside_store_is_forbidden(api, tmp_path):
    (tmp_path / "private.png").write_bytes(create_png())
    api.enqueue_reviews(make_photo_review("a", str(tmp_path / "private.png")))
    assert api.get(f"/v1/reviews/{get_first_question_key(api)}/photo").json()["reason"] == "photo_forbidden"


def test_pages_reach_every_question_of_a_source(api):
    api.enqueue_reviews(*(make_review(str(index), source="ab"[index % 2]) for index in range(25)))
    ids, cursor = [], ""
    while cursor is not None:
        page = api.get("/v1/reviews", fields={"limit": 5, "source": "a", "cursor": cursor}).json()
        ids += [int(question["id"]) for question in page["questions"]]
        cursor = page["cursor"]
    assert (sorted(ids), page["waiting"], page["sources"]) == (list(range(0, 25, 2)), 13, {"a": 13, "b": 12})
    assert api.get("/v1/reviews?cursor=x").status == 400


def test_conflict_stays_open_until_its_label_is_answered(api):
    api.enqueue_reviews(make_review("a", reason="conflict", labels={"type": "veg"}))
    api.post("/v1/corrections", VEG_CORRECTION | {"id": "a", "labels": {"cuisine": "thai", "soy": True}})
    assert api.get_queued_ids() == ["a"]
    api.post("/v1/corrections", VEG_CORRECTION | {"id": "a", "labels": {"fish": True}})
    assert api.get_queued_ids() == []


def test_new_meat_photo_raises_a_question_after_a_veg_answer(api):
    api.enqueue_reviews(make_photo_review("a", "1.png", {"item_name": "Mystery Bowl"}))
    api.post("/v1/corrections", VEG_CORRECTION | {"id": "a"})
    api.enqueue_reviews(make_photo_review("a", "1.png", {"item_name": "Mystery Bowl"}))
    assert api.get_queued_ids() == []
    api.enqueue_reviews(make_photo_review("a", "2.png", {"item_name": "Mystery Bowl"}))
    assert api.get_queued_ids() == ["a"]

"""The vision worker with the real default backbone."""

import json
import threading
from collections import defaultdict
from contextlib import closing
from types import SimpleNamespace

import pytest

from dishstream.deployment import connect
from dishstream.errors import ServiceUnavailableError
from dishstream.events.examples import EXAMPLE_PARSER
from dishstream.events.inputs import Photo
from dishstream.events.outputs import Review
from dishstream.events.topics import Batch, Topic
from dishstream.monitoring.history import History
from dishstream.monitoring.metrics import Metrics
from dishstream.operations.versions import install_parts
from dishstream.photos.store import PhotoStore
from dishstream.serving import photo_predictor
from dishstream.settings import Settings
from dishstream.snapshot import pack_state
from dishstream.vision import pipeline
from dishstream.vision.encoders import Encoders
from dishstream.vision.head.learner import PhotoLearner
from dishstream_workers import vision
from harness.polling import wait_until
from tests.support.photos import make_solid_photo
from tests.support.website import serve_website

PARTITION = (Topic.IMAGES, 0)


class WorkerDriver:
    """Feeds records to a worker in place of the log, and collects its outputs."""

    def __init__(self, worker, deployment):
        self.worker, self.deployment, self.store = worker, deployment, PhotoStore(deployment.settings)
        self.outputs, self.offset, self.unfinished = defaultdict(list), 0, {}

    def send_records(self, *values, key=None, headers=()):
        records = []
        for value in values:
            data = json.dumps(value).encode() if isinstance(value, dict) else value
            records.append(
                SimpleNamespace(offset=self.offset, timestamp=7, key=key, value=data, headers=headers)
            )
            self.offset += 1
        self.process_batches([Batch(*PARTITION, records)])

    def process_batches(self, batches=()):
        result = self.worker.process(batches)
        self.unfinished = result.pending_offsets
        for topic, messages in result.outgoing.items():
            self.outputs[topic] += messages

    def process_until(self, condition):
        def process_and_check():
            self.process_batches()
            return condition()

        # The timeout allows for loading the text tower.
        wait_until(process_and_check, timeout=600, interval=0.01)

    def process_pending(self):
        self.process_until(lambda: not self.unfinished)

    def get_values(self, topic):
        return [value and json.loads(value) for _, value, _ in self.outputs[topic]]


@pytest.fixture(scope="module")
def encoders():
    return Encoders(Settings())


@pytest.fixture
def driver(tmp_path, encoders, monkeypatch):
    monkeypatch.setattr(photo_predictor, "Encoders", lambda _: encoders)
    monkeypatch.setattr(vision, "RETRY_DELAYS_SECONDS", (0, 0))
    monkeypatch.setattr(pipeline, "_RETRY_DELAYS_SECONDS", (0.01,))
    settings, stop = (
        Settings(home=tmp_path, photo_hosts=["127.0.0.1"], photo_timeout_seconds=200, reviews_per_minute=2),
        threading.Event(),
    )
    with connect(settings) as deployment, closing(History(deployment.versions.store)) as history:
        install_parts(deployment.log, deployment.versions, {}, "untrained")
        driver = WorkerDriver(
            vision.VisionWorker(settings, deployment.versions, stop, Metrics("vision"), history), deployment
        )
        driver.process_until(driver.worker.get_capacity)
        yield driver
        stop.set()


@pytest.fixture
def chicken_photo(shared):
    return (shared / "data/plates/images/3-ingredient-hot-buffalo-grilled-chicken-wings.jpg").read_bytes()


@pytest.fixture
def blocking_server():
    """A server that responds only after `release` is set."""
    release = threading.Event()

    class BlockingResponses(dict):
        def get(self, *_):
            release.wait()
            return make_solid_photo()

    with serve_website() as site:
        site.responses = BlockingResponses()
        yield SimpleNamespace(url=site.url, release=release)
        release.set()


def test_predicts_ingredients_only_for_food_photos(driver, chicken_photo, shared):
    non_food_photo = (shared / "data/nonfood/images/n01632777.jpg").read_bytes()
    driver.send_records(
        {"id": "w", "image": driver.store.put(chicken_photo)},
        {"id": "a", "image": driver.store.put(non_food_photo)},
    )
    driver.process_pending()
    results = {result["id"]: result for result in driver.get_values(Topic.INGREDIENTS)}
    assert results["w"]["food"] and results["w"]["ingredients"][0]["name"] == "chicken"
    assert (results["a"]["food"], results["a"]["ingredients"]) == (False, [])
    assert "scores" not in results["w"]


def test_meat_in_veg_dish_photo_publishes_conflict_review(driver, chicken_photo):
    photo = {"image": driver.store.put(chicken_photo), "dish": {"item_name": "Paneer tikka"}}
    driver.send_records({"id": "veg", "veg": True, **photo}, {"id": "other", **photo})
    driver.process_pending()
    assert {result["id"]: result["conflict"] for result in driver.get_values(Topic.INGREDIENTS)} == {
        "veg": True,
        "other": False,
    }
    [review] = [review for review in driver.get_values(Topic.REVIEW) if review["id"] == "veg"]
    assert (review["reason"], review["record"]["dish"]["item_name"]) == ("conflict", "Paneer tikka")


def test_meat_label_counts_as_meat_in_the_photo(driver):
    photo = {"image": driver.store.put(make_solid_photo()), "veg": True}
    driver.send_records(
        *({"id": name, "labels": {"ingredients": [name]}, **photo} for name in ("ham", "rice"))
    )
    driver.process_pending()
    results = driver.get_values(Topic.INGREDIENTS)
    assert {result["id"]: (result["meat"], result["conflict"]) for result in results} == {
        "ham": (True, True),
        "rice": (False, False),
    }


def test_untrained_model_lists_only_what_is_visible(driver, shared):
    files = {"empty plate": "img_20210225_180351.jpg", "curry on rice": "img_20210215_185716.jpg"}
    for name, file in files.items():
        driver.send_records(
            {"id": name, "image": driver.store.put((shared / "data/camera/images" / file).read_bytes())}
        )
    driver.process_pending()
    results = {result["id"]: result for result in driver.get_values(Topic.INGREDIENTS)}
    assert results["empty plate"]["ingredients"] == []
    names = {entry["name"] for entry in results["curry on rice"]["ingredients"]}
    assert "rice" in names and names.isdisjoint({"onion", "garlic", "ginger"})
    assert results["curry on rice"]["guesses"][0]["name"] == "onion"


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("Sweet Potatoes with Cherries", {"sweet potato", "cherry"}),
        ("Omelett mit Erdnüssen", {"egg", "peanut"}),
        ("Vegan Chicken with Rice", {"rice"}),
        ("Peanut-free Tofu, no onion or garlic", {"tofu"}),
    ],
)
def test_untrained_model_finds_ingredients_in_the_dish_text(driver, name, expected):
    driver.send_records({"image": driver.store.put(make_solid_photo()), "dish": {"item_name": name}})
    driver.process_pending()
    [result] = driver.get_values(Topic.INGREDIENTS)
    assert {entry["name"] for entry in result["ingredients"] if entry["basis"] == "text"} == expected


def test_unsure_and_novel_photos_reach_review_at_a_bounded_rate(driver, shared):
    references = [
        driver.store.put(path.read_bytes()) for path in sorted((shared / "data/plates/images").iterdir())[:12]
    ]
    driver.send_records({"id": "taught", "image": references[0], "labels": {"ingredients": ["bread"]}})
    driver.send_records({"id": "unsure", "image": references[1]})
    driver.process_pending()
    [review] = driver.get_values(Topic.REVIEW)
    assert (review["id"], review["reason"], review["record"]["image"]) == ("unsure", "unsure", references[1])
    assert Review.model_validate(review).prediction.guesses

    learner = PhotoLearner("resnet50")
    learner.learn(
        EXAMPLE_PARSER.parse_all([value for _, value, _ in driver.outputs[Topic.EXAMPLES]]), [False]
    )
    parts = {"photo/resnet50": pack_state(learner.create_snapshot())}
    version = install_parts(driver.deployment.log, driver.deployment.versions, parts, "").version
    driver.process_until(lambda: driver.worker._predictor.manifest.version == version)
    driver.send_records(*({"image": reference} for reference in references))
    driver.process_pending()
    assert [review["reason"] for review in driver.get_values(Topic.REVIEW)[1:]] == ["novel"]


def test_next_version_predicts_learned_labels_and_added_names(driver):
    photo = {"id": "p", "image": driver.store.put(make_solid_photo())}
    driver.send_records({**photo, "labels": {"ingredients": ["Amba_Sauce"]}}, {"ingredient": "kokum"})
    driver.process_pending()
    examples = EXAMPLE_PARSER.parse_all([value for _, value, _ in driver.outputs[Topic.EXAMPLES]])
    assert sorted((example.origin, example.offset) for example in examples) == [
        ("images/0", 0),
        ("images/0", 1),
    ]
    learner = PhotoLearner("resnet50")
    learner.learn(examples, [False, False])
    log, versions = driver.deployment.log, driver.deployment.versions
    version = install_parts(
        log, versions, {"photo/resnet50": pack_state(learner.create_snapshot())}, ""
    ).version
    while (result := driver.get_values(Topic.INGREDIENTS)[-1])["model_version"] != version:
        driver.send_records(photo)
        driver.process_pending()
    assert result["ingredients"][0]["name"] == "amba sauce"
    predictor = photo_predictor.PhotoPredictor(driver.deployment.settings, versions)
    predictor.refresh()
    paths = [f"{driver.store.local_root}/{name}" for name in (driver.store.put(b"junk"), photo["image"])]
    rejection, prediction = predictor.predict_stream(map(Photo, paths), all_scores=True)
    assert rejection.reason == "photo_unreadable" and "kokum" in prediction.scores


def test_invalid_records_are_dead_lettered_without_blocking_others(driver):
    valid_record = {"specversion": "1.0", "data": {"id": "ok", "image": driver.store.put(make_solid_photo())}}
    trace_headers = [("traceparent", b"00-1")]
    invalid_records = [
        b"{",
        {"id": "x"},
        {"image": "absent.jpg"},
        {"image": "../x"},
        {"image": driver.store.put(b"junk")},
        None,
    ]
    driver.send_records(*invalid_records, valid_record, headers=trace_headers)
    driver.process_pending()
    reasons = [
        letter["reason"]
        for letter in sorted(driver.get_values(Topic.DEAD_LETTERS), key=lambda letter: letter["offset"])
    ]
    assert reasons == [
        "invalid_json",
        "invalid_record",
        "photo_missing",
        "photo_forbidden",
        "photo_unreadable",
        "invalid_record",
    ]
    assert [(key, headers) for key, _, headers in driver.outputs[Topic.INGREDIENTS]] == [
        (b"ok", trace_headers)
    ]


def test_retries_only_transient_failures(driver):
    with serve_website() as site:
        site.responses = {
            "/flaky": [(503, {}, b""), make_solid_photo()],
            "/down": (503, {}, b""),
            "/no": (403, {}, b""),
        }
        driver.send_records(*({"id": path, "image": site.url + path} for path in site.responses))
        driver.process_pending()
    assert [site.requests.count(path) for path in site.responses] == [2, 3, 1]
    assert [result["id"] for result in driver.get_values(Topic.INGREDIENTS)] == ["/flaky"]


def test_slow_photo_delays_only_commit_and_same_key(driver, blocking_server):
    driver.send_records(*({"id": f"slow{i}", "image": f"{blocking_server.url}/{i}"} for i in range(10)))
    driver.send_records(None, key=b"slow0")
    driver.send_records({"id": "quick", "image": driver.store.put(make_solid_photo())})
    driver.process_until(lambda: driver.outputs[Topic.INGREDIENTS])
    assert [key for key, _, _ in driver.outputs[Topic.INGREDIENTS]] == [b"quick"]
    assert driver.unfinished == {PARTITION: 0}
    blocking_server.release.set()
    driver.process_pending()
    assert [value is None for key, value, _ in driver.outputs[Topic.INGREDIENTS] if key == b"slow0"] == [
        False,
        True,
    ]


def test_rebalance_discards_pending_records(driver, blocking_server):
    driver.send_records({"id": "old", "image": blocking_server.url})
    driver.worker.assign([PARTITION])
    blocking_server.release.set()
    driver.send_records({"id": "new", "image": blocking_server.url})
    driver.process_pending()
    assert [key for key, _, _ in driver.outputs[Topic.INGREDIENTS]] == [b"new"]


def test_photos_stay_uncommitted_until_weights_are_available(driver, encoders, monkeypatch, tmp_path):
    attempts = []

    def load_missing_weights(_):
        attempts.append(1)
        return Encoders(Settings(weights=tmp_path))

    with pytest.raises(ServiceUnavailableError, match="DISHSTREAM_WEIGHTS"):
        Encoders(Settings(weights=tmp_path))
    monkeypatch.setattr(photo_predictor, "Encoders", load_missing_weights)
    driver.process_batches()
    assert driver.worker.ready and not attempts
    driver.send_records({"image": driver.store.put(make_solid_photo())})
    driver.process_until(lambda: len(attempts) > 1)
    assert (driver.worker.ready, driver.unfinished, dict(driver.outputs)) == (False, {PARTITION: 0}, {})
    monkeypatch.setattr(photo_predictor, "Encoders", lambda _: encoders)
    driver.process_pending()
    assert driver.worker.ready and len(driver.outputs[Topic.INGREDIENTS]) == 1

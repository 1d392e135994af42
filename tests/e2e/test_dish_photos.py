"""A dish with a photo gets one answer, in files and over HTTP, and its labels teach the photo model."""

import csv

import orjson
import pytest

from dishstream.photos.store import PhotoStore
from dishstream_workers.api.routes import predict
from harness.commands import run_command, run_json_command, write_records
from tests.support.api import run_api
from tests.support.photos import make_solid_photo

DISH = {"id": "v", "item_name": "Vegetable Salad with Tomatoes", "type": "veg"}
DISH |= {"ingredients": ["lettuce", "tomato", "cucumber"], "ingredients_complete": True}


@pytest.fixture
def chicken_path(shared):
    return shared / "data/plates/images/3-ingredient-hot-buffalo-grilled-chicken-wings.jpg"


def assert_conflict(prediction):
    assert prediction["conflict"]
    for label in ("type", "vegetarian", "vegan"):
        answer = prediction["labels"][label]
        assert (answer["value"], answer["withheld"]["reason"]) == (None, "photo_conflict")
    bases = {entry["name"]: entry["basis"] for entry in prediction["ingredients"]}
    assert (bases["chicken"], bases["tomato"]) == ("photo", "text")


def test_conflict_withholds_claims_in_files(embedded, chicken_path, tmp_path):
    records = [
        DISH | {"image": str(chicken_path)},
        DISH | {"id": "missing", "image": "absent.jpg"},
        DISH | {"id": "none"},
        {"item_name": "Chicken Wings", "image": str(chicken_path)}
        | {"ingredients": ["chicken", "salt"], "ingredients_complete": True},
    ]
    menu = write_records(tmp_path / "menu.jsonl", records)
    conflicting, missing, plain, meat = run_json_command(embedded, "predict", "--all-scores", menu)
    assert_conflict(conflicting)
    assert "rice" in conflicting["scores"] and "absent.jpg" in missing["photo_error"]
    assert missing["labels"] == plain["labels"] and "ingredients" not in plain
    assert (meat["conflict"], meat["ingredients"][0]["basis"]) == (False, "both")
    assert meat["meat"] and meat["labels"]["fish"]["value"] is False

    skipped = run_json_command(embedded, "predict", "--no-photos", menu)[0]
    assert skipped["labels"]["type"]["value"] == "veg" and "ingredients" not in skipped

    run_command(embedded, "predict", menu, "--output", tmp_path / "tagged.csv")
    row = next(csv.DictReader((tmp_path / "tagged.csv").read_text(encoding="utf-8-sig").splitlines()))
    assert row["predicted_type"] == "unsure" and "chicken" in row["predicted_ingredients"]


def test_conflict_withholds_claims_over_http(embedded, chicken_path, monkeypatch):
    monkeypatch.setattr(predict, "MAX_PHOTOS_PER_REQUEST", 2)
    dish = DISH | {"image": PhotoStore(embedded.settings).put(chicken_path.read_bytes())}
    with run_api(embedded.settings) as api:
        fields = {"record": orjson.dumps(DISH).decode(), "photo": ("wings.jpg", chicken_path.read_bytes())}
        assert_conflict(api.post("/v1/predict", fields=fields).json())
        stored, missing, excess = api.post("/v1/predict", [dish, dish | {"image": "absent.jpg"}, dish]).json()
        assert_conflict(stored)
        assert "absent.jpg" in missing["photo_error"] and "at most 2" in excess["photo_error"]
        assert api.post("/v1/predict?photos=false", dish).json()["labels"]["type"]["value"] == "veg"


def test_ingredient_labels_of_a_dish_are_learned(embedded, tmp_path):
    (tmp_path / "dish.jpg").write_bytes(make_solid_photo())
    record = {"item_name": "House Special", "image": "dish.jpg", "labels": {"ingredients": ["Amba_Sauce"]}}
    menu = write_records(tmp_path / "menu.jsonl", [record])
    run_command(embedded, "learn", menu)
    [report] = run_json_command(embedded, "evaluate", "--json", menu)
    assert (report["photos"]["records"], report["photos"]["recall"]) == (1, 1)

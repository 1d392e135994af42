import io
import json
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from harness.commands import run_command
from tests.support.files import read_file_rows
from tests.support.website import serve_website


@pytest.fixture
def site():
    with serve_website() as server:
        yield server


@pytest.fixture
def run_dishstream(embedded):
    return partial(run_command, embedded)


def build_menu_page(**photos):
    items = [{"@type": "MenuItem", "name": name, "image": image} for name, image in photos.items()]
    return f'<script type="application/ld+json">{json.dumps(items)}</script>'


def generate_image(seed, side, image_format="JPEG"):
    colours = np.random.default_rng(seed).integers(0, 255, (6, 6, 3), np.uint8)
    encoded = io.BytesIO()
    Image.fromarray(colours).resize((side, side), Image.Resampling.BICUBIC).save(encoded, image_format)
    return encoded.getvalue()


def parse_json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def test_scrape_output_pipes_into_publish_and_failed_page_sets_exit_status(site, run_dishstream):
    site.responses = {"/menu": build_menu_page(Dal="dal.jpg"), "/about": "<p>Welcome</p>"}
    scraped = run_dishstream(
        "scrape", f"{site.url}/gone", f"{site.url}/about", f"{site.url}/menu", "--delay", 0, expected_status=1
    )
    assert "/gone: the server answered HTTP 404" in scraped.stderr
    assert "/about: no dishes found" in scraped.stderr
    run_dishstream("publish", "-", input=scraped.stdout)
    [dish] = parse_json_lines(run_dishstream("tail", "dishes", "--from-start", "--no-follow").stdout)
    assert (dish["item_name"], dish["image"]) == ("Dal", f"{site.url}/dal.jpg")


def test_photos_are_deduplicated_listed_in_manifest_and_fetched_once(site, run_dishstream, tmp_path):
    photos = {
        "a": generate_image(1, 400),
        "smaller": generate_image(1, 200, "PNG"),
        "b": generate_image(2, 400),
        "icon": generate_image(3, 32),
    }
    photos["page"] = b"<html>"
    site.responses = {"/menu": build_menu_page(**{name: name for name in photos})} | {
        f"/{name}": data for name, data in photos.items()
    }
    arguments = "scrape", f"{site.url}/menu", "--images", tmp_path / "photos", "--keep-non-food", "--delay", 0
    first = run_dishstream(*arguments)
    a, smaller, b, icon, page = (dish.get("image") for dish in parse_json_lines(first.stdout))
    assert (Path(a).read_bytes(), smaller, Path(b).read_bytes(), icon, page) == (
        photos["a"],
        a,
        photos["b"],
        None,
        None,
    )
    manifest = tmp_path / "photos/manifest.jsonl"
    assert [entry["url"] for entry in parse_json_lines(manifest.read_text())] == [
        f"{site.url}/{name}" for name in ("a", "smaller", "b")
    ]
    assert [photo.image for photo in read_file_rows(manifest)] == [a, a, b]
    site.requests.clear()
    assert run_dishstream(*arguments).stdout == first.stdout
    assert site.requests == ["/robots.txt", "/menu"]


def test_non_food_photo_is_dropped(site, run_dishstream, tmp_path, shared):
    dish, other = (
        min((shared / "data" / directory).rglob("*.[jJ][pP]*[gG]")) for directory in ("plates", "nonfood")
    )
    site.responses = {
        "/menu": build_menu_page(Dish="dish", Other="other"),
        "/dish": dish.read_bytes(),
        "/other": other.read_bytes(),
    }
    scraped = run_dishstream("scrape", f"{site.url}/menu", "--images", tmp_path / "photos", "--delay", 0)
    assert ["image" in dish for dish in parse_json_lines(scraped.stdout)] == [True, False]
    assert [
        entry["reason"] for entry in parse_json_lines((tmp_path / "photos/dropped.jsonl").read_text())
    ] == ["not food"]

import re

from playwright.sync_api import expect

from dishstream.events.topics import Topic
from dishstream.photos.store import PhotoStore
from tests.support.api import make_review
from tests.support.console import (
    fits_mobile_viewport,
    get_choice,
    get_corrections,
    open_review,
    publish_dishes,
    publish_unsure_dishes,
    wait_for_questions,
)


def test_review_supports_keyboard_drafts_and_withdrawal(page, service):
    first, second, third = publish_unsure_dishes(service, "keys", 3)
    card = open_review(page, service, "keys")
    title = card.locator("h2")
    expect(title).to_have_text(first["record"]["item_name"])
    expect(card.locator(".model-output .diet")).to_have_text("Not sure")
    veg_color = card.locator(".answer-form .diet.veg").evaluate("node => getComputedStyle(node).color")
    assert veg_color not in card.locator(".model-output *").evaluate_all(
        "nodes => nodes.map(node => getComputedStyle(node).color)"
    )
    page.keyboard.press("Control+v")
    for key, text in (("c", "Vietnamese"), ("l", "course=main, peanut=yes"), ("r", "asked")):
        page.keyboard.press(key)
        page.keyboard.type(text)
        page.keyboard.press("Enter")
    page.keyboard.type("jka")
    get_choice(card, "egg", "Contains").press("Space")
    page.keyboard.down("n")
    expect(title).to_have_text(second["record"]["item_name"])
    page.keyboard.down("n")
    page.keyboard.up("n")
    expected = {"course": "main", "peanut": True, "egg": True, "cuisine": "vietnamese", "type": "non_veg"}
    assert get_corrections(service, first["id"]) == expected

    page.keyboard.press("u")
    expect(get_choice(card, "peanut", "Contains")).to_have_attribute("aria-pressed", "true")
    expect(card.get_by_role("button", name="Dismiss")).to_have_count(0)
    page.keyboard.press("w")
    expect(page.locator("#review-toast")).to_contain_text("answer withdrawn")
    assert get_corrections(service, first["id"]) == {}
    page.locator("#queue").get_by_role("button", name=third["record"]["item_name"]).click()
    page.keyboard.press("d")
    expect(page.locator("#review-toast")).to_contain_text("dismissed")
    assert [get_corrections(service, question["id"]) for question in (second, third)] == [{}, {}]
    assert third["id"] not in service.get_queued_ids()


def test_review_pages_and_double_click_answers_one_dish(page, service):
    questions = publish_unsure_dishes(service, "paged", 60)
    assert fits_mobile_viewport(page)
    card = open_review(page, service, "paged")
    page.get_by_role("button", name="Next page").click()
    expect(page.locator("#queue li")).to_have_count(10)
    page.set_viewport_size({"width": 360, "height": 400})
    card.get_by_role("button", name="Non-veg").click()
    expect(card.locator("h2")).to_have_text(questions[51]["record"]["item_name"])
    expect(card.locator("h2")).to_be_in_viewport()
    page.set_viewport_size({"width": 1280, "height": 900})
    card.get_by_role("button", name="Non-veg").dblclick(delay=200)
    expect(card.locator("h2")).to_have_text(questions[52]["record"]["item_name"])
    assert service.get("/v1/reviews?source=paged").json()["waiting"] == 58


def test_questions_without_a_source_can_be_selected(page, service):
    service.enqueue_reviews(make_review("unsourced", "Zzyzx Unsourced"))
    page.goto(f"{service.url}/#review")
    page.get_by_label("Questions from").select_option(label="No source (1)")
    expect(page.locator("#queue li")).to_have_text([re.compile("Zzyzx Unsourced")])


def test_conflict_names_its_label_and_stays_open_until_that_is_answered(page, service):
    publish_dishes(service, "deli", {"item_name": "Gouda Cheese", "labels": {"dairy": False, "soy": False}})
    card = open_review(page, service, "deli")
    expect(card).to_contain_text("contradict the feed's “free of dairy”")
    page.keyboard.press("v")
    expect(page.locator("#review-toast")).to_contain_text("still open")


def test_photo_conflict_stays_open_after_cuisine_and_keeps_photo(page, service, shared):
    photo = (shared / "data/plates/images/3-ingredient-hot-buffalo-grilled-chicken-wings.jpg").read_bytes()
    dish = {"id": "wings", "item_name": "Potato", "ingredients": ["potato"], "ingredients_complete": True}
    publish_dishes(service, "grill", dish | {"type": "veg", "image": PhotoStore(service.settings).put(photo)})
    wait_for_questions(service, "grill", 1)
    card = open_review(page, service, "grill")
    expect(card).to_contain_text("photo seems to show meat")
    expect(card.locator("img")).to_be_visible()
    assert fits_mobile_viewport(page)
    card.get_by_label("Cuisine").fill("awadhi")
    card.get_by_role("button", name="Save labels only").click()
    expect(page.locator("#review-toast")).to_contain_text("still open")
    page.keyboard.press("n")
    expect(page.get_by_text("Nothing to review")).to_be_visible()
    assert get_corrections(service, "wings") == {"cuisine": "awadhi", "type": "non_veg"}
    page.keyboard.press("u")
    expect(card.locator("img")).to_be_visible()


def test_photo_question_is_answered_with_ingredients(page, service, shared):
    image = PhotoStore(service.settings).put(
        sorted((shared / "data/plates/images").iterdir())[1].read_bytes()
    )
    service.post("/v1/images", {"id": "plate", "image": image, "source": "camera"})
    wait_for_questions(service, "camera", 1)
    suggestion = (
        open_review(page, service, "camera").locator("[aria-keyshortcuts='2']").get_attribute("value")
    )
    page.keyboard.type("2s")
    expect(page.get_by_text("Nothing to review")).to_be_visible()
    assert service.read_events(Topic.IMAGES)[-1]["labels"] == {"ingredients": [suggestion]}

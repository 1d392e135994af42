import re

from playwright.sync_api import expect

from tests.support.console import (
    fits_mobile_viewport,
    get_choice,
    get_corrections,
    get_field,
    open_page,
    publish_dishes,
)


def test_complaint_is_traced_corrected_and_withdrawn(page, service):
    soup = {"id": "soup/1?", "item_name": "Tomato Soup", "ingredients": ["tomato", "water"]}
    publish_dishes(service, "bistro", soup, {"item_name": "Chicken Soup"})
    publish_dishes(service, "bistro", soup | {"ingredients_complete": True, "may_contain": ["sesame"]})
    page.goto(f"{service.url}/#dishes")
    page.get_by_label("Search dishes").fill("sou")
    rows, dish = page.locator("#dish-list li"), page.locator("#dish")
    expect(rows).to_have_count(2)
    page.get_by_label("Add a filter").select_option(label="free of peanut")
    expect(rows).to_have_count(1)
    rows.get_by_role("link").click()
    expect(get_field(dish, "May contain")).to_contain_text("sesame")
    expect(get_field(dish, "Free of")).to_contain_text("peanut")

    dish.get_by_text("Diets and allergens").click()
    for label in ("peanut", "fish"):
        get_choice(dish, label, "Contains").click()
    dish.get_by_label("Your name").fill("night shift")
    dish.get_by_label("Reason").fill("guest complaint")
    dish.get_by_role("button", name="Veg", exact=True).click()
    expect(dish).to_contain_text("“veg” contradicts “contains fish”")
    dish.get_by_role("button", name="Save labels only").click()
    expect(get_field(dish, "Contains")).to_contain_text("peanut")
    expect(page.locator("#dish-history li").first).to_contain_text(
        re.compile("Corrected by night shift.*guest complaint.*peanut: free → contains")
    )
    expect(rows).to_have_count(0)

    dish.locator("#dish-corrections li", has_text="fish").get_by_role("button", name="Withdraw").click()
    page.get_by_role("dialog").get_by_role("button", name="Withdraw").click()
    expect(dish.locator("#dish-corrections li")).to_have_text([re.compile("contains peanut")])

    publish_dishes(service, "bistro", soup | {"description": "with bacon"})
    expect(dish.locator("#dish-history ins", has_text="with bacon")).to_be_visible()
    dish.get_by_role("button", name="Veg", exact=True).click()
    expect(dish).to_contain_text("Not saved. The dish has changed")
    assert get_corrections(service, "soup%2F1%3F") == {"peanut": True}
    assert fits_mobile_viewport(page)


def test_outranked_claim_is_shown_as_not_served(page, service):
    publish_dishes(service, "tiffin", {"id": "thali", "item_name": "Thali"})
    page.goto(f"{service.url}/#dishes?id=thali")
    expect(page.locator("#dish h2")).to_have_text("Thali")
    for labels in ({"type": "veg"}, {"fish": True}):
        assert service.post("/v1/corrections", {"id": "thali", "labels": labels}).status == 202
    expect(page.locator("#dish-corrections li").first).to_contain_text("veg Not served")
    assert fits_mobile_viewport(page)


def test_unknown_term_is_defined_and_withdrawn(page, service):
    publish_dishes(service, "levant", {"id": "pilaf", "item_name": "Rice", "ingredients": ["rice", "qorvax"]})
    page.goto(f"{service.url}/#dishes?id=pilaf")
    verdict = page.locator("#dish .verdict")
    expect(verdict).to_contain_text("A word is not known")
    verdict.get_by_role("link", name="qorvax").click()
    expect(page.locator("#unknown-terms li", has_text="qorvax")).to_contain_text("blocks")
    get_choice(page.locator("#term-form"), "pork", "Contains").click()
    page.get_by_role("button", name="Save the term").click()
    expect(page.locator("#reviewed-terms li")).to_contain_text("contains pork")
    assert fits_mobile_viewport(page)
    page.go_back()
    expect(verdict).to_contain_text("Non-veg", timeout=120_000)

    open_page(page, "Terms")
    page.locator("#reviewed-terms").get_by_role("button", name="Withdraw").click()
    page.get_by_role("dialog").get_by_role("button", name="Withdraw").click()
    expect(page.get_by_text("No term has been reviewed")).to_be_visible()

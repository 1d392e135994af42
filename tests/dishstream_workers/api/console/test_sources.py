from playwright.sync_api import expect

from tests.support.console import open_page, open_review, publish_dishes, wait_for_questions


def test_audit_answer_updates_source_precision(page, service):
    dish = {"item_name": "Boiled rice", "ingredients": ["rice", "water"], "ingredients_complete": True}
    publish_dishes(service, "audited", dish)
    expect(open_review(page, service, "audited")).to_contain_text("Spot check")
    page.keyboard.press("v")
    open_page(page, "Sources")
    expect(page.locator("#sources tr", has_text="audited")).to_contain_text("1 of 1 spot checks were right")


def test_refuted_source_shows_its_interval_and_restriction(page, service):
    dish = {"item_name": "Boiled rice", "ingredients": ["rice", "water"], "ingredients_complete": True}
    publish_dishes(service, "lard", *(dish | {"id": f"lard-{index}"} for index in range(3)))
    for question in wait_for_questions(service, "lard", 3):
        correction = {"id": question["id"], **question["record"], "type": "non_veg"}
        assert service.post("/v1/corrections", correction).status == 202
    page.goto(f"{service.url}/#sources")
    row = page.locator("#sources tr", has_text="lard")
    for text in ("type below target", "0% (0% to 70.8%)", "Its claims are withheld"):
        expect(row).to_contain_text(text)

from playwright.sync_api import expect

from tests.support.console import (
    MARKUP,
    fits_mobile_viewport,
    open_page,
    open_review,
    publish_dishes,
    submit_dish,
)


def test_markup_in_records_stays_text(page, service):
    fields = {"description": MARKUP, "ingredients": [MARKUP], "options": [{"name": MARKUP}]}
    publish_dishes(service, MARKUP, {"id": MARKUP, "item_name": MARKUP + "x" * 300, **fields})
    page.goto(service.url)
    expect(submit_dish(page, MARKUP)).to_contain_text(MARKUP)
    expect(page.locator("#feed")).to_contain_text(MARKUP)
    assert fits_mobile_viewport(page)
    card = open_review(page, service, MARKUP)
    assert fits_mobile_viewport(page)
    card.get_by_role("link", name=MARKUP).click()
    expect(page.locator("#dish-history")).to_contain_text(MARKUP)
    assert fits_mobile_viewport(page)
    open_page(page, "Sources")
    expect(page.locator("#sources")).to_contain_text(MARKUP)
    assert fits_mobile_viewport(page)
    assert page.locator("main b, main img").count() == 0

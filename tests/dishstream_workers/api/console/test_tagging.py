import csv
import re

from playwright.sync_api import expect

from tests.support.console import (
    MARKUP,
    fits_mobile_viewport,
)


def test_menu_is_previewed_and_downloaded(page, service):
    content = f"Was,Price\nPrawn Curry,9\nDal,4,5\n{MARKUP},3\n".encode()
    page.goto(f"{service.url}/#menus")
    page.locator("#menu-file").set_input_files({"name": "a.csv", "mimeType": "text/csv", "buffer": content})
    result = page.locator("#menu-result")
    expect(result).to_contain_text("“Dish name column”")
    page.get_by_label("Dish name column").fill("Was")
    page.keyboard.press("Tab")
    expect(result).to_contain_text(re.compile("2 dishes tagged.*1 row could not be read.*Row 3"))
    expect(result).to_contain_text(MARKUP)
    assert fits_mobile_viewport(page)
    with page.expect_download() as download:
        page.get_by_role("link", name="Download the tagged menu").click()
    rows = list(csv.DictReader(download.value.path().read_text().splitlines()))
    assert (len(rows), rows[0]["predicted_type"]) == (3, "non_veg")

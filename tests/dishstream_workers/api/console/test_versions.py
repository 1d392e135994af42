import re

from playwright.sync_api import expect

from dishstream.events.examples import Exclusion, Rebuild
from dishstream.operations.versions import append_control
from harness.dishes import generate_dishes, generate_mislabelled_feed
from harness.polling import wait_until
from tests.support.console import MARKUP, fits_mobile_viewport, open_page


def test_quarantine_charts_rollback_and_rebuild(page, service):
    for index in range(8):
        service.post("/v1/dishes", generate_dishes(150, f"menus-{index}"))
    wait_until(lambda: service.versions.get_serving_manifest().learned.get("menus-7") == 150, timeout=300)
    service.post("/v1/dishes", generate_mislabelled_feed(400, MARKUP))
    page.goto(service.url)
    page.locator("#quarantine-banner").get_by_role("link", name="Inspect").click(timeout=300_000)
    quarantine = page.locator("#quarantines > ol > li")
    expect(quarantine).to_contain_text(MARKUP)
    expect(quarantine.locator("tbody tr").first).to_contain_text(re.compile("chicken|lentils"))
    assert fits_mobile_viewport(page)
    quarantine.get_by_role("button", name="Discard").click()
    page.get_by_role("dialog").get_by_role("button", name="Discard").click()
    expect(quarantine).to_contain_text("Discarded")

    open_page(page, "Live")
    legend = page.locator("#accuracy .u-legend")
    expect(legend).to_contain_text(re.compile(r"type\d+(\.\d)?%"))
    expect(page.locator("#alarms")).to_contain_text(
        re.compile(f"Quarantined.*{re.escape(MARKUP)}.*Quarantine 1")
    )
    expect(page.locator("#model-accuracy")).to_contain_text(re.compile("serving version.*candidate"))
    page.locator("#accuracy .u-over").hover()
    expect(legend).to_contain_text(re.compile(r"\d\d:\d\d:\d\d"))
    page.get_by_label("Accuracy by").select_option("source")
    page.get_by_label(re.compile(r"Show all \d+ sources")).check()
    expect(legend.locator("tr", has_text="menus-")).to_have_count(8)
    assert fits_mobile_viewport(page)

    def advance_server_clock(route):
        history = route.fetch().json()
        route.fulfill(json=history | {"now": history["now"] + 7200})

    page.route("**/v1/history", advance_server_clock)
    page.get_by_label("Time span").select_option("300")
    expect(page.locator("#accuracy")).to_contain_text("Nothing learned for 2 h")
    expect(legend).not_to_contain_text("%")
    page.unroute_all(behavior="wait")

    open_page(page, "Versions")
    page.get_by_role("button", name="Roll back to this").first.click()
    page.get_by_role("button", name="Roll back", exact=True).click()
    expect(page.locator(".versions > li.serving")).to_contain_text("Serving, held")
    assert fits_mobile_viewport(page)
    page.locator("#resume").click()
    page.get_by_role("dialog").get_by_role("button", name="Resume").click()
    expect(page.locator("#held")).to_be_hidden()
    expect(page.locator(".versions > li.serving")).not_to_contain_text("Refused")
    assert page.locator("main b, main img").count() == 0

    open_page(page, "Sources")
    quarantine.get_by_role("button", name="Accept").click()
    page.get_by_role("dialog").get_by_role("button", name="Accept").click()
    expect(quarantine).to_contain_text("Accepted")
    wait_until(lambda: service.versions.get_serving_manifest().learned.get(MARKUP, 0) >= 400, timeout=300)

    open_page(page, "Live")
    page.get_by_label("Accuracy by").select_option("source")
    page.get_by_label(re.compile(r"Show all \d+ sources")).check()
    legend_value = page.locator("#accuracy .u-legend tr", has_text=MARKUP).locator("td")
    expect(legend_value).to_contain_text("%")
    append_control(service.log, Rebuild(exclusions=[Exclusion(source=MARKUP)]))
    expect(legend_value).to_have_text("\N{EN DASH}")

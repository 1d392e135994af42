import threading
from contextlib import closing
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

from playwright.sync_api import expect

from dishstream.events.topics import Role, Topic
from tests.support.api import run_api
from tests.support.catalog import run_worker
from tests.support.console import open_review, publish_unsure_dishes


def test_reviewer_token_is_requested_and_outage_keeps_question(page, embedded):
    def submit_token(token):
        page.get_by_label("Token", exact=True).fill(token)
        page.keyboard.press("Enter")

    with run_api(embedded.settings) as api, run_worker(api.settings, Role.TEXT):
        page.goto(api.url)
        expect(page.get_by_text("Nothing has arrived yet")).to_be_visible()
        expect(page.get_by_text("Too few labels yet")).to_be_visible()
        publish_unsure_dishes(api, "outage", 1)
        card = open_review(page, api, "outage")
    expect(page.locator("#outage")).to_contain_text("is unreachable")
    page.keyboard.press("v")
    expect(card).to_contain_text("Not confirmed")
    tokens = {"token": "feed-secret", "reviewer_token": "reviewer-secret"}
    with run_api(embedded.settings, port=api.port, **tokens) as api:
        submit_token("wrong")
        expect(page.get_by_text("The token is invalid")).to_be_visible()
        submit_token("feed-secret")
        expect(page.locator("#outage")).to_be_hidden()
        card.get_by_role("button", name="Non-veg").click()
        submit_token("reviewer-secret")
        card.get_by_role("button", name="Non-veg").click()
        expect(page.get_by_text("Nothing to review")).to_be_visible()
        assert len(api.read_records(Topic.CORRECTIONS)) == 1


def test_cross_origin_page_cannot_write_or_read(browser, api, tmp_path):
    (tmp_path / "site").mkdir()
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path / "site")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as site, closing(browser.new_page()) as page:
        threading.Thread(target=site.serve_forever, daemon=True).start()
        page.goto(f"http://127.0.0.1:{site.server_port}")
        fetch_statuses = page.evaluate(
            """async (url) => (await Promise.allSettled([
                fetch(`${url}/v1/dishes`, {method: "POST", mode: "no-cors", body: '{"item_name": "Dal"}'}),
                fetch(`${url}/v1/reviews`),
            ])).map(({status}) => status)""",
            api.url,
        )
        site.shutdown()
    assert fetch_statuses == ["rejected", "rejected"]
    assert b'route="/v1/dishes",status="403"' in api.get("/metrics").data
    assert api.read_records(Topic.DISHES) == []

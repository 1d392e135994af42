from itertools import pairwise

import pytest

from dishstream.errors import RecordRejectedError
from dishstream.scraping.client import CrawlClient, CrawlPolicy
from tests.support.website import serve_website


@pytest.fixture
def site():
    with serve_website() as server:
        yield server


def make_downloader(site, trusted=(), **policy_options):
    client = CrawlClient([site.url], trusted, CrawlPolicy(**{"delay": 0, **policy_options}))
    return lambda path: client.get(path if "://" in path else site.url + path, "*/*").body


def test_robots_txt_is_fetched_once_and_applies_to_redirects(site):
    site.responses = {
        "/robots.txt": "User-agent: *\nDisallow: /\n\nUser-agent: dishstream\nDisallow: /staff\n",
        "/menu": "menu",
        "/old": (302, {"Location": "/staff/menu"}, ""),
    }
    download = make_downloader(site)
    assert download("/menu") == b"menu"
    for path in ("/staff/menu", "/old"):
        with pytest.raises(RecordRejectedError, match=r"robots\.txt disallows"):
            download(path)
    assert site.requests == ["/robots.txt", "/menu", "/old"]
    assert site.user_agents == {"dishstream"}


def test_robots_txt_server_error_blocks_site(site):
    site.responses = {"/robots.txt": (500, {}, ""), "/menu": "menu"}
    with pytest.raises(RecordRejectedError, match="HTTP 500"):
        make_downloader(site)("/menu")
    assert set(site.requests) == {"/robots.txt"}


@pytest.mark.parametrize(("robots", "delay"), [("", 0.1), ("User-agent: *\nCrawl-delay: 0.1", 0)])
def test_requests_are_rate_limited(site, robots, delay):
    site.responses = {"/robots.txt": robots, "/menu": "menu"}
    download = make_downloader(site, delay=delay)
    assert [download("/menu"), download("/menu")] == [b"menu"] * 2
    assert all(later - earlier >= 0.1 for earlier, later in pairwise(site.request_times))


def test_transient_failures_are_retried_after_retry_after_delay(site):
    site.responses["/menu"] = [(503, {}, ""), None, (429, {"Retry-After": "1"}, ""), "menu"]
    assert make_downloader(site)("/menu") == b"menu"
    assert site.request_times[-1] - site.request_times[-2] >= 1


@pytest.mark.parametrize(
    ("response", "message", "request_count"),
    [
        ((404, {}, ""), "HTTP 404", 1),
        ((503, {}, ""), "HTTP 503", 3),
        ((429, {"Retry-After": "3600"}, ""), "Retry-After of 3600 s", 1),
        ((302, {"Location": "/menu"}, ""), "redirects", 6),
    ],
)
def test_persistent_failure_raises_after_bounded_requests(site, response, message, request_count):
    site.responses["/menu"] = response
    with pytest.raises(RecordRejectedError, match=message):
        make_downloader(site, retries=2)("/menu")
    assert site.requests.count("/menu") == request_count


def test_unlisted_private_address_and_file_url_are_rejected(site, tmp_path):
    with serve_website() as other_site:
        other_site.responses["/menu"] = "menu"
        site.responses = {
            "/away": (302, {"Location": f"{other_site.url}/menu"}, ""),
            "/file": (302, {"Location": (tmp_path / "private").as_uri()}, ""),
        }
        for path, message in (
            ("/away", "not a public"),
            (f"{other_site.url}/menu", "not a public"),
            ("/file", "http"),
        ):
            with pytest.raises(RecordRejectedError, match=message):
                make_downloader(site)(path)
        assert other_site.requests == []
        assert make_downloader(site, trusted=[other_site.url.removeprefix("http://")])("/away") == b"menu"


def test_saved_page_path_is_not_resolved_as_host(monkeypatch):
    resolved_hosts = []
    monkeypatch.setattr("socket.getaddrinfo", lambda host, *_, **__: resolved_hosts.append(host) or [])
    CrawlClient(["menu.html", "saved/lunch.html", "http://menus.test/"], [], CrawlPolicy())
    assert resolved_hosts == ["menus.test"]


def test_last_retry_after_delays_the_next_page(site):
    site.responses = {"/busy": (429, {"Retry-After": "1"}, ""), "/menu": "menu"}
    download = make_downloader(site, retries=0)
    with pytest.raises(RecordRejectedError, match="HTTP 429"):
        download("/busy")
    assert download("/menu") == b"menu"
    assert site.request_times[-1] - site.request_times[-2] >= 1


def test_user_agent_names_the_contact(site):
    site.responses = {"/menu": "menu"}
    make_downloader(site, contact="ops@example.com")("/menu")
    assert site.user_agents == {"dishstream (+ops@example.com)"}

"""An HTTP client that enforces robots.txt, rate-limits each site and retries transient failures."""

import socket
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from functools import cache
from urllib.parse import urljoin

from protego import Protego
from urllib3.util import parse_url

from dishstream.errors import RecordRejectedError
from dishstream.photos.fetch import USER_AGENT, Fetcher, HttpResponse, is_public_address, is_url

_MAX_REDIRECTS = 5
_REDIRECT_STATUSES = {301, 302, 303, 307, 308}
_TRANSIENT_STATUSES = {408, 425, 429, 500, 502, 503, 504}
_MAX_DELAY_SECONDS = 120
_MAX_ROBOTS_BYTES = 512 * 1024


@dataclass(frozen=True)
class CrawlPolicy:
    """`delay` is the minimum interval between requests to one site. `delay` and `timeout` are in seconds."""

    delay: float = 1
    retries: int = 3
    timeout: float = 20
    contact: str = ""
    """An address or URL for the User-Agent header, for site operators to contact."""


@dataclass(frozen=True)
class Download:
    url: str
    body: bytes
    charset: str | None


class CrawlClient:
    """Connects to a private address only at the host and port of a seed URL, or at a trusted host."""

    def __init__(self, seed_urls: Iterable[str], trusted_hosts: Iterable[str], policy: CrawlPolicy) -> None:
        # Resolve each name once, so that a host cannot be public for this check and private afterwards.
        self._resolve = cache(socket.getaddrinfo)
        private_endpoints = [
            endpoint for url in filter(is_url, seed_urls) if (endpoint := self._get_private_endpoint(url))
        ]
        user_agent = f"{USER_AGENT} (+{policy.contact})" if policy.contact else USER_AGENT
        self._fetcher = Fetcher(
            [*private_endpoints, *trusted_hosts], policy.timeout, self._resolve, user_agent
        )
        self._policy = policy
        self._robots: dict[str, Protego | RecordRejectedError] = {}
        self._last_request_times: dict[str, float] = {}
        self._crawl_delays: dict[str, float] = {}
        self._retry_after_seconds: dict[str, float] = {}

    def get(self, url: str, accept: str) -> Download:
        """Download `url`, following redirects. Raises `RecordRejectedError` unless the result is HTTP 200."""
        url, response = self._follow_redirects(url, accept, self._check_robots)
        if response.status != 200:
            raise _make_unreachable_error(f"the server answered HTTP {response.status}")
        return Download(url, response.body, response.headers.get_content_charset())

    def _follow_redirects(
        self, url: str, accept: str, check_url: Callable[[str], object]
    ) -> tuple[str, HttpResponse]:
        """Return the final URL and its response. `check_url` is called before every hop and may raise."""
        for _ in range(_MAX_REDIRECTS + 1):
            check_url(url)
            response = self._request_with_retries(url, accept)
            location = response.headers.get("Location")
            if response.status not in _REDIRECT_STATUSES or not location:
                return url, response
            try:
                url = urljoin(url, location)
            except ValueError:
                raise _make_unreachable_error(
                    f"redirect location {location[:80]!r} is not a valid URL"
                ) from None
        raise _make_unreachable_error(f"more than {_MAX_REDIRECTS} redirects")

    def _check_robots(self, url: str) -> None:
        origin = _get_origin(url)
        if origin not in self._robots:
            self._robots[origin] = self._fetch_robots(origin)
        robots = self._robots[origin]
        if isinstance(robots, RecordRejectedError):
            raise RecordRejectedError(robots.reason, str(robots))
        if not robots.can_fetch(url, USER_AGENT):
            raise RecordRejectedError("robots", f"{origin}/robots.txt disallows this URL")

    def _fetch_robots(self, origin: str) -> Protego | RecordRejectedError:
        """Per RFC 9309, a missing robots.txt allows every URL and an unreachable one allows none."""
        try:
            _, response = self._follow_redirects(f"{origin}/robots.txt", "text/plain", _get_origin)
        except RecordRejectedError as error:
            return error.strip_traceback()
        if response.status >= 500 or response.status == 429:
            return _make_unreachable_error(
                f"{origin}/robots.txt returned HTTP {response.status}, so the site is skipped"
            )
        robots = Protego.parse(response.body[:_MAX_ROBOTS_BYTES].decode("utf-8-sig", errors="replace"))
        rate = robots.request_rate(USER_AGENT)
        delay = max(
            robots.crawl_delay(USER_AGENT) or 0, rate.seconds / rate.requests if rate and rate.requests else 0
        )
        if delay > _MAX_DELAY_SECONDS:
            return RecordRejectedError(
                "robots",
                f"{origin}/robots.txt requires {delay:g} s between requests, which exceeds the maximum of "
                f"{_MAX_DELAY_SECONDS} s; save the pages and pass the files",
            )
        self._crawl_delays[origin] = delay
        return robots

    def _request_with_retries(self, url: str, accept: str) -> HttpResponse:
        """Retry transient failures with exponential backoff."""
        backoff = 0.0
        for attempt in range(self._policy.retries):
            try:
                response = self._request_rate_limited(url, accept, backoff)
            except RecordRejectedError as error:
                if not error.retryable:
                    raise
            else:
                if response.status not in _TRANSIENT_STATUSES:
                    return response
            backoff = min(self._policy.delay * 2**attempt, _MAX_DELAY_SECONDS)
        return self._request_rate_limited(url, accept, backoff)

    def _request_rate_limited(self, url: str, accept: str, backoff: float) -> HttpResponse:
        """Send one request, after the longest of `backoff`, the site's delays and its last Retry-After.

        An excessive Retry-After blocks the site.
        """
        origin = _get_origin(url)
        if origin in self._last_request_times:
            site_delays = self._crawl_delays.get(origin, 0), self._retry_after_seconds.pop(origin, 0)
            interval = max(backoff, self._policy.delay, *site_delays)
            time.sleep(max(0, self._last_request_times[origin] + interval - time.monotonic()))
        try:
            response = self._fetcher.send_request(url, accept)
        finally:
            self._last_request_times[origin] = time.monotonic()
        if response.status in _TRANSIENT_STATUSES:
            if (retry_after := _parse_retry_after(response)) > _MAX_DELAY_SECONDS:
                self._robots[origin] = site_error = _make_unreachable_error(
                    f"Retry-After of {retry_after:.0f} s exceeds the maximum of {_MAX_DELAY_SECONDS} s"
                )
                raise site_error
            self._retry_after_seconds[origin] = retry_after
        return response

    def _get_private_endpoint(self, url: str) -> str | None:
        """Return "host:port" if `url` resolves to any non-public address, otherwise None."""
        with suppress(OSError, ValueError):
            target = parse_url(url)
            host, port = (
                str(target.host).strip("[]"),
                target.port or (443 if target.scheme == "https" else 80),
            )
            if not all(
                is_public_address(str(address_info[4][0]))
                for address_info in self._resolve(host, port, type=socket.SOCK_STREAM)
            ):
                return f"{host}:{port}"
        return None


def _get_origin(url: str) -> str:
    with suppress(ValueError):
        if is_url(url) and (target := parse_url(url)).host:
            return f"{target.scheme}://{target.netloc}"
    raise _make_unreachable_error("the URL or its redirect target is not a valid http(s) URL")


def _parse_retry_after(response: HttpResponse) -> float:
    """Return the Retry-After header in seconds, or 0 if it is absent or invalid."""
    text = response.headers.get("Retry-After", "").strip()
    with suppress(ValueError):
        return float(text) if text.isdigit() else parsedate_to_datetime(text).timestamp() - time.time()
    return 0


def _make_unreachable_error(detail: str) -> RecordRejectedError:
    return RecordRejectedError("unreachable", detail)

"""Downloads a photo from a public address, with a size limit and a total timeout."""

import http.client
import ipaddress
import socket
import ssl
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import cached_property
from typing import IO, Any, NamedTuple
from urllib.parse import urljoin

from urllib3.util import Url, parse_url

from dishstream import limits
from dishstream.errors import RecordRejectedError

# Has the signature of `socket.getaddrinfo`.
type Resolver = Callable[..., Sequence[tuple[Any, ...]]]

_DEFAULT_PORTS = {"http": 80, "https": 443}
_MAX_REDIRECTS = 5
_REDIRECT_STATUSES = {301, 302, 303, 307, 308}
# 404 is included because an upload may complete just after the event that refers to it.
_RETRYABLE_STATUSES = {404, 408, 425, 429}
USER_AGENT = "dishstream"
_NAT64 = ipaddress.ip_network("64:ff9b::/96")


class HttpResponse(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: bytes


def is_url(reference: str) -> bool:
    return reference[:8].lower().startswith(("http://", "https://"))


def create_too_large_error() -> RecordRejectedError:
    return RecordRejectedError(
        "too_large", f"photo exceeds the maximum size of {limits.MAX_PHOTO_BYTES >> 20} MiB"
    )


def is_public_address(address: str) -> bool:
    ip = ipaddress.ip_address(address)
    if isinstance(ip, ipaddress.IPv6Address):
        embedded_ipv4 = (
            ipaddress.IPv4Address(ip.packed[-4:]) if ip in _NAT64 else ip.ipv4_mapped or ip.sixtofour
        )
        if embedded_ipv4:
            return is_public_address(str(embedded_ipv4))
        if ip.is_site_local:
            return False
    return ip.is_global and not (ip.is_multicast or ip.is_reserved)


class Fetcher:
    """An HTTP client that connects only to public addresses.

    `allowed_hosts`, each `host` or `host:port`, are exempt from that check. `timeout` is the total number of
    seconds for one download.
    """

    def __init__(
        self, allowed_hosts: Sequence[str], timeout: float, resolve: Resolver, user_agent: str = USER_AGENT
    ) -> None:
        self._headers = {"User-Agent": user_agent, "Connection": "close"}
        self._allowed_hosts = {host.lower() for host in allowed_hosts}
        self._timeout = timeout
        self._resolve = resolve

    def get(self, url: str) -> bytes:
        """Return the body at `url`, validating each redirect. Raises `RecordRejectedError`."""
        deadline = time.monotonic() + self._timeout
        for _ in range(_MAX_REDIRECTS + 1):
            response = self.send_request(url, deadline=deadline)
            if response.status == 200:
                return response.body
            location = response.headers["Location"]
            if response.status not in _REDIRECT_STATUSES or not location:
                reason = "photo_missing" if response.status in (404, 410) else "photo_unreachable"
                retryable = response.status in _RETRYABLE_STATUSES or response.status >= 500
                raise RecordRejectedError(
                    reason,
                    f"{_parse_http_url(url).host} returned HTTP {response.status}",
                    retryable=retryable,
                )
            try:
                url = urljoin(url, location)
            except ValueError:
                raise _create_invalid_url_error() from None
        raise RecordRejectedError("photo_unreachable", f"more than {_MAX_REDIRECTS} redirects")

    def send_request(self, url: str, accept: str = "image/*", deadline: float | None = None) -> HttpResponse:
        """Send one request without following redirects. Raises `RecordRejectedError`.

        The body is read only for status 200. `deadline` is a `time.monotonic` value.
        """
        target, deadline = _parse_http_url(url), deadline or time.monotonic() + self._timeout
        try:
            with self._open_response(target, accept, deadline) as response:
                body = _read_body(response) if response.status == 200 else b""
                _get_remaining_seconds(deadline)  # a shutdown at the deadline looks like the end of the body
                return HttpResponse(response.status, response.headers, body)
        except (OSError, http.client.HTTPException, ValueError) as error:
            # Messages contain only the host, because a signed URL is a secret.
            if isinstance(error, TimeoutError) or time.monotonic() >= deadline:
                detail = f"{target.host} exceeded the timeout of {self._timeout:g} s"
                raise RecordRejectedError("photo_timeout", detail, retryable=True) from None
            cause = error if isinstance(error, OSError) else "malformed or truncated response"
            raise RecordRejectedError(
                "photo_unreachable", f"{target.host}: {cause}", retryable=True
            ) from None

    @cached_property
    def _tls_context(self) -> ssl.SSLContext:
        return ssl.create_default_context()

    @contextmanager
    def _open_response(self, target: Url, accept: str, deadline: float) -> Iterator[http.client.HTTPResponse]:
        host, port = str(target.host).strip("[]"), target.port or _DEFAULT_PORTS[str(target.scheme)]
        with (
            self._connect(host, port, deadline) as tcp_socket,
            _shutdown_at_deadline(deadline, tcp_socket),
            closing(http.client.HTTPConnection(host, port)) as connection,
        ):
            use_tls = target.scheme == "https"
            connection.sock = (
                self._tls_context.wrap_socket(tcp_socket, server_hostname=host) if use_tls else tcp_socket
            )
            headers = {"Host": str(target.netloc), "Accept": accept, **self._headers}
            connection.request("GET", target.request_uri, headers=headers)
            with connection.getresponse() as response:
                yield response

    def _connect(self, host: str, port: int, deadline: float) -> socket.socket:
        """Resolve `host` once and connect only to the validated addresses, which prevents DNS rebinding."""
        addresses = [
            address_info[4][0] for address_info in self._resolve(host, port, type=socket.SOCK_STREAM)
        ]
        if self._allowed_hosts.isdisjoint((host, f"{host}:{port}")) and not all(
            map(is_public_address, addresses)
        ):
            detail = f"{host} is not a public address; add it to DISHSTREAM_PHOTO_HOSTS if you trust it"
            raise RecordRejectedError("photo_forbidden", detail)
        last_error = OSError("host resolved to no address")
        for index, address in enumerate(addresses):
            attempt_timeout = _get_remaining_seconds(deadline) / (len(addresses) - index)
            try:
                tcp_socket = socket.create_connection((address, port), attempt_timeout)
            except OSError as error:
                last_error = error
            else:
                tcp_socket.settimeout(self._timeout)
                return tcp_socket
        raise last_error


def _parse_http_url(url: str) -> Url:
    with suppress(ValueError):
        target = parse_url(url)
        if target.scheme in _DEFAULT_PORTS and target.host:
            return target
    raise _create_invalid_url_error()


def _create_invalid_url_error() -> RecordRejectedError:
    return RecordRejectedError(
        "photo_forbidden", "the image URL, or a redirect target, is not an http(s) URL"
    )


def _get_remaining_seconds(deadline: float) -> float:
    remaining = deadline - time.monotonic()
    if remaining <= 0:
        raise TimeoutError
    return remaining


@contextmanager
def _shutdown_at_deadline(deadline: float, tcp_socket: socket.socket) -> Iterator[None]:
    """Shut down the socket at `deadline`. A socket timeout restarts with each byte, so is no total limit."""
    with tcp_socket.dup() as duplicate:  # wrap_socket detaches the original

        def shutdown_socket() -> None:
            with suppress(OSError):
                duplicate.shutdown(socket.SHUT_RDWR)

        timer = threading.Timer(_get_remaining_seconds(deadline), shutdown_socket)
        timer.daemon = True
        timer.start()
        try:
            yield
        finally:
            timer.cancel()


def _read_body(response: http.client.HTTPResponse) -> bytes:
    if (response.length or 0) > limits.MAX_PHOTO_BYTES:
        raise create_too_large_error()
    data = read_with_size_limit(response)
    if response.length:
        raise http.client.IncompleteRead(b"")
    return data


def read_with_size_limit(source: IO[bytes]) -> bytes:
    data = bytearray()
    while chunk := source.read(1 << 16):
        data += chunk
        if len(data) > limits.MAX_PHOTO_BYTES:
            raise create_too_large_error()
    return bytes(data)

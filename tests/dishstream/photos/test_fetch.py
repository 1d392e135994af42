"""A stub resolver maps every host name to the test's own loopback server."""

import socket
import ssl
import threading
import time
from contextlib import suppress

import pytest
import trustme

from dishstream import limits
from dishstream.errors import RecordRejectedError
from dishstream.photos.fetch import Fetcher, is_public_address
from tests.support.website import serve_website


def resolve_to_loopback(host, port, **_):
    return [(socket.AF_INET, socket.SOCK_STREAM, 0, "", ("127.0.0.1", port))]


def fetch_url(url, timeout=30, allowed_hosts=("photos.test",)):
    return Fetcher(allowed_hosts, timeout, resolve_to_loopback).get(url)


def get_rejection(url, **options):
    with pytest.raises(RecordRejectedError) as error_info:
        fetch_url(url, **options)
    return error_info.value


@pytest.fixture
def site():
    with serve_website() as server:
        server.named_url = f"http://photos.test:{server.server_port}"
        yield server


def test_follows_redirects_on_allowed_host(site):
    site.responses = {"/a%20b": (302, {"Location": "/c"}, b""), "/c": b"photo"}
    assert fetch_url(f"{site.named_url}/a b") == b"photo"


def test_rejects_private_address_without_sending_request(site):
    for url in (
        site.url,
        f"http://other.test:{site.server_port}",
        f"http://photos.test@other.test:{site.server_port}",
    ):
        assert get_rejection(url).reason == "photo_forbidden"
    assert (
        get_rejection(site.named_url, allowed_hosts=[f"photos.test:{site.server_port + 1}"]).reason
        == "photo_forbidden"
    )
    assert site.requests == []


def test_rejects_redirect_to_private_address_or_file(site, tmp_path):
    site.responses = {
        "/in": (302, {"Location": f"{site.url}/x"}, b""),
        "/file": (302, {"Location": tmp_path.as_uri()}, b""),
    }
    assert {get_rejection(site.named_url + path).reason for path in site.responses} == {"photo_forbidden"}
    assert site.requests == ["/in", "/file"]


def test_resolves_host_once(site):
    resolved_hosts, site.responses = [], {"/": b"photo"}
    Fetcher(
        ["photos.test"],
        30,
        lambda host, port, **_: resolved_hosts.append(host) or resolve_to_loopback(host, port),
    ).get(site.named_url)
    assert resolved_hosts == ["photos.test"]


def test_only_global_addresses_are_public():
    """The addresses are only classified. No connection is made."""
    private = "127.0.0.1 0.0.0.0 10.1.2.3 192.168.0.9 169.254.7.7 100.64.0.1 224.0.0.9 ::1 fe80::1 fd00::1"
    embedded_ipv4 = "::ffff:10.1.2.3 64:ff9b::a01:203 2002:a01:203:: ::10.1.2.3 fec0::1"
    assert not any(map(is_public_address, f"{private} {embedded_ipv4}".split()))
    assert all(map(is_public_address, ["93.184.215.14", "2606:2800::1"]))


@pytest.mark.parametrize(
    ("response", "reason", "retryable"),
    [
        ((503, {}, b""), "photo_unreachable", True),
        ((403, {}, b""), "photo_unreachable", False),
        ((410, {}, b""), "photo_missing", False),
        ((302, {"Location": "/?key=secret"}, b""), "photo_unreachable", False),
        ((200, {"Content-Length": 99}, b"short"), "photo_unreachable", True),
        ((200, {"Content-Length": 10**12}, b""), "too_large", False),
        ((200, {"Content-Length": "unknown"}, bytes(2000)), "too_large", False),
        (None, "photo_unreachable", True),
    ],
)
def test_error_has_reason_and_retryability_and_omits_url(site, monkeypatch, response, reason, retryable):
    monkeypatch.setattr(limits, "MAX_PHOTO_BYTES", 1000)
    site.responses = {"/?key=secret": response}
    error = get_rejection(f"{site.named_url}/?key=secret")
    assert (error.reason, error.retryable) == (reason, retryable)
    assert "secret" not in str(error)


@pytest.mark.parametrize("response_prefix", [b"HTTP/1.1 200 OK\r\nX: ", b"HTTP/1.1 200 OK\r\n\r\n"])
def test_total_timeout_ends_slow_response(response_prefix):
    def send_bytes_slowly():
        with suppress(OSError), server.accept()[0] as client:
            client.sendall(response_prefix)
            while client.send(b"x"):
                time.sleep(0.02)

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=send_bytes_slowly, daemon=True).start()
        assert (
            get_rejection(f"http://photos.test:{server.getsockname()[1]}/", timeout=0.3).reason
            == "photo_timeout"
        )


def test_https_verifies_certificate_hostname(site, tmp_path, monkeypatch):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("photos.test").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "authority.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "authority.pem"))
    site.socket, site.responses = context.wrap_socket(site.socket, server_side=True), {"/": b"photo"}
    assert fetch_url(f"https://photos.test:{site.server_port}/") == b"photo"
    assert "certificate" in str(
        get_rejection(f"https://other.test:{site.server_port}/", allowed_hosts=["other.test"])
    )

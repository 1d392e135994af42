import re
import socket
import threading

import pytest

from dishstream.deployment import connect
from dishstream.errors import DishstreamError
from dishstream.events.topics import Topic
from dishstream_workers.api.server import run_api_server
from tests.support.api import run_api

DAL = {"id": "a", "item_name": "Dal", "type": "veg"}
TOKENS = {"token": "feed-secret", "reviewer_token": "reviewer-secret"}


def get_startup_error(settings, **overrides):
    stop = threading.Event()
    stop.set()
    with connect(settings) as deployment, pytest.raises(DishstreamError) as error:
        run_api_server(
            type(settings)(**dict(settings) | overrides), deployment.log, deployment.versions.store, stop
        )
    return str(error.value)


@pytest.mark.parametrize(
    "tokens",
    [
        {},
        {"token": "a"},
        {"reviewer_token": "b"},
        {"token": "a", "reviewer_token": "a"},
        TOKENS | {"token": " "},
    ],
)
def test_non_loopback_host_requires_two_different_tokens(embedded, tokens):
    assert "DISHSTREAM_REVIEWER_TOKEN" in get_startup_error(
        embedded.settings, host="0.0.0.0", port=0, **tokens
    )


def test_port_in_use_gives_one_line_error(embedded):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        message = get_startup_error(embedded.settings, port=listener.getsockname()[1])
    assert re.fullmatch(r"cannot listen on 127\.0\.0\.1:\d+ \(address already in use\); .*--port.*", message)


def test_each_route_requires_its_access_level(embedded):
    with run_api(embedded.settings, **TOKENS) as api:
        denied_routes = {token: set() for token in (None, "feed-secre", *TOKENS.values())}
        all_routes = set()
        for path, methods in api.get("/openapi.json").json()["paths"].items():
            for method in methods:
                all_routes.add(f"{method} {path}")
                for token, routes in denied_routes.items():
                    response = api.request(method, re.sub(r"{\w+}", "k", path), token, preload_content=False)
                    if response.status in (401, 403):
                        routes.add(f"{method} {path}")
                    response.close()
    assert (
        denied_routes[None]
        == denied_routes["feed-secre"]
        == all_routes - {"get /health/live", "get /health/ready"}
    )
    assert denied_routes["feed-secret"] == {
        "post /v1/corrections",
        "put /v1/terms/{term}",
        "delete /v1/terms/{term}",
        "post /v1/models/rollback",
        "post /v1/models/promote",
        "post /v1/quarantines/{id}/accept",
        "post /v1/quarantines/{id}/discard",
        "delete /v1/corrections",
        "delete /v1/reviews/{key}",
    }
    assert denied_routes["reviewer-secret"] == set()


def test_client_token_does_not_grant_reviewer_access(embedded):
    with run_api(embedded.settings, token="feed-secret") as api:
        assert "not set" in api.post("/v1/corrections", DAL, token="feed-secret").json()["detail"]
        assert api.post("/v1/dishes?token=feed-secret", DAL).status == 401
        assert (
            api.post("/v1/dishes", DAL, token="feed-secret", headers={"Host": "menus.example"}).status == 202
        )


def test_reviewer_token_alone_protects_only_reviewer_routes(embedded):
    with run_api(embedded.settings, reviewer_token="reviewer-secret") as api:
        assert api.post("/v1/dishes", DAL).status == 202
        assert api.post("/v1/corrections", DAL).status == 403
        assert api.post("/v1/corrections", DAL, token="reviewer-secret").status == 202


def test_cross_site_requests_are_rejected_and_same_origin_requests_accepted(api):
    cross_site_headers = [
        {"Host": f"rebound.example:{api.port}", "Sec-Fetch-Site": "same-origin"},
        {"Host": "localhost.example"},
        {"Host": "127.0.0.1.example"},
        {"Origin": "https://other.example"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
    ]
    for headers in cross_site_headers:
        assert api.post("/v1/corrections", DAL, headers=headers).status == 403, headers
        assert api.get("/v1/reviews", headers=headers).status == 403, headers
    assert api.read_records(Topic.CORRECTIONS) == []
    for headers in (
        {"Origin": api.url},
        {"Sec-Fetch-Site": "same-origin"},
        {"Host": "LocalHost:1"},
        {"Host": "[::1]:1"},
    ):
        assert api.post("/v1/corrections", DAL, headers=headers).status == 202, headers


def test_responses_forbid_framing_and_have_no_cors_headers(api):
    preflight_headers = {"Origin": "https://other.example", "Access-Control-Request-Method": "POST"}
    for response in (
        api.get("/"),
        api.get("/v1/status"),
        api.get("/unknown"),
        api.request("OPTIONS", "/v1/dishes", headers=preflight_headers),
    ):
        assert "frame-ancestors 'none'" in response.headers["Content-Security-Policy"]
        assert not [name for name in response.headers if name.lower().startswith("access-control")]


def test_malformed_request_does_not_log_token(embedded, capfd, caplog):
    with (
        run_api(embedded.settings, **TOKENS) as api,
        socket.create_connection(("127.0.0.1", api.port)) as connection,
    ):
        connection.sendall(
            b"GET /v1/status HTTP/1.1\r\nHost: localhost\r\nAuthorization : Bearer feed-secret\r\n\r\n"
        )
        assert b" 400 " in connection.recv(4096)
    assert "feed-secret" not in "".join(capfd.readouterr()) + caplog.text

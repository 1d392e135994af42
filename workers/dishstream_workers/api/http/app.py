"""Builds the aiohttp application: routes, middleware, the OpenAPI document and the console's static files."""

import time
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import orjson
from aiohttp import web
from aiohttp.typedefs import Handler

from dishstream.monitoring.metrics import Metrics
from dishstream_workers.api.http import openapi
from dishstream_workers.api.http.access import AccessLevel, Authorizer, add_security_headers
from dishstream_workers.api.http.responses import JSON, handle_errors
from dishstream_workers.api.http.route import Route

_CONSOLE_DIRECTORY = Path(__file__).parents[1] / "console"
# Explicit, because the system's MIME table can be wrong, and browsers then block the scripts.
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


def build_app(routes: Sequence[Route], authorizer: Authorizer, metrics: Metrics) -> web.Application:
    required_levels = {(route.method, route.path): route.access_level for route in routes}

    @web.middleware
    async def record_metrics(request: web.Request, handler: Handler) -> web.StreamResponse:
        start_time = time.perf_counter()
        response = await handler(request)
        duration = None if response.prepared else time.perf_counter() - start_time
        method, path = _get_route_key(request)
        metrics.record_http_request(
            path if (method, path) in required_levels else "other", response.status, duration
        )
        return response

    @web.middleware
    async def check_access(request: web.Request, handler: Handler) -> web.StreamResponse:
        authorizer.authorize_request(
            request, required_levels.get(_get_route_key(request), AccessLevel.PUBLIC)
        )
        return await handler(request)

    @cache
    def serialize_openapi_document() -> bytes:
        return orjson.dumps(openapi.build_document(routes))

    async def get_openapi_document(request: web.Request) -> web.Response:
        return web.Response(body=serialize_openapi_document(), content_type=JSON)

    app = web.Application(middlewares=[record_metrics, handle_errors, check_access])
    app.on_response_prepare.append(add_security_headers)
    for route in routes:
        # An id may contain braces, which the default pattern excludes.
        app.router.add_route(route.method, route.path.replace("{id}", "{id:[^/]+}"), route.handler)
        if route.access_level is AccessLevel.PUBLIC:
            app.router.add_head(route.path, route.handler)
    app.router.add_get("/openapi.json", get_openapi_document)
    app.router.add_get("/", _create_file_handler(_CONSOLE_DIRECTORY / "index.html"))
    for path in _CONSOLE_DIRECTORY.rglob("*"):
        if path.suffix in _MEDIA_TYPES:
            relative_path = path.relative_to(_CONSOLE_DIRECTORY).as_posix()
            app.router.add_get(f"/console/{relative_path}", _create_file_handler(path))
    return app


def _get_route_key(request: web.Request) -> tuple[str, str]:
    """Return the method and the path template, which is empty if no route matched."""
    resource = request.match_info.route.resource
    return request.method, resource.canonical if resource else ""


def _create_file_handler(path: Path) -> Handler:
    async def send_file(request: web.Request) -> web.FileResponse:
        content_type = f"{_MEDIA_TYPES[path.suffix]}; charset=utf-8"
        return web.FileResponse(path, headers={"Content-Type": content_type, "Cache-Control": "no-cache"})

    return send_file

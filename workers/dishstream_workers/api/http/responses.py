"""JSON responses, streamed writes and the common error format."""

import asyncio
from collections.abc import Mapping, Sequence

import structlog
from aiohttp import web
from aiohttp.typedefs import Handler
from pydantic import BaseModel, Field

from dishstream.errors import DishstreamError, RecordRejectedError, ServiceUnavailableError

JSON = "application/json"
JSON_LINES = "application/x-ndjson"
WRITE_TIMEOUT_SECONDS = 60
_RETRY_AFTER_SECONDS = 5
_STATUS_BY_REASON = {
    "invalid_json": 400,
    "invalid_request": 400,
    "not_found": 404,
    "stale_record": 409,
    "delisted": 409,
    "too_large": 413,
}
_logger = structlog.get_logger()


class BadRecord(BaseModel):
    record: int = Field(
        description="The line number in JSON Lines, otherwise the position in the body, from 1."
    )
    id: str | None = None
    reason: str
    detail: str


class Problem(BaseModel):
    """The body of every error response."""

    reason: str = Field(description="A machine-readable error code.")
    detail: str = Field(description="A one-line, human-readable message.")
    records: list[BadRecord] = Field(default=[], description="The first rejected records.")


class HttpError(Exception):
    def __init__(self, status: int, reason: str, detail: str, records: Sequence[BadRecord] = ()) -> None:
        super().__init__(detail)
        self.status = status
        self.problem = Problem(reason=reason, detail=detail, records=list(records))


def get_status_code(reason: str) -> int:
    return _STATUS_BY_REASON.get(reason, 422)


def create_json_response(
    model: BaseModel, status: int = 200, headers: Mapping[str, str] | None = None
) -> web.Response:
    return web.Response(body=model.model_dump_json(), status=status, content_type=JSON, headers=headers)


async def write_with_timeout(request: web.Request, response: web.StreamResponse, data: bytes) -> None:
    """Write `data` with backpressure. On timeout, abort the connection and raise `ConnectionAbortedError`."""
    try:
        async with asyncio.timeout(WRITE_TIMEOUT_SECONDS):
            await response.write(data)
    except TimeoutError:
        if request.transport:
            request.transport.abort()
        raise ConnectionAbortedError from None


@web.middleware
async def handle_errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Convert any exception from `handler` to a `Problem` response."""
    headers = {}
    try:
        return await handler(request)
    except HttpError as error:
        # The traceback would keep the parsed body alive until the next full garbage collection.
        http_error = error.with_traceback(None)
    except RecordRejectedError as error:
        http_error = HttpError(get_status_code(error.reason), error.reason, str(error))
    except ServiceUnavailableError as error:
        http_error = HttpError(503, "unavailable", str(error))
    except DishstreamError as error:
        http_error = HttpError(409, "conflict", str(error))
    except web.HTTPError as error:
        phrase = error.reason.lower()
        detail = f"{phrase}; /openapi.json lists the routes"
        http_error = HttpError(error.status, phrase.replace(" ", "_"), detail)
        if "Allow" in error.headers:
            headers["Allow"] = error.headers["Allow"]
    except ConnectionError:
        http_error = HttpError(400, "disconnected", "the connection closed during the request")
    except Exception:
        _logger.exception("request failed", method=request.method, path=request.path)
        http_error = HttpError(500, "internal", "internal server error; see the server's log")
    if request.writer.output_size and request.transport:
        # Part of the response was sent. Only an aborted connection tells the client that it is truncated.
        request.transport.abort()
    if http_error.status in (429, 503):
        headers["Retry-After"] = str(_RETRY_AFTER_SECONDS)
    if http_error.status == 401:
        headers["WWW-Authenticate"] = 'Bearer realm="dishstream"'
    return create_json_response(http_error.problem, http_error.status, headers)

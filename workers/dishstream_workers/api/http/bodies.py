"""Reads request bodies, with limits on size, read time, concurrency and total memory."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from functools import partial

from aiohttp import BodyPartReader, web
from aiohttp.http import HttpProcessingError

from dishstream import limits
from dishstream_workers.api.http.responses import HttpError

MAX_JSON_BYTES = 16 * 1024 * 1024
MAX_BUFFERED_BYTES = 128 * 1024 * 1024
MAX_CONCURRENT_BODIES = 256
MAX_FORM_PARTS = 100
READ_TIMEOUT_SECONDS = 120
MULTIPART_FORM = "multipart/form-data"
DEFAULT_UPLOAD_NAME = "upload"
_CHUNK_BYTES = 256 * 1024


@dataclass
class RequestBody:
    json_parts: list[bytes] = field(default_factory=list)
    # By file name. A photo sent as the whole body has the name `DEFAULT_UPLOAD_NAME`.
    photos: dict[str, bytes] = field(default_factory=dict)
    byte_count: int = 0


class BodyReader:
    """Counts bytes as they arrive, so a client cannot reserve memory with a large Content-Length."""

    def __init__(self) -> None:
        self._body_count = 0
        self._buffered_bytes = 0

    @asynccontextmanager
    async def read_body(self, request: web.Request) -> AsyncIterator[RequestBody]:
        """Yield the body of `request`. It counts towards the limits until the context exits."""
        if self._body_count >= MAX_CONCURRENT_BODIES:
            raise _create_busy_error()
        body = RequestBody()
        self._body_count += 1
        try:
            await self._read_into(body, request)
            yield body
        finally:
            self._body_count -= 1
            self._buffered_bytes -= body.byte_count
            body.json_parts, body.photos = [], {}

    async def _read_into(self, body: RequestBody, request: web.Request) -> None:
        media_type = request.content_type if "Content-Type" in request.headers else ""
        is_photo = media_type.startswith("image/") or media_type == "application/octet-stream"
        max_bytes = limits.MAX_PHOTO_BYTES if is_photo or media_type == MULTIPART_FORM else MAX_JSON_BYTES
        if (request.content_length or 0) > max_bytes:
            raise _create_size_error(max_bytes)
        read_content = partial(self._read_chunks, body, request.content.readany, max_bytes)
        try:
            async with asyncio.timeout(READ_TIMEOUT_SECONDS):
                if media_type == MULTIPART_FORM:
                    await self._read_form_into(body, request)
                elif is_photo:
                    body.photos[DEFAULT_UPLOAD_NAME] = await read_content()
                else:
                    # Any other media type is read as JSON, because `curl -d` labels JSON as a form.
                    body.json_parts.append(await read_content())
        except TimeoutError:
            detail = f"reading the request body timed out after {READ_TIMEOUT_SECONDS} seconds"
            raise HttpError(408, "timeout", detail) from None
        except ValueError, HttpProcessingError, web.RequestPayloadError:
            detail = "the request body does not match its Content-Type or Content-Encoding"
            raise HttpError(400, "invalid_body", detail) from None

    async def _read_form_into(self, body: RequestBody, request: web.Request) -> None:
        async for part in await request.multipart():
            if len(body.json_parts) + len(body.photos) >= MAX_FORM_PARTS:
                raise HttpError(413, "too_large", f"the form exceeds the maximum of {MAX_FORM_PARTS} parts")
            if not isinstance(part, BodyPartReader) or not (part.name == "record" or part.filename):
                detail = "each form part must be a photo file, or JSON with the name `record`"
                raise HttpError(400, "invalid_body", detail)
            read_chunk = partial(part.read_chunk, _CHUNK_BYTES)
            content = await self._read_chunks(body, read_chunk, limits.MAX_PHOTO_BYTES)
            file_name = part.filename or ""
            if part.name == "record":
                body.json_parts.append(content)
            elif body.photos.setdefault(file_name, content) != content:
                detail = f"two different photos have the file name {file_name[:100]!r}"
                raise HttpError(400, "invalid_body", detail)
        if sum(map(len, body.json_parts)) > MAX_JSON_BYTES:
            raise _create_size_error(MAX_JSON_BYTES)

    async def _read_chunks(
        self, body: RequestBody, read_chunk: Callable[[], Awaitable[bytes]], max_bytes: int
    ) -> bytes:
        chunks = []
        while chunk := await read_chunk():
            body.byte_count += len(chunk)
            self._buffered_bytes += len(chunk)
            if body.byte_count > max_bytes:
                raise _create_size_error(max_bytes)
            if self._buffered_bytes > MAX_BUFFERED_BYTES:
                raise _create_busy_error()
            chunks.append(chunk)
        return b"".join(chunks)


def _create_size_error(max_bytes: int) -> HttpError:
    detail = f"the request body exceeds the maximum of {max_bytes >> 20} MiB; split it into smaller requests"
    return HttpError(413, "too_large", detail)


def _create_busy_error() -> HttpError:
    return HttpError(429, "busy", "too many concurrent requests; retry later")

"""Output topics as server-sent events. Each client has its own log reader, so no events are buffered."""

import asyncio
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Literal

import orjson
from aiohttp import web
from pydantic import BaseModel, Field

from dishstream.errors import ServiceUnavailableError
from dishstream.events.outputs import PhotoResult, Prediction
from dishstream.events.topics import Batch, Offsets, Topic
from dishstream.log.base import Log, Reader
from dishstream_workers.api.http.access import AccessLevel
from dishstream_workers.api.http.responses import HttpError, write_with_timeout
from dishstream_workers.api.http.route import Route, parse_query

EVENT_STREAM = "text/event-stream"
MAX_OPEN_STREAMS = 64
_BATCH_SIZE = 200
_POLL_TIMEOUT_SECONDS = 0.5
_HEARTBEAT_INTERVAL_SECONDS = 10
_EVENT_ID_PATTERN = re.compile(r"[0-9]{1,9}:[0-9]{1,19}(,[0-9]{1,9}:[0-9]{1,19})*")


class StreamQuery(BaseModel):
    start: Literal["oldest", "now"] = Field(
        default="now", alias="from", description="The start position if there is no `Last-Event-ID` header."
    )


class StreamRoutes:
    def __init__(self, log: Log, stop: threading.Event) -> None:
        self._log = log
        self._stop = stop
        self._stream_count = 0

    def get_routes(self) -> list[Route]:
        return [
            Route(
                "GET",
                "/v1/predictions",
                self.stream_predictions,
                operation_id="follow_predictions",
                access_level=AccessLevel.CLIENT,
                response_types={EVENT_STREAM: Prediction},
                query_model=StreamQuery,
            ),
            Route(
                "GET",
                "/v1/ingredients",
                self.stream_ingredients,
                operation_id="follow_ingredients",
                access_level=AccessLevel.CLIENT,
                response_types={EVENT_STREAM: PhotoResult},
                query_model=StreamQuery,
            ),
        ]

    async def stream_predictions(self, request: web.Request) -> web.StreamResponse:
        """Stream the predictions for dishes. Send the last event's id as `Last-Event-ID` to resume."""
        return await self._stream_topic(request, Topic.PREDICTIONS)

    async def stream_ingredients(self, request: web.Request) -> web.StreamResponse:
        """Stream the results for photos. Send the last event's id as `Last-Event-ID` to resume."""
        return await self._stream_topic(request, Topic.INGREDIENTS)

    async def _stream_topic(self, request: web.Request, topic: Topic) -> web.StreamResponse:
        from_oldest = parse_query(request, StreamQuery).start == "oldest"
        start_offsets = _parse_event_id(request.headers.get("Last-Event-ID", ""))
        if self._stream_count >= MAX_OPEN_STREAMS:
            raise HttpError(429, "busy", f"the maximum of {MAX_OPEN_STREAMS} open streams is reached")
        self._stream_count += 1
        # Log reads block, so each stream has its own thread.
        executor = ThreadPoolExecutor(1, "stream")
        try:
            cursor = await asyncio.wrap_future(
                executor.submit(_EventCursor, self._log, topic, start_offsets, from_oldest)
            )
            try:
                return await self._send_events(request, cursor, executor)
            finally:
                executor.submit(cursor.close)
        finally:
            self._stream_count -= 1
            executor.shutdown(wait=False)

    async def _send_events(
        self, request: web.Request, cursor: _EventCursor, executor: ThreadPoolExecutor
    ) -> web.StreamResponse:
        response = web.StreamResponse(headers={"Content-Type": EVENT_STREAM, "X-Accel-Buffering": "no"})
        await response.prepare(request)
        # An outage, a disconnect or a shutdown ends the stream. The client resumes from its last event id.
        with suppress(ServiceUnavailableError, ConnectionError):
            await write_with_timeout(request, response, cursor.preamble)
            last_write_time = time.monotonic()
            while not self._stop.is_set() and request.transport:
                events = await asyncio.wrap_future(executor.submit(cursor.poll_events))
                if events or time.monotonic() - last_write_time > _HEARTBEAT_INTERVAL_SECONDS:
                    await write_with_timeout(request, response, events or b":\n\n")
                    last_write_time = time.monotonic()
        return response


class _EventCursor:
    """Each event id contains the next offset of every partition, so a client can resume from it alone."""

    def __init__(self, log: Log, topic: Topic, start_offsets: Offsets | None, from_oldest: bool) -> None:
        offset_ranges = log.get_offset_ranges(topic)
        if start_offsets is None:
            start_offsets = {
                partition: offsets.start if from_oldest else offsets.stop
                for partition, offsets in offset_ranges.items()
            }
        for partition, offset in start_offsets.items():
            if partition not in offset_ranges or offset > offset_ranges[partition].stop:
                detail = f"Last-Event-ID position {partition}:{offset} is not in this log; connect without it"
                raise HttpError(409, "unknown_position", detail)
        self._offsets = {
            partition: max(offsets.start, start_offsets.get(partition, 0))
            for partition, offsets in offset_ranges.items()
        }
        self._reader: Reader = log.open_reader(topic, dict(self._offsets))
        self.preamble = b"retry: 1000\nid: %s\n\n" % self._format_event_id()
        if any(offset < offset_ranges[partition].start for partition, offset in start_offsets.items()):
            self.preamble = b'event: gap\ndata: {"detail":"some events have expired"}\n' + self.preamble

    def poll_events(self) -> bytes:
        return b"".join(map(self._encode_batch, self._reader.poll(_BATCH_SIZE, _POLL_TIMEOUT_SECONDS)))

    def close(self) -> None:
        self._reader.close()

    def _encode_batch(self, batch: Batch) -> bytes:
        events = []
        for record in batch.records:
            self._offsets[batch.partition] = record.offset + 1
            if record.value is None:
                event_field = b"event: delisted\n"
                data = orjson.dumps({"id": (record.key or b"").decode(errors="replace")})
            else:
                event_field, data = b"", b"\ndata: ".join(record.value.splitlines())
            events.append(b"%sid: %s\ndata: %s\n\n" % (event_field, self._format_event_id(), data))
        return b"".join(events)

    def _format_event_id(self) -> bytes:
        return b",".join(b"%d:%d" % position for position in self._offsets.items())


def _parse_event_id(event_id: str) -> Offsets | None:
    if not event_id:
        return None
    if not _EVENT_ID_PATTERN.fullmatch(event_id):
        detail = f"Last-Event-ID must be an event id such as 0:17,1:4, got {event_id[:100]!r}"
        raise HttpError(400, "invalid_request", detail)
    positions = (position.split(":") for position in event_id.split(","))
    return {int(partition): int(offset) for partition, offset in positions}

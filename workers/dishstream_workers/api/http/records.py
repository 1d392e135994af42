"""Splits a request body into records: a JSON object, an array, JSON Lines or CloudEvents, plus uploads."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import orjson
from aiohttp import web
from pydantic import BaseModel, Field

from dishstream.errors import RecordRejectedError
from dishstream.events.inputs import Dish, Photo
from dishstream.events.normalisation.headings import match_field
from dishstream.events.normalisation.legends import NO_LEGENDS, Legends
from dishstream.events.normalisation.records import normalise_dish
from dishstream.events.normalisation.resolution import resolve_dishes
from dishstream.events.serialization import cloudevents
from dishstream.events.serialization.duplicate_keys import find_marked_errors, mark_duplicate_keys
from dishstream.events.serialization.json import (
    DISH_PARSER,
    PHOTO_PARSER,
    check_record_size,
    dump_json,
    load_json,
)
from dishstream.events.topics import Headers
from dishstream_workers.api.http.bodies import DEFAULT_UPLOAD_NAME, MULTIPART_FORM, RequestBody
from dishstream_workers.api.http.responses import JSON, JSON_LINES, BadRecord, HttpError, get_status_code
from dishstream_workers.api.http.route import parse_query

MAX_RECORDS = 50_000
# Parsed JSON uses many times the memory of its text, so the values are counted before parsing.
_MAX_JSON_VALUES = 2_000_000
_MAX_REPORTED_RECORDS = 20
_JSON_LINES_TYPES = (JSON_LINES, "application/jsonl")
_UTF8_BOM = b"\xef\xbb\xbf"

type Framing = Literal["object", "array", "lines"]


class UploadQuery(BaseModel):
    """Query parameters for photos that are uploaded without a JSON record."""

    id: str = Field(default="", description="The id of an uploaded photo. Default: its file name or hash.")
    source: str = Field(default="", description="The source of an uploaded photo.")
    ingredient: list[str] = Field(
        default=[], description="The ingredient labels of an uploaded photo, separated by commas."
    )


@dataclass(slots=True)
class RawRecord:
    """One record before validation."""

    # The line number in JSON Lines, otherwise the position in the body. Starts at 1.
    number: int
    # The parsed JSON value, or the `RecordRejectedError` that parsing produced.
    fields: Any
    headers: Headers
    # The file name of this record's uploaded photo.
    upload_name: str | None = None


@dataclass
class RequestRecords:
    records: list[RawRecord]
    # The response uses the same framing as the request.
    framing: Framing

    def map_records[Value](self, convert: Callable[[RawRecord], Value]) -> list[Value]:
        """Apply `convert` to every record. If any are rejected, raise an `HttpError` that lists them."""
        values: list[Value] = []
        bad_records: list[BadRecord] = []
        for record in self.records:
            try:
                if isinstance(record.fields, RecordRejectedError):
                    # Raise a copy: the original's traceback would put the whole body in a reference cycle.
                    raise RecordRejectedError(record.fields.reason, str(record.fields))
                values.append(convert(record))
            except RecordRejectedError as error:
                record_id = _get_record_id(record.fields)
                bad_records.append(
                    BadRecord(record=record.number, id=record_id, reason=error.reason, detail=str(error))
                )
                if len(bad_records) == _MAX_REPORTED_RECORDS:
                    break
        if bad_records:
            raise self._create_error(bad_records)
        return values

    def _create_error(self, bad_records: list[BadRecord]) -> HttpError:
        first = bad_records[0]
        location = f"{'line' if self.framing == 'lines' else 'record'} {first.record}"
        location += "" if first.id is None else f" (id {first.id})"
        suffix = "; no record was accepted" if len(self.records) > 1 else ""
        detail = f"{location}: {first.detail}{suffix}"
        return HttpError(get_status_code(first.reason), first.reason, detail, bad_records)


def build_request_types(record_type: Any) -> dict[str, Any]:
    """Return the body type for each media type that `split_records` reads, for the OpenAPI document."""
    return {
        JSON: record_type | list[record_type],
        JSON_LINES: record_type,
        "application/cloudevents+json": dict,
        "application/cloudevents-batch+json": list[dict[str, Any]],
        MULTIPART_FORM: dict,
    }


def split_records(request: web.Request, body: RequestBody) -> RequestRecords:
    """Split `body` into unvalidated records, each with its trace headers and uploaded photo."""
    http_headers = [(name.decode("latin-1"), value) for name, value in request.raw_headers]
    trace_headers = cloudevents.extract_trace_headers(http_headers)
    is_cloudevents = request.content_type.startswith("application/cloudevents")
    is_json_lines = request.content_type in _JSON_LINES_TYPES
    records: list[RawRecord] = []
    framing: Framing = "object"
    for json_part in body.json_parts:
        values, framing = _split_json(json_part.removeprefix(_UTF8_BOM), is_json_lines)
        previous_count = len(records)
        for number, fields in values:
            record = RawRecord(previous_count + number, fields, trace_headers)
            if isinstance(fields, dict) and (is_cloudevents or "specversion" in fields):
                _unwrap_cloudevent(record, http_headers)
            records.append(record)
        _check_record_count(len(records))
    if body.json_parts and (parameters := UploadQuery.model_fields.keys() & request.query.keys()):
        detail = f"query parameter {min(parameters)!r} is not valid with JSON records; set it in each record"
        raise HttpError(400, "invalid_request", detail)
    if not body.json_parts and body.photos:
        records = _create_upload_records(body.photos, parse_query(request, UploadQuery), trace_headers)
    if not records:
        raise HttpError(400, "empty", 'the body contains no records; send JSON such as {"item_name": "Dal"}')
    if body.photos:
        _attach_uploads(records, body.photos)
    return RequestRecords(records, "array" if framing == "object" and len(records) > 1 else framing)


def parse_dish(record: RawRecord, legends: Legends = NO_LEGENDS) -> Dish:
    value = encode_json(record.fields)
    check_record_size(value)
    if dishes := DISH_PARSER.parse_if_all_valid([value], extra="forbid"):
        resolve_dishes(dishes, legends)
        return dishes[0]
    return normalise_dish(DISH_PARSER.decode(value), legends)


def is_photo_record(fields: Any) -> bool:
    """Whether `fields` has an `image` and, in any spelling, no dish name."""
    if not isinstance(fields, dict) or "image" not in fields or "item_name" in fields:
        return False
    return all((match_field(key) or ("",))[0] != "item_name" for key in fields)


def parse_dish_or_photo(record: RawRecord, legends: Legends = NO_LEGENDS) -> Dish | Photo:
    if is_photo_record(record.fields):
        return PHOTO_PARSER.parse(encode_json(record.fields))
    return parse_dish(record, legends)


def encode_json(fields: Any) -> bytes:
    try:
        return dump_json(fields)
    except orjson.JSONEncodeError:
        detail = "the record is nested too deeply, or is not valid Unicode"
        raise RecordRejectedError("invalid_record", detail) from None


def _split_json(text: bytes, is_json_lines: bool) -> tuple[list[tuple[int, Any]], Framing]:
    """Return (record number, value) pairs and their framing, which is detected unless `is_json_lines`."""
    if len(text) > _MAX_JSON_VALUES and sum(map(text.count, (b",", b"[", b"{", b"\n"))) > _MAX_JSON_VALUES:
        raise HttpError(413, "too_large", f"the body exceeds the maximum of {_MAX_JSON_VALUES:,} JSON values")
    if not is_json_lines and text.strip():
        document = _decode_json(text)
        if isinstance(document, list):
            _check_record_count(len(document))
            if (marked := mark_duplicate_keys(text, document)) is not document:
                document = [(find_marked_errors(item) or [item])[0] for item in marked]
            return list(enumerate(document, 1)), "array"
        if not isinstance(document, RecordRejectedError):
            return [(1, _reject_duplicate_keys(text, document))], "object"
        if not isinstance(_decode_json(text.lstrip().partition(b"\n")[0]), dict):
            raise HttpError(400, "invalid_json", f"{document}{_get_error_hint(text)}")
    lines = [(number, line) for number, line in enumerate(text.split(b"\n"), 1) if line.strip()]
    _check_record_count(len(lines))
    return [(number, _decode_record(line)) for number, line in lines], "lines"


def _decode_record(text: bytes) -> Any:
    """Return the parsed value, or a `RecordRejectedError` for invalid JSON or a duplicate key."""
    value = _decode_json(text)
    return value if isinstance(value, RecordRejectedError) else _reject_duplicate_keys(text, value)


def _reject_duplicate_keys(text: bytes, value: Any) -> Any:
    marked = mark_duplicate_keys(text, value)
    return value if marked is value else find_marked_errors(marked)[0]


def _decode_json(text: bytes) -> Any:
    """Return the parsed value, or a `RecordRejectedError` if `text` is not valid JSON."""
    try:
        return load_json(text)
    except orjson.JSONDecodeError as error:
        line = f"line {error.lineno}, " if error.lineno > 1 else ""
        return RecordRejectedError("invalid_json", f"invalid JSON at {line}column {error.colno}: {error.msg}")


def _get_error_hint(text: bytes) -> str:
    if b"\0" in text:
        return "; send a photo with its Content-Type, such as image/jpeg"
    return "; `curl -d @FILE` removes line breaks, so use --data-binary" if b"}{" in text else ""


def _check_record_count(record_count: int) -> None:
    if record_count > MAX_RECORDS:
        detail = f"record count {record_count:,} exceeds the maximum of {MAX_RECORDS:,} records per request"
        raise HttpError(413, "too_large", detail)


def _unwrap_cloudevent(record: RawRecord, http_headers: Headers) -> None:
    try:
        envelope = encode_json(record.fields)
        check_record_size(envelope)
        record.fields = _decode_record(cloudevents.extract_payload(envelope, http_headers))
        record.headers = cloudevents.extract_trace_headers(http_headers, envelope)
    except RecordRejectedError as error:
        record.fields = error.strip_traceback()


def _create_upload_records(
    photos: Mapping[str, bytes], query: UploadQuery, trace_headers: Headers
) -> list[RawRecord]:
    if query.id and len(photos) > 1:
        detail = f"query parameter 'id' requires exactly one photo, got {len(photos)}"
        raise HttpError(400, "invalid_request", detail)
    common_fields = {"source": query.source, "labels": {"ingredients": query.ingredient}}
    return [
        RawRecord(
            number,
            {"id": query.id or ("" if name == DEFAULT_UPLOAD_NAME else name), "image": name, **common_fields},
            trace_headers,
        )
        for number, name in enumerate(photos, 1)
    ]


def _attach_uploads(records: list[RawRecord], photos: Mapping[str, bytes]) -> None:
    """Match each record's `image` to an upload's file name. One record with one upload may omit `image`."""
    default_name = next(iter(photos)) if len(records) == len(photos) == 1 else None
    for record in records:
        if isinstance(record.fields, dict):
            name = record.fields.get("image", default_name)
            if isinstance(name, str) and name in photos:
                record.upload_name = name
    unused_names = photos.keys() - {record.upload_name for record in records}
    if unused_names and all(isinstance(record.fields, dict) for record in records):
        detail = f"upload {min(unused_names)[:100]!r} is not the `image` of any record"
        raise HttpError(422, "invalid_record", detail)


def _get_record_id(fields: Any) -> str | None:
    record_id = fields.get("id") if isinstance(fields, dict) else None
    return str(record_id)[:100] if record_id and isinstance(record_id, str | int) else None

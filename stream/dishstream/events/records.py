"""Decoding of log records into dishes."""

from collections.abc import Sequence
from typing import Any, NamedTuple, cast

from pydantic_core import from_json

from dishstream import limits
from dishstream.errors import RecordRejectedError
from dishstream.events.columns import PARSE_CHUNK_SIZE, DishColumns
from dishstream.events.inputs import DERIVED_ID_CHARS, Dish
from dishstream.events.normalisation.legends import NO_LEGENDS, Legends
from dishstream.events.normalisation.records import (
    normalise_dishes,
    parse_events_with_extras,
    parse_plain_events,
)
from dishstream.events.normalisation.resolution import resolve_dishes
from dishstream.events.plain import parse_plain_dishes
from dishstream.events.serialization.cloudevents import extract_payload, extract_trace_headers
from dishstream.events.serialization.duplicate_keys import has_duplicate_keys
from dishstream.events.serialization.json import DISH_PARSER
from dishstream.events.tombstones import find_tombstone_error
from dishstream.events.topics import Headers, Record

# None represents a tombstone.
ParsedRecord = Dish | RecordRejectedError | None


class DecodedBatch(NamedTuple):
    """Records partitioned into valid dishes and the remainder. A row is a record's index in the batch."""

    dishes: DishColumns
    dish_rows: list[int]
    """The row of each dish."""
    non_dishes: dict[int, RecordRejectedError | None]
    """Rejected records and tombstones (None), keyed by row."""
    trace_headers: list[Headers]
    """For each row, the trace headers to copy to its outputs."""


class _ParsedBatch(NamedTuple):
    results: Sequence[ParsedRecord]
    is_all_events: bool
    """Every record is a valid dish with no envelope."""
    event_json: Sequence[bytes]
    """The values, if parsing them again would give the same dishes."""


def parse_dish_records(records: Sequence[Record], legends: Legends = NO_LEGENDS) -> Sequence[ParsedRecord]:
    """Return one result per record: a dish, an error, or None for a tombstone."""
    return _parse_batch(records, legends).results


def decode_records(records: Sequence[Record], legends: Legends = NO_LEGENDS) -> DecodedBatch:
    """Decode `records` into columns. A record with no `id` takes its key as its id."""
    decoded = DecodedBatch(DishColumns(), [], {}, [])
    for start in range(0, len(records), PARSE_CHUNK_SIZE):
        batch = records[start : start + PARSE_CHUNK_SIZE]
        values = [record.value or b"" for record in batch]
        if plain_dishes := parse_plain_dishes(values, legends):
            decoded.dishes.extend_plain(plain_dishes, values)
            _add_event_rows(decoded, batch)
            continue
        results, is_all_events, event_json = _parse_batch(batch, legends)
        if is_all_events:
            decoded.dishes.extend(cast(Sequence[Dish], results), event_json)
            _add_event_rows(decoded, batch)
            continue
        dishes = []
        for row, (record, result) in enumerate(zip(batch, results, strict=True), start):
            if not isinstance(result, Dish):
                decoded.non_dishes[row] = result
            else:
                dishes.append(result)
                decoded.dish_rows.append(row)
            has_trace = record.headers or b'"specversion"' in (record.value or b"")
            decoded.trace_headers.append(
                extract_trace_headers(record.headers, record.value) if has_trace else []
            )
        decoded.dishes.extend(dishes)
    return decoded


def _add_event_rows(decoded: DecodedBatch, records: Sequence[Record]) -> None:
    """Add the rows and trace headers of `records`, each of which is a dish with no envelope."""
    first_row = len(decoded.trace_headers)
    decoded.dish_rows.extend(range(first_row, first_row + len(records)))
    decoded.trace_headers.extend(
        [extract_trace_headers(record.headers) if record.headers else () for record in records]
    )


def decode_key(key: bytes | None) -> str:
    """Return `key` as an id, or an empty string if it cannot be one."""
    try:
        id_ = (key or b"").decode().strip()
    except UnicodeDecodeError:
        return ""
    return id_ if len(id_) <= limits.MAX_ID_CHARS else ""


def _parse_batch(records: Sequence[Record], legends: Legends) -> _ParsedBatch:
    values, keys = [record.value or b"" for record in records], [record.key for record in records]
    dishes = parse_plain_events(values)
    is_unchanged = bool(dishes) and not resolve_dishes(dishes, legends)
    dishes = dishes or parse_events_with_extras(values, legends)
    if dishes and has_duplicate_keys(values):
        dishes, is_unchanged = [], False
    if dishes and any(keys) and keys != [dish.id.encode() for dish in dishes]:
        is_unchanged &= not _apply_keys(dishes, keys, values)
    results: Sequence[ParsedRecord] = dishes
    if not dishes:
        normalised = normalise_dishes(
            list(map(_decode_record, records)), legends, list(map(decode_key, keys))
        )
        results = [
            find_tombstone_error(record.key) if record.value is None else result
            for record, result in zip(records, normalised, strict=True)
        ]
    return _ParsedBatch(results, bool(dishes), values if is_unchanged else ())


def _apply_keys(dishes: Sequence[Dish], keys: Sequence[bytes | None], values: Sequence[bytes]) -> list[int]:
    """Give each dish whose value has no `id` its key as its id, and return the rows of those dishes."""
    rows = []
    for row, (dish, id_) in enumerate(zip(dishes, map(decode_key, keys), strict=True)):
        is_derived = len(dish.id) == DERIVED_ID_CHARS and id_ not in ("", dish.id)
        if is_derived and from_json(values[row], cache_strings="keys").get("id", "") == "":
            dish.id = id_
            rows.append(row)
    return rows


def decode_value(value: bytes, headers: Headers) -> Any:
    """Return the JSON in `value`, without a schema registry's framing or a CloudEvent's envelope."""
    try:
        fields = DISH_PARSER.decode(value)
    except RecordRejectedError:
        extract_payload(value, headers)  # raises a more specific error for a structured CloudEvent
        raise
    if isinstance(fields, dict) and ("item_name" in fields or not (headers or "specversion" in fields)):
        return fields
    return fields if (payload := extract_payload(value, headers)) is value else DISH_PARSER.decode(payload)


def _decode_record(record: Record) -> Any:
    if record.value is None:
        return None
    try:
        return decode_value(record.value, record.headers)
    except RecordRejectedError as error:
        return error.strip_traceback()

"""Normalises JSON objects as table rows, with one cached column mapping per distinct tuple of keys."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, cast

import orjson
from pydantic import TypeAdapter, ValidationError

from dishstream.errors import RecordRejectedError
from dishstream.events.inputs import Dish
from dishstream.events.normalisation.column_mapping import ColumnMapping, ColumnMappingError
from dishstream.events.normalisation.columns import map_columns
from dishstream.events.normalisation.headings import Role, match_role
from dishstream.events.normalisation.legends import NO_LEGENDS, Legends
from dishstream.events.normalisation.options import MappingOptions
from dishstream.events.normalisation.row_parser import RowParser, make_row_error
from dishstream.events.normalisation.spelling import MAX_HEADING_CHARS
from dishstream.events.serialization.json import DISH_PARSER

DishResult = Dish | RecordRejectedError
EVENT_KEYS = frozenset(Dish.__dataclass_fields__)
# The fields from which an event's id is derived.
_IDENTITY_KEYS = ("source", "item_name", "description", "ingredients")
_CORE_KEYS = (*_IDENTITY_KEYS, "id", "ingredients_complete", "image", "labels", "type")
_DISH_LIST_ADAPTER = TypeAdapter(list[Dish])
_DEFAULT_OPTIONS = MappingOptions()


def normalise_dish(fields: Any, legends: Legends = NO_LEGENDS) -> Dish:
    """Convert one decoded record, in any spelling, to a dish. Raises `RecordRejectedError`."""
    [result] = normalise_dishes([fields], legends)
    if isinstance(result, RecordRejectedError):
        raise result
    return result


def require_dishes(records: Sequence[Any], legends: Legends = NO_LEGENDS) -> list[Dish]:
    """Convert `records` to dishes. Raises `RecordRejectedError` with the index of the first invalid one."""
    dishes = []
    for index, result in enumerate(normalise_dishes(records, legends)):
        if isinstance(result, RecordRejectedError):
            raise RecordRejectedError(result.reason, f"dish {index}: {result}")
        dishes.append(result)
    return dishes


def normalise_dishes(
    records: Sequence[Any], legends: Legends = NO_LEGENDS, default_ids: Sequence[str] = ()
) -> list[DishResult]:
    """Return one dish or error per record. An error in `records` is passed through.

    A non-empty item of `default_ids` is the id of its record, unless that has an `id` field.
    """
    results: list[Any] = [
        record
        if isinstance(record, dict | RecordRejectedError)
        else make_row_error(f"a record must be a JSON object, got {type(record).__name__}")
        for record in records
    ]
    options = replace(_DEFAULT_OPTIONS, stored_legends=legends) if legends else _DEFAULT_OPTIONS
    for keys, indices in group_by_keys(records).items():
        group = [records[index] for index in indices]
        for index, result in zip(indices, _normalise_group(keys, group, options), strict=True):
            results[index] = result
    for record, result, default_id in zip(records, results, default_ids, strict=False):
        if default_id and isinstance(result, Dish) and record.get("id") in (None, ""):
            result.id = default_id
    return results


def parse_plain_events(values: Sequence[bytes] | Sequence[str]) -> list[Dish]:
    """The fast path. Return one dish per value, or nothing unless every value is valid and has no other key.

    The caller must pass the dishes to `resolve_dishes`.
    """
    # A failed attempt costs more than a parse, so the first value is tried alone.
    if not DISH_PARSER.parse_if_all_valid(values[:1], extra="forbid"):
        return []
    return DISH_PARSER.parse_if_all_valid(values, extra="forbid")


def parse_events_with_extras(values: Sequence[bytes], legends: Legends) -> list[Dish]:
    """The path for feeds that add keys such as `price`: the dishes, with those keys read into `unread`.

    Returns nothing unless every value is a valid event whose other keys denote no field.
    """
    if not (dishes := DISH_PARSER.parse_if_all_valid(values)):
        return []
    try:
        records = list(map(orjson.loads, values))
    except orjson.JSONDecodeError:
        return []
    options = replace(_DEFAULT_OPTIONS, stored_legends=legends)
    for keys, indices in group_by_keys(records).items():
        if (extras_mapping := _map_keys(keys)[1]) is None:
            return []
        rows = [tuple(records[index].values()) for index in indices]
        RowParser(extras_mapping, options, typed=True).add_details([dishes[index] for index in indices], rows)
    return dishes


def group_by_keys(records: Sequence[Any]) -> dict[tuple[str, ...], list[int]]:
    """Return the indices of the JSON objects in `records`, by their keys."""
    indices_by_keys = defaultdict(list)
    for index, record in enumerate(records):
        if isinstance(record, dict):
            indices_by_keys[tuple(record)].append(index)
    return indices_by_keys


@lru_cache(maxsize=256)
def _map_keys(keys: tuple[str, ...]) -> tuple[ColumnMapping, ColumnMapping | None]:
    """Return the mapping of `keys` and, if they are an event's keys and unread extras, that of the extras."""
    mapping = map_columns([str(key)[:MAX_HEADING_CHARS] for key in keys], [], _DEFAULT_OPTIONS, sparse=True)
    if "item_name" not in mapping.fields:
        raise ColumnMappingError("no name")
    extras = {
        index: mapping.details.get(index, ("", Role.IGNORE))
        for index, key in enumerate(keys)
        if key not in EVENT_KEYS
    }
    is_event = (
        "item_name" in keys
        and "options" not in keys
        and all(role in (Role.UNREAD, Role.METADATA) for _, role in extras.values())
    )
    return mapping, replace(mapping, details=extras) if is_event else None


def _normalise_group(
    keys: tuple[str, ...], records: Sequence[dict[str, Any]], options: MappingOptions
) -> Sequence[DishResult]:
    try:
        mapping, extras_mapping = _map_keys(keys)
    except ColumnMappingError as error:
        cause = str(error).partition(";")[0] if "both match" in str(error) else "Field required"
        return [make_row_error(f"item_name: {cause}") for _ in records]
    rows = [tuple(record.values()) for record in records]
    if extras_mapping is not None:
        try:
            dishes = _DISH_LIST_ADAPTER.validate_python(records)
        except ValidationError:
            if len(records) > 1:  # a record's result must not depend on its batch
                return [_normalise_group(keys, [record], options)[0] for record in records]
        else:
            RowParser(extras_mapping, options, typed=True).add_details(dishes, rows)
            return dishes
    results = list(cast(Sequence[DishResult], RowParser(mapping, options, typed=True).parse_rows(rows)))
    for index, record in enumerate(records if "item_name" in keys else ()):
        if isinstance(result := results[index], Dish):
            result.id = _find_event_id(record) or result.id
        else:
            results[index] = _read_event_keys(record, options)
    return results


def _read_event_keys(record: dict[str, Any], options: MappingOptions) -> DishResult:
    """Validate only the core keys of `record`, so that an oversized extra one is unread and not an error."""
    try:
        dish = DISH_PARSER.validate({key: value for key, value in record.items() if key in _CORE_KEYS})
    except RecordRejectedError as error:
        return error.strip_traceback()
    details = {
        index: (str(key), match_role(str(key))) for index, key in enumerate(record) if key not in _CORE_KEYS
    }
    mapping = ColumnMapping({"item_name": []}, details=details)
    RowParser(mapping, options, typed=True).add_details([dish], [tuple(record.values())])
    return dish


def _find_event_id(record: dict[str, Any]) -> str | None:
    """Return the id that the event's own keys give, so that an additional key never changes it."""
    id_ = record.get("id")
    if isinstance(id_, str) and id_.strip():
        return id_.strip()
    try:
        return Dish(**{key: record[key] for key in ("id", *_IDENTITY_KEYS) if record.get(key) is not None}).id
    except ValidationError:
        return None

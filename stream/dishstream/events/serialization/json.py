"""Batch parsing of JSON into events, and dead letters for rejected records."""

import base64
import codecs
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import orjson
from pydantic import ConfigDict, Json, TypeAdapter, ValidationError
from pydantic.config import ExtraValues
from pydantic_core import ErrorDetails, from_json, to_json

from dishstream import limits
from dishstream.errors import RecordRejectedError
from dishstream.events.inputs import Dish, NewIngredient, Photo
from dishstream.events.outputs import DeadLetter
from dishstream.events.serialization.duplicate_keys import check_unique_keys
from dishstream.events.serialization.framing import strip_json_framing
from dishstream.events.topics import Batch, Message, Record

_MAX_DEAD_LETTER_VALUE_BYTES = 1024 * 1024
# String values rarely repeat, so pydantic's string cache costs more than it saves.
_BATCH_CONFIG = ConfigDict(cache_strings="keys")
_LONG_INTEGER = re.compile(rb"[0-9]{19}")


def load_json(text: bytes) -> Any:
    """Parse `text`, keeping integers beyond 64 bits exact. Raises `orjson.JSONDecodeError`."""
    value = orjson.loads(text)
    if _LONG_INTEGER.search(text):
        with suppress(ValueError):
            return from_json(text)
    return value


def dump_json(value: Any) -> bytes:
    """Serialise `value`, including integers beyond 64 bits. Raises `orjson.JSONEncodeError`."""
    try:
        return orjson.dumps(value, default=str)
    except orjson.JSONEncodeError as error:
        if "64-bit" not in str(error) and "key must be" not in str(error):
            raise
    try:
        return to_json(value, fallback=str)
    except ValueError as error:
        raise orjson.JSONEncodeError(str(error)) from None


def make_record_size_error(size: int | None, max_bytes: int = limits.MAX_RECORD_BYTES) -> RecordRejectedError:
    """`size` is None if the record was discarded before its end."""
    actual = "" if size is None else f", got {size:,}"
    return RecordRejectedError("too_large", f"a record must be at most {max_bytes:,} bytes{actual}")


def check_record_size(value: bytes, max_bytes: int = limits.MAX_RECORD_BYTES) -> None:
    if len(value) > max_bytes:
        raise make_record_size_error(len(value), max_bytes)


class Parser[Event]:
    """Validates JSON against `model`, and rejects values longer than `max_bytes`."""

    def __init__(self, model: Any, max_bytes: int = limits.MAX_RECORD_BYTES) -> None:
        self._max_bytes = max_bytes
        self._event_adapter: TypeAdapter[Event] = TypeAdapter(model)
        self._batch_adapter: TypeAdapter[list[Event]] = TypeAdapter(list[Json[model]], config=_BATCH_CONFIG)

    def parse(self, value: bytes) -> Event:
        """Parse one value, allowing a byte-order mark and null fields. Raises `RecordRejectedError`."""
        if len(value) <= self._max_bytes:
            with suppress(ValidationError):
                return self._event_adapter.validate_json(value)
        return self.validate(self.decode(value))

    def decode(self, value: bytes) -> Any:
        """Return the JSON value of one record, without validating it.

        Raises `RecordRejectedError` for invalid JSON or, unlike the `parse` methods, any duplicate key.
        """
        check_record_size(value, self._max_bytes)
        text = strip_json_framing(value).removeprefix(codecs.BOM_UTF8)
        try:
            fields = from_json(text, cache_strings="keys")
        except ValueError as error:
            raise RecordRejectedError("invalid_json", f"invalid JSON: {error}") from None
        check_unique_keys(text, fields)
        return fields

    def validate(self, fields: Any) -> Event:
        """Validate an already decoded mapping, such as a spreadsheet row. Null fields count as absent."""
        if not isinstance(fields, dict):
            raise RecordRejectedError(
                "invalid_record", f"a record must be a JSON object, got {type(fields).__name__}"
            )
        try:
            return self._event_adapter.validate_python(
                {name: value for name, value in fields.items() if value is not None}
            )
        except ValidationError as error:
            raise _convert_validation_error(error.errors()[0]) from None

    def parse_all(self, values: Sequence[bytes]) -> Sequence[Event | RecordRejectedError]:
        """Return one event or error per value. A fully valid batch needs a single call into pydantic."""
        return self.parse_if_all_valid(values) or [self._try_parse(value) for value in values]

    def parse_if_all_valid(
        self, values: Sequence[bytes | str], extra: ExtraValues | None = None
    ) -> list[Event]:
        """Return one event per value, or an empty list if any value is invalid."""
        if max(map(len, values), default=0) > self._max_bytes:
            return []
        try:
            return self._batch_adapter.validate_python(values, extra=extra)
        except ValidationError:
            return []

    def dump(self, event: Event) -> bytes:
        return self._event_adapter.dump_json(event, exclude_defaults=True)

    def _try_parse(self, value: bytes) -> Event | RecordRejectedError:
        try:
            return self.parse(value)
        except RecordRejectedError as error:
            return error.strip_traceback()


DISH_PARSER: Parser[Dish] = Parser(Dish)
PHOTO_PARSER: Parser[Photo] = Parser(Photo)
NEW_INGREDIENT_PARSER: Parser[NewIngredient] = Parser(NewIngredient)


def _convert_validation_error(details: ErrorDetails) -> RecordRejectedError:
    message = details["msg"].removeprefix("Value error, ")
    field_path = ".".join(str(part) for part in details["loc"])
    reason = "too_large" if details["type"].endswith("too_long") else "invalid_record"
    return RecordRejectedError(reason, f"{field_path}: {message}" if field_path else message)


def build_dead_letter(batch: Batch, record: Record, error: RecordRejectedError) -> Message:
    """Return the dead-letter message for `record` of `batch`, with all of the record's headers."""
    letter = DeadLetter(
        topic=batch.topic,
        partition=batch.partition,
        offset=record.offset,
        key=None if record.key is None else record.key[: limits.MAX_ID_CHARS * 4].decode(errors="replace"),
        reason=error.reason,
        detail=str(error),
        retryable=error.retryable,
    )
    if record.key and letter.key and "\ufffd" in letter.key:
        letter.key_base64 = base64.b64encode(record.key[: limits.MAX_ID_CHARS * 4]).decode()
    if record.value is not None:
        retained = record.value[:_MAX_DEAD_LETTER_VALUE_BYTES]
        letter.truncated = len(retained) < len(record.value)
        try:
            letter.value = retained.decode()
        except UnicodeDecodeError:
            letter.value_base64 = base64.b64encode(retained).decode()
    key = None if letter.key is None else letter.key.encode()
    return key, letter.model_dump_json().encode(), record.headers

"""The Confluent wire format: a zero byte, a four-byte schema id, and the payload."""

from typing import Self

from dishstream.errors import RecordRejectedError

HEADER_BYTES = 5
MAGIC_BYTE = b"\0"
_MAX_SCHEMA_ID = 2**31 - 1


class UndecodableValue(bytes):
    """A framed value that stays in its record as received. Parsing it fails with `error`."""

    error: RecordRejectedError

    def __new__(cls, value: bytes, error: RecordRejectedError) -> Self:
        instance = super().__new__(cls, value)
        instance.error = error
        return instance


def get_schema_id(data: bytes | None) -> int | None:
    """Return the schema id in the header of `data`, or None if it is not framed."""
    if not data or len(data) < HEADER_BYTES or not data.startswith(MAGIC_BYTE):
        return None
    schema_id = int.from_bytes(data[1:HEADER_BYTES])
    return schema_id if 0 < schema_id <= _MAX_SCHEMA_ID else None


def build_header(schema_id: int) -> bytes:
    return schema_id.to_bytes(HEADER_BYTES)


def strip_json_framing(value: bytes) -> bytes:
    """Return the JSON in `value`. Raises `RecordRejectedError` for a framed payload in another format."""
    if isinstance(value, UndecodableValue):
        raise RecordRejectedError(value.error.reason, str(value.error), retryable=value.error.retryable)
    if (schema_id := get_schema_id(value)) is None:
        return value
    if value.startswith(b"{", HEADER_BYTES):
        return value[HEADER_BYTES:]
    raise build_registry_required_error("the value is not JSON", schema_id)


def build_registry_required_error(problem: str, schema_id: int) -> RecordRejectedError:
    return RecordRejectedError(
        "schema_registry_required",
        f"{problem}: it is in the Confluent wire format, with schema id {schema_id}; "
        "set DISHSTREAM_SCHEMA_REGISTRY to the registry's URL to read Avro from a topic",
        retryable=True,
    )

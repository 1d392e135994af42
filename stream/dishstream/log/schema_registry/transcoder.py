"""Converts framed records to JSON, and output messages to Avro."""

from collections.abc import Sequence
from operator import attrgetter
from typing import NamedTuple

import orjson

from dishstream.errors import RecordRejectedError
from dishstream.events.corrections import is_journal_record
from dishstream.events.serialization.avro import AvroCodec
from dishstream.events.serialization.avro_schemas import AVRO_OUTPUT_MODELS, build_avro_schema
from dishstream.events.serialization.framing import (
    HEADER_BYTES,
    UndecodableValue,
    build_header,
    get_schema_id,
)
from dishstream.events.serialization.json import DISH_PARSER, check_record_size
from dishstream.events.topics import Batch, Headers, Message, Record, Topic
from dishstream.log.schema_registry.client import SchemaRegistry
from dishstream.settings import Settings

_PRODUCER_TOPICS = (Topic.DISHES, Topic.CORRECTIONS, Topic.IMAGES)
# Framed data starts with a zero byte, so it sorts before this.
_MIN_UNFRAMED_BYTES = b"\x01"


class _DecodedRecord(NamedTuple):
    offset: int
    timestamp: int
    key: bytes | None
    value: bytes | None
    headers: Headers


class Transcoder:
    """Methods raise `ServiceUnavailableError` if they need the registry during its outage."""

    def __init__(self, settings: Settings, registry: SchemaRegistry) -> None:
        self._prefix, self._registry = settings.prefix, registry
        self._avro_topics = AVRO_OUTPUT_MODELS.keys() if settings.output_format == "avro" else ()
        self._encoders: dict[Topic, tuple[AvroCodec, bytes]] = {}

    def decode_batch(self, batch: Batch) -> Batch:
        """Return `batch` with JSON values and plain keys. A record's failure is left in its value."""
        may_be_framed = batch.topic in _PRODUCER_TOPICS or batch.topic in AVRO_OUTPUT_MODELS
        if not (may_be_framed and _has_framed_data(batch.records)):
            return batch
        decoder = _BatchDecoder(self._registry, is_size_limited=batch.topic in _PRODUCER_TOPICS)
        return batch._replace(records=list(map(decoder.decode_record, batch.records)))

    def encode_messages(self, topic: Topic, messages: Sequence[Message]) -> Sequence[Message]:
        if not messages or topic not in self._avro_topics:
            return messages
        if topic not in self._encoders:
            schema = orjson.dumps(build_avro_schema(AVRO_OUTPUT_MODELS[topic])).decode()
            schema_id = self._registry.register_schema(f"{self._prefix}.{topic}-value", schema)
            self._encoders[topic] = AvroCodec(schema), build_header(schema_id)
        codec, header = self._encoders[topic]
        return [(key, value and codec.encode(value, header), headers) for key, value, headers in messages]


def _has_framed_data(records: Sequence[Record]) -> bool:
    return any(
        min(filter(None, map(attrgetter(name), records)), default=_MIN_UNFRAMED_BYTES) < _MIN_UNFRAMED_BYTES
        for name in ("value", "key")
    )


class _BatchDecoder:
    def __init__(self, registry: SchemaRegistry, is_size_limited: bool) -> None:
        self._registry, self._is_size_limited = registry, is_size_limited
        # Kept for one batch only, because an unknown id may be registered later.
        self._schema_errors: dict[int, RecordRejectedError] = {}

    def decode_record(self, record: Record) -> Record:
        key, value = record.key, record.value
        try:
            if value and (schema_id := get_schema_id(value)):
                value = self._decode_payload(schema_id, value)
        except RecordRejectedError as error:
            value = UndecodableValue(value or b"", error.strip_traceback())
        try:
            if key and (schema_id := get_schema_id(key)) and not is_journal_record(record):
                key = _extract_id(self._decode_payload(schema_id, key))
        except RecordRejectedError as error:
            # A binary key, such as a serialised long, may only resemble a framed one.
            if (record.value is None or get_schema_id(record.value)) and _requires_key(value):
                key_error = RecordRejectedError(
                    error.reason, f"the record has no id, and its key is unreadable: {error}"
                )
                value = UndecodableValue(record.value or b"", key_error)
        return _DecodedRecord(record.offset, record.timestamp, key, value, record.headers)

    def _decode_payload(self, schema_id: int, data: bytes) -> bytes:
        if self._is_size_limited:
            check_record_size(data)
        if schema_id in self._schema_errors:
            raise self._schema_errors[schema_id].strip_traceback()
        try:
            return self._registry.get_decoder(schema_id)(data[HEADER_BYTES:])
        except RecordRejectedError as error:
            self._schema_errors[schema_id] = error
            raise
        except ValueError as error:
            detail = f"the payload does not match Avro schema {schema_id}: {error}"
            raise RecordRejectedError("invalid_avro", detail) from None


def _extract_id(key_json: bytes) -> bytes:
    key = DISH_PARSER.decode(key_json)
    if isinstance(key, dict):
        key = next(iter(key.values())) if len(key) == 1 else key.get("id")
    if type(key) not in (str, int):
        raise RecordRejectedError(
            "invalid_record",
            "a key must be a string, an integer, or a record with one field or an `id` field",
        )
    return str(key).encode()


def _requires_key(value: bytes | None) -> bool:
    """Whether `value` is a tombstone, or an object that would take its key as its id."""
    try:
        fields = {} if value is None else DISH_PARSER.decode(value)
    except RecordRejectedError:
        return False
    return isinstance(fields, dict) and fields.get("id") in (None, "")

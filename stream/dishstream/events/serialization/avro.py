"""Converts Avro payloads to JSON and back, so that every other module handles only JSON."""

from collections.abc import Iterable
from decimal import Decimal
from io import BytesIO
from typing import Any

import fastavro
import orjson
from fastavro.read import LOGICAL_READERS

# A field property. An Avro record cannot omit a field, so any other field's null means that it is absent.
EXPLICIT_NULL_PROPERTY = "explicitNull"
_RECORD_LOGICAL_TYPE = "dishstream-sparse"
_NULL_FIELDS_KEY = "__explicit_null_fields"


class AvroCodec:
    """`references` define the named types that `schema` uses, each after its own dependencies.

    The constructor and methods raise `ValueError` for an invalid schema or payload.
    """

    def __init__(self, schema: str, references: Iterable[str] = ()) -> None:
        named_schemas: dict[str, Any] = {}
        try:
            for text in (*references, schema):
                parsed = fastavro.parse_schema(orjson.loads(text), named_schemas)
        except Exception as error:
            raise ValueError(_describe_error(error)) from None
        for definition in (parsed, *named_schemas.values()):
            _prepare_definition(definition, named_schemas)
        self._schema = parsed

    def decode(self, payload: bytes) -> bytes:
        """Return the JSON of `payload`."""
        stream = BytesIO(payload)
        try:
            document = orjson.dumps(fastavro.schemaless_reader(stream, self._schema), _convert_to_json)
        # fastavro raises whatever a corrupt length, index or timestamp happens to cause.
        except Exception as error:
            raise ValueError(_describe_error(error)) from None
        if unread_count := len(payload) - stream.tell():
            raise ValueError(f"{unread_count:,} bytes follow the end of the record")
        return document

    def encode(self, document: bytes, header: bytes = b"") -> bytes:
        """Return `header` followed by the Avro encoding of the JSON in `document`."""
        stream = BytesIO()
        stream.write(header)
        fastavro.schemaless_writer(stream, self._schema, orjson.loads(document))
        return stream.getvalue()


def _prepare_definition(schema: Any, named_schemas: dict[str, Any]) -> None:
    """Attach `_omit_null_fields` to each record in `schema`, and reject an array of zero-byte items."""
    if isinstance(schema, list):
        children = schema
    elif not isinstance(schema, dict):
        return
    elif schema["type"] == "record":
        schema["logicalType"] = _RECORD_LOGICAL_TYPE
        schema[_NULL_FIELDS_KEY] = {
            item["name"] for item in schema["fields"] if item.get(EXPLICIT_NULL_PROPERTY)
        }
        children = [item["type"] for item in schema["fields"]]
    elif schema["type"] == "array" and _is_zero_width(schema["items"], named_schemas):
        # The payload's size would not bound the item count, so one corrupt byte could exhaust the memory.
        raise ValueError("an array's items must occupy at least one byte")
    else:
        children = [schema.get("items"), schema.get("values")]
    for child in children:
        _prepare_definition(child, named_schemas)


def _is_zero_width(schema: Any, named_schemas: dict[str, Any]) -> bool:
    if isinstance(schema, str) and schema in named_schemas:
        # Removing the name ends the recursion in a record that contains itself.
        others = {name: definition for name, definition in named_schemas.items() if name != schema}
        return _is_zero_width(named_schemas[schema], others)
    if not isinstance(schema, dict):
        return bool(schema == "null")
    if schema["type"] == "record":
        return all(_is_zero_width(item["type"], named_schemas) for item in schema["fields"])
    return bool(schema["type"] == "null" or (schema["type"] == "fixed" and not schema["size"]))


def _omit_null_fields(record: dict[str, Any], schema: Any, _reader_schema: Any) -> dict[str, Any]:
    """In a correction, a null label would withdraw that label. Only a map's null values do so."""
    null_fields = schema[_NULL_FIELDS_KEY]
    return {name: value for name, value in record.items() if value is not None or name in null_fields}


# The logical type is private to this module, so other users of fastavro in the process are unaffected.
LOGICAL_READERS[f"record-{_RECORD_LOGICAL_TYPE}"] = _omit_null_fields


def _convert_to_json(value: Any) -> Any:
    if isinstance(value, Decimal):
        return orjson.Fragment(format(value, "f"))
    if not isinstance(value, bytes):
        return str(value)
    try:
        return value.decode()
    except UnicodeDecodeError:
        return value.hex()


def _describe_error(error: Exception) -> str:
    return f"{type(error).__name__}: {error!s:.200}".removesuffix(": ")

"""Avro schemas of the output events, derived from their models."""

from typing import Any

from pydantic import BaseModel

from dishstream.events.outputs import PhotoResult, Prediction, Review
from dishstream.events.serialization.avro import EXPLICIT_NULL_PROPERTY
from dishstream.events.topics import Topic

# Dead letters stay JSON, because they are edited as text and must not depend on a schema.
AVRO_OUTPUT_MODELS: dict[Topic, type[BaseModel]] = {
    Topic.PREDICTIONS: Prediction,
    Topic.INGREDIENTS: PhotoResult,
    Topic.REVIEW: Review,
}
_PRIMITIVE_TYPES = {
    "integer": "long",
    "number": "double",
    "string": "string",
    "boolean": "boolean",
    "null": "null",
}


def build_avro_schema(model: type[BaseModel]) -> dict[str, Any]:
    """A field that the JSON event may omit is nullable, and defaults to null."""
    json_schema = model.model_json_schema(mode="serialization")
    builder = _SchemaBuilder(json_schema.get("$defs", {}))
    return {"namespace": "dishstream", **builder.build_record(model.__name__, json_schema)}


class _SchemaBuilder:
    def __init__(self, definitions: dict[str, Any]) -> None:
        self._definitions = definitions
        self._defined_names: set[str] = set()

    def build_record(self, name: str, schema: dict[str, Any]) -> dict[str, Any]:
        self._defined_names.add(name)
        fields = [
            self._build_field(field_name, field_schema, field_name in schema.get("required", ()))
            for field_name, field_schema in schema["properties"].items()
        ]
        return {"type": "record", "name": name, "fields": fields}

    def _build_field(self, name: str, schema: dict[str, Any], is_required: bool) -> dict[str, Any]:
        avro_type = self._build_type(schema)
        branches = avro_type if isinstance(avro_type, list) else [avro_type]
        field: dict[str, Any] = {"name": name, "type": avro_type}
        if not is_required:
            field |= {"type": ["null", *(branch for branch in branches if branch != "null")], "default": None}
        elif "null" in branches:
            field[EXPLICIT_NULL_PROPERTY] = True
        return field | ({"doc": schema["description"]} if "description" in schema else {})

    def _build_type(self, schema: dict[str, Any]) -> Any:
        match schema:
            case {"$ref": reference}:
                name = reference.rpartition("/")[2]
                return (
                    name if name in self._defined_names else self.build_record(name, self._definitions[name])
                )
            case {"anyOf": alternatives}:
                return list(map(self._build_type, alternatives))
            case {"type": "array"}:
                return {"type": "array", "items": self._build_type(schema["items"])}
            case {"type": "object"}:
                return {"type": "map", "values": self._build_type(schema["additionalProperties"])}
        return _PRIMITIVE_TYPES[schema["type"]]

import random
from contextlib import suppress
from datetime import UTC, date, datetime
from decimal import Decimal
from io import BytesIO

import fastavro
import orjson
import pytest

from dishstream.events.serialization.avro import AvroCodec
from dishstream.events.serialization.avro_schemas import AVRO_OUTPUT_MODELS, build_avro_schema
from dishstream.events.topics import Topic


def build_record_schema(name="Item", /, **fields):
    return {"type": "record", "name": name, "fields": [{"name": key, "type": fields[key]} for key in fields]}


def create_codec(schema):
    return AvroCodec(orjson.dumps(schema).decode())


def serialize(schema, value):
    stream = BytesIO()
    fastavro.schemaless_writer(stream, schema, value)
    return stream.getvalue()


@pytest.mark.parametrize(
    ("avro_type", "value", "expected"),
    [
        (["null", "int", "string"], "दाल", "दाल"),
        ({"type": "enum", "name": "Kind", "symbols": ["VEG", "NON_VEG"]}, "NON_VEG", "NON_VEG"),
        (
            {"type": "long", "logicalType": "timestamp-millis"},
            datetime(2026, 3, 1, 12, tzinfo=UTC),
            "2026-03-01T12:00:00+00:00",
        ),
        ({"type": "int", "logicalType": "date"}, date(2026, 3, 1), "2026-03-01"),
        ({"type": "bytes", "logicalType": "decimal", "precision": 6, "scale": 2}, Decimal("12.50"), 12.5),
        ("bytes", "crème".encode(), "crème"),
        ({"type": "fixed", "name": "Id", "size": 2}, b"\xff\x01", "ff01"),
        ("double", float("nan"), None),
        (["null", build_record_schema("Labels", a=["null", "int"], b="int")], {"a": None, "b": 1}, {"b": 1}),
        ({"type": "map", "values": ["null", "int"]}, {"a": None, "b": 1}, {"a": None, "b": 1}),
    ],
)
def test_avro_types_decode_to_json(avro_type, value, expected):
    schema = build_record_schema(field=avro_type, absent=["null", "string"])
    payload = serialize(schema, {"field": value, "absent": None})
    assert orjson.loads(create_codec(schema).decode(payload)) == {"field": expected}


def test_primitive_schema_decodes():
    assert create_codec("string").decode(serialize("string", "m-17")) == b'"m-17"'


def test_corrupt_payloads_raise_value_error():
    options = {"type": "array", "items": "Item"}
    schema = build_record_schema(
        name="string", at={"type": "long", "logicalType": "timestamp-millis"}, options=options
    )
    option = {"name": "Large", "at": 0, "options": []}
    codec, payload = create_codec(schema), serialize(schema, option | {"options": [option]})
    deeply_nested = b"\0\0\x02" * 80_000
    huge_count = b"\0\0" + b"\xfe" * 8 + b"\x01"
    for corrupt in (b"", payload[:-1], payload + b"\0", b"\x02\xff\0\0", deeply_nested, huge_count):
        with pytest.raises(ValueError):
            codec.decode(corrupt)
    rng = random.Random(0)
    for _ in range(2_000):
        index = rng.randrange(len(payload))
        with suppress(ValueError):
            orjson.loads(
                codec.decode(payload[:index] + rng.randbytes(rng.randint(1, 9)) + payload[index + 1 :])
            )


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "array", "items": "null"},
        build_record_schema(
            first=build_record_schema("Empty"), rest=["null", {"type": "array", "items": "Empty"}]
        ),
        build_record_schema(field="Undefined"),
        {"name": "no type"},
    ],
)
def test_invalid_or_unbounded_schema_is_rejected(schema):
    with pytest.raises(ValueError):
        create_codec(schema)


WITHHELD = {"value": None, "best": "veg", "p": 0.5, "because": [], "withheld": {"reason": "unknown_term"}}
LABELS = {"type": WITHHELD, "egg": {"value": False, "best": False, "p": 1.0, "because": ["rice"]}}
PREDICTION = {"id": "a", "model_version": 3, "novel": False, "labels": LABELS}
PHOTO_RESULT = {"id": "a", "model_version": 3, "food": True, "ingredients": [{"name": "rice", "p": 0.9}]}
DISH = {"item_name": "Dal", "image": "a.jpg", "labels": {"egg": False}, "updated_at": "2026-03-01T12:00:00Z"}
REVIEW = {"id": "a", "reason": "unsure", "priority": 0.5}


@pytest.mark.parametrize(
    ("topic", "event"),
    [
        (Topic.PREDICTIONS, PREDICTION | {"options": [{"name": "Large", "labels": LABELS}]}),
        (Topic.INGREDIENTS, PHOTO_RESULT | {"scores": {"rice": 0.9}}),
        (Topic.REVIEW, REVIEW | {"record": DISH, "prediction": PREDICTION}),
        (Topic.REVIEW, REVIEW | {"record": {"image": "a.jpg", "dish": DISH}, "prediction": PHOTO_RESULT}),
    ],
)
def test_output_events_round_trip(topic, event):
    codec = create_codec(build_avro_schema(AVRO_OUTPUT_MODELS[topic]))
    assert orjson.loads(codec.decode(codec.encode(orjson.dumps(event)))) == event

"""The Confluent wire format, produced by Confluent's serialisers and resolved by a real registry."""

import base64
import logging
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, HTTPServer

import orjson
import pytest
from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

from dishstream import limits
from dishstream.deployment import open_log
from dishstream.errors import DishstreamError, ServiceUnavailableError
from dishstream.events.corrections import parse_correction_record
from dishstream.events.records import parse_dish_records
from dishstream.events.serialization.framing import build_header
from dishstream.events.topics import Role, Topic
from dishstream.log.base import compute_lag
from dishstream.log.schema_registry import client
from dishstream.operations.dead_letters import read_dead_letters, replay_retryable
from dishstream.photos.store import PhotoStore
from dishstream.settings import load_settings
from harness.commands import read_topic, run_json_command
from harness.deployment import Deployment, delete_cluster_data
from harness.fleet import Fleet
from harness.polling import wait_until
from harness.relay import RelayWorker, read_topic_records, wait_until_committed
from harness.servers import HOST, Apicurio
from tests.support.services import open_server_factory


def build_record_schema(name, /, **fields):
    return {"type": "record", "name": name, "fields": [{"name": key, "type": fields[key]} for key in fields]}


STRINGS = {"type": "array", "items": "string"}
LISTING_SCHEMA = build_record_schema(
    "Listing",
    Name="string",
    ingredients=["null", STRINGS],
    allergens=["null", "string", STRINGS],
    updatedAt=["null", {"type": "long", "logicalType": "timestamp-millis"}],
)
JSON_SCHEMA = {"$schema": "http://json-schema.org/draft-07/schema#"}
KEY_SCHEMA = build_record_schema("Key", dish_id="long")


class Serializer:
    """Registers each schema under its own subject."""

    def __init__(self, url):
        self.client = SchemaRegistryClient({"url": url})
        self._subject_count = 0

    def serialize(self, schema, value, serializer_class=AvroSerializer, references=()):
        self._subject_count += 1
        schema_type = "AVRO" if serializer_class is AvroSerializer else "JSON"
        schema = Schema(orjson.dumps(schema).decode(), schema_type, list(references))
        conf = {"subject.name.strategy": lambda *_: f"subject-{self._subject_count}"}
        serializer = serializer_class(schema_registry_client=self.client, schema_str=schema, conf=conf)
        return serializer(value, SerializationContext("topic", MessageField.VALUE))

    def register_reference(self, schema, references=()):
        name = schema["name"]
        self.client.register_schema(name, Schema(orjson.dumps(schema).decode(), "AVRO", list(references)))
        return SchemaReference(name, name, 1)


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    with open_server_factory(tmp_path_factory) as start:
        yield start(Apicurio)


@pytest.fixture(scope="module")
def serializer(registry):
    serializer = Serializer(registry.url)
    with closing(serializer.client):
        yield serializer


@pytest.fixture
def settings(tmp_path, registry):
    return Deployment.create(tmp_path, schema_registry=registry.url).settings


@pytest.fixture
def log(settings):
    with closing(open_log(settings)) as log:
        yield log


@contextmanager
def suspend_server(server):
    server.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        server.send_signal(signal.SIGCONT)


@contextmanager
def run_blocked_worker(settings):
    """Run a worker until its health check reports the registry's outage, and yield its log."""
    stop = threading.Event()
    with closing(open_log(settings)) as log, ThreadPoolExecutor(1) as pool:

        def reports_outage():
            try:
                compute_lag(log, Role.TEXT, Topic.DISHES)
            except ServiceUnavailableError as error:
                return "schema registry" in str(error)

        future = pool.submit(log.consume, Role.TEXT, RelayWorker(), stop)
        try:
            wait_until(reports_outage)
            yield log
        finally:
            stop.set()
        future.result()


def append_and_parse(log, *records):
    log.append(Topic.DISHES, [(key, value, ()) for key, value in records])
    return parse_dish_records(read_topic_records(log, Topic.DISHES))


def test_avro_json_schema_and_json_give_the_same_dish(log, serializer):
    listing = {"Name": "Satay", "ingredients": None, "allergens": "Peanuts"}
    as_json = listing | {"updatedAt": "2026-03-01T12:00:00Z"}
    as_avro = listing | {"updatedAt": datetime(2026, 3, 1, 12, tzinfo=UTC)}
    expected, *dishes = append_and_parse(
        log,
        (b"17", orjson.dumps(as_json)),
        (serializer.serialize({"type": "string"}, "17"), serializer.serialize(LISTING_SCHEMA, as_avro)),
        (serializer.serialize(KEY_SCHEMA, {"dish_id": 17}), orjson.dumps(as_json)),
        (
            serializer.serialize(JSON_SCHEMA | {"type": "integer"}, 17, JSONSerializer),
            serializer.serialize(JSON_SCHEMA | {"type": "object"}, as_json, JSONSerializer),
        ),
    )
    assert (expected.id, expected.item_name, expected.updated_at.hour) == ("17", "Satay", 12)
    assert expected.allergens and dishes == [expected] * 3


def test_nested_schema_references_are_resolved(log, serializer):
    size = serializer.register_reference({"type": "enum", "name": "Size", "symbols": ["Small", "Large"]})
    option = serializer.register_reference(build_record_schema("Option", name="Size"), [size])
    schema = build_record_schema("Dish", item_name="string", options={"type": "array", "items": "Option"})
    value = serializer.serialize(
        schema, {"item_name": "Dal", "options": [{"name": "Large"}]}, references=[option]
    )
    [dish] = append_and_parse(log, (None, value))
    assert [option.name for option in dish.options] == ["Large"]


def test_unreadable_records_are_rejected_with_their_cause(log, serializer):
    valid = serializer.serialize(LISTING_SCHEMA, {"Name": "Dal"})
    protobuf_id = serializer.client.register_schema(
        "protobuf", Schema('syntax = "proto3";\nmessage Dish { string item_name = 1; }', "PROTOBUF")
    )
    composite_key = serializer.serialize(build_record_schema("Pair", a="int", b="int"), {"a": 1, "b": 2})
    long_key = (7_000_000 << 24).to_bytes(8)
    with_id = serializer.serialize(
        build_record_schema("Dish", id="string", item_name="string"), {"id": "a", "item_name": "Dal"}
    )
    *errors, dish = append_and_parse(
        log,
        (None, build_header(7_000_000) + valid[5:]),
        (None, build_header(protobuf_id) + b"\0\x0a\x03Dal"),
        (None, valid[:-2]),
        (None, serializer.serialize(LISTING_SCHEMA, {"Name": "a" * limits.MAX_RECORD_BYTES})),
        (None, b"\0\xff\xff\xff\xff" + valid[5:]),
        (composite_key, valid),
        (long_key, None),
        (long_key, with_id),
    )
    assert [(error.reason, error.retryable) for error in errors] == [
        ("unknown_schema", True),
        ("unsupported_schema", False),
        ("invalid_avro", False),
        ("too_large", False),
        ("invalid_json", False),
        ("invalid_record", False),
        ("unknown_schema", False),
    ]
    assert "schema 7000000" in str(errors[0]) and "PROTOBUF" in str(errors[1])
    assert dish.id == "a"


def test_only_a_null_map_value_withdraws_a_label(log, serializer):
    nullable = ["null", "boolean"]
    labels = {"peanut": None, "fish": True}
    for labels_type in (
        build_record_schema("Labels", peanut=nullable, fish=nullable),
        {"type": "map", "values": nullable},
    ):
        value = serializer.serialize(
            build_record_schema("Correction", labels=labels_type), {"labels": labels}
        )
        log.append(Topic.CORRECTIONS, [(serializer.serialize({"type": "string"}, "a"), value, ())])
    corrections = [
        parse_correction_record(record, 0) for record in read_topic_records(log, Topic.CORRECTIONS)
    ]
    assert [(item.id, item.labels) for item in corrections] == [("a", {"fish": True}), ("a", labels)]


def test_registry_outage_delays_records_and_loses_none(
    tmp_path, kafka, redis, registry, serializer, request, monkeypatch
):
    monkeypatch.setattr(client, "_REQUEST_TIMEOUT_SECONDS", 1)
    settings = Deployment.create(tmp_path, kafka, redis, schema_registry=registry.url).settings
    request.addfinalizer(lambda: delete_cluster_data(settings))
    message = b"a", serializer.serialize(LISTING_SCHEMA, {"Name": "Dal"}), ()
    with closing(open_log(settings)) as log, closing(log.open_reader(Topic.DISHES)) as reader:
        log.append(Topic.DISHES, [message] * 3)
        with suspend_server(registry):
            with pytest.raises(ServiceUnavailableError, match="cannot read schema"):
                reader.poll(10, 30)
            with run_blocked_worker(settings):
                assert not any(reader.offsets.values())
            assert compute_lag(log, Role.TEXT, Topic.DISHES) == 3
            with run_blocked_worker(settings) as worker_log:
                registry.send_signal(signal.SIGCONT)
                wait_until_committed(worker_log)
        assert read_topic(log, Topic.PREDICTIONS) == [("a", {"Name": "Dal"})] * 3
        [batch] = wait_until(lambda: reader.poll(10, 1))
        assert [record.value for record in batch.records] == [b'{"Name":"Dal"}'] * 3


@pytest.mark.parametrize("status", [401, 404, 500, 200])
def test_indefinite_response_is_an_outage_and_credentials_are_not_logged(tmp_path, status, caplog):
    authorizations = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            authorizations.append(self.headers["Authorization"])
            self.send_error(status)

    caplog.set_level(logging.DEBUG)
    with HTTPServer((HOST, 0), Handler) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        url = f"http://key:s3cret%2F@{HOST}:{server.server_port}"
        with (
            closing(open_log(Deployment.create(tmp_path, schema_registry=url).settings)) as log,
            pytest.raises(ServiceUnavailableError, match="DISHSTREAM_SCHEMA_REGISTRY") as raised,
        ):
            append_and_parse(log, (None, build_header(1) + b"\x06Dal"))
    assert authorizations == ["Basic " + base64.b64encode(b"key:s3cret/").decode()]
    assert "s3cret" not in str(raised.value) + caplog.text


@pytest.mark.parametrize(
    "overrides",
    [
        {"output_format": "avro"},
        {"schema_registry": "key:s3cret@host"},
        {"schema_registry": "http://key:s3/cret@host"},
    ],
)
def test_invalid_settings_are_refused(tmp_path, overrides):
    with pytest.raises(DishstreamError, match="DISHSTREAM_SCHEMA_REGISTRY") as raised:
        open_log(load_settings(home=tmp_path, **overrides))
    assert "s3" not in str(raised.value)


def test_dead_letters_name_the_setting_and_replay_once_it_is_set(tmp_path, registry, serializer):
    dish = serializer.serialize(LISTING_SCHEMA, {"Name": "Prawn Curry"})
    ingredient = serializer.serialize(build_record_schema("New", ingredient="string"), {"ingredient": "amba"})
    binary_key = serializer.serialize(KEY_SCHEMA, {"dish_id": 100})
    deployment = Deployment.create(tmp_path)
    with Fleet(deployment) as fleet:
        for topic, value in ((Topic.DISHES, dish), (Topic.CORRECTIONS, dish), (Topic.IMAGES, ingredient)):
            fleet.log.append(topic, [(binary_key, value, ()), (binary_key, None, ())])
        for role in (Role.TEXT, Role.VISION):
            fleet.start_worker(role)
        fleet.wait_until_processed()
        letters = list(read_dead_letters(fleet.log))
        for process in fleet.processes.copy():
            fleet.kill_worker(process)
        assert replay_retryable(fleet.log, fleet.versions.store) == 6
        assert read_topic(fleet.log, Topic.PREDICTIONS) == read_topic(fleet.log, Topic.INGREDIENTS) == []
    assert sorted(letter.topic for letter in letters) == sorted(["corrections", "dishes", "images"] * 2)
    assert all("set DISHSTREAM_SCHEMA_REGISTRY" in letter.detail for letter in letters)
    with closing(open_log(Deployment.create(tmp_path, schema_registry=registry.url).settings)) as log:
        assert read_topic(log, Topic.DISHES)[-2:] == [("100", {"Name": "Prawn Curry"}), ("100", None)]
        assert read_topic(log, Topic.IMAGES)[-2:] == [("100", {"ingredient": "amba"}), ("100", None)]


def test_avro_outputs_reach_consumers_and_the_catalog(tmp_path, kafka, redis, registry, serializer, request):
    deployment = Deployment.create(tmp_path, kafka, redis, schema_registry=registry.url, output_format="avro")
    request.addfinalizer(lambda: delete_cluster_data(deployment.settings))
    raw_settings = deployment.settings.model_copy(update={"schema_registry": None})
    deserialize = AvroDeserializer(serializer.client, conf={"subject.name.strategy": lambda *_: None})
    key = serializer.serialize({"type": "string"}, "a")
    correction_schema = build_record_schema("Correction", labels={"type": "map", "values": "boolean"})
    with Fleet(deployment) as fleet, closing(open_log(raw_settings)) as raw_log:

        def read_predictions():
            context = SerializationContext("topic", MessageField.VALUE)
            records = read_topic_records(raw_log, Topic.PREDICTIONS)
            assert {record.key for record in records} <= {b"a"}
            return [deserialize(record.value, context) for record in records]

        for role in (Role.TEXT, Role.CATALOG):
            fleet.start_worker(role)
        raw_log.append(
            Topic.DISHES, [(key, serializer.serialize(LISTING_SCHEMA, {"Name": "Prawn Curry"}), ())]
        )
        assert fleet.wait_until(read_predictions)[0]["labels"]["type"]["value"] == "non_veg"
        fleet.wait_until(lambda: not compute_lag(fleet.log, Role.CATALOG, Topic.PREDICTIONS))
        [expected] = run_json_command(deployment, "predict", "-", input='{"id": "a", "Name": "Prawn Curry"}')
        assert read_topic(fleet.log, Topic.PREDICTIONS) == [("a", expected)]

        correction = serializer.serialize(correction_schema, {"labels": {"peanut": True}})
        raw_log.append(Topic.CORRECTIONS, [(key, correction, ())])
        fleet.wait_until(lambda: read_predictions()[-1]["labels"]["peanut"]["corrected"])
        raw_log.append(Topic.DISHES, [(key, None, ())])
        fleet.wait_until(lambda: read_predictions()[-1] is None)
        assert list(read_dead_letters(fleet.log)) == []


def test_photo_conflict_is_raised_through_avro_outputs(tmp_path, registry, serializer, shared):
    deployment = Deployment.create(tmp_path, schema_registry=registry.url, output_format="avro")
    photo = shared / "data/plates/images/3-ingredient-hot-buffalo-grilled-chicken-wings.jpg"
    image = PhotoStore(deployment.settings).put(photo.read_bytes())
    dish = {"id": "a", "item_name": "Veg Platter", "image": image, "labels": {"type": "veg", "egg": False}}
    raw_settings = deployment.settings.model_copy(update={"schema_registry": None})
    deserialize = AvroDeserializer(serializer.client, conf={"subject.name.strategy": lambda *_: None})
    with Fleet(deployment) as fleet, closing(open_log(raw_settings)) as raw_log:

        def read_events(topic):
            context = SerializationContext("topic", MessageField.VALUE)
            return [deserialize(record.value, context) for record in read_topic_records(raw_log, topic)]

        for role in (Role.TEXT, Role.VISION, Role.CATALOG):
            fleet.start_worker(role)
        raw_log.append(Topic.DISHES, [(b"a", orjson.dumps(dish), ())])
        fleet.wait_until(lambda: len(read_events(Topic.PREDICTIONS)) > 1)
        assert read_events(Topic.PREDICTIONS)[-1]["labels"]["type"]["withheld"]["reason"] == "photo_conflict"
        [result] = read_events(Topic.INGREDIENTS)
        assert (result["conflict"], result["ingredients"][0]["name"]) == (True, "chicken")
        [review] = fleet.wait_until(
            lambda: [event for event in read_events(Topic.REVIEW) if event["reason"] == "conflict"]
        )
        assert (review["prediction"], review["record"]["dish"]["labels"]) == (result, dish["labels"])
        assert list(read_dead_letters(fleet.log)) == []


def test_incompatible_output_schema_blocks_publishing_until_its_subject_is_relaxed(
    tmp_path, registry, serializer
):
    settings = Deployment.create(
        tmp_path, schema_registry=registry.url, output_format="avro", prefix="incompatible"
    ).settings
    subject = "incompatible.ingredients-value"
    schema = build_record_schema("PhotoResult", id="int") | {"namespace": "dishstream"}
    serializer.client.register_schema(subject, Schema(orjson.dumps(schema).decode(), "AVRO"))
    serializer.client.set_compatibility(subject, "BACKWARD")
    result = {"id": "a", "model_version": 0, "food": False, "ingredients": []}
    messages = [(b"a", orjson.dumps(result), ())]
    with closing(open_log(settings)) as log:
        with pytest.raises(ServiceUnavailableError, match=f"{subject}.*relax its compatibility level"):
            log.append(Topic.INGREDIENTS, messages)
        serializer.client.set_compatibility(subject, "NONE")
        log.append(Topic.INGREDIENTS, messages)
        assert read_topic(log, Topic.INGREDIENTS) == [("a", result)]

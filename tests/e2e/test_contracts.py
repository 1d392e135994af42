"""Checks the schemas, the documented events and the examples against running workers."""

import json
import re
import signal
import subprocess
import sys

import pytest
from jsonschema import Draft202012Validator

from dishstream.deployment import connect
from dishstream.events.schemas import CHANNELS, EVENT_MODELS, build_json_schema
from dishstream.events.serialization.json import Parser
from dishstream.events.topics import Topic
from dishstream.photos.store import PhotoStore
from harness.commands import ROOT, run_command, run_in_background
from harness.polling import wait_until
from harness.relay import read_topic_records
from tests.support.api import create_png

TRACE_HEADER = ("traceparent", b"00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01")


def start_example(name, deployment):
    # A shell's background job ignores SIGINT, and so would its children.
    command = ["env", "--default-signal=INT", sys.executable, ROOT / "examples" / name]
    return subprocess.Popen(command, env=deployment.env, stdout=subprocess.PIPE, text=True)


def forbid_extra_fields(schema):
    """Make validation fail for any field that `schema` does not describe."""
    if not isinstance(schema, dict):
        return schema
    default = {"additionalProperties": False} if "properties" in schema else {}
    return default | {key: forbid_extra_fields(subschema) for key, subschema in schema.items()}


def build_validator(document, topic):
    messages = document["channels"][topic]["messages"]
    payloads = [
        (document["components"]["messages"].get(name) or messages[name])["payload"] for name in messages
    ]
    return Draft202012Validator(
        {"anyOf": payloads, "components": forbid_extra_fields(document["components"])}
    )


def wait_for_records(log, topic, count):
    wait_until(lambda: len(read_topic_records(log, topic)) >= count, timeout=240)
    return read_topic_records(log, topic)


def test_worker_outputs_match_asyncapi_document(embedded):
    document = json.loads(run_command(embedded, "schemas").stdout)
    assert document["channels"]["dishes"]["address"] == f"{embedded.settings.prefix}.dishes"
    envelope = {
        "specversion": "1.0",
        "traceparent": TRACE_HEADER[1].decode(),
        "data": {"id": "e", "item_name": "Dal"},
    }
    dishes = [
        {"id": "a", "item_name": 'Chicken "65" 🌶', "labels": {"type": "veg"}},
        {"id": "b", "item_name": "Idli", "image": PhotoStore(embedded.settings).put(create_png())},
    ]
    with (
        connect(embedded.settings) as deployment,
        run_in_background(embedded, "worker", "text"),
        run_in_background(embedded, "worker", "vision"),
    ):
        log = deployment.log
        correction = {"id": "c", "item_name": "Soup", "labels": {"type": "veg", "cuisine": "goan"}}
        log.append(Topic.CORRECTIONS, [(b"c", json.dumps(correction).encode(), [TRACE_HEADER])])
        log.append(
            Topic.DISHES,
            [
                *((dish["id"].encode(), json.dumps(dish).encode(), [TRACE_HEADER]) for dish in dishes),
                (
                    b"d",
                    b'{"id": "d", "item_name": "Dal"}',
                    [("ce_specversion", b"1.0"), ("ce_traceparent", TRACE_HEADER[1])],
                ),
                (b"e", json.dumps(envelope).encode(), []),
                (b"a", None, [TRACE_HEADER]),
                (None, b"\xff", [TRACE_HEADER]),
                (b"f", b"{}", [TRACE_HEADER]),
            ],
        )
        expected_counts = {
            Topic.PREDICTIONS: 6,
            Topic.DEAD_LETTERS: 2,
            Topic.REVIEW: 1,
            Topic.IMAGES: 1,
            Topic.INGREDIENTS: 1,
        }
        assert expected_counts.keys() >= {
            topic for topic, channel in CHANNELS.items() if channel.action == "send"
        }
        for topic, count in expected_counts.items():
            for record in wait_for_records(log, topic, count):
                build_validator(document, topic).validate(json.loads(record.value or "null"))
                assert list(record.headers) == [TRACE_HEADER]


def test_schemas_command_writes_valid_schemas(embedded, tmp_path):
    run_command(embedded, "schemas", "--output", tmp_path / "out")
    schemas = {path.name: json.loads(path.read_text()) for path in (tmp_path / "out").iterdir()}
    assert "/v1/predict" in schemas["openapi.json"]["paths"]
    assert schemas["asyncapi.json"]["channels"].keys() == set(Topic) - {Topic.EXAMPLES}
    for event in EVENT_MODELS:
        Draft202012Validator.check_schema(schemas[f"{event}.schema.json"])


DOCUMENTED_EVENTS = re.findall(
    r"\*\*([a-z-]+)\*\*.*\n\n```json\n([^`]+)```", (ROOT / "docs/integrating.md").read_text()
)


@pytest.mark.parametrize(("event", "text"), DOCUMENTED_EVENTS, ids=[event for event, _ in DOCUMENTED_EVENTS])
def test_documented_event_matches_schema_and_model(event, text):
    Draft202012Validator(forbid_extra_fields(build_json_schema(event))).validate(json.loads(text))
    assert isinstance(Parser(EVENT_MODELS[event]).parse(text.encode()), EVENT_MODELS[event])


def test_python_example_runs_as_documented(embedded):
    assert (ROOT / "examples/classify.py").read_text() in (ROOT / "docs/python.md").read_text()
    assert start_example("classify.py", embedded).communicate()[0].startswith("non_veg ['prawn")


def test_example_consumer_receives_prediction_for_example_producer(cluster):
    with connect(cluster.settings) as deployment, run_in_background(cluster, "worker", "text"):
        deployment.log.get_offset_ranges(Topic.DISHES)  # creates the topics
        with start_example("producer.py", cluster) as producer:
            assert producer.wait() == 0
        wait_for_records(deployment.log, Topic.PREDICTIONS, 1)
        with start_example("consumer.py", cluster) as consumer:
            try:
                assert consumer.stdout.readline() == "m-17 non_veg\n"
                deployment.log.append(Topic.DISHES, [(b"m-17", None, [])])
                assert consumer.stdout.readline() == "m-17 delisted\n"
            finally:
                consumer.send_signal(signal.SIGINT)
        assert consumer.returncode == 0
        # confluent-kafka and dishstream must map the same key to the same partition.
        assert sorted(map(len, deployment.log.get_offset_ranges(Topic.DISHES).values())) == [0, 2]

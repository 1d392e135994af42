"""JSON Schema and AsyncAPI, generated from the event models."""

import inspect
from importlib.metadata import version
from typing import Any, NamedTuple

from pydantic import TypeAdapter

from dishstream.events.inputs import Dish, NewIngredient, Photo
from dishstream.events.outputs import DeadLetter, PhotoResult, Prediction, Review
from dishstream.events.topics import Topic

Document = dict[str, Any]

EVENT_MODELS: dict[str, type] = {
    "dish": Dish,
    "photo": Photo,
    "new-ingredient": NewIngredient,
    "prediction": Prediction,
    "photo-result": PhotoResult,
    "review": Review,
    "dead-letter": DeadLetter,
}


class Channel(NamedTuple):
    """An AsyncAPI channel.

    `action` is the operation that dishstream performs on it. `tombstone` describes the meaning of a null
    value, or is None if the topic has no tombstones.
    """

    action: str
    summary: str
    events: tuple[str, ...]
    tombstone: str | None = None


# `examples` is omitted: it is the learner's internal log, and no other service reads or writes it.
CHANNELS = {
    Topic.DISHES: Channel(
        "receive", "Dishes to classify. Their labels are learned.", ("dish",), "Delists a dish."
    ),
    Topic.CORRECTIONS: Channel(
        "receive", "Reviewers' labelled dishes, compacted by key.", ("dish",), "Withdraws a correction."
    ),
    Topic.IMAGES: Channel(
        "receive", "Photos to classify. Their labels are learned.", ("photo", "new-ingredient")
    ),
    Topic.PREDICTIONS: Channel(
        "send", "The predicted labels of each dish.", ("prediction",), "The dish was delisted."
    ),
    Topic.INGREDIENTS: Channel("send", "The ingredients detected in each photo.", ("photo-result",)),
    Topic.REVIEW: Channel("send", "Records queued for review.", ("review",)),
    Topic.DEAD_LETTERS: Channel("send", "Records that could not be processed.", ("dead-letter",)),
}
_KEY_BINDING = {"kafka": {"key": {"type": "string", "description": "The record's id, in UTF-8."}}}
_TRACE_HEADERS = {
    "type": "object",
    "description": "Trace headers are copied from a record to its outputs.",
    "properties": {name: {"type": "string"} for name in ("traceparent", "tracestate", "baggage", "b3")},
}


def build_json_schema(event: str) -> Document:
    """Return the JSON Schema of `event`. Serialisation omits defaults, so it covers input and output."""
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        **TypeAdapter(EVENT_MODELS[event]).json_schema(),
    }


def build_asyncapi_document(prefix: str) -> Document:
    payloads, components = TypeAdapter.json_schemas(
        [(event, "validation", TypeAdapter(model)) for event, model in EVENT_MODELS.items()],
        ref_template="#/components/schemas/{model}",
    )
    messages = {
        event: _build_message(inspect.getdoc(EVENT_MODELS[event]), payload)
        for (event, _), payload in payloads.items()
    }
    return {
        "asyncapi": "3.0.0",
        "info": {
            "title": "dishstream",
            "version": version("dishstream"),
            "description": "Inputs may also be CloudEvents 1.0. Outputs are at least once.",
        },
        "defaultContentType": "application/json",
        "channels": {
            str(topic): _build_channel(f"{prefix}.{topic}", channel) for topic, channel in CHANNELS.items()
        },
        "operations": {
            f"{channel.action}-{topic}": {
                "action": channel.action,
                "channel": {"$ref": f"#/channels/{topic}"},
            }
            for topic, channel in CHANNELS.items()
        },
        "components": {"messages": messages, "schemas": components["$defs"]},
    }


def _build_channel(address: str, channel: Channel) -> Document:
    messages: Document = {event: {"$ref": f"#/components/messages/{event}"} for event in channel.events}
    if channel.tombstone:
        messages["tombstone"] = _build_message(
            f"A key with a null value. {channel.tombstone}", {"type": "null"}
        )
    return {"address": address, "description": channel.summary, "messages": messages}


def _build_message(summary: str | None, payload: Document) -> Document:
    return {"summary": summary, "headers": _TRACE_HEADERS, "payload": payload, "bindings": _KEY_BINDING}

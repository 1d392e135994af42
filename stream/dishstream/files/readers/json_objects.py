"""Helpers for the objects of a nested JSON export."""

from collections.abc import Iterable
from typing import Any

from dishstream.events.normalisation.cells import split_translations
from dishstream.events.normalisation.headings import match_field

Record = dict[str, Any]


def get_field(key: str) -> str:
    """Return the dish field that `key` denotes, or an empty string."""
    return (match_field(key) or ("",))[0]


def get_name(node: Record) -> str:
    """Return the plain or translated name of `node`, or an empty string."""
    for key in sorted(
        (key for key in node if get_field(key) == "item_name"), key=lambda key: match_field(key) or ()
    ):
        if name := node[key] if isinstance(node[key], str) else split_translations(node[key])[0]:
            return name
    return ""


def merge_fields(record: Record, fields: Iterable[tuple[str, Any]]) -> Record:
    """Return `record` with `fields` added. A repeated key gets a trailing space, so that both are read."""
    merged = dict(record)
    for key, value in fields:
        if key in merged and get_field(key) in ("id", "image", "source", "item_name"):
            continue
        while key in merged:
            key += " "
        merged[key] = value
    return merged

"""Converts a row of a corrections file to the record that a reviewer's program would publish."""

from collections.abc import Mapping
from typing import Any

from dishstream.errors import RecordRejectedError
from dishstream.events.inputs import Dish
from dishstream.events.normalisation.cells import format_cell, parse_structure
from dishstream.events.normalisation.columns import match_correction_column
from dishstream.events.normalisation.options import NO_NAME
from dishstream.events.serialization.json import DISH_PARSER, dump_json, load_json
from dishstream.files.rows import Chunk


def encode_correction(dish: Dish, chunk: Chunk, index: int) -> bytes:
    """Return the JSON of `dish`, row `index` of `chunk`, with its attribution and its null labels."""
    fields = load_json(DISH_PARSER.dump(dish))
    if dish.item_name == NO_NAME:
        del fields["item_name"]
    for heading, cell in _get_cells(chunk, index).items():
        if (name := match_correction_column(heading)) and (text := format_cell(cell).strip()):
            fields[name] = text
        elif heading == "labels" and isinstance(labels := parse_structure(format_cell(cell)), dict):
            withdrawn = {str(label): None for label, value in labels.items() if value is None}
            # A Parquet struct has a null for every label that its row omits.
            if chunk.metadata.unit != "row":
                fields["labels"] = withdrawn | fields.get("labels", {})
    if not fields.get("labels"):
        raise RecordRejectedError("invalid_record", "a correction needs a label")
    return dump_json(fields)


def _get_cells(chunk: Chunk, index: int) -> Mapping[str, Any]:
    original = chunk.originals[index]
    if isinstance(original, str):
        return dict(load_json(original.lstrip("\ufeff").encode()))
    return (
        original
        if isinstance(original, Mapping)
        else dict(zip(chunk.metadata.header, original, strict=False))
    )

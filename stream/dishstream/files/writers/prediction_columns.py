"""Formatting of a prediction as the cells that `predict --output` appends to a row."""

from collections import defaultdict
from typing import Any

import orjson

from dishstream.events.labels import CONTENT_LABELS
from dishstream.events.normalisation.headings import PREDICTION_PREFIX
from dishstream.files.rows import BadRow

NOTE_HEADING = f"{PREDICTION_PREFIX}note"
_WITHHELD_HEADING, _OPTIONS_HEADING = f"{PREDICTION_PREFIX}withheld", f"{PREDICTION_PREFIX}options"
# Distinct from an empty cell and from every spelling of "veg" or "no", so that a spreadsheet filter cannot
# mistake it for a claim.
UNSURE, MAY_CONTAIN = "unsure", "may contain"
_CELL_TEXT: dict[bool | None, str] = {True: "yes", False: "no", None: UNSURE}


def format_prediction_cells(output: bytes | BadRow) -> dict[str, str]:
    """Return the cells, keyed by heading, for a serialised prediction or a rejected row."""
    if isinstance(output, BadRow):
        return {NOTE_HEADING: f"not read: {output.reason}"}
    result = orjson.loads(output)
    return _format_dish_cells(result) if "labels" in result else _format_photo_cells(result)


def _format_dish_cells(prediction: dict[str, Any]) -> dict[str, str]:
    cells = {}
    for index, (label, answer) in enumerate(prediction["labels"].items()):
        cells[PREDICTION_PREFIX + label] = _format_value(label, answer)
        if index == 0:
            reason = "a reviewer's correction" if answer.get("corrected") else ", ".join(answer["because"])
            cells[f"{PREDICTION_PREFIX}{label}_because"] = reason
    cells[_WITHHELD_HEADING] = _format_withheld(prediction["labels"])
    if options := prediction.get("options"):
        cells[_OPTIONS_HEADING] = "\n".join(
            _format_option(option, prediction["labels"]) for option in options
        )
    if "ingredients" in prediction:
        cells |= _format_photo_cells(prediction)
    notes = ["unlike anything learned"] if prediction["novel"] else []
    if photo_error := prediction.get("photo_error"):
        notes.append(f"photo not checked: {photo_error}")
    cells[NOTE_HEADING] = "; ".join(notes)
    return cells


def _format_value(label: str, answer: dict[str, Any]) -> str:
    if answer["value"] is None and label in CONTENT_LABELS and answer["withheld"]["reason"] == "may_contain":
        return MAY_CONTAIN
    return _CELL_TEXT.get(answer["value"], answer["value"])


def _format_withheld(answers: dict[str, Any]) -> str:
    """Group the null answers by cause, as in "unknown term (awarma): type, vegan; low confidence: soy"."""
    labels_by_cause = defaultdict(list)
    for label, answer in answers.items():
        if withheld := answer.get("withheld"):
            labels_by_cause[withheld["reason"], *withheld.get("terms", ())].append(label)
    return "; ".join(
        f"{reason.replace('_', ' ')}{f' ({", ".join(terms)})' if terms else ''}: {', '.join(labels)}"
        for (reason, *terms), labels in labels_by_cause.items()
    )


def _format_option(option: dict[str, Any], dish_answers: dict[str, Any]) -> str:
    """List the option's cells that differ from those of the dish."""
    differences = [
        f"{label} = {_format_value(label, answer)}"
        for label, answer in option["labels"].items()
        if label not in dish_answers
        or _format_value(label, answer) != _format_value(label, dish_answers[label])
    ]
    return f"{option['name']}: {', '.join(differences) or 'same as the dish'}"


def _format_photo_cells(result: dict[str, Any]) -> dict[str, str]:
    return {
        f"{PREDICTION_PREFIX}food": _CELL_TEXT[result["food"]],
        f"{PREDICTION_PREFIX}ingredients": ", ".join(
            ingredient["name"] for ingredient in result["ingredients"]
        ),
    }

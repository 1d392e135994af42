"""Vowpal Wabbit on unigrams, and on bigrams of the name, with a namespace for each field."""

import string
from pathlib import Path
from typing import Any

import orjson
from vowpalwabbit import Workspace

OPTIONS = "--quiet --loss_function logistic --link logistic --ngram n2 -b 20"
# Several times as fast as a regular expression. It also removes VW's own : and |.
_PUNCTUATION_TO_SPACES = bytes.maketrans(
    f"{string.punctuation}\n".encode(), b" " * (len(string.punctuation) + 1)
)


def _normalize_text(text: str) -> str:
    return text.lower().encode().translate(_PUNCTUATION_TO_SPACES).decode()


def _format_example(dish: dict[str, Any]) -> str:
    line = "|n " + _normalize_text(dish["item_name"])
    if ingredients := dish.get("ingredients"):
        line += " |i " + _normalize_text(" ".join(ingredients))
    if description := dish.get("description"):
        line += " |d " + _normalize_text(description)
    return line


def train(file: str) -> Workspace:
    model = Workspace(OPTIONS)
    for dish in map(orjson.loads, Path(file).read_bytes().splitlines()):
        if dish_type := dish["labels"].get("type"):
            model.learn(("1 " if dish_type == "veg" else "-1 ") + _format_example(dish))
    return model


def predict(model: Workspace, dish: dict[str, Any]) -> dict[str, Any]:
    p = model.predict(_format_example(dish))
    return {"id": dish["id"], "type": "veg" if p > 0.5 else "non_veg", "p": max(p, 1 - p)}

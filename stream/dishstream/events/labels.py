"""Built-in labels, and normalisation of label names and values."""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

from dishstream import limits

LabelValue = bool | str
Labels = dict[str, LabelValue]

VEG, NON_VEG = "veg", "non_veg"
ALLERGENS = (
    "egg", "dairy", "fish", "shellfish", "wheat", "gluten", "soy", "peanut", "tree_nut",
    "sesame", "mustard", "celery", "sulphite", "lupin",
)  # fmt: skip
# Each of these has a head in the model. The order is part of snapshot format 1.
LEARNED_LABELS = ("type", "vegetarian", "vegan", *ALLERGENS)
RULE_LABELS = ("crustacean", "mollusc", "pork", "beef", "alcohol", "pescatarian", "jain")
BUILT_IN_LABELS = (*LEARNED_LABELS, *RULE_LABELS)
# The labels for which true means "contains". For the other labels it means "is suitable".
CONTENT_LABELS = (*ALLERGENS, "crustacean", "mollusc", "pork", "beef", "alcohol")
# The names in RULE_LABELS were open labels in release 0.2.0, so stored records may give them text values.
# Such a value belongs to the open label with this prefix: `alcohol: "wine"` is `custom_alcohol: "wine"`.
CUSTOM_PREFIX = "custom_"

_SEPARATORS = re.compile(r"[\s_\-\u2010-\u2015]+")
_TYPE_ALIASES = {
    **dict.fromkeys(("veg", "vegetarian", "pureveg", "purevegetarian", "veggie", "vegan"), VEG),
    **dict.fromkeys(
        ("nonveg", "nv", "nonvegetarian", "egg", "eggetarian", "eggitarian", "containsegg"), NON_VEG
    ),
}
_BOOLEAN_ALIASES = {"true": True, "yes": True, "false": False, "no": False}
_BUILT_IN_BOOLEAN_ALIASES = _BOOLEAN_ALIASES | {"y": True, "1": True, "n": False, "0": False}
_NORMALISED_ITEMS = {
    ("type", VEG),
    ("type", NON_VEG),
    *((name, value) for name in BUILT_IN_LABELS[1:] for value in (False, True)),
}


def normalise_labels(raw_labels: Any) -> Labels:
    """Return `raw_labels` with normalised names and values. Empty values mean unknown and are omitted.

    Raises `ValueError` for an invalid name or value, or for two spellings of one name with different values.
    """
    if raw_labels is None:
        return {}
    if not isinstance(raw_labels, dict):
        raise ValueError(
            f'labels must be an object, such as {{"type": "veg"}}, got {type(raw_labels).__name__}'
        )
    # Check the types before the set lookup: 1.0 equals True, and a list is not hashable.
    if {bool, str}.issuperset(map(type, raw_labels.values())) and _NORMALISED_ITEMS.issuperset(
        raw_labels.items()
    ):
        return raw_labels.copy()
    if len(raw_labels) > limits.MAX_LABELS_PER_RECORD:
        raise ValueError(
            f"a record must have at most {limits.MAX_LABELS_PER_RECORD} labels, got {len(raw_labels)}"
        )
    labels: Labels = {}
    for raw_name, raw_value in raw_labels.items():
        if raw_value is None or (isinstance(raw_value, str) and not raw_value.strip()):
            continue
        if raw_name == "ingredients" and isinstance(raw_value, list):
            continue  # `Dish.ingredient_labels` reads it
        if not isinstance(raw_value, str | int):
            raise ValueError(
                f"label {raw_name[:40]!r} must be true, false or text, got {type(raw_value).__name__}"
            )
        if (length := max(len(raw_name), len(str(raw_value)))) > limits.MAX_LABEL_CHARS:
            component = "name" if length == len(raw_name) else "value"
            raise ValueError(
                f"label {raw_name[:40]!r}: {component} length {length} exceeds the maximum of "
                f"{limits.MAX_LABEL_CHARS} characters"
            )
        name, value = _normalise_label(raw_name, raw_value)
        if labels.setdefault(name, value) != value:
            raise ValueError(f"label {name!r} has conflicting values {labels[name]!r} and {value!r}")
    return labels


def normalise_label_name(raw_name: str) -> str:
    name = _SEPARATORS.sub("_", raw_name.strip().lower())
    if not name:
        raise ValueError("a label name must not be empty")
    return name


def rename_reserved_labels(classes: Mapping[str, Iterable[LabelValue]]) -> dict[str, str]:
    """Return the new name of each label of a stored model that is in RULE_LABELS and has a text class."""
    names = {}
    for label in RULE_LABELS:
        if any(isinstance(value, str) for value in classes.get(label, ())):
            names[label] = CUSTOM_PREFIX + label
            while names[label] in classes:
                names[label] = CUSTOM_PREFIX + names[label]
    return names


@lru_cache(maxsize=4096, typed=True)
def _normalise_label(raw_name: str, raw_value: str | int) -> tuple[str, LabelValue]:
    name = normalise_label_name(raw_name)
    text = " ".join(str(raw_value).lower().split())
    if name == "type":
        if value := _TYPE_ALIASES.get(_SEPARATORS.sub("", text).rstrip(".")):
            return name, value
        hint = "; 0 and 1 are ambiguous, so specify which means veg" if text in ("0", "1") else ""
        raise ValueError(f"type must be veg or non_veg, got {raw_value!r}{hint}")
    if name in RULE_LABELS and text not in _BUILT_IN_BOOLEAN_ALIASES:
        return CUSTOM_PREFIX + name, text
    if name in BUILT_IN_LABELS:
        if text not in _BUILT_IN_BOOLEAN_ALIASES:
            raise ValueError(f"{name} must be true or false, got {raw_value!r}")
        return name, _BUILT_IN_BOOLEAN_ALIASES[text]
    return name, _BOOLEAN_ALIASES.get(text, text)

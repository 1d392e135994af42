"""Infers what a column holds from a sample of its non-empty values."""

import re

from dishstream.events.labels import normalise_labels
from dishstream.events.normalisation.cells import parse_ingredients
from dishstream.events.normalisation.column_mapping import ColumnMappingError
from dishstream.events.normalisation.spelling import normalise_heading

# A scale such as a spice level is a category. A larger or fractional number is a measurement.
_MAX_CATEGORY_NUMBER = 20
_MEASUREMENT = re.compile(r"\W?(\d+(?:[.,]\d+)?) ?(?:k?cal|kj|[mk]?g|ml|%|\W)?", re.IGNORECASE)
TRUE_VALUES, FALSE_VALUES = ("1", "1.0", "yes", "y", "true"), ("0", "0.0", "no", "n", "false")
_NON_INGREDIENT_KEYWORDS = (
    "address",
    "location",
    "tag",
    "keyword",
    "cuisine",
    "categor",
    "course",
    "day",
    "size",
    "url",
)
_PROSE_KEYWORDS = ("instruction", "direction", "method", "step", "review", "comment", "nutrition", "allergen")


def is_valid_label(label: str, value: object) -> bool:
    try:
        normalise_labels({label: value})
    except ValueError:
        return False
    return True


def count_valid_labels(label: str, values: list[str]) -> int:
    return sum(is_valid_label(label, value.removesuffix(".0")) for value in values)


def is_boolean_coded(values: list[str]) -> bool:
    return bool(values) and all(cell.lower() in TRUE_VALUES + FALSE_VALUES for cell in values)


def looks_like_ingredients(heading: str, values: list[str]) -> bool:
    if any(word in normalise_heading(heading) for word in _NON_INGREDIENT_KEYWORDS + _PROSE_KEYWORDS):
        return False
    lists = [parse_ingredients(cell) for cell in values if not cell.startswith(("{", "[{"))]
    list_count = sum(
        sum(any(map(str.isalpha, item)) and len(item) < 60 for item in items) > 1 for items in lists
    )
    return list_count * 2 > len(lists) and any(len(items) > 2 for items in lists)


def check_categorical(heading: str, values: list[str]) -> None:
    """Raise if `values` are measurements, each of which would become a category."""
    numbers = [float(match[1].replace(",", ".")) for match in map(_MEASUREMENT.fullmatch, values) if match]
    if len(numbers) * 2 > len(values) and any(
        number > _MAX_CATEGORY_NUMBER or not number.is_integer() for number in numbers
    ):
        raise ColumnMappingError(
            f"column {heading!r} contains numbers such as {max(numbers):g}, but a label is "
            "yes/no or a category; group the numbers into named ranges, such as low and high"
        )

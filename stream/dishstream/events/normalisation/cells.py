"""Conversion of a cell to text or to a list of ingredients."""

import ast
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import orjson

from dishstream.events.normalisation.spelling import normalise_heading, parse_spellings
from dishstream.events.serialization.duplicate_keys import mark_duplicate_keys
from dishstream.events.serialization.json import dump_json, load_json

# Missing-value markers that spreadsheets and data frames write.
MISSING_VALUES = frozenset(
    spelling
    for word in ("", "-", "--", "–", "—", "?", "n/a", "na", "NaN", "null", "#n/a", "<na>", r"\N", "unknown")
    for spelling in (word, word.lower(), word.upper(), word.title())
)

# A comma between digits is a decimal mark: "1,5 kg".
_SEPARATOR = re.compile(r"([,;|\n\r•，、；،](?!(?<=\d,)\d))")
# Matches text that needs the full parser: a separator other than a comma, a decimal comma, or any bracket
# except parentheses that contain no comma, quote or parenthesis.
_COMPLEX_SYNTAX = re.compile(r"""[;|\n\r•，、；،\[{（(,](?:(?<=,)\d|(?<=\()(?![^,'"()]*+\))|(?<![,(]))""")
_BRACKET = re.compile(r"[(\[{（)\]}）]")
_QUOTED_STRING = re.compile(r"""u?('(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+")""")
# A list of strings in the print format of Python, NumPy, R or PostgreSQL.
_QUOTED_LIST = re.compile(rf"c?[(\[{{]\s*+(?:{_QUOTED_STRING.pattern}[\s,]*+)++[)\]}}]")
MAX_DEPTH = 20
Cells = Sequence[Any]
# Keys that name an object, most specific first.
_NAME_KEYS = (
    "name", "ingredient", "text", "item", "food", "itemname", "ingredientname", "displayname", "product",
    "originaltext", "original", "rawtext", "raw", "display", "note", "title", "label", "value", "description",
)  # fmt: skip
_RANK_BY_NAME_KEY = {key: rank for rank, key in enumerate(_NAME_KEYS)}
# Keys of an ingredient object whose values are not food.
_AMOUNT_KEY = re.compile(
    r"(?:^(?:ref|reference|food|ingredient|label|group|unit|uu)?id|slug|url|image|units?|measures?|quantity"
    r"|qty|amount|createdat|updated?at)$"
)
_LANGUAGE_TAG = re.compile(
    "(?:en|de|fr|es|it|pt|nl|fi|sv|da|no|nb|pl|cs|hu|ro|el|tr|ru|uk|ar|he|hi|ta|th|vi|ja|ko|zh|ca|default)"
    r"(?:[-_][a-z]{2,4})?",
    re.IGNORECASE,
)
_URL_OR_TIME = re.compile(r"https?://\S*|\d{4}-\d\d-\d\d[\dT :.+Z-]*|[\da-f-]{24,36}")
_NUMBER_OR_PRICE = re.compile(r"(?:[A-Z]{3}|Rs)?[\W\d]*+(?:[A-Z]{3}|k?g|ml|kcal|mins?|p)?(?<![A-Z]{4})")
_CONTENTLESS_LINES = re.compile(r"(?:(?:https?://\S*+|[£$€₹]?[\d.,:TZ+ -]*+)(?:\n|\Z))*+")
_TRUE_FLAGS = parse_spellings("yes, y, true, 1, ja, oui, si, ✓, ✔, ☑, ✅, √")
_FALSE_FLAGS = parse_spellings("no, n, false, 0, nein, non")
# These may be a tick or a cross, so they are read only where "set" is the safe reading.
_AMBIGUOUS_FLAGS = parse_spellings("x, *, •, ●, ■, contains, present")


def format_cell(cell: Any) -> str:
    """Return a typed cell as its text-file representation. None and NaN become an empty string."""
    if isinstance(cell, str):
        return cell
    if cell is None:
        return ""
    if isinstance(cell, float):
        return "" if math.isnan(cell) else str(cell).removesuffix(".0")
    if isinstance(cell, bool | list | dict):
        return dump_json(cell).decode()
    return str(cell)


def parse_flag(text: str, is_warning_when_set: bool) -> bool | None:
    """Return the value of a yes/no cell, or None if it is unclear."""
    spelling = normalise_heading(text.removesuffix(".0"))
    if spelling in _TRUE_FLAGS or (is_warning_when_set and spelling in _AMBIGUOUS_FLAGS):
        return True
    return False if spelling in _FALSE_FLAGS else None


def is_contentless(text: str, ignore_numbers: bool = True) -> bool:
    """Whether `text` is a URL, a time or a hash or, with `ignore_numbers`, a number, price or boolean."""
    if ignore_numbers and text.isascii() and (text in ("true", "false") or text.replace(".", "").isdigit()):
        return True
    if ignore_numbers and _NUMBER_OR_PRICE.fullmatch(text) and any(map(str.isdigit, text)):
        return True
    return bool(_URL_OR_TIME.fullmatch(text))


def is_contentless_column(cells: Cells) -> bool:
    """Whether every cell is empty, a number, a time or a URL. It runs no Python code per cell."""
    types = set(map(type, cells))
    if types == {str}:
        return bool(_CONTENTLESS_LINES.fullmatch("\n".join(cells)))
    return types <= {int, float, bool, type(None)}


def parse_structure(text: str) -> Any:
    """Return the list or object that `text` spells in JSON or Python syntax, or else `text`."""
    literal = _parse_literal(text)
    return literal if isinstance(literal, list | dict) else text


def find_name_key(fields: dict[str, Any]) -> str | None:
    """Return the key of `fields` that holds the object's name, or None."""
    ranked = [
        (_RANK_BY_NAME_KEY[spelling], key)
        for key, value in fields.items()
        if value and (spelling := normalise_heading(str(key))) in _RANK_BY_NAME_KEY
    ]
    return min(ranked)[1] if ranked else None


def split_translations(value: Any) -> tuple[str, list[str]]:
    """Return the English (or first) text of a translated value, and its other texts. Otherwise `("", [])`.

    The value maps language tags to texts, or lists objects with a language and a text, and may be wrapped.
    """
    if isinstance(value, dict) and isinstance(value.get("translations"), dict | list):
        value = value["translations"]
    if isinstance(value, list) and all(isinstance(item, dict) and len(item) == 2 for item in value):
        pairs = [
            sorted(map(str, item.values()), key=lambda text: not _LANGUAGE_TAG.fullmatch(text))
            for item in value
        ]
        value = {pair[0]: pair[1] for pair in pairs}
    if not isinstance(value, dict) or not all(
        _LANGUAGE_TAG.fullmatch(str(key)) and isinstance(text, str | None) for key, text in value.items()
    ):
        return "", []
    keys = sorted(value, key=lambda key: not key.lower().startswith("en"))
    first, *others = list(dict.fromkeys(value[key] for key in keys if value[key])) or [""]
    return first, others


def iter_texts(value: Any, depth: int = 0) -> Iterator[str]:
    """Yield the strings in a JSON value that may hold words, without its keys."""
    if isinstance(value, str) or depth > MAX_DEPTH:
        if (text := format_cell(value).strip()) and not is_contentless(text):
            yield text
    elif isinstance(value, list | tuple | dict):
        for child in value.values() if isinstance(value, dict) else value:
            yield from iter_texts(child, depth + 1)


def parse_ingredients(text: str, remainder: list[tuple[str, Any]] | None = None) -> list[str]:
    """Parse a JSON list, a Python list or delimited text into ingredients, preserving every word.

    The other (key, value) pairs of ingredient objects, such as notes, are appended to `remainder`.
    """
    text = text.strip()
    if text in MISSING_VALUES:
        return []
    if not _COMPLEX_SYNTAX.search(text):
        return _strip_items(text.split(","))
    if text.startswith(("[", "{", "(", "c(")):
        if (literal := _parse_literal(text)) is not None:
            return list(flatten_ingredients(literal, [] if remainder is None else remainder))
        if text[0] in "[{" and text[-1] in "]}" and len(split_top_level(text)) == 1:
            return split_top_level(text[1:-1])
    return split_top_level(text)


def _parse_literal(text: str) -> Any:
    """Return the value of a JSON or Python literal, or None if `text` is neither."""
    with suppress(orjson.JSONDecodeError):
        value = load_json(encoded := text.encode(errors="replace"))
        # An object with a duplicate key is read as text, so that no value is dropped.
        return value if mark_duplicate_keys(encoded, value) is value else None
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        # `literal_eval` alone would concatenate NumPy's ['lamb' 'rice'] into one string.
        if _QUOTED_LIST.fullmatch(text):
            return [
                ast.literal_eval(item) if "\\" in item else item[1:-1]
                for item in _QUOTED_STRING.findall(text)
            ]
        if text.startswith(("[{", "[[", "{")):
            tree = ast.parse(text, mode="eval")
            key_lists: list[Any] = [node.keys for node in ast.walk(tree) if isinstance(node, ast.Dict)]
            if all(len(set(map(ast.literal_eval, keys))) == len(keys) for keys in key_lists):
                return ast.literal_eval(tree)
    return None


def flatten_ingredients(value: Any, remainder: list[tuple[str, Any]], depth: int = 0) -> Iterator[str]:
    """Yield the ingredients in a JSON value, and append its other (key, value) pairs to `remainder`."""
    if isinstance(value, str) or depth > MAX_DEPTH:
        if text := format_cell(value).strip():
            yield text
    elif isinstance(value, list | tuple | set):
        for item in value:
            yield from flatten_ingredients(item, remainder, depth + 1)
    elif isinstance(value, dict):
        name, other_names = split_translations(value)
        if name:
            remainder += [("translation", text) for text in other_names]
            yield name
            return
        # Either one ingredient with its amount and sub-ingredients, or a mapping from names to amounts or
        # groups.
        name_key = find_name_key(value)
        for key, child in value.items():
            spelling = normalise_heading(str(key))
            if key != name_key and (child in (None, "") or _AMOUNT_KEY.search(spelling)):
                if name_key is None and len(spelling) > 2 and not any(map(_AMOUNT_KEY.fullmatch, value)):
                    yield f"{key} {format_cell(child)}".strip()
            elif key != name_key and name_key and re.search("allerg|contain|trace|tag|label|diet", spelling):
                remainder.append((key, child))
            elif key == name_key or isinstance(child, list | dict):
                yield from flatten_ingredients(child, remainder, depth + 1)
            elif name_key is None:
                yield f"{key} {format_cell(child)}".strip()
            elif child is True or isinstance(child, str):
                remainder.append((key, child))


def split_top_level(text: str) -> list[str]:
    """Split `text` at the separators that are outside brackets."""
    parts = _SEPARATOR.split(text)
    items: list[str] = []
    start = depth = 0
    for index in range(0, len(parts), 2):
        for bracket in _BRACKET.findall(parts[index]):
            depth = depth + 1 if bracket in "([{（" else max(0, depth - 1)
        if not depth:
            items.append("".join(parts[start : index + 1]))
            start = index + 2
    items += parts[start::2]  # the items after an unclosed bracket
    return _strip_items(items)


def _strip_items(items: list[str]) -> list[str]:
    return list(filter(None, map(str.strip, items)))

"""Reads the cells that need more than a copy: declarations, tags, options, sections and unread fields.

Each cell is interpreted alone, so a record gives the same dish in any batch and through any interface.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from dishstream import limits
from dishstream.events.labels import normalise_labels
from dishstream.events.normalisation import headings
from dishstream.events.normalisation.cells import (
    MAX_DEPTH,
    MISSING_VALUES,
    find_name_key,
    format_cell,
    is_contentless,
    iter_texts,
    parse_flag,
    parse_ingredients,
    parse_structure,
    split_top_level,
    split_translations,
)
from dishstream.events.normalisation.declarations import parse_declarations
from dishstream.events.normalisation.headings import Role
from dishstream.events.normalisation.resolution import is_warning
from dishstream.events.normalisation.spelling import normalise_heading
from dishstream.events.normalisation.times import parse_time
from dishstream.events.normalisation.vocabulary import NON_VEG_STATEMENT, UNSPECIFIED_NUT

# (field, value) pairs. Beside the fields of a dish, "tags" holds dietary tags, "variation" holds the text
# that distinguishes rows with one name, "labels" holds (label, value) pairs, and "invalid_time" holds an
# `updated_at` that was not parsed.
Details = Iterator[tuple[str, Any]]

_PRICE = re.compile(
    r"[(\s:@-]*(?:\+ ?)?(?:[£$€₹¥]|\bRs\.? ?)\s?\d[\d.,]*\)?|[(\s]*\+ ?\d[\d.,]*(?: ?[€p])?\)?(?!\w)"
    r"|\s\d+[.,]\d\d(?: ?€)?(?!\s?\w)"
)
_OPTION_PREFIX = re.compile(r"^(?:\+\s*|(?:add|add-ons?|extras?):\s*)", re.IGNORECASE)
_MODIFIER_SET_PREFIX = re.compile(r"^modifier.?set\W*", re.IGNORECASE)
# Normalised keys that configure a group of options, and are not options themselves.
_OPTION_SETTING = re.compile(
    "type|(is)?(required|mandatory|default)|(min|max)(imum)?(permitted|allowed|selections?|choices)?"
)
_OPTION_SEPARATOR = re.compile(r"/(?<!\d/)(?![^()]{0,100}\))| or (?![^()]{0,100}\))")
_NOTE_KEY = re.compile("note|comment|prep|descr|original|display|remark", re.IGNORECASE)
_SCHEMA_PREFIX = re.compile(r"https?://schema\.org/")
_OBJECT_TYPE = re.compile(r"\d+|(?:menu_?)?item|product|recipe|dish", re.IGNORECASE)
_TYPE_MARK = re.compile(r"vegan|vegetarian|eggs?", re.IGNORECASE)


def read_cell(role: Role, heading: str, cell: Any, depth: int = 0) -> Details:
    """Yield the details in `cell`, which is text or a JSON value under `heading`."""
    if isinstance(cell, str):
        cell = cell.strip()
        if cell in MISSING_VALUES:
            return
        if role not in (Role.UNREAD, Role.METADATA) and cell[0] in "[{":
            cell = parse_structure(cell)
    if cell is None or cell != cell or role is Role.IGNORE:
        return
    if depth > MAX_DEPTH:
        yield "unread", f"{heading}: {format_cell(cell)}"
    elif role is Role.UPDATED_AT:
        yield from _read_update_time(heading, cell)
    elif role is Role.INGREDIENTS:
        remainder: list[tuple[str, Any]] = []
        yield from (("ingredients", name) for name in parse_ingredients(format_cell(cell), remainder))
        for key, value in remainder:
            yield from read_ingredient_field(key, value)
    elif role is Role.OPTIONS or (role is Role.VARIATION and isinstance(cell, list | dict)):
        yield from _read_options(heading, cell, is_required=role is Role.VARIATION)
    elif isinstance(cell, list | tuple):
        for item in cell:
            yield from read_cell(role, heading, item, depth + 1)
    elif isinstance(cell, dict):
        yield from _read_object(role, heading, cell, depth)
    else:
        yield from _read_scalar(role, heading, cell)


def read_invalid_label(label: str, text: str) -> list[tuple[str, Any]]:
    """Interpret `text`, an invalid value of the built-in `label`. Returns nothing if it is unclear."""
    if label == "type":
        is_tag_list = all(item.is_resolved for item in parse_declarations(text, is_tag=True))
        return [("tags", text)] if is_tag_list else []
    flag = headings.match_flag(label)
    return [detail for detail in _read_flag(flag, label, text) if detail[0] != "unread"] if flag else []


def read_ingredient_field(key: str, value: Any) -> Details:
    """Read an ingredient's note or declaration. Its claims, such as `"vegan": true`, are not the dish's."""
    role = headings.match_role(key)
    if role in (Role.ALLERGENS, Role.MAY_CONTAIN):
        yield from read_cell(role, key, value)
    elif role is Role.FLAG:
        for field, detail in read_cell(role, key, value):
            if field != "tags" and (field != "labels" or is_warning(*detail)):
                yield field, detail
    elif _NOTE_KEY.search(key):
        yield from (("ingredients", text) for text in iter_texts(value))
    else:
        yield from read_cell(Role.UNREAD if value is True else Role.METADATA, key, value)


def _read_scalar(role: Role, heading: str, cell: Any) -> Details:
    text = format_cell(cell)
    match role:
        case Role.ALLERGENS | Role.MAY_CONTAIN | Role.TAGS if cell is False:
            pass
        case Role.ALLERGENS | Role.MAY_CONTAIN | Role.DESCRIPTION | Role.PROVISIONAL_MARKS:
            yield role.value, text
        case Role.EVENT_UNREAD:
            yield "unread", text
        case Role.FREE_FROM:
            yield "unread", f"{heading}: {text}"
        case Role.TAGS | Role.DIET | Role.CATEGORY:
            yield from _read_classification(role, _SCHEMA_PREFIX.sub("", text))
        case Role.SECTION:
            yield "section", text
        case Role.FLAG if flag := headings.match_flag(heading):
            yield from _read_flag(flag, heading, text)
        case Role.MARK if (is_set := parse_flag(text, is_warning_when_set=False)) is not None:
            if is_set:
                yield "tags", heading
        # An "x" may be a tick or a cross, so it never supports a claim, but it may be a warning.
        case Role.MARK if parse_flag(text, is_warning_when_set=True) and not _is_claim_mark(heading):
            yield "tags" if normalise_heading(heading) == "nv" else "may_contain", heading
        case Role.SIZE if parse_flag(text, is_warning_when_set=False) is not False:
            yield "options", heading
            yield from _read_scalar(Role.METADATA, heading, cell)
        case Role.OPTION_FLAG if (is_set := parse_flag(text, is_warning_when_set=True)) is not None:
            if is_set:
                yield "options", _MODIFIER_SET_PREFIX.sub("", heading)
        case Role.VARIATION if len(_split_options(text)) > 1:
            yield from _read_options(heading, text, is_required=True)
        case Role.VARIATION:
            yield "description", text
            yield "variation", text
        case _ if not is_contentless(text, ignore_numbers=role is Role.METADATA):
            yield "unread", f"{heading}: {text}"


def _is_claim_mark(heading: str) -> bool:
    return any(item.statement not in ("", NON_VEG_STATEMENT) for item in parse_declarations(heading, True))


def _read_update_time(heading: str, cell: Any) -> Details:
    """Read a time, which may be wrapped as in `{"$date": ...}`. A flag such as `Modified: yes` is not one."""
    if isinstance(cell, dict | list | tuple) and len(cell) <= 1:
        [cell] = (cell.values() if isinstance(cell, dict) else cell) or [None]
    if not (text := format_cell(cell).strip()):
        return
    if (time := parse_time(text)) is not None:
        yield "updated_at", time
        return
    if not is_contentless(text):
        yield "unread", f"{heading}: {text}"
    if parse_flag(text, is_warning_when_set=True) is None:
        yield "invalid_time", text


def _read_classification(role: Role, text: str) -> Details:
    """Read a cell that may be a `type` value. Otherwise it is a section or a list of tags, by `role`."""
    with suppress(ValueError):
        yield "labels", ("type", normalise_labels({"type": text})["type"])
        # In a column of tags, "Vegan" or "Egg" is the publisher's mark on the dish as well as a label.
        if role is not Role.TAGS or not _TYPE_MARK.fullmatch(text):
            return
    if role is not Role.CATEGORY or (text.isalpha() and len(text) < 3):
        yield "tags", text
    elif not _OBJECT_TYPE.fullmatch(text) and parse_flag(text, is_warning_when_set=False) is None:
        yield "section", text


def _read_flag(flag: headings.Flag, heading: str, text: str) -> Details:
    is_set = parse_flag(text, flag.is_warning_when_set)
    if is_set is None and flag.is_warning_when_set and flag.label != "type":
        # An allergen's column may name the source, as in "Wheat" under Gluten, or mark traces.
        items = parse_declarations(text)
        is_source = all(item.allergen and not item.is_trace for item in items)
        is_trace = all(item.is_trace for item in items) or text.upper() in ("M", "MC", "MAY")
        if not is_source and not is_trace:
            yield "unread", f"{heading}: {text}"
            return
        field = "allergens" if is_source and not flag.is_trace else "may_contain"
        yield from ((field, name) for name in (flag.label, *(item.allergen for item in items)) if name)
    elif is_set is None:
        yield "unread", f"{heading} ({flag.label.replace('type', 'veg')}): {text}"
    elif flag.is_trace:
        if is_set:
            yield "may_contain", flag.label
    else:
        label, value = flag.get_label(is_set)
        yield "labels", (label, value)
        if flag.label == UNSPECIFIED_NUT and value:
            yield "allergens", flag.label
        elif flag.is_inverted and is_set and label != "type":
            yield "tags", f"{flag.label} free"


def _read_object(role: Role, heading: str, fields: dict[str, Any], depth: int) -> Details:
    """Read a named object, such as `{"name": "Milk"}`, or a mapping whose keys are headings themselves."""
    name, other_names = split_translations(fields)
    if name:
        yield from read_cell(role, heading, name, depth + 1)
        yield from (("unread", f"{heading}: {text}") for text in other_names)
        return
    is_list_role = role in (Role.ALLERGENS, Role.MAY_CONTAIN, Role.TAGS, Role.DIET)
    name_key = find_name_key(fields) if role not in (Role.UNREAD, Role.METADATA) else None
    if name_key is None and is_list_role:
        name_key = next((key for key in ("code", "id") if fields.get(key)), None)
    if name_key and is_list_role:
        qualifiers = [value for key, value in fields.items() if key != name_key]
        # A qualifier such as `"present": false` or `"level": "trace"` makes the item less than certain.
        if any(
            value is False or re.search("trace|may|free|absent", str(value), re.I) for value in qualifiers
        ):
            if role in (Role.ALLERGENS, Role.MAY_CONTAIN):
                yield from read_cell(Role.MAY_CONTAIN, heading, fields[name_key], depth + 1)
            else:
                yield from read_cell(Role.UNREAD, heading, fields[name_key], depth + 1)
            return
    for key, value in fields.items():
        key = str(key)
        if key == name_key:
            yield from read_cell(role, heading, value, depth + 1)
        elif name_key:
            yield from read_cell(Role.METADATA, heading, value, depth + 1)
        elif (
            is_list_role
            and isinstance(value, int)
            and (role is Role.MAY_CONTAIN or not headings.match_flag(key))
        ):
            yield from read_cell(role, heading, key if value else None, depth + 1)
        else:
            child_role = headings.match_nested_role(role, heading, key)
            # The key of a flag is its content, as in {"pork": true}.
            child_heading = heading if child_role is role and not isinstance(value, int) else key
            if child_role is Role.METADATA and value and headings.names_food(key):
                child_role = Role.UNREAD
            if child_role is Role.UNREAD and child_heading != key:
                # The key may be the food, as in {"bacon": "crispy"}.
                child_heading = f"{heading} {key}"
            yield from read_cell(child_role, child_heading, value, depth + 1)


def _split_options(text: str) -> list[str]:
    items = split_top_level(_PRICE.sub(lambda price: ", " if "+" in price[0] else "", text))
    names = (_OPTION_PREFIX.sub("", name.strip()) for item in items for name in _OPTION_SEPARATOR.split(item))
    return [name for name in names if any(map(str.isalnum, name))]


def _read_options(heading: str, cell: Any, is_required: bool) -> Details:
    """With `is_required`, each serving has one of the options, so their words also withhold its claims."""
    names = _split_options(cell) if isinstance(cell, str) else list(_iter_option_names(cell, 0))
    for name in names:
        if len(name) <= limits.MAX_NAME_CHARS:
            yield "options", name
        is_size = normalise_heading(name) in headings.SIZE_SPELLINGS
        if (is_required and not is_size) or len(name) > limits.MAX_NAME_CHARS:
            yield "unread", f"{heading}: {name}"
    if not is_required:
        for group in cell if isinstance(cell, list) else [cell]:
            if isinstance(group, dict) and _is_required_group(group):
                yield from (("unread", f"{heading}: {name}") for name in _iter_option_names(group, 0))


def _is_required_group(group: dict[str, Any], depth: int = 0) -> bool:
    return any(
        _is_required_group(value, depth + 1)
        if isinstance(value, dict) and depth < MAX_DEPTH
        else isinstance(value, int)
        and value > 0
        and re.match("(is_?)?(required|mandatory)|min", str(key), re.I)
        for key, value in group.items()
    )


def _iter_option_names(value: Any, depth: int) -> Iterator[str]:
    """Yield the leaves of a tree of option groups, each followed by its own description and ingredients."""
    if isinstance(value, list | tuple) and depth <= MAX_DEPTH:
        for item in value:
            yield from _iter_option_names(item, depth + 1)
    elif isinstance(value, dict) and depth <= MAX_DEPTH:
        name_key = find_name_key(value)
        children = {
            key: child
            for key, child in value.items()
            if key != name_key and isinstance(child, list | dict) and headings.may_contain_options(str(key))
        }
        names = [name for child in children.values() for name in _iter_option_names(child, depth + 1)]
        if name_key is None and not children:  # a mapping from names to prices
            yield from (
                key
                for key in map(str, value)
                if not (headings.is_metadata(key) or _OPTION_SETTING.fullmatch(normalise_heading(key)))
            )
        elif name_key is None or any(isinstance(child, list) and child for child in children.values()):
            yield from names
        else:
            texts = [
                text
                for key, child in value.items()
                if key != name_key and not headings.is_metadata(str(key))
                for text in iter_texts(child)
            ]
            name, other_names = split_translations(value[name_key])
            name_texts = [name, *other_names] if name else iter_texts(value[name_key])
            yield ", ".join([*name_texts, *texts]) or format_cell(value[name_key])
    elif not isinstance(value, bool) and (text := format_cell(value).strip()):
        yield text

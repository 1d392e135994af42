"""Finds the dishes in a nested JSON export by its structure, and flattens each to one record."""

import re
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from dishstream.events.normalisation import headings
from dishstream.events.normalisation.cells import parse_flag
from dishstream.events.normalisation.headings import Role
from dishstream.events.normalisation.spelling import normalise_heading
from dishstream.files.readers.json_objects import Record, get_field, get_name, merge_fields
from dishstream.files.readers.references import ReferenceResolver

_MAX_DEPTH = 40
# Normalised keys, by what they hold: dishes, groups of dishes, neither, or whatever their parent holds.
DISH_LIST_KEY = re.compile(
    "(menu|has|hasmenu|food)?(dish(es)?|items?|itemcards|meals?|recipes?|products?|foods?|gerichte|speisen)"
    "(list)?|records|rows|results|entries|children|photos"
)
_GROUP_KEY = re.compile(
    "(sub|menu|has|hasmenu)?(categor(y|ies)|sections?|menus?|groups?|days?|weeks?|lines?|stations?|courses?|"
    "periods?|counters?)(data|list)?"
)
_EXCLUDED_KEY = re.compile(
    "(restaurant|store|vendor|merchant|canteen|brand|author|user|location|cuisine|review|tool|legend|meta|"
    "offer|schedule|error|address|step|instruction|direction|nutri|tax|discount|keyword).*"
)
_WRAPPER_KEY = re.compile(
    "info|cards|node|edges|objects|result|response|payload|graph|page|order|content|body|.*(data|map|card|props)"
)
# In a week plan, these keys hold dishes or their names.
_COURSE_KEY = re.compile(
    "(mon|tues|wednes|thurs|fri|satur|sun)day|breakfast|lunch|dinner|supper|[0-9]{8}|"
    "(main|starter|dessert|soup|side|vegetarian|vegan|veggie|meat|fish)s?(course|dish|option|main)?"
)
_PRICE_KEY = re.compile("(default|base|unit)?prices?(info|money)?|offers")
_DECLARATION_ROLES = (Role.ALLERGENS, Role.MAY_CONTAIN, Role.TAGS)


class _Context(NamedTuple):
    depth: int = 0
    sections: tuple[str, ...] = ()
    # Fields of enclosing groups that apply to their dishes, such as a section's allergens.
    inherited: tuple[tuple[str, Any], ...] = ()
    # Whether a named object here is a dish even if it has no price or ingredients.
    expects_dish: bool = True
    # Whether an object here is something else, such as a restaurant. It may still contain dishes.
    is_excluded: bool = False


def find_dish_records(document: Any, name_keys: Collection[str] = ()) -> list[Any]:
    """Return the records in `document`, or `[document]` if it is one record or is not recognised.

    A document that has `item_name` or one of the normalised `name_keys` is one record.
    """
    if isinstance(document, dict):
        if "item_name" in document or {list, dict}.isdisjoint(map(type, document.values())):
            return [document]
        if any(normalise_heading(key) in name_keys for key in document):
            return [document]
    records = list(_find_records(document, _Context()))
    if records == [document]:
        return [document]
    if not isinstance(document, dict):
        return records or [document]
    return ReferenceResolver(document).resolve_records(records) or [document] * (
        not _is_empty_group(document)
    )


def find_legend(document: Any) -> dict[str, str]:
    """Return the codes that `document` defines, under a key such as `legend` or `allergens`."""
    legend: dict[str, str] = {}
    for key, value in document.items() if isinstance(document, dict) else ():
        if not re.fullmatch(
            "legende?|key|(allergen|additive|tag|label)(s|e|codes|legend)", normalise_heading(key)
        ):
            continue
        if isinstance(value, dict):
            legend |= {code: text for code, text in value.items() if isinstance(text, str)}
        for entry in value if isinstance(value, list) else ():
            if isinstance(entry, dict) and (code := entry.get("code", entry.get("id"))) and get_name(entry):
                legend[str(code)] = get_name(entry)
    return legend


def _find_records(node: Any, context: _Context) -> Iterator[Record]:
    if context.depth > _MAX_DEPTH:
        return
    if isinstance(node, list):
        for item in node:
            yield from _find_records(item, context._replace(depth=context.depth + 1))
    elif isinstance(node, dict):
        is_candidate = bool(get_name(node)) and not context.is_excluded
        keys = [key for key, value in node.items() if value not in (None, "", [], {})]
        is_recipe = is_candidate and any(get_field(key) == "ingredients" for key in keys)
        is_priced = is_candidate and any(_PRICE_KEY.fullmatch(normalise_heading(key)) for key in keys)
        records = [] if is_recipe else list(_find_child_records(node, context, is_priced))
        if records:
            yield from records
        elif is_recipe or is_priced or (is_candidate and context.expects_dish and not _is_empty_group(node)):
            yield _build_record(node, context)


def _find_child_records(node: Record, context: _Context, is_priced: bool) -> Iterator[Record]:
    """Yield the dishes inside `node`. If there are any, `node` is a group or a wrapper and not a dish."""
    is_named, group_context = bool(get_name(node)), _enter_group(node, context)
    for key, value in node.items():
        spelling = normalise_heading(key)
        if is_priced and spelling not in (
            "dishes",
            "meals",
        ):  # the items of a priced combination are its parts
            continue
        if _is_detail_key(key) or (is_named and _COURSE_KEY.fullmatch(spelling) and not _has_objects(value)):
            continue
        child_context = _enter_key(key, value, group_context, is_named)
        if names := _get_dish_names(spelling, value, is_named):
            yield from (_build_record({"name": name}, child_context) for name in names)
        elif (
            context.depth and child_context.expects_dish and not is_named and _is_only_named_child(node, key)
        ):
            # A wrapper's other fields, such as its id or allergens, belong to the one dish that it holds.
            records = list(_find_records(value, child_context))
            siblings = [
                item for item in node.items() if item[0] != key and item not in group_context.inherited
            ]
            yield from [merge_fields(records[0], siblings)] if len(records) == 1 else records
        else:
            yield from _find_records(value, child_context)


def _enter_group(node: Record, context: _Context) -> _Context:
    """Return the context of the dishes in `node`, with its heading, description and declarations."""
    has_groups = any(
        _GROUP_KEY.fullmatch(normalise_heading(key)) and not key.startswith("sub") and _has_objects(value)
        for key, value in node.items()
    )
    # The name of a whole menu, or of a restaurant, is not a heading.
    is_heading = not context.is_excluded and (context.depth > 0 or not has_groups)
    section_names = (
        text
        for key, text in node.items()
        if isinstance(text, str) and headings.is_section(key) and normalise_heading(key) != "type"
    )
    heading = (get_name(node) or next(section_names, "")) if is_heading else ""
    shared = [
        (key if headings.match_role(key) in _DECLARATION_ROLES else "section note", value)
        for key, value in node.items()
        if value and is_heading and (context.depth or heading)
        if headings.match_role(key) in _DECLARATION_ROLES
        or normalise_heading(key) in ("description", "notes")
    ]
    return context._replace(
        depth=context.depth + 1,
        sections=(*context.sections, heading) if heading else context.sections,
        inherited=(*context.inherited, *shared),
    )


def _enter_key(key: str, value: Any, context: _Context, is_parent_named: bool) -> _Context:
    spelling = normalise_heading(key)
    if DISH_LIST_KEY.fullmatch(spelling) or (spelling == "menu" and isinstance(value, list)):
        return context._replace(expects_dish=True, is_excluded=False)
    if _GROUP_KEY.fullmatch(spelling) or _EXCLUDED_KEY.fullmatch(spelling):
        return context._replace(expects_dish=False, is_excluded=not _GROUP_KEY.fullmatch(spelling))
    if _WRAPPER_KEY.fullmatch(spelling):
        return context._replace(expects_dish=context.expects_dish and not is_parent_named)
    # Any other key is a heading, such as "Monday" or "Chicken".
    is_day = spelling.endswith("day") or spelling.isdigit()
    return context._replace(
        sections=context.sections if spelling.isdigit() else (*context.sections, key.replace("_", " ")),
        expects_dish=is_day or (not is_parent_named and (context.expects_dish or isinstance(value, list))),
        is_excluded=False,
    )


def _is_detail_key(key: str) -> bool:
    """Whether the value under `key` describes a dish, and so contains no other dishes."""
    return (
        get_field(key) in ("ingredients", "image")
        or headings.match_role(key) in (*_DECLARATION_ROLES, Role.FREE_FROM, Role.OPTIONS, Role.VARIATION)
        or normalise_heading(key).startswith(("modifier", "price", "related", "similar", "image"))
    )


def _get_dish_names(spelling: str, value: Any, is_parent_named: bool) -> list[str]:
    """Return the names in `value` if it is a day's or a course's dishes, written as plain strings."""
    is_course = bool(_COURSE_KEY.fullmatch(spelling))
    if not (
        is_course or spelling in ("dishes", "meals", "menu") or (spelling == "items" and not is_parent_named)
    ):
        return []
    texts = value if isinstance(value, list) else [value] * is_course
    if not all(isinstance(text, str) and not re.fullmatch(r"[\w-]*\d[\w-]*|\w", text) for text in texts):
        return []  # objects or ids
    return [text for text in texts if text.strip() and parse_flag(text, is_warning_when_set=True) is None]


def _is_only_named_child(node: Record, key: str) -> bool:
    named_keys = [
        name
        for name, child in node.items()
        if isinstance(child, dict) and get_name(child)
        if not (
            _GROUP_KEY.fullmatch(spelling := normalise_heading(name)) or _EXCLUDED_KEY.fullmatch(spelling)
        )
    ]
    return named_keys == [key] and not any(_COURSE_KEY.fullmatch(normalise_heading(name)) for name in node)


def _has_objects(value: Any) -> bool:
    return isinstance(value, dict) or (
        isinstance(value, list) and any(isinstance(item, dict) for item in value)
    )


def _is_empty_group(node: Record) -> bool:
    return any(
        value == [] and re.fullmatch("dishes|items|meals|products", key) for key, value in node.items()
    )


def _build_record(node: Record, context: _Context) -> Record:
    sections = [("section", list(context.sections))] if context.sections else []
    return merge_fields(node, [*sections, *context.inherited])

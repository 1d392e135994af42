"""Follows the ids by which categories list their dishes, and dishes list their categories or options."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from dishstream.events.normalisation.spelling import normalise_heading
from dishstream.files.readers.json_objects import Record, get_name, merge_fields

_MAX_DEPTH = 4
_CATEGORY_KEY = re.compile("(menu)?(categor|section)")
_OPTION_KEY = re.compile("modifier|addon|option")
_REFERENCE_KEY = re.compile(".*(id|ref)s?")


class ReferenceResolver:
    def __init__(self, document: Record) -> None:
        self._categories: dict[str, Record] = {}
        self._option_groups: dict[str, Record] = {}
        self._index_groups(document, 0)

    def resolve_records(self, records: list[Record]) -> list[Record]:
        """Add a section and options to each record. An item that is only an option is not returned."""
        records_by_id = {str(record["id"]): record for record in records if "id" in record}
        sections_by_id = defaultdict(list)
        for category in self._categories.values():
            for id_ in _iter_member_ids(category):
                sections_by_id[id_].append(get_name(category))
        resolved = []
        option_ids: set[Any] = set()
        for record in records:
            categories = _find_referenced(record, _CATEGORY_KEY, self._categories)
            sections = [*sections_by_id.get(str(record.get("id")), ()), *map(get_name, categories)]
            options = []
            for group in _find_referenced(record, _OPTION_KEY, self._option_groups):
                members = {id_: records_by_id[id_] for id_ in _iter_member_ids(group) if id_ in records_by_id}
                option_ids.update(members)
                items = [
                    {"name": get_name(item), "description": item.get("description")}
                    for item in members.values()
                ]
                options.append(group | {"options": items} if items else group)
            fields = [("section", sections), ("options", options)]
            resolved.append(merge_fields(record, (field for field in fields if field[1])))
        option_only_ids = option_ids - sections_by_id.keys() if sections_by_id else set()
        return [record for record in resolved if str(record.get("id")) not in option_only_ids]

    def _index_groups(self, node: Any, depth: int) -> None:
        """A group is a member of a list such as `categories`, or a `category_data` object beside an id."""
        for item in node if isinstance(node, list) else ():
            self._index_groups(item, depth + 1)
        for key, value in node.items() if isinstance(node, dict) and depth < _MAX_DEPTH else ():
            spelling = normalise_heading(key)
            if not (_OPTION_KEY.match(spelling) or _CATEGORY_KEY.match(spelling)):
                if isinstance(value, list | dict) and not (depth and get_name(node) and "id" in node):
                    self._index_groups(value, depth + 1)
                continue
            groups = self._option_groups if _OPTION_KEY.match(spelling) else self._categories
            for group in value if isinstance(value, list) else [value]:
                if isinstance(group, dict) and get_name(group):
                    default_id = node.get("id") if group is value else None
                    groups[str(group.get("id") or default_id or f"{key}/{len(groups)}")] = group


def _find_referenced(record: Record, key_pattern: re.Pattern[str], groups: dict[str, Record]) -> list[Record]:
    values = [value for key, value in record.items() if key_pattern.match(normalise_heading(key))]
    return [groups[id_] for id_ in _iter_ids(values) if id_ in groups]


def _iter_ids(value: Any, depth: int = 0) -> Iterator[str]:
    if isinstance(value, str | int):
        yield str(value)
    elif depth < _MAX_DEPTH and isinstance(value, list):
        for item in value:
            yield from _iter_ids(item, depth + 1)
    elif depth < _MAX_DEPTH and isinstance(value, dict) and not get_name(value):
        for key, child in value.items():
            if _REFERENCE_KEY.fullmatch(normalise_heading(key)):
                yield from _iter_ids(child, depth + 1)


def _iter_member_ids(group: Record) -> Iterator[str]:
    """Yield the ids of the items that `group` lists, but not those of its menus or subgroups."""
    for key, value in group.items():
        if isinstance(value, list) and re.search("item|entit|product|dish|option|meal", key, re.IGNORECASE):
            yield from _iter_ids(value)

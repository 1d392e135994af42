"""Column-wise conversion of table rows to dishes or photos."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import repeat
from operator import itemgetter
from typing import Any

from pydantic import TypeAdapter, ValidationError

from dishstream.errors import RecordRejectedError
from dishstream.events.inputs import Dish, Photo, derive_id
from dishstream.events.labels import BUILT_IN_LABELS, NON_VEG
from dishstream.events.normalisation.cells import (
    MISSING_VALUES,
    Cells,
    format_cell,
    is_contentless_column,
    iter_texts,
    parse_ingredients,
    parse_structure,
    split_translations,
)
from dishstream.events.normalisation.column_mapping import ColumnMapping
from dishstream.events.normalisation.column_values import is_valid_label
from dishstream.events.normalisation.details import read_cell, read_ingredient_field, read_invalid_label
from dishstream.events.normalisation.drafts import Draft, apply_draft
from dishstream.events.normalisation.headings import Role
from dishstream.events.normalisation.legends import Legend
from dishstream.events.normalisation.options import NO_NAME, MappingOptions
from dishstream.events.normalisation.resolution import resolve_dish, resolve_dishes
from dishstream.events.serialization.json import DISH_PARSER, PHOTO_PARSER

ParseResult = Dish | Photo | RecordRejectedError
# Drafts by row index. A missing item is created on access.
Drafts = defaultdict[int, Draft]

_MAX_TRACKED_CONTEXTS = 20_000
_DISH_LIST_ADAPTER, _PHOTO_LIST_ADAPTER = TypeAdapter(list[Dish]), TypeAdapter(list[Photo])
_FLOAT_FLAGS = {"0.0": "0", "1.0": "1"}  # data frames store a 0/1 column with missing values as floats


def make_row_error(reason: str) -> RecordRejectedError:
    return RecordRejectedError("invalid_record", reason)


class RowParser:
    """Parses rows with a column mapping.

    With `typed`, cells may be numbers, lists or None, as in a workbook, Parquet or JSON. For a file,
    `contexts` records the section and variation of each derived id, so that a later row with the same text
    gets its own id.
    """

    def __init__(
        self,
        mapping: ColumnMapping,
        options: MappingOptions,
        *,
        typed: bool,
        contexts: dict[str, str] | None = None,
    ) -> None:
        self._mapping, self._options, self._typed, self._contexts = mapping, options, typed, contexts
        self._is_photo = "item_name" not in mapping.fields

    def parse_rows(
        self, rows: Sequence[Cells], legend: Legend | None = None, layout: dict[int, Draft] | None = None
    ) -> Sequence[ParseResult]:
        """Return one event or error per row. `layout` holds details from other rows, by row index."""
        drafts: Drafts = defaultdict(list, layout or {})
        if self._is_photo:
            return self._validate_records(_build_records(self._extract_photo_fields(rows), len(rows)), drafts)
        records = _build_records(self._extract_dish_fields(rows, drafts), len(rows))
        results = self._validate_records(records, drafts)
        self._read_details(rows, drafts)
        self._assign_derived_ids(rows, records, results, drafts)
        self._apply_drafts(results, drafts, legend)
        return results

    def add_details(self, dishes: Sequence[Dish], rows: Sequence[Cells]) -> None:
        """Complete `dishes`, whose own fields are already validated, with the detail columns of `rows`."""
        drafts: Drafts = defaultdict(list)
        self._read_details(rows, drafts)
        self._apply_drafts(dishes, drafts, None)

    def _read_details(self, rows: Sequence[Cells], drafts: Drafts) -> None:
        for column, (heading, role) in self._mapping.details.items():
            cells = list(map(itemgetter(column), rows))
            if role is Role.METADATA and is_contentless_column(cells):
                continue
            details_by_text: dict[str, Draft] = {"": []}
            for index, cell in enumerate(cells):
                if not isinstance(cell, str):
                    details = list(read_cell(role, heading, cell))
                elif cell in details_by_text:
                    details = details_by_text[cell]
                else:
                    details = details_by_text[cell] = list(read_cell(role, heading, cell))
                if details:
                    drafts[index] += details

    def _apply_drafts(
        self, results: Sequence[ParseResult], drafts: Drafts, file_legend: Legend | None
    ) -> None:
        stored_legends = self._options.stored_legends
        legend = {**(file_legend or {}), **(self._options.legend or {})}
        tags_by_index = {
            index: tags
            for index, draft in drafts.items()
            if isinstance(dish := results[index], Dish) and (tags := apply_draft(dish, draft))
        }
        if not legend and not tags_by_index:
            resolve_dishes([dish for dish in results if isinstance(dish, Dish)], stored_legends)
            return
        for index, dish in enumerate(results):
            if isinstance(dish, Dish):
                merged_legend = {**stored_legends.get(dish.source, {}), **legend}
                resolve_dish(dish, merged_legend, tags_by_index.get(index, ()))

    def _assign_derived_ids(
        self,
        rows: Sequence[Cells],
        records: Sequence[dict[str, Any]],
        results: Sequence[ParseResult],
        drafts: Drafts,
    ) -> None:
        """Derive each missing id from the row's own text, so that it does not depend on how that is read."""
        columns = self._mapping.identity_indices
        if columns and (self._typed or columns != self._mapping.fields.get("description")):
            texts = map("\n".join, zip(*(self._extract_texts(rows, index) for index in columns), strict=True))
            for record, dish, text in zip(records, results, texts, strict=True):
                if isinstance(dish, Dish) and not record.get("id"):
                    dish.id = derive_id(dish.source, dish.item_name, text.strip(), *dish.ingredients)
        if self._contexts is None:
            return
        for index, draft in sorted(drafts.items()):
            if not records[index].get("id") and isinstance(dish := results[index], Dish):
                context = "\n".join([value for field, value in draft if field in ("section", "variation")])
                if len(self._contexts) < _MAX_TRACKED_CONTEXTS:
                    self._contexts.setdefault(dish.id, context)
                if self._contexts.get(dish.id, context) != context:
                    dish.id = derive_id(dish.id, context)

    def _validate_records(self, records: list[dict[str, Any]], drafts: Drafts) -> Sequence[ParseResult]:
        """Rows are validated individually only if the batch fails."""
        try:
            return (_PHOTO_LIST_ADAPTER if self._is_photo else _DISH_LIST_ADAPTER).validate_python(records)
        except ValidationError:
            return [self._validate_record(record, drafts[index]) for index, record in enumerate(records)]

    def _validate_record(self, record: dict[str, Any], draft: Draft) -> ParseResult:
        if not self._is_photo and "labels" in record:
            record["labels"] = self._filter_labels(record["labels"], draft)
        try:
            return (PHOTO_PARSER if self._is_photo else DISH_PARSER).validate(record)
        except RecordRejectedError as error:
            if self._contexts is None:
                return error.strip_traceback()
            if not format_cell(record["image" if self._is_photo else "item_name"]).strip():
                return make_row_error("the row has no image" if self._is_photo else "the dish has no name")
            return (
                make_row_error(f"{error} with --veg-is")
                if "0 and 1 are ambiguous" in str(error)
                else error.strip_traceback()
            )

    def _filter_labels(self, labels: dict[str, Any], draft: Draft) -> dict[str, Any]:
        """Move ticks, marks and traces from `labels` to `draft`.

        Any other invalid value stays, and rejects the row, if labels are needed. Otherwise it withholds the
        claim, because it may be a warning; an ambiguous 0 or 1 is dropped.
        """
        retained = {}
        for name, value in labels.items():
            label, text = name.strip().lower(), format_cell(value)
            if is_valid_label(name, value):
                retained[name] = value
            elif label in BUILT_IN_LABELS and (details := read_invalid_label(label, text)):
                draft += details
            elif self._options.needs_labels:
                retained[name] = value
            elif label in BUILT_IN_LABELS and text not in ("0", "1", *_FLOAT_FLAGS):
                draft += [("labels", (label, NON_VEG)) if label == "type" else ("unread", f"{label}: {text}")]
        return retained

    def _extract_dish_fields(self, rows: Sequence[Cells], drafts: Drafts) -> dict[str, Iterable[Any]]:
        field_indices = self._mapping.fields
        names: Iterable[Any] = map(itemgetter(field_indices["item_name"][0]), rows)
        if self._typed:
            names = [
                name if isinstance(name, str) else _convert_name_cell(name, drafts[index])
                for index, name in enumerate(names)
            ]
        fields = self._extract_common_fields(rows) | {"item_name": names}
        if self._options.are_corrections and "id" in fields:
            has_names = field_indices["item_name"] != field_indices["id"]
            fields["item_name"] = [
                name if not id_ or (has_names and name) else NO_NAME
                for name, id_ in zip(names, fields["id"], strict=True)
            ]
        if "description" in field_indices:
            texts = [self._extract_descriptions(rows, index) for index in field_indices["description"]]
            fields["description"] = texts[0] if len(texts) == 1 else map("\n".join, zip(*texts, strict=True))
        if "ingredients_complete" in field_indices:
            flags = self._extract_texts(rows, field_indices["ingredients_complete"][0])
            fields["ingredients_complete"] = [_FLOAT_FLAGS.get(flag, flag) or False for flag in flags]
        if "ingredients" in field_indices:
            fields["ingredients"] = ingredient_lists = self._extract_ingredients(rows, drafts)
            if self._options.ingredients_complete:
                fields.setdefault("ingredients_complete", map(bool, ingredient_lists))
        if self._mapping.labels or self._mapping.label_object_index is not None:
            fields["labels"] = self._extract_labels(rows, drafts)
        return fields

    def _extract_photo_fields(self, rows: Sequence[Cells]) -> dict[str, Iterable[Any]]:
        fields = self._extract_common_fields(rows)
        if self._options.needs_labels and "ingredients" in self._mapping.fields:
            ingredient_lists = self._extract_ingredients(rows, defaultdict(list))
            fields["labels"] = [{"ingredients": names} for names in ingredient_lists]
        elif self._options.needs_labels and self._mapping.label_object_index is not None:
            fields["labels"] = map(
                _parse_photo_labels, self._extract_texts(rows, self._mapping.label_object_index)
            )
        return fields

    def _extract_common_fields(self, rows: Sequence[Cells]) -> dict[str, Iterable[Any]]:
        field_indices = self._mapping.fields
        fields: dict[str, Iterable[Any]] = {
            name: self._extract_texts(rows, field_indices[name][0])
            for name in ("id", "image", "source")
            if name in field_indices
        }
        if "id" in fields:
            fields["id"] = [
                text[:-2] if text[-2:] == ".0" and text[:-2].isdigit() else text for text in fields["id"]
            ]
        if "image" in fields:
            fields["image"] = [
                _find_url(text) if text[:1] in ("[", "{") else text for text in fields["image"]
            ]
        if self._options.source:
            fields["source"] = repeat(self._options.source)
        return fields

    def _extract_descriptions(self, rows: Sequence[Cells], column: int) -> list[str]:
        texts = self._extract_texts(rows, column)
        for index, cell in enumerate(map(itemgetter(column), rows) if self._typed else ()):
            if isinstance(cell, list | dict):
                translation, other_texts = split_translations(cell)
                # In a mapping such as {"ham": true}, the keys are the content.
                if translation or not isinstance(cell, dict):
                    lines = [translation, *other_texts] if translation else iter_texts(cell)
                    texts[index] = "\n".join(lines)
        return texts

    def _extract_ingredients(self, rows: Sequence[Cells], drafts: Drafts) -> list[list[str]]:
        ingredient_lists: list[list[str]] = [[] for _ in rows]
        remainder: list[tuple[str, Any]] = []
        for column in self._mapping.fields["ingredients"]:
            for index, text in enumerate(self._extract_texts(rows, column)):
                ingredient_lists[index] += parse_ingredients(text, remainder)
                while remainder:
                    drafts[index] += read_ingredient_field(*remainder.pop(0))
        return ingredient_lists

    def _extract_labels(self, rows: Sequence[Cells], drafts: Drafts) -> list[Any]:
        values: dict[str, Iterable[Any]] = {}
        for name, index in self._mapping.labels.items():
            codes = self._mapping.type_codes if name == "type" else _FLOAT_FLAGS
            values[name] = [codes.get(text.lower(), text) for text in self._extract_texts(rows, index)]
        labels = _build_records(values, len(rows))
        if self._mapping.label_object_index is None:
            return labels
        for index, text in enumerate(self._extract_texts(rows, self._mapping.label_object_index)):
            raw_labels = parse_structure(text or "{}")
            if isinstance(raw_labels, dict):
                labels[index] = self._merge_label_object(labels[index], raw_labels)
            else:
                drafts[index] += read_cell(Role.TAGS, "labels", raw_labels)
        return labels

    def _merge_label_object(self, labels: dict[str, Any], raw_labels: dict[Any, Any]) -> dict[str, Any]:
        if self._options.veg_is is not None and format_cell(raw_labels.get("type")) in ("0", "1"):
            raw_labels["type"] = "veg" if int(raw_labels["type"]) == self._options.veg_is else "non_veg"
        # The trailing space keeps both keys, so that validation rejects conflicting values for one label.
        return {str(name): value for name, value in raw_labels.items()} | {
            f"{name} ": value for name, value in labels.items()
        }

    def _extract_texts(self, rows: Sequence[Cells], index: int) -> list[str]:
        cells = map(itemgetter(index), rows)
        texts = map(str.strip, map(format_cell, cells) if self._typed else cells)
        return ["" if text in MISSING_VALUES else text for text in texts]


def _build_records(fields: dict[str, Iterable[Any]], row_count: int) -> list[dict[str, Any]]:
    """Transpose the columns in `fields` into `row_count` dictionaries."""
    records: list[dict[str, Any]] = [{} for _ in range(row_count)]
    for name, values in fields.items():
        for record, value in zip(records, values, strict=False):
            record[name] = value
    return records


def _convert_name_cell(cell: Any, draft: Draft) -> Any:
    """Convert a name cell to text. Other lists, objects and booleans pass through, and fail validation."""
    name, other_names = split_translations(cell)
    draft += [("unread", f"translation: {text}") for text in other_names]
    return name or (cell if isinstance(cell, list | dict | bool) else format_cell(cell))


def _find_url(text: str) -> str:
    """Return the first URL in an image list or object, or `text` if it is neither."""
    if isinstance(parse_structure(text), str):
        return text
    match = re.search(r'https?://[^\s"]+', text)
    return match[0] if match else ""


def _parse_photo_labels(text: str) -> Any:
    raw_labels = parse_structure(text)
    return {
        "ingredients": parse_ingredients(
            format_cell(raw_labels.get("ingredients") if isinstance(raw_labels, dict) else text)
        )
    }

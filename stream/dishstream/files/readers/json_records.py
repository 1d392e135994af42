"""Readers for JSON Lines and for JSON documents that contain a list of records."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import orjson

from dishstream.errors import DishstreamError, RecordRejectedError
from dishstream.events.columns import PARSE_CHUNK_SIZE
from dishstream.events.inputs import DERIVED_ID_CHARS, Dish
from dishstream.events.normalisation import headings
from dishstream.events.normalisation.column_mapping import ColumnMappingError, format_names
from dishstream.events.normalisation.columns import map_columns
from dishstream.events.normalisation.records import group_by_keys, parse_plain_events
from dishstream.events.normalisation.resolution import resolve_dishes
from dishstream.events.normalisation.row_parser import ParseResult, RowParser, make_row_error
from dishstream.events.plain import parse_plain_dishes
from dishstream.events.serialization.duplicate_keys import (
    find_marked_errors,
    has_duplicate_keys,
    mark_duplicate_keys,
)
from dishstream.events.serialization.json import load_json
from dishstream.files.options import ReadOptions
from dishstream.files.readers.json_values import iter_json_values
from dishstream.files.readers.nested import find_dish_records, find_legend
from dishstream.files.readers.text_lines import TextInput
from dishstream.files.rows import CHUNK_ROWS, Chunk, FileMetadata, PlainRows, build_chunk
from dishstream.files.tabular.tables import warn_unread_columns

_MAX_CACHED_ROW_PARSERS = 1_000


def read_json_lines(file: str, text: TextInput, options: ReadOptions) -> Iterator[Chunk]:
    metadata = FileMetadata(file, is_plain_utf8=text.is_plain_utf8)
    object_parser = _ObjectParser(metadata, options)
    lines, next_line_number, batch_size = text.iter_lines(), 1, CHUNK_ROWS
    while batch := list(islice(lines, batch_size)):
        line_numbers: Sequence[int] = range(next_line_number, next_line_number + len(batch))
        next_line_number += len(batch)
        if any(map(str.isspace, batch)):
            line_numbers = [
                number for number, line in zip(line_numbers, batch, strict=True) if not line.isspace()
            ]
            batch = [line for line in batch if not line.isspace()]
        is_columnar = options.small_chunks and not options.modifies_records
        if is_columnar and (plain_dishes := parse_plain_dishes(batch, options.stored_legends)):
            yield Chunk(metadata, PlainRows(plain_dishes, batch), line_numbers, batch, has_only_dishes=True)
            batch_size = PARSE_CHUNK_SIZE
            continue
        if (
            not options.modifies_records
            and (dishes := parse_plain_events(batch))
            and _have_file_ids(dishes)
            and not has_duplicate_keys(batch)
        ):
            is_unchanged = not resolve_dishes(dishes, options.stored_legends)
            yield Chunk(
                metadata, dishes, line_numbers, batch, has_only_dishes=True, originals_are_events=is_unchanged
            )
            batch_size = PARSE_CHUNK_SIZE if options.small_chunks else CHUNK_ROWS
            continue
        records, record_lines, originals = [], [], []
        for line, number in zip(batch, line_numbers, strict=True):
            value, errors = _decode_line(line, text)
            for record in _reject_marked_records(find_dish_records(value, object_parser.name_keys), errors):
                records.append(record)
                record_lines.append(number)
                originals.append(
                    line if record is value or isinstance(record, RecordRejectedError) else record
                )
        yield build_chunk(metadata, object_parser.parse_values(records), record_lines, originals)
        batch_size = CHUNK_ROWS


def _have_file_ids(dishes: Sequence[Dish]) -> bool:
    """Whether no id is derived without the declarations or options, which identify a row in a file."""
    return not any(
        (dish.allergens or dish.may_contain or dish.options) and len(dish.id) == DERIVED_ID_CHARS
        for dish in dishes
    )


def read_json(file: str, text: TextInput, options: ReadOptions) -> Iterator[Chunk]:
    metadata = FileMetadata(file, unit="record", is_plain_utf8=text.is_plain_utf8)
    object_parser = _ObjectParser(metadata, options)

    def iter_records() -> Iterator[Any]:
        for value in iter_json_values(file, text):
            records = find_dish_records(value, object_parser.name_keys)
            if not records or records[0] is not value:
                object_parser.legend |= find_legend(value)
            yield from _reject_marked_records(records, find_marked_errors(value))

    values, next_record_number = iter_records(), 1
    while batch := list(islice(values, CHUNK_ROWS)):
        originals = [value if isinstance(value, dict) else {} for value in batch]
        yield build_chunk(
            metadata,
            object_parser.parse_values(batch),
            range(next_record_number, next_record_number + len(batch)),
            originals,
        )
        next_record_number += len(batch)


def _reject_marked_records(records: list[Any], errors: list[RecordRejectedError]) -> list[Any]:
    """Replace each record that has a duplicate key with its error. `errors` are those of the document."""
    if not errors:
        return records
    errors_by_record = list(map(find_marked_errors, records))
    # A duplicate key outside the records, such as a section's `allergens`, may concern any of them.
    if shared_errors := sorted(set(errors).difference(*errors_by_record), key=str):
        return shared_errors[:1] * max(1, len(records))
    return [own[0] if own else record for record, own in zip(records, errors_by_record, strict=True)]


def _decode_line(line: str, text: TextInput) -> tuple[Any, list[RecordRejectedError]]:
    """Return the JSON value of `line` or a `RecordRejectedError`, and the errors for its duplicate keys."""
    encoded = line.lstrip("\ufeff").encode(errors="surrogateescape")
    try:
        value = load_json(encoded)
    except orjson.JSONDecodeError as error:
        return text.find_error(line) or RecordRejectedError(
            "invalid_json", f"invalid JSON: {error.msg} at column {error.pos + 1}"
        ), []
    marked = mark_duplicate_keys(encoded, value)
    return marked, [] if marked is value else find_marked_errors(marked)


class _ObjectParser:
    """Parses JSON objects as table rows, with one column mapping per distinct tuple of keys."""

    def __init__(self, metadata: FileMetadata, options: ReadOptions) -> None:
        self._file, self._options = metadata.file, options
        self._row_parsers: dict[tuple[str, ...], RowParser] = {}
        self._reported_keys: set[str] = set()
        self._is_first_batch = True
        self._contexts: dict[str, str] = {}
        self.name_keys = {
            headings.normalise_heading(heading) for name, heading in options.columns if name == "item_name"
        }
        self.legend: dict[str, str] = {}

    def parse_values(self, values: Sequence[Any]) -> list[ParseResult]:
        non_object_error = make_row_error('a record must be an object, such as {"item_name": "Prawn Curry"}')
        results: list[ParseResult] = [
            value if isinstance(value, RecordRejectedError) else non_object_error for value in values
        ]
        indices_by_keys = group_by_keys(values)
        mapping_errors: list[ColumnMappingError] = []
        for keys, indices in indices_by_keys.items():
            rows = [tuple(values[index].values()) for index in indices]
            try:
                group_results = self._get_row_parser(keys, rows).parse_rows(rows, self.legend)
            except ColumnMappingError as error:
                mapping_errors.append(error)
                group_results = [make_row_error(str(error))] * len(rows)
            for index, result in zip(indices, group_results, strict=True):
                results[index] = result
        if self._is_first_batch and indices_by_keys:
            self._validate_first_batch(
                {key for keys in indices_by_keys for key in keys},
                mapping_errors if len(mapping_errors) == len(indices_by_keys) else [],
            )
        return results

    def _get_row_parser(self, keys: tuple[str, ...], rows: list[tuple[Any, ...]]) -> RowParser:
        if keys in self._row_parsers:
            return self._row_parsers[keys]
        mapping = map_columns(keys, rows, self._options, sparse=True)
        row_parser = RowParser(mapping, self._options, typed=True, contexts=self._contexts)
        if len(self._row_parsers) < _MAX_CACHED_ROW_PARSERS:
            self._row_parsers[keys] = row_parser
            warn_unread_columns(self._file, [key for key in mapping.unread if key not in self._reported_keys])
            self._reported_keys.update(mapping.unread)
        return row_parser

    def _validate_first_batch(self, keys: set[str], mapping_errors: list[ColumnMappingError]) -> None:
        """Raise once, before any row is used, for a mapping error that affects the whole first batch."""
        self._is_first_batch = False
        normalised_keys = set(map(headings.normalise_heading, keys))
        for _, heading in self._options.columns + self._options.labels:
            if heading and headings.normalise_heading(heading) not in normalised_keys:
                raise DishstreamError(
                    f"{self._file}: key {heading!r} not found; available keys: {format_names(sorted(keys))}"
                )
        if mapping_errors:
            raise DishstreamError(f"{self._file}: {mapping_errors[0]}")

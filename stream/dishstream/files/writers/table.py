"""Writes the input table with prediction columns appended."""

import csv
import os
import re
import shutil
import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from heapq import merge
from operator import itemgetter
from pathlib import Path
from typing import Any, Self

import orjson

from dishstream.errors import DishstreamError
from dishstream.events.normalisation.cells import format_cell
from dishstream.events.normalisation.headings import is_prediction_column
from dishstream.events.serialization.json import load_json
from dishstream.files.rows import BadRow, Cells, Chunk, FileMetadata
from dishstream.files.writers.prediction_columns import NOTE_HEADING, format_prediction_cells

# Matches text that a spreadsheet evaluates as a formula. Plain numbers and a lone dash are excluded.
_FORMULA = re.compile(r"(?![-+]?[\d.,]*+\Z)[\s\x00]*+[-+=@＝＋－＠]|[\t\r]")
# (heading, occurrence index of that heading). Cells beyond the header have the heading "".
_Column = tuple[str, int]


def is_table_path(path: Path) -> bool:
    return path.suffix.lower() in (".csv", ".tsv", ".xlsx")


class TableWriter:
    """Spools rows to disk until all columns are known, then atomically replaces `path` on a clean exit."""

    def __init__(self, path: Path) -> None:
        self._path = path.resolve()
        self._inputs: list[FileMetadata] = []
        self._columns: dict[_Column, int] = {}
        self._prediction_columns: dict[str, int] = {}

    def __enter__(self) -> Self:
        try:
            self._temporary_directory = tempfile.TemporaryDirectory(
                dir=self._path.parent, prefix=".dishstream-"
            )
        except OSError as error:
            raise self._make_write_error(error) from None
        self._spool = Path(self._temporary_directory.name, "rows").open("w+b")
        return self

    def __exit__(self, exception_type: object, *_: object) -> None:
        try:
            with self._temporary_directory, self._spool:
                if exception_type is None:
                    self._write_output()
        except OSError as error:
            raise self._make_write_error(error) from None

    def add_chunk(self, chunk: Chunk, outputs: Sequence[bytes | BadRow]) -> None:
        """Append `chunk`. `outputs` has one item per row: its prediction as JSON, or the reason for none."""
        if not self._inputs or self._inputs[-1] is not chunk.metadata:
            self._inputs.append(chunk.metadata)
            self._register_columns(chunk.metadata.header)
        added_cells = [
            _arrange_cells(cells, self._prediction_columns) for cells in map(format_prediction_cells, outputs)
        ]
        rows: Any = zip(chunk.line_numbers, chunk.originals, added_cells, strict=True)
        if chunk.skipped:
            rows = merge(rows, ((line, cells, []) for line, cells in chunk.skipped), key=itemgetter(0))
        is_in_output_order = self._register_columns(chunk.metadata.header) == list(
            range(len(chunk.metadata.header))
        )
        width = len(chunk.metadata.header) if is_in_output_order else 0
        batch = [
            (
                line,
                input_cells
                if isinstance(input_cells, list) and len(input_cells) <= width
                else self._align_input_cells(input_cells, chunk.metadata),
                cells,
            )
            for line, input_cells, cells in rows
        ]
        try:
            self._spool.write(self._serialise_batch(batch, chunk.metadata) + b"\n")
        except OSError as error:
            raise self._make_write_error(error) from None

    def _serialise_batch(
        self, batch: Sequence[tuple[int, Cells, list[str]]], metadata: FileMetadata
    ) -> bytes:
        try:
            return orjson.dumps(batch, default=str)
        except orjson.JSONEncodeError:  # a rejected row is oversized or contains undecodable bytes
            if metadata.is_same_file(self._path):
                raise DishstreamError(
                    f"overwriting {metadata.file} would lose unreadable rows; use a different --output"
                ) from None
        return orjson.dumps(
            [
                (line, [format_cell(cell).encode(errors="replace").decode() for cell in input_cells], cells)
                for line, input_cells, cells in batch
            ]
        )

    def _align_input_cells(self, original: Cells | Mapping[str, Any] | str, metadata: FileMetadata) -> Cells:
        """Return the cells of `original` in output column order, registering any new columns."""
        if isinstance(original, str):
            original = _parse_json_object(original)
        if isinstance(original, Mapping):
            # An integer beyond 64 bits, such as an id, survives the spool file only as text.
            cells_by_column = {
                (key, 0): str(cell) if isinstance(cell, int) and cell.bit_length() > 63 else cell
                for key, cell in original.items()
            }
            return _arrange_cells(cells_by_column, self._columns)
        cells = list(original)
        while len(cells) > len(metadata.header) and cells[-1] in ("", None):
            cells.pop()
        header = [*metadata.header, *[""] * (len(cells) - len(metadata.header))]
        return _arrange_cells(dict(zip(_number_headings(header), cells, strict=False)), self._columns)

    def _register_columns(self, header: Sequence[str]) -> list[int]:
        """Return the output index of each column of `header`, registering any new columns."""
        return [self._columns.setdefault(column, len(self._columns)) for column in _number_headings(header)]

    def _write_output(self) -> None:
        temporary_path = Path(self._temporary_directory.name, f"draft{self._path.suffix.lower()}")
        first_input = self._inputs[0] if self._inputs else FileMetadata("")
        self._prediction_columns.setdefault(NOTE_HEADING, len(self._prediction_columns))
        added_headings = sorted(self._prediction_columns, key=lambda heading: heading == NOTE_HEADING)
        if temporary_path.suffix != ".xlsx":
            self._write_delimited(temporary_path, first_input, added_headings)
        elif len(self._inputs) == 1 and first_input.workbook is not None:
            from dishstream.files.writers.workbook import add_to_workbook

            prediction_rows = ((line, cells) for line, _, cells in self._read_spool(added_headings))
            add_to_workbook(
                temporary_path, first_input, added_headings, prediction_rows, output_path=self._path
            )
        else:
            from dishstream.files.writers.workbook import write_workbook

            write_workbook(
                temporary_path,
                self._iter_output_rows(first_input, added_headings),
                len(first_input.title_rows),
                self._inputs,
                self._path,
            )
        with temporary_path.open("rb") as written:
            os.fsync(written.fileno())
        if self._path.exists():
            shutil.copymode(self._path, temporary_path)
        temporary_path.replace(self._path)

    def _write_delimited(
        self, temporary_path: Path, first_input: FileMetadata, added_headings: list[str]
    ) -> None:
        delimiter = "\t" if temporary_path.suffix == ".tsv" else first_input.delimiter
        if temporary_path.suffix == ".csv" and (
            delimiter is None or first_input.file.lower().endswith((".tsv", ".txt"))
        ):
            delimiter = ","
        # Excel detects UTF-8 only if the file starts with a byte-order mark.
        encoding = "utf-8" if first_input.is_plain_utf8 else "utf-8-sig"
        with temporary_path.open("w", encoding=encoding, errors="replace", newline="") as file:
            writer = csv.writer(file, delimiter=delimiter or ",")
            writer.writerows(
                map(_escape_formula, row) for row in self._iter_output_rows(first_input, added_headings)
            )

    def _iter_output_rows(self, first_input: FileMetadata, added_headings: list[str]) -> Iterator[Cells]:
        """Yield the title, header and data rows, without the prediction columns of an earlier run."""
        headings = [heading for heading, _ in self._columns]
        retained_indices = [
            index for index, heading in enumerate(headings) if not is_prediction_column(heading)
        ]
        yield from first_input.title_rows
        yield [headings[index] for index in retained_indices] + added_headings
        for _, input_cells, cells in self._read_spool(added_headings):
            input_cells += [""] * (len(headings) - len(input_cells))
            yield (
                input_cells
                if len(retained_indices) == len(input_cells)
                else [input_cells[index] for index in retained_indices]
            ) + cells

    def _read_spool(self, added_headings: list[str]) -> Iterator[tuple[int, list[Any], list[str]]]:
        """Yield (line number, input cells, prediction cells in `added_headings` order) for each row."""
        order = [self._prediction_columns[heading] for heading in added_headings]
        self._spool.seek(0)
        for batch in self._spool:
            for line, input_cells, cells in orjson.loads(batch):
                cells += [""] * (len(order) - len(cells))
                yield line, input_cells, [cells[index] for index in order]

    def _make_write_error(self, error: OSError) -> DishstreamError:
        return DishstreamError(f"{self._path} cannot be written: {error.strerror or error}")


def _number_headings(header: Sequence[str]) -> Iterator[_Column]:
    occurrence_counts: Counter[str] = Counter()
    for heading in header:
        yield heading, occurrence_counts[heading]
        occurrence_counts[heading] += 1


def _arrange_cells(cells: Mapping[Any, Any], columns: dict[Any, int]) -> list[Any]:
    """Return `cells` in the order of `columns`, after adding any missing keys to `columns`."""
    for column in cells:
        if column not in columns:
            columns[column] = len(columns)
    return [cells.get(column, "") for column in columns]


def _parse_json_object(line: str) -> Mapping[str, Any]:
    try:
        value = load_json(line.encode(errors="surrogatepass"))
    except orjson.JSONDecodeError:
        value = None
    return value if isinstance(value, dict) else {"unread_text": line.strip()}


def _escape_formula(cell: Any) -> str:
    text = cell if isinstance(cell, str) else format_cell(cell)
    return f"'{text}" if text and not text[0].isalnum() and _FORMULA.match(text) else text

"""Readers for delimited text (CSV and TSV) and for a plain list of names."""

import csv
import pickle
import tempfile
from collections.abc import Iterator
from itertools import chain, islice
from typing import IO

from dishstream.events.normalisation.row_parser import make_row_error
from dishstream.files.options import ReadOptions
from dishstream.files.readers.text_lines import TextInput
from dishstream.files.rows import CHUNK_ROWS, STANDARD_INPUT_NAME, Chunk, FileMetadata
from dishstream.files.tabular.headers import (
    HEADER_SEARCH_ROWS,
    find_header,
    raise_missing_header_error,
    set_header,
)
from dishstream.files.tabular.tables import FOOT_ROW_COUNT, RowBlock, get_valid_rows, read_table

# Tab is tried first, so that a comma in a single-column table remains part of the name.
_DELIMITERS = "\t,;|"
_READ_AHEAD_BLOCKS = 100
_UNTERMINATED_QUOTE_MESSAGE = 'unterminated quote; inside a quoted cell, escape a quote as ""'


def read_delimited(file: str, text: TextInput, options: ReadOptions) -> Iterator[Chunk]:
    """Read a table with the delimiter that produces the highest-scoring header."""
    lines = text.iter_lines()
    head_lines = list(islice(lines, HEADER_SEARCH_ROWS))
    parsed_by_delimiter = {
        candidate: _parse_head_lines(head_lines, candidate)
        for candidate in ("\t" if options.format == "tsv" else _DELIMITERS)
    }
    headers = {
        candidate: header
        for candidate, (rows, _) in parsed_by_delimiter.items()
        if (header := find_header(rows, options))
    }
    if not headers:
        raise_missing_header_error(
            file,
            max((rows[:5] for rows, _ in parsed_by_delimiter.values()), key=lambda rows: sum(map(len, rows))),
            options,
        )
    delimiter = max(headers, key=lambda candidate: headers[candidate][0])
    rows, end_line_numbers = parsed_by_delimiter[delimiter]
    header_index = headers[delimiter][1]
    metadata = FileMetadata(
        file, delimiter=delimiter if len(rows[header_index]) > 1 else None, is_plain_utf8=text.is_plain_utf8
    )
    set_header(metadata, rows, header_index, end_line_numbers[header_index])
    body_lines: Iterator[str] = chain(head_lines[metadata.header_line :], lines)
    with tempfile.SpooledTemporaryFile(1 << 18) as spool:
        foot_lines: list[str] = []
        if file != STANDARD_INPUT_NAME:  # reading ahead would delay a pipe's results
            body_lines, foot_lines = _read_ahead(body_lines, spool)
        foot_blocks = _RowSplitter(text, iter(foot_lines), delimiter, 1).iter_blocks()
        foot_rows = [row for block in foot_blocks for row in get_valid_rows(block)]
        splitter = _RowSplitter(text, body_lines, delimiter, metadata.header_line + 1)
        yield from read_table(metadata, splitter.iter_blocks(), options, typed=False, foot_rows=foot_rows)


def _read_ahead(lines: Iterator[str], spool: IO[bytes]) -> tuple[Iterator[str], list[str]]:
    """Return all of `lines`, and the last lines if there are 2 to `_READ_AHEAD_BLOCKS` blocks of them."""
    foot_lines: list[str] = []
    block_count = 0
    while block_count <= _READ_AHEAD_BLOCKS and (batch := list(islice(lines, CHUNK_ROWS))):
        pickle.dump(batch, spool)
        foot_lines = (foot_lines + batch)[-FOOT_ROW_COUNT:]
        block_count += 1
    spool.seek(0)
    spooled_lines = chain.from_iterable(pickle.load(spool) for _ in range(block_count))
    return chain(spooled_lines, lines), foot_lines if 1 < block_count <= _READ_AHEAD_BLOCKS else []


def read_names(file: str, text: TextInput, options: ReadOptions) -> Iterator[Chunk]:
    def iter_blocks() -> Iterator[RowBlock]:
        lines, next_line_number = text.iter_lines(), 1
        while batch := list(islice(lines, CHUNK_ROWS)):
            errors = {index: error for index, line in enumerate(batch) if (error := text.find_error(line))}
            yield RowBlock(
                [[line.rstrip("\r\n")] for line in batch],
                range(next_line_number, next_line_number + len(batch)),
                errors,
            )
            next_line_number += len(batch)

    return read_table(
        FileMetadata(file, header=["item_name"], is_plain_utf8=text.is_plain_utf8),
        iter_blocks(),
        options,
        typed=False,
        has_layout=False,
    )


def _parse_head_lines(lines: list[str], delimiter: str) -> tuple[list[list[str]], list[int]]:
    """Return the rows before the first CSV error, and the line number on which each row ends."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    rows, end_line_numbers = [], []
    try:
        for row in reader:
            rows.append(row)
            end_line_numbers.append(reader.line_num)
    except csv.Error:
        pass
    return rows, end_line_numbers


class _RowSplitter:
    """Splits lines into blocks of rows. A quoted cell may span lines, including across batches."""

    def __init__(self, text: TextInput, lines: Iterator[str], delimiter: str, next_line_number: int) -> None:
        self._text, self._lines, self._delimiter = text, lines, delimiter
        self._next_line_number = next_line_number
        self._pending_lines: list[str] = []

    def iter_blocks(self) -> Iterator[RowBlock]:
        while batch := self._pending_lines + list(islice(self._lines, CHUNK_ROWS)):
            self._pending_lines = []
            yield self._split_single_line_rows(batch) or self._split_row_by_row(batch)

    def _split_single_line_rows(self, batch: list[str]) -> RowBlock | None:
        """Fast path. Return None unless every line is exactly one valid row."""
        try:
            "".join(batch).encode()
            rows = list(csv.reader(batch, delimiter=self._delimiter, skipinitialspace=True, strict=True))
        except csv.Error, UnicodeEncodeError:
            return None
        if len(rows) != len(batch):
            return None
        self._next_line_number += len(batch)
        return RowBlock(rows, range(self._next_line_number - len(batch), self._next_line_number))

    def _split_row_by_row(self, batch: list[str]) -> RowBlock:
        """Parse row by row, resuming at the next line after an error, so that a bad quote loses one row."""
        rows: list[list[str]] = []
        line_numbers: list[int] = []
        block = RowBlock(rows, line_numbers)
        offset, batch_size = 0, len(batch)
        while offset < batch_size:
            reader = csv.reader(
                self._iter_lines_from(batch, offset),
                delimiter=self._delimiter,
                skipinitialspace=True,
                strict=True,
            )
            try:
                row, line_count = next(reader), reader.line_num
                row_error = self._text.find_error("".join(batch[offset : offset + line_count]))
            except csv.Error as error:
                row, line_count = batch[offset].rstrip("\r\n").split(self._delimiter), 1
                is_too_long = "limit" in str(error) and reader.line_num == 1
                row_error = make_row_error(
                    "a cell exceeds the CSV field size limit" if is_too_long else _UNTERMINATED_QUOTE_MESSAGE
                )
            if row_error:
                block.errors[len(rows)] = row_error
            rows.append(row)
            line_numbers.append(self._next_line_number + offset)
            offset += line_count
        self._next_line_number += offset
        self._pending_lines = batch[offset:]
        return block

    def _iter_lines_from(self, batch: list[str], start: int) -> Iterator[str]:
        """Yield the lines of `batch` from `start`, extending `batch` if a multi-line cell needs more."""
        for index in range(start, len(batch)):
            yield batch[index]
        for line in self._lines:
            batch.append(line)
            yield line

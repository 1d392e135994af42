"""Row validation and parsing, shared by all tabular formats."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from operator import itemgetter

import structlog

from dishstream.errors import DishstreamError, RecordRejectedError
from dishstream.events.normalisation.cells import format_cell
from dishstream.events.normalisation.column_mapping import ColumnMappingError, format_names
from dishstream.events.normalisation.columns import SAMPLE_ROW_COUNT, map_columns
from dishstream.events.normalisation.drafts import Draft
from dishstream.events.normalisation.legends import MAX_LEGEND_ENTRIES, Legend
from dishstream.events.normalisation.row_parser import RowParser, make_row_error
from dishstream.files.options import ReadOptions
from dishstream.files.rows import CHUNK_ROWS, Cells, Chunk, FileMetadata, build_chunk
from dishstream.files.tabular.grids import check_one_dish_per_row
from dishstream.files.tabular.layout import BlockLayout, LayoutReader, has_legend_or_note

# The number of final rows that are searched in advance for a legend and notes.
FOOT_ROW_COUNT = MAX_LEGEND_ENTRIES + 100


@dataclass
class RowBlock:
    """Consecutive rows. `errors` is keyed by the index of each row that could not be split into cells."""

    rows: Sequence[Cells]
    line_numbers: Sequence[int]
    errors: dict[int, RecordRejectedError] = field(default_factory=dict)
    # A workbook's heading styles and cell comments, by line number.
    styled_lines: Collection[int] = ()
    comments: Mapping[int, Sequence[str]] = field(default_factory=dict)


def warn_unread_columns(file: str, unread: Sequence[str]) -> None:
    if unread:
        structlog.get_logger().warning(
            f"{file}: not reading {format_names(unread)}; food words there withhold claims. "
            "See --column and --label"
        )


def read_table(
    metadata: FileMetadata,
    blocks: Iterable[RowBlock],
    options: ReadOptions,
    *,
    typed: bool,
    has_layout: bool = True,
    legend: Legend | None = None,
    foot_rows: Sequence[Cells] = (),
) -> Iterator[Chunk]:
    """Yield one chunk per block. `blocks` contains the rows below `metadata.header`.

    With `has_layout`, rows may be headings, notes or legends. `legend` is one from elsewhere in the file.
    `foot_rows` are the last rows of a table of several blocks; their legend and notes apply to every block.
    """
    if metadata.column_count > options.max_columns:
        raise DishstreamError(
            f"{metadata.file}: column count {metadata.column_count:,} exceeds the maximum of "
            f"{options.max_columns:,}"
        )
    blocks = iter(blocks)
    table_reader = _TableReader(metadata, options, typed, has_layout, legend or {}, foot_rows)
    # An empty table still yields one chunk, which carries its header.
    yield table_reader.read_block(next(blocks, RowBlock([], [])))
    yield from map(table_reader.read_block, blocks)


def get_valid_rows(block: RowBlock) -> list[Cells]:
    """Return the rows of `block`, with a blank row for each one that has an error."""
    return [[] if index in block.errors else row for index, row in enumerate(block.rows)]


class _TableReader:
    def __init__(
        self,
        metadata: FileMetadata,
        options: ReadOptions,
        typed: bool,
        has_layout: bool,
        legend: Legend,
        foot_rows: Sequence[Cells],
    ) -> None:
        self._foot_rows = foot_rows
        self._metadata, self._options, self._typed = metadata, options, typed
        self._has_layout, self._legend = has_layout, dict(legend)
        self._header = list(metadata.header)
        # Includes the trailing columns that have an empty heading.
        self._width = max(len(self._header), metadata.column_count)
        self._row_parser: RowParser | None = None
        self._layout_reader: LayoutReader | None = None
        self._key_index = 0
        self._has_warned_about_short_rows = False

    def read_block(self, block: RowBlock) -> Chunk:
        is_first_block = self._row_parser is None
        if is_first_block:
            self._map_columns(block)
        names = self._get_regular_names(block.rows)
        layout = self._read_layout(block, is_first_block, names)
        if self._row_parser and names is not None and not (layout or block.errors or block.comments):
            results = self._row_parser.parse_rows(block.rows, self._legend)
            return build_chunk(self._metadata, results, block.line_numbers, block.rows)
        layout = layout or BlockLayout()
        originals: list[Cells] = []
        valid_rows: list[Cells] = []
        drafts: dict[int, Draft] = {}
        line_numbers: list[int] = []
        row_errors: list[RecordRejectedError | None] = []
        skipped: list[tuple[int, Cells]] = []
        for index, (row, line) in enumerate(zip(block.rows, block.line_numbers, strict=True)):
            if index not in block.errors and (index in layout.non_dish_rows or self._is_blank_or_header(row)):
                skipped.append((line, row))
                continue
            row_errors.append(block.errors.get(index) or self._find_overflow_error(row))
            if not row_errors[-1]:
                for comment in block.comments.get(line, ()):
                    layout.drafts.setdefault(index, []).append(("unread", f"comment: {comment}"))
                if index in layout.drafts:
                    drafts[len(valid_rows)] = layout.drafts[index]
                valid_rows.append(self._pad_row(layout.completed_rows.get(index, row), line))
            originals.append(row)
            line_numbers.append(line)
        valid_results = iter(
            self._row_parser.parse_rows(valid_rows, self._legend, drafts) if self._row_parser else ()
        )
        chunk = build_chunk(
            self._metadata, [error or next(valid_results) for error in row_errors], line_numbers, originals
        )
        chunk.skipped = skipped
        return chunk

    def _map_columns(self, block: RowBlock) -> None:
        rows = (
            [*row, *[""] * (self._width - len(row))]
            for index, row in enumerate(block.rows)
            if index not in block.errors
            and not self._is_blank_or_header(row)
            and not self._find_overflow_error(row)
        )
        sample = list(islice(rows, SAMPLE_ROW_COUNT))
        if not sample:
            return
        header = [*self._header, *[""] * (self._width - len(self._header))]
        if self._has_layout:
            check_one_dish_per_row(self._metadata.file, [header, *sample], self._options)
        try:
            mapping = map_columns(header, sample, self._options, sparse=False)
        except ColumnMappingError as error:
            raise DishstreamError(f"{self._metadata.file}: {error}") from None
        warn_unread_columns(self._metadata.file, mapping.unread)
        self._key_index = (mapping.fields.get("item_name") or mapping.fields["image"])[0]
        self._row_parser = RowParser(mapping, self._options, typed=self._typed, contexts={})
        if self._has_layout and not self._options.are_corrections and "item_name" in mapping.fields:
            self._layout_reader = reader = LayoutReader(self._header, mapping, self._metadata.title_rows)
            foot_reader = LayoutReader(self._header, mapping, ())
            foot_reader.read_block(self._foot_rows)
            reader.legend |= foot_reader.legend
            reader.notes += foot_reader.notes
            reader.has_layout = bool(foot_reader.legend or foot_reader.notes)

    def _read_layout(
        self, block: RowBlock, is_first_block: bool, names: list[str] | None
    ) -> BlockLayout | None:
        """A full block of plain dishes in a table with no layout is not examined, which keeps it fast."""
        reader, file = self._layout_reader, self._metadata.file
        if reader is None or not (
            is_first_block
            or reader.has_layout
            or len(block.rows) < CHUNK_ROWS
            or names is None
            or has_legend_or_note(names)
        ):
            return None
        previous_notes = set(reader.notes)
        styled_rows = {index for index, line in enumerate(block.line_numbers) if line in block.styled_lines}
        layout = reader.read_block(get_valid_rows(block), styled_rows)
        if layout.headings and is_first_block:
            structlog.get_logger().info(f"{file}: read {format_names(layout.headings)} as section headings")
        new_codes = {code for code, _ in reader.legend.items() - self._legend.items()}
        if not is_first_block and (
            new_codes - set(self._options.legend or ()) or set(reader.notes) - previous_notes
        ):
            raise DishstreamError(
                f"{file}: a legend or note after {self._metadata.unit} {block.line_numbers[0] - 1} was not "
                "applied to the earlier rows, so discard their results; move it above the header, or pass "
                "the legend with --legend"
            )
        self._legend |= reader.legend
        return layout

    def _get_regular_names(self, rows: Sequence[Cells]) -> list[str] | None:
        """Return each row's name or image, or None if a row lacks it, has another width or is the header."""
        if set(map(len, rows)) != {self._width}:
            return None
        keys = map(itemgetter(self._key_index), rows)
        names = list(map(str.strip, map(format_cell, keys) if self._typed else keys))
        return names if all(names) and self._header[self._key_index].strip() not in names else None

    def _is_blank_or_header(self, row: Cells) -> bool:
        texts = list(map(format_cell, row)) if self._typed else row
        return not "".join(texts).strip() or list(texts[: len(self._header)]) == self._header

    def _find_overflow_error(self, row: Cells) -> RecordRejectedError | None:
        """Reject a cell beyond the header: it is often part of an unquoted ingredient list."""
        for cell in row[self._width :]:
            if text := format_cell(cell).strip():
                hint = (
                    "add a heading" if self._typed else "add a heading, or quote the field that contains it"
                )
                return make_row_error(f"{text[:40]!r} is in a column with no heading; {hint}")
        return None

    def _pad_row(self, row: Cells, line: int) -> Cells:
        missing_count = self._width - len(row)
        if missing_count <= 0:
            return row
        if len(row) < len(self._header) and not self._has_warned_about_short_rows:
            self._has_warned_about_short_rows = True
            structlog.get_logger().warning(
                f"{self._metadata.file}, line {line}: the row has {len(row)} cells, "
                f"expected {len(self._header)}; missing trailing cells are read as empty"
            )
        return [*row, *[""] * missing_count]

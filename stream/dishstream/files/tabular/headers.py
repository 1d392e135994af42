"""Finds the header row of a table, which may follow title rows."""

from collections.abc import Sequence
from typing import NoReturn

from dishstream.errors import DishstreamError
from dishstream.events.normalisation import headings
from dishstream.events.normalisation.cells import Cells, format_cell
from dishstream.events.normalisation.column_mapping import format_missing_name_message
from dishstream.files.options import ReadOptions
from dishstream.files.rows import FileMetadata
from dishstream.files.tabular.grids import check_one_dish_per_row

HEADER_SEARCH_ROWS = 50


def find_header(head_rows: Sequence[Cells], options: ReadOptions) -> tuple[tuple[int, int], int] | None:
    """Return the score and the index of the best header candidate in `head_rows`, or None.

    The score is (recognised field count, non-empty cell count).
    """
    best = None
    for index, row in enumerate(head_rows[:HEADER_SEARCH_ROWS]):
        cells = [text for cell in row if (text := format_cell(cell).strip())]
        # A title such as "Dishes" has one cell, so the real header outscores it.
        score = _score_header([cell[:100] for cell in cells], options), len(cells)
        if score[0] and (best is None or score > best[0]):
            best = score, index
    return best


def raise_missing_header_error(file: str, head_rows: Sequence[Cells], options: ReadOptions) -> NoReturn:
    head_rows = head_rows[:HEADER_SEARCH_ROWS]
    for index, row in enumerate(head_rows):
        check_one_dish_per_row(file, [row[: options.max_columns], *head_rows[index + 1 :]], options)
    non_empty_cells = ([text for cell in row if (text := format_cell(cell).strip())] for row in head_rows)
    widest_row = max(non_empty_cells, key=len, default=[])
    if not widest_row:
        raise DishstreamError(f"{file} is empty")
    hint = ", or use --format names for a plain list of names" if len(widest_row) == 1 else ""
    raise DishstreamError(f"{file}: {format_missing_name_message(widest_row)}{hint}")


def set_header(metadata: FileMetadata, head_rows: Sequence[Cells], index: int, line: int) -> None:
    """Store row `index` of `head_rows`, which ends on `line`, as the header, and earlier rows as titles."""
    header = [format_cell(cell) for cell in head_rows[index]]
    metadata.column_count = len(header)
    while not header[-1].strip():
        header.pop()
    metadata.header, metadata.header_line, metadata.title_rows = header, line, head_rows[:index]


def _score_header(header: Sequence[str], options: ReadOptions) -> int:
    """Return the number of fields recognised in `header`, or 0 if it has no name or image column."""
    explicit_fields = {
        headings.normalise_heading(heading): name for name, heading in options.columns if heading
    }
    matched_fields = {
        explicit_fields.get(headings.normalise_heading(cell)) or (headings.match_field(cell) or (None,))[0]
        for cell in header
    }
    if any(map(headings.may_be_photo_file, header)) and "ingredients" in matched_fields:
        matched_fields.add("image")
    if options.are_corrections and "id" in matched_fields:
        matched_fields.add("item_name")
    if matched_fields.isdisjoint(("item_name", "image")):
        return 0
    return len(matched_fields - {None}) + any(map(headings.may_be_type, header))

"""Reads what a worksheet says outside its cell values: heading styles and cell comments."""

import io
import zipfile
from collections import Counter
from collections.abc import Sequence
from contextlib import closing

from dishstream.files.rows import CHUNK_ROWS, Cells


def find_styled_rows(data: bytes, sheet_name: str, rows: Sequence[Cells], header_line: int) -> set[int]:
    """Return the numbers of the one-cell rows that are bolder or larger than the dishes, or are filled.

    Only the first `CHUNK_ROWS` rows below the header are examined, because openpyxl is slow.
    """
    filled_columns = {
        line: columns
        for line, row in enumerate(rows[header_line : header_line + CHUNK_ROWS], header_line + 1)
        if (columns := [column for column, cell in enumerate(row) if cell != ""])
    }
    single_cell_lines = {line for line, columns in filled_columns.items() if len(columns) == 1}
    if len(single_cell_lines) in (0, len(filled_columns)):
        return set()
    import openpyxl

    styles = {}
    with closing(openpyxl.load_workbook(io.BytesIO(data), read_only=True)) as workbook:
        for line, cells in enumerate(
            workbook[sheet_name].iter_rows(1, max(filled_columns), 1, len(rows[0])), 1
        ):
            if line in filled_columns and (cell := cells[filled_columns[line][0]]).font:
                styles[line] = (
                    bool(cell.font.b),
                    cell.font.sz or 0,
                    bool(getattr(cell.fill, "patternType", None)),
                )
    dish_styles = Counter(style for line, style in styles.items() if line not in single_cell_lines)
    return {
        line
        for line in single_cell_lines & styles.keys()
        if dish_styles and styles[line] not in dish_styles
        if any(
            value > usual for value, usual in zip(styles[line], dish_styles.most_common(1)[0][0], strict=True)
        )
    }


def read_comments(data: bytes, sheet_name: str) -> dict[int, list[str]]:
    """Return the texts of the cell comments, by row number."""
    if not any("comment" in name for name in zipfile.ZipFile(io.BytesIO(data)).namelist()):
        return {}
    import openpyxl

    comments: dict[int, list[str]] = {}
    for cells in openpyxl.load_workbook(io.BytesIO(data))[sheet_name].iter_rows():
        for cell in cells:
            if cell.comment:
                comments.setdefault(cell.row, []).append(cell.comment.text)
    return comments

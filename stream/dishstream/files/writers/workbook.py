"""Writes predictions to a workbook. Strings are stored with the text type, so none is evaluated."""

import io
import zipfile
from collections.abc import Iterable, Sequence
from copy import copy
from pathlib import Path
from typing import Any

import openpyxl
from openpyxl.cell import WriteOnlyCell
from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE
from openpyxl.styles import Font
from openpyxl.utils import get_column_letter

from dishstream.errors import DishstreamError
from dishstream.events.normalisation.cells import format_cell
from dishstream.events.normalisation.headings import is_prediction_column
from dishstream.files.readers.workbook import iter_sheet_parts
from dishstream.files.rows import Cells, FileMetadata

_MAX_SHEET_ROWS = 1_048_576
_EXACT_INTEGER_LIMIT = 10**15
# Archive members that openpyxl does not preserve when it loads and saves a workbook.
_UNSUPPORTED_PARTS = ("xl/drawings/drawing", "xl/pivot", "xl/richData", "xl/slicer", "xl/vbaProject")


def write_workbook(
    temporary_path: Path,
    rows: Iterable[Cells],
    header_index: int,
    inputs: Sequence[FileMetadata],
    output_path: Path,
) -> None:
    """Write `rows` to a new single-sheet workbook at `temporary_path`, with the header at `header_index`.

    Raises `DishstreamError` if `output_path`, the final destination, is one of the input workbooks.
    """
    if any(metadata.sheet and metadata.is_same_file(output_path) for metadata in inputs):
        raise DishstreamError(
            f"overwriting {output_path.name} would lose its sheets and formatting; use a different --output"
        )
    workbook = openpyxl.Workbook(write_only=True)
    sheet = workbook.create_sheet("Dishes")
    sheet.freeze_panes = f"A{header_index + 2}"
    for index, row in enumerate(rows):
        if index == _MAX_SHEET_ROWS:
            raise DishstreamError(
                f"the output exceeds the sheet maximum of {_MAX_SHEET_ROWS:,} rows; use .csv"
            )
        cells = [_set_cell_value(WriteOnlyCell(sheet), value) for value in row]
        for cell in cells if index == header_index else ():
            cell.font = Font(bold=True)
        sheet.append(cells)
    workbook.save(temporary_path)


def add_to_workbook(
    temporary_path: Path,
    metadata: FileMetadata,
    headings: list[str],
    prediction_rows: Iterable[tuple[int, list[str]]],
    output_path: Path,
) -> None:
    """Write the input workbook to `temporary_path`, with prediction columns added to its dish sheet.

    `prediction_rows` yields (row number, one cell per item of `headings`). Other sheets and formatting are
    preserved, and each formula is replaced by its cached result.
    """
    original = io.BytesIO(metadata.workbook or b"")
    if metadata.is_same_file(output_path) and _would_lose_content(zipfile.ZipFile(original)):
        raise DishstreamError(
            f"overwriting {output_path.name} would lose its formulas or drawings; use a different --output"
        )
    workbook = openpyxl.load_workbook(original, data_only=True, rich_text=True)
    sheet = workbook[metadata.sheet]
    style_template = sheet.cell(metadata.header_line, len(metadata.header))
    columns = _allocate_prediction_columns(sheet, metadata, len(headings))
    for column, heading in zip(columns, headings, strict=True):
        cell = _set_cell_value(sheet.cell(metadata.header_line, column), heading)
        cell.font, cell.fill, cell.border = (
            copy(style_template.font),
            copy(style_template.fill),
            copy(style_template.border),
        )
        # Excel reports overlapping column width ranges as corruption.
        if not any(
            (dimension.min or 0) <= column <= (dimension.max or 0)
            for dimension in sheet.column_dimensions.values()
        ):
            sheet.column_dimensions[get_column_letter(column)].width = len(heading) + 3
    for line, cells in prediction_rows:
        for column, text in zip(columns, cells, strict=True):
            _set_cell_value(sheet.cell(line, column), text)
    workbook.save(temporary_path)


def _allocate_prediction_columns(sheet: Any, metadata: FileMetadata, column_count: int) -> list[int]:
    """Return `column_count` column numbers: earlier prediction columns, cleared, then unused columns."""
    existing_columns = [
        column for column, heading in enumerate(metadata.header, 1) if is_prediction_column(heading)
    ]
    last_column = len(metadata.header)
    for row in sheet.iter_rows(min_row=metadata.header_line):
        last_column = max([last_column, *(cell.column for cell in row if cell.value is not None)])
        for column in existing_columns:
            row[column - 1].value = None
    last_column = max(
        [
            last_column,
            *(
                merged_range.max_col
                for merged_range in sheet.merged_cells.ranges
                if merged_range.max_row >= metadata.header_line
            ),
        ]
    )
    return [*existing_columns, *range(last_column + 1, last_column + 1 + column_count)][:column_count]


def _set_cell_value(cell: Any, value: Any) -> Any:
    if isinstance(value, int | float) and abs(value) < _EXACT_INTEGER_LIMIT:
        cell.value = value
    elif text := format_cell(value):
        cell.value = ILLEGAL_CHARACTERS_RE.sub(" ", text.encode(errors="replace").decode())
        cell.data_type = "s"
    return cell


def _would_lose_content(archive: zipfile.ZipFile) -> bool:
    has_formulas = any(b"</f>" in part for part in iter_sheet_parts(archive))
    return has_formulas or any(name.startswith(_UNSUPPORTED_PARTS) for name in archive.namelist())

"""An Excel workbook reader. It loads a whole sheet, which the format limits to about a million rows."""

import io
import re
import zipfile
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from itertools import chain
from typing import IO, Any

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from dishstream.errors import DishstreamError, RecordRejectedError
from dishstream.events.normalisation.cells import format_cell
from dishstream.events.normalisation.column_mapping import format_names
from dishstream.events.normalisation.headings import match_field, normalise_heading
from dishstream.events.normalisation.legends import MAX_LEGEND_ENTRIES, is_legend_caption, parse_legend
from dishstream.events.normalisation.row_parser import make_row_error
from dishstream.files.options import ReadOptions
from dishstream.files.readers.workbook_formatting import find_styled_rows, read_comments
from dishstream.files.rows import CHUNK_ROWS, Chunk, FileMetadata
from dishstream.files.tabular.headers import (
    HEADER_SEARCH_ROWS,
    find_header,
    raise_missing_header_error,
    set_header,
)
from dishstream.files.tabular.tables import FOOT_ROW_COUNT, RowBlock, read_table

_MAX_UNCOMPRESSED_BYTES = 1 << 30
_MAX_CELLS = 50_000_000
_NON_EMPTY_CELL = re.compile(rb'<(?:\w+:)?c r="([A-Z]+)(\d+)"[^>]*+(?<!/)>(?!</)')
_PADDING_STYLE = re.compile(rb'formatCode="[^".]*00"')
_PADDING_FORMAT = re.compile(r'((?:"[^"]*"|\\.|-)*)(0{2,})')
_UNCACHED_FORMULA = re.compile(
    rb'<c r="\w+"(?![^>]*t="str")[^>]*+><f\b[^>]*+>[^<]*+</f>(?:<v ?/>|<v></v>)?</c>'
)


def read_workbook(file: str, stream: IO[bytes], options: ReadOptions) -> Iterator[Chunk]:
    data = stream.read(_MAX_UNCOMPRESSED_BYTES)
    is_xlsx = b"xl/workbook.xml" in data  # ZIP member names are stored uncompressed
    is_zip = zipfile.is_zipfile(io.BytesIO(data))
    load_merged_cells = is_xlsx or not is_zip  # calamine cannot read OpenDocument merged cells
    try:
        has_uncached_formulas = is_zip and _inspect_archive(file, data)
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(data))
        sheet = _select_sheet(file, workbook, options, load_merged_cells)
        legend = _read_legend_sheets(workbook, sheet.name)
    except (CalamineError, zipfile.BadZipFile) as error:
        raise DishstreamError(f"{file} cannot be read as a workbook: {error}") from None
    rows: list[list[Any]] = sheet.to_python(skip_empty_area=False)
    header_match = find_header(rows, options)
    if header_match is None:
        raise_missing_header_error(file, rows, options)
    if load_merged_cells:
        _fill_merged_cells(sheet, rows, header_index=header_match[1])
    metadata = FileMetadata(
        file, unit="row", row_count=len(rows), workbook=data if is_xlsx else None, sheet=sheet.name
    )
    set_header(metadata, rows, header_match[1], header_match[1] + 1)
    styled_lines: set[int] = set()
    comments: dict[int, list[str]] = {}
    if is_xlsx and is_zip:
        _apply_id_formats(metadata, rows, options)
        styled_lines = find_styled_rows(data, sheet.name, rows, metadata.header_line)
        comments = read_comments(data, sheet.name)
    formula_errors = _find_uncached_formulas(metadata, rows, options) if has_uncached_formulas else {}

    def build_block(start: int) -> RowBlock:
        line_numbers = range(start + 1, min(len(rows), start + CHUNK_ROWS) + 1)
        errors = {
            index: formula_errors[line] for index, line in enumerate(line_numbers) if line in formula_errors
        }
        return RowBlock(rows[start : start + CHUNK_ROWS], line_numbers, errors, styled_lines, comments)

    blocks = map(build_block, range(metadata.header_line, len(rows), CHUNK_ROWS))
    foot_rows = rows[-FOOT_ROW_COUNT:] if len(rows) - metadata.header_line > CHUNK_ROWS else []
    return read_table(metadata, blocks, options, typed=True, legend=legend, foot_rows=foot_rows)


def read_first_sheet(file: str, stream: IO[bytes]) -> list[list[Any]]:
    data = stream.read()
    try:
        _inspect_archive(file, data)
        return (
            CalamineWorkbook.from_filelike(io.BytesIO(data))
            .get_sheet_by_index(0, load_merged_cells=False)
            .to_python()
        )
    except (CalamineError, zipfile.BadZipFile) as error:
        raise DishstreamError(f"{file} cannot be read as a workbook: {error}") from None


def _read_legend_sheets(workbook: CalamineWorkbook, dish_sheet_name: str) -> dict[str, str]:
    """Return the entries of the sheets with names such as `Key` or `Legend`."""
    legend: dict[str, str] = {}
    for name in workbook.sheet_names:
        if name != dish_sheet_name and is_legend_caption(name):
            for row in workbook.get_sheet_by_name(name, load_merged_cells=False).to_python(
                nrows=MAX_LEGEND_ENTRIES
            ):
                legend |= parse_legend("\t".join(filter(None, map(format_cell, row))))
    return legend


def _apply_id_formats(metadata: FileMetadata, rows: list[list[Any]], options: ReadOptions) -> None:
    """Replace each numeric id whose format pads it with zeros, such as `000`, by the text that is shown."""
    archive = zipfile.ZipFile(io.BytesIO(metadata.workbook or b""))
    if "xl/styles.xml" not in archive.namelist() or not _PADDING_STYLE.search(archive.read("xl/styles.xml")):
        return
    import openpyxl

    explicit_headings = {normalise_heading(heading) for name, heading in options.columns if name == "id"}
    with closing(openpyxl.load_workbook(io.BytesIO(metadata.workbook or b""), read_only=True)) as workbook:
        for index, heading in enumerate(metadata.header):
            if (match_field(heading) or ("",))[0] != "id" and normalise_heading(
                heading
            ) not in explicit_headings:
                continue
            cells = workbook[metadata.sheet].iter_rows(
                metadata.header_line + 1, len(rows), index + 1, index + 1
            )
            for row, (cell,) in zip(rows[metadata.header_line :], cells, strict=False):
                match = _PADDING_FORMAT.fullmatch(cell.number_format or "")
                if (
                    match
                    and isinstance(row[index], int | float)
                    and (digits := format_cell(row[index])).isdigit()
                ):
                    row[index] = re.sub(r'["\\]', "", match[1]) + digits.zfill(len(match[2]))


def iter_sheet_parts(archive: zipfile.ZipFile) -> Iterator[bytes]:
    return (
        archive.read(name) for name in archive.namelist() if re.fullmatch(r"xl/worksheets/[^/]+\.xml", name)
    )


def _inspect_archive(file: str, data: bytes) -> bool:
    """Raise if the workbook is too large to read. Return whether any formula has no cached result."""
    has_uncached_formulas = False
    archive = zipfile.ZipFile(io.BytesIO(data))
    if sum(part.file_size for part in archive.infolist()) > _MAX_UNCOMPRESSED_BYTES:
        raise DishstreamError(
            f"{file} decompresses to more than {_MAX_UNCOMPRESSED_BYTES >> 30} GiB; save it as CSV"
        )
    for part in iter_sheet_parts(archive):
        # calamine allocates the whole bounding rectangle, so one distant cell could exhaust memory.
        last_column, height = b"", 0
        for column_letters, row_number in map(re.Match.groups, _NON_EMPTY_CELL.finditer(part)):
            last_column, height = max(last_column, column_letters.rjust(3)), int(row_number)
        width = sum(
            (letter - 64) * 26**exponent for exponent, letter in enumerate(reversed(last_column.strip()))
        )
        if height * width > _MAX_CELLS:
            corner = f"{last_column.decode().strip()}{height}"
            raise DishstreamError(
                f"{file}: the used range extends to {corner}, which exceeds the "
                f"maximum of {_MAX_CELLS:,} cells; delete the cells outside the table"
            )
        has_uncached_formulas |= b"</f>" in part and bool(_UNCACHED_FORMULA.search(part))
    return has_uncached_formulas


def _find_uncached_formulas(
    metadata: FileMetadata, rows: list[list[Any]], options: ReadOptions
) -> dict[int, RecordRejectedError]:
    """Return errors, keyed by row number, for formulas that have no cached result in a field column.

    Such a cell would otherwise be read as empty. It is replaced in `rows` by the formula text.
    """
    import openpyxl

    mapped_headings = {normalise_heading(heading) for _, heading in options.columns}
    field_indices = [
        index
        for index, heading in enumerate(metadata.header)
        if match_field(heading) or normalise_heading(heading) in mapped_headings
    ]
    formula_errors = {}
    with closing(openpyxl.load_workbook(io.BytesIO(metadata.workbook or b""), read_only=True)) as workbook:
        for cell in chain.from_iterable(
            workbook[metadata.sheet].iter_rows(metadata.header_line + 1, len(rows))
        ):
            if (
                cell.data_type == "f"
                and cell.column - 1 in field_indices
                and rows[cell.row - 1][cell.column - 1] == ""
            ):
                rows[cell.row - 1][cell.column - 1] = format_cell(cell.value)
                formula_errors[cell.row] = make_row_error(
                    f"the formula in {cell.coordinate} has no cached result; open and save the file"
                )
    return formula_errors


def _select_sheet(
    file: str, workbook: CalamineWorkbook, options: ReadOptions, load_merged_cells: bool
) -> CalamineSheet:
    """Return the sheet named by `options.sheet` or, by default, the only visible sheet with a header."""
    load_sheet = partial(workbook.get_sheet_by_name, load_merged_cells=load_merged_cells)
    sheets = [sheet for sheet in workbook.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    names = [sheet.name for sheet in sheets]
    if options.sheet is not None:
        matching_names = [name for name in names if name.casefold() == options.sheet.casefold()]
        matching_names += [name for number, name in enumerate(names, 1) if str(number) == options.sheet]
        if not matching_names:
            raise DishstreamError(
                f"{file} has no sheet {options.sheet!r}; available sheets: {format_names(names)}"
            )
        return load_sheet(matching_names[0])
    visible_sheets = [load_sheet(sheet.name) for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
    if not visible_sheets:
        raise DishstreamError(
            f"{file} has no visible sheet; select one of {format_names(names)} with --sheet"
        )
    table_sheets = [
        sheet for sheet in visible_sheets if find_header(sheet.to_python(nrows=HEADER_SEARCH_ROWS), options)
    ]
    if len(table_sheets) > 1:
        sheet_names = format_names([sheet.name for sheet in table_sheets])
        raise DishstreamError(f"{file} has dishes on {sheet_names}; choose with --sheet")
    return table_sheets[0] if table_sheets else max(visible_sheets, key=lambda sheet: sheet.height)


def _fill_merged_cells(sheet: CalamineSheet, rows: list[list[Any]], header_index: int) -> None:
    """Copy each vertically merged value to all of its rows, and a merged heading to all of its columns."""
    for (top, left), (bottom, right) in sheet.merged_cell_ranges:
        if bottom < header_index or top >= len(rows) or left >= len(rows[top]):
            continue
        for row in rows[top + 1 : header_index + 1 if top <= header_index else bottom + 1]:
            row[left] = rows[top][left]
        if top == header_index:
            width = len(rows[top][left : right + 1])
            rows[top][left : right + 1] = [rows[top][left]] * width

"""Tags an uploaded menu with the reader and the writer of `dishstream predict --output`."""

import io
import re
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from dishstream.errors import DishstreamError, RecordRejectedError, ServiceUnavailableError
from dishstream.events.inputs import Dish, Photo
from dishstream.files.options import ReadOptions
from dishstream.files.reader import read_content
from dishstream.files.rows import BadRow, Chunk
from dishstream.files.writers.table import TableWriter
from dishstream.serving.dish_predictor import DishPredictor

MAX_MENU_BYTES = 8 * 1024 * 1024
MAX_UNCOMPRESSED_BYTES = 64 * 1024 * 1024
MAX_ROWS = 20_000
MAX_COLUMNS = 256
MAX_WORKBOOK_CELLS = 1_000_000
MAX_REPORTED_ROWS = 200
_ZIP_SIGNATURE = b"PK\x03\x04"
# gzip, Excel 97, Parquet, PDF, PNG and JPEG.
_UNSUPPORTED_SIGNATURES = (b"\x1f\x8b", b"\xd0\xcf\x11\xe0", b"PAR1", b"%PDF", b"\x89PNG", b"\xff\xd8\xff")
_UNSUPPORTED_MESSAGE = "expected a CSV, TSV or XLSX file; save the menu in one of these formats"
_CELL_REFERENCE = re.compile(rb"""<(?:\w+:)?(?:c|row)\s[^<>]*?\br=["']([A-Z]{0,3})(\d{1,9})""")
_RANGE_REFERENCE = re.compile(
    rb"""<(?:\w+:)?(?:mergeCell|hyperlink)\s[^<>]*?\bref=["'][$\w]+:\$?([A-Z]{1,3})\$?(\d{1,9})"""
)


@dataclass
class TaggedMenu:
    """`predictions` and `bad_rows` hold at most `MAX_REPORTED_ROWS` rows each; `content` holds every row."""

    suffix: str
    content: bytes = b""
    dish_count: int = 0
    bad_row_count: int = 0
    # (line number, dish name, prediction as JSON)
    predictions: list[tuple[int, str, bytes]] = field(default_factory=list)
    bad_rows: list[BadRow] = field(default_factory=list)

    def add_results(self, chunk: Chunk, results: Sequence[bytes | BadRow]) -> None:
        for line, row, result in zip(chunk.line_numbers, chunk.rows, results, strict=True):
            if isinstance(result, BadRow):
                self.bad_row_count += 1
                if self.bad_row_count <= MAX_REPORTED_ROWS:
                    self.bad_rows.append(result)
            elif isinstance(row, Dish):
                self.dish_count += 1
                if self.dish_count <= MAX_REPORTED_ROWS:
                    self.predictions.append((line, row.item_name, result))


def tag_menu(
    predictor: DishPredictor,
    name: str,
    content: bytes,
    options: ReadOptions,
    label_names: Sequence[str] = (),
    output_format: str | None = None,
) -> TaggedMenu:
    """Return `content` with prediction columns, as `output_format` or by default in its own format.

    `name` appears only in messages. Raises `RecordRejectedError` if the file as a whole cannot be read.
    """
    input_format = _detect_format(name, content)
    options = replace(options, format=input_format, needs_labels=False, max_columns=MAX_COLUMNS)
    menu = TaggedMenu(f".{output_format or input_format}")
    predictor.served.model.validate_labels(label_names)
    row_count = 0
    try:
        with TemporaryDirectory() as output_directory:
            output_path = Path(output_directory, f"menu{menu.suffix}")
            with TableWriter(output_path) as table:
                for chunk in read_content(name, content, options):
                    row_count += len(chunk.rows) + len(chunk.skipped)
                    _check_table_size(chunk, row_count)
                    results = _predict_rows(predictor, chunk, label_names)
                    table.add_chunk(chunk, results)
                    menu.add_results(chunk, results)
            menu.content = output_path.read_bytes()
    except RecordRejectedError, ServiceUnavailableError:
        raise
    except DishstreamError as error:
        raise RecordRejectedError("invalid_file", str(error)) from None
    if not menu.dish_count and not menu.bad_row_count:
        raise RecordRejectedError("invalid_file", f"{name} contains no dishes")
    return menu


def _predict_rows(predictor: DishPredictor, chunk: Chunk, label_names: Sequence[str]) -> list[bytes | BadRow]:
    """An image cell is a path or a URL that the uploader chose, so no photo is ever loaded."""
    dishes = [row for row in chunk.rows if isinstance(row, Dish)]
    predictions = iter(predictor.predict_json(dishes, label_names) if dishes else ())
    return [
        next(predictions)
        if isinstance(row, Dish)
        else chunk.make_bad_row(index, "the row has no dish name, and an uploaded menu's photos are not read")
        if isinstance(row, Photo)
        else row
        for index, row in enumerate(chunk.rows)
    ]


def _detect_format(name: str, content: bytes) -> str:
    if content.startswith(_UNSUPPORTED_SIGNATURES):
        raise RecordRejectedError("invalid_file", _UNSUPPORTED_MESSAGE)
    if not content.startswith(_ZIP_SIGNATURE):
        return "tsv" if name.lower().endswith(".tsv") else "csv"
    try:
        _check_workbook_size(zipfile.ZipFile(io.BytesIO(content)))
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise RecordRejectedError("invalid_file", f"{name} cannot be read as a workbook: {error}") from None
    return "xlsx"


def _check_workbook_size(archive: zipfile.ZipFile) -> None:
    """Unlike the reader's limit, this counts empty and merged cells, because the writer allocates them."""
    from openpyxl.utils import column_index_from_string

    if "xl/workbook.xml" not in archive.namelist():
        raise RecordRejectedError("invalid_file", _UNSUPPORTED_MESSAGE)
    _check_limit(
        "uncompressed size", sum(part.file_size for part in archive.infolist()), MAX_UNCOMPRESSED_BYTES
    )
    cell_count = 0
    for part in map(archive.read, archive.infolist()):
        width = height = 0
        for pattern in (_CELL_REFERENCE, _RANGE_REFERENCE):
            for letters, row_number in map(re.Match.groups, pattern.finditer(part)):
                width = max(width, column_index_from_string((letters or b"A").decode()))
                height = max(height, int(row_number))
        cell_count += width * height
        _check_limit("cell count of the used ranges", cell_count, MAX_WORKBOOK_CELLS)


def _check_table_size(chunk: Chunk, row_count: int) -> None:
    _check_limit("row count", row_count, MAX_ROWS)
    rows = (*chunk.originals, *(cells for _, cells in chunk.skipped))
    _check_limit("column count", max(map(len, rows), default=0), MAX_COLUMNS)


def check_menu_size(byte_count: int) -> None:
    _check_limit("size", byte_count, MAX_MENU_BYTES)


def _check_limit(quantity: str, value: int, maximum: int) -> None:
    if value > maximum:
        raise RecordRejectedError(
            "too_large",
            f"the menu's {quantity} ({value:,}) exceeds the maximum of {maximum:,}; "
            "split it, or use `dishstream predict --output`",
        )

"""Format detection, and reading of any input file as chunks of dishes, photos and invalid rows."""

import codecs
import io
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import structlog

from dishstream.errors import DishstreamError
from dishstream.files.options import ReadOptions
from dishstream.files.progress import show_progress
from dishstream.files.readers.delimited import read_delimited, read_names
from dishstream.files.readers.json_records import read_json, read_json_lines
from dishstream.files.readers.photo_files import (
    find_photo_files,
    is_photo_file,
    read_photos,
    resolve_image_paths,
)
from dishstream.files.readers.streams import InputStream, open_input
from dishstream.files.readers.text_lines import TextInput
from dishstream.files.rows import STANDARD_INPUT_NAME, Chunk

_WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_TEXT_READERS = {"jsonl": read_json_lines, "json": read_json, "names": read_names}


def read_records(path: str, options: ReadOptions) -> Iterator[Chunk]:
    """Yield the rows of `path` in chunks. `path` is a file, a directory of photos, or `-` for standard input.

    A file-level error raises `DishstreamError`. A row-level error produces a `BadRow`.
    """
    name = STANDARD_INPUT_NAME if path == "-" else path
    with _convert_read_errors(name):
        if path != "-" and Path(path).is_dir():
            yield from read_photos(path, find_photo_files(path), options)
            return
        with open_input(path) as input_stream:
            if path != "-" and options.format is None and is_photo_file(path, input_stream.head):
                yield from read_photos(path, iter([path]), options)
            else:
                base_directory = Path(path).absolute().parent
                yield from _iter_with_progress(
                    name, input_stream, _read_chunks(name, input_stream, options), base_directory
                )


def read_content(name: str, content: bytes, options: ReadOptions) -> Iterator[Chunk]:
    """Yield the rows of a file in memory. `name` is never opened, and image references are not resolved."""
    with _convert_read_errors(name), ExitStack() as exit_stack:
        yield from _read_chunks(name, InputStream(io.BytesIO(content), exit_stack), options)


@contextmanager
def _convert_read_errors(name: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise DishstreamError(f"{name} cannot be read: {error.strerror or error}") from None
    except (EOFError, zlib.error, UnicodeError) as error:
        raise DishstreamError(f"{name} is damaged or truncated: {error}") from None


def _iter_with_progress(
    name: str, input_stream: InputStream, chunks: Iterator[Chunk], base_directory: Path
) -> Iterator[Chunk]:
    row_count = 0
    with show_progress(name, has_total=bool(input_stream.size)) as update_progress:
        for chunk in chunks:
            resolve_image_paths(chunk, base_directory)
            yield chunk
            row_count += len(chunk.rows)
            total_row_count = chunk.metadata.row_count
            update_progress(
                row_count,
                row_count / total_row_count
                if total_row_count and input_stream.size
                else input_stream.get_fraction_read(),
            )
    if not row_count:
        structlog.get_logger().warning(f"{name} contains no records")


def _read_chunks(name: str, input_stream: InputStream, options: ReadOptions) -> Iterator[Chunk]:
    if not input_stream.head.removeprefix(codecs.BOM_UTF8).strip():
        return iter(())
    if options.format == "parquet" or (options.format is None and input_stream.head.startswith(b"PAR1")):
        from dishstream.files.readers.parquet import read_parquet

        return read_parquet(name, input_stream.get_seekable_stream(), options)
    if options.format == "xlsx" or (
        options.format is None and input_stream.head.startswith(_WORKBOOK_SIGNATURES)
    ):
        from dishstream.files.readers.workbook import read_workbook

        return read_workbook(name, input_stream.stream, options)
    text = TextInput(name, input_stream.stream, input_stream.head, options.encoding)
    return _TEXT_READERS.get(options.format or _detect_text_format(name, text.head), read_delimited)(
        name, text, options
    )


def _detect_text_format(name: str, head: str) -> str:
    """Return "csv", "json" or "jsonl", based on the suffix of `name` and the file's first characters."""
    suffix = Path(name.lower().removesuffix(".gz")).suffix
    content = head.lstrip()
    first_line, _, remainder = content.partition("\n")
    if suffix in (".csv", ".tsv"):
        return "csv"
    if content.startswith("[") and content[1:].lstrip()[:1] in '{]["':
        return "json"
    if suffix in (".jsonl", ".ndjson"):
        return "json" if first_line.strip() == "{" else "jsonl"
    if content.startswith("{"):
        return (
            "jsonl" if remainder.lstrip().startswith("{") and "[" not in first_line.rstrip()[-1:] else "json"
        )
    return "json" if suffix == ".json" else "csv"

"""Photos passed as command-line paths, and resolution of the photo paths in a file."""

import os
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from dishstream import limits
from dishstream.errors import DishstreamError, RecordRejectedError
from dishstream.events.normalisation.row_parser import ParseResult
from dishstream.events.serialization.json import PHOTO_PARSER
from dishstream.files.options import ReadOptions
from dishstream.files.rows import CHUNK_ROWS, BadRow, Chunk, FileMetadata, PlainRows, build_chunk

_PHOTO_SUFFIXES = (
    ".jpg",
    ".jpeg",
    ".jfif",
    ".png",
    ".webp",
    ".avif",
    ".heic",
    ".heif",
    ".gif",
    ".bmp",
    ".tif",
    ".tiff",
)
_PHOTO_SIGNATURE = re.compile(
    rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|RIFF....WEBP|....ftyp|II\*\x00|MM\x00\*", re.DOTALL
)
_URL_SCHEME = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+://")


def is_photo_file(path: str, head: bytes) -> bool:
    return path.lower().endswith(_PHOTO_SUFFIXES) or bool(_PHOTO_SIGNATURE.match(head))


def find_photo_files(directory: str) -> Iterator[str]:
    """Yield the photo paths under `directory` recursively, in sorted order, skipping hidden entries."""
    has_photos = False
    for parent, subdirectories, file_names in os.walk(directory):
        subdirectories[:] = sorted(name for name in subdirectories if not name.startswith("."))
        for name in sorted(file_names):
            if name.lower().endswith(_PHOTO_SUFFIXES) and not name.startswith("."):
                has_photos = True
                yield f"{parent.rstrip(os.sep)}{os.sep}{name}"
    if not has_photos:
        raise DishstreamError(
            f"{directory} is a directory with no photos; to read tables, pass the file paths"
        )


def read_photos(input_path: str, paths: Iterator[str], options: ReadOptions) -> Iterator[Chunk]:
    metadata, next_photo_number = FileMetadata(input_path, unit="photo", header=["image"]), 1
    while batch := list(islice(paths, CHUNK_ROWS)):
        photos = [_build_photo(path, options) for path in batch]
        yield build_chunk(
            metadata,
            photos,
            range(next_photo_number, next_photo_number + len(batch)),
            [[path] for path in batch],
        )
        next_photo_number += len(batch)


def resolve_image_paths(chunk: Chunk, base_directory: Path) -> None:
    """Resolve relative image paths against `base_directory`, in place.

    Call this after validation, so that a derived id does not depend on the file's location.
    """
    if isinstance(chunk.rows, PlainRows):
        return
    for row in [row for row in chunk.rows if not isinstance(row, BadRow) and row.image]:
        if not _URL_SCHEME.match(row.image):
            row.image = os.path.normpath(base_directory / row.image.replace("\\", "/"))


def _build_photo(path: str, options: ReadOptions) -> ParseResult:
    fields = {
        "id": path[-limits.MAX_ID_CHARS :],
        "image": str(Path(path).absolute()),
        "source": options.source or "",
    }
    try:
        return PHOTO_PARSER.validate(fields)
    except RecordRejectedError as error:
        return error.strip_traceback()

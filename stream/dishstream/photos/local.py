"""Reads photos from the local filesystem. Decoder processes import it, so it loads no storage client."""

import os
import stat
from pathlib import Path

from dishstream.errors import RecordRejectedError
from dishstream.photos.fetch import read_with_size_limit


def read_stored_photo(root: str, reference: str) -> bytes:
    """Read the regular file `reference`, which must resolve inside `root`. Raises `RecordRejectedError`."""
    if "://" in reference or "\x00" in reference:
        raise create_forbidden_path_error()
    # pathlib would cost a fifth of the time that decoding a small photo takes.
    try:
        prefix = os.path.realpath(root).rstrip(os.sep) + os.sep
        path = os.path.realpath(reference if reference.startswith(os.sep) else prefix + reference)
        if not (path + os.sep).startswith(prefix):
            raise create_forbidden_path_error()
        if not stat.S_ISREG(os.stat(path).st_mode):  # noqa: PTH116  # opening a FIFO would block
            raise RecordRejectedError("photo_unreadable", f"{reference} is not a regular file")
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123
            return read_with_size_limit(file)
    except (OSError, ValueError) as error:
        raise convert_store_error(reference, error) from error


def read_photo_file(path: Path) -> bytes:
    """Read a photo from any local path, as given on the command line. Raises `RecordRejectedError`."""
    try:
        with path.open("rb") as file:
            return read_with_size_limit(file)
    except (OSError, ValueError) as error:
        raise RecordRejectedError("photo_missing", f"{path}: {getattr(error, 'strerror', error)}") from None


def convert_store_error(reference: str, error: Exception) -> RecordRejectedError:
    if isinstance(error, FileNotFoundError):
        # An upload may complete just after the event that refers to it.
        return RecordRejectedError("photo_missing", f"{reference} is not in the photo store", retryable=True)
    cause = getattr(error, "strerror", None) or type(error).__name__
    return RecordRejectedError("photo_unreachable", f"{reference}: {cause}", retryable=True)


def create_forbidden_path_error() -> RecordRejectedError:
    return RecordRejectedError(
        "photo_forbidden", "an image must be an http(s) URL or a path inside the photo store"
    )

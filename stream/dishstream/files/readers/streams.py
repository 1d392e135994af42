"""A file or standard input as a byte stream, with gzip decompression and a peekable prefix."""

import gzip
import io
import os
import shutil
import stat
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any, cast

_HEAD_BYTES = 1 << 20


class InputStream:
    """`head` is a prefix of `stream`. `size` is the size on disk in bytes, or None for a pipe."""

    def __init__(self, raw: IO[bytes], exit_stack: ExitStack) -> None:
        self._raw, self._exit_stack = raw, exit_stack
        self.size = _get_file_size(raw)
        self.head, self.stream = _peek_head(raw)
        self._is_gzip = self.head.startswith(b"\x1f\x8b")
        if self._is_gzip:
            self.head, self.stream = _peek_head(cast(IO[bytes], gzip.GzipFile(fileobj=self.stream)))

    def get_fraction_read(self) -> float | None:
        return self._raw.tell() / self.size if self.size else None

    def get_seekable_stream(self) -> IO[bytes]:
        """Return the content as a seekable file. A pipe or gzip input is first copied to a temporary file."""
        if self.size is not None and not self._is_gzip:
            return self._raw
        temporary_file = self._exit_stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        shutil.copyfileobj(self.stream, temporary_file)
        return temporary_file


@contextmanager
def open_input(path: str) -> Iterator[InputStream]:
    with ExitStack() as exit_stack:
        yield InputStream(
            sys.stdin.buffer if path == "-" else exit_stack.enter_context(Path(path).open("rb")), exit_stack
        )


def _get_file_size(raw: IO[bytes]) -> int | None:
    try:
        file_stat = os.fstat(raw.fileno())
    except io.UnsupportedOperation:
        return None
    return file_stat.st_size if stat.S_ISREG(file_stat.st_mode) else None


def _peek_head(stream: IO[bytes]) -> tuple[bytes, IO[bytes]]:
    """Return up to `_HEAD_BYTES` leading bytes of `stream`, and a stream that still includes them."""
    head = stream.read(_HEAD_BYTES)
    full_stream = io.BufferedReader(_PrefixedStream(head, stream), 1 << 16)
    if len(head) == _HEAD_BYTES:
        # Truncate at a delimiter, so that no character is split. UTF-16 and UTF-32 need 4-byte alignment.
        end_index = max(head.rfind(delimiter) for delimiter in (b"\n", b",", b" "))
        head = head[
            : end_index // 4 * 4 if head.startswith((b"\xff\xfe", b"\xfe\xff")) else end_index + 1 or None
        ]
    return head, full_stream


class _PrefixedStream(io.RawIOBase):
    def __init__(self, head: bytes, remainder: IO[bytes]) -> None:
        self._head, self._remainder = io.BytesIO(head), cast(io.BufferedIOBase, remainder)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        return self._head.readinto(buffer) or self._remainder.readinto1(buffer)

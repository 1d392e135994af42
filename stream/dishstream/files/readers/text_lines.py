"""Encoding detection and line splitting for text inputs."""

import codecs
import io
import re
from collections.abc import Iterator
from functools import partial
from typing import IO

import structlog
from bs4 import UnicodeDammit

from dishstream import limits
from dishstream.errors import DishstreamError, RecordRejectedError
from dishstream.events.normalisation.row_parser import make_row_error
from dishstream.events.serialization.json import make_record_size_error

# Tried in this order if there is no byte-order mark. Statistical detection misidentifies some valid UTF-8 as
# cp1252.
_DEFAULT_ENCODINGS = ["utf-8", "cp1252"]
_UNDECODABLE_BYTE = re.compile("[\udc80-\udcff]")
_NON_ASCII_WORD = re.compile(r"\w*[^\x00-\x7f]\w*")
# Sentinel that replaces a line of `MAX_RECORD_BYTES` or more characters.
_OVERSIZED_LINE = "\udcff\n"


class TextInput:
    """A decoded input. `head` is a prefix of `stream`. Undecodable bytes invalidate only their own row."""

    def __init__(self, file: str, stream: IO[bytes], head: bytes, encoding: str | None) -> None:
        detected_encoding = (
            encoding or UnicodeDammit(head, user_encodings=_DEFAULT_ENCODINGS).original_encoding
        )
        self.encoding = codecs.lookup(detected_encoding or "utf-8").name
        self.stream = io.TextIOWrapper(stream, self.encoding, errors="surrogateescape", newline="")
        self.head = head.decode(self.encoding, errors="replace")
        self.is_plain_utf8 = self.encoding == "utf-8" and not self.head.startswith("\ufeff")
        if self.head.startswith("\ufeff"):
            self.head = self.head[1:]
            self.stream.read(1)
        if self.head.count("\x00") * 4 > len(self.head):
            raise DishstreamError(
                f"{file} is not {self.encoding} text; specify --encoding, such as utf-16-le"
            )
        if not (encoding or self.encoding.startswith("utf")) and (word := _NON_ASCII_WORD.search(self.head)):
            structlog.get_logger().warning(
                f"{file}: read as {self.encoding}, for example {word[0][:40]!r}; "
                "if that is incorrect, specify --encoding"
            )

    def iter_lines(self) -> Iterator[str]:
        read_line = partial(self.stream.readline, limits.MAX_RECORD_BYTES)
        for line in iter(read_line, ""):
            if len(line) < limits.MAX_RECORD_BYTES:
                yield line
                continue
            while line and not line.endswith(("\n", "\r")):
                line = read_line()
            yield _OVERSIZED_LINE

    def find_error(self, text: str) -> RecordRejectedError | None:
        """Return an error if `text` is the oversized-line sentinel or contains undecodable bytes."""
        if text == _OVERSIZED_LINE:
            return make_record_size_error(None)
        if not text.isascii() and _UNDECODABLE_BYTE.search(text):
            return make_row_error(
                f"the row is not valid {self.encoding}; specify the file's encoding with --encoding"
            )
        return None

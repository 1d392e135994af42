"""Splits a JSON file into values: the items of a list that can be streamed, or whole documents."""

import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import IO, Any

import ijson

from dishstream.errors import DishstreamError, RecordRejectedError
from dishstream.events.normalisation import headings
from dishstream.events.serialization.duplicate_keys import build_marked_object
from dishstream.files.readers.nested import DISH_LIST_KEY
from dishstream.files.readers.text_lines import TextInput

_MAX_DOCUMENT_BYTES = 64 << 20
# The ijson paths outside a wrapped list whose values may describe its dishes, or be other dishes.
_CONTEXT_PATH = re.compile(
    r"(?!_?(meta|pag|link|error))(.*\.item\b|.*(categor|section|modifier|option|addon|legend|allerg|contain"
    r"|label|descr|note)|(.*\.)?(name|title|key|tags)\b)",
    re.IGNORECASE,
)


def iter_json_values(file: str, text: TextInput) -> Iterator[Any]:
    """Yield each item of a list, or each whole document. A syntax error is yielded as a final error.

    Objects are built by `build_marked_object`.
    """

    def read_utf8(size: int) -> bytes:
        return text.stream.read(size).encode(errors="surrogateescape")

    prefix = _find_record_prefix(text.head)
    if prefix in ("", "item"):
        yield from _iter_items(_BoundedReader(file, read_utf8), prefix)
        return
    # Categories or a legend may follow a wrapped list, so the file is scanned before any item is yielded.
    with tempfile.TemporaryFile() as spool:
        spool.writelines(iter(partial(read_utf8, 1 << 20), b""))
        spool.seek(0)
        has_context = _has_context(spool, prefix)
        spool.seek(0)
        yield from _iter_items(_BoundedReader(file, spool.read), "" if has_context else prefix)


def _has_context(stream: IO[bytes], prefix: str) -> bool:
    """Whether the document has text outside the list at `prefix` that concerns dishes."""
    with suppress(ijson.JSONError, UnicodeError):  # the error is reported when the items are read
        return any(
            event == "string" and not path.startswith(prefix) and _CONTEXT_PATH.match(path)
            for path, event, _ in ijson.parse(stream, multiple_values=True, use_float=True)
        )
    return False


class _BoundedReader:
    """A byte stream for ijson that limits the size of one value."""

    def __init__(self, file: str, read_bytes: Callable[[int], bytes]) -> None:
        self._file, self._read_bytes = file, read_bytes
        # The bytes read since the last complete value, all of which are held in memory.
        self.pending_bytes = 0

    def read(self, size: int) -> bytes:
        self.pending_bytes += size
        if self.pending_bytes > _MAX_DOCUMENT_BYTES:
            raise DishstreamError(
                f"{self._file}: a nested document must be at most {_MAX_DOCUMENT_BYTES >> 20} MiB; "
                "split it, or export a flat list of dishes"
            )
        return self._read_bytes(size)


class _ObjectPairs:
    """Collects the members of an object from ijson, including those with a duplicate key."""

    def __init__(self) -> None:
        self.pairs: list[tuple[str, Any]] = []

    def __setitem__(self, key: str, value: Any) -> None:
        self.pairs.append((key, value))


def _build_value(value: Any) -> Any:
    if isinstance(value, _ObjectPairs):
        return build_marked_object([(key, _build_value(item)) for key, item in value.pairs])
    return [_build_value(item) for item in value] if isinstance(value, list) else value


def _iter_items(reader: _BoundedReader, prefix: str) -> Iterator[Any]:
    try:
        for value in ijson.items(reader, prefix, map_type=_ObjectPairs, multiple_values=True, use_float=True):
            reader.pending_bytes = 0
            try:
                yield _build_value(value)
            except RecursionError:
                yield RecordRejectedError("invalid_record", "the record is nested too deeply")
    except (ijson.JSONError, UnicodeError) as error:
        cause = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else str(error)
        context = " ".join(" ".join(cause.splitlines()[:2]).split())
        yield RecordRejectedError(
            "invalid_json", f"invalid JSON, so the rest of the file was not read: {context}"
        )


def _find_record_prefix(head: str) -> str:
    """Return the ijson prefix of a list that can be streamed, or "" to read each document whole.

    A wrapped list is streamed if it is the only list in `head`, continues beyond it, and holds flat dishes.
    """
    if head.lstrip().startswith("["):
        return "item"
    list_path, has_plain_names = None, False
    try:
        for path, event, _ in ijson.parse(head.encode()):
            if event == "start_array" and list_path is None:
                list_path = path
            elif (path, event) in ((list_path, "end_array"), ("", "end_map")):
                return ""
            elif event == "string" and not has_plain_names and path.rpartition(".")[0] == f"{list_path}.item":
                has_plain_names = (headings.match_field(path.rpartition(".")[2]) or ("",))[0] in (
                    "item_name",
                    "image",
                )
    except ijson.JSONError:
        pass  # `head` ends before the document does
    key = headings.normalise_heading((list_path or "").rpartition(".")[2])
    return (
        f"{list_path}.item"
        if has_plain_names and (DISH_LIST_KEY.fullmatch(key) or key in ("data", "menu"))
        else ""
    )

"""Packs many records into one blob, to amortise SQLite's per-row overhead.

A chunk holds little-endian int32 values followed by bytes: the header count of each record, the length of
every field (-1 for None), then the fields. Fields are ordered as all keys, all values, all header names, all
header values.
"""

import struct
from collections.abc import Iterator, Sequence
from itertools import accumulate, count, islice, pairwise, repeat
from typing import Any, NamedTuple

from dishstream.events.topics import Headers, Message

_MAX_CHUNK_RECORDS = 1_000
_MAX_CHUNK_BYTES = 1 << 20


class StoredRecord(NamedTuple):
    offset: int
    timestamp: int
    key: bytes | None
    value: bytes | None
    headers: Headers


class Chunk(NamedTuple):
    record_count: int
    body: bytes


def pack_chunks(messages: Sequence[Message]) -> Iterator[Chunk]:
    for start in range(0, len(messages), _MAX_CHUNK_RECORDS):
        yield from _pack_with_size_limit(messages[start : start + _MAX_CHUNK_RECORDS])


def _pack_with_size_limit(messages: Sequence[Message]) -> Iterator[Chunk]:
    keys, values, headers = zip(*messages, strict=True)
    header_pairs = [pair for record_headers in headers if record_headers for pair in record_headers]
    fields = [
        *keys,
        *values,
        *[name.encode() for name, _ in header_pairs],
        *[value for _, value in header_pairs],
    ]
    lengths = [-1 if field is None else len(field) for field in fields]
    if sum(lengths) > _MAX_CHUNK_BYTES and len(messages) > 1:
        midpoint = len(messages) // 2
        yield from _pack_with_size_limit(messages[:midpoint])
        yield from _pack_with_size_limit(messages[midpoint:])
        return
    index_bytes = struct.pack(f"<{len(messages) + len(lengths)}i", *map(len, headers), *lengths)
    yield Chunk(len(messages), b"".join([index_bytes, *filter(None, fields)]))


def unpack_chunk(start: int, stop: int, timestamp: int, body: bytes) -> list[StoredRecord]:
    """Decode the chunk `body`, which holds the offsets from `start` up to but excluding `stop`."""
    record_count = stop - start
    header_counts = struct.unpack_from(f"<{record_count}i", body)
    pair_count = sum(header_counts)
    lengths = struct.unpack_from(f"<{2 * (record_count + pair_count)}i", body, 4 * record_count)
    fields = _slice_fields(body, 4 * (record_count + len(lengths)), lengths)
    keys, values, header_fields = (
        fields[:record_count],
        fields[record_count : 2 * record_count],
        fields[2 * record_count :],
    )
    header_pairs = zip(map(bytes.decode, header_fields[:pair_count]), header_fields[pair_count:], strict=True)
    headers = [
        tuple(islice(header_pairs, header_count)) if header_count else () for header_count in header_counts
    ]
    rows = zip(count(start), repeat(timestamp), keys, values, headers)
    # Three times as fast as calling the class, whose `__new__` is implemented in Python.
    return list(map(tuple.__new__, repeat(StoredRecord), rows))


def _slice_fields(body: bytes, position: int, lengths: Sequence[int]) -> list[Any]:
    spans = pairwise(accumulate([length if length > 0 else 0 for length in lengths], initial=position))
    return [
        None if length < 0 else body[start:stop] for length, (start, stop) in zip(lengths, spans, strict=True)
    ]

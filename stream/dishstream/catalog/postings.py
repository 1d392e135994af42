"""The stored form of the name index: for each word of a name, its dish and what a filter needs of that dish.

A search therefore applies labels and sources to a word's occurrences without reading their rows. Words and
hashes are truncated, so the result is a superset, which the search verifies.
"""

from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

# Postings are grouped by the first bytes of their word, and hold the next ones.
BUCKET_BYTES, _SUFFIX_BYTES = 3, 6
_POSTING = np.dtype(
    [("number", "<u4"), ("values_id", "<u4"), ("source_hash", "<u2"), ("suffix", f"S{_SUFFIX_BYTES}")]
)
_WORD = np.dtype([("bucket", np.uint8, BUCKET_BYTES), ("suffix", f"S{_SUFFIX_BYTES}")])
_BUCKET_WEIGHTS = 256 ** np.arange(BUCKET_BYTES)[::-1]


def encode_postings(rows: Sequence[Sequence[Any]]) -> list[tuple[int, bytes]]:
    """Return each bucket and its postings. A row is a number, `values_id`, source hash and search terms."""
    if not rows:
        return []
    numbers, values_ids, source_hashes, names = zip(*rows, strict=True)
    words = np.array(" ".join(names).encode().split(b" "), f"S{_WORD.itemsize}").view(_WORD)
    buckets = words["bucket"] @ _BUCKET_WEIGHTS
    order = np.argsort(buckets)
    dish_indices = np.repeat(np.arange(len(names)), [name.count(" ") + 1 for name in names])[order]
    postings = np.empty(len(words), _POSTING)
    postings["suffix"] = words["suffix"][order]
    for field, column in (("number", numbers), ("values_id", values_ids), ("source_hash", source_hashes)):
        postings[field] = np.array(column, np.int64)[dish_indices]
    keys, starts = np.unique(buckets[order], return_index=True)
    data, bounds = postings.tobytes(), (np.append(starts, len(words)) * _POSTING.itemsize).tolist()
    return [(key, data[bounds[index] : bounds[index + 1]]) for index, key in enumerate(keys.tolist())]


def compute_bucket_range(prefix: str) -> tuple[int, int]:
    """Return the first and the last bucket of the words that start with `prefix`."""
    start = prefix.encode()[:BUCKET_BYTES]
    return int.from_bytes(start.ljust(BUCKET_BYTES, b"\0")), int.from_bytes(
        start.ljust(BUCKET_BYTES, b"\xff")
    )


def match_postings(
    blobs: Iterable[bytes], prefix: str, source_hash: int | None, values_ids: Collection[int] | None
) -> NDArray[np.uint32]:
    """Return the numbers that may match. `blobs` are the postings of the buckets of `prefix`."""
    postings = np.frombuffer(b"".join(blobs), _POSTING)
    is_match = np.strings.startswith(postings["suffix"], prefix.encode()[BUCKET_BYTES : _WORD.itemsize])
    if source_hash is not None:
        is_match &= postings["source_hash"] == source_hash & 0xFFFF
    numbers: NDArray[np.uint32] = postings["number"][is_match]
    if values_ids is not None:
        requested = np.array(list(values_ids), np.int64).astype(np.uint32)
        numbers = numbers[np.isin(postings["values_id"][is_match], requested)]
    return numbers

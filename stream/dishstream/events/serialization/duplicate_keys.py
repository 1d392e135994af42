"""Detects duplicate keys in JSON objects. Parsers keep only the last value, which could drop an allergen."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import orjson

from dishstream.errors import RecordRejectedError

# The key under which `build_marked_object` stores the error of an object.
_ERROR_KEY = "\0"
_ESCAPED_COLON = re.compile(rb"\\u003[aA]")
# The batch filter compares the last 8 bytes of keys. An escape, at most 6 bytes long, can overlap them.
_SUFFIX_BYTES, _ESCAPE_BYTES = 8, 6
_PADDING = b"\0" * (_SUFFIX_BYTES + 1)
_LOW_BITS, _HIGH_BITS = np.uint64(0x0101010101010101), np.uint64(0x8080808080808080)
_QUOTE, _COLON, _BACKSLASH, _SPACE = b'":\\ '
_ROW_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
# A smaller batch does not repay the filter's fixed cost.
_MIN_FILTERED_BATCH_SIZE = 16
_MAX_SKIPPED_WHITESPACE = 8


def build_marked_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Return `pairs` as a dict. If a key is duplicated, it holds an error for `find_marked_errors`."""
    fields = dict(pairs)
    if len(fields) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        detail = f"duplicate key {key[:100]!r}: a key must occur only once in a JSON object"
        fields[_ERROR_KEY] = RecordRejectedError("invalid_json", detail)
    return fields


def find_marked_errors(value: Any) -> list[RecordRejectedError]:
    """Return the errors that `build_marked_object` stored at any depth of `value`."""
    errors, containers = [], [[value]]
    while containers:
        for item in containers.pop():
            if isinstance(item, dict):
                containers.append(list(item.values()))
            elif isinstance(item, list):
                containers.append(item)
            elif isinstance(item, RecordRejectedError):
                errors.append(item)
    return errors


def mark_duplicate_keys(text: bytes, value: Any) -> Any:
    """Return `value`, which was parsed from `text`, or a marked copy if `text` has a duplicate key."""
    with suppress(orjson.JSONEncodeError):
        # Every member that the parser dropped had a colon.
        if orjson.dumps(value).count(b":") == text.count(b":") and not _ESCAPED_COLON.search(text):
            return value
    marked = json.loads(text, object_pairs_hook=build_marked_object)
    return marked if find_marked_errors(marked) else value


def check_unique_keys(text: bytes, value: Any) -> None:
    """Raise `RecordRejectedError` if `text`, from which `value` was parsed, has a duplicate key."""
    if (marked := mark_duplicate_keys(text, value)) is not value:
        raise find_marked_errors(marked)[0]


def has_duplicate_keys(values: Sequence[bytes] | Sequence[str], parsed_key_count: int = 0) -> bool:
    """Whether any object in `values`, each of which must be valid JSON, has a duplicate key.

    `parsed_key_count` is a lower bound on the keys that a parser kept. If it is exact, the check is faster.
    """
    texts: Sequence[Any] = values
    if texts and isinstance(texts[0], str):
        texts = list(map(str.encode, texts))
    if parsed_key_count and parsed_key_count == _count_key_separators(texts):
        return False
    rows = _find_candidate_rows(texts) if len(texts) >= _MIN_FILTERED_BATCH_SIZE else range(len(texts))
    return any(mark_duplicate_keys(texts[row], value := json.loads(texts[row])) is not value for row in rows)


def _count_key_separators(texts: Sequence[bytes]) -> int:
    """Return an upper bound on the keys in `texts`: the colons after a quote and optional whitespace."""
    data = np.frombuffer(b"".join(texts), np.uint8)
    offsets, count = (data == _COLON).nonzero()[0], 0
    for _ in range(_MAX_SKIPPED_WHITESPACE):
        offsets -= 1
        previous_bytes = data[offsets]
        count += previous_bytes.tobytes().count(_QUOTE)
        if not len(offsets := offsets[previous_bytes <= _SPACE]):
            break
    return count + len(offsets)


def _find_candidate_rows(texts: Sequence[bytes]) -> list[int]:
    """Return a superset of the indices of the `texts` that have a duplicate key, without parsing them."""
    joined = b"".join([_PADDING, *texts])
    data = np.frombuffer(joined, np.uint8)
    end_offsets = np.fromiter(map(len, texts), np.int64, len(texts)).cumsum() + len(_PADDING)
    before_colons = (data == _COLON).nonzero()[0] - 1
    previous_bytes = data[before_colons]
    key_ends = before_colons[previous_bytes == _QUOTE]

    # Each suffix is big-endian, so the lowest byte that equals a quote is the key's opening quote.
    words = np.ndarray(len(joined) - _SUFFIX_BYTES + 1, ">u8", joined, strides=(1,))
    suffixes = words[key_ends - _SUFFIX_BYTES].astype(np.uint64) ^ (_LOW_BITS * np.uint64(_QUOTE))
    quote_flags = (suffixes - _LOW_BITS) & ~suffixes & _HIGH_BITS
    suffixes &= quote_flags ^ (quote_flags - np.uint64(1))
    hashes = suffixes + end_offsets.searchsorted(key_ends).astype(np.uint64) * _ROW_MULTIPLIER
    ordered = np.sort(hashes)
    repeated = ordered[1:][ordered[1:] == ordered[:-1]]
    offsets = [key_ends[np.isin(hashes, repeated)]] if len(repeated) else []

    # Suffixes cannot be compared if whitespace precedes the colon, or if they overlap an escape.
    spaces = before_colons[previous_bytes <= _SPACE]
    offsets.append(spaces[data[spaces - 1] <= _QUOTE])
    if _BACKSLASH in joined and len(key_ends):
        escapes = (data[: key_ends[-1]] == _BACKSLASH).nonzero()[0]
        next_key_ends = key_ends[key_ends.searchsorted(escapes)]
        offsets.append(next_key_ends[next_key_ends - escapes < _SUFFIX_BYTES + _ESCAPE_BYTES])
    return list(set(end_offsets.searchsorted(np.concatenate(offsets)).tolist()))

"""Serializes predictions as JSON. One kernel concatenates pre-encoded fragments."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import orjson
from numpy import uint64 as u64
from numpy.typing import NDArray

from dishstream.events.columns import DishColumns
from dishstream.events.digest import compute_digest_array
from dishstream.events.labels import LabelValue
from dishstream.text.inference.withheld import WITHHELD_REASONS
from dishstream.text.tokenization.scanner import TokenArrays
from dishstream.text.tokenization.tokens import Tokens, WordRowCache
from dishstream.utils.intrinsics import BLOCK_BYTES, copy_block
from dishstream.utils.jit import kernel

LabelColumns = tuple[tuple[str, tuple[LabelValue, ...]], ...]

_WORD_ROW_BYTES = 2 * BLOCK_BYTES
_MAX_WORD_BYTES = _WORD_ROW_BYTES - 1
_PADDING = bytes(BLOCK_BYTES)
_CHUNK_SIZE = 256
_FIXED_FRAGMENTS = (
    b'{"id":',
    b'false,"labels":{',
    b'true,"labels":{',
    b"]},",
    b'],"corrected":true},',
    b"}}",
    b"]}},",
    *(
        b'],%b"withheld":{"reason":"%b","terms":[' % (corrected, reason.encode())
        for reason in WITHHELD_REASONS
        for corrected in (b"", b'"corrected":true,')
    ),
    *(b'%d.%03d,"because":[' % divmod(thousandths, 1000) for thousandths in range(1001)),
)
_RECORD_START, _NOT_NOVEL, _NOVEL, _LABEL_END, _CORRECTED_LABEL_END, _RECORD_END = range(6)
_WITHHELD_LABEL_END, _FIRST_REASON = 6, 7
_FIRST_PROBABILITY = _FIRST_REASON + 2 * len(WITHHELD_REASONS)
_MAX_FIXED_BYTES_PER_LABEL = 32 + max(map(len, _FIXED_FRAGMENTS))
_HEX_DIGITS = np.frombuffer(b"0123456789abcdef", np.uint8)
_DIGEST_LENGTH = 16
_LABELS_KEY = b',"labels":{'
_QUOTE, _BACKSLASH, _COMMA, _SPACE = b'"\\, '


class PredictionTable(NamedTuple):
    """Arrays of shape (dishes, columns)."""

    best: NDArray[np.int16]
    """An index into the column's classes. A negative index omits the label."""
    probabilities: NDArray[np.float32]
    withheld_reasons: NDArray[np.uint8]
    """An index into WITHHELD_REASONS. It is 0 if `best` is also the `value`."""
    is_corrected: NDArray[np.bool_]


class _Headers(NamedTuple):
    """The fields that precede `labels`."""

    ids_json: NDArray[np.uint8]
    """All the ids, as one JSON array."""
    sources_json: NDArray[np.uint8]
    """For each distinct source, the text between the id and the digest."""
    source_offsets: NDArray[np.int64]
    source_indices: NDArray[np.intp]
    digests: NDArray[np.uint64]
    version_json: NDArray[np.uint8]
    is_novel: NDArray[np.bool_]


class _Explanations(NamedTuple):
    spans: NDArray[np.int32]
    withheld_spans: NDArray[np.int32]
    tokens: TokenArrays
    encoded_words: NDArray[np.uint8]


class _Fragments(NamedTuple):
    """Fragment `f` is `data[offsets[f] : offsets[f + 1]]`."""

    data: NDArray[np.uint8]
    offsets: NDArray[np.int64]
    first_by_column: NDArray[np.int64]
    """Each column has two fragments per class: with a null `value`, then with that class as `value`."""
    max_record_bytes: int
    """An upper bound on one record, excluding its id, source, version and terms."""


def render_predictions(
    dishes: DishColumns,
    version: int,
    is_novel: NDArray[np.bool_],
    columns: LabelColumns,
    table: PredictionTable,
    tokens: Tokens,
    spans: NDArray[np.int32],
    withheld_spans: NDArray[np.int32],
) -> list[bytes]:
    """Return one JSON document per dish.

    `spans` and `withheld_spans` have shape (dishes, columns, terms, 2): the start and stop token of each term
    of `because` and of `withheld.terms`. An empty span ends the list.
    """
    fragments = _build_fragments(columns)
    sources = [b',"source":%b,"record_digest":"' % orjson.dumps(name) for name in dishes.sources.names]
    source_sizes = np.array([0, *map(len, sources)])
    headers = _Headers(
        ids_json=np.frombuffer(orjson.dumps(dishes.ids), np.uint8),
        sources_json=np.frombuffer(b"".join([*sources, _PADDING]), np.uint8),
        source_offsets=source_sizes.cumsum(),
        source_indices=dishes.sources.indices,
        digests=compute_digest_array(dishes),
        version_json=np.frombuffer(b'","model_version":%d,"novel":' % version, np.uint8),
        is_novel=is_novel,
    )
    explanations = _Explanations(spans, withheld_spans, tokens.arrays, _get_encoded_words(tokens))
    token_count = _count_tokens(spans.reshape(-1)) + _count_tokens(withheld_spans.reshape(-1))
    capacity = (
        len(headers.ids_json)
        + len(dishes) * (max(map(len, sources)) + len(headers.version_json) + fragments.max_record_bytes)
        + token_count * (_MAX_WORD_BYTES + 3)
        + BLOCK_BYTES
    )
    output = np.empty(capacity, np.uint8)
    documents: list[bytes] = []
    id_offset = 1
    # Reusing the start of `output` keeps it in the CPU cache, and avoids page faults.
    for first_row in range(0, len(dishes), _CHUNK_SIZE):
        bounds = np.zeros(min(_CHUNK_SIZE, len(dishes) - first_row) + 1, np.int64)
        id_offset = _write_json_lines(
            headers, table, explanations, fragments, first_row, id_offset, bounds, output
        )
        data = output[: bounds[-1]].tobytes()
        documents += [data[start:stop] for start, stop in pairwise(bounds.tolist())]
    return documents


def render_option(name: str, prediction: bytes) -> bytes:
    """Convert the `prediction` of a dish with one option to an element of `options`."""
    # The key cannot occur inside a string, where its quotes would be escaped.
    return b'{"name":%b%b' % (orjson.dumps(name), prediction[prediction.index(_LABELS_KEY) :])


def append_options(prediction: bytes, options: list[bytes]) -> bytes:
    return b'%b,"options":[%b]}' % (prediction[:-1], b",".join(options))


@lru_cache(maxsize=16)
def _build_fragments(columns: LabelColumns) -> _Fragments:
    fragments, first_by_column, max_record_bytes = list(_FIXED_FRAGMENTS), [], 32 + _DIGEST_LENGTH
    for label, classes in columns:
        first_by_column.append(len(fragments))
        fragments += [
            b'%b:{"value":%b,"best":%b,"p":' % (orjson.dumps(label), orjson.dumps(value), orjson.dumps(best))
            for best in classes
            for value in (None, best)
        ]
        max_record_bytes += max(map(len, fragments[first_by_column[-1] :])) + _MAX_FIXED_BYTES_PER_LABEL
    return _Fragments(
        data=np.frombuffer(b"".join([*fragments, _PADDING]), np.uint8),
        offsets=np.cumsum([0, *map(len, fragments)]),
        first_by_column=np.array(first_by_column, np.int64),
        max_record_bytes=max_record_bytes,
    )


def _encode_words(words: Sequence[str]) -> NDArray[np.uint8]:
    """Return one UTF-8 row per word, which ends with its length. No token has a character to escape."""
    encoded = [word.encode()[:_MAX_WORD_BYTES].decode(errors="ignore").encode() for word in words]
    rows = np.array(encoded, f"S{_WORD_ROW_BYTES}")[:, None].view(np.uint8)
    rows[:, -1] = list(map(len, encoded))
    return rows


_get_encoded_words = WordRowCache(_encode_words, np.uint8, (_WORD_ROW_BYTES,))


@kernel
def _count_tokens(flat_spans: NDArray[np.int32]) -> int:
    token_count = 0
    for span in range(len(flat_spans) // 2):
        token_count += int(flat_spans[2 * span + 1] - flat_spans[2 * span])
    return token_count


@kernel
def _write_json_lines(
    headers: _Headers,
    table: PredictionTable,
    explanations: _Explanations,
    fragments: _Fragments,
    first_row: int,
    id_offset: int,
    bounds: NDArray[np.int64],
    output: NDArray[np.uint8],
) -> int:
    """Write the dishes from `first_row` to `output`, and each document's end offset to `bounds[1:]`.

    `id_offset` is the offset of the first id in `headers.ids_json`. Returns that of the next chunk.
    """
    ids_json, version_json = headers.ids_json, headers.version_json
    tokens, encoded_words = explanations.tokens, explanations.encoded_words

    def write_bytes(source: NDArray[np.uint8], start: int, size: int, offset: int) -> int:
        """The excess of the last block is overwritten by the next write."""
        for block in range(0, size, BLOCK_BYTES):
            copy_block(output, offset + block, source, start + block)
        return offset + size

    def write_fragment(fragment: int, offset: int) -> int:
        start = fragments.offsets[u64(fragment)]
        size = fragments.offsets[u64(fragment + 1)] - start
        return write_bytes(fragments.data, start, size, offset)

    def write_terms(spans: NDArray[np.int32], dish: int, column: int, offset: int) -> int:
        for term in range(spans.shape[2]):
            term_start, term_stop = spans[dish, column, term, 0], spans[dish, column, term, 1]
            if term_start == term_stop:
                break
            for token in range(term_start, term_stop):
                if token == term_start or tokens.gaps[token]:
                    output[offset] = _QUOTE if token == term_start else _SPACE
                    offset += 1
                word = int(tokens.ids[u64(token)])
                size = int(encoded_words[u64(word), _MAX_WORD_BYTES])
                offset = write_bytes(encoded_words, word * _WORD_ROW_BYTES, size, offset)
            output[offset], output[offset + 1] = _QUOTE, _COMMA
            offset += 2
        return offset - int(output[offset - 1] == _COMMA)

    offset = 0
    for dish in range(first_row, first_row + len(bounds) - 1):
        offset, id_start, is_escaped = write_fragment(_RECORD_START, offset), id_offset, False
        while id_offset == id_start or is_escaped or ids_json[u64(id_offset)] != _QUOTE:
            is_escaped = not is_escaped and ids_json[u64(id_offset)] == _BACKSLASH
            output[u64(offset)] = ids_json[u64(id_offset)]
            offset, id_offset = offset + 1, id_offset + 1
        output[offset] = _QUOTE
        source_start = headers.source_offsets[headers.source_indices[dish]]
        source_size = headers.source_offsets[headers.source_indices[dish] + 1] - source_start
        offset = write_bytes(headers.sources_json, source_start, source_size, offset + 1)
        for digit in range(_DIGEST_LENGTH):
            output[u64(offset + digit)] = _HEX_DIGITS[headers.digests[dish] >> u64(60 - 4 * digit) & u64(15)]
        offset += _DIGEST_LENGTH
        for byte in range(len(version_json)):
            output[u64(offset + byte)] = version_json[byte]
        offset, id_offset = offset + len(version_json), id_offset + 2
        offset = write_fragment(_NOVEL if headers.is_novel[dish] else _NOT_NOVEL, offset)
        for column in range(len(fragments.first_by_column)):
            if table.best[dish, column] < 0:
                continue
            reason = int(table.withheld_reasons[dish, column])
            is_corrected = table.is_corrected[dish, column]
            variant = 2 * int(table.best[dish, column]) + int(reason == 0)
            offset = write_fragment(fragments.first_by_column[column] + variant, offset)
            # Rounded down, so that only a correction has a probability of 1.000.
            thousandths = int(float(table.probabilities[dish, column]) * 1000)
            offset = write_fragment(_FIRST_PROBABILITY + min(max(thousandths, 0), 1000), offset)
            offset = write_terms(explanations.spans, dish, column, offset)
            label_end = _CORRECTED_LABEL_END if is_corrected else _LABEL_END
            if reason:
                offset = write_fragment(_FIRST_REASON + 2 * reason + int(is_corrected), offset)
                offset = write_terms(explanations.withheld_spans, dish, column, offset)
                label_end = _WITHHELD_LABEL_END
            offset = write_fragment(label_end, offset)
        offset = write_fragment(_RECORD_END, offset - int(output[offset - 1] == _COMMA))
        bounds[dish - first_row + 1] = offset
    return id_offset

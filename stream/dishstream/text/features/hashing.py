"""Feature hashing for a batch of dishes, with a namespace per field. Training and serving share it."""

from functools import cache
from typing import NamedTuple

import numpy as np
from numpy import uint64 as u64
from numpy.typing import NDArray

from dishstream.text.tokenization.folding import COMMA
from dishstream.text.tokenization.scanner import TokenArrays
from dishstream.text.tokenization.tokens import (
    DESCRIPTION,
    FIELD_COUNT,
    INGREDIENTS,
    LEARNED_FIELD_COUNT,
    NAME,
    Tokens,
    tokenize,
)
from dishstream.text.tokenization.word_table import WordArrays
from dishstream.utils.intrinsics import prefetch
from dishstream.utils.jit import kernel

# Feature kinds. The first three equal the indices of their fields.
NAME_WORD, INGREDIENT_WORD, DESCRIPTION_WORD, INGREDIENT_BIGRAM, NAME_BIGRAM = range(5)
NAME_NGRAM, SOURCE_WORD, EVIDENCE, SOURCE_EVIDENCE = range(5, 9)

# From its lowest bit, a feature code holds a hash, the kind and, in the replay memory, a frequency level.
HASH_BITS = 22
KIND_BITS = 4
HASH_COUNT = 1 << HASH_BITS
MAX_FEATURES = 256

_NGRAM_LENGTH = 4
_MAX_NGRAMS_PER_WORD = 16
_MAX_WORDS_BY_FIELD = (24, 96, 24)
_HASH_MULTIPLIER = 0x9E3779B97F4A7C15
_WORD_SLOT_COUNT = 4096
# Stop words, numbers and symbols produce no features. Negations are not stop words.
_STOP_WORDS = "a an and at by for in is it of on or the to with"
_MIN_LETTER_CODE = ord("a")


class Features(NamedTuple):
    """The features of dish `d` are `codes[offsets[d] : offsets[d + 1]]`."""

    codes: NDArray[np.uint32]
    token_indices: NDArray[np.int32]
    """The token that produced each feature (the second of a bigram), or -1 for lexicon evidence."""
    offsets: NDArray[np.int64]


class _WordFilters(NamedTuple):
    """Direct-mapped tables, indexed by a word's hash modulo _WORD_SLOT_COUNT."""

    stop_word_hashes: NDArray[np.uint64]
    last_occurrences: NDArray[np.int64]
    """The word and field last seen in each slot, so that a word counts once per field, barring collisions."""


def extract_features(
    tokens: Tokens, source_hashes: NDArray[np.int64], evidence_categories: NDArray[np.int64]
) -> Features:
    """`source_hashes` has shape (dishes,), and `evidence_categories` has shape (dishes, categories)."""
    capacity = len(source_hashes) * MAX_FEATURES
    offsets = np.zeros(len(source_hashes) + 1, np.int64)
    features = Features(np.empty(capacity, np.uint32), np.empty(capacity, np.int32), offsets)
    filters = _WordFilters(_build_stop_word_table(), np.full(_WORD_SLOT_COUNT, -1, np.int64))
    _extract_features(
        tokens.arrays, tokens.words.arrays, filters, source_hashes.view(u64), evidence_categories, features
    )
    return Features(features.codes[: offsets[-1]], features.token_indices[: offsets[-1]], offsets)


@cache
def _build_stop_word_table() -> NDArray[np.uint64]:
    tokens, table = tokenize.split_texts([_STOP_WORDS]), np.zeros(_WORD_SLOT_COUNT, u64)
    hashes = tokens.words.hashes[tokens.ids]
    table[hashes % u64(_WORD_SLOT_COUNT)] = hashes
    return table


@kernel
def get_feature_kind(code: np.uint32) -> int:
    return (np.int64(code) >> HASH_BITS) & ((1 << KIND_BITS) - 1)  # type: ignore[return-value]


@kernel
def _encode_feature(digest: np.uint64, kind: int) -> np.uint64:
    mixed = (digest ^ digest >> u64(29) ^ u64(kind + 1) << u64(40)) * u64(_HASH_MULTIPLIER)
    return mixed >> u64(64 - HASH_BITS) | u64(kind) << u64(HASH_BITS)


@kernel
def _extract_features(
    tokens: TokenArrays,
    words: WordArrays,
    filters: _WordFilters,
    source_hashes: NDArray[np.uint64],
    evidence_categories: NDArray[np.int64],
    features: Features,
) -> None:
    codes, count = features.codes, 0
    for dish in range(len(source_hashes)):
        # Leaves capacity for all the features of one more word.
        max_count = count + MAX_FEATURES - _MAX_NGRAMS_PER_WORD - 3
        for token in range(
            tokens.offsets[dish * FIELD_COUNT], tokens.offsets[dish * FIELD_COUNT + LEARNED_FIELD_COUNT]
        ):
            word = u64(tokens.ids[u64(token)])
            prefetch(words.hashes, word)
            prefetch(words.code_points, words.offsets[word])
        for index in range(evidence_categories.shape[1]):
            category_hash = u64(evidence_categories[dish, index] << 8 | index + 1) * u64(_HASH_MULTIPLIER)
            codes[count] = _encode_feature(category_hash, EVIDENCE)
            codes[count + 1] = _encode_feature(category_hash ^ source_hashes[dish], SOURCE_EVIDENCE)
            features.token_indices[count] = features.token_indices[count + 1] = -1
            count += 2
        for field in range(LEARNED_FIELD_COUNT):
            text_index = dish * FIELD_COUNT + field
            first_token, previous_hash = tokens.offsets[text_index], u64(0)
            stop_token = min(tokens.offsets[text_index + 1], first_token + _MAX_WORDS_BY_FIELD[field])
            for token in range(first_token, stop_token):
                word = u64(tokens.ids[u64(token)])
                start, stop = words.offsets[word], words.offsets[word + u64(1)]
                word_hash, first_feature = words.hashes[word], count
                slot = word_hash % u64(_WORD_SLOT_COUNT)
                if (
                    count > max_count
                    or words.code_points[u64(start)] < _MIN_LETTER_CODE
                    or filters.stop_word_hashes[slot] == word_hash
                ):
                    previous_hash *= u64(tokens.gaps[u64(token)] < COMMA)
                    continue
                if previous_hash and tokens.gaps[u64(token)] < COMMA and field != DESCRIPTION:
                    kind = INGREDIENT_BIGRAM if field == INGREDIENTS else NAME_BIGRAM
                    bigram_hash = previous_hash * u64(_HASH_MULTIPLIER) + word_hash
                    codes[u64(count)] = _encode_feature(bigram_hash, kind)
                    count += 1
                previous_hash = word_hash
                occurrence = np.int64(word_hash >> u64(32)) << 31 | text_index
                if filters.last_occurrences[slot] != occurrence:
                    filters.last_occurrences[slot] = occurrence
                    codes[u64(count)] = _encode_feature(word_hash, field)
                    count += 1
                    if field == NAME:
                        codes[u64(count)] = _encode_feature(word_hash ^ source_hashes[dish], SOURCE_WORD)
                        count += 1
                        # The word is padded with a boundary symbol, 1, at each end.
                        window = u64(1)
                        for index in range(min(stop - start + 1, _MAX_NGRAMS_PER_WORD)):
                            letter = words.code_points[u64(start + index)] if start + index < stop else 1
                            window = window << u64(64 // _NGRAM_LENGTH) | u64(letter) & u64(0xFFFF)
                            if index >= _NGRAM_LENGTH - 2:
                                codes[u64(count)] = _encode_feature(window, NAME_NGRAM)
                                count += 1
                for feature in range(first_feature, count):
                    features.token_indices[u64(feature)] = token
        features.offsets[dish + 1] = count

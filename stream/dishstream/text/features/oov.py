"""Out-of-vocabulary (OOV) rates. A word is in the vocabulary only for the fields in which it was learned."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dishstream.text.features.featurizer import FeaturizedBatch
from dishstream.text.features.hashing import (
    DESCRIPTION_WORD,
    HASH_COUNT,
    NAME_WORD,
    Features,
    get_feature_kind,
)
from dishstream.text.lexicon.evidence import IS_KNOWN, WORD_STATE
from dishstream.utils.jit import kernel


class OOVRates(NamedTuple):
    """Arrays of shape (dishes,)."""

    overall: NDArray[np.float32]
    """The fraction of all the dish's words that the model has not learned."""
    name: NDArray[np.float32]
    """The same fraction for the words of its name."""
    unrecognized_name_words: NDArray[np.float32]
    """The number of words in its name that are unknown to both the model and the lexicon."""
    novelty: NDArray[np.float32]
    """The fraction of words that are unknown to both: in its name or overall, whichever is greater."""


def find_known_words(vocabulary_bitmap: NDArray[np.uint8], codes: NDArray[np.uint32]) -> NDArray[np.bool_]:
    """Return a mask of the `codes` that are learned words. `vocabulary_bitmap` has one bit per hash."""
    is_known = np.empty(len(codes), np.bool_)
    _find_known_words(vocabulary_bitmap, codes, is_known)
    return is_known


def compute_oov_rates(batch: FeaturizedBatch, is_known: NDArray[np.bool_]) -> OOVRates:
    """`is_known` has one element per feature of `batch`."""
    rates = OOVRates(*np.empty((4, len(batch.tokens)), np.float32))
    _compute_oov_rates(batch.features, is_known, batch.evidence.words[WORD_STATE], rates)
    return rates


@kernel
def _find_known_words(
    vocabulary_bitmap: NDArray[np.uint8], codes: NDArray[np.uint32], is_known: NDArray[np.bool_]
) -> None:
    for feature in range(len(codes)):
        mask = HASH_COUNT - 1 if get_feature_kind(codes[feature]) <= DESCRIPTION_WORD else 0
        bit = np.int64(codes[feature]) & mask
        is_known[feature] = np.int64(vocabulary_bitmap[np.uint64(bit >> 3)]) << (bit & 7) & 0x80 != 0


@kernel
def _compute_oov_rates(
    features: Features, is_known: NDArray[np.bool_], token_states: NDArray[np.uint32], rates: OOVRates
) -> None:
    codes, offsets = features.codes, features.offsets
    for dish in range(len(offsets) - 1):
        word_count = name_word_count = known_count = known_name_count = 0
        for index in range(offsets[dish], offsets[dish + 1]):
            feature = np.uint64(index)
            kind = get_feature_kind(codes[feature])
            word_count += kind <= DESCRIPTION_WORD
            name_word_count += kind == NAME_WORD
            known_count += (kind <= DESCRIPTION_WORD) & is_known[feature]
            known_name_count += (kind == NAME_WORD) & is_known[feature]
        recognized_count, recognized_name_count = known_count, known_name_count
        for index in range(offsets[dish], offsets[dish + 1] if known_count < word_count else 0):
            kind = get_feature_kind(codes[index])
            if kind <= DESCRIPTION_WORD and not is_known[index]:
                is_recognized = token_states[features.token_indices[index]] & IS_KNOWN != 0
                recognized_count += is_recognized
                recognized_name_count += is_recognized & (kind == NAME_WORD)
        rates.overall[dish] = 1 - known_count / max(word_count, 1)
        rates.name[dish] = 1 - known_name_count / max(name_word_count, 1)
        rates.unrecognized_name_words[dish] = name_word_count - recognized_name_count
        rates.novelty[dish] = 1 - min(
            recognized_count / max(word_count, 1), recognized_name_count / max(name_word_count, 1)
        )

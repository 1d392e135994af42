"""Document frequencies, counted by River. The more frequent a term, the lower its learning rate."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from river.feature_extraction import TFIDF

from dishstream.snapshot import State
from dishstream.text.features.hashing import (
    DESCRIPTION_WORD,
    HASH_COUNT,
    INGREDIENT_BIGRAM,
    NAME_NGRAM,
    Features,
    get_feature_kind,
)
from dishstream.text.sparse import decode_sparse_into, encode_sparse
from dishstream.utils.jit import kernel

MAX_VOCABULARY_SIZE = 1 << 18
FREQUENCY_LEVEL_COUNT = 64
# A term that occurs in at most one of this many dishes has frequency level 0.
_RARE_TERM_RATIO = 1_000


class _Documents(NamedTuple):
    """The terms to count for dish `d` are `terms[offsets[d] : offsets[d + 1]]`."""

    terms: NDArray[np.uint32]
    offsets: NDArray[np.int64]


class Vocabulary:
    def __init__(self, max_size: int = MAX_VOCABULARY_SIZE) -> None:
        self._tfidf = TFIDF(strip_accents=False, lowercase=False, tokenizer=iter)
        self._max_size = max_size
        self._stale_terms = bytearray()
        # Both are indexed by feature hash. A level quantizes how far a term's IDF is below a rare term's.
        self.is_known = np.zeros(HASH_COUNT, np.bool_)
        self.frequency_levels = np.zeros(HASH_COUNT, np.uint8)

    def count_terms(self, features: Features, has_open_label: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Count each dish's terms. Returns a mask of the features that were known words before their dish.

        Name bigrams and n-grams double the cost and help only open labels, so they are counted only for the
        dishes set in `has_open_label`.
        """
        was_known = np.zeros(len(features.codes), np.bool_)
        documents = _Documents(np.empty_like(features.codes), np.zeros_like(features.offsets))
        _collect_terms(features, has_open_label, self.is_known, was_known, documents)
        terms = documents.terms[: documents.offsets[-1]]
        term_list = terms.tolist()
        for start, stop in pairwise(documents.offsets.tolist()):
            self._tfidf.learn_one(term_list[start:stop])
        self._stale_terms += terms.tobytes()
        return was_known

    def refresh_levels(self) -> None:
        """Update `frequency_levels`. Above `max_size` terms, keep only the most frequent `max_size / 2`."""
        frequencies, occurrences = self._tfidf.dfs, np.sort(np.frombuffer(self._stale_terms, np.uint32))
        stale_terms = occurrences[np.diff(occurrences, prepend=-1) > 0]
        counts = np.fromiter(map(frequencies.__getitem__, stale_terms.tolist()), np.int64, len(stale_terms))
        idf = np.log((self._tfidf.n + _RARE_TERM_RATIO) / counts) + 1
        levels = FREQUENCY_LEVEL_COUNT * (1 - idf / (np.log(_RARE_TERM_RATIO) + 1))
        self.frequency_levels[stale_terms % HASH_COUNT] = levels.clip(0, FREQUENCY_LEVEL_COUNT - 1)
        self._stale_terms = bytearray()
        if len(frequencies) > self._max_size:
            terms, counts = self._get_term_counts()
            evicted = terms[np.argsort(counts, kind="stable")[: -self._max_size // 2]]
            self.is_known[evicted % HASH_COUNT] = self.frequency_levels[evicted % HASH_COUNT] = 0
            for term in evicted.tolist():
                frequencies.pop(term)

    def _get_term_counts(self) -> tuple[NDArray[np.int32], NDArray[np.int64]]:
        frequencies = self._tfidf.dfs
        return np.fromiter(frequencies, np.int32), np.fromiter(frequencies.values(), np.int64)

    def get_state(self) -> State:
        children = {"known": encode_sparse(self.is_known), "commonness": encode_sparse(self.frequency_levels)}
        state = State.from_children(children, dishes=self._tfidf.n)
        terms, counts = self._get_term_counts()
        state.arrays |= {"terms": terms, "counts": counts, "stale": np.array(self._stale_terms, np.uint8)}
        return state

    def restore(self, state: State) -> None:
        decode_sparse_into(self.is_known, state.get_child("known"))
        decode_sparse_into(self.frequency_levels, state.get_child("commonness"))
        self._tfidf.n = state.meta["dishes"]
        terms, counts = state.arrays["terms"].tolist(), state.arrays["counts"].tolist()
        self._tfidf.dfs.update(dict(zip(terms, counts, strict=True)))
        self._stale_terms = bytearray(state.arrays["stale"].tobytes())


@kernel
def _collect_terms(
    features: Features,
    has_open_label: NDArray[np.bool_],
    is_known: NDArray[np.bool_],
    was_known: NDArray[np.bool_],
    documents: _Documents,
) -> None:
    """Fill `documents`. Sets each word in `is_known`, and saves its previous value in `was_known`."""
    count = 0
    for dish in range(len(features.offsets) - 1):
        for feature in range(features.offsets[dish], features.offsets[dish + 1]):
            code = features.codes[feature]
            if get_feature_kind(code) <= DESCRIPTION_WORD:
                was_known[feature], is_known[code % HASH_COUNT] = is_known[code % HASH_COUNT], True
            if get_feature_kind(code) <= (NAME_NGRAM if has_open_label[dish] else INGREDIENT_BIGRAM):
                documents.terms[count] = code
                count += 1
        documents.offsets[dish + 1] = count

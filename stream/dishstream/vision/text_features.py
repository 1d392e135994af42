"""Features of a dish's text: hashed words, word pairs and character 4-grams, and ingredient mentions."""

import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache
from itertools import chain, pairwise
from zlib import crc32

import numpy as np

from dishstream.vision.arrays import Array, FloatArray

# A feature is a hash in the low bits and its kind (word, pair or 4-gram) above them.
_HASH_BITS = 24
_HASH_MASK, _PAIR, _GRAM = (1 << _HASH_BITS) - 1, 1 << _HASH_BITS, 2 << _HASH_BITS
_VALUE_BY_KIND = np.array([1, 0.5, 0.4], np.float32)
# The name comes first. Later words are used only for mentions, so that a long description does not dominate.
_MAX_FEATURE_WORDS = 32
# A separator is a token, so that no mention spans two items of a list.
_TOKEN = re.compile(r"[^\W\d_]+|[,;\n]")
_SUFFIX = re.compile(r"(?<=...)(?:ies|ie|y|es|e|(?<!s)s)$")


def split_stems(text: str) -> list[str]:
    return list(map(_stem_word, _TOKEN.findall(text.casefold())))


@lru_cache(maxsize=100_000)
def _stem_word(word: str) -> str:
    """Remove accents, and give the singular and the plural of an English word the same form."""
    return _SUFFIX.sub(
        "", "".join(c for c in unicodedata.normalize("NFKD", word) if not unicodedata.combining(c))
    )


@lru_cache(maxsize=100_000)
def _hash_stem(stem: str) -> tuple[int, ...]:
    """Return the word's feature, followed by those of its 4-grams."""
    padded = f" {stem} "
    grams = (crc32(padded[start : start + 4].encode()) & _HASH_MASK | _GRAM for start in range(len(stem) - 1))
    return crc32(stem.encode()) & _HASH_MASK, *grams


def extract_features(stem_lists: Sequence[list[str]]) -> tuple[Array, Array]:
    """Return the row and the feature of each distinct feature in each text, ordered by row."""
    feature_sets = []
    for stems in stem_lists:
        words = list(map(_hash_stem, filter(str.isalpha, stems[:_MAX_FEATURE_WORDS])))
        pairs = [(first[0] * 1_000_003 + second[0]) & _HASH_MASK | _PAIR for first, second in pairwise(words)]
        feature_sets.append(set(pairs).union(*words))
    rows = np.repeat(np.arange(len(feature_sets)), list(map(len, feature_sets)))
    return rows, np.fromiter(chain.from_iterable(feature_sets), np.int64, len(rows))


def get_feature_values(features: Array) -> FloatArray:
    values: FloatArray = _VALUE_BY_KIND[features >> _HASH_BITS]
    return values


class MentionMatcher:
    """Finds `names` in texts. The longest match wins, so `sweet potato` does not mention `potato`."""

    def __init__(self, names: Sequence[str]) -> None:
        self._name_count = len(names)
        self._names_by_first_stem: dict[str, list[tuple[list[str], int]]] = {}
        stemmed_names = [(split_stems(name), column) for column, name in enumerate(names)]
        for stems, column in sorted(stemmed_names, key=lambda item: -len(item[0])):
            if stems:
                self._names_by_first_stem.setdefault(stems[0], []).append((stems, column))

    def find_mentions(self, stem_lists: Sequence[list[str]]) -> FloatArray:
        """Return 1 where a text mentions a name and 0 elsewhere, with shape (text_count, name_count)."""
        mentions = np.zeros((len(stem_lists), self._name_count), np.float32)
        for row, stems in enumerate(stem_lists):
            match_end = 0
            for start, candidates in enumerate(map(self._names_by_first_stem.get, stems)):
                for name, column in candidates if candidates and start >= match_end else ():
                    if stems[start : start + len(name)] == name:
                        mentions[row, column], match_end = 1, start + len(name)
                        break
        return mentions

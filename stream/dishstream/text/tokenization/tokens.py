"""The tokenizer for training, serving and the lexicon. It converts a batch of dishes to flat arrays.

Chinese, Japanese, Korean and Thai are split into single characters or syllables, so in those scripts a token
sequence is a substring. "&", "+", "/" and emoji are tokens too.
"""

import os
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy import uint64 as u64
from numpy.typing import DTypeLike, NDArray

from dishstream.events.columns import TEXT_TERMINATOR, Dishes, join_texts, to_columns
from dishstream.text.tokenization.folding import JOINED, FoldTable
from dishstream.text.tokenization.scanner import (
    BYTES_DONE,
    FOLD_BUFFER_FULL,
    SPAN_DTYPE,
    TOKEN_BUFFER_FULL,
    UNKNOWN_CHARACTER,
    WORD_TABLE_FULL,
    TokenArrays,
    tokenize_texts,
)
from dishstream.text.tokenization.word_table import WordTable, resize_array

FIELD_COUNT = 7
NAME, INGREDIENTS, DESCRIPTION, SECTION, DECLARED, DECLARED_TRACES, UNREAD = range(FIELD_COUNT)
# The learners read the first three fields. The rules read all.
LEARNED_FIELD_COUNT = 3
WORD_CACHE_CAPACITY = 1 << 17

_INITIAL_CAPACITY = 1 << 10
# Lookups use a second, randomly keyed hash, so that nobody can craft a word that collides with "chicken".
_HASH_KEY = u64(int.from_bytes(os.urandom(8)) | 1)


@dataclass(frozen=True, slots=True)
class Tokens:
    """A tokenized batch. Text `i` is `ids[offsets[i] : offsets[i + 1]]`, with one text per dish field."""

    words: WordTable
    word_count: int
    """The size of `words` after this batch was tokenized. Another thread may add more."""
    ids: NDArray[np.int32]
    gaps: NDArray[np.uint8]
    """The separator before each token, from `folding.JOINED` to `folding.ITEM`, which also starts a field."""
    offsets: NDArray[np.int64]
    punctuation: NDArray[np.uint16]
    """The brackets and signs around each token, which `gaps` cannot represent. See `folding`."""

    def __len__(self) -> int:
        return len(self.offsets) // FIELD_COUNT

    @property
    def arrays(self) -> TokenArrays:
        return TokenArrays(self.ids, self.gaps, self.offsets)

    @property
    def max_dish_length(self) -> int:
        return int((self.offsets[FIELD_COUNT::FIELD_COUNT] - self.offsets[:-1:FIELD_COUNT]).max(initial=0))

    def get_texts(self, start: int, stop: int) -> list[str]:
        """Return the words of the tokens in `range(start, stop)`."""
        return list(map(self.words.get_text, self.ids[start:stop].tolist()))

    def get_phrase(self, start: int, stop: int) -> str:
        """Return the tokens in `range(start, stop)` as a prediction spells them."""
        if stop == start + 1:
            return self.words.get_text(self.ids.item(start))
        separators = ("" if gap == JOINED else " " for gap in self.gaps[start:stop].tolist())
        return "".join(map(str.__add__, separators, self.get_texts(start, stop), strict=True)).lstrip()


class Tokenizer:
    """Interns about `capacity` words, then starts a new word table. Earlier `Tokens` remain valid."""

    def __init__(self, capacity: int = WORD_CACHE_CAPACITY) -> None:
        self._capacity = capacity
        self._words = WordTable()
        self._fold_table = FoldTable()
        self._fold_buffer = np.empty(_INITIAL_CAPACITY, np.uint32)
        self._span_buffer = np.empty(_INITIAL_CAPACITY, SPAN_DTYPE)
        self._lock = threading.Lock()

    def __call__(self, dishes: Dishes) -> Tokens:
        return self._tokenize_bytes(to_columns(dishes).texts, FIELD_COUNT * len(dishes))

    def split_texts(self, texts: Sequence[str]) -> Tokens:
        """Tokenize arbitrary `texts`. Text `i` starts at token `offsets[i]`."""
        return self._tokenize_bytes(join_texts(list(map(str.encode, texts))), len(texts))

    def _tokenize_bytes(self, texts: bytes, text_count: int) -> Tokens:
        utf8, progress = np.frombuffer(texts, np.uint8), np.zeros(2, np.int64)
        capacity, offsets = len(texts) // 4 + 64, np.zeros(text_count + 1, np.int64)
        ids, gaps = np.empty(capacity, np.int32), np.empty(capacity, np.uint8)
        punctuation = np.empty(capacity, np.uint16)
        with self._lock:
            if len(self._words) >= self._capacity:
                self._words = WordTable()
            words, fold_entries = self._words, self._fold_table.entries
            while True:
                tokens = TokenArrays(ids, gaps, offsets)
                result = tokenize_texts(
                    utf8,
                    fold_entries,
                    self._fold_buffer,
                    self._span_buffer,
                    _HASH_KEY,
                    words.arrays,
                    tokens,
                    punctuation,
                    progress,
                )
                if result == UNKNOWN_CHARACTER:
                    start = progress[BYTES_DONE]
                    self._fold_table.add_characters(
                        texts[start : texts.index(TEXT_TERMINATOR, start)].decode()
                    )
                elif result == FOLD_BUFFER_FULL:
                    self._fold_buffer = resize_array(self._fold_buffer, 2 * len(self._fold_buffer))
                    self._span_buffer = resize_array(self._span_buffer, len(self._fold_buffer))
                elif result == WORD_TABLE_FULL:
                    words.double_capacity()
                elif result == TOKEN_BUFFER_FULL:
                    ids, gaps = resize_array(ids, 2 * len(ids)), resize_array(gaps, 2 * len(gaps))
                    punctuation = resize_array(punctuation, len(ids))
                else:
                    return Tokens(
                        words, len(words), ids[:result], gaps[:result], offsets, punctuation[:result]
                    )


tokenize = Tokenizer()


class WordRowCache:
    """Caches one array row per word, so that `build_rows` runs only for new words."""

    def __init__(
        self,
        build_rows: Callable[[Sequence[str]], NDArray[Any]],
        dtype: DTypeLike,
        shape: tuple[int, ...] = (),
    ) -> None:
        self._build_rows = build_rows
        self._empty_rows: NDArray[Any] = np.zeros((0, *shape), dtype)
        self._rows_by_table: WeakKeyDictionary[WordTable, tuple[NDArray[Any], int]] = WeakKeyDictionary()
        self._lock = threading.Lock()

    def __call__(self, tokens: Tokens) -> NDArray[Any]:
        """Return an array indexed by word id, with a row for every word of `tokens`."""
        words, word_count = tokens.words, tokens.word_count
        with self._lock:
            rows, cached_count = self._rows_by_table.get(words, (self._empty_rows, 0))
            if cached_count < word_count:
                rows = resize_array(rows, len(words.hashes)) if len(rows) < word_count else rows
                rows[cached_count:word_count] = self._build_rows(words.get_texts(cached_count, word_count))
                self._rows_by_table[words] = rows, word_count
            return rows

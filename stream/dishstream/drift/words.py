"""Novelty of the words in dish names. It uses no model, so a model swap cannot affect it."""

import numpy as np
from numpy.typing import NDArray

from dishstream.text.tokenization.tokens import FIELD_COUNT, NAME, Tokens
from dishstream.utils.intrinsics import prefetch
from dishstream.utils.jit import kernel

_SLOT_COUNT = 1 << 17
# Measured in dishes: a word is new for _NOVELTY_WINDOW after it first appears, and counts as returned after
# an absence of more than _MAX_ABSENCE.
_NOVELTY_WINDOW, _MAX_ABSENCE = 256, 1_000
_HASH, _FIRST_SEEN, _RETURNED_AT, _LAST_SEEN = range(4)


class WordAgeTable:
    """A fixed-size hash table. A word evicted by a collision becomes new again, at a stationary rate."""

    def __init__(self) -> None:
        self._table = np.zeros((_SLOT_COUNT, 4), np.int64)
        self._dish_count = 0

    def update(self, tokens: Tokens, fractions: NDArray[np.float32]) -> None:
        """Add `tokens`, and write two columns of `fractions`, which has one row per dish.

        Column 0 is the fraction of name words that are new; column 1, the fraction that are new or
        returned.
        """
        hashes = tokens.words.hashes.view(np.int64)
        _update_ages(tokens.ids, tokens.offsets, hashes, self._dish_count, self._table, fractions)
        self._dish_count += len(tokens)


@kernel
def _update_ages(
    word_ids: NDArray[np.int32],
    offsets: NDArray[np.int64],
    hashes: NDArray[np.int64],
    dish_count: int,
    table: NDArray[np.int64],
    fractions: NDArray[np.float32],
) -> None:
    for dish in range(len(fractions)):
        next_name = min(dish + 1, len(fractions) - 1) * FIELD_COUNT + NAME
        for token in range(offsets[next_name], offsets[next_name + 1]):
            prefetch(table, (hashes[word_ids[token]] & (_SLOT_COUNT - 1)) * table.shape[1])
        position = dish_count + dish
        # The window starts shorter; otherwise all early words would be new and no increase could be detected.
        window_start = position - min(_NOVELTY_WINDOW, position // 8)
        start, stop = offsets[dish * FIELD_COUNT + NAME], offsets[dish * FIELD_COUNT + NAME + 1]
        new_count = returned_count = 0
        for token in range(start, stop):
            word_hash = hashes[word_ids[token]]
            slot = word_hash & (_SLOT_COUNT - 1)
            if table[slot, _HASH] != word_hash:
                table[slot, _HASH] = word_hash
                table[slot, _FIRST_SEEN] = table[slot, _RETURNED_AT] = position
            elif position - table[slot, _LAST_SEEN] > _MAX_ABSENCE:
                table[slot, _RETURNED_AT] = position
            table[slot, _LAST_SEEN] = position
            new_count += table[slot, _FIRST_SEEN] >= window_start
            returned_count += table[slot, _RETURNED_AT] >= window_start
        fractions[dish, 0] = new_count / max(1, stop - start)
        fractions[dish, 1] = returned_count / max(1, stop - start)

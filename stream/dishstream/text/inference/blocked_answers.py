"""Counts the null answers of a batch by the unknown term that causes them."""

import numpy as np
from numpy.typing import NDArray

from dishstream.text.inference.predictions import PredictionBatch
from dishstream.text.lexicon.reasons import UNKNOWN_TERM
from dishstream.utils.jit import kernel

# Later terms of a batch are not counted. A frequent term occurs early.
_MAX_TERMS = 2_048
_SLOT_COUNT = 2 * _MAX_TERMS
_START, _STOP, _FIRST_ROW, _ANSWER_COUNT, _DISH_COUNT, _LAST_ROW = range(6)


def count_blocked_answers(predictions: PredictionBatch, limit: int) -> list[list[int]]:
    """Return the `limit` unknown terms that block the most answers.

    Each is [start token, stop token, row of the dish with those tokens, answer count, dish count].
    """
    slots, terms = np.full(_SLOT_COUNT, -1, np.int16), np.empty((_MAX_TERMS, _LAST_ROW + 1), np.int32)
    term_count = _count_terms(
        predictions.tokens.ids, predictions.withheld_reasons, predictions.withheld_spans, slots, terms
    )
    top_terms: list[list[int]] = terms[
        terms[:term_count, _ANSWER_COUNT].argsort()[-limit:], :_LAST_ROW
    ].tolist()
    return top_terms


@kernel
def _count_terms(
    word_ids: NDArray[np.int32],
    reasons: NDArray[np.uint8],
    spans: NDArray[np.int32],
    slots: NDArray[np.int16],
    terms: NDArray[np.int32],
) -> int:
    """Fill `terms` and return their number. `slots` is a hash index of them, by first and last word."""
    term_count = 0
    for row in range(len(reasons)):
        for column in range(reasons.shape[1]):
            for index in range(spans.shape[2] if reasons[row, column] == UNKNOWN_TERM else 0):
                start, stop = spans[row, column, index, 0], spans[row, column, index, 1]
                if stop == 0:
                    break
                first_word, last_word = int(word_ids[start]), int(word_ids[stop - 1])
                slot = (30 * first_word + last_word) % _SLOT_COUNT
                while slots[slot] >= 0 and (
                    word_ids[terms[slots[slot], _START]] != first_word
                    or word_ids[terms[slots[slot], _STOP] - 1] != last_word
                ):
                    slot = (slot + 1) % _SLOT_COUNT
                if slots[slot] < 0:
                    if term_count == len(terms):
                        continue
                    term, slots[slot] = terms[term_count], term_count
                    term[_START], term[_STOP], term[_FIRST_ROW] = start, stop, row
                    term[_ANSWER_COUNT], term[_DISH_COUNT], term[_LAST_ROW] = 0, 0, -1
                    term_count += 1
                term = terms[slots[slot]]
                term[_ANSWER_COUNT] += 1
                term[_DISH_COUNT] += term[_LAST_ROW] != row
                term[_LAST_ROW] = row
    return term_count

"""The reasons for which the rules withhold a claim, and the terms behind them."""

import numpy as np
from numpy.typing import NDArray

from dishstream.text.lexicon.evidence import CONTINUES_TERM, WORD_REASON, WORD_STATE, WORD_WITHHOLDS, Evidence
from dishstream.text.tokenization.tokens import FIELD_COUNT, Tokens
from dishstream.utils.jit import kernel

# In increasing precedence: a claim reports the last reason that applies.
REASONS = (
    "", "no_food", "incomplete_ingredients", "unknown_composition", "possible_ingredient", "unknown_term",
    "unread_field", "mention", "may_contain", "unclear_declaration",
)  # fmt: skip
NO_FOOD, INCOMPLETE_INGREDIENTS, UNKNOWN_COMPOSITION, POSSIBLE_INGREDIENT, UNKNOWN_TERM = range(1, 6)
UNREAD_FIELD, MENTION, MAY_CONTAIN, UNCLEAR_DECLARATION = range(6, len(REASONS))
MAX_WITHHELD_TERMS = 3


def find_withheld_spans(
    tokens: Tokens, evidence: Evidence, withheld: NDArray[np.uint8], columns: NDArray[np.int64]
) -> NDArray[np.int32]:
    """Return the token spans of the terms behind `withheld[:, columns]`.

    The result has shape (dishes, len(columns), MAX_WITHHELD_TERMS, 2). An unused span is (0, 0).
    """
    spans = np.zeros((len(withheld), len(columns), MAX_WITHHELD_TERMS, 2), np.int32)
    _fill_spans(tokens.ids, tokens.offsets, evidence.words, withheld, columns, spans)
    return spans


@kernel
def _fill_spans(
    word_ids: NDArray[np.int32],
    offsets: NDArray[np.int64],
    words: NDArray[np.uint32],
    withheld: NDArray[np.uint8],
    columns: NDArray[np.int64],
    spans: NDArray[np.int32],
) -> None:
    for dish in range(len(withheld)):
        start, dish_end = offsets[dish * FIELD_COUNT], offsets[(dish + 1) * FIELD_COUNT]
        while start < dish_end:
            reason, stop = words[WORD_REASON, start], start + 1
            while reason and stop < dish_end and words[WORD_STATE, stop] & CONTINUES_TERM:
                stop += 1
            for index in range(len(columns) if reason else 0):
                label = columns[index]
                if not 0 < withheld[dish, label] <= reason or not words[WORD_WITHHOLDS, start] >> label & 1:
                    continue
                for slot in range(MAX_WITHHELD_TERMS):
                    span = spans[dish, index, slot]
                    if span[1] == 0:
                        span[0], span[1] = start, stop
                    if word_ids[span[0]] == word_ids[start] and word_ids[span[1] - 1] == word_ids[stop - 1]:
                        break
            start = stop

"""Selects the terms of `because` for the rule-only labels: those whose tags violate the claim."""

import numpy as np
from numpy.typing import NDArray

from dishstream.text.features.featurizer import FeaturizedBatch
from dishstream.text.lexicon.evidence import CONTINUES_TERM, WORD_CONTAINS, WORD_STATE, WORD_SUGGESTS
from dishstream.text.lexicon.tags import VIOLATING_TAGS
from dishstream.text.tokenization.scanner import TokenArrays
from dishstream.text.tokenization.tokens import FIELD_COUNT
from dishstream.text.weights import HEAD_COUNT
from dishstream.utils.jit import kernel


def fill_rule_spans(
    batch: FeaturizedBatch, indices: NDArray[np.int64], best: NDArray[np.int16], spans: NDArray[np.int32]
) -> None:
    """Fill each column of `spans` whose element of `indices` is a rule-only label. A claim has no terms."""
    _fill_spans(batch.tokens.arrays, batch.evidence.words, batch.rules.blocked, indices, best, spans)


@kernel
def _fill_spans(
    tokens: TokenArrays,
    words: NDArray[np.uint32],
    is_blocked: NDArray[np.bool_],
    indices: NDArray[np.int64],
    best: NDArray[np.int16],
    spans: NDArray[np.int32],
) -> None:
    for dish in range(len(best)):
        dish_start, dish_stop = tokens.offsets[dish * FIELD_COUNT], tokens.offsets[(dish + 1) * FIELD_COUNT]
        for column in range(len(indices)):
            label = indices[column]
            if label < HEAD_COUNT or best[dish, column]:
                continue
            for start in range(dish_start, dish_stop):
                tags = words[WORD_CONTAINS, start]
                tags |= 0 if is_blocked[dish, label] else words[WORD_SUGGESTS, start]
                if not tags & VIOLATING_TAGS[label] or words[WORD_STATE, start] & CONTINUES_TERM:
                    continue
                stop = start + 1
                while stop < dish_stop and words[WORD_STATE, stop] & CONTINUES_TERM:
                    stop += 1
                for span in spans[dish, column]:
                    if span[1] == 0:
                        span[0], span[1] = start, stop
                    if tokens.ids[span[0]] == tokens.ids[start]:
                        break

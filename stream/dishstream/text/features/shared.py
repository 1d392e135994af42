"""Features of the shared model: the lexicon's findings, then the words of the name and ingredients."""

from typing import NamedTuple

import numpy as np
from numpy import uint64 as u64
from numpy.typing import NDArray

from dishstream.text.claims import DIET_COUNT
from dishstream.text.features.featurizer import FeaturizedBatch
from dishstream.text.features.hashing import INGREDIENT_WORD, NAME_WORD, Features, get_feature_kind
from dishstream.text.lexicon.evidence import CONTINUES_TERM, HAS_LIST, IS_FOOD, IS_KNOWN, WORD_STATE
from dishstream.text.lexicon.tags import ANIMAL, EGG, FLESH, GLUTEN, NON_VEG, TAG_BITS
from dishstream.text.tokenization.tokens import DESCRIPTION, FIELD_COUNT, NAME
from dishstream.utils.jit import kernel

# Rows of the weight table: findings without an ingredient list, findings with one, then two word tables.
# Stored weights depend on this layout, so it leaves capacity for more columns of evidence.
FINDING_COUNT = 256
NAME_WORD_OFFSET = 2 * FINDING_COUNT
_WORD_ROW_COUNT = 1 << 17
INGREDIENT_WORD_OFFSET = NAME_WORD_OFFSET + _WORD_ROW_COUNT
SHARED_ROW_COUNT = INGREDIENT_WORD_OFFSET + _WORD_ROW_COUNT // 2
MAX_SHARED_FEATURES = 96

# Findings. Every dish has INTERCEPT.
INTERCEPT, _HAS_DESCRIPTION, _ALLOWED, _CONFIRMED = 0, 1, 2, 5
_NAME_LENGTH, _NAME_FOODS, _NAME_UNKNOWN_WORDS, _FACTS, _TAGS = 8, 12, 16, 32, 64
# A count has one finding for each of these values that it reaches.
_COUNT_STEPS = (2, 3, 5, 8)
# Gluten and soy violate no diet, but indicate baked goods and meat substitutes.
_TAG_GROUPS = (FLESH, EGG, ANIMAL & ~NON_VEG, GLUTEN, TAG_BITS["soy"])


class SharedFeatures(NamedTuple):
    """The features of dish `d` are the weight table's rows `indices[d, : lengths[d]]`."""

    indices: NDArray[np.uint32]
    lengths: NDArray[np.int32]


class _LexiconArrays(NamedTuple):
    tags: NDArray[np.uint32]
    facts: NDArray[np.bool_]
    allowed: NDArray[np.bool_]
    confirmed: NDArray[np.bool_]
    token_states: NDArray[np.uint32]
    field_offsets: NDArray[np.int64]


def extract_shared_features(batch: FeaturizedBatch) -> SharedFeatures:
    """A dish that contains flesh has no features, because the rules decide all of its diet labels."""
    dish_count, evidence, rules = len(batch.tokens), batch.evidence, batch.rules
    shared = SharedFeatures(
        np.zeros((dish_count, MAX_SHARED_FEATURES), np.uint32), np.zeros(dish_count, np.int32)
    )
    lexicon = _LexiconArrays(
        tags=evidence.tags,
        facts=evidence.facts,
        allowed=rules.allowed,
        confirmed=rules.confirmed,
        token_states=evidence.words[WORD_STATE],
        field_offsets=batch.tokens.offsets,
    )
    _extract_shared_features(lexicon, batch.features, batch.has_flesh, shared)
    return shared


@kernel
def get_shared_index(code: np.uint32) -> int:
    """Return the row of a hashed feature in the weight table, or -1 if the shared model ignores its kind."""
    kind = get_feature_kind(code)
    if kind == NAME_WORD:
        return NAME_WORD_OFFSET + (int(code) & (_WORD_ROW_COUNT - 1))
    if kind == INGREDIENT_WORD:
        return INGREDIENT_WORD_OFFSET + (int(code) & (_WORD_ROW_COUNT // 2 - 1))
    return -1


@kernel
def _append_if(indices: NDArray[np.uint32], count: int, index: int, condition: bool) -> int:
    """Return the new count. The write is unconditional, because the conditions are unpredictable."""
    indices[u64(count)] = index * condition
    return min(count + int(condition), MAX_SHARED_FEATURES - 1)


@kernel
def _extract_shared_features(
    lexicon: _LexiconArrays, features: Features, has_flesh: NDArray[np.bool_], shared: SharedFeatures
) -> None:
    for dish in range(len(has_flesh)):
        if not has_flesh[dish]:
            indices = shared.indices[dish]
            count = _append_findings(lexicon, dish, indices)
            for code in features.codes[features.offsets[dish] : features.offsets[dish + 1]]:
                index = get_shared_index(code)
                count = _append_if(indices, count, index, index >= 0)
            shared.lengths[dish] = count


@kernel
def _append_findings(lexicon: _LexiconArrays, dish: int, indices: NDArray[np.uint32]) -> int:
    base, offsets = (
        FINDING_COUNT * int(lexicon.facts[dish, HAS_LIST]),
        lexicon.field_offsets[dish * FIELD_COUNT :],
    )
    indices[0], count = base + INTERCEPT, 1
    count = _append_if(
        indices, count, base + _HAS_DESCRIPTION, offsets[DESCRIPTION + 1] > offsets[DESCRIPTION]
    )
    for head in range(DIET_COUNT):
        count = _append_if(indices, count, base + _ALLOWED + head, lexicon.allowed[dish, head])
        count = _append_if(indices, count, base + _CONFIRMED + head, lexicon.confirmed[dish, head])
    name_length, food_count, unknown_count = offsets[NAME + 1] - offsets[NAME], 0, 0
    for state in lexicon.token_states[offsets[NAME] : offsets[NAME + 1]]:
        food_count += int(state & (IS_FOOD | CONTINUES_TERM) == IS_FOOD)
        unknown_count += int(state & IS_KNOWN == 0)
    for step, min_count in enumerate(_COUNT_STEPS):
        count = _append_if(indices, count, base + _NAME_LENGTH + step, name_length >= min_count)
        count = _append_if(indices, count, base + _NAME_FOODS + step, food_count >= min_count)
        count = _append_if(indices, count, base + _NAME_UNKNOWN_WORDS + step, unknown_count >= min_count)
    for fact in range(lexicon.facts.shape[1]):
        count = _append_if(indices, count, base + _FACTS + fact, lexicon.facts[dish, fact])
    for column in range(lexicon.tags.shape[1]):
        tags, first_index = lexicon.tags[dish, column], base + _TAGS + column * len(_TAG_GROUPS)
        if tags:
            for group, mask in enumerate(_TAG_GROUPS):
                count = _append_if(indices, count, first_index + group, tags & mask != 0)
    return count

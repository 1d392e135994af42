"""The linear model's weights: their layout in one fixed-size hashed table, and scoring with them."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dishstream import limits
from dishstream.events.labels import ALLERGENS, LEARNED_LABELS
from dishstream.text.claims import DIET_COUNT
from dishstream.text.features.hashing import EVIDENCE, NAME_NGRAM, Features, get_feature_kind
from dishstream.utils.intrinsics import prefetch
from dishstream.utils.jit import kernel

Floats = NDArray[np.float32]

HEAD_COUNT = len(LEARNED_LABELS)
# An open label can have every category, plus true and false.
MAX_CLASSES = limits.MAX_CATEGORIES + 2

# Separate banks, so that the weights of open labels never collide with those of diets and allergens.
DIET_BANK, ALLERGEN_BANK, OPEN_BANK = range(3)
_BANK_ROWS = (1 << 19, 1 << 17, 1 << 21)
# Rows of the open bank overlap: their stride is 1, and each label has its own range of columns.
_BANK_STRIDES = (DIET_COUNT, len(ALLERGENS), 1)
_DIET_BANK_SIZE = _BANK_ROWS[DIET_BANK] * _BANK_STRIDES[DIET_BANK]
_ALLERGEN_BANK_SIZE = _BANK_ROWS[ALLERGEN_BANK] * _BANK_STRIDES[ALLERGEN_BANK]
_BANK_OFFSETS = (0, _DIET_BANK_SIZE, _DIET_BANK_SIZE + _ALLERGEN_BANK_SIZE)
WEIGHT_COUNT = _BANK_OFFSETS[OPEN_BANK] + _BANK_ROWS[OPEN_BANK] + limits.MAX_LABELS * MAX_CLASSES


class BestClasses(NamedTuple):
    """For each dish: the highest-scoring class of an open label, and its margin over the runner-up."""

    indices: NDArray[np.int16]
    margins: Floats


@kernel
def get_row_offset(code: np.uint32, bank: int) -> np.uint64:
    """The offset of a feature's weights. Unsigned, because Numba checks signed indices for wraparound."""
    return np.uint64(_BANK_OFFSETS[bank] + (np.int64(code) & (_BANK_ROWS[bank] - 1)) * _BANK_STRIDES[bank])


@kernel
def add_diet_scores(weights: Floats, codes: NDArray[np.uint32], salt: np.uint32, scores: Floats) -> None:
    """Add the weights of one dish's feature `codes` to `scores`, which is indexed by head.

    `salt` selects the private weights of the dish's source.
    """
    first, second, third = scores[0], scores[1], scores[2]
    for code in codes:
        row = get_row_offset(code ^ salt, DIET_BANK)
        first += weights[row]
        second += weights[row + np.uint64(1)]
        third += weights[row + np.uint64(2)]
    scores[0], scores[1], scores[2] = first, second, third


@kernel
def add_allergen_scores(weights: Floats, codes: NDArray[np.uint32], salt: np.uint32, scores: Floats) -> None:
    for code in codes:
        if is_allergen_feature(code):
            row = get_row_offset(code ^ salt, ALLERGEN_BANK)
            for allergen in range(HEAD_COUNT - DIET_COUNT):
                scores[DIET_COUNT + allergen] += weights[row + np.uint64(allergen)]


@kernel
def prefetch_head_weights(
    weights: Floats, codes: NDArray[np.uint32], salt: np.uint32, has_diets: bool, has_allergens: bool
) -> None:
    for index in range(len(codes) if has_diets else 0):
        prefetch(weights, get_row_offset(codes[index] ^ salt, DIET_BANK))
    for index in range(len(codes) if has_allergens else 0):
        row = get_row_offset(codes[index] ^ salt, ALLERGEN_BANK) * np.uint64(
            is_allergen_feature(codes[index])
        )
        prefetch(weights, row)
        prefetch(weights, row + np.uint64(HEAD_COUNT - DIET_COUNT - 1))


@kernel
def is_allergen_feature(code: np.uint32) -> bool:
    """N-grams would match "wheat" in "buckwheat", and EVIDENCE duplicates SOURCE_EVIDENCE."""
    return get_feature_kind(code) != NAME_NGRAM and get_feature_kind(code) != EVIDENCE


@kernel
def add_class_scores(weights: Floats, codes: NDArray[np.uint32], label_index: int, scores: Floats) -> None:
    for code in codes:
        row = get_row_offset(code, OPEN_BANK) + np.uint64(label_index * MAX_CLASSES)
        for class_index in range(len(scores)):
            scores[class_index] += weights[row + np.uint64(class_index)]


def score_heads(
    weights: Floats,
    features: Features,
    salts: NDArray[np.uint32],
    head_count: int,
    is_source_seen: NDArray[np.bool_],
    has_flesh: NDArray[np.bool_],
) -> Floats:
    """Return scores of shape (dishes, head_count), where `head_count` is DIET_COUNT or HEAD_COUNT.

    Scores are 0 for an unseen source. Diet scores are 0 where `has_flesh` is set, because the rules decide
    those labels.
    """
    scores = np.zeros((len(has_flesh), head_count), np.float32)
    _score_heads(weights, features, salts, is_source_seen, has_flesh, scores)
    return scores


@kernel
def _score_heads(
    weights: Floats,
    features: Features,
    salts: NDArray[np.uint32],
    is_source_seen: NDArray[np.bool_],
    has_flesh: NDArray[np.bool_],
    scores: Floats,
) -> None:
    for dish in range(len(scores)):
        codes = features.codes[features.offsets[dish] : features.offsets[dish + 1]]
        if dish + 1 < len(scores) and is_source_seen[dish + 1]:
            next_codes = features.codes[features.offsets[dish + 1] : features.offsets[dish + 2]]
            prefetch_head_weights(
                weights, next_codes, salts[dish + 1], not has_flesh[dish + 1], scores.shape[1] > DIET_COUNT
            )
        if is_source_seen[dish] and not has_flesh[dish]:
            add_diet_scores(weights, codes, salts[dish], scores[dish])
        if is_source_seen[dish] and scores.shape[1] > DIET_COUNT:
            add_allergen_scores(weights, codes, salts[dish], scores[dish])


@kernel
def argmax(scores: Floats) -> int:
    best = 0
    for index in range(len(scores)):
        if scores[index] > scores[best]:
            best = index
    return best


@kernel
def find_best_class(
    weights: Floats, codes: NDArray[np.uint32], label_index: int, scores: Floats
) -> tuple[int, np.float32]:
    """Add an open label's class scores to `scores`. Returns the best class and its margin over the next."""
    add_class_scores(weights, codes, label_index, scores)
    best = argmax(scores)
    best_score, scores[best] = scores[best], -np.inf
    return best, best_score - scores[argmax(scores)] if len(scores) > 1 else np.float32(0)


def score_classes(
    weights: Floats, features: Features, label_index: int, class_mask: NDArray[np.bool_]
) -> BestClasses:
    """Find each dish's best class of one open label, among the classes set in `class_mask`."""
    dish_count = len(features.offsets) - 1
    result = BestClasses(np.zeros(dish_count, np.int16), np.zeros(dish_count, np.float32))
    initial_scores = np.where(class_mask, np.float32(0), np.float32(-np.inf))
    _score_classes(weights, features, label_index, initial_scores, np.empty_like(initial_scores), result)
    return result


@kernel
def _score_classes(
    weights: Floats,
    features: Features,
    label_index: int,
    initial_scores: Floats,
    scores: Floats,
    result: BestClasses,
) -> None:
    for dish in range(len(result.indices)):
        for class_index in range(len(initial_scores)):
            scores[class_index] = initial_scores[class_index]
        codes = features.codes[features.offsets[dish] : features.offsets[dish + 1]]
        result.indices[dish], result.margins[dish] = find_best_class(weights, codes, label_index, scores)

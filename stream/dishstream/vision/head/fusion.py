"""Combines a photo's probabilities with the text of its dish.

A ridge regression on the exemplars' texts corrects the ingredients that a text mentions. A logistic
regression, fitted to the leave-one-out scores of both, weighs that against the photo.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dishstream.snapshot import State
from dishstream.vision import text_features
from dishstream.vision.arrays import Array, FloatArray, sigmoid
from dishstream.vision.head import calibration
from dishstream.vision.head.kernel import solve_ridge
from dishstream.vision.text_features import MentionMatcher, split_stems

BASES = ("photo", "text", "both")
PHOTO_BASIS, TEXT_BASIS = 0, 1
# With fewer labelled texts, the result is the union of the photo's ingredients and the text's mentions.
MIN_LABELLED_TEXTS = 50
_MENTION_PROBABILITY = 0.9
_RIDGE_ALPHA = 5.0
_MAX_FEATURES = 32_768
# A text with a smaller fraction of known features, such as one in another language, also gets the union.
_MIN_KNOWN_FRACTION = 0.4
# The text score at which the text counts as a basis.
_MIN_TEXT_EVIDENCE = 0.15
_DEFAULT_COEFFICIENTS = np.array([1.3, 1.9, 0.6, 0.9, 1.6, -0.5], np.float32)


class IngredientScores(NamedTuple):
    """Arrays of shape (photo_count, name_count). `bases` holds indices into BASES."""

    probabilities: FloatArray
    is_present: NDArray[np.bool_]
    bases: NDArray[np.int8]


def fit_fusion(
    texts: Sequence[str],
    names: Sequence[str],
    photo_probabilities: FloatArray,
    targets: FloatArray,
    sample_weight: FloatArray,
) -> State:
    """Return the state that `TextFusion` serves. `photo_probabilities` must be held out."""
    stem_lists = list(map(split_stems, texts))
    vocabulary = _select_features(stem_lists)
    matrix, mentions = (
        _build_matrix(stem_lists, vocabulary)[0],
        MentionMatcher(names).find_mentions(stem_lists),
    )
    dual_coefficients, leave_one_out_factors = solve_ridge(
        (matrix @ matrix.T).toarray(), targets - _MENTION_PROBABILITY * mentions, _RIDGE_ALPHA
    )
    text_scores = targets - dual_coefficients * leave_one_out_factors[:, None]
    features = _compute_features(text_scores, mentions, photo_probabilities)
    coefficients, offsets = calibration.fit_logistic(features, targets, sample_weight, _DEFAULT_COEFFICIENTS)
    probabilities = sigmoid(np.tensordot(coefficients, features, 1) + offsets)
    arrays: dict[str, Any] = {
        # The weights are several times larger than the texts and dual coefficients that determine them.
        "dual_coefficients": dual_coefficients.astype(np.float16),
        "coefficients": coefficients,
        "offsets": offsets,
        "thresholds": calibration.select_thresholds(probabilities, targets, sample_weight),
    }
    return State(arrays, {"texts": list(texts)})


class TextFusion:
    """`state` comes from `fit_fusion` with the same `names`, or is None if no text has been learned."""

    def __init__(self, names: Sequence[str], state: State | None) -> None:
        self._matcher, self._state = MentionMatcher(names), state
        if state:
            stem_lists = list(map(split_stems, state.meta["texts"]))
            self._vocabulary = _select_features(stem_lists)
            matrix = _build_matrix(stem_lists, self._vocabulary)[0]
            self._weights = matrix.T @ state.arrays["dual_coefficients"].astype(np.float32)

    def combine(self, texts: Sequence[str], photo: IngredientScores) -> IngredientScores:
        """Return the scores of `photo` combined with `texts`. An empty text leaves its row unchanged."""
        stem_lists = list(map(split_stems, texts))
        mentions = self._matcher.find_mentions(stem_lists)
        text_scores = _MENTION_PROBABILITY * mentions
        probabilities = photo.probabilities + text_scores * (1 - photo.probabilities)
        is_present = photo.is_present | (mentions > 0)
        if self._state:
            arrays = self._state.arrays
            matrix, known_fractions = _build_matrix(stem_lists, self._vocabulary)
            rows = np.flatnonzero(known_fractions >= _MIN_KNOWN_FRACTION)
            text_scores[rows] += (matrix @ self._weights)[rows]
            features = _compute_features(text_scores[rows], mentions[rows], photo.probabilities[rows])
            # A stored snapshot may have coefficients for the leading features only.
            coefficients = arrays["coefficients"]
            log_odds = np.tensordot(coefficients, features[: len(coefficients)], 1) + arrays["offsets"]
            probabilities[rows] = sigmoid(log_odds)
            is_present[rows] = probabilities[rows] >= arrays["thresholds"]
        bases = (text_scores >= _MIN_TEXT_EVIDENCE) * (np.int8(1) + photo.is_present)
        return IngredientScores(probabilities, is_present, bases)


def _select_features(stem_lists: Sequence[list[str]]) -> Array:
    """Return the most frequent features in ascending order, followed by a sentinel that exceeds them all."""
    features, counts = np.unique(text_features.extract_features(stem_lists)[1], return_counts=True)
    selected = np.sort(features[np.argsort(-counts, kind="stable")[:_MAX_FEATURES]])
    return np.append(selected, np.iinfo(np.int64).max)


def _build_matrix(stem_lists: Sequence[list[str]], vocabulary: Array) -> tuple[Any, FloatArray]:
    """Return the sparse feature matrix, and the fraction of each text's features that are in `vocabulary`."""
    from scipy.sparse import csr_array

    rows, features = text_features.extract_features(stem_lists)
    columns = np.searchsorted(vocabulary, features)
    is_known = vocabulary[columns] == features
    known_counts, counts = (np.bincount(part, minlength=len(stem_lists)) for part in (rows[is_known], rows))
    matrix = csr_array(
        (
            text_features.get_feature_values(features[is_known]),
            columns[is_known],
            np.r_[0, known_counts.cumsum()],
        ),
        shape=(len(stem_lists), len(vocabulary)),
    )
    return matrix, known_counts / counts.clip(1)


def _compute_features(
    text_scores: FloatArray, mentions: FloatArray, photo_probabilities: FloatArray
) -> FloatArray:
    photo_log_odds = np.log((photo_probabilities + 1e-6) / (1 - photo_probabilities + 1e-6))
    log_text_scores = np.log(calibration.smooth_relu(text_scores) + 1e-6)
    # A text that names many ingredients leaves fewer unnamed.
    omissions = (1 - mentions) * np.log1p(mentions.sum(axis=1, keepdims=True))
    constant = np.ones_like(mentions)
    return np.stack([log_text_scores, text_scores, photo_log_odds, mentions, constant, omissions])

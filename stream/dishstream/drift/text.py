"""Label-free drift detection for dishes: new words, lower confidence, or a changed class distribution."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from dishstream.drift.cusum import Floats
from dishstream.drift.shifts import MAX_FEATURES, Feature, Shift, ShiftDetector, find_emerging_terms
from dishstream.drift.signals import Alarm, DriftScores, Signal
from dishstream.drift.words import WordAgeTable
from dishstream.events.columns import StoredDish, load_dish
from dishstream.events.inputs import Dish
from dishstream.events.labels import BUILT_IN_LABELS, LabelValue
from dishstream.text.inference.predictions import PredictionBatch
from dishstream.text.inference.render import LabelColumns
from dishstream.text.tokenization.tokens import tokenize

Predict = Callable[[Sequence[Dish]], PredictionBatch]
_UNMONITORED = -1
_MIN_RESCORED, _MAX_RESCORED = 32, 256
_MAX_REFERENCE_NAMES = 1_000


def _build_word_feature(description: str, by_source: bool = True) -> Feature:
    return Feature(Signal.UNKNOWN_WORDS, f"the share of words {description}", 0.1, True, by_source)


def _build_error_feature(label: str) -> Feature:
    return Feature(Signal.CONFIDENCE, f"the expected error on {label}", 0.05, increase_only=True, label=label)


def _build_class_feature(label: str, value: LabelValue) -> Feature:
    return Feature(Signal.CLASSES, f"the share predicted {label} = {str(value).lower()}", 0.15, label=label)


_NEW, _RETURNED, _UNKNOWN, _EXPECTED_ERROR, _VEG = range(5)
_BUILT_IN_FEATURES = (
    _build_word_feature("never seen before"),
    # Global only: a source that resumes after a pause has not drifted.
    _build_word_feature("not seen lately", by_source=False),
    _build_word_feature("that the model does not know"),
    _build_error_feature("type"),
    _build_class_feature("type", "veg"),
)


class TextDriftDetector:
    """Monitors `type`, and custom labels until MAX_FEATURES features are in use."""

    def __init__(self) -> None:
        self._detector: ShiftDetector[StoredDish] = ShiftDetector(_BUILT_IN_FEATURES)
        self._word_ages = WordAgeTable()
        self._columns: LabelColumns = ()
        # Per custom label: its prediction column, its expected-error feature and its class features.
        self._custom_labels: list[tuple[int, int, NDArray[np.intp]]] = []

    @property
    def scores(self) -> DriftScores:
        return self._detector.scores

    def observe(self, predictions: PredictionBatch, predict: Predict) -> list[Alarm]:
        """Add a batch of `predictions`. `predict` runs the serving model, to verify a suspected shift."""
        values = self._compute_features(predictions)
        self._word_ages.update(predictions.tokens, values)
        dishes = predictions.dishes
        return self._detector.observe(
            values, dishes.sources, dishes.stored_dishes, partial(self._explain_shift, predict)
        )

    def _compute_features(self, predictions: PredictionBatch) -> Floats:
        if predictions.columns != self._columns:
            self._register_labels(predictions.columns)
        values = np.zeros((len(predictions), len(self._detector.features)), np.float32)
        values[:, _UNKNOWN] = predictions.oov_rate
        values[:, _EXPECTED_ERROR] = 1 - predictions.confidence
        values[:, _VEG] = predictions.is_veg
        for column, error_feature, class_features in self._custom_labels:
            values[:, error_feature] = 1 - predictions.p[:, column]
            features = class_features[predictions.best[:, column]]
            rows = np.flatnonzero(features != _UNMONITORED)
            values[rows, features[rows]] = 1
        return values

    def _register_labels(self, columns: LabelColumns) -> None:
        self._columns, self._custom_labels = columns, []
        for column, (label, classes) in enumerate(columns):
            if (
                label not in BUILT_IN_LABELS
                and (error_feature := self._get_or_add_feature(_build_error_feature(label))) != _UNMONITORED
            ):
                features = [self._get_or_add_feature(_build_class_feature(label, value)) for value in classes]
                # NO_ANSWER (-1) indexes the last entry.
                self._custom_labels.append((column, error_feature, np.array([*features, _UNMONITORED])))

    def _get_or_add_feature(self, feature: Feature) -> int:
        features = self._detector.features
        if feature not in features and len(features) < MAX_FEATURES:
            self._detector.add_feature(feature)
        return features.index(feature) if feature in features else _UNMONITORED

    def _explain_shift(self, predict: Predict, shift: Shift[StoredDish]) -> Alarm | None:
        if shift.column not in (_NEW, _RETURNED) and not self._persists_after_rescoring(predict, shift):
            return None
        verb = "rose" if shift.after > shift.before else "fell"
        change = f"{shift.feature.description} {verb} from {shift.before:.0%} to {shift.after:.0%}"
        words = find_emerging_terms(
            _tokenize_names(shift.reference_items[-_MAX_REFERENCE_NAMES:]),
            _tokenize_names(shift.recent_items),
        )
        return shift.build_alarm(change, "words", words)

    def _persists_after_rescoring(self, predict: Predict, shift: Shift[StoredDish]) -> bool:
        """Rescore both windows with one model, to distinguish data drift from a model swap."""
        if len(shift.reference_items) < _MIN_RESCORED:
            return False
        before, after = (
            float(
                self._compute_features(predict(list(map(load_dish, dishes[-_MAX_RESCORED:]))))[
                    :, shift.column
                ].mean()
            )
            for dishes in (shift.reference_items, shift.recent_items)
        )
        return (after - before) / (shift.after - shift.before) > 0.5


def _tokenize_names(dishes: Sequence[StoredDish]) -> list[list[str]]:
    tokens = tokenize.split_texts([load_dish(dish).item_name for dish in dishes])
    names = (tokens.get_texts(start, stop) for start, stop in pairwise(tokens.offsets.tolist()))
    return [[word for word in name if _is_informative(word)] for name in names]


def _is_informative(word: str) -> bool:
    return not word.isascii() or (len(word) > 1 and word.isalpha())

"""Label-free drift detection for photos: shifts in the mean embedding.

Embeddings come from the frozen backbone, so they do not depend on the model version.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dishstream.drift.shifts import MAX_FEATURES, Feature, Shift, ShiftDetector, find_emerging_terms
from dishstream.drift.signals import Alarm, DriftScores, Signal
from dishstream.events.columns import SourceColumn

# The projection of a unit embedding onto each random direction has a mean square of about one.
_PROJECTION_FEATURE = Feature(Signal.EMBEDDINGS, "the photos look unlike those before", min_shift=0.1)


class PhotoDriftDetector:
    def __init__(self) -> None:
        self._detector: ShiftDetector[Sequence[str]] = ShiftDetector([_PROJECTION_FEATURE] * MAX_FEATURES)

    @property
    def scores(self) -> DriftScores:
        return self._detector.scores

    def observe(
        self, embeddings: NDArray[Any], sources: Sequence[str], ingredients: Sequence[Sequence[str]]
    ) -> list[Alarm]:
        """Add a batch of `embeddings`, with shape (photos, dimensions), and return its alarms.

        `ingredients` holds each photo's predicted ingredients, which are used only to describe an alarm.
        """
        if not len(sources):
            return []
        rows = np.asarray(embeddings, np.float32)
        norms = np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-12)
        values = np.nan_to_num(rows @ _get_projection_matrix(rows.shape[1]) / norms, posinf=0, neginf=0)
        return self._detector.observe(values, SourceColumn.from_names(sources), ingredients, _build_alarm)


@cache
def _get_projection_matrix(dimensions: int) -> NDArray[np.float32]:
    return np.random.default_rng(0).standard_normal((dimensions, MAX_FEATURES), np.float32)


def _build_alarm(shift: Shift[Sequence[str]]) -> Alarm:
    return shift.build_alarm(
        shift.feature.description,
        "ingredients",
        find_emerging_terms(shift.reference_items, shift.recent_items),
    )

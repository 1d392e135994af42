"""The shared model: the part of the diet scores that transfers between sources.

Its output is a residual on the lexicon's log-odds. `training/shared_model.py` fits it.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy import uint64 as u64
from numpy.typing import NDArray

from dishstream.snapshot import State
from dishstream.text.claims import DIET_COUNT
from dishstream.text.features.shared import SHARED_ROW_COUNT, SharedFeatures
from dishstream.text.inference.calibration import BIN_COUNT, Histogram
from dishstream.text.inference.sources import UNSEEN_SLOT
from dishstream.text.sparse import decode_sparse_into, encode_sparse
from dishstream.text.weights import Floats
from dishstream.utils.jit import kernel


class SharedModel(NamedTuple):
    weights: Floats
    """Shape (SHARED_ROW_COUNT, diets)."""
    held_out_claims: Histogram
    """Shape (sources, diets, 2, BIN_COUNT): each source's claims, scored by a model trained without it."""
    source_slots: list[int]
    """The slot of each source of `held_out_claims`. Sources that are pooled have UNSEEN_SLOT."""

    @classmethod
    def create_empty(cls, source_slots: Sequence[int] = ()) -> Self:
        return cls(
            np.zeros((SHARED_ROW_COUNT, DIET_COUNT), np.float32),
            np.zeros((len(source_slots), DIET_COUNT, 2, BIN_COUNT)),
            list(source_slots),
        )

    @classmethod
    def load(cls, state: State) -> Self:
        # Release 0.3.0 stored only the count.
        model = cls.create_empty(state.meta.get("source_slots", [UNSEEN_SLOT] * state.meta["source_count"]))
        decode_sparse_into(model.weights, state.get_child("weights"))
        decode_sparse_into(model.held_out_claims, state.get_child("held_out_claims"))
        return model

    def get_state(self) -> State:
        children = {
            "weights": encode_sparse(self.weights, np.float16),
            "held_out_claims": encode_sparse(self.held_out_claims, np.float32),
        }
        return State.from_children(
            children, source_count=len(self.source_slots), source_slots=self.source_slots
        )


def compute_shared_scores(weights: Floats, features: SharedFeatures) -> Floats:
    """Return the sum of each dish's rows of `weights`, with shape (dishes, weights.shape[1])."""
    scores = np.zeros((len(features.lengths), weights.shape[1]), np.float32)
    _compute_shared_scores(weights, features, scores)
    return scores


@kernel
def add_weight_rows(weights: Floats, indices: NDArray[np.uint32], scores: Floats) -> None:
    for index in indices:
        for column in range(weights.shape[1]):
            scores[u64(column)] += weights[index, u64(column)]


@kernel
def _compute_shared_scores(weights: Floats, features: SharedFeatures, scores: Floats) -> None:
    for dish in range(len(scores)):
        add_weight_rows(weights, features.indices[dish, : features.lengths[dish]], scores[dish])

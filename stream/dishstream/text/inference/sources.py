"""Label statistics by source. They decide how far a source's own weights, and its labels, are trusted."""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from dishstream.snapshot import State
from dishstream.text.claims import DIET_COUNT, TYPE, VEGETARIAN, Signs
from dishstream.text.features.featurizer import hash_source
from dishstream.text.features.hashing import HASH_COUNT
from dishstream.text.sparse import decode_sparse_into, encode_sparse
from dishstream.text.weights import HEAD_COUNT, Floats
from dishstream.utils.jit import kernel

# A source with learned labels has the slot `hash % UNSEEN_SLOT`. All other sources have the last slot.
UNSEEN_SLOT = 2_048
SOURCE_SLOT_COUNT = UNSEEN_SLOT + 1
# In the shared model, sources with fewer labels than this are pooled and count as one source.
MIN_SOURCE_LABEL_COUNT = 200

_BITMAP_SIZE = 1 << 18
# A source is two-class for a label if its minority class has this count and this fraction of its labels.
_MIN_MINORITY_COUNT, _MIN_MINORITY_FRACTION = 3, 0.02
# Fewer labels of a single class than this bias a source's private weights too little to matter.
_MIN_ONE_CLASS_COUNT = 20
# Influence rises linearly from 0 to 1 between these values of Youden's J against the rules' blocks.
_LOW_AGREEMENT, _HIGH_AGREEMENT = 0.1, 0.3
# The shared model has half of its weight for a source with this many labels.
_HALF_WEIGHT_LABEL_COUNT = 150
# Release 0.2.0 stored no label counts. Its sources are given this count for each class.
_MIGRATED_LABEL_COUNT = 1_000


class DishSources(NamedTuple):
    """Arrays of shape (dishes,)."""

    slots: NDArray[np.int64]
    salts: NDArray[np.uint32]
    """XORed into feature codes, so that each source has private weights for the built-in labels."""

    @property
    def is_seen(self) -> NDArray[np.bool_]:
        return np.asarray(self.slots != UNSEEN_SLOT)


class SourceStatistics:
    def __init__(self) -> None:
        self._seen_bitmap = np.zeros(_BITMAP_SIZE, np.bool_)
        # The slots of sources learned by release 0.2.0. Their weights were stored with salt 0.
        self._unsalted_slots = np.zeros(SOURCE_SLOT_COUNT, np.bool_)
        # Indexed by slot, head, whether the rules blocked the claim, and whether the label makes it.
        self._label_counts = np.zeros((SOURCE_SLOT_COUNT, HEAD_COUNT, 2, 2), np.int64)
        # Indexed by slot, head and class: the labels that arrived after the source had given both classes.
        self.outcome_counts = np.zeros((SOURCE_SLOT_COUNT, HEAD_COUNT, 2), np.int64)

    def look_up_sources(self, source_hashes: NDArray[np.int64]) -> DishSources:
        slots = source_hashes % UNSEEN_SLOT
        is_unsalted = self._unsalted_slots[slots]
        is_seen = self._seen_bitmap[source_hashes % _BITMAP_SIZE] | is_unsalted
        salts = np.where(is_unsalted, 0, source_hashes // _BITMAP_SIZE % HASH_COUNT)
        return DishSources(np.where(is_seen, slots, UNSEEN_SLOT), salts.astype(np.uint32))

    def count_labels(
        self, source_hashes: NDArray[np.int64], signs: Signs, is_blocked: NDArray[np.bool_]
    ) -> NDArray[np.bool_]:
        """Count `signs`, of shape (dishes, heads), in order.

        Returns a mask of the same shape, set for each label whose source had already given both classes.
        """
        self._seen_bitmap[source_hashes[signs.any(1)] % _BITMAP_SIZE] = True
        is_outcome = np.zeros(signs.shape, np.bool_)
        _count_labels(
            source_hashes % UNSEEN_SLOT,
            np.ascontiguousarray(signs),
            is_blocked,
            self._label_counts,
            self.outcome_counts,
            is_outcome,
        )
        return is_outcome

    def get_diet_label_counts(self) -> NDArray[np.int64]:
        """Return the number of labels, with shape (slots, diets)."""
        return np.asarray(self._label_counts[:, :DIET_COUNT].sum((2, 3)))

    def compute_influence(self) -> Floats:
        """Return each source's weight in the shared model, from 0 to 1, with shape (slots, diets).

        It is 0 for a source that gives one class, or whose labels are unrelated or opposite to the rules.
        """
        unblocked, blocked = np.moveaxis(self._label_counts[:, :DIET_COUNT], 2, 0)
        # A source with no blocked dish is assumed to agree only if it is large (an unsupported language).
        pseudo_counts = np.minimum(self.get_diet_label_counts() / MIN_SOURCE_LABEL_COUNT, 1)
        agreement = (blocked[..., 0] + pseudo_counts) / (blocked.sum(2) + 1)
        agreement -= unblocked[..., 0] / np.maximum(unblocked.sum(2), 1)
        influence = np.interp(agreement, (_LOW_AGREEMENT, _HIGH_AGREEMENT), (0, 1))
        return np.asarray(influence * self._find_two_class_labels(), np.float32)

    def compute_shared_scales(self) -> Floats:
        """Return the shared model's weight in each source's scores, with shape (diets, slots)."""
        counts = self.get_diet_label_counts().T
        # A label for either of these two trains the private weights of both.
        counts[[TYPE, VEGETARIAN]] = counts[[TYPE, VEGETARIAN]].max(0)
        return np.asarray(1 / (1 + (counts / _HALF_WEIGHT_LABEL_COUNT) ** 2), np.float32, order="C")

    def find_unbiased_labels(self) -> NDArray[np.bool_]:
        """Return a mask of shape (diets, slots), set where a source's private weights may support a claim."""
        is_two_class = self._find_two_class_labels().T
        is_one_class = ~is_two_class & (self.get_diet_label_counts().T >= _MIN_ONE_CLASS_COUNT)
        # The weights of an unlabelled diet come from the source's other diet labels.
        return np.asarray(is_two_class | is_two_class.any(0) & ~is_one_class.any(0), order="C")

    def _find_two_class_labels(self) -> NDArray[np.bool_]:
        counts = self._label_counts[:, :DIET_COUNT].sum(2)
        min_counts = np.maximum(_MIN_MINORITY_COUNT, _MIN_MINORITY_FRACTION * counts.sum(2))
        return np.asarray(counts.min(2) >= min_counts)

    def get_state(self) -> State:
        return State.from_children(
            {key: encode_sparse(array) for key, array in self._get_stored_arrays().items()}
        )

    def restore(self, state: State) -> None:
        for key, array in self._get_stored_arrays().items():
            decode_sparse_into(array, state.get_child(key))

    @classmethod
    def from_seen_slots(cls, is_slot_seen: NDArray[np.bool_]) -> Self:
        """Convert 0.2.0's state, in which a dish with no source used the weights of the seen sources."""
        statistics = cls()
        slots = [*np.flatnonzero(is_slot_seen), hash_source("") % UNSEEN_SLOT] if is_slot_seen.any() else []
        statistics._unsalted_slots[slots] = True
        statistics._label_counts[slots] = _MIGRATED_LABEL_COUNT * np.array([[0, 1], [1, 0]])
        statistics.outcome_counts[slots] = _MIGRATED_LABEL_COUNT
        return statistics

    def _get_stored_arrays(self) -> dict[str, NDArray[Any]]:
        return {
            "seen": self._seen_bitmap,
            "unsalted": self._unsalted_slots,
            "label_counts": self._label_counts,
            "outcome_counts": self.outcome_counts,
        }


@kernel
def _count_labels(
    slots: NDArray[np.int64],
    signs: Signs,
    is_blocked: NDArray[np.bool_],
    label_counts: NDArray[np.int64],
    outcome_counts: NDArray[np.int64],
    is_outcome: NDArray[np.bool_],
) -> None:
    for dish in range(len(slots)):
        for head in range(HEAD_COUNT):
            if signs[dish, head]:
                counts, class_index = label_counts[slots[dish], head], int(signs[dish, head] > 0)
                is_outcome[dish, head] = min(counts[0, 0] + counts[1, 0], counts[0, 1] + counts[1, 1]) > 0
                outcome_counts[slots[dish], head, class_index] += is_outcome[dish, head]
                counts[int(is_blocked[dish, head]), class_index] += 1

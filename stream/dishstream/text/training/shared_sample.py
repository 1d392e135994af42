"""The shared model's training set: a bounded sample of each source's dishes that have a diet label.

The sample keeps the lowest hashes, so it depends on neither the order nor the batching of distinct dishes.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dishstream.snapshot import State
from dishstream.text.claims import DIET_COUNT, Signs
from dishstream.text.features.shared import MAX_SHARED_FEATURES
from dishstream.text.weights import Floats

MAX_ROWS_PER_SOURCE = 2_048
MAX_ROW_COUNT = 24_576

_MAX_PENDING_ROWS = 4_096


class SampleRows(NamedTuple):
    """Arrays with one row per dish. The field names are stored in checkpoints."""

    keys: NDArray[np.int64]
    """A hash of the source and name, so that a dish that is listed daily counts once."""
    slots: NDArray[np.int64]
    is_corrected: NDArray[np.bool_]
    # The fields of `SharedFeatures`.
    indices: NDArray[np.uint32]
    lengths: NDArray[np.int32]
    # Shape (rows, diets).
    targets: Signs
    priors: Floats
    is_claimable: NDArray[np.bool_]

    def select_rows(self, rows: NDArray[np.intp]) -> SampleRows:
        return SampleRows._make(column.take(rows, 0) for column in self)


class SharedSample:
    def __init__(self, max_row_count: int = MAX_ROW_COUNT) -> None:
        self._max_row_count = max_row_count
        self._rows = SampleRows(
            keys=np.zeros(0, np.int64),
            slots=np.zeros(0, np.int64),
            is_corrected=np.zeros(0, np.bool_),
            indices=np.zeros((0, MAX_SHARED_FEATURES), np.uint32),
            lengths=np.zeros(0, np.int32),
            targets=np.zeros((0, DIET_COUNT), np.int8),
            priors=np.zeros((0, DIET_COUNT), np.float32),
            is_claimable=np.zeros((0, DIET_COUNT), np.bool_),
        )
        self._pending: list[SampleRows] = []
        self._pending_row_count = 0

    def add_rows(self, rows: SampleRows) -> None:
        """A row replaces an earlier one with the same key, unless only the earlier one is a correction."""
        self._pending.append(rows)
        self._pending_row_count += len(rows.keys) + 1
        if self._pending_row_count > _MAX_PENDING_ROWS:
            self._merge_pending_rows()

    def get_rows(self) -> SampleRows:
        """Return the sample, sorted by key."""
        self._merge_pending_rows()
        return self._rows

    def _merge_pending_rows(self) -> None:
        if not self._pending:
            return
        rows = SampleRows._make(map(np.concatenate, zip(self._rows, *self._pending, strict=True)))
        self._pending, self._pending_row_count = [], 0
        by_key = np.lexsort((rows.is_corrected, rows.keys))
        latest = by_key[np.diff(rows.keys[by_key], append=-1) != 0]
        # Each source's rows are ranked by key, corrections first. The lowest ranks of all sources are kept.
        groups = 2 * rows.slots[latest] + ~rows.is_corrected[latest]
        by_source = groups.argsort(kind="stable")
        sorted_slots, ranks = groups[by_source] // 2, np.empty(len(latest), np.int64)
        ranks[by_source] = np.arange(len(latest)) - sorted_slots.searchsorted(sorted_slots)
        kept = np.lexsort((rows.slots[latest], ranks))[: self._max_row_count]
        self._rows = rows.select_rows(latest[np.sort(kept[ranks[kept] < MAX_ROWS_PER_SOURCE])])

    def get_state(self) -> State:
        return State(self.get_rows()._asdict(), {})

    def restore(self, state: State) -> None:
        self._rows = SampleRows(**{field: array.copy() for field, array in state.arrays.items()})

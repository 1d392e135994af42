"""A fixed-size replay memory. When it is full, it evicts from the largest (source, label, class) group."""

from typing import Any, NamedTuple

import numpy as np
from numpy import uint64 as u64
from numpy.typing import NDArray

from dishstream import limits
from dishstream.text.features.hashing import MAX_FEATURES
from dishstream.text.weights import HEAD_COUNT
from dishstream.utils.intrinsics import prefetch
from dishstream.utils.jit import kernel

DEFAULT_ROW_COUNT = 1 << 15
GROUP_COUNT = 1 << 14
# A row belongs to one task: all the built-in labels of a dish, or one open label (its index plus 1).
BUILT_IN_TASK = 0
TASK_COUNT = limits.MAX_LABELS + 1

_KEY_SLOT_COUNT = 1 << 18
_EVICTION_SAMPLE_SIZE = 8
_CODES_PER_CACHE_LINE = 16


class ReplayMemory(NamedTuple):
    """Row 0 is a scratch row, for an example that is learned but not stored."""

    # Indexed by row.
    codes: NDArray[np.uint32]
    lengths: NDArray[np.int32]
    salts: NDArray[np.uint32]
    refreshed_at: NDArray[np.int64]
    """The block in which the frequency levels in the row's codes were last updated."""
    targets: NDArray[np.int16]
    """Built-in task: each claim's sign, or 0. Open task: the 1-based class, then its competing classes."""
    priors: NDArray[np.float32]
    duals: NDArray[np.float32]
    """The row's contribution to the weights for each target, so that it can be adjusted or unlearned."""
    is_corrected: NDArray[np.bool_]
    keys: NDArray[np.int64]
    groups: NDArray[np.int32]
    tasks: NDArray[np.int32]
    index_in_task: NDArray[np.int32]

    rows_by_task: NDArray[np.uint16]
    task_sizes: NDArray[np.int64]
    group_sizes: NDArray[np.int32]
    newest_row_by_group: NDArray[np.int32]
    row_by_key: NDArray[np.int32]
    rng_counter: NDArray[np.uint64]

    def get_stored_arrays(self) -> dict[str, NDArray[Any]]:
        """The keys are part of the checkpoint format."""
        return {
            "memory.codes": self.codes,
            "memory.lengths": self.lengths,
            "memory.salts": self.salts,
            "memory.noted": self.refreshed_at,
            "memory.targets": self.targets,
            "memory.priors": self.priors,
            "memory.duals": self.duals,
            "memory.corrected": self.is_corrected,
            "memory.keys": self.keys,
            "memory.groups": self.groups,
            "memory.families": self.tasks,
            "memory.places": self.index_in_task,
            "memory.members": self.rows_by_task,
            "memory.family_sizes": self.task_sizes,
            "memory.group_sizes": self.group_sizes,
            "memory.newest_of_group": self.newest_row_by_group,
            "memory.row_of_key": self.row_by_key,
            "memory.draws": self.rng_counter,
        }


def create_replay_memory(row_count: int = DEFAULT_ROW_COUNT) -> ReplayMemory:
    return ReplayMemory(
        codes=np.zeros((row_count, MAX_FEATURES), np.uint32),
        lengths=np.zeros(row_count, np.int32),
        salts=np.zeros(row_count, np.uint32),
        refreshed_at=np.zeros(row_count, np.int64),
        targets=np.zeros((row_count, HEAD_COUNT), np.int16),
        priors=np.zeros((row_count, HEAD_COUNT), np.float32),
        duals=np.zeros((row_count, HEAD_COUNT), np.float32),
        is_corrected=np.zeros(row_count, np.bool_),
        keys=np.zeros(row_count, np.int64),
        groups=np.zeros(row_count, np.int32),
        tasks=np.zeros(row_count, np.int32),
        index_in_task=np.zeros(row_count, np.int32),
        rows_by_task=np.zeros((TASK_COUNT, row_count), np.uint16),
        task_sizes=np.zeros(TASK_COUNT, np.int64),
        group_sizes=np.zeros(GROUP_COUNT, np.int32),
        newest_row_by_group=np.zeros(GROUP_COUNT, np.int32),
        row_by_key=np.zeros(_KEY_SLOT_COUNT, np.int32),
        rng_counter=np.zeros(1, u64),
    )


@kernel
def sample_index(rng_counter: NDArray[np.uint64], size: int) -> int:
    """Return the next index in `range(size)` from a deterministic, counter-based generator."""
    rng_counter[0] += u64(1)
    return _hash_counter(rng_counter[0], size)


@kernel
def _hash_counter(counter: np.uint64, size: int) -> int:
    mixed = counter * u64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ mixed >> u64(31)) * u64(0xBF58476D1CE4E5B9)
    return int((mixed >> u64(32)) * u64(size) >> u64(32))


@kernel
def prefetch_row(memory: ReplayMemory, row: int) -> None:
    prefetch(memory.targets, row * HEAD_COUNT)
    prefetch(memory.priors, row * HEAD_COUNT)
    prefetch(memory.duals, row * HEAD_COUNT)
    prefetch(memory.refreshed_at, row)
    prefetch(memory.salts, row)
    for feature in range(0, memory.lengths[row], _CODES_PER_CACHE_LINE):
        prefetch(memory.codes, row * MAX_FEATURES + feature)


@kernel
def prefetch_sampled_rows(memory: ReplayMemory, task: int, count: int) -> None:
    """Prefetch the next `count` rows of `task` that `sample_index` will select."""
    for step in range(1, count + 1):
        index = _hash_counter(memory.rng_counter[0] + u64(step), memory.task_sizes[task])
        prefetch_row(memory, int(np.int64(memory.rows_by_task[task, index])))


@kernel
def find_row(memory: ReplayMemory, key: int) -> int:
    """Return the newest row with `key`, or 0."""
    row = int(memory.row_by_key[key & (_KEY_SLOT_COUNT - 1)])
    return row if memory.keys[row] == key else 0


@kernel
def allocate_row(memory: ReplayMemory, key: int, group: int, task: int) -> int:
    """Return a row for a new example. An evicted example's contribution remains in the weights."""
    row = 1
    for other_task in range(TASK_COUNT):
        row += memory.task_sizes[other_task]
    if row == len(memory.lengths):
        row = _select_eviction_row(memory, group)
        memory.group_sizes[memory.groups[row]] -= 1
        evicted_task, freed_index = memory.tasks[row], memory.index_in_task[row]
        memory.task_sizes[evicted_task] -= 1
        last_row = memory.rows_by_task[evicted_task, memory.task_sizes[evicted_task]]
        memory.rows_by_task[evicted_task, freed_index], memory.index_in_task[last_row] = last_row, freed_index
    memory.keys[row], memory.groups[row], memory.tasks[row] = key, group, task
    memory.index_in_task[row] = memory.task_sizes[task]
    memory.rows_by_task[task, memory.index_in_task[row]] = row
    memory.task_sizes[task] += 1
    memory.group_sizes[group] += 1
    memory.newest_row_by_group[group] = memory.row_by_key[key & (_KEY_SLOT_COUNT - 1)] = row
    return row


@kernel
def write_row(
    memory: ReplayMemory,
    row: int,
    codes: NDArray[np.uint32],
    targets: NDArray[np.int16],
    priors: NDArray[np.float32],
    is_corrected: bool,
) -> None:
    # Explicit loops, because Numba takes seconds to compile a slice assignment between arrays.
    for feature in range(MAX_FEATURES):
        memory.codes[row, feature] = codes[feature] if feature < len(codes) else 0
    for head in range(HEAD_COUNT):
        memory.targets[row, head], memory.priors[row, head] = targets[head], priors[head]
        memory.duals[row, head] = 0
    memory.lengths[row], memory.is_corrected[row] = len(codes), is_corrected


@kernel
def _select_eviction_row(memory: ReplayMemory, group: int) -> int:
    """Sample a few rows, and return the one in the largest group.

    If the incoming `group` is larger still, its own newest row is chosen, so a burst evicts only itself.
    """
    selected_row, largest_size = 0, -1
    for _ in range(_EVICTION_SAMPLE_SIZE):
        row = 1 + sample_index(memory.rng_counter, len(memory.lengths) - 1)
        size = 0 if memory.is_corrected[row] else memory.group_sizes[memory.groups[row]]
        if size > largest_size:
            selected_row, largest_size = row, size
    newest_row = int(memory.newest_row_by_group[group])
    if largest_size < memory.group_sizes[group] and memory.groups[newest_row] == group:
        return newest_row
    return selected_row

"""Trains the linear model by dual coordinate descent over the replay memory.

Each sample updates the weights immediately. The dual variables of a few stored samples are then re-optimized,
so the model tracks the batch optimum, which does not depend on the order of arrival. Built-in labels use
logistic loss with the lexicon's log-odds as an offset, and their weights are private to each source. Open
labels use one-vs-rest squared hinge loss.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy import uint64 as u64
from numpy.typing import NDArray

from dishstream.text.claims import DIET_COUNT
from dishstream.text.features.hashing import HASH_BITS, HASH_COUNT, KIND_BITS, Features, get_feature_kind
from dishstream.text.training.document_frequencies import FREQUENCY_LEVEL_COUNT
from dishstream.text.training.replay import (
    BUILT_IN_TASK,
    ReplayMemory,
    allocate_row,
    find_row,
    prefetch_sampled_rows,
    sample_index,
    write_row,
)
from dishstream.text.weights import (
    ALLERGEN_BANK,
    DIET_BANK,
    HEAD_COUNT,
    MAX_CLASSES,
    OPEN_BANK,
    Floats,
    add_allergen_scores,
    add_class_scores,
    add_diet_scores,
    argmax,
    find_best_class,
    get_row_offset,
    prefetch_head_weights,
)
from dishstream.utils.jit import kernel

# Learning rates by bank and feature kind.
_RATE_BY_KIND = np.array(
    [
        # The columns follow the feature kinds in features/hashing.py.
        [1.2, 0.4, 0.3, 0.2, 0.8, 0.1, 1.2, 0.03, 0.3],
        [0.2, 0.1, 0.05, 0.05, 0.1, 0.0, 1.0, 0.0, 0.3],
        [0.07, 0.025, 0.01, 0.015, 0.008, 0.022, 0.0, 0.0, 0.0],
    ]
)
_RATE_BY_LEVEL = (1 - np.arange(FREQUENCY_LEVEL_COUNT) / FREQUENCY_LEVEL_COUNT) ** 2
LEARNING_RATES = (_RATE_BY_KIND[:, :, None] * _RATE_BY_LEVEL).astype(np.float32)
# Element [i, j] is the fraction of a step on diet i that is applied to diet j. Sources often label only one.
DIET_COUPLING = np.array([[1, 0.8, 0.4], [0.8, 1, 0.3], [0.2, 0.1, 1]], np.float32)

CORRECTION_WEIGHT = 5.0
_LEVEL_SHIFT = HASH_BITS + KIND_BITS
_MIN_REPLAY_COUNT = 6
# A new class must be separated from all earlier ones, so its replay count is inversely proportional to its
# size. The count is also scaled down for a label with more than _FULL_REPLAY_MAX_CLASSES classes.
_NEW_CLASS_REPLAY_BUDGET = 3_000
_FULL_REPLAY_MAX_CLASSES = 32
_HINGE_SLACK = 1.0


class Samples(NamedTuple):
    """Training samples in dish order: one for a dish's built-in labels, and one for each open label."""

    dish_rows: NDArray[np.int64]
    tasks: NDArray[np.int64]
    keys: NDArray[np.int64]
    groups: NDArray[np.int64]
    class_sizes: NDArray[np.int64]
    """The number of examples of the sample's class so far."""
    class_counts: NDArray[np.int64]
    """For an open label, its number of classes so far, including the sample's."""
    is_corrected: NDArray[np.int64]
    is_anchor: NDArray[np.int64]
    targets: NDArray[np.int16]
    priors: Floats
    salts: NDArray[np.uint32]


class _Solver(NamedTuple):
    weights: Floats
    rates: Floats
    """Shape (banks, feature kinds, frequency levels)."""
    diet_coupling: Floats
    scores: Floats
    """A scratch buffer with one element per head or class."""
    steps: Floats
    """A scratch buffer for the change in each dual variable of one row."""


class _StoredSample(NamedTuple):
    """Views of one row of the replay memory."""

    codes: NDArray[np.uint32]
    salt: np.uint32
    targets: NDArray[np.int16]
    priors: Floats
    duals: Floats
    sample_weight: float


def fit_samples(
    weights: Floats,
    memory: ReplayMemory,
    samples: Samples,
    features: Features,
    frequency_levels: NDArray[np.uint8],
    block_index: int,
) -> Floats:
    """Update `weights` and `memory` in place, and return each sample's scores from before it was learned.

    The result has shape (samples, heads). For an open label, column 0 is the best class and column 1 its
    margin.
    """
    solver = _Solver(
        weights=weights,
        rates=LEARNING_RATES,
        diet_coupling=DIET_COUPLING,
        scores=np.zeros(MAX_CLASSES, np.float32),
        steps=np.zeros(HEAD_COUNT, np.float32),
    )
    prequential_scores = np.zeros((len(samples.dish_rows), HEAD_COUNT), np.float32)
    _fit_samples(solver, memory, samples, features, frequency_levels, block_index, prequential_scores)
    return prequential_scores


@kernel
def _fit_samples(
    solver: _Solver,
    memory: ReplayMemory,
    samples: Samples,
    features: Features,
    frequency_levels: NDArray[np.uint8],
    block_index: int,
    prequential_scores: Floats,
) -> None:
    for sample in range(len(samples.dish_rows)):
        dish, task, class_count = (
            samples.dish_rows[sample],
            samples.tasks[sample],
            samples.class_counts[sample],
        )
        codes = features.codes[features.offsets[dish] : features.offsets[dish + 1]]
        if task == BUILT_IN_TASK:
            prefetch_head_weights(solver.weights, codes, samples.salts[sample], True, True)
            add_diet_scores(solver.weights, codes, samples.salts[sample], prequential_scores[sample])
            add_allergen_scores(solver.weights, codes, samples.salts[sample], prequential_scores[sample])
        else:
            solver.scores[:class_count] = 0
            best_class, margin = find_best_class(solver.weights, codes, task - 1, solver.scores[:class_count])
            prequential_scores[sample, 0], prequential_scores[sample, 1] = best_class, margin

        key, targets, is_corrected = (
            samples.keys[sample],
            samples.targets[sample],
            samples.is_corrected[sample],
        )
        previous_row = find_row(memory, key)
        if previous_row and (is_corrected or not memory.is_corrected[previous_row]):
            _unlearn_labels(solver, memory, previous_row, targets)
        if not _has_nonzero(targets):
            continue
        row = 0 if samples.is_anchor[sample] else allocate_row(memory, key, samples.groups[sample], task)
        write_row(memory, row, codes, targets, samples.priors[sample], is_corrected > 0)
        memory.salts[row] = samples.salts[sample]
        _refresh_levels(memory, row, frequency_levels, block_index)

        task_size = memory.task_sizes[task]
        replay_count = _NEW_CLASS_REPLAY_BUDGET // (samples.class_sizes[sample] + 10)
        replay_count = replay_count * _FULL_REPLAY_MAX_CLASSES // max(_FULL_REPLAY_MAX_CLASSES, class_count)
        prefetch_sampled_rows(memory, task, _MIN_REPLAY_COUNT)
        for _ in range(1 + min(task_size, max(_MIN_REPLAY_COUNT, replay_count))):
            next_row = memory.rows_by_task[task, sample_index(memory.rng_counter, task_size)]
            if task == BUILT_IN_TASK:
                next_codes, next_targets = (
                    memory.codes[next_row, : memory.lengths[next_row]],
                    memory.targets[next_row],
                )
                has_diets, has_allergens = (
                    _has_nonzero(next_targets[:DIET_COUNT]),
                    _has_nonzero(next_targets[DIET_COUNT:]),
                )
                prefetch_head_weights(
                    solver.weights, next_codes, memory.salts[next_row], has_diets, has_allergens
                )
            if memory.refreshed_at[row] < 0.9 * block_index:
                # With stale levels, an early row would keep too much weight on words that are now frequent.
                _apply_duals(solver, memory, row, -1)
                _refresh_levels(memory, row, frequency_levels, block_index)
                _apply_duals(solver, memory, row, 1)
            stored = _StoredSample(
                codes=memory.codes[row, : memory.lengths[row]],
                salt=memory.salts[row],
                targets=memory.targets[row],
                priors=memory.priors[row],
                duals=memory.duals[row],
                sample_weight=CORRECTION_WEIGHT if memory.is_corrected[row] else 1.0,
            )
            if task == BUILT_IN_TASK:
                _fit_heads(solver, stored)
            else:
                _fit_classes(solver, stored, task - 1, class_count)
            row = next_row


@kernel
def _has_nonzero(values: NDArray[Any]) -> bool:
    result = False
    for index in range(len(values)):
        result |= values[index] != 0
    return result


@kernel
def _compute_squared_norm(codes: NDArray[np.uint32], bank_rates: Floats) -> float:
    """The rate-weighted squared norm of `codes`, which is the change in their own score for a step of 1."""
    total = 0.0
    for code in codes:
        total += bank_rates[get_feature_kind(code), code >> _LEVEL_SHIFT]
    return total


@kernel
def _update_head_weights(
    solver: _Solver, codes: NDArray[np.uint32], salt: np.uint32, bank: int, steps: Floats
) -> None:
    """`steps` has one element per head of `bank`, and may be overwritten."""
    weights, rates, coupling = solver.weights, solver.rates, solver.diet_coupling
    if bank == DIET_BANK:
        first, second, third = steps[0], steps[1], steps[2]
        for head in range(DIET_COUNT):
            steps[head] = first * coupling[0, head] + second * coupling[1, head] + third * coupling[2, head]
        first, second, third = steps[0], steps[1], steps[2]
        for code in codes:
            row = get_row_offset(code ^ salt, DIET_BANK)
            rate = rates[DIET_BANK, u64(get_feature_kind(code)), code >> _LEVEL_SHIFT]
            weights[row] += rate * first
            weights[row + u64(1)] += rate * second
            weights[row + u64(2)] += rate * third
    else:
        for code in codes:
            row, rate = (
                get_row_offset(code ^ salt, bank),
                rates[bank, get_feature_kind(code), code >> _LEVEL_SHIFT],
            )
            for head in range(len(steps) if rate else 0):
                weights[row + u64(head)] += rate * steps[head]


@kernel
def _fit_heads(solver: _Solver, sample: _StoredSample) -> None:
    scores, steps = solver.scores, solver.steps
    targets, duals, sample_weight = sample.targets, sample.duals, sample.sample_weight
    for bank, start, stop in ((DIET_BANK, 0, DIET_COUNT), (ALLERGEN_BANK, DIET_COUNT, HEAD_COUNT)):
        has_target = False
        for head in range(start, stop):
            scores[head] = sample.priors[head]
            has_target |= targets[head] != 0
        if not has_target:
            continue
        if bank == DIET_BANK:
            add_diet_scores(solver.weights, sample.codes, sample.salt, scores)
        else:
            add_allergen_scores(solver.weights, sample.codes, sample.salt, scores)
        squared_norm = sample_weight * _compute_squared_norm(sample.codes, solver.rates[bank])
        for head in range(start, stop):
            # At the optimum, the dual equals the error probability. The Newton step uses the maximum
            # curvature between the two, so it cannot overshoot.
            error = 1 / (1 + math.exp(min(30, targets[head] * scores[head])))
            dual = abs(duals[head]) / sample_weight
            nearest_half = min(max(0.5, min(error, dual)), max(error, dual))
            step = (error - dual) / (1 + squared_norm * nearest_half * (1 - nearest_half))
            steps[head] = sample_weight * step * targets[head]
            duals[head] += steps[head]
        _update_head_weights(solver, sample.codes, sample.salt, bank, steps[start:stop])


@kernel
def _update_class_weights(
    solver: _Solver, codes: NDArray[np.uint32], label_index: int, targets: NDArray[np.int16]
) -> None:
    """Apply `solver.steps` to the classes in `targets`."""
    rates, steps = solver.rates[OPEN_BANK], solver.steps
    for slot in range(HEAD_COUNT):
        if steps[slot]:
            column = u64(label_index * MAX_CLASSES + targets[slot] - 1)
            for code in codes:
                rate = rates[get_feature_kind(code), code >> _LEVEL_SHIFT]
                solver.weights[get_row_offset(code, OPEN_BANK) + column] += rate * steps[slot]


@kernel
def _fit_classes(solver: _Solver, sample: _StoredSample, label_index: int, class_count: int) -> None:
    """Raise the true class's score towards 1, and lower the highest competing scores towards 0."""
    scores, steps, targets, duals = solver.scores[:class_count], solver.steps, sample.targets, sample.duals
    if not targets[0]:
        return
    scores[:] = 0
    add_class_scores(solver.weights, sample.codes, label_index, scores)
    slack = _HINGE_SLACK / sample.sample_weight
    curvature = _compute_squared_norm(sample.codes, solver.rates[OPEN_BANK]) + slack
    for slot in range(HEAD_COUNT):
        steps[slot] = 0
        if duals[slot] or slot == 0:
            class_index = targets[slot] - 1
            step = ((1 if slot == 0 else 0) - scores[class_index] - slack * duals[slot]) / curvature
            steps[slot] = max(step, -duals[slot]) if slot == 0 else min(step, -duals[slot])
            scores[class_index] = -np.inf
    for slot in range(1, HEAD_COUNT):
        if not duals[slot]:
            competitor = argmax(scores)
            if scores[competitor] <= 0:
                break
            targets[slot], steps[slot] = competitor + 1, -scores[competitor] / curvature
            scores[competitor] = -np.inf
    for slot in range(HEAD_COUNT):
        duals[slot] += steps[slot]
    _update_class_weights(solver, sample.codes, label_index, targets)


@kernel
def _apply_steps(solver: _Solver, memory: ReplayMemory, row: int) -> None:
    """Apply `solver.steps` to the weights of the features of `row`."""
    codes, task, steps = memory.codes[row, : memory.lengths[row]], memory.tasks[row], solver.steps
    if task == BUILT_IN_TASK:
        _update_head_weights(solver, codes, memory.salts[row], DIET_BANK, steps[:DIET_COUNT])
        if _has_nonzero(steps[DIET_COUNT:]):
            _update_head_weights(solver, codes, memory.salts[row], ALLERGEN_BANK, steps[DIET_COUNT:])
    else:
        _update_class_weights(solver, codes, task - 1, memory.targets[row])


@kernel
def _apply_duals(solver: _Solver, memory: ReplayMemory, row: int, sign: int) -> None:
    """Add (`sign` 1) or subtract (`sign` -1) the whole contribution of `row` to the weights."""
    for slot in range(HEAD_COUNT):
        solver.steps[slot] = sign * memory.duals[row, slot]
    _apply_steps(solver, memory, row)


@kernel
def _refresh_levels(
    memory: ReplayMemory, row: int, frequency_levels: NDArray[np.uint8], block_index: int
) -> None:
    codes = memory.codes[row]
    for feature in range(memory.lengths[row]):
        level = np.uint32(frequency_levels[codes[feature] % HASH_COUNT])
        codes[feature] = codes[feature] % (1 << _LEVEL_SHIFT) | level << _LEVEL_SHIFT
    memory.refreshed_at[row] = block_index


@kernel
def _unlearn_labels(solver: _Solver, memory: ReplayMemory, row: int, new_targets: NDArray[np.int16]) -> None:
    """Remove the contribution of `row`, an older sample of the same dish, to the labels in `new_targets`."""
    for slot in range(HEAD_COUNT):
        is_replaced = new_targets[slot] != 0 or memory.tasks[row] != BUILT_IN_TASK
        solver.steps[slot] = -memory.duals[row, slot] if is_replaced else 0
        memory.duals[row, slot] += solver.steps[slot]
    _apply_steps(solver, memory, row)
    for slot in range(HEAD_COUNT):
        if new_targets[slot]:
            memory.targets[row, slot] = 0

"""Fits the shared model: a logistic regression on the sample of all sources, cross-validated by source.

One pass of stochastic gradient descent trains a model for each fold and the final model together, as the
columns of one weight table. Each source has a private intercept, so its base rate is not attributed to words.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy import uint64 as u64
from numpy.typing import NDArray

from dishstream.text.claims import DIET_COUNT, Signs, reconcile_scores
from dishstream.text.features.shared import (
    FINDING_COUNT,
    INGREDIENT_WORD_OFFSET,
    INTERCEPT,
    NAME_WORD_OFFSET,
    SHARED_ROW_COUNT,
    SharedFeatures,
)
from dishstream.text.inference.calibration import update_histogram
from dishstream.text.inference.shared_model import SharedModel, add_weight_rows, compute_shared_scores
from dishstream.text.inference.sources import MIN_SOURCE_LABEL_COUNT, UNSEEN_SLOT, SourceStatistics
from dishstream.text.training.linear import CORRECTION_WEIGHT, DIET_COUPLING
from dishstream.text.training.shared_sample import SampleRows
from dishstream.text.weights import Floats
from dishstream.utils.jit import kernel

# The limit on the total sample weight of one source, for each label.
MAX_SOURCE_WEIGHT = 1_000

_FOLD_COUNT = 4
# Column `DIET_COUNT * model + head`, where the last model is the final one. Padded for SIMD instructions.
_COLUMN_COUNT = 16
_FINAL_COLUMNS = slice(_FOLD_COUNT * DIET_COUNT, (_FOLD_COUNT + 1) * DIET_COUNT)
_EPOCH_COUNT = 4
_FINDING_RATE, _NAME_WORD_RATE, _INGREDIENT_WORD_RATE, _INTERCEPT_RATE = 0.05, 0.3, 0.06, 1.2
# A feature's learning rate falls with the square root of its weighted count, from about this count.
_RATE_DECAY_COUNT = 20
# The assumed probability that a publisher omits a diet mark. It bounds the loss on a negative label.
_MISSING_MARK_RATE = 0.02


class _Problem(NamedTuple):
    features: SharedFeatures
    groups: NDArray[np.int64]
    """Each row's source, numbered from 0."""
    # Shape (rows, diets).
    targets: Signs
    priors: Floats
    sample_weights: Floats


class _Solver(NamedTuple):
    weights: Floats
    rates: Floats
    intercepts: Floats
    """Shape (groups, _COLUMN_COUNT)."""
    intercept_rates: Floats
    diet_coupling: Floats
    # Scratch buffers with one element per column.
    scores: Floats
    steps: Floats


def fit_shared_model(sample: SampleRows, sources: SourceStatistics) -> SharedModel:
    sample_weights = sources.compute_influence()[sample.slots] * (sample.targets != 0)
    rows = np.flatnonzero(sample_weights.any(1))
    if not len(rows):
        return SharedModel.create_empty()
    sample, sample_weights = sample.select_rows(rows), sample_weights[rows]
    is_small_source = sources.get_diet_label_counts().max(1) < MIN_SOURCE_LABEL_COUNT
    group_slots, groups = np.unique(
        np.where(is_small_source[sample.slots], -1, sample.slots), return_inverse=True
    )
    sample_weights[sample.is_corrected] *= CORRECTION_WEIGHT
    group_weights = np.stack([np.bincount(groups, column) for column in sample_weights.T], 1)
    sample_weights *= MAX_SOURCE_WEIGHT / np.maximum(group_weights, MAX_SOURCE_WEIGHT)[groups]

    features = SharedFeatures(sample.indices, sample.lengths)
    problem = _Problem(features, groups, sample.targets, sample.priors, sample_weights)
    weights = _fit_weights(problem, group_weights.clip(max=MAX_SOURCE_WEIGHT))
    model = SharedModel.create_empty(np.where(group_slots < 0, UNSEEN_SLOT, group_slots).tolist())
    model.weights[:] = weights[:, _FINAL_COLUMNS]

    held_out_columns = DIET_COUNT * (groups[:, None] % _FOLD_COUNT) + np.arange(DIET_COUNT)
    residuals = np.take_along_axis(compute_shared_scores(weights, features), held_out_columns, 1)
    log_odds = (sample.priors + residuals).T.copy()
    reconcile_scores(log_odds)
    is_claim = sample.is_claimable & (sample_weights > 0) & (log_odds.T > 0)
    claim_rows, heads = np.nonzero(is_claim)
    update_histogram(
        model.held_out_claims, (groups[claim_rows], heads), log_odds.T[is_claim], sample.targets[is_claim] > 0
    )
    return model


def _fit_weights(problem: _Problem, group_weights: NDArray[np.float64]) -> Floats:
    """`group_weights`, of shape (groups, diets), is the sum of each group's sample weights."""
    counts = np.zeros(SHARED_ROW_COUNT, np.float32)
    _count_features(problem.features, problem.sample_weights.max(1), counts)
    rates = np.full(SHARED_ROW_COUNT, _FINDING_RATE, np.float32)
    rates[NAME_WORD_OFFSET:], rates[INGREDIENT_WORD_OFFSET:] = _NAME_WORD_RATE, _INGREDIENT_WORD_RATE
    intercept_rates = _INTERCEPT_RATE / np.sqrt(1 + group_weights.max(1) / _RATE_DECAY_COUNT)
    solver = _Solver(
        weights=np.zeros((SHARED_ROW_COUNT, _COLUMN_COUNT), np.float32),
        rates=np.asarray(rates / np.sqrt(1 + counts / _RATE_DECAY_COUNT), np.float32),
        intercepts=np.zeros((len(group_weights), _COLUMN_COUNT), np.float32),
        intercept_rates=intercept_rates.astype(np.float32),
        diet_coupling=DIET_COUPLING,
        scores=np.zeros(_COLUMN_COUNT, np.float32),
        steps=np.zeros(_COLUMN_COUNT, np.float32),
    )
    for epoch in range(_EPOCH_COUNT):
        _run_epoch(solver, problem, 1 - epoch / _EPOCH_COUNT)

    # An unseen source gets the mean of the intercepts of the sources on which the model was trained.
    models, heads = np.divmod(np.arange(_FINAL_COLUMNS.stop), DIET_COUNT)
    column_weights = group_weights[:, heads] * (
        np.arange(len(group_weights))[:, None] % _FOLD_COUNT != models
    )
    weighted_sums = (solver.intercepts[:, : len(heads)] * column_weights).sum(0)
    mean_intercepts = weighted_sums / column_weights.sum(0).clip(min=1)
    solver.weights[[INTERCEPT, FINDING_COUNT + INTERCEPT], : len(heads)] += mean_intercepts
    return solver.weights


@kernel
def _count_features(features: SharedFeatures, row_weights: Floats, counts: Floats) -> None:
    for row in range(len(row_weights)):
        for index in features.indices[row, : features.lengths[row]]:
            counts[index] += row_weights[row]


@kernel
def _run_epoch(solver: _Solver, problem: _Problem, rate_scale: float) -> None:
    weights, scores, steps = solver.weights, solver.scores, solver.steps
    for row in range(len(problem.groups)):
        indices, group = problem.features.indices[row, : problem.features.lengths[row]], problem.groups[row]
        scores[:] = steps[:] = 0
        add_weight_rows(weights, indices, scores)
        for head in range(DIET_COUNT):
            sample_weight = rate_scale * problem.sample_weights[row, head]
            for model in range(_FOLD_COUNT + 1 if sample_weight else 0):
                if model == group % _FOLD_COUNT:
                    continue
                column = DIET_COUNT * model + head
                log_odds = problem.priors[row, head] + solver.intercepts[group, column] + scores[column]
                step = sample_weight * _compute_gradient(log_odds, problem.targets[row, head] > 0)
                solver.intercepts[group, column] += solver.intercept_rates[group] * step
                for other_head in range(DIET_COUNT):
                    steps[DIET_COUNT * model + other_head] += step * solver.diet_coupling[head, other_head]
        for index in indices:
            rate = solver.rates[index]
            for column in range(weights.shape[1]):
                weights[index, u64(column)] += rate * steps[u64(column)]


@kernel
def _compute_gradient(log_odds: float, is_positive: bool) -> float:
    """The derivative of a label's log-likelihood, if _MISSING_MARK_RATE of true claims are labelled false."""
    probability = 1 / (1 + math.exp(min(30.0, -log_odds)))
    if is_positive:
        return 1 - probability
    marked_probability = (1 - _MISSING_MARK_RATE) * probability
    return -marked_probability * (1 - probability) / (1 - marked_probability)

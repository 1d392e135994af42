"""Converts margins to probabilities and thresholds, using prequential (predict-then-learn) outcomes.

A margin is the model's uncalibrated log-odds that its prediction is correct. A histogram counts incorrect and
correct predictions by margin. Its shape is (..., 2, bins), with one calibration curve per leading index.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Histogram = NDArray[np.float64]

BIN_COUNT = 128

_MAX_MARGIN = 16
# L2 penalties that pull the slope to 1 and the intercept to 0, so that an empty histogram changes no margin.
_PRIOR_STRENGTH = np.array([10.0, 2.0])
_NEWTON_STEPS = 15


def update_histogram(
    histogram: Histogram,
    curve_indices: tuple[NDArray[Any], ...],
    margins: NDArray[Any],
    is_correct: NDArray[np.bool_],
) -> None:
    """Count one outcome per margin. `curve_indices` has one index array per leading axis of `histogram`."""
    bin_count = histogram.shape[-1]
    bins = np.minimum(margins * (bin_count / _MAX_MARGIN), bin_count - 1).astype(np.intp)
    np.add.at(histogram, (*curve_indices, is_correct.astype(np.intp), bins), 1)


def fit_platt_scaling(histogram: Histogram) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return each curve's slope and intercept, which map a margin to calibrated log-odds."""
    correct, total, edges = histogram[..., 1, :], histogram.sum(-2), _get_bin_edges(histogram)
    inputs = np.stack([edges + edges[1] / 2, np.ones_like(edges)], 1)
    outer_products = (inputs[:, :, None] * inputs[:, None, :]).reshape(-1, 4)
    prior, coefficients = np.array([1.0, 0.0]), np.zeros((*total.shape[:-1], 2))
    for _ in range(_NEWTON_STEPS):
        p = sigmoid(coefficients @ inputs.T)
        gradient = (correct - total * p) @ inputs - _PRIOR_STRENGTH * (coefficients - prior)
        data_hessian = ((total * p * (1 - p)) @ outer_products).reshape(*coefficients.shape, 2)
        hessian = data_hessian + np.diag(_PRIOR_STRENGTH)
        coefficients += np.linalg.solve(hessian, gradient[..., None])[..., 0].clip(-1, 1)
    return coefficients[..., 0], coefficients[..., 1]


def find_conservative_threshold(histogram: Histogram, precision: float) -> NDArray[np.float64]:
    """Return each curve's lowest threshold that met `precision` after allowing for sampling error, or inf."""
    errors, total = _count_above_margins(histogram)
    return _find_lowest_margin(histogram, errors + 1 + np.sqrt(errors + 1) <= (1 - precision) * total)


def find_conformal_threshold(histogram: Histogram, precision: float) -> NDArray[np.float64]:
    """Return each curve's lowest threshold that meets `precision` if the next outcome is wrong, or inf."""
    errors, total = _count_above_margins(histogram)
    return _find_lowest_margin(histogram, errors + 1 <= (1 - precision) * (total + 1))


def find_lenient_threshold(histogram: Histogram, precision: float) -> NDArray[np.float64]:
    """Return each curve's lowest threshold that missed `precision` by at most one error, or inf."""
    errors, total = _count_above_margins(histogram)
    return _find_lowest_margin(histogram, errors - 1 <= (1 - precision) * total)


def find_unrefuted_threshold(histogram: Histogram, precision: float) -> NDArray[np.float64]:
    """Like `find_lenient_threshold`, but allows one standard deviation of errors if that is more than one."""
    errors, total = _count_above_margins(histogram)
    expected_errors = (1 - precision) * total
    return _find_lowest_margin(histogram, errors <= expected_errors + np.sqrt(expected_errors.clip(min=1)))


def count_outcomes_above(histogram: Histogram, margin: float) -> NDArray[np.float64]:
    """Return each curve's number of outcomes in the bins that start at or above `margin`."""
    return np.asarray(histogram[..., _get_bin_edges(histogram) >= margin].sum((-2, -1)))


def sigmoid(log_odds: NDArray[Any]) -> NDArray[Any]:
    return np.asarray(0.5 + 0.5 * np.tanh(0.5 * log_odds))


def _get_bin_edges(histogram: Histogram) -> NDArray[np.float64]:
    return np.linspace(0, _MAX_MARGIN, histogram.shape[-1], endpoint=False)


def _find_lowest_margin(histogram: Histogram, bin_mask: NDArray[np.bool_]) -> NDArray[np.float64]:
    return np.asarray(np.where(bin_mask, _get_bin_edges(histogram), np.inf).min(-1))


def _count_above_margins(histogram: Histogram) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return the number of errors, and of all outcomes, at or above each bin."""
    cumulative = histogram[..., ::-1].cumsum(-1)[..., ::-1]
    return cumulative[..., 0, :], cumulative.sum(-2)

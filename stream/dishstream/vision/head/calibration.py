"""Converts the head's raw scores to probabilities, and selects a threshold for each ingredient."""

import numpy as np

from dishstream.vision.arrays import FloatArray, get_namespace, sigmoid

# The values before any label. The fit is regularised towards them, so a few labels change them little.
DEFAULT_COEFFICIENTS = np.array([1.8, 0.35, 3.2], np.float32)
DEFAULT_THRESHOLD = 0.075
_COEFFICIENT_PENALTY = 30.0
_OFFSET_PENALTY = 200.0
_THRESHOLD_PSEUDO_COUNT = 50
_RELU_SMOOTHING = 0.1
_NEWTON_STEP_COUNT = 6


def calibrate_scores(
    scores: FloatArray, prior: FloatArray, coefficients: FloatArray, offsets: FloatArray | float
) -> FloatArray:
    """Return probabilities. `scores`, `prior` and the result have shape (photo_count, name_count)."""
    features = _compute_features(scores, prior)
    return sigmoid(get_namespace(scores).tensordot(coefficients, features, 1) + offsets)


def smooth_relu(scores: FloatArray) -> FloatArray:
    positive_scores: FloatArray = (scores + get_namespace(scores).sqrt(scores**2 + _RELU_SMOOTHING**2)) / 2
    return positive_scores


def _compute_features(scores: FloatArray, prior: FloatArray) -> FloatArray:
    """Return the logistic regression's features, of shape (3, photo_count, name_count)."""
    xp = get_namespace(scores)
    positive_scores = smooth_relu(scores)
    # An added name has no prior, so its score substitutes. A high score also offsets a low prior.
    adjusted_prior = xp.where(prior > 0, prior, positive_scores / 6) + 0.3 * positive_scores**2 + 0.001
    features: FloatArray = xp.stack(
        [xp.log(positive_scores + 1e-6), xp.log(adjusted_prior), xp.ones_like(scores)]
    )
    return features


def fit_calibration(
    scores: FloatArray, prior: FloatArray, targets: FloatArray, sample_weight: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Fit a logistic regression to held-out `scores`, with one sample weight per photo.

    Returns three coefficients that all ingredients share, and one offset per ingredient.
    """
    return fit_logistic(_compute_features(scores, prior), targets, sample_weight, DEFAULT_COEFFICIENTS)


def fit_logistic(
    features: FloatArray, targets: FloatArray, sample_weight: FloatArray, defaults: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return one coefficient per feature, regularised towards `defaults`, and one offset per ingredient."""
    flat_features = features.reshape(len(features), -1)
    coefficients, offsets = defaults.copy(), np.zeros(targets.shape[1], np.float32)
    for _ in range(_NEWTON_STEP_COUNT):
        probabilities = sigmoid(np.tensordot(coefficients, features, 1) + offsets)
        residuals = (targets - probabilities) * sample_weight[:, None]
        curvature = probabilities * (1 - probabilities) * sample_weight[:, None]
        # A joint Newton step. The offsets' Hessian is diagonal, so a Schur complement eliminates them.
        weighted_features = features * curvature
        cross_hessian = weighted_features.sum(axis=1)
        offset_hessian = curvature.sum(axis=0) + _OFFSET_PENALTY
        offset_gradient = residuals.sum(axis=0) - _OFFSET_PENALTY * offsets
        data_hessian = weighted_features.reshape(flat_features.shape) @ flat_features.T
        hessian = data_hessian + _COEFFICIENT_PENALTY * np.eye(len(features))
        data_gradient = flat_features @ residuals.ravel()
        gradient = data_gradient - _COEFFICIENT_PENALTY * (coefficients - defaults)
        step = np.linalg.solve(
            hessian - cross_hessian / offset_hessian @ cross_hessian.T,
            gradient - cross_hessian @ (offset_gradient / offset_hessian),
        )
        offset_step = (offset_gradient - step @ cross_hessian) / offset_hessian
        # A long step can overshoot.
        damping = max(1, np.abs(step).max(), np.abs(offset_step).max() / 2)
        coefficients += step / damping
        offsets += offset_step / damping
    return coefficients, offsets


def select_thresholds(
    probabilities: FloatArray, targets: FloatArray, sample_weight: FloatArray
) -> FloatArray:
    """Return the threshold of each ingredient that maximises micro-F1.

    Predicting an ingredient raises micro-F1 when the precision of that prediction exceeds half the F1.
    """
    grid = np.linspace(0.05, 0.6, 23, dtype=np.float32)
    rows, columns = np.nonzero(probabilities >= grid[0])
    candidates, weights = probabilities[rows, columns], sample_weight[rows]
    name_count = probabilities.shape[1]

    def sum_above_thresholds(values: FloatArray) -> FloatArray:
        sums = [
            np.bincount(columns, values * weights * (candidates >= cutoff), name_count) for cutoff in grid
        ]
        return np.stack(sums)

    predicted_positives = sum_above_thresholds(np.ones_like(candidates))
    true_positives = sum_above_thresholds(targets[rows, columns])
    actual_positives = sample_weight @ targets.sum(axis=1)
    f1 = 2 * true_positives.sum(axis=1) / (predicted_positives.sum(axis=1) + actual_positives)
    data_weight = len(probabilities) / (len(probabilities) + _THRESHOLD_PSEUDO_COUNT)
    shared_threshold = data_weight * f1.max() / 2 + (1 - data_weight) * DEFAULT_THRESHOLD
    # The penalty keeps an ingredient at the shared threshold unless its gain exceeds sampling noise.
    penalty = 30 * np.abs(grid - shared_threshold)[:, None]
    gains = true_positives - shared_threshold * predicted_positives - penalty
    thresholds: FloatArray = grid[gains.argmax(axis=0)]
    return thresholds

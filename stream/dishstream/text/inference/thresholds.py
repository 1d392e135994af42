"""Thresholds on the log-odds of a diet claim, for each source.

A source starts with the threshold that held on sources left out of training. Its own outcomes can then
refute that threshold or prove a lower one.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dishstream.text.claims import DIET_COUNT, TYPE, VEGETARIAN
from dishstream.text.inference import calibration
from dishstream.text.inference.calibration import Histogram
from dishstream.text.inference.shared_model import SharedModel
from dishstream.text.inference.sources import UNSEEN_SLOT

MIN_OUTCOMES_PER_CLASS = 50

# The error probability of one claim may be this multiple of the target error rate, at a threshold that the
# source's own outcomes prove.
_MAX_PROVEN_RISK_RATIO = 10
# The same at a threshold from its cross-validated outcomes, of which a hundred may be right by chance.
_MAX_CONFORMAL_RISK_RATIO = 4
# The same at a threshold that comes from other sources, by diet: for a claim with some evidence against it,
# then for an unopposed one, whose measured errors are mostly omitted marks. Veg and vegan have lower ratios,
# because unnamed egg and dairy vary more between kitchens than unnamed meat does.
_MAX_TRANSFERRED_RISK_RATIOS = (1.5, 1.5, 1.5), (1.5, 4, 2.5)
# A transferred threshold requires this many held-out sources, each with this many claims.
_MIN_HELD_OUT_SOURCES, _MIN_HELD_OUT_CLAIMS = 3, 30
_MIN_POSITIVE_FRACTION = 0.02


class Thresholds(NamedTuple):
    strict: float
    """The log-odds at which a single claim has the target precision."""
    # Shape (diets, source slots).
    confirmed: NDArray[np.float64]
    """For a claim that the lexicon confirms."""
    learned: NDArray[np.float64]
    """For a claim with some evidence against it."""
    unopposed: NDArray[np.float64]
    """For any other claim."""


def fit_thresholds(
    pooled_claims: Histogram,
    claims_by_source: Histogram,
    shared_model: SharedModel,
    outcome_counts: NDArray[np.int64],
    precision: float,
) -> Thresholds:
    """Return the thresholds for a target claim `precision`.

    Args:
        pooled_claims: Prequential outcomes of all sources, with one curve per diet.
        claims_by_source: Prequential outcomes, with curves of shape (source slots, diets).
        shared_model: Provides its cross-validated outcomes, by source.
        outcome_counts: Shape (source slots, diets, 2): the number of prequential outcomes of each class.
    """
    strict = _compute_min_log_odds(precision, 1)
    min_proven = _compute_min_log_odds(precision, _MAX_PROVEN_RISK_RATIO)
    # With too few sources to hold out, precision must be proven on those sources and hold for each claim.
    cold_start = calibration.find_conservative_threshold(pooled_claims, precision).clip(min=strict)

    slots = np.flatnonzero(claims_by_source.any((1, 2, 3)))
    by_source = np.full((DIET_COUNT, len(claims_by_source)), min_proven)
    by_source[:, slots] = calibration.find_lenient_threshold(claims_by_source[slots], precision).T
    # After the veg half of a sorted file, every outcome is negative, which would refute any threshold.
    by_source[(outcome_counts[..., 1] < _MIN_POSITIVE_FRACTION * outcome_counts.sum(2)).T] = min_proven
    by_source = by_source.clip(min=min_proven)
    proven = np.full_like(by_source, np.inf)
    proven[:, slots] = calibration.find_conservative_threshold(claims_by_source[slots], precision).T
    # Outcomes of a single class, as from a sorted file, would prove any threshold.
    proven[outcome_counts.min(2).T < MIN_OUTCOMES_PER_CLASS] = np.inf

    # A few hundred labels prove nothing prequentially, but all of them test a model trained without them.
    held_out_claims = shared_model.held_out_claims
    conformal = np.full_like(by_source, np.inf)
    conformal[:, shared_model.source_slots] = calibration.find_conformal_threshold(
        held_out_claims, precision
    ).T
    conformal[:, UNSEEN_SLOT] = np.inf
    conformal = conformal.clip(min=_compute_min_log_odds(precision, _MAX_CONFORMAL_RISK_RATIO))

    def combine_thresholds(risk_ratios: Sequence[float]) -> NDArray[np.float64]:
        transferred = _find_transferred_thresholds(held_out_claims, precision, risk_ratios)
        # A veg claim is also a vegetarian claim, so its threshold must be at least as high.
        transferred[TYPE] = np.maximum(transferred[TYPE], np.nan_to_num(transferred[VEGETARIAN]))
        unproven = np.minimum(np.where(np.isnan(transferred), cold_start, transferred)[:, None], conformal)
        unproven = np.maximum(unproven, by_source)
        unproven[TYPE] = np.maximum(unproven[TYPE], by_source[VEGETARIAN])
        return np.asarray(np.minimum(proven.clip(min=min_proven), unproven))

    return Thresholds(
        strict, by_source.clip(max=strict), *map(combine_thresholds, _MAX_TRANSFERRED_RISK_RATIOS)
    )


def _find_transferred_thresholds(
    held_out_claims: Histogram, precision: float, risk_ratios: Sequence[float]
) -> NDArray[np.float64]:
    """Return each diet's lowest threshold that held on over a third of the sources, or NaN if they are few.

    About half of all publishers omit too many marks to meet `precision` at any threshold. A pooled estimate
    would allow no claim, and a median would change abruptly when one source is added.
    """
    by_source = calibration.find_unrefuted_threshold(held_out_claims, precision)
    thresholds = np.full(DIET_COUNT, np.nan)
    for diet, risk_ratio in enumerate(risk_ratios):
        min_threshold = _compute_min_log_odds(precision, risk_ratio)
        claim_counts = calibration.count_outcomes_above(held_out_claims[:, diet], min_threshold)
        candidates = np.sort(by_source[claim_counts >= _MIN_HELD_OUT_CLAIMS, diet])
        if len(candidates) >= _MIN_HELD_OUT_SOURCES:
            thresholds[diet] = max(min_threshold, candidates[len(candidates) // 3])
    return thresholds


def _compute_min_log_odds(precision: float, risk_ratio: float) -> float:
    """Return the log-odds of a claim whose error probability is `risk_ratio` times the target error rate."""
    error_probability = min(0.5, risk_ratio * (1 - precision))
    return math.log(1 / error_probability - 1) if error_probability else math.inf

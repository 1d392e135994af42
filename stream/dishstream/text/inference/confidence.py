"""Calibrated probabilities, and the thresholds above which a prediction is published as `value`."""

import numpy as np
from numpy.typing import NDArray

from dishstream import limits
from dishstream.snapshot import State
from dishstream.text.claims import DIET_COUNT, Signs, reconcile_scores
from dishstream.text.inference import calibration
from dishstream.text.inference.calibration import BIN_COUNT, Histogram
from dishstream.text.inference.scoring import (
    BLOCKED,
    CLAIMABLE,
    CURVE_COUNT,
    UNCLAIMABLE,
    ScoredBatch,
    Scores,
    compute_transferable_log_odds,
)
from dishstream.text.inference.shared_model import SharedModel
from dishstream.text.inference.sources import SOURCE_SLOT_COUNT, SourceStatistics
from dishstream.text.inference.thresholds import MIN_OUTCOMES_PER_CLASS, fit_thresholds
from dishstream.text.lexicon.evidence import HAS_FOOD, HAS_LIST
from dishstream.text.sparse import decode_sparse_into, encode_sparse
from dishstream.text.weights import HEAD_COUNT, Floats

MIN_WARNING_PROBABILITY = 0.8
MIN_OPEN_LABEL_PROBABILITY = 0.9

_MAX_TRANSFERABLE_WEIGHT = 0.35
_SOURCE_BIN_COUNT = 32
_WINDOW_SIZE = 30_000
# A name is gibberish if it has no known food, and at least this fraction of its words was never learned.
_GIBBERISH_OOV_RATE = 0.5
# Keeps the sign of calibrated log-odds equal to the sign of the score.
_MIN_CALIBRATED_MARGIN = 1e-6
# Converts a class's margin under the squared hinge loss to approximate log-odds.
_MARGIN_TO_LOG_ODDS = 4
_MAX_PROBABILITY = 0.9995


class OutcomeHistograms:
    """Recent prequential outcomes, by margin."""

    def __init__(self) -> None:
        self.built_in_labels: Histogram = np.zeros((HEAD_COUNT, CURVE_COUNT, 2, BIN_COUNT))
        self.open_labels: Histogram = np.zeros((limits.MAX_LABELS, 2, BIN_COUNT))
        self.claims_by_source: Histogram = np.zeros((SOURCE_SLOT_COUNT, DIET_COUNT, 2, _SOURCE_BIN_COUNT))

    def add_built_in_outcomes(
        self, scores: Scores, source_slots: NDArray[np.int64], targets: Signs, mask: NDArray[np.bool_]
    ) -> None:
        """Count the outcomes selected by `mask`. It and `targets` have shape (heads, dishes)."""
        heads, dishes = np.nonzero(mask)
        log_odds, curves = scores.log_odds[mask], scores.curves[mask]
        is_correct = (log_odds > 0) == (targets[mask] > 0)
        calibration.update_histogram(self.built_in_labels, (heads, curves), np.abs(log_odds), is_correct)
        is_claim = (curves == CLAIMABLE) & (heads < DIET_COUNT)
        indices = source_slots[dishes[is_claim]], heads[is_claim]
        calibration.update_histogram(self.claims_by_source, indices, log_odds[is_claim], is_correct[is_claim])

    def add_open_outcomes(
        self, label_indices: NDArray[np.int64], margins: Floats, is_correct: NDArray[np.bool_]
    ) -> None:
        log_odds = _MARGIN_TO_LOG_ODDS * margins
        calibration.update_histogram(self.open_labels, (label_indices,), log_odds, is_correct)

    def decay_counts(self) -> None:
        """Halve the counts of each label or source that has more than _WINDOW_SIZE outcomes."""
        for histogram in self._get_stored_arrays().values():
            histogram[histogram.reshape(len(histogram), -1).sum(1) > _WINDOW_SIZE] /= 2

    def get_state(self) -> State:
        return State.from_children(
            {key: encode_sparse(array) for key, array in self._get_stored_arrays().items()}
        )

    def restore(self, state: State) -> None:
        for key, array in self._get_stored_arrays().items():
            decode_sparse_into(array, state.get_child(key))

    def _get_stored_arrays(self) -> dict[str, Histogram]:
        """The keys are part of the snapshot format."""
        return {
            "built_in": self.built_in_labels,
            "open": self.open_labels,
            "claims_by_source": self.claims_by_source,
        }


class Calibrator:
    """Calibration curves and claim thresholds, fitted to `outcomes` for a target claim `precision`."""

    def __init__(
        self,
        outcomes: OutcomeHistograms,
        shared_model: SharedModel,
        sources: SourceStatistics,
        open_label_count: int,
        precision: float,
    ) -> None:
        histogram = outcomes.built_in_labels
        positives = histogram[:, :UNCLAIMABLE, 0].sum((1, 2)) + histogram[:, UNCLAIMABLE:, 1].sum((1, 2))
        # Outcomes of a single class, as from a sorted file, would justify either every claim or none.
        negatives = histogram.sum((1, 2, 3)) - positives
        has_both_classes = np.minimum(positives, negatives) >= MIN_OUTCOMES_PER_CLASS
        histogram = histogram * has_both_classes[:, None, None, None]
        self._slopes, self._intercepts = (
            array.astype(np.float32).ravel() for array in calibration.fit_platt_scaling(histogram)
        )
        self._open_slopes, self._open_intercepts = calibration.fit_platt_scaling(
            outcomes.open_labels[:open_label_count]
        )
        self._thresholds = fit_thresholds(
            pooled_claims=histogram[:DIET_COUNT, CLAIMABLE],
            claims_by_source=outcomes.claims_by_source,
            shared_model=shared_model,
            outcome_counts=sources.outcome_counts[:, :DIET_COUNT],
            precision=precision,
        )
        self._is_unbiased = sources.find_unbiased_labels()

    def calibrate_built_in_labels(self, scored: ScoredBatch) -> tuple[Floats, NDArray[np.bool_]]:
        """Return the probability of `best`, and whether it is also `value`. Both are (heads, dishes)."""
        scores, oov_rates = scored.scores, scored.oov_rates
        is_positive = scores.log_odds > 0
        curves = scores.curves + CURVE_COUNT * np.arange(len(is_positive))[:, None]
        margins = self._slopes.take(curves) * np.abs(scores.log_odds) + self._intercepts.take(curves)
        # Each head has its own calibration, so the implications between the heads must be restored.
        calibrated = np.copysign(margins.clip(min=_MIN_CALIBRATED_MARGIN), is_positive - np.float32(0.5))
        reconcile_scores(calibrated)
        probabilities = calibration.sigmoid(np.abs(calibrated)).clip(max=_MAX_PROBABILITY)

        is_meaningful = scored.batch.evidence.facts[:, HAS_FOOD] | (oov_rates.name < _GIBBERISH_OOV_RATE)
        is_warned = (probabilities >= MIN_WARNING_PROBABILITY) & is_meaningful | (scores.curves == BLOCKED)
        return probabilities, np.where(is_positive, self._find_claims(scored), is_warned)

    def _find_claims(self, scored: ScoredBatch) -> NDArray[np.bool_]:
        """Return a mask of shape (heads, dishes), set where a positive score is published as a claim."""
        batch, scores, slots, thresholds = scored.batch, scored.scores, scored.sources.slots, self._thresholds
        log_odds = scores.log_odds[:DIET_COUNT]
        is_claimed = batch.rules.confirmed.T[: len(scores.log_odds)].copy()
        is_claimed[:DIET_COUNT] &= batch.rules.logit.T[:DIET_COUNT] >= thresholds.strict
        is_claimed[:DIET_COUNT] &= log_odds >= thresholds.confirmed.take(slots, 1)

        transferable = compute_transferable_log_odds(batch.rules, scored.shared)
        # A few hundred labels give noisy private weights, so the shared model is weighted up.
        blended = log_odds + np.minimum(scored.shared.scales, _MAX_TRANSFERABLE_WEIGHT) * (
            transferable - log_odds
        )
        # Private weights that were learned from one class can withhold a claim, but cannot support one.
        log_odds = np.where(self._is_unbiased.take(slots, 1), blended, np.minimum(log_odds, transferable))
        # Without an ingredient list, an unrecognized word in the name could be a meat.
        is_risky = (scored.oov_rates.unrecognized_name_words > 0) & ~batch.evidence.facts[:, HAS_LIST]
        is_unopposed = batch.rules.unopposed.T[:DIET_COUNT]
        min_log_odds = np.where(
            is_unopposed, thresholds.unopposed.take(slots, 1), thresholds.learned.take(slots, 1)
        )
        min_log_odds = np.maximum(min_log_odds, np.where(is_risky, thresholds.strict, 0))
        is_claimed[:DIET_COUNT] |= (scores.curves[:DIET_COUNT] == CLAIMABLE) & (log_odds >= min_log_odds)
        return is_claimed

    def calibrate_open_label(self, label_index: int, margins: Floats) -> tuple[Floats, NDArray[np.bool_]]:
        """Return the probability of `best`, and whether it is also `value`. Both are (dishes,)."""
        slope, intercept = self._open_slopes[label_index], self._open_intercepts[label_index]
        probabilities = calibration.sigmoid(slope * _MARGIN_TO_LOG_ODDS * margins + intercept)
        is_confident = (probabilities >= MIN_OPEN_LABEL_PROBABILITY) & (margins > 0)
        return probabilities.clip(max=_MAX_PROBABILITY), is_confident

"""Combines the lexicon, the shared model and a source's private weights into log-odds for each claim."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dishstream.text.claims import DIET_COUNT, HEAD_BY_LABEL, TYPE, VEGETARIAN, Signs, reconcile_scores
from dishstream.text.features.featurizer import FeaturizedBatch
from dishstream.text.features.oov import OOVRates
from dishstream.text.inference.network import Activations
from dishstream.text.inference.sources import DishSources
from dishstream.text.lexicon.rules import CERTAIN_LOGIT, RuleResults
from dishstream.text.weights import Floats

# Calibration curves. A negative prediction comes from the rules (BLOCKED) or from the score (NEGATIVE). A
# positive one is CLAIMABLE if it may be published as a claim.
BLOCKED, NEGATIVE, UNCLAIMABLE, CLAIMABLE = range(4)
CURVE_COUNT = 4

# The scale of an open label's margin falls linearly from 1 to 0 between these OOV rates.
_LOW_OOV_RATE, _HIGH_OOV_RATE = 0.34, 0.75
_MAX_CLAIMABLE_NOVELTY = 0.34
_DAIRY = HEAD_BY_LABEL["dairy"]


class Blend(NamedTuple):
    """The weight of each private model's residual on the lexicon's log-odds, for the diet labels."""

    linear: float = 0.65
    mlp: float = 0.35


class SharedScores(NamedTuple):
    """Arrays of shape (diets, dishes)."""

    residuals: Floats
    """The shared model's residual on the lexicon's log-odds."""
    scales: Floats
    """The weight of `residuals`, which falls from 1 to 0 as the dish's source supplies labels."""


class Scores(NamedTuple):
    """C-contiguous arrays, since another memory layout would recompile a kernel while serving."""

    # Shape (heads, dishes).
    log_odds: Floats
    deciding_heads: NDArray[np.int8]
    curves: NDArray[np.int8]
    # Shape (dishes,). Applies to open labels.
    learned_scale: Floats


class ScoredBatch(NamedTuple):
    batch: FeaturizedBatch
    sources: DishSources
    oov_rates: OOVRates
    shared: SharedScores
    activations: Activations
    scores: Scores


def combine_scores(
    rules: RuleResults,
    oov_rates: OOVRates,
    linear_scores: Floats,
    mlp_scores: Floats,
    blend: Blend,
    shared: SharedScores | None = None,
    correction_signs: Signs | None = None,
) -> Scores:
    """Add the learned scores to the lexicon's prior, then apply the rules and the implications.

    Args:
        linear_scores: Shape (dishes, heads). The allergen heads may be omitted.
        mlp_scores: Shape (dishes, diets).
        shared: Omitted for prequential scores, which test a source's private weights alone.
        correction_signs: Shape (heads, dishes). A non-zero sign overrides the score and the rules.
    """
    head_count = linear_scores.shape[1]
    log_odds = linear_scores.T.copy()
    log_odds[:DIET_COUNT] = blend.linear * log_odds[:DIET_COUNT] + blend.mlp * mlp_scores.T
    if shared is not None:
        log_odds[:DIET_COUNT] += shared.scales * shared.residuals
    log_odds += rules.logit.T[:head_count]
    is_blocked = rules.blocked.T[:head_count]
    log_odds[is_blocked] = -CERTAIN_LOGIT
    if correction_signs is not None:
        np.copyto(
            log_odds, CERTAIN_LOGIT * correction_signs, where=correction_signs != 0, casting="same_kind"
        )
    if head_count > _DAIRY:
        # Otherwise the lexicon's fixed log-odds of "no dairy" would cap the learned vegan score.
        np.maximum(
            log_odds[_DAIRY], log_odds[:DIET_COUNT].min(0), out=log_odds[_DAIRY], where=log_odds[_DAIRY] > 0
        )
    deciding_heads = reconcile_scores(log_odds)
    is_claimable = find_claimable(rules, oov_rates, head_count)
    curves = np.where(log_odds > 0, UNCLAIMABLE + is_claimable, NEGATIVE - is_blocked)
    oov_rate = np.minimum(oov_rates.overall, oov_rates.name)
    learned_scale: Floats = np.clip((_HIGH_OOV_RATE - oov_rate) / (_HIGH_OOV_RATE - _LOW_OOV_RATE), 0, 1)
    return Scores(log_odds, deciding_heads, curves.astype(np.int8, order="C"), learned_scale)


def find_claimable(rules: RuleResults, oov_rates: OOVRates, head_count: int) -> NDArray[np.bool_]:
    """Return a mask of shape (head_count, dishes): the claims that a high enough score would publish."""
    is_familiar = (oov_rates.novelty <= _MAX_CLAIMABLE_NOVELTY) | (oov_rates.unrecognized_name_words == 0)
    return np.asarray(rules.allowed.T[:head_count] & is_familiar & (rules.logit[:, VEGETARIAN] > 0))


def compute_transferable_log_odds(rules: RuleResults, shared: SharedScores) -> Floats:
    """Return the log-odds of each diet claim without private weights, with shape (diets, dishes)."""
    priors = rules.logit.T[:DIET_COUNT]
    log_odds: Floats = priors + shared.residuals
    # One bakery's eggless cakes are no evidence that another bakery's cakes are veg.
    np.minimum(log_odds[TYPE], priors[TYPE], out=log_odds[TYPE], where=priors[TYPE] < 0)
    return log_odds

"""Final decisions for the built-in labels, after applying a record's own labels and any corrections."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dishstream.events.labels import BUILT_IN_LABELS
from dishstream.text.claims import (
    DIET_COUNT,
    EGG,
    IMPLICATIONS,
    JAIN,
    RULE_IMPLICATIONS,
    SHELLFISH,
    TYPE,
    VEGAN,
    VEGETARIAN,
    LabelSigns,
    Signs,
)
from dishstream.text.inference.withheld import CONTRADICTING_LABEL, LOW_CONFIDENCE, OPTION
from dishstream.text.lexicon.reasons import INCOMPLETE_INGREDIENTS, MAY_CONTAIN
from dishstream.text.lexicon.rules import CERTAIN_LOGIT, RuleResults
from dishstream.text.weights import HEAD_COUNT, Floats

Flags = NDArray[np.bool_]


class Constraints(NamedTuple):
    """The inputs that take precedence over the model. Arrays have shape (built-in labels, dishes)."""

    record: LabelSigns
    correction: LabelSigns | None
    is_vetoed: Flags | None
    """An option could break this claim, so only a correction may make it."""

    def compute_forced_signs(self) -> Signs:
        """A correction forces a claim or a warning. A record's own label forces only a warning."""
        warnings: Signs = np.minimum(self.record.implied, 0)
        if self.correction is None:
            return warnings
        return np.where(self.correction.implied, self.correction.implied, warnings)


class Decisions(NamedTuple):
    """Arrays of shape (labels, dishes). The labels are the diets, the heads or all built-in labels."""

    is_positive: Flags
    """`best` is the claim."""
    probabilities: Floats
    is_confident: Flags
    is_corrected: Flags


def resolve_decisions(
    is_positive: Flags,
    probabilities: Floats,
    is_confident: Flags,
    rules: RuleResults,
    constraints: Constraints,
) -> Decisions:
    """Decide the heads, in place. `is_positive` must already reflect the forced signs."""
    heads, correction = slice(len(is_positive)), constraints.correction
    is_confident &= ~is_positive | rules.allowed.T[heads]
    if constraints.is_vetoed is not None:
        is_confident &= ~(is_positive & constraints.is_vetoed[heads])
    # The model's guess must not turn "may contain" into "contains".
    is_confident[DIET_COUNT:] &= ~rules.traces.T[heads][DIET_COUNT:]
    is_confident |= (constraints.record.implied[heads] < 0) & ~is_positive
    for signs in (constraints.record, correction) if correction else (constraints.record,):
        # Non-veg means meat or egg, so with no evidence of egg the dish may contain meat.
        has_egg = rules.blocked[:, EGG] | (signs.implied[EGG] < 0)
        may_have_meat = (signs.implied[TYPE] < 0) & (signs.implied[VEGETARIAN] <= 0) & ~has_egg
        is_confident[VEGETARIAN] &= ~(may_have_meat & is_positive[VEGETARIAN])
    _enforce_implications(is_positive, is_confident)
    if correction is None:
        return Decisions(is_positive, probabilities, is_confident, np.zeros_like(is_confident))
    is_corrected = correction.implied[heads] != 0
    # A diet correction does not support an allergen claim: the reviewer must label that allergen explicitly.
    is_withheld = _find_unsupported_claims(correction, rules)[heads]
    is_withheld[:DIET_COUNT] = False
    probabilities[is_corrected], is_confident[is_corrected] = 1, ~is_withheld[is_corrected]
    return Decisions(is_positive, probabilities, is_confident, is_corrected)


def _find_unsupported_claims(correction: LabelSigns, rules: RuleResults) -> Flags:
    is_implied: Flags = (correction.implied > 0) & (correction.explicit == 0)
    return is_implied & ~rules.allowed.T


def _enforce_implications(is_positive: Flags, is_confident: Flags) -> None:
    """Make published values consistent: vegan requires veg, and veg requires vegetarian."""
    for weak, strong in ((VEGETARIAN, TYPE), (TYPE, VEGAN)):
        is_confident[strong] |= is_confident[weak] & ~is_positive[weak]
    is_confident[VEGAN] &= is_confident[TYPE] | ~is_positive[VEGAN]
    is_confident[VEGETARIAN] |= is_confident[TYPE] & is_positive[TYPE]
    # A diet decision must not depend on an allergen's, so "contains fish" requires "not vegetarian".
    for strong, weak in IMPLICATIONS if len(is_positive) > DIET_COUNT else ():
        if strong < DIET_COUNT <= weak:
            is_confident[weak] &= is_positive[weak] | is_confident[strong]
        elif strong >= DIET_COUNT:
            is_confident[strong] |= is_confident[weak] & ~is_positive[weak]


def append_rule_decisions(
    heads: Decisions, rules: RuleResults, constraints: Constraints, learned_warnings: Mapping[int, Floats]
) -> Decisions:
    """Return the decisions for all built-in labels. Those of `heads` are unchanged.

    Args:
        learned_warnings: By index of a taught rule-only label: each dish's probability that the claim is
            false where the model is confident of that, and otherwise 0.
    """
    forced, correction = constraints.compute_forced_signs(), constraints.correction
    is_fixed = (forced != 0) | rules.blocked.T
    log_odds = np.where(forced, np.float32(CERTAIN_LOGIT) * forced, rules.logit.T)
    is_positive = np.where(is_fixed, forced > 0, log_odds > 0)
    probabilities = 1 / (1 + np.exp(-np.abs(log_odds).clip(max=CERTAIN_LOGIT)))
    is_confident = is_fixed | (rules.confirmed.T & is_positive)
    is_corrected = np.zeros_like(is_fixed) if correction is None else correction.implied != 0
    decisions = Decisions(is_positive, probabilities, is_confident, is_corrected)
    for array, head_array in zip(decisions, heads, strict=True):
        array[:HEAD_COUNT] = head_array

    is_vetoed = constraints.record.unclear > 0
    if constraints.is_vetoed is not None:
        is_vetoed |= constraints.is_vetoed
    for strong, weak in RULE_IMPLICATIONS:
        is_implied = is_positive[strong] & ~is_fixed[weak]
        probabilities[weak] = np.where(
            is_implied,
            np.maximum(probabilities[strong], probabilities[weak] * is_positive[weak]),
            probabilities[weak],
        )
        is_positive[weak] |= is_implied
        is_permitted = rules.allowed[:, weak] | (rules.withheld[:, weak] == INCOMPLETE_INGREDIENTS)
        is_claimed = is_positive[strong] & is_confident[strong]
        is_confident[weak] |= is_implied & is_claimed & is_permitted
        # If the rules cannot explain why the broader claim is not made, its cause may be of this kind.
        is_confident[weak] &= is_fixed[weak] | is_claimed | ~rules.allowed[:, strong]
        if correction and strong == SHELLFISH:
            is_confident[weak] &= is_claimed | ~_find_unsupported_claims(correction, rules)[weak]
    is_non_veg = ~is_positive[TYPE] & ~is_fixed[JAIN]
    probabilities[JAIN, is_non_veg] = probabilities[TYPE, is_non_veg]
    is_positive[JAIN] &= ~is_non_veg
    is_confident[JAIN] = np.where(
        is_non_veg, is_confident[TYPE], is_confident[JAIN] & (is_confident[TYPE] | is_fixed[JAIN])
    )

    for label, warning_probabilities in learned_warnings.items():
        is_warned = (warning_probabilities > 0) & ~is_fixed[label] & ~rules.traces[:, label]
        # Against a claim, a learned warning only withholds it, so that no two values contradict each other.
        is_vetoed[label] |= is_warned
        for strong, weak in RULE_IMPLICATIONS:
            if weak == label:
                is_warned &= ~(is_positive[strong] & is_confident[strong])
        is_positive[label] &= ~is_warned
        is_confident[label] |= is_warned
        probabilities[label, is_warned] = warning_probabilities[is_warned]
    is_confident[HEAD_COUNT:] &= ~(is_vetoed & is_positive & ~is_fixed)[HEAD_COUNT:]
    probabilities[HEAD_COUNT:] = np.where(is_corrected, 1, probabilities.clip(max=0.9995))[HEAD_COUNT:]
    return decisions


def compute_withheld_reasons(
    decisions: Decisions, rules: RuleResults, constraints: Constraints
) -> NDArray[np.uint8]:
    """Return indices into WITHHELD_REASONS, of shape (dishes, built-in labels). 0 marks a published value."""
    labels = slice(len(decisions.is_confident))
    reasons = np.where(rules.withheld[:, labels], rules.withheld[:, labels], np.uint8(LOW_CONFIDENCE))
    is_unexplained = (reasons == LOW_CONFIDENCE).T & decisions.is_positive
    if constraints.is_vetoed is not None:
        reasons.T[is_unexplained & constraints.is_vetoed[labels]] = OPTION
    reasons.T[is_unexplained & (constraints.record.unclear[labels] > 0)] = CONTRADICTING_LABEL
    is_labelled_non_veg = constraints.compute_forced_signs()[TYPE] < 0
    reasons[is_unexplained[VEGETARIAN] & is_labelled_non_veg, VEGETARIAN] = CONTRADICTING_LABEL
    reasons[rules.traces[:, labels]] = MAY_CONTAIN
    all_reasons = np.zeros((len(reasons), len(BUILT_IN_LABELS)), np.uint8)
    all_reasons[:, labels] = reasons * ~decisions.is_confident.T
    return all_reasons

"""The safety rules and the lexicon's prior log-odds.

Each built-in label is evaluated as a claim: veg, vegetarian, vegan, or free of an allergen. Learned
weights cannot clear `blocked` or extend `allowed`.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from dishstream.text.lexicon.context import get_violated_labels
from dishstream.text.lexicon.evidence import (
    CONTAINS,
    DECLARED_TAGS,
    DESCRIPTION_RULES_OUT,
    HAS_FOOD,
    HAS_LIST,
    HAS_VEG_DISH,
    LIST_KNOWN,
    LIST_PLAIN,
    MENTIONED,
    NAME_BARE,
    NAME_HAS_FOOD,
    NAME_KNOWN,
    NAME_PLAIN,
    NAME_RULES_OUT,
    SOMETIMES,
    STATED_RULES_OUT,
    TRACES,
    UNCERTAIN,
    USUALLY,
    Evidence,
)
from dishstream.text.lexicon.reasons import INCOMPLETE_INGREDIENTS, NO_FOOD
from dishstream.text.lexicon.tags import (
    ALL_LABELS,
    ANIMAL,
    DIET_LABELS,
    FREE_OF_LABELS,
    HONEY,
    MEAT,
    NON_JAIN,
    RULE_LABELS,
    VIOLATING_TAGS,
    build_label_mask,
)
from dishstream.text.tokenization.tokens import DESCRIPTION, INGREDIENTS, NAME
from dishstream.utils.jit import kernel

__all__ = ["CERTAIN_LOGIT", "RULE_LABELS", "VIOLATING_TAGS", "RuleResults", "apply_rules"]

# Log-odds of a claim: base values, then the increment for each kind of evidence. They are round numbers, not
# fitted, because they must hold on any menu. The learners correct them for the actual traffic.
CERTAIN_LOGIT, _CONFIRMED, _NO_EVIDENCE, _UNCERTAIN_CAP, _VEGAN = 7.0, 5.0, 3.0, 1.0, 0.5
_UNKNOWN_DISH, _UNKNOWN_WORD = -2.75, -0.25
_USUAL, _DESCRIBED, _POSSIBLE = -3.75, -4.5, -1.0
# Increments for the same evidence when the ingredient list does not confirm it.
_USUAL_UNLISTED, _DESCRIBED_UNLISTED = -1.5, -0.5
_NAME_CLAIMS, _DESCRIPTION_CLAIMS, _PLAIN_LIST, _BARE_NAME = 3.0, 1.5, 1.5, 2.0

_VEGETARIAN, _VEGAN_LABEL = build_label_mask(["vegetarian"]), build_label_mask(["vegan"])
_SPECIES_LABELS = build_label_mask(["pork", "beef"])


@dataclass(frozen=True, slots=True)
class RuleResults:
    """Results of the safety rules. Each array has shape (dishes, len(RULE_LABELS))."""

    blocked: NDArray[np.bool_]
    """The name or ingredients contain a tag that violates the claim, so `best` must be its opposite."""
    allowed: NDArray[np.bool_]
    """`value` may make the claim if the model's confidence reaches the threshold."""
    confirmed: NDArray[np.bool_]
    """The lexicon's evidence is sufficient for the claim, without any learned label."""
    unopposed: NDArray[np.bool_]
    """Every word of the name and ingredients is recognised, and no food even sometimes violates the claim."""
    logit: NDArray[np.float32]
    """The lexicon's prior log-odds of the claim."""
    withheld: NDArray[np.uint8]
    """An index into `reasons.REASONS`. It is nonzero where the claim is neither blocked nor allowed."""
    declared: NDArray[np.bool_]
    """The publisher declares a tag that violates the claim. Implies `blocked`."""
    traces: NDArray[np.bool_]
    """A "may contain" note names a tag that violates the claim, which is not blocked."""

    @property
    def is_withheld(self) -> NDArray[np.bool_]:
        return self.withheld.astype(np.bool_)


def apply_rules(evidence: Evidence) -> RuleResults:
    shape = len(evidence.tags), len(VIOLATING_TAGS)
    blocked, allowed, confirmed, unopposed, declared, traces = flags = np.empty((6, *shape), np.bool_)
    logit, withheld = np.empty(shape, np.float32), np.zeros(shape, np.uint8)
    _apply_rules(evidence.tags, evidence.facts, evidence.withheld, flags, logit, withheld)
    return RuleResults(blocked, allowed, confirmed, unopposed, logit, withheld, declared, traces)


@kernel
def _apply_rules(
    tags: NDArray[np.uint32],
    facts: NDArray[np.bool_],
    withheld_by_reason: NDArray[np.int64],
    flags: NDArray[np.bool_],
    logit: NDArray[np.float32],
    withheld: NDArray[np.uint8],
) -> None:
    """Fill `flags` with the boolean arrays of `RuleResults`. Local variables are masks over the labels."""
    for dish in range(len(tags)):
        dish_tags, dish_facts = tags[dish], facts[dish]
        blocked = get_violated_labels(
            dish_tags[CONTAINS + NAME] | dish_tags[CONTAINS + INGREDIENTS] | dish_tags[DECLARED_TAGS]
        )
        disallowed = blocked
        for reason in range(withheld_by_reason.shape[1] - 1, 0, -1):
            labels = withheld_by_reason[dish, reason] & ~disallowed
            if reason == NO_FOOD and not dish_facts[HAS_FOOD]:
                labels = ALL_LABELS & ~disallowed
            for label in range(len(VIOLATING_TAGS) if labels else 0):
                withheld[dish, label] |= reason * (labels >> label & 1)
            disallowed |= labels
        is_complete = not withheld_by_reason[dish, INCOMPLETE_INGREDIENTS]
        unopposed = ~_find_opposed_labels(dish_tags)
        confirmed = _find_supported_diets(dish_tags, dish_facts, is_complete) & unopposed & ~disallowed
        unopposed *= dish_facts[NAME_KNOWN] and dish_facts[LIST_KNOWN]
        confirmed |= FREE_OF_LABELS & ~disallowed
        if confirmed & _VEGETARIAN:
            # A vegetarian dish has no pork or beef, whether or not its list is complete.
            implied = _SPECIES_LABELS & ~blocked
            confirmed, disallowed = confirmed | implied, disallowed & ~implied
        declared = get_violated_labels(dish_tags[DECLARED_TAGS])
        traces = get_violated_labels(dish_tags[TRACES]) & ~blocked
        for index, labels in enumerate((blocked, ~disallowed, confirmed, unopposed, declared, traces)):
            for label in range(len(VIOLATING_TAGS)):
                flags[index, dish, label] = labels >> label & 1
        _compute_log_odds(dish_tags, dish_facts, logit[dish])
        for label in range(len(VIOLATING_TAGS)):
            if blocked >> label & 1:
                logit[dish, label] = -CERTAIN_LOGIT
            elif confirmed >> label & 1:
                logit[dish, label], withheld[dish, label] = _CONFIRMED, 0


@kernel
def _find_opposed_labels(tags: NDArray[np.uint32]) -> int:
    """Return the labels that have any evidence against them, however weak."""
    against = tags[UNCERTAIN] | tags[TRACES] | tags[MENTIONED] | tags[CONTAINS + DESCRIPTION]
    against |= tags[USUALLY + NAME] | tags[USUALLY + INGREDIENTS] | tags[USUALLY + DESCRIPTION]
    # The publisher's note about the whole dish, such as "(V)", says which variant this is.
    against |= (tags[SOMETIMES + INGREDIENTS] | tags[SOMETIMES + NAME]) & ~tags[STATED_RULES_OUT]
    return get_violated_labels(against)


@kernel
def _find_supported_diets(tags: NDArray[np.uint32], facts: NDArray[np.bool_], is_complete: bool) -> int:
    """Return the diet labels that have positive evidence."""
    supported = DIET_LABELS if is_complete and facts[LIST_PLAIN] else 0
    if facts[NAME_KNOWN] and facts[LIST_KNOWN]:
        claimed = tags[NAME_RULES_OUT] | tags[STATED_RULES_OUT]
        # A name without meat is insufficient: baked beans and braised cabbage often contain bacon.
        if claimed & MEAT or facts[HAS_LIST] or facts[HAS_VEG_DISH]:
            supported |= DIET_LABELS & ~get_violated_labels(HONEY)
        supported |= _VEGAN_LABEL if claimed & ANIMAL == ANIMAL else 0
        supported |= get_violated_labels(NON_JAIN) if claimed & NON_JAIN and claimed & MEAT else 0
    return supported


@kernel
def _compute_log_odds(tags: NDArray[np.uint32], facts: NDArray[np.bool_], logit: NDArray[np.float32]) -> None:
    """Fill `logit` with one dish's prior log-odds of each claim, as if it were not blocked or confirmed."""
    unsafe = tags[UNCERTAIN] | tags[TRACES]
    usual = tags[USUALLY + NAME] | tags[USUALLY + INGREDIENTS]
    possible = tags[SOMETIMES + NAME] | tags[SOMETIMES + INGREDIENTS]
    has_list = facts[HAS_LIST]
    for label in range(len(VIOLATING_TAGS)):
        violating = VIOLATING_TAGS[label]
        is_diet, is_strict = violating & MEAT != 0, violating & HONEY != 0
        # "Meat-free" counts as a veg claim; only "vegan" counts as a vegan claim.
        required = violating & NON_JAIN or (MEAT if is_diet and not is_strict else violating)
        log_odds = _NO_EVIDENCE
        if is_strict:
            log_odds = _VEGAN if facts[NAME_PLAIN] or has_list else -_VEGAN
            log_odds += _PLAIN_LIST if has_list and facts[LIST_PLAIN] else 0.0
            log_odds += (
                _BARE_NAME if facts[NAME_BARE] and not (has_list or (usual | possible) & violating) else 0.0
            )
        if is_diet and not facts[NAME_HAS_FOOD] and not has_list:
            log_odds += _UNKNOWN_DISH
        elif is_diet and not (facts[NAME_KNOWN] and facts[LIST_KNOWN]):
            log_odds += _UNKNOWN_WORD
        if usual & violating:
            log_odds += (
                _USUAL_UNLISTED if has_list and not tags[USUALLY + INGREDIENTS] & violating else _USUAL
            )
        elif possible & violating:
            log_odds += _POSSIBLE
        if tags[CONTAINS + DESCRIPTION] & violating:
            log_odds += _DESCRIBED_UNLISTED if has_list else _DESCRIBED
        elif tags[USUALLY + DESCRIPTION] & violating and not has_list:
            log_odds += _POSSIBLE
        if tags[NAME_RULES_OUT] & required == required:
            log_odds += _NAME_CLAIMS
        elif tags[DESCRIPTION_RULES_OUT] & required == required:
            log_odds += _DESCRIPTION_CLAIMS
        logit[label] = min(log_odds, _UNCERTAIN_CAP if unsafe & violating else _NO_EVIDENCE)

"""Built-in labels expressed as claims (veg, vegan, free of an allergen), and the implications between them.

Each learned label has one model output, called its head. The rule-only labels follow the heads.
"""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dishstream.events.labels import (
    ALLERGENS,
    BUILT_IN_LABELS,
    CONTENT_LABELS,
    CUSTOM_PREFIX,
    LEARNED_LABELS,
    NON_VEG,
    RULE_LABELS,
    VEG,
    Labels,
    LabelValue,
)

# For each label: its value when the claim is false, then its value when the claim is true.
VALUES_BY_LABEL: dict[str, list[LabelValue]] = {
    **{label: [True, False] if label in CONTENT_LABELS else [False, True] for label in BUILT_IN_LABELS},
    "type": [NON_VEG, VEG],
}
INDEX_BY_LABEL = {label: index for index, label in enumerate(BUILT_IN_LABELS)}
HEAD_BY_LABEL = {label: head for head, label in enumerate(LEARNED_LABELS)}
TYPE, VEGETARIAN, VEGAN, EGG = (HEAD_BY_LABEL[label] for label in ("type", "vegetarian", "vegan", "egg"))

# (strong, weak) pairs, in which the strong claim implies the weak one. They are grouped by how inconsistent
# scores are resolved.
_LOWER_STRONG_CLAIM = [
    (HEAD_BY_LABEL[strong], HEAD_BY_LABEL[weak])
    for strong, weak in (("type", "vegetarian"), ("vegan", "type"), ("vegan", "dairy"), ("gluten", "wheat"))
]
_RAISE_WEAK_CLAIM = [
    (HEAD_BY_LABEL[strong], HEAD_BY_LABEL[weak])
    for strong, weak in (("type", "egg"), ("vegetarian", "fish"), ("vegetarian", "shellfish"))
]
IMPLICATIONS = _RAISE_WEAK_CLAIM + _LOWER_STRONG_CLAIM
JAIN, SHELLFISH = INDEX_BY_LABEL["jain"], INDEX_BY_LABEL["shellfish"]
# Pairs whose weak claim is a rule-only label, in topological order.
RULE_IMPLICATIONS = [
    (INDEX_BY_LABEL[strong], INDEX_BY_LABEL[weak])
    for strong, weak in (
        ("vegetarian", "pescatarian"),
        ("pescatarian", "pork"),
        ("pescatarian", "beef"),
        ("shellfish", "crustacean"),
        ("shellfish", "mollusc"),
    )
]
_ALL_IMPLICATIONS = [(JAIN, TYPE), *IMPLICATIONS, *RULE_IMPLICATIONS]
# The longest chain is vegan, veg, vegetarian, pescatarian, free of pork.
_MAX_CHAIN_LENGTH = 4
_INDEX_BY_CUSTOM_LABEL = {CUSTOM_PREFIX + label: INDEX_BY_LABEL[label] for label in RULE_LABELS}
_INFERRED_EGG_LOG_ODDS = -0.5

DIET_COUNT = len(LEARNED_LABELS) - len(ALLERGENS)

Signs = NDArray[np.int8]


class LabelSigns(NamedTuple):
    """Arrays of shape (labels, records): 1 if the claim is true, -1 if it is false, 0 if it is unlabelled."""

    explicit: Signs
    implied: Signs
    """`explicit` after the implications have been propagated."""
    unclear: Signs
    """1 if the label was given a text value, which may be a warning."""


def encode_labels(labels_by_row: Mapping[int, Labels], record_count: int) -> LabelSigns:
    """Return one row per head."""
    signs = encode_built_in_labels(labels_by_row, record_count)
    return LabelSigns._make(array[: len(LEARNED_LABELS)] for array in signs)


def encode_built_in_labels(labels_by_row: Mapping[int, Labels], record_count: int) -> LabelSigns:
    """Return one row per label of BUILT_IN_LABELS."""
    encoded = b"".join([_encode_record_labels(tuple(labels.items())) for labels in labels_by_row.values()])
    shape = len(LabelSigns._fields), len(BUILT_IN_LABELS)
    signs = np.zeros((*shape, record_count), np.int8)
    signs[..., list(labels_by_row)] = np.frombuffer(encoded, np.int8).reshape(-1, *shape).transpose(1, 2, 0)
    return LabelSigns(*signs)


@lru_cache(maxsize=4096)
def _encode_record_labels(labels: tuple[tuple[str, LabelValue], ...]) -> bytes:
    explicit, unclear = [0] * len(BUILT_IN_LABELS), [0] * len(BUILT_IN_LABELS)
    for label, value in labels:
        if label in INDEX_BY_LABEL:
            explicit[INDEX_BY_LABEL[label]] = 1 if value == VALUES_BY_LABEL[label][1] else -1
        elif label in _INDEX_BY_CUSTOM_LABEL:
            unclear[_INDEX_BY_CUSTOM_LABEL[label]] = 1
    implied = explicit.copy()
    if implied[VEGETARIAN] == 1:
        implied[TYPE], implied[EGG] = implied[TYPE] or implied[EGG], implied[EGG] or implied[TYPE]
    # False claims propagate first and take precedence, so contradictory labels resolve conservatively.
    for strong, weak in _ALL_IMPLICATIONS * _MAX_CHAIN_LENGTH:
        implied[strong] = -1 if implied[weak] < 0 else implied[strong]
    for strong, weak in _ALL_IMPLICATIONS * _MAX_CHAIN_LENGTH:
        implied[weak] = 1 if implied[strong] > 0 else implied[weak]
    return np.array(explicit + implied + unclear, np.int8).tobytes()


def reconcile_scores(log_odds: NDArray[np.float32]) -> NDArray[np.int8]:
    """Make `log_odds`, of shape (heads, dishes), satisfy IMPLICATIONS in place.

    Returns the head that each final score came from, in the same shape. `type` and `vegetarian` never depend
    on an allergen's score, so they can be requested without the allergen heads.
    """
    deciding_heads = np.repeat(np.arange(len(log_odds), dtype=np.int8)[:, None], log_odds.shape[1], 1)

    def copy_scores(target_head: int, source_head: int, where: NDArray[Any]) -> None:
        np.copyto(log_odds[target_head], log_odds[source_head], where=where)
        np.copyto(deciding_heads[target_head], deciding_heads[source_head], where=where)

    for strong, weak in _LOWER_STRONG_CLAIM:
        if max(strong, weak) < len(log_odds):
            copy_scores(strong, weak, log_odds[weak] < log_odds[strong])
    if len(log_odds) > EGG:
        for strong, weak in _RAISE_WEAK_CLAIM:
            copy_scores(weak, strong, log_odds[strong] > log_odds[weak])
        # A dish that is vegetarian but non-veg must contain egg.
        implies_egg = (log_odds[VEGETARIAN] > 0) & (log_odds[TYPE] <= 0) & (log_odds[EGG] > 0)
        log_odds[EGG, implies_egg], deciding_heads[EGG, implies_egg] = _INFERRED_EGG_LOG_ODDS, TYPE
    return deciding_heads

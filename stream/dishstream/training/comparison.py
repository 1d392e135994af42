"""Paired comparisons of a candidate with the champion on the anchors."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

type Mask = NDArray[np.bool_]
# A snapshot's result on each anchor label, as one of the codes below.
type Grades = NDArray[np.int8]

EXCLUDED, INCORRECT, CORRECT, FALSE_CLAIM, TRUE_CLAIM = range(-1, 4)
SIGMAS = 3
_MAX_RECALL_LOSS = 0.03
# The anchors over-represent rare classes, so their rate of false claims may be this multiple of the target.
_FALSE_CLAIM_FACTOR = 2


def is_correct(grades: Grades) -> Mask:
    mask: Mask = (grades == CORRECT) | (grades == TRUE_CLAIM)
    return mask


@dataclass
class Comparison:
    """Counts of the anchors on which the candidate is worse (`lost`) or better than the champion."""

    anchor_count: int = 0
    lost: int = 0
    gained: int = 0

    @classmethod
    def from_masks(cls, champion: Mask, candidate: Mask) -> Self:
        return cls(len(champion), int((champion & ~candidate).sum()), int((candidate & ~champion).sum()))

    def __add__(self, other: Comparison) -> Comparison:
        return Comparison(
            self.anchor_count + other.anchor_count, self.lost + other.lost, self.gained + other.gained
        )

    def is_regression(self, fraction: float, sigmas: float = SIGMAS) -> bool:
        """Whether the net loss fails a sign test and also exceeds `fraction` of the anchors."""
        noise = sigmas * math.sqrt(self.lost + self.gained)
        return self.lost - self.gained > max(noise, fraction * self.anchor_count)

    def __str__(self) -> str:
        points = 100 * (self.lost - self.gained) / self.anchor_count
        return f"{points:.1f} points on {self.anchor_count} anchors"


def compare_group(champion: Grades, candidate: Grades) -> Comparison:
    """Compare `best` on the anchors of one group."""
    comparison = Comparison.from_masks(is_correct(champion), is_correct(candidate))
    # A group that the champion mostly misclassifies may be mislabelled, so gains on it are not counted.
    if 2 * is_correct(champion).sum() < len(champion):
        comparison.gained = 0
    return comparison


def describe_false_claims(champion: Grades, candidate: Grades, precision: float) -> str | None:
    """Describe a rise in false claims, if it is significant and refutes the target `precision`."""
    false_count, claim_count = (candidate == FALSE_CLAIM).sum(), (candidate >= FALSE_CLAIM).sum()
    allowed_count = _FALSE_CLAIM_FACTOR * (1 - precision) * claim_count
    comparison = Comparison.from_masks(champion != FALSE_CLAIM, candidate != FALSE_CLAIM)
    if false_count > allowed_count + SIGMAS * math.sqrt(allowed_count) and comparison.is_regression(0):
        return f"rose from {(champion == FALSE_CLAIM).sum()} to {false_count} of {claim_count} claims"
    return None


def describe_lost_claims(champion: Grades, candidate: Grades, sigmas: float = SIGMAS) -> str | None:
    """Describe a significant fall in true claims, on the anchors for which either model makes one."""
    is_claimable = (champion == TRUE_CLAIM) | (candidate == TRUE_CLAIM)
    comparison = Comparison.from_masks(
        *(grades[is_claimable] == TRUE_CLAIM for grades in (champion, candidate))
    )
    return f"fell by {comparison}" if comparison.is_regression(_MAX_RECALL_LOSS, sigmas) else None

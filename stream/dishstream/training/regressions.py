"""The losses on one label's anchors for which the gate refuses a snapshot."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dishstream.events.labels import LEARNED_LABELS
from dishstream.text.claims import DIET_COUNT
from dishstream.training.anchors import AnchorGroup
from dishstream.training.comparison import (
    EXCLUDED,
    Comparison,
    Grades,
    Mask,
    compare_group,
    describe_false_claims,
    describe_lost_claims,
)

type IndicesByGroup = dict[AnchorGroup, NDArray[np.int_]]

# A dish is scored under each of these sources, named as in a verdict. A photo has only the first view.
VIEW_NAMES = ("", " with no source", " for an unseen source")
# Only the claims of these labels rest on learned weights.
DIET_LABELS = LEARNED_LABELS[:DIET_COUNT]
# The net loss that is tolerated, as a fraction of the anchors. That of a group is wider, because a label has
# many groups to test, and one may lose a little when the others gain.
_LABEL_TOLERANCE, _GROUP_TOLERANCE = 0.005, 0.03
# When one class dominates the stream, as in a sorted file, the decision boundary is expected to shift.
_SKEWED_TOLERANCE_FACTOR = 5
# The loss that can be excused, as a fraction of a label's anchors.
_MAX_EXCUSED_DIET_LOSS, _MAX_EXCUSED_OPEN_LOSS = 0.1, 0.5
# The same, for a group of a diet or an allergen. A clean menu, sorted by an allergen, can cost two thirds.
_MAX_EXCUSED_GROUP_LOSS = 0.75
# An honest publisher's noise, concentrated in a sorted file, can give a suspect fewer contradictions.
_LARGE_FAULT_SIZE = 300
# A source's denials are independent evidence of a loss, so its sign test needs fewer standard deviations.
_DENIED_CLAIM_SIGMAS = 2


class Suspects(NamedTuple):
    """The screen's evidence of mislabelled feeds."""

    # By label with a suspect: the contradictions of the suspects that have grown since the last pass.
    contradiction_counts: Mapping[str, int] = {}
    # (label, source) for each source that has begun to deny claims at a high rate.
    denying_sources: Collection[tuple[str, str]] = ()

    def is_active(self, label: str) -> bool:
        return self.contradiction_counts.get(label, 0) > 0

    def is_large(self, label: str) -> bool:
        return self.contradiction_counts.get(label, 0) >= _LARGE_FAULT_SIZE

    def ends_excuses(self, label: str) -> bool:
        return self.is_active(label) if label in DIET_LABELS else self.is_large(label)


NO_SUSPECTS = Suspects()


class GatePolicy(NamedTuple):
    suspects: Suspects = NO_SUSPECTS
    # Labels that an accepted quarantine has changed. Unless they have a suspect, any loss is accepted.
    accepted_labels: Collection[str] = ()
    precision: float = 0.99


class LabelTest(NamedTuple):
    """The comparison of one label in one view. The arrays cover all anchor labels."""

    label: str
    view: int
    groups: IndicesByGroup
    champion: Grades
    candidate: Grades

    def compare_groups(self, exempt: Mask | None = None) -> dict[AnchorGroup, Comparison]:
        is_comparable = self.champion != EXCLUDED if exempt is None else (self.champion != EXCLUDED) & ~exempt
        comparable = {group: indices[is_comparable[indices]] for group, indices in self.groups.items()}
        return {
            group: compare_group(self.champion[indices], self.candidate[indices])
            for group, indices in comparable.items()
        }

    def is_excuse_exceeded(self, champion_class_count: int) -> bool:
        """Whether the loss in `best`, with that on exempt anchors, is too large to be excused."""
        comparisons = self.compare_groups().values()
        total = sum(comparisons, Comparison())
        if self.label in LEARNED_LABELS:
            is_group_lost = any(group.is_regression(_MAX_EXCUSED_GROUP_LOSS) for group in comparisons)
            return is_group_lost or (
                self.label in DIET_LABELS and total.is_regression(_MAX_EXCUSED_DIET_LOSS)
            )
        # A champion with one class was correct without having learned anything.
        return champion_class_count > 1 and total.is_regression(_MAX_EXCUSED_OPEN_LOSS)

    def describe_regressions(
        self, by_group: Mapping[AnchorGroup, Comparison], is_skewed: bool, policy: GatePolicy
    ) -> Iterator[str]:
        label, subject = self.label, self.label + VIEW_NAMES[self.view]
        tolerance_factor = _SKEWED_TOLERANCE_FACTOR if is_skewed else 1
        total = sum(by_group.values(), Comparison())
        if total.is_regression(tolerance_factor * _LABEL_TOLERANCE):
            yield f"{subject} fell by {total}"
        # Outside its own view, a source's anchors lack the weights that fit its conventions.
        for group, comparison in by_group.items() if not self.view else ():
            if comparison.is_regression(tolerance_factor * _GROUP_TOLERANCE):
                yield f"{label} = {group.value} from {group.source!r} fell by {comparison}"
        grades = self._select_grades(self.groups)
        if change := describe_false_claims(*grades, policy.precision):
            yield f"false claims of {subject} {change}"
        # Without a suspect, fewer claims are the calibration's safe response to a publisher's noise.
        if not self.view:
            yield from self._describe_denied_claims(policy.suspects.denying_sources)
        elif policy.suspects.is_large(label) and (change := describe_lost_claims(*grades)):
            yield f"true claims of {subject} {change}"

    def _describe_denied_claims(self, denying_sources: Collection[tuple[str, str]]) -> Iterator[str]:
        groups_by_source = defaultdict(list)
        for group in self.groups:
            if (self.label, group.source) in denying_sources:
                groups_by_source[group.source].append(group)
        for source, groups in groups_by_source.items():
            if change := describe_lost_claims(*self._select_grades(groups), _DENIED_CLAIM_SIGMAS):
                yield f"true claims of {self.label} from {source!r} {change}"

    def _select_grades(self, groups: Collection[AnchorGroup]) -> tuple[Grades, Grades]:
        """Return the champion's and the candidate's grades on the comparable anchors of `groups`."""
        indices = np.concatenate([self.groups[group] for group in groups])
        indices = indices[self.champion[indices] != EXCLUDED]
        return self.champion[indices], self.candidate[indices]

"""Decides whether a snapshot may be served, by comparing it with the champion on the champion's anchors."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from dishstream.events.labels import LabelValue
from dishstream.registry.versions import Loss, Verdict
from dishstream.snapshot import State
from dishstream.training.anchors import AnchorGroup
from dishstream.training.comparison import EXCLUDED, Comparison, Grades, Mask, is_correct
from dishstream.training.regressions import VIEW_NAMES, GatePolicy, IndicesByGroup, LabelTest, Suspects

# A label and one of its values.
type ClassKey = tuple[str, LabelValue]

# Forgetting is divided by at least this many anchors, so that one error in a small group raises no alert.
_MIN_GROUP_SIZE = 30
_MAX_SUSPECT_SOURCES = _MAX_REPORTED_LOSSES = _MAX_LOSS_EXAMPLES = 5


class AnchorResult(NamedTuple):
    """A snapshot's prediction for one label of one anchor, in one view."""

    group: AnchorGroup
    prediction: LabelValue | None
    is_correct: bool
    correct_before_training: bool
    # `prediction` is published as a claim.
    is_claimed: bool = False
    name: str = ""
    # An allergen of a dish without a complete ingredient list. It varies with the order of a clean stream.
    is_unsupported: bool = False


class GroupScore(NamedTuple):
    accuracy: float
    forgetting: float


class Gate:
    def __init__(self) -> None:
        self.scores: dict[AnchorGroup, GroupScore] = {}
        # Each view and label has its own champion, so that gains on one cannot offset losses on another.
        self._champion_grades: Grades = np.zeros((len(VIEW_NAMES), 0), np.int8)
        # Set for the anchors that are newer than the champion. They have the grade of their first evaluation.
        self._is_newer: Mask = np.zeros((len(VIEW_NAMES), 0), bool)
        self._champion_class_counts: dict[ClassKey, int] = {}
        # The grades of each group's best snapshot, against which forgetting is measured.
        self._best_grades: Grades = np.zeros(0, np.int8)
        # Recent prequential results, by source.
        self._prediction_counts: Counter[str] = Counter()
        self._error_counts: Counter[str] = Counter()

    def record_outcomes(self, outcomes: Iterable[tuple[str, str, bool]]) -> None:
        """Count prequential results, each of which is `(label, source, is_correct)`."""
        for (_, source, was_correct), count in Counter(outcomes).items():
            self._prediction_counts[source] += count
            self._error_counts[source] += 0 if was_correct else count

    def evaluate_candidate(
        self,
        results: Sequence[AnchorResult],
        class_counts: Mapping[ClassKey, int],
        force: bool = False,
        other_views: Sequence[Sequence[AnchorResult]] = (),
        policy: GatePolicy = GatePolicy(),  # noqa: B008
    ) -> Verdict:
        """Return the verdict on a snapshot, and update `scores` and the champions.

        `results` and each of `other_views` have one entry for each anchor label, in the order in which they
        were added. `class_counts` is the number of examples learned for each class. `force` makes the
        snapshot the champion regardless.
        """
        graded_count = self._champion_grades.shape[1]
        added_shape = (0, 0), (0, len(results) - graded_count)
        champion = np.pad(self._champion_grades, added_shape, constant_values=EXCLUDED)
        is_newer = np.pad(self._is_newer, added_shape, constant_values=True)
        self._best_grades = np.pad(
            self._best_grades, (0, len(results) - len(self._best_grades)), constant_values=EXCLUDED
        )
        groups_by_label = _index_by_label_and_group(results)
        accepted_labels = {label for label in policy.accepted_labels if not policy.suspects.is_active(label)}
        forced_labels = set(groups_by_label) if force else accepted_labels
        emerging_classes, skewed_labels = self._detect_class_shift(class_counts, policy.suspects)
        champion_class_counts = Counter(label for label, _ in self._champion_class_counts)
        is_novel = ~np.array([result.correct_before_training for result in results], bool)
        next_champion, regressions = champion.copy(), dict[str, str]()
        own_total, worse_labels, losses = Comparison(), set(), []
        for view, view_results in enumerate((results, *other_views)):
            grades = np.array([result.is_correct + 2 * result.is_claimed for result in view_results], np.int8)
            correct = is_correct(grades)
            # An anchor that was misclassified until it was learned is only memorised, and is not compared.
            stored_grades = np.where(correct & is_novel, EXCLUDED, grades).astype(np.int8)
            is_excused = np.zeros(len(grades), bool)
            for index in np.flatnonzero(~correct).tolist():
                result = view_results[index]
                is_emerging = (result.group.label, result.prediction) in emerging_classes
                is_excused[index] = is_emerging or result.is_unsupported
            exempt = is_excused | is_newer[view]
            for label, groups in groups_by_label.items():
                test = LabelTest(label, view, groups, champion[view], grades)
                by_group = test.compare_groups(exempt)
                total = sum(by_group.values(), Comparison())
                if test.is_excuse_exceeded(champion_class_counts[label]):
                    by_group = test.compare_groups()
                if label not in forced_labels and (
                    reason := next(test.describe_regressions(by_group, label in skewed_labels, policy), None)
                ):
                    regressions.setdefault(label, reason)
                # A worse or suspect label keeps its champion, so that small losses cannot accumulate.
                is_worse = total.lost > total.gained or label in policy.suspects.contradiction_counts
                indices = np.concatenate(list(groups.values()))
                if label in forced_labels or not is_worse:
                    is_newer[view, indices] = False
                else:
                    indices = indices[indices >= graded_count]
                    worse_labels.update([] if view else [label])
                next_champion[view, indices] = stored_grades[indices]
                if not view:
                    own_total += total
                    # An excuse holds only if the label passes.
                    is_exempt = is_excused & (label not in regressions)
                    losses += self._update_scores(
                        groups, results, stored_grades, is_exempt, reset_best=label in forced_labels
                    )

        losses.sort(key=_compute_forgetting, reverse=True)
        verdict = Verdict(
            passed=not regressions,
            reason=next(
                iter(regressions.values()), "promoted by force" if force else _format_pass(own_total)
            ),
            labels=regressions,
            suspects=self._find_suspect_sources() if regressions else [],
            anchors=len(results),
            accuracy=sum(result.is_correct for result in results) / len(results) if results else None,
            forgetting=max(map(_compute_forgetting, losses), default=0),
            forgotten=losses[:_MAX_REPORTED_LOSSES],
        )
        if verdict.suspects:
            verdict.reason += f"; suspect source: {', '.join(map(repr, verdict.suspects))}"
        if verdict.passed:
            self._champion_grades, self._is_newer = next_champion, is_newer
            self._champion_class_counts |= {
                key: count for key, count in class_counts.items() if key[0] not in worse_labels
            }
            self._prediction_counts = _halve_counts(self._prediction_counts)
            self._error_counts = _halve_counts(self._error_counts)
        return verdict

    def _detect_class_shift(
        self, class_counts: Mapping[ClassKey, int], suspects: Suspects
    ) -> tuple[set[ClassKey], set[str]]:
        """Return the emerging classes and the skewed labels, relative to the champion.

        A class is emerging if it was absent, or was a minority and its fraction has grown by a quarter.
        A label is skewed if the fraction of any other class has grown that much and its count has doubled.
        Only absence counts for a label whose excuses `suspects` end.
        """
        champion_totals, totals, largest_class = Counter[str](), Counter[str](), Counter[str]()
        for (label, _), count in self._champion_class_counts.items():
            champion_totals[label] += count
            largest_class[label] = max(largest_class[label], count)
        for (label, _), count in class_counts.items():
            totals[label] += count
        emerging_classes, skewed_labels = set(), set()
        for (label, value), count in class_counts.items():
            champion_count = self._champion_class_counts.get((label, value), 0)
            if champion_count and (
                suspects.ends_excuses(label)
                or count / totals[label] <= 1.25 * champion_count / champion_totals[label]
            ):
                continue
            if not champion_count or 2 * champion_count < largest_class[label]:
                emerging_classes.add((label, value))
            elif count > 2 * champion_count:
                skewed_labels.add(label)
        return emerging_classes, skewed_labels

    def _update_scores(
        self,
        groups: IndicesByGroup,
        results: Sequence[AnchorResult],
        grades: Grades,
        exempt: Mask,
        reset_best: bool,
    ) -> list[Loss]:
        """Update the scores of one label's `groups`. Return the loss of the label and of each group."""
        losses, anchor_count = [], 0
        for group, indices in groups.items():
            correct = (grades[indices] == EXCLUDED) | is_correct(grades[indices])
            best = np.where(exempt[indices], 0, self._best_grades[indices])
            comparable_count = int((best != EXCLUDED).sum())
            lost_indices = indices[is_correct(best) & ~correct]
            loss = len(lost_indices) - int((correct & (best != EXCLUDED) & ~is_correct(best)).sum())
            if reset_best or loss <= 0:
                best, loss = grades[indices], 0
            self._best_grades[indices] = best
            anchor_count += comparable_count
            self.scores[group] = GroupScore(
                float(correct.mean()), loss / max(_MIN_GROUP_SIZE, comparable_count)
            )
            if loss:
                names = [results[index].name for index in lost_indices[:_MAX_LOSS_EXAMPLES]]
                examples = list(filter(None, names))
                losses.append(Loss(**group._asdict(), lost=loss, anchors=comparable_count, examples=examples))
        if len(losses) > 1:
            examples = [name for loss in losses for name in loss.examples[:2]][:_MAX_LOSS_EXAMPLES]
            lost_count = sum(loss.lost for loss in losses)
            losses.append(
                Loss(label=losses[0].label, lost=lost_count, anchors=anchor_count, examples=examples)
            )
        return losses

    def _find_suspect_sources(self) -> list[str]:
        """Rank sources by error count times error rate, and return those with at least half the top score."""
        scores = {
            source: error_count**2 / self._prediction_counts[source]
            for source, error_count in self._error_counts.items()
            if error_count
        }
        max_score = max(scores.values(), default=0)
        suspects = [source for source, score in scores.items() if 2 * score >= max_score]
        return sorted(suspects, key=lambda source: -scores[source])[:_MAX_SUSPECT_SOURCES]

    def get_state(self) -> State:
        return State(
            {"champion": self._champion_grades, "newer": self._is_newer, "best": self._best_grades},
            {
                "classes": [(*key, count) for key, count in self._champion_class_counts.items()],
                "tried": dict(self._prediction_counts),
                "missed": dict(self._error_counts),
            },
        )

    def restore(self, state: State) -> None:
        # Release 0.2.0 stored only the first view.
        grades = np.atleast_2d(state.arrays["champion"])
        self._champion_grades = np.pad(
            grades, ((0, len(VIEW_NAMES) - len(grades)), (0, 0)), constant_values=EXCLUDED
        )
        self._is_newer = state.arrays.get("newer", np.zeros(self._champion_grades.shape, bool))
        self._best_grades = state.arrays["best"]
        self._champion_class_counts = {(label, value): count for label, value, count in state.meta["classes"]}
        self._prediction_counts = Counter(state.meta["tried"])
        self._error_counts = Counter(state.meta["missed"])


def _index_by_label_and_group(results: Sequence[AnchorResult]) -> dict[str, IndicesByGroup]:
    group_indices: dict[AnchorGroup, list[int]] = defaultdict(list)
    for index, result in enumerate(results):
        group_indices[result.group].append(index)
    groups_by_label: dict[str, IndicesByGroup] = defaultdict(dict)
    for group, indices in group_indices.items():
        groups_by_label[group.label][group] = np.array(indices)
    return groups_by_label


def _compute_forgetting(loss: Loss) -> float:
    return loss.lost / max(_MIN_GROUP_SIZE, loss.anchors)


def _format_pass(total: Comparison) -> str:
    if not total.anchor_count:
        return "no earlier anchors to compare on"
    return f"gained {total.gained} and lost {total.lost} of the champion's {total.anchor_count} anchors"


def _halve_counts(counts: Counter[str]) -> Counter[str]:
    return Counter({source: count // 2 for source, count in counts.items() if count > 1})

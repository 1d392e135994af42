"""Decides which of a dish's corrections are in force. Every function is pure."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from operator import attrgetter
from typing import Any, NamedTuple

import orjson

from dishstream.events.corrections import DIET_LABELS, Correction, is_claim, is_warning
from dishstream.events.digest import compute_record_digest
from dishstream.events.inputs import Dish
from dishstream.events.labels import BUILT_IN_LABELS, NON_VEG, Labels, LabelValue
from dishstream.text.claims import encode_built_in_labels

MEAT_FREE_LABELS = DIET_LABELS | {"fish", "shellfish", "crustacean", "mollusc", "pork", "beef"}
# The signature of `TermEvidence.find_new_violations`.
type ViolationFinder = Callable[[Correction, Dish, str], set[str]]


class Resolution(NamedTuple):
    """The effect of a dish's corrections on one record."""

    active: dict[str, Correction]
    """By label, the correction that sets it."""
    lapsed: dict[str, Correction]
    """By label, the newest correction that does not hold for this record."""
    reviewed_labels: Labels
    """The active labels whose reviewer saw this record's content."""
    needs_review: bool
    """Whether a claim lapsed or a warning outlived its record, with no answer for this record since."""

    @property
    def labels(self) -> Labels:
        return {label: correction.assigned_labels[label] for label, correction in self.active.items()}


def resolve_corrections(
    corrections: Sequence[Correction], dish: Dish, find_new_violations: ViolationFinder
) -> Resolution:
    """Apply `corrections`, which must be in `position` order, to `dish`."""
    active, lapsed, reviewed_labels = {}, {}, {}
    candidates_by_label = _collect_candidates(corrections)
    unique = {item.position: item for candidates in candidates_by_label.values() for item in candidates}
    digest = compute_record_digest(dish) if unique else ""
    is_for_record = {position: _is_for_record(item, dish, digest) for position, item in unique.items()}

    def is_contradicted(label: str, value: LabelValue, since: Correction) -> bool:
        """Whether the claim is ruled out by evidence that the reviewer of `since` did not have."""
        return is_claim(label, value) and (
            _is_contradicted_by_feed(label, value, dish, since.feed_labels or {})
            or label in find_new_violations(since, dish, digest)
        )

    for label, candidates in candidates_by_label.items():
        for correction in reversed(candidates):
            value = correction.assigned_labels[label]
            if is_warning(label, value):
                if is_for_record[correction.position] or correction.is_consistent_with(dish):
                    reviewed_labels[label] = value
            elif is_for_record[correction.position] and not is_contradicted(label, value, correction):
                reviewed_labels[label] = value
            else:
                continue
            active[label] = correction
            break
        else:
            lapsed[label] = candidates[-1]
    answers = (active[label] for label in reviewed_labels if label in BUILT_IN_LABELS)
    last_answer = max(answers, key=attrgetter("position"), default=None)
    needs_review = any(
        last_answer is None
        or last_answer.position <= correction.position
        or (
            is_for_record[correction.position]
            and is_contradicted(label, correction.assigned_labels[label], last_answer)
        )
        for label, correction in (active | lapsed).items()
        if label in BUILT_IN_LABELS and label not in reviewed_labels
    )
    return Resolution(active, lapsed, reviewed_labels, needs_review)


def bind_to_history(correction: Correction, records: Sequence[tuple[int, Dish | None]]) -> Correction | None:
    """Bind `correction` to the record that it was made for, or return None if that was not current.

    `records` holds each record of the dish, or None for a delisting, with its timestamp, oldest first.
    """
    timestamp = correction.position.timestamp
    current = [dish for at, dish in records if at < timestamp][-1:]
    # Within one millisecond the order of two topics is unknown.
    current += [dish for at, dish in records if at == timestamp]
    if current:
        return next(
            (correction.bind(dish) for dish in current if dish and correction.is_consistent_with(dish)), None
        )
    later = next(
        (
            dish
            for _, dish in records
            if dish and _is_for_record(correction, dish, compute_record_digest(dish))
        ),
        None,
    )
    # The reviewer saw neither the labels nor the photo of a later record.
    return correction.bind(replace(later, labels={}, image="")) if later else None


def compute_claim_signs(labels: Labels) -> dict[str, int]:
    """Return by built-in label: 1 if `labels` state or imply its claim, and -1 if they rule it out."""
    implied = encode_built_in_labels({0: labels}, 1).implied[:, 0].tolist()
    return {label: sign for label, sign in zip(BUILT_IN_LABELS, implied, strict=True) if sign}


def find_contradicted_claims(claims: Labels, evidence: Labels) -> list[str]:
    signs = compute_claim_signs(evidence)
    return [label for label, value in claims.items() if is_claim(label, value) and signs.get(label, 0) < 0]


def withhold_claims(document: bytes, reason: str, labels: frozenset[str] | None = None) -> bytes:
    """Return the prediction `document` with a null `value` for each claim, or for those among `labels`."""
    prediction = orjson.loads(document)
    for subject in (prediction, *prediction.get("options", ())):
        answers: dict[str, dict[str, Any]] = subject["labels"]
        for label, answer in answers.items():
            if is_claim(label, answer["value"]) and (labels is None or label in labels):
                answer |= {"value": None, "withheld": {"reason": reason}}
    return orjson.dumps(prediction)


def withhold_unverified_claims(document: bytes) -> bytes:
    """For a record that may be stale. Without `updated_at`, no consumer ignores the prediction's warnings."""
    prediction = orjson.loads(withhold_claims(document, "unverified_record"))
    prediction.pop("updated_at", None)
    return orjson.dumps(prediction)


def _collect_candidates(corrections: Sequence[Correction]) -> dict[str, list[Correction]]:
    """Return by label the corrections that no later one supersedes, oldest first."""
    candidates: dict[str, list[Correction]] = {}
    for correction in corrections:
        if correction.withdraws_all:
            candidates.clear()
        for label, value in correction.labels.items():
            earlier = candidates.pop(label, [])
            if is_warning(label, value):
                candidates[label] = [correction]
            elif value is not None:
                # Only a claim about the then current record of the same source lifts a warning for good.
                candidates[label] = [old for old in earlier if not _supersedes(correction, old)] + [
                    correction
                ]
    return candidates


def _supersedes(new: Correction, old: Correction) -> bool:
    source = new.record.get("source")
    return new.is_bound and old.record.get("source", source) == source


def _is_for_record(correction: Correction, dish: Dish, digest: str) -> bool:
    """Whether the reviewer saw the content of `dish`. Until it is bound, an omitted text counts as empty."""
    if correction.content_digest == digest:
        return True
    if correction.dish is None or correction.record_digest or correction.is_bound:
        return False
    omitted = {"source", "ingredients_complete"} - correction.record.keys()
    return (
        compute_record_digest(replace(correction.dish, **{name: getattr(dish, name) for name in omitted}))
        == digest
    )


def _is_contradicted_by_feed(label: str, claim: LabelValue, dish: Dish, seen_labels: Labels) -> bool:
    """Whether a label of `dish` that is not among `seen_labels` rules out the `claim` for `label`."""
    new_labels = {name: value for name, value in dish.labels.items() if seen_labels.get(name) != value}
    if not new_labels:
        return False
    if label in DIET_LABELS and new_labels.get("type") == NON_VEG:
        return True
    return bool(find_contradicted_claims({label: claim}, new_labels))

"""Estimates each source's claim precision from the audit records in `examples`."""

from collections.abc import Collection

from scipy.special import betaincinv

from dishstream.events.examples import AuditAnswer, DishExample
from dishstream.events.labels import Labels
from dishstream.registry.audits import AuditResult, AuditSample
from dishstream.text.claims import INDEX_BY_LABEL, encode_built_in_labels

# The latest answers of each source and label that count.
WINDOW_SIZE = 200
_TAIL_PROBABILITY = 0.025
# The interval is tested after every answer, so without this minimum an early error could refute by chance.
_MIN_REFUTING_ERRORS = 3
# Claims above a floor are published only if this many audits of them meet the target.
_MIN_SUPPORTING_ANSWERS = 10

# A claim's probability, and whether it was correct.
type _Outcome = tuple[float, bool]
# By source, label and dish id, oldest first.
type AuditOutcomes = dict[str, dict[str, dict[str, _Outcome]]]


def grade_claims(sample: AuditSample, example: DishExample) -> AuditAnswer | None:
    """Return the audit record for a correction of a sampled dish, unless it answers none of the claims."""
    dish = example.dish
    if dish.item_name != sample.item_name or example.received < sample.sampled_at:
        return None
    signs = _compute_answered_signs(dish.labels)
    claims = {label: (p, signs[label] > 0) for label, p in sample.probabilities.items() if signs.get(label)}
    return AuditAnswer(id=dish.id, source=sample.source, claims=claims) if claims else None


def add_answer(outcomes: AuditOutcomes, answer: AuditAnswer) -> None:
    """A later answer for the same dish and label replaces the earlier one."""
    for label, outcome in answer.claims.items():
        window = outcomes.setdefault(answer.source, {}).setdefault(label, {})
        window[answer.id] = outcome
        if len(window) > WINDOW_SIZE:
            del window[next(iter(window))]


def estimate_precision(outcomes: Collection[_Outcome], target: float) -> AuditResult:
    count, correct_count = len(outcomes), sum(is_correct for _, is_correct in outcomes)
    error_count = count - correct_count
    low = betaincinv(correct_count, error_count + 1, _TAIL_PROBABILITY) if correct_count else 0
    high = betaincinv(correct_count + 1, error_count, 1 - _TAIL_PROBABILITY) if error_count else 1
    is_refuted = bool(high < target) and error_count >= _MIN_REFUTING_ERRORS
    return AuditResult(
        answers=count,
        correct=correct_count,
        precision=correct_count / count,
        low=low,
        high=high,
        refuted=is_refuted,
        min_probability=_find_floor(outcomes, target) if is_refuted else None,
    )


def _compute_answered_signs(labels: Labels) -> dict[str, int]:
    """Only `type` is answered by implication, since counting only implied errors would bias a precision."""
    signs = encode_built_in_labels({0: labels}, 1)
    return {
        label: int((signs.implied if label == "type" else signs.explicit)[index, 0])
        for label, index in INDEX_BY_LABEL.items()
    }


def _find_floor(outcomes: Collection[_Outcome], target: float) -> float:
    """Return the lowest probability above which the audits meet `target`, or 1 if there is none."""
    for floor in sorted(p for p, is_correct in outcomes if not is_correct):
        retained = [is_correct for p, is_correct in outcomes if p > floor]
        if len(retained) >= _MIN_SUPPORTING_ANSWERS and sum(retained) >= target * len(retained):
            return floor
    return 1

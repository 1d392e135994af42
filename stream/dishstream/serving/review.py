"""Samples uncertain dishes and photos for review at a bounded rate, highest priority first."""

import heapq
import time
from collections.abc import Callable, Iterable
from typing import NamedTuple

import orjson

from dishstream.events.inputs import Dish, Photo
from dishstream.events.outputs import ReviewReason
from dishstream.events.serialization.json import DISH_PARSER, PHOTO_PARSER
from dishstream.events.topics import Headers, Message

MAX_PENDING_CANDIDATES = 200
_EMPTY_CONTENT: dict[str, object] = {
    **dict.fromkeys(("source", "description", "section"), ""),
    **dict.fromkeys(("ingredients", "allergens", "may_contain", "unread"), ()),
}


class ReviewCandidate(NamedTuple):
    priority: float
    reason: ReviewReason
    record: Dish | Photo
    prediction: bytes
    headers: Headers

    def to_message(self) -> Message:
        record = self.record
        review = {
            "id": record.id,
            "reason": self.reason,
            "record": _dump_dish(record)
            if isinstance(record, Dish)
            else orjson.Fragment(PHOTO_PARSER.dump(record)),
            "prediction": orjson.Fragment(self.prediction),
            "priority": round(self.priority, 4),
        }
        return record.id.encode(), orjson.dumps(review), self.headers


def _dump_dish(dish: Dish) -> dict[str, object]:
    """Include empty content fields: in an answer that repeats the record, omitted ones mean "as is now"."""
    return _EMPTY_CONTENT | dict(orjson.loads(DISH_PARSER.dump(dish)))


class ReviewSampler:
    """A bounded priority queue, drained by a token bucket with a capacity of `rate_per_minute` tokens."""

    def __init__(self, rate_per_minute: float, clock: Callable[[], float] = time.monotonic) -> None:
        self._rate_per_minute, self._clock = rate_per_minute, clock
        self._capacity = self._tokens = max(1.0, rate_per_minute) if rate_per_minute else 0.0
        self._refilled_at = clock()
        self._pending: dict[str, ReviewCandidate] = {}
        # A candidate at or below this priority ranks below most of the queue, so callers need not build it.
        self.priority_threshold = -1.0

    def __contains__(self, record_id: str) -> bool:
        return record_id in self._pending

    def add_candidates(self, candidates: Iterable[ReviewCandidate]) -> None:
        self._pending |= {candidate.record.id: candidate for candidate in candidates}
        if len(self._pending) > MAX_PENDING_CANDIDATES:
            retained = self._select_top(MAX_PENDING_CANDIDATES)
            self._pending = {candidate.record.id: candidate for candidate in retained}
            self.priority_threshold = retained[-1].priority

    def discard_candidate(self, record_id: str) -> None:
        self._pending.pop(record_id, None)

    def pop_candidates(self) -> list[ReviewCandidate]:
        """Remove and return as many candidates as the rate limit allows now, highest priority first."""
        now = self._clock()
        new_tokens = (now - self._refilled_at) * self._rate_per_minute / 60
        self._tokens = min(self._capacity, self._tokens + new_tokens)
        self._refilled_at = now
        selected = self._select_top(int(self._tokens))
        for candidate in selected:
            del self._pending[candidate.record.id]
        self._tokens -= len(selected)
        # The queue is refilled in bulk, because callers then build every candidate of a batch.
        if len(self._pending) <= MAX_PENDING_CANDIDATES // 2:
            self.priority_threshold = -1.0
        return selected

    def _select_top(self, count: int) -> list[ReviewCandidate]:
        return heapq.nlargest(count, self._pending.values(), key=lambda candidate: candidate.priority)

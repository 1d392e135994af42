"""Tracks the reviewed terms, and counts the answers that unknown terms block."""

import threading
import time
from dataclasses import dataclass

import structlog
from xxhash import xxh3_64_hexdigest

from dishstream import limits
from dishstream.errors import DishstreamError
from dishstream.events.columns import StoredDish, load_dish
from dishstream.registry.terms import MAX_RECENT_TERMS, StoredReview, TermStore, UnknownTerm
from dishstream.serving.term_evidence import TermEvidence
from dishstream.settings import Settings
from dishstream.text.features.featurizer import get_shared_lexicon
from dishstream.text.inference.blocked_answers import count_blocked_answers
from dishstream.text.inference.predictions import PredictionBatch
from dishstream.text.lexicon.reader import Lexicon

_POLL_INTERVAL_SECONDS = 0.2
# A flush rewrites every stored term, so the interval adapts to keep its cost at this fraction of a core.
_MIN_FLUSH_INTERVAL_SECONDS, _MAX_FLUSH_INTERVAL_SECONDS, _FLUSH_CPU_FRACTION = 1, 10, 0.002
# Bounds the Python work per batch. Frequent terms are among the top terms of most batches.
_MAX_TERMS_PER_BATCH = 200
_logger = structlog.get_logger()


@dataclass(slots=True)
class _TermCounts:
    example: StoredDish
    answer_count: int = 0
    dish_count: int = 0


class TermTracker:
    def __init__(self, settings: Settings, store: TermStore) -> None:
        # The lexicon with the reviewed terms, or None until the first `refresh`.
        self.lexicon: Lexicon | None = None
        self._evidence: TermEvidence | None = None
        # A digest of the reviews in force, or "" if there are none. It is the same in every process.
        self.revision = ""
        self._settings, self._store = settings, store
        self._change_token: bytes | None = None
        self._reviews: dict[str, StoredReview] = {}
        self._pending_counts: dict[str, _TermCounts] = {}
        self._lock = threading.Lock()
        # Makes `close` wait for a flush that the daemon thread has started.
        self._flush_lock = threading.Lock()

    def get_evidence(self) -> TermEvidence:
        """Loads the reviews on first use."""
        while self._evidence is None:
            self.refresh()
        return self._evidence

    def refresh(self) -> None:
        """Load new reviews. Known ones are retained, because a lost registry is empty until it is rebuilt."""
        token = self._store.get_change_token()
        if self.lexicon and token == self._change_token:
            return
        for stored in self._store.read_stored_reviews():
            if stored.position > self._reviews.setdefault(stored.review.term, stored).position:
                self._reviews[stored.review.term] = stored
        reviews = [
            stored.review for _, stored in sorted(self._reviews.items()) if not stored.review.withdrawn
        ]
        lexicon = get_shared_lexicon(self._settings)
        self._evidence, self.lexicon = TermEvidence(lexicon, reviews), lexicon.with_reviews(reviews)
        content = repr([(review.term, review.contains, review.may_contain, review.at) for review in reviews])
        self.revision, self._change_token = xxh3_64_hexdigest(content.encode()) if reviews else "", token

    def count_unknown_terms(self, predictions: PredictionBatch) -> None:
        """Add the null answers of `predictions` to the counts that `flush_counts` publishes."""
        top_terms = count_blocked_answers(predictions, _MAX_TERMS_PER_BATCH)
        get_phrase, dishes = predictions.tokens.get_phrase, predictions.dishes.stored_dishes
        with self._lock:
            pending = self._pending_counts
            for start, stop, row, answer_count, dish_count in top_terms:
                if (counts := pending.get(term := get_phrase(start, stop))) is None:
                    counts = pending[term] = _TermCounts(dishes[row])
                counts.answer_count += answer_count
                counts.dish_count += dish_count
            if len(pending) > 2 * MAX_RECENT_TERMS:
                ranked = sorted(pending.items(), key=lambda item: -item[1].answer_count)
                self._pending_counts = dict(ranked[:MAX_RECENT_TERMS])

    def flush_counts(self) -> None:
        """Publish the pending counts. They only order the review queue, so an outage drops them."""
        with self._flush_lock:
            with self._lock:
                pending, self._pending_counts = self._pending_counts, {}
            if pending:
                self._store.add_unknown_terms(
                    UnknownTerm(
                        term=term,
                        blocked_answers=counts.answer_count,
                        dish_count=counts.dish_count,
                        example=load_dish(counts.example).item_name[: limits.MAX_LABEL_CHARS],
                    )
                    for term, counts in pending.items()
                )

    def close(self) -> None:
        """Flush the pending counts at shutdown. An outage is logged, and does not fail the shutdown."""
        try:
            self.flush_counts()
        except DishstreamError as error:
            _logger.warning("dropped the pending unknown-term counts", cause=str(error))

    def follow_updates(self, stop: threading.Event) -> None:
        """Refresh the reviews and flush the counts periodically, until `stop` is set."""
        flush_at, logged_cause = 0.0, ""
        while not stop.is_set():
            try:
                self.refresh()
                if self._pending_counts and time.monotonic() >= flush_at:
                    started_at = time.thread_time()
                    self.flush_counts()
                    interval = (time.thread_time() - started_at) / _FLUSH_CPU_FRACTION
                    interval = min(max(interval, _MIN_FLUSH_INTERVAL_SECONDS), _MAX_FLUSH_INTERVAL_SECONDS)
                    flush_at = time.monotonic() + interval
                logged_cause = ""
            except DishstreamError as error:
                if str(error) != logged_cause:
                    logged_cause = str(error)
                    _logger.warning("keeping the loaded term reviews", cause=logged_cause)
            stop.wait(_POLL_INTERVAL_SECONDS)

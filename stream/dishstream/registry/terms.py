"""The registry's copy of the term reviews in `examples`, and the ranking of unknown terms."""

import heapq
import secrets
from collections.abc import Iterable, Mapping

from pydantic import BaseModel, Field, TypeAdapter

from dishstream.events.examples import TermReview
from dishstream.registry.base import Store, TableKey

MAX_RANKED_TERMS = 2_000
# Recent terms are retained too, so that a new term can accumulate a count.
MAX_RECENT_TERMS = 1_000
_REVIEWS_TABLE = "term-reviews"
_CHANGE_TOKEN_KEY: TableKey = ("terms", "change-token")
_UNKNOWN_TERMS_KEY: TableKey = ("terms", "unknown")


class StoredReview(BaseModel):
    position: int = Field(description="The offset after its record in `examples`.")
    review: TermReview


class UnknownTerm(BaseModel):
    term: str
    blocked_answers: int = Field(description="The null answers that named this term.")
    dish_count: int = Field(description="The dish records with such an answer.")
    example: str = Field(description="The name of one of those dishes.")


_UNKNOWN_TERMS = TypeAdapter(list[UnknownTerm])


class TermStore:
    def __init__(self, store: Store) -> None:
        self._store = store

    def save_reviews(self, reviews_by_position: Mapping[int, TermReview]) -> None:
        """Store each review, unless its term has a later one. Withdrawals are stored like any review."""
        while reviews_by_position:
            token = self.get_change_token()
            changes: dict[TableKey, bytes | None] = {}
            for position, review in sorted(reviews_by_position.items()):
                document = self._store.get(_REVIEWS_TABLE, review.term)
                if document is None or StoredReview.model_validate_json(document).position < position:
                    stored = StoredReview(position=position, review=review)
                    changes[_REVIEWS_TABLE, review.term] = stored.model_dump_json().encode()
            if not changes or self._store.write(
                changes | {_CHANGE_TOKEN_KEY: secrets.token_hex().encode()}, {_CHANGE_TOKEN_KEY: token}
            ):
                return

    def get_change_token(self) -> bytes | None:
        """Return a value that differs after each change to the reviews."""
        return self._store.get(*_CHANGE_TOKEN_KEY)

    def read_stored_reviews(self) -> list[StoredReview]:
        return list(map(StoredReview.model_validate_json, self._store.items(_REVIEWS_TABLE).values()))

    def list_reviews(self) -> list[TermReview]:
        """Return the reviews in force, newest first."""
        stored_reviews = sorted(self.read_stored_reviews(), key=lambda stored: -stored.position)
        return [stored.review for stored in stored_reviews if not stored.review.withdrawn]

    def add_unknown_terms(self, increments: Iterable[UnknownTerm]) -> None:
        """Add one worker's `increments` to the shared counts, which are stored least recent first."""
        increments = list(increments)
        while True:
            document = self._store.get(*_UNKNOWN_TERMS_KEY)
            entries = {entry.term: entry for entry in _UNKNOWN_TERMS.validate_json(document or b"[]")}
            for increment in increments:
                entry = entries.pop(increment.term, None)
                if entry:
                    entry.blocked_answers += increment.blocked_answers
                    entry.dish_count += increment.dish_count
                entries[increment.term] = entry or increment
            retained = {entry.term for entry in select_top_terms(entries.values(), MAX_RANKED_TERMS)}
            retained.update(list(entries)[-MAX_RECENT_TERMS:])
            updated = _UNKNOWN_TERMS.dump_json([entry for term, entry in entries.items() if term in retained])
            if self._store.write({_UNKNOWN_TERMS_KEY: updated}, {_UNKNOWN_TERMS_KEY: document}):
                return

    def list_unknown_terms(self, limit: int) -> list[UnknownTerm]:
        """Return the `limit` unreviewed terms that have blocked the most answers."""
        reviewed = {review.term for review in self.list_reviews()}
        entries = _UNKNOWN_TERMS.validate_json(self._store.get(*_UNKNOWN_TERMS_KEY) or b"[]")
        return select_top_terms((entry for entry in entries if entry.term not in reviewed), limit)


def select_top_terms(entries: Iterable[UnknownTerm], count: int) -> list[UnknownTerm]:
    return heapq.nlargest(count, entries, key=lambda entry: entry.blocked_answers)

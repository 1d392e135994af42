"""The review queue: a bounded priority queue of open questions in the registry, deduplicated by id."""

import threading
import time
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Literal, NamedTuple, Self

import orjson
from pydantic import BaseModel, Field
from xxhash import xxh3_64_intdigest, xxh3_128_hexdigest

from dishstream.errors import RecordRejectedError
from dishstream.events.corrections import is_claim
from dishstream.events.digest import compute_record_digest
from dishstream.events.inputs import Dish, Photo
from dishstream.events.labels import Labels
from dishstream.events.outputs import Prediction, Review
from dishstream.registry.base import Store, TableKey
from dishstream.serving.catalog_lookup import CatalogLookup
from dishstream.serving.correction_rules import compute_claim_signs
from dishstream.serving.corrections import CorrectionIndex

# A `type` statement would add a component schema to the OpenAPI document.
Subject = Literal["dish", "photo"]
_QUESTIONS_TABLE, _INDEX_TABLE, _CLOSED_TABLE = "reviews", "review_ranks", "reviews_closed"
_MAX_CLOSED_QUESTIONS = 20_000


class Question(Review):
    """A review event in the queue."""

    key: str = Field(description="Identifies the question in URLs.")
    subject: Subject = Field(
        description="The record to correct. For a photo that contradicts its dish, this is the dish."
    )
    asked: int = Field(description="The review event's timestamp, in milliseconds since the Unix epoch.")
    record_digest: str = Field(default="", description="Send it with the correction of a dish.")
    corrected: Labels = Field(default={}, description="The corrected labels that are in force.")

    @property
    def dish(self) -> Dish | None:
        """The dish to correct, or None if the subject is a photo."""
        if isinstance(self.record, Dish):
            return self.record
        return self.record.dish if self.subject == "dish" else None

    @classmethod
    def from_review(cls, review: Review, timestamp: int) -> Self:
        record = review.record
        is_about_dish = isinstance(record, Dish) or (review.reason == "conflict" and record.dish is not None)
        subject: Subject = "dish" if is_about_dish else "photo"
        return cls(**dict(review), key=_compute_key(subject, review.id), subject=subject, asked=timestamp)


class _IndexEntry(NamedTuple):
    """The fields needed to sort and resolve a question without loading it. Greater entries come first.

    Stored as a JSON array, so the field order is part of the registry format.
    """

    is_conflict: bool
    priority: float
    timestamp: int
    record_id: str
    content_digest: int
    photo_shows_meat: bool
    # None in a row that 0.2.0 wrote.
    source: str | None = None
    # Empty if the subject is a photo.
    record_digest: str = ""

    @classmethod
    def from_question(cls, question: Question) -> Self:
        record = question.dish or question.record
        photo_shows_meat = question.dish is not None and isinstance(question.record, Photo)
        record_digest = compute_record_digest(question.dish) if question.dish else ""
        image = question.record.image if photo_shows_meat or not question.dish else ""
        return cls(
            is_conflict=question.reason == "conflict",
            priority=question.priority,
            timestamp=question.asked,
            record_id=record.id,
            content_digest=_compute_content_digest(record_digest, image),
            photo_shows_meat=photo_shows_meat,
            source=record.source,
            record_digest=record_digest,
        )


class Page(BaseModel):
    """One page of the review queue."""

    waiting: int = Field(description="The number of open questions that match the filter.")
    conflicts: int
    questions: list[Question]
    cursor: str | None = Field(description="Requests the next page. Null on the last one.")
    sources: dict[str, int] = Field(description="The number of open questions of each source.")


class ReviewQueue:
    """All state is in `store`, so replicas share the queue and it survives a restart."""

    def __init__(
        self, store: Store, corrections: CorrectionIndex, lookup: CatalogLookup, capacity: int
    ) -> None:
        self._store = store
        self._capacity = capacity
        self._corrections = corrections
        self._lookup = lookup
        self._lock = threading.Lock()

    def add_questions(self, questions: Iterable[Question]) -> None:
        """Enqueue the unresolved `questions`, and evict the lowest priorities beyond the capacity."""
        with self._lock:
            index = self._read_index()
            added: dict[str, Question] = {}
            for question in questions:
                key, entry = question.key, _IndexEntry.from_question(question)
                if _should_replace(entry, index.get(key)) and not self._is_resolved(question, entry):
                    index[key], added[key] = entry, question
            changes: dict[TableKey, bytes | None] = {}
            for key, question in added.items():
                changes[_QUESTIONS_TABLE, key] = question.model_dump_json().encode()
                changes[_INDEX_TABLE, key] = orjson.dumps(tuple(index[key]))
            if changes:
                self._store.write(changes | _build_deletions(_sort_by_priority(index)[self._capacity :]))

    def remove_corrected_questions(self) -> None:
        with self._lock:
            answered = {
                key: entry
                for key, entry in self._read_index().items()
                if entry.record_id in self._corrections
                and (question := self.get_question(key))
                and self._is_answered(question)
            }
            if answered:
                self._store.write(_build_deletions(answered))
            # Without a catalog a correction does not name its photo, so the queue records the settled one.
            if settled := {
                key: (entry.content_digest, True) for key, entry in answered.items() if entry.photo_shows_meat
            }:
                self._close_questions(settled)

    def remove_outdated_questions(self) -> None:
        """Remove the questions about dishes that have since changed or been delisted."""
        index = self._read_index()
        entries = {entry.record_id: entry for entry in index.values() if entry.record_digest}
        questions = {dish_id: (entry.record_digest, entry.timestamp) for dish_id, entry in entries.items()}
        if questions and (ids := self._lookup.find_outdated_ids(questions)):
            with self._lock:
                current = self._read_index()
                keys = (_compute_key("dish", dish_id) for dish_id in ids)
                self._store.write(_build_deletions(key for key in keys if current.get(key) == index.get(key)))

    def close_photo_questions(self, photos: Iterable[Photo]) -> None:
        """Photo labels are not stored in `CorrectionIndex`, so the queue records labelled `photos`."""
        with self._lock:
            self._close_questions(
                {
                    _compute_key("photo", photo.id): (_compute_content_digest("", photo.image), False)
                    for photo in photos
                }
            )

    def dismiss_question(self, key: str) -> None:
        """Close a question without an answer. It reopens only if its record changes or becomes a conflict."""
        with self._lock:
            if entry := self._read_index().get(key):
                self._close_questions({key: (entry.content_digest, entry.is_conflict)})

    def get_question(self, key: str) -> Question | None:
        document = self._store.get(_QUESTIONS_TABLE, key)
        return None if document is None else Question.model_validate_json(document)

    def count_questions(self) -> int:
        return len(self._store.keys(_INDEX_TABLE))

    def get_page(self, limit: int, source: str | None = None, cursor: str = "") -> Page:
        """Return the questions after `cursor`, which stays valid as questions are added and answered."""
        self.remove_outdated_questions()
        index = self._read_index()
        source_counts = Counter(entry.source or "" for entry in index.values())
        index = {key: entry for key, entry in index.items() if source in (None, entry.source)}
        keys = _sort_by_priority(index)
        if cursor:
            last_rank = _parse_cursor(cursor)
            keys = [key for key in keys if _get_rank(key, index[key]) < last_rank]
        questions = [question for key in keys[:limit] if (question := self.get_question(key))]
        for question in questions:
            if dish := question.dish:
                question.record_digest = index[question.key].record_digest
                question.corrected = self._corrections.resolve_dish(dish).labels
        last_key = keys[limit - 1] if len(keys) > limit else None
        return Page(
            waiting=len(index),
            conflicts=sum(entry.is_conflict for entry in index.values()),
            questions=questions,
            cursor=last_key and "_".join(map(str, _get_rank(last_key, index[last_key]))),
            sources=source_counts,
        )

    def _read_index(self) -> dict[str, _IndexEntry]:
        index = {key: _IndexEntry(*orjson.loads(row)) for key, row in self._store.items(_INDEX_TABLE).items()}
        old_keys = [key for key, entry in index.items() if entry.source is None]
        if upgraded := {
            key: _IndexEntry.from_question(item) for key in old_keys if (item := self.get_question(key))
        }:
            self._store.write(
                {(_INDEX_TABLE, key): orjson.dumps(tuple(entry)) for key, entry in upgraded.items()}
            )
        return index | upgraded

    def _is_answered(self, question: Question) -> bool:
        """A conflict stays open until each disputed label is answered, directly or by implication."""
        dish = question.dish
        if dish is None or dish.id not in self._corrections:
            return False
        if isinstance(question.record, Photo):
            return self._corrections.is_photo_reviewed(
                replace(dish, image=question.record.image), question.asked
            )
        resolution = self._corrections.resolve_dish(dish)
        if resolution.needs_review:
            return False
        if question.reason == "conflict":
            return (
                _find_disputed_labels(dish, question)
                <= compute_claim_signs(resolution.reviewed_labels).keys()
            )
        return question.reason == "changed" or bool(resolution.reviewed_labels)

    def _is_resolved(self, question: Question, entry: _IndexEntry) -> bool:
        if self._is_answered(question):
            return True
        if (closed_row := self._store.get(_CLOSED_TABLE, question.key)) is None:
            return False
        closed_at, content_digest, was_conflict = orjson.loads(closed_row)
        corrections = self._corrections.get_corrections(question.id) if question.reason == "changed" else ()
        if corrections and corrections[-1].position.timestamp > closed_at * 1000:
            # The dismissed question was not about this correction.
            return False
        # 0.2.0 stored the recipe digest of a dismissed dish.
        digests = (entry.content_digest, question.dish and question.dish.compute_recipe_digest())
        return bool(content_digest in digests and was_conflict >= entry.is_conflict)

    def _close_questions(self, states: Mapping[str, tuple[int, bool]]) -> None:
        """`states` maps each question's key to its content digest and whether it was a conflict."""
        index = self._read_index()
        changes = _build_deletions(
            key for key, (digest, _) in states.items() if key in index and index[key].content_digest == digest
        )
        for key, state in states.items():
            changes[_CLOSED_TABLE, key] = orjson.dumps((time.time(), *state))
        self._store.write(changes)
        if len(self._store.keys(_CLOSED_TABLE)) > _MAX_CLOSED_QUESTIONS:
            closed_rows = self._store.items(_CLOSED_TABLE)
            oldest_first = sorted(closed_rows, key=lambda key: orjson.loads(closed_rows[key]))
            evicted_keys = oldest_first[: -_MAX_CLOSED_QUESTIONS // 2]
            self._store.write({(_CLOSED_TABLE, key): None for key in evicted_keys})


def _compute_key(subject: Subject, record_id: str) -> str:
    return xxh3_128_hexdigest(f"{subject}/{record_id}".encode())


def _compute_content_digest(record_digest: str, image: str) -> int:
    return xxh3_64_intdigest((record_digest + image).encode())


def _find_disputed_labels(dish: Dish, question: Question) -> set[str]:
    """Return the claims of the dish's own labels that its prediction does not confirm."""
    answers = question.prediction.labels if isinstance(question.prediction, Prediction) else {}
    claims = {label: value for label, value in dish.labels.items() if is_claim(label, value)}
    opposed = {
        label for label in claims if label in answers and answers[label].value not in (None, claims[label])
    }
    return opposed or set(claims) or {"type"}


def _should_replace(new: _IndexEntry, old: _IndexEntry | None) -> bool:
    """The last write wins, except that a non-conflict never replaces a conflict with the same content."""
    is_same_content = old and (old.record_digest or old.content_digest) == (
        new.record_digest or new.content_digest
    )
    return old is None or not is_same_content or new.is_conflict >= old.is_conflict


def _sort_by_priority(index: Mapping[str, _IndexEntry]) -> list[str]:
    return sorted(index, key=lambda key: _get_rank(key, index[key]), reverse=True)


def _get_rank(key: str, entry: _IndexEntry) -> tuple[int, float, int, str]:
    return int(entry.is_conflict), entry.priority, entry.timestamp, key


def _parse_cursor(cursor: str) -> tuple[int, float, int, str]:
    try:
        is_conflict, priority, timestamp, key = cursor.split("_")
        return int(is_conflict), float(priority), int(timestamp), key
    except ValueError:
        raise RecordRejectedError(
            "invalid_request", f"cursor {cursor[:40]!r} is not from a previous page"
        ) from None


def _build_deletions(keys: Iterable[str]) -> dict[TableKey, bytes | None]:
    return {(table, key): None for key in keys for table in (_QUESTIONS_TABLE, _INDEX_TABLE)}

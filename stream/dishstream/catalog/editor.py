"""Applies records, answers and delistings to a set of rows, and keeps their history."""

from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache

from dishstream.catalog import schema
from dishstream.catalog.compression import create_compressor
from dishstream.catalog.intake import EncodedRecord
from dishstream.catalog.rows import (
    DELISTED,
    AnswerSummary,
    DishRow,
    HistoryRow,
    compute_hash,
    encode_change,
    summarize_prediction,
)
from dishstream.catalog.session import Session
from dishstream.events.ordering import RecordVersion
from dishstream.events.serialization.json import DISH_PARSER

# A prediction, its record digest and its summary.
type Answer = tuple[bytes, str, AnswerSummary]
# Consecutive records mostly have the same timestamp.
_encode_record_change = lru_cache(maxsize=16)(encode_change)


class DishEditor:
    """Loads the rows of `ids`, edits them in memory, and writes the edited ones in `save`."""

    def __init__(self, session: Session, ids: Collection[bytes]) -> None:
        self._session = session
        self._stored = session.get_dishes(ids)
        self.rows = dict(self._stored)
        self._last_number = session.get_last_number()
        self._history: list[HistoryRow] = []
        self._value_sets: dict[int, str] = {}
        self._compressor = create_compressor()

    def put_record(
        self, dish_id: bytes, origin: RecordVersion, encoded: EncodedRecord, answer: Answer, version: int
    ) -> None:
        """Store a record and its prediction, unless the catalog holds a newer record."""
        (source_hash, search_terms, record), (document, record_digest, summary) = encoded, answer
        change = _encode_record_change(origin.timestamp, "record", version)
        if (old := self.rows.get(dish_id)) is None:
            self._last_number += 1
            number, revision, last_correction = self._last_number, 0, ""
        elif origin.supersedes(old.record_version, bool(old.prediction)):
            number, last_correction = old.number, old.last_correction
            if origin.updated_at is None:
                origin = origin._replace(updated_at=old.updated_at)
            if _has_record_changed(old, record, record_digest):
                revision = self._archive(old)
            elif old.values_id != summary.values_id:
                revision, change = self._archive(old), encode_change(origin.timestamp, "model", version)
            else:
                revision, change = old.revision, old.change
        else:
            return
        self._value_sets[summary.values_id] = summary.members
        self.rows[dish_id] = DishRow(
            number,
            dish_id,
            source_hash,
            summary.values_id,
            search_terms,
            record_digest,
            *origin,
            summary.compute_fingerprint(record_digest),
            compute_hash(document),
            revision,
            last_correction,
            change,
            record,
            self._compressor.compress(document, self._compressor.FLUSH_FRAME),
        )

    def replace_record(self, dish_id: bytes, encoded: EncodedRecord, document: bytes, change: bytes) -> None:
        """Store a new reading of the current record, and its prediction `document`."""
        row, (_, search_terms, record) = self.rows[dish_id], encoded
        row = row._replace(
            revision=self._archive(row), change=change, search_terms=search_terms, record=record
        )
        self._set_prediction(row, document, *self._summarize(document))

    def delist(self, dish_id: bytes, origin: RecordVersion, version: int) -> None:
        old = self.rows.get(dish_id)
        change = encode_change(origin.timestamp, "delisting", version)
        if old is None:
            # Stored, because the record that this delists may be in a partition that is read later.
            self._last_number += 1
            old = DishRow(self._last_number, dish_id, 0, 0, "", "", *origin, 0, 0, 0, "", change, b"", None)
        elif not origin.supersedes(old.record_version, bool(old.prediction)):
            return
        elif old.prediction:
            old = old._replace(revision=self._archive(old), change=change)
        self.rows[dish_id] = old._replace(
            received=origin.timestamp,
            log_partition=origin.partition,
            log_offset=origin.offset,
            values_id=DELISTED,
            fingerprint=DELISTED,
            prediction_hash=DELISTED,
            prediction=None,
        )

    def put_correction(self, dish_id: bytes, document: bytes, change: bytes, position: Sequence[int]) -> None:
        """Add a revision for the correction at `position`, even if its prediction changes no value."""
        row = self.rows[dish_id]
        row = row._replace(revision=self._archive(row), change=change, last_correction=str(list(position)))
        self._set_prediction(row, document, *self._summarize(document))

    def put_answer(self, dish_id: bytes, document: bytes, change: bytes) -> None:
        """Store a prediction if it differs. `change` enters the history only if a value changed."""
        row, (record_digest, summary) = self.rows[dish_id], self._summarize(document)
        if summary.values_id != row.values_id:
            row = row._replace(revision=self._archive(row), change=change)
        if summary.compute_fingerprint(record_digest) != row.fingerprint:
            self._set_prediction(row, document, record_digest, summary)

    def get_stored_fingerprint(self, dish_id: bytes) -> int:
        row = self._stored.get(dish_id)
        return row.fingerprint if row else DELISTED

    def save(self) -> None:
        edited = [row for dish_id, row in self.rows.items() if row is not self._stored.get(dish_id)]
        if edited:
            replaced = {row.id: self._stored[row.id] for row in edited if row.id in self._stored}
            self._session.save_dishes(sorted(edited), replaced)
        self._save_references()

    def stream_edits(self, edited_ids: Iterable[bytes]) -> None:
        """Save each row as the generator `edited_ids` edits it, so that a server stores it concurrently.

        The generator must yield each of this editor's ids once, after its last edit.
        """
        self._session.save_dishes(map(self.rows.__getitem__, edited_ids), self._stored)
        self._save_references()

    def _save_references(self) -> None:
        self._session.replace_rows(schema.history, (), self._history)
        self._session.save_value_sets(self._value_sets)

    def _set_prediction(
        self, row: DishRow, document: bytes, record_digest: str, summary: AnswerSummary
    ) -> None:
        self.rows[row.id] = row._replace(
            values_id=summary.values_id,
            record_digest=record_digest,
            fingerprint=summary.compute_fingerprint(record_digest),
            prediction_hash=compute_hash(document),
            prediction=self._compressor.compress(document, self._compressor.FLUSH_FRAME),
        )

    def _summarize(self, document: bytes) -> tuple[str, AnswerSummary]:
        record_digest, summary = summarize_prediction(document)
        self._value_sets[summary.values_id] = summary.members
        return record_digest, summary

    def _archive(self, row: DishRow) -> int:
        """Move the revision of `row` to the history, and return the next revision number."""
        self._history.append(row.to_history_row())
        return row.revision + 1


def _has_record_changed(old: DishRow, record: bytes, record_digest: str) -> bool:
    """Case, spacing, order and `updated_at` are not changes."""
    if old.prediction is None or old.record_digest != record_digest:
        return True
    if old.record == record:
        return False
    previous, dish = old.load_dish(), DISH_PARSER.parse(record)
    return (previous.labels, previous.image, previous.options) != (dish.labels, dish.image, dish.options)

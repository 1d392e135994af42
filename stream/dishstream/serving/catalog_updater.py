"""Keeps the catalog current, and keeps each dish's last prediction on the topic equal to the catalog's.

Every method runs in the caller's write transaction. A dish is *pending* while the two may differ.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import compress
from typing import Any

import numpy as np
import orjson

from dishstream import limits
from dishstream.catalog import schema
from dishstream.catalog.editor import Answer, DishEditor
from dishstream.catalog.intake import RecordChunk, decode_chunks, encode_records
from dishstream.catalog.rows import (
    DELISTED,
    AnswerSummary,
    Cause,
    DishRow,
    PendingRow,
    compute_hash,
    encode_change,
    summarize_prediction,
)
from dishstream.catalog.session import Session
from dishstream.events.columns import DishColumns, Dishes
from dishstream.events.corrections import Correction, PhotoConflict, Position
from dishstream.events.digest import compute_record_digests
from dishstream.events.inputs import Dish
from dishstream.events.normalisation.resolution import resolve_dishes
from dishstream.events.serialization.json import DISH_PARSER
from dishstream.events.topics import Batch, Headers, Message, Topic
from dishstream.serving.correction_rules import bind_to_history, withhold_unverified_claims
from dishstream.serving.dish_photos import build_dish_photo
from dishstream.serving.dish_predictor import DishPredictor, find_unordered_rows
from dishstream.serving.review import ReviewCandidate
from dishstream.text.inference.render import LabelColumns
from dishstream.utils.timestamps import get_time_ms

# A text worker may load a version or a correction first, so a differing prediction is not replaced at once.
_MISMATCH_DELAY_MS = 400
# The fingerprint of a prediction that differs from every row.
_UNKNOWN = -1
_MAX_CACHED_SUMMARIES = 20_000


class CatalogUpdater:
    """`publish` must write its messages durably before it returns."""

    def __init__(self, predictor: DishPredictor, publish: Callable[[Topic, Sequence[Message]], None]) -> None:
        self._predictor, self._corrections = predictor, predictor.corrections
        self._publish = publish
        # The trace headers of each pending dish's correction.
        self._trace_headers: dict[bytes, Headers] = {}
        # By each dish's values, as indices into these columns' classes.
        self._summaries: dict[bytes, AnswerSummary] = {}
        self._summary_columns: LabelColumns = ()

    def store_records(self, session: Session, batches: Sequence[Batch]) -> None:
        """Store and answer records of `dishes`. The text worker reports the invalid ones."""
        chunks = decode_chunks(batches, self._predictor.legends.current)
        last_chunks = {key: chunk for chunk in chunks for key in chunk.ids}
        editor = DishEditor(session, last_chunks)
        editor.stream_edits(
            key for chunk in chunks for key in self._apply_chunk(editor, chunk) if last_chunks[key] is chunk
        )
        corrections = self._corrections
        reviewed_ids = [
            dish_id.encode()
            for chunk in chunks
            for dish_id in chunk.dishes.ids
            if dish_id in corrections or corrections.get_photo_conflict(dish_id)
        ]
        self._add_pending(session, {key: editor.rows[key].fingerprint for key in reviewed_ids})
        # A prediction that was read before its record left a pending row.
        if pending := session.get_pending(editor.rows):
            dishes = (dish for chunk in chunks for dish in chunk.dishes.annotated_dishes.values())
            retained_ids = {*reviewed_ids, *(dish.id.encode() for dish in dishes if dish.image)}
            matched_ids = [
                key for key, row in pending.items() if row.published == editor.rows[key].fingerprint
            ]
            session.replace_rows(schema.pending, set(matched_ids) - retained_ids, ())

    def store_photo_results(self, session: Session, batches: Sequence[Batch]) -> None:
        results = {
            record.key: record.value if _load_object(record.value) else None
            for batch in batches
            for record in batch.records
            if record.key and is_valid_id(record.key)
        }
        session.replace_rows(schema.photos, results, [item for item in results.items() if item[1]])
        documents = {key: _load_object(result) for key, result in results.items()}
        changed_ids = [
            key
            for key, item in documents.items()
            if bool(item.get("conflict")) != self._is_conflict_open(key)
        ]
        meat_ids = [key for key, item in documents.items() if item.get("meat")]
        stored = session.get_dish_columns({*changed_ids, *meat_ids}, "fingerprint")
        self._add_pending(
            session, dict.fromkeys(changed_ids, DELISTED) | {key: row[0] for key, row in stored.items()}
        )

    def check_predictions(self, session: Session, batches: Sequence[Batch]) -> None:
        """Mark as pending each dish whose last published prediction is not the catalog's."""
        documents = {record.key: record.value for batch in batches for record in batch.records if record.key}
        stored = session.get_dish_columns(documents, "prediction_hash", "fingerprint")
        pending, due = session.get_pending(documents), get_time_ms() + _MISMATCH_DELAY_MS
        updates = []
        for dish_id, document in documents.items():
            prediction_hash, fingerprint = stored.get(dish_id, (DELISTED, DELISTED))
            if document is None:
                published = DELISTED
            elif compute_hash(document) == prediction_hash:
                published = fingerprint
            else:
                published = _compute_fingerprint(document)
            if published != fingerprint and is_valid_id(dish_id):
                updates.append(PendingRow(dish_id, published, due))
            elif dish_id in pending:
                updates.append(pending[dish_id]._replace(published=published))
        session.replace_rows(schema.pending, [row.id for row in updates if row.id in pending], updates)

    def apply_corrections(
        self, session: Session, headers: Mapping[bytes, Headers], *, is_behind: bool
    ) -> None:
        """Mark as pending the ids in `headers`, whose corrections changed.

        If `is_behind`, the stored records may be stale and `reconcile` is far off. The dishes are then
        answered now, and published without their claims, so that a warning does not wait.
        """
        self._trace_headers |= {key: value for key, value in headers.items() if value}
        editor = DishEditor(session, headers)
        self._add_pending(session, {key: editor.get_stored_fingerprint(key) for key in headers})
        if is_behind:
            dishes = {key: row.load_dish() for key, row in editor.rows.items() if row.prediction}
            self._answer_dishes(editor, dishes, {})
            messages: list[Message] = [
                (key, withhold_unverified_claims(row.load_prediction() or b""), headers[key])
                for key, row in editor.rows.items()
                if row.fingerprint != editor.get_stored_fingerprint(key)
            ]
            self._publish(Topic.PREDICTIONS, messages)

    def apply_legends(self, session: Session, rows: Sequence[DishRow]) -> list[DishRow]:
        """Resolve the codes that a later legend defines in the listed dishes `rows`. Return the rest."""
        legends = self._predictor.legends.current
        source_hashes = {compute_hash(source.encode()) for source in legends}
        dishes = {}
        for row in rows:
            if row.source_hash in source_hashes:
                resolve_dishes([dish := row.load_dish()], legends)
                if dish != row.load_dish():
                    dishes[row.id] = dish
        if dishes:
            editor, columns = DishEditor(session, dishes), DishColumns(list(dishes.values()))
            change = encode_change(get_time_ms(), "record", self._get_version())
            documents = self._predictor.predict_json(columns)
            for key, encoded, document in zip(dishes, encode_records(columns), documents, strict=True):
                editor.replace_record(key, encoded, document, change)
            editor.save()
            self._add_pending(session, {key: editor.get_stored_fingerprint(key) for key in dishes})
        return [row for row in rows if row.id not in dishes]

    def mark_outdated(self, session: Session, rows: Sequence[DishRow]) -> None:
        """Mark as pending the listed dishes `rows` whose answers differ from the serving model's."""
        predictions = self._predict_dishes([row.load_dish() for row in rows])
        outdated = {
            row.id: row.fingerprint
            for row, (_, digest, summary) in zip(rows, predictions, strict=True)
            if summary.compute_fingerprint(digest) != row.fingerprint
        }
        self._add_pending(session, outdated)

    def reconcile(
        self, session: Session, pending: Sequence[PendingRow], is_settled: Callable[[Position], bool]
    ) -> None:
        """Answer the `pending` dishes, and publish those that differ from the topic.

        The catalog must hold every record that was published before a position for which `is_settled`.
        """
        editor = DishEditor(session, [row.id for row in pending])
        dishes = {key: row.load_dish() for key, row in editor.rows.items() if row.prediction}
        bound = [
            item for key in dishes for item in self._bind_corrections(session, editor.rows[key], is_settled)
        ]
        conflicts, questions = self._find_conflict_changes(session, dishes)
        entries: list[Correction | PhotoConflict] = [*bound, *conflicts]
        self._publish(Topic.CORRECTIONS, [entry.to_journal_message() for entry in entries])
        for entry in entries:
            self._corrections.add_entry(entry, is_journaled=True)
        changes = {item.id.encode(): self._describe_correction(item) for item in bound}
        photo_change = encode_change(get_time_ms(), "photo", self._get_version())
        self._answer_dishes(editor, dishes, {item.id.encode(): photo_change for item in conflicts} | changes)
        messages: list[Message] = []
        for dish_id, published, _ in pending:
            headers = self._trace_headers.pop(dish_id, ())
            if row := editor.rows.get(dish_id):
                if row.fingerprint != published:
                    messages.append((dish_id, row.load_prediction(), headers))
            elif document := self._answer_unknown_dish(session, dish_id.decode(), published):
                messages.append((dish_id, document, headers))
        session.replace_rows(schema.pending, [row.id for row in pending], ())
        # Before the commit, so that a crash repeats these predictions instead of losing them.
        self._publish(Topic.PREDICTIONS, messages)
        self._publish(Topic.REVIEW, [*self._build_questions(messages, dishes), *questions])

    def _apply_chunk(self, editor: DishEditor, chunk: RecordChunk) -> Iterable[bytes]:
        """Answer and apply the records of `chunk`, and return its distinct ids."""
        answers = zip(encode_records(chunk.dishes), self._predict_dishes(chunk.dishes), strict=True)
        version = self._get_version()
        for key, origin, is_listed in zip(chunk.ids, chunk.origins, chunk.is_listed, strict=True):
            if is_listed:
                editor.put_record(key, origin, *next(answers), version)
            else:
                editor.delist(key, origin, version)
        return dict.fromkeys(chunk.ids)

    def _build_questions(self, predictions: Sequence[Message], dishes: Mapping[bytes, Dish]) -> list[Message]:
        """A claim can lapse without a new record, and then no text worker raises its question."""
        return [
            ReviewCandidate(1, "changed", dish, document, headers).to_message()
            for key, document, headers in predictions
            if document
            and (dish := dishes.get(key or b""))
            and self._corrections.resolve_dish(dish).needs_review
        ]

    def _predict_dishes(self, dishes: Dishes) -> Iterable[Answer]:
        """Parsing a prediction costs more than making it, so dishes with equal values share one summary."""
        if not dishes:
            return ()
        batch, version = self._predictor.predict_batch(dishes)
        documents = self._predictor.render_predictions(batch, version)
        values = np.where(
            batch.withheld_reasons == 0, 2 * batch.best + batch.is_corrected, -1 - batch.is_corrected
        )
        keys: list[bytes | None] = list(map(np.ndarray.tobytes, values))
        for row, dish in batch.dishes.annotated_dishes.items():
            if dish.options or (dish.image and self._corrections.get_photo_conflict(dish.id)):
                keys[row] = None
        for row in find_unordered_rows(batch.dishes):
            keys[row] = None
        if batch.columns != self._summary_columns or len(self._summaries) > _MAX_CACHED_SUMMARIES:
            self._summary_columns, self._summaries = batch.columns, {}
        cache = self._summaries
        summaries = [
            summarize_prediction(document)[1]
            if key is None
            else cache.get(key) or cache.setdefault(key, summarize_prediction(document)[1])
            for key, document in zip(keys, documents, strict=True)
        ]
        return zip(documents, compute_record_digests(batch.dishes), summaries, strict=True)

    def _answer_dishes(
        self, editor: DishEditor, dishes: Mapping[bytes, Dish], changes: Mapping[bytes, bytes]
    ) -> None:
        """Store new answers. Each new correction is a revision; other changes default to the model's."""
        documents = self._predictor.predict_json(list(dishes.values()))
        model_change = encode_change(get_time_ms(), "model", self._get_version())
        for (dish_id, dish), document in zip(dishes.items(), documents, strict=True):
            last_position = tuple(orjson.loads(editor.rows[dish_id].last_correction or "[]"))
            for correction in self._corrections.get_corrections(dish.id):
                if correction.position > last_position:
                    editor.put_correction(
                        dish_id, document, self._describe_correction(correction), correction.position
                    )
            editor.put_answer(dish_id, document, changes.get(dish_id, model_change))
        editor.save()

    def _answer_unknown_dish(self, session: Session, dish_id: str, published: int) -> bytes | None:
        """Answer the record in a correction of an id that has no row, unless the catalog is newer than it."""
        corrections = self._corrections.get_corrections(dish_id)
        dish = next((item.dish for item in reversed(corrections) if item.dish), None)
        if dish is None or corrections[-1].position.timestamp < session.get_state("created_at"):
            return None
        [document] = self._predictor.predict_json([dish])
        return None if _compute_fingerprint(document) == published else document

    def _bind_corrections(
        self, session: Session, row: DishRow, is_settled: Callable[[Position], bool]
    ) -> list[Correction]:
        unbound = [
            item
            for item in self._corrections.get_corrections(row.id.decode())
            if not item.is_bound and item.assigned_labels and is_settled(item.position)
        ]
        if not unbound:
            return []
        revisions = ((orjson.loads(item.change), item.record) for item in session.list_revisions(row))
        records = [
            (change["at"], DISH_PARSER.parse(record) if change["cause"] == "record" else None)
            for change, record in revisions
            if change["cause"] in ("record", "delisting")
        ]
        evidence = self._predictor.terms.get_evidence()
        return [
            evidence.add_overruled_labels(bound)
            for item in unbound
            if (bound := bind_to_history(item, records))
        ]

    def _find_conflict_changes(
        self, session: Session, dishes: Mapping[bytes, Dish]
    ) -> tuple[list[PhotoConflict], list[Message]]:
        """Return the conflicts that open or close, and a question for each that no vision worker reported.

        A result's `conflict` reflects the dish's answer when its photo was published, so `meat` is compared
        with the current answer too.
        """
        stored = session.get_photos([key for key, dish in dishes.items() if dish.image])
        results = {key: _load_object(result) for key, result in stored.items()}
        reported_ids = {key for key, result in results.items() if result.get("conflict")}
        unreported_ids = [key for key in results if results[key].get("meat") and key not in reported_ids]
        if unreported_ids:
            predictions, _ = self._predictor.predict_batch([dishes[key] for key in unreported_ids])
            unreported_ids = list(compress(unreported_ids, predictions.is_meat_free))
        open_ids = reported_ids.union(unreported_ids)
        conflicts = [
            PhotoConflict(id=dish.id, is_open=key in open_ids, timestamp=get_time_ms())
            for key, dish in dishes.items()
            if (key in open_ids) != self._is_conflict_open(key)
        ]
        questions = [
            ReviewCandidate(
                1,
                "conflict",
                build_dish_photo(dishes[key]),
                orjson.dumps(results[key] | {"conflict": True}),
                (),
            ).to_message()
            for key in unreported_ids
            if not self._is_conflict_open(key)
        ]
        return conflicts, questions

    def _is_conflict_open(self, dish_id: bytes) -> bool:
        return self._corrections.get_photo_conflict(dish_id.decode()) is not None

    def _describe_correction(self, correction: Correction) -> bytes:
        cause: Cause = "correction" if correction.assigned_labels else "withdrawal"
        attribution = correction.model_dump(include={"reviewer", "reason", "labels"})
        return encode_change(correction.position.timestamp, cause, self._get_version(), **attribution)

    def _add_pending(self, session: Session, published_by_id: Mapping[bytes, int]) -> None:
        """A dish that is already pending keeps its `published` fingerprint."""
        if published_by_id:
            existing, now = session.get_pending(published_by_id), get_time_ms()
            published = {**published_by_id, **{key: row.published for key, row in existing.items()}}
            session.replace_rows(
                schema.pending, existing, [PendingRow(*item, now) for item in published.items()]
            )

    def _get_version(self) -> int:
        return self._predictor.served.manifest.version


def is_valid_id(key: bytes | None) -> bool:
    try:
        return 0 < len((key or b"").decode()) <= limits.MAX_ID_CHARS
    except UnicodeDecodeError:
        return False


def _load_object(document: bytes | None) -> dict[str, Any]:
    try:
        value = orjson.loads(document or b"{}")
    except orjson.JSONDecodeError:
        return {}
    return value if isinstance(value, dict) else {}


def _compute_fingerprint(document: bytes) -> int:
    try:
        record_digest, summary = summarize_prediction(document)
        return summary.compute_fingerprint(record_digest)
    except ValueError, LookupError, TypeError, AttributeError:
        return _UNKNOWN

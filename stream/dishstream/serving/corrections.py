"""An in-memory index of the `corrections` topic. Its state is independent of the read order."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from typing import TYPE_CHECKING, NoReturn

from dishstream.errors import RecordRejectedError
from dishstream.events.columns import DishColumns
from dishstream.events.corrections import (
    DIET_LABELS,
    Correction,
    PhotoConflict,
    Position,
    is_journal_record,
    parse_correction_record,
)
from dishstream.events.inputs import Dish
from dishstream.events.labels import Labels
from dishstream.events.normalisation.legends import Legends
from dishstream.events.topics import Batch, Offsets, Topic
from dishstream.log.base import Log, read_all
from dishstream.serving.correction_rules import Resolution, resolve_corrections
from dishstream.utils.retry import ShutdownRequestedError, retry_until_available

if TYPE_CHECKING:
    from dishstream.serving.term_evidence import TermEvidence

type ParsedEntry = Correction | PhotoConflict | RecordRejectedError


class CorrectionIndex:
    def __init__(
        self,
        log: Log,
        get_legends: Callable[[], Legends] = dict,
        get_evidence: Callable[[], TermEvidence] | None = None,
    ) -> None:
        """Without `get_evidence`, no claim lapses because of a term's definition."""
        # Incremented after each applied batch, so that callers can detect an update.
        self.revision = 0
        self._log, self._get_legends, self._get_evidence = log, get_legends, get_evidence
        # Each tuple is sorted by position, and is replaced on a change, so readers need no lock.
        self._by_id: dict[str, tuple[Correction, ...]] = {}
        self._photo_conflicts: dict[str, PhotoConflict] = {}
        self._journaled: set[tuple[str, Position]] = set()
        self._offsets: Offsets = {}
        self._lock = threading.Lock()

    def __contains__(self, dish_id: str) -> bool:
        return dish_id in self._by_id

    def get_corrections(self, dish_id: str) -> Sequence[Correction]:
        return self._by_id.get(dish_id, ())

    def iter_corrections(self) -> Iterator[Correction]:
        return (correction for corrections in list(self._by_id.values()) for correction in corrections)

    def get_photo_conflict(self, dish_id: str) -> PhotoConflict | None:
        conflict = self._photo_conflicts.get(dish_id)
        return conflict if conflict and conflict.is_open else None

    def list_photo_conflicts(self) -> list[PhotoConflict]:
        return [conflict for conflict in list(self._photo_conflicts.values()) if conflict.is_open]

    def is_journaled(self, correction: Correction) -> bool:
        return (correction.id, correction.position) in self._journaled

    def resolve_dish(self, dish: Dish) -> Resolution:
        return resolve_corrections(self.get_corrections(dish.id), dish, self._find_new_violations)

    def find_corrected_rows(self, dishes: DishColumns) -> list[int]:
        by_id = self._by_id
        return [row for row, dish_id in enumerate(dishes.ids) if dish_id in by_id] if by_id else []

    def get_labels_by_row(self, dishes: DishColumns) -> dict[int, Labels]:
        """Return the labels in force by row index. Rows without any are omitted."""
        rows = self.find_corrected_rows(dishes)
        return {row: labels for row in rows if (labels := self.resolve_dish(dishes[row]).labels)}

    def is_photo_reviewed(self, dish: Dish, since: int) -> bool:
        """Whether a reviewer set a diet label with `dish.image`, or with no known photo after `since`."""
        resolution = self.resolve_dish(dish)
        corrections = (resolution.active[label] for label in DIET_LABELS & resolution.reviewed_labels.keys())
        return any(
            item.record["image"] == dish.image if "image" in item.record else item.position.timestamp >= since
            for item in corrections
        )

    def has_unsettled_photo_conflict(self, dish: Dish) -> bool:
        conflict = self.get_photo_conflict(dish.id) if dish.image else None
        return conflict is not None and not self.is_photo_reviewed(dish, conflict.timestamp)

    def apply_batch(self, batch: Batch) -> list[ParsedEntry]:
        """Apply `batch` and return its parsed records. Idempotent, because several threads apply each."""
        legends = self._get_legends()
        entries = [parse_correction_record(record, batch.partition, legends) for record in batch.records]
        for record, entry in zip(batch.records, entries, strict=True):
            if not isinstance(entry, RecordRejectedError):
                self.add_entry(entry, is_journal_record(record))
        self.revision += 1
        return entries

    def add_entry(self, entry: Correction | PhotoConflict, is_journaled: bool) -> None:
        with self._lock:
            if isinstance(entry, PhotoConflict):
                if entry.timestamp >= self._photo_conflicts.get(entry.id, entry).timestamp:
                    self._photo_conflicts[entry.id] = entry
                return
            if is_journaled:
                self._journaled.add((entry.id, entry.position))
            by_position = {correction.position: correction for correction in self.get_corrections(entry.id)}
            known = by_position.get(entry.position)
            # A journal entry outranks its original, whose parse depends on the legends of the moment.
            if known is None or (is_journaled and entry.is_bound >= known.is_bound):
                by_position[entry.position] = entry
                self._by_id[entry.id] = tuple(by_position[position] for position in sorted(by_position))

    def catch_up(self) -> None:
        """Apply every record up to the current end of the topic."""
        for batch in read_all(self._log, Topic.CORRECTIONS, dict(self._offsets)):
            self._consume_batch(batch)

    def load_ids(self, dish_ids: Sequence[str]) -> None:
        """Apply only the records of `dish_ids`. Every key of the topic ends with its dish's id."""
        for batch in self._log.find_corrections([dish_id.encode() for dish_id in dish_ids]):
            self.apply_batch(batch)

    def follow_topic(self, stop: threading.Event) -> None:
        """Apply new records until `stop` is set, reopening the reader after an outage."""
        with suppress(ShutdownRequestedError):
            retry_until_available(lambda: self._poll_topic(stop), stop, "the corrections topic", delays=(1,))

    def _find_new_violations(self, correction: Correction, dish: Dish, digest: str) -> set[str]:
        return (
            self._get_evidence().find_new_violations(correction, dish, digest)
            if self._get_evidence
            else set()
        )

    def _poll_topic(self, stop: threading.Event) -> NoReturn:
        with closing(self._log.open_reader(Topic.CORRECTIONS, dict(self._offsets))) as reader:
            while not stop.is_set():
                for batch in reader.poll(1_000, 0.2):
                    self._consume_batch(batch)
        raise ShutdownRequestedError

    def _consume_batch(self, batch: Batch) -> None:
        self.apply_batch(batch)
        self._offsets[batch.partition] = batch.records[-1].offset + 1

"""The text worker's handling of `corrections`: journal entries, examples, dead letters and predictions."""

import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from dishstream.errors import RecordRejectedError, ServiceUnavailableError
from dishstream.events.corrections import Correction, is_journal_record
from dishstream.events.examples import DishExample
from dishstream.events.inputs import Dish
from dishstream.events.serialization.cloudevents import extract_trace_headers
from dishstream.events.serialization.json import build_dead_letter
from dishstream.events.topics import Batch, Headers, Message, Record, Role, Topic
from dishstream.log.base import Log
from dishstream.serving.correction_rules import find_contradicted_claims, withhold_unverified_claims
from dishstream.serving.current_records import SearchResult, search_current_records
from dishstream.serving.dish_predictor import DishPredictor

type MessagesByTopic = dict[Topic, list[Message]]
type _TracedCorrections = list[tuple[Correction, Headers]]
# How long a warning waits for a running catalog worker, whose database may be down.
_CATALOG_TIMEOUT_SECONDS = 5


class CorrectionHandler:
    def __init__(self, predictor: DishPredictor, log: Log) -> None:
        self._predictor, self._index, self._log = predictor, predictor.corrections, log
        self.has_checked_journal = False
        # The warnings and withdrawals that a catalog worker should answer, by deadline.
        self._delegated: deque[tuple[float, _TracedCorrections]] = deque()

    def journal_committed_corrections(self, outgoing: MessagesByTopic) -> None:
        """Copy the corrections that 0.2.0 processed, before a later record of their key compacts them."""
        if missing := [item for item in self._index.iter_corrections() if not self._index.is_journaled(item)]:
            try:
                committed = self._log.get_committed_offsets(Role.TEXT, Topic.CORRECTIONS)
            except ServiceUnavailableError:
                return
            outgoing[Topic.CORRECTIONS] += [
                self._build_journal_message(item)
                for item in missing
                if item.position.offset < committed.get(item.position.partition, 0)
            ]
        self.has_checked_journal = True

    def process_batches(self, batches: Sequence[Batch], outgoing: MessagesByTopic) -> list[str]:
        """Add the outputs of `batches` to `outgoing`, and return the ids that were corrected."""
        new_corrections: _TracedCorrections = []
        for batch in batches:
            for record, entry in zip(batch.records, self._index.apply_batch(batch), strict=True):
                if isinstance(entry, RecordRejectedError):
                    outgoing[Topic.DEAD_LETTERS].append(build_dead_letter(batch, record, entry))
                elif isinstance(entry, Correction):
                    headers, is_original = (
                        extract_trace_headers(record.headers, record.value),
                        not is_journal_record(record),
                    )
                    if is_original or entry.is_example:
                        outgoing[Topic.EXAMPLES] += self._build_examples(entry, batch, record, headers)
                    # A correction that has a journal entry was processed before, and its record may be stale.
                    if is_original and not self._index.is_journaled(entry):
                        outgoing[Topic.CORRECTIONS].append(self._build_journal_message(entry))
                        new_corrections.append((entry, headers))
        if new_corrections and self._is_catalog_running():
            urgent = [item for item in new_corrections if item[0].may_remove_claim]
            self._delegated.append((time.monotonic() + _CATALOG_TIMEOUT_SECONDS, urgent))
        else:
            outgoing[Topic.PREDICTIONS] += self._predict_corrected_dishes(new_corrections)
        return [correction.id for correction, _ in new_corrections]

    def answer_overdue_corrections(self, outgoing: MessagesByTopic) -> None:
        """Answer the delegated corrections that the catalog worker has not consumed by their deadline."""
        due: _TracedCorrections = []
        while self._delegated and self._delegated[0][0] <= time.monotonic():
            due += self._delegated.popleft()[1]
        if due:
            with suppress(ServiceUnavailableError):
                committed = self._log.get_committed_offsets(Role.CATALOG, Topic.CORRECTIONS)
                due = [
                    (item, headers)
                    for item, headers in due
                    if item.position.offset >= committed.get(item.position.partition, 0)
                ]
            outgoing[Topic.PREDICTIONS] += self._predict_corrected_dishes(due)

    def _is_catalog_running(self) -> bool:
        with suppress(ServiceUnavailableError):
            return self._log.is_running(Role.CATALOG)
        return False

    def _build_journal_message(self, correction: Correction) -> Message:
        return self._predictor.terms.get_evidence().add_overruled_labels(correction).to_journal_message()

    def _build_examples(
        self, correction: Correction, batch: Batch, record: Record, headers: Headers
    ) -> list[Message]:
        """The example repeats the earlier labels for its record, because it replaces their example."""
        dish, labels = correction.dish, correction.assigned_labels
        if dish is None or not labels:
            return []
        earlier = self._index.resolve_dish(dish).reviewed_labels
        contradicted = find_contradicted_claims(earlier, labels)
        example = DishExample(
            origin=f"{batch.topic}/{batch.partition}",
            offset=record.offset,
            received=record.timestamp,
            dish=replace(
                dish, labels={name: earlier[name] for name in earlier if name not in contradicted} | labels
            ),
            corrected=True,
        )
        return [(dish.id.encode(), example.to_json(), headers)]

    def _predict_corrected_dishes(self, corrections: _TracedCorrections) -> list[Message]:
        """Answer the current record of each corrected dish, as far as `dishes` shows it."""
        if not corrections:
            return []
        headers_by_id = {correction.id: headers for correction, headers in corrections}
        search = SearchResult({}, is_complete=False)
        with suppress(ServiceUnavailableError):
            search = search_current_records(self._log, headers_by_id, self._predictor.legends.current)
        # If the record is unverified, only the removal of a claim justifies replacing the last prediction.
        fallback_ids = {item.id for item, _ in corrections if search.is_complete or item.may_remove_claim}
        records = {dish_id: self._get_reviewed_record(dish_id) for dish_id in fallback_ids} | search.records
        dishes = [dish for dish_id in headers_by_id if (dish := records.get(dish_id))]
        return [
            (
                dish.id.encode(),
                document
                if search.is_complete or dish.id in search.records
                else withhold_unverified_claims(document),
                headers_by_id[dish.id],
            )
            for dish, document in zip(dishes, self._predictor.predict_json(dishes), strict=True)
        ]

    def _get_reviewed_record(self, dish_id: str) -> Dish | None:
        return next((item.dish for item in reversed(self._index.get_corrections(dish_id)) if item.dish), None)

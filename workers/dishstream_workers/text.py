"""The text worker: consumes dishes, and produces predictions, examples, photo records and reviews."""

import time
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate, chain, groupby
from operator import attrgetter

import numpy as np

from dishstream.drift.text import TextDriftDetector
from dishstream.events.columns import DishColumns
from dishstream.events.examples import DishExample
from dishstream.events.inputs import Photo
from dishstream.events.records import decode_records
from dishstream.events.serialization.json import PHOTO_PARSER, build_dead_letter
from dishstream.events.topics import Batch, Headers, Message, Partition, Topic
from dishstream.log.base import Log, ProcessResult
from dishstream.monitoring.answer_counts import AnswerCounter
from dishstream.monitoring.drift_reports import DriftReporter
from dishstream.monitoring.history import History
from dishstream.monitoring.metrics import Metrics
from dishstream.registry.audits import AuditStore
from dishstream.serving.audits import AuditSampler
from dishstream.serving.dish_predictor import DishPredictor
from dishstream.serving.review import MAX_PENDING_CANDIDATES, ReviewCandidate, ReviewSampler
from dishstream.serving.stale_records import StaleRecordFilter
from dishstream.settings import Settings
from dishstream.text.inference.predictions import PredictionBatch
from dishstream_workers.correction_handler import CorrectionHandler, MessagesByTopic

# Larger batches cost less per dish, but delay corrections, which queue behind a few batches.
_TARGET_BATCH_SECONDS, _MIN_BATCH_SIZE = 0.12, 1_000


class _MergedBatch:
    """The batches of one topic, concatenated into one list of records."""

    def __init__(self, batches: Sequence[Batch]) -> None:
        self.batches = batches
        self.records = list(chain.from_iterable(batch.records for batch in batches))
        self._end_rows = list(accumulate(len(batch.records) for batch in batches))

    def get_source_batch(self, row: int) -> Batch:
        return self.batches[bisect_right(self._end_rows, row)]


class TextWorker:
    def __init__(
        self, settings: Settings, predictor: DishPredictor, log: Log, metrics: Metrics, history: History
    ) -> None:
        self._max_batch_size, self._adaptive_batch_size = settings.batch_size, _MIN_BATCH_SIZE
        self._predictor, self._metrics = predictor, metrics
        self._correction_handler = CorrectionHandler(predictor, log)
        self._stale_filter = StaleRecordFilter(settings, log, predictor.legends)
        # Dishes that wait for `_stale_filter`. No further records are read until they are processed.
        self._held_batches: Sequence[Batch] = []
        self._review_sampler = ReviewSampler(settings.reviews_per_minute)
        self._audit_sampler = AuditSampler(settings.audit_fraction, settings.reviews_per_minute / 2)
        self._history, self._answer_counter = history, AnswerCounter(metrics, history)
        self._drift, self._drift_reporter = TextDriftDetector(), DriftReporter(metrics, history)

    @property
    def ready(self) -> bool:
        return self._predictor.ready and not self._stale_filter.is_loading

    def assign(self, partitions: Sequence[Partition]) -> None:
        self._stale_filter.assign(partitions)
        self._held_batches = []
        self._correction_handler.has_checked_journal = False

    def get_capacity(self) -> int:
        return (
            min(self._max_batch_size, self._adaptive_batch_size)
            if self.ready and not self._held_batches
            else 0
        )

    def process(self, batches: Sequence[Batch]) -> ProcessResult:
        outgoing: MessagesByTopic = defaultdict(list)
        started_at = time.perf_counter()
        held_batches, self._held_batches = self._held_batches, []
        if self.ready and not self._correction_handler.has_checked_journal:
            self._correction_handler.journal_committed_corrections(outgoing)
        # Each model call has a fixed overhead, so all partitions of a topic share one call.
        for topic, topic_batches in groupby(held_batches or batches, key=attrgetter("topic")):
            if topic is Topic.CORRECTIONS:
                for dish_id in self._correction_handler.process_batches(list(topic_batches), outgoing):
                    self._review_sampler.discard_candidate(dish_id)
            else:
                self._process_dishes(_MergedBatch(list(topic_batches)), outgoing)
        self._correction_handler.answer_overdue_corrections(outgoing)
        self._emit_reviews(self._review_sampler.pop_candidates(), outgoing)
        self._emit_audits(outgoing)
        self._answer_counter.report_if_due()
        if self.ready:
            self._metrics.set_serving_version(self._predictor.served.manifest)
        if (record_count := sum(len(batch.records) for batch in batches)) >= _MIN_BATCH_SIZE:
            self._adaptive_batch_size = max(
                _MIN_BATCH_SIZE,
                int(record_count * _TARGET_BATCH_SECONDS / (time.perf_counter() - started_at)),
            )
        held_offsets = {(item.topic, item.partition): item.records[0].offset for item in self._held_batches}
        return ProcessResult(outgoing, held_offsets)

    def close(self) -> None:
        self._stale_filter.close()
        self._predictor.terms.close()

    def _process_dishes(self, merged: _MergedBatch, outgoing: MessagesByTopic) -> None:
        """Predict all dishes in one call, and forward tombstones in their original order among them."""
        dishes, rows, non_dish_rows, trace_headers = decode_records(
            merged.records, legends=self._predictor.legends.current
        )
        if (verdicts := self._stale_filter.check_records(merged.batches, dishes, rows)) is None:
            self._held_batches = merged.batches
            return
        if verdicts.stale_rows:
            current = [index for index, row in enumerate(rows) if row not in verdicts.stale_rows]
            dishes, rows = (
                DishColumns([dishes[index] for index in current]),
                [rows[index] for index in current],
            )
        messages = self._predict_dishes(merged, rows, dishes, trace_headers, outgoing) if rows else []
        rows, messages = verdicts.filter_predictions(rows, messages)
        if non_dish_rows:
            messages_by_row = dict(zip(rows, messages, strict=True))
            for row, error in non_dish_rows.items():
                record = merged.records[row]
                if error:
                    outgoing[Topic.DEAD_LETTERS].append(
                        build_dead_letter(merged.get_source_batch(row), record, error)
                    )
                else:
                    messages_by_row[row] = record.key, None, trace_headers[row]
            messages = [messages_by_row[row] for row in sorted(messages_by_row)]
        outgoing[Topic.PREDICTIONS] += messages

    def _predict_dishes(
        self,
        merged: _MergedBatch,
        rows: list[int],
        dishes: DishColumns,
        trace_headers: list[Headers],
        outgoing: MessagesByTopic,
    ) -> list[Message]:
        """Return one prediction message per dish, and add examples, photos and reviews to `outgoing`.

        `rows` gives the index of each dish in `merged.records` and in `trace_headers`.
        """
        predictions, version = self._predictor.predict_batch(dishes)
        documents = self._predictor.render_predictions(predictions, version)
        keys = list(map(str.encode, dishes.ids))
        headers = trace_headers if len(rows) == len(trace_headers) else [trace_headers[row] for row in rows]
        for index, dish in dishes.annotated_dishes.items():
            record = merged.records[rows[index]]
            if dish.labels:
                batch = merged.get_source_batch(rows[index])
                example = DishExample(
                    origin=f"{batch.topic}/{batch.partition}",
                    offset=record.offset,
                    received=record.timestamp,
                    dish=dish,
                )
                outgoing[Topic.EXAMPLES].append((keys[index], example.to_json(), headers[index]))
            if dish.image:
                photo = Photo(
                    dish.image, dish.id, dish.source, dish=dish, veg=bool(predictions.is_meat_free[index])
                )
                outgoing[Topic.IMAGES].append((keys[index], PHOTO_PARSER.dump(photo), headers[index]))
        self._sample_reviews(dishes, predictions, documents, headers, outgoing)
        self._audit_sampler.add_predictions(predictions, documents, headers)
        self._monitor_predictions(predictions)
        return list(zip(keys, documents, headers, strict=True))

    def _sample_reviews(
        self,
        dishes: DishColumns,
        predictions: PredictionBatch,
        documents: list[bytes],
        headers: list[Headers],
        outgoing: MessagesByTopic,
    ) -> None:
        conflict_rows = np.flatnonzero(predictions.has_conflict).tolist()
        self._emit_reviews(
            [
                ReviewCandidate(1, "conflict", dishes[row], documents[row], headers[row])
                for row in conflict_rows
            ],
            outgoing,
        )
        corrections = self._predictor.corrections
        changed_rows = [
            row
            for row in corrections.find_corrected_rows(dishes)
            if not predictions.has_conflict[row] and corrections.resolve_dish(dishes[row]).needs_review
        ]
        self._emit_reviews(
            [
                ReviewCandidate(1, "changed", dishes[row], documents[row], headers[row])
                for row in changed_rows
            ],
            outgoing,
        )
        is_uncertain = (predictions.is_uncertain | predictions.is_novel) & ~predictions.has_conflict
        is_uncertain[changed_rows] = False
        is_above_threshold = predictions.review_priority > self._review_sampler.priority_threshold
        candidate_rows = np.flatnonzero(is_uncertain & is_above_threshold).tolist()
        # A review of a dish that already has a `type` label would add no training data.
        labels = dishes.labels
        unlabelled_rows = [row for row in candidate_rows if "type" not in labels.get(row, ())]
        ranked_rows = sorted(unlabelled_rows, key=predictions.review_priority.__getitem__, reverse=True)
        self._review_sampler.add_candidates(
            ReviewCandidate(
                float(predictions.review_priority[row]),
                "novel" if predictions.is_novel[row] else "unsure",
                dishes[row],
                documents[row],
                headers[row],
            )
            for row in ranked_rows[:MAX_PENDING_CANDIDATES]
        )

    def _emit_reviews(self, candidates: list[ReviewCandidate], outgoing: MessagesByTopic) -> None:
        for candidate in candidates:
            outgoing[Topic.REVIEW].append(candidate.to_message())
            self._metrics.count_reviews(candidate.reason)

    def _emit_audits(self, outgoing: MessagesByTopic) -> None:
        candidates, samples = self._audit_sampler.pop_audits()
        if candidates:
            self._history.submit_write(lambda store: AuditStore(store).add_samples(samples))
            self._emit_reviews(candidates, outgoing)

    def _monitor_predictions(self, predictions: PredictionBatch) -> None:
        self._metrics.count_predictions("type", int(predictions.is_answered.sum()), len(predictions))
        self._answer_counter.add_predictions(predictions)
        self._predictor.terms.count_unknown_terms(predictions)
        alarms = self._drift.observe(predictions, self._predictor.served.model.predict)
        self._drift_reporter.report_drift(alarms, self._drift.scores)

"""The catalog worker: stores dishes and photo results, and republishes predictions that are out of date.

Its input offsets are stored with its data, so a new or restored database fills from the start of the topics.
"""

import time
from collections.abc import Sequence
from importlib.metadata import version
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

import structlog
from xxhash import xxh3_64_hexdigest

from dishstream.catalog.database import Catalog
from dishstream.catalog.search import DishFilter
from dishstream.catalog.session import Session
from dishstream.errors import RecordRejectedError, ServiceUnavailableError
from dishstream.events.corrections import Position
from dishstream.events.serialization.cloudevents import extract_trace_headers
from dishstream.events.topics import INPUT_TOPICS, Batch, Headers, Message, Offsets, Partition, Role, Topic
from dishstream.log.base import Log, ProcessResult, get_end_offsets, has_reached_offsets
from dishstream.monitoring.metrics import Metrics
from dishstream.serving.catalog_updater import CatalogUpdater, is_valid_id
from dishstream.serving.dish_predictor import DishPredictor
from dishstream.settings import Settings
from dishstream.text.lexicon.files import list_user_paths, read_file
from dishstream.utils.timestamps import get_time_ms

_MAX_BATCH_SIZE, _RECONCILE_BATCH_SIZE = 8_000, 2_000
_RETRY_DELAY_SECONDS = 1
_IDLE_CHECK_SECONDS = 0.25
_REFRESH_STEP_SECONDS = 0.2
_CLAIM_CHECK_STEP_SIZE = 100
_BEHIND_RECORD_COUNT = 5_000
_MAX_CLOCK_SKEW_MS = 60_000
_logger = structlog.get_logger()


class _Watermark(NamedTuple):
    """The end offsets at `time`. Once they are consumed, the catalog is current as of that time."""

    time: int
    corrections: Offsets
    end_offsets: dict[Topic, Offsets]

    def includes_correction(self, position: Position) -> bool:
        # The offset of a restored correction is from another log.
        is_old = position.timestamp < self.time - _MAX_CLOCK_SKEW_MS
        return is_old or position.offset < self.corrections.get(position.partition, 0)


class CatalogWorker:
    """Replicas are safe, but they write in turn, so a second one adds availability and no throughput."""

    def __init__(
        self, settings: Settings, catalog: Catalog, predictor: DishPredictor, log: Log, metrics: Metrics
    ) -> None:
        self._settings, self._catalog, self._predictor = settings, catalog, predictor
        self._log, self._metrics = log, metrics
        self._updater = CatalogUpdater(predictor, self._publish_messages)
        lexicon_paths = list_user_paths(settings.lexicon) if settings.lexicon else []
        lexicon_digests = [xxh3_64_hexdigest(read_file(path)) for path in lexicon_paths]
        self._configuration = [version("dishstream"), settings.precision, settings.only, lexicon_digests]
        self._is_migrated = False
        self._started_at = get_time_ms()
        self._outage: str | None = None
        self._next_attempt_time = self._next_idle_check_time = self._next_refresh_time = 0.0
        self._analyzed_count = 0
        self._checked_terms_revision: str | None = None
        self._unchecked_ids: list[bytes] = []
        self.assign([])

    @property
    def ready(self) -> bool:
        return self._predictor.ready and self._is_migrated and self._outage is None

    def assign(self, partitions: Sequence[Partition]) -> None:
        self._unpositioned = list(partitions)
        self._unstored: list[Batch] = []
        self._watermark: _Watermark | None = None

    def get_capacity(self) -> int:
        is_blocked = not self.ready or self._unpositioned or self._unstored
        return 0 if is_blocked else min(self._settings.batch_size, _MAX_BATCH_SIZE)

    def process(self, batches: Sequence[Batch]) -> ProcessResult:
        self._unstored += batches
        seek_offsets: dict[Partition, int] = {}
        if self._predictor.ready and time.monotonic() >= self._next_attempt_time:
            try:
                if self._unpositioned or not self._is_migrated:
                    seek_offsets = self._load_positions()
                else:
                    self._run_step()
                self._outage = None
            except ServiceUnavailableError as error:
                if str(error) != self._outage:
                    _logger.warning("waiting for the catalog", cause=str(error))
                self._outage, self._next_attempt_time = str(error), time.monotonic() + _RETRY_DELAY_SECONDS
        pending_offsets = {
            (batch.topic, batch.partition): batch.records[0].offset for batch in reversed(self._unstored)
        }
        return ProcessResult(pending_offsets=pending_offsets, seek_offsets=seek_offsets)

    def _load_positions(self) -> dict[Partition, int]:
        if not self._is_migrated:
            self._catalog.migrate()
            self._is_migrated = True
        positions = {}
        with self._catalog.open_transaction() as session:
            if session.get_state("created_at") is None:
                session.set_state("created_at", self._started_at)
            for topic in INPUT_TOPICS[Role.CATALOG]:
                stored = session.get_offsets(topic)
                for partition, retained in self._log.get_offset_ranges(topic).items():
                    offset = stored.get(partition, retained.start)
                    if not retained.start <= offset <= retained.stop:
                        _logger.error("the stored offset is not in the log", topic=str(topic), offset=offset)
                        offset = retained.start
                    stored[partition] = positions[topic, partition] = offset
                session.set_offsets(topic, stored)
        assigned, self._unpositioned, self._unstored = self._unpositioned, [], []
        return {partition: positions[partition] for partition in assigned if partition in positions}

    def _run_step(self) -> None:
        has_input = bool(self._unstored)
        if has_input:
            with self._catalog.open_transaction() as session:
                for topic, batches in groupby(self._unstored, key=attrgetter("topic")):
                    self._store_batches(session, topic, list(batches))
            self._unstored = []
        if has_input or self._watermark or time.monotonic() >= self._next_idle_check_time:
            self._next_idle_check_time = time.monotonic() + _IDLE_CHECK_SECONDS
            self._reconcile_pending(has_input)
        if time.monotonic() >= self._next_refresh_time:
            self._next_refresh_time = time.monotonic() + _REFRESH_STEP_SECONDS
            self._update_name_index()
            self._check_corrected_claims()
            self._refresh_answers()
        self._metrics.set_serving_version(self._predictor.served.manifest)

    def _store_batches(self, session: Session, topic: Topic, batches: list[Batch]) -> None:
        if topic is Topic.DISHES:
            self._updater.store_records(session, batches)
            # The query planner needs statistics sooner than a background task collects them.
            if (dish_count := session.get_last_number()) > 4 * self._analyzed_count + _BEHIND_RECORD_COUNT:
                session.update_statistics()
                self._analyzed_count = dish_count
        elif topic is Topic.PREDICTIONS:
            self._updater.check_predictions(session, batches)
        elif topic is Topic.INGREDIENTS:
            self._updater.store_photo_results(session, batches)
        else:
            headers: dict[bytes, Headers] = {}
            for batch in batches:
                entries = self._predictor.corrections.apply_batch(batch)
                for record, entry in zip(batch.records, entries, strict=True):
                    if not isinstance(entry, RecordRejectedError) and is_valid_id(key := entry.id.encode()):
                        headers[key] = extract_trace_headers(record.headers, record.value) or headers.get(
                            key, ()
                        )
            is_behind = self._compute_lag(session) > _BEHIND_RECORD_COUNT
            self._updater.apply_corrections(session, headers, is_behind=is_behind)
        next_offsets = {batch.partition: batch.records[-1].offset + 1 for batch in batches}
        session.set_offsets(topic, session.get_offsets(topic) | next_offsets)

    def _reconcile_pending(self, has_input: bool) -> None:
        """Publish only once the records and predictions that preceded a dish's due time are consumed."""
        with self._catalog.open_session() as session:
            if self._watermark is None:
                due_time = session.get_earliest_due_time()
                if due_time is None or due_time > get_time_ms():
                    return
                self._watermark = self._create_watermark()
            watermark = self._watermark
            if not self._has_consumed(session, watermark, has_input):
                return
        with self._catalog.open_transaction() as session:
            pending = session.list_due(watermark.time, _RECONCILE_BATCH_SIZE)
            self._updater.reconcile(session, pending, watermark.includes_correction)
        self._watermark, self._next_idle_check_time = None, 0.0

    def _create_watermark(self) -> _Watermark:
        now, corrections = get_time_ms(), get_end_offsets(self._log, Topic.CORRECTIONS)
        end_offsets = {
            topic: {
                index: offsets.stop
                for index, offsets in self._log.get_offset_ranges(topic).items()
                if offsets
            }
            for topic in (Topic.DISHES, Topic.PREDICTIONS)
        }
        return _Watermark(now, corrections, end_offsets)

    def _has_consumed(self, session: Session, watermark: _Watermark, has_input: bool) -> bool:
        # A transactional producer ends a partition with a marker, which only the committed offset passes.
        is_stuck = not has_input and get_time_ms() - watermark.time > 500
        return all(
            has_reached_offsets(session.get_offsets(topic), end_offsets)
            or (
                is_stuck
                and has_reached_offsets(self._log.get_committed_offsets(Role.CATALOG, topic), end_offsets)
            )
            for topic, end_offsets in watermark.end_offsets.items()
        )

    def _compute_lag(self, session: Session) -> int:
        return sum(
            offsets.stop - max(offsets.start, stored.get(partition, 0))
            for topic in (Topic.DISHES, Topic.PREDICTIONS)
            for stored in [session.get_offsets(topic)]
            for partition, offsets in self._log.get_offset_ranges(topic).items()
        )

    def _update_name_index(self) -> None:
        with self._catalog.open_session() as session:
            if not session.open_name_index().needs_update():
                return
        with self._catalog.open_transaction() as session:
            session.open_name_index().update_segments()

    def _check_corrected_claims(self) -> None:
        """Run one step of a pass over the corrected claims, so that a lapse does not wait for a full pass."""
        if (revision := self._predictor.terms.revision) != self._checked_terms_revision:
            corrections = self._predictor.corrections.iter_corrections()
            self._unchecked_ids = list({item.id.encode() for item in corrections if item.has_claim})
            self._checked_terms_revision = revision
        if ids := self._unchecked_ids[-_CLAIM_CHECK_STEP_SIZE:]:
            with self._catalog.open_transaction() as session:
                rows = session.get_dishes(ids).values()
                self._updater.mark_outdated(session, [row for row in rows if row.prediction])
            del self._unchecked_ids[-len(ids) :]

    def _refresh_answers(self) -> None:
        """Run one step of a pass over all dishes, or start a pass if the model or a legend has changed."""
        if self._watermark or not self._settings.refresh_rate:
            return
        model = [self._predictor.get_model_revision(), self._predictor.legends.revision, *self._configuration]
        served_version, now = self._predictor.served.manifest.version, time.time()
        with self._catalog.open_session() as session:
            state = session.get_state("refresh") or {"model": None, "after": None, "version": 0, "next": 0}
        if state["model"] != model and (
            served_version < state["version"] or (state["after"] is None and now >= state["next"])
        ):
            state = {"model": model, "after": 0, "version": served_version, "started": now}
        if state["after"] is None:
            return
        step_size = max(1, int(self._settings.refresh_rate * _REFRESH_STEP_SECONDS))
        with self._catalog.open_transaction() as session:
            # A dish that arrives during the pass is already answered by this model.
            last_number = state.setdefault("last_number", session.get_last_number())
            rows = session.list_dishes(DishFilter(), state["after"], step_size)
            self._updater.mark_outdated(session, self._updater.apply_legends(session, rows))
            state["after"] = rows[-1].number if rows and rows[-1].number < last_number else None
            # A pause as long as the pass, so that a learner that never stops cannot keep this worker busy.
            state["next"] = now + max(self._settings.refresh_seconds, min(now - state["started"], 600))
            state["version"] = served_version
            session.set_state("refresh", state)

    def _publish_messages(self, topic: Topic, messages: Sequence[Message]) -> None:
        if messages:
            self._log.append(topic, messages)
            self._metrics.count_records_out(topic, len(messages))

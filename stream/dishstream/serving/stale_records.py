"""Keeps the answer to a record from replacing that of a record with a later `updated_at`.

The log is the source of truth. A worker indexes its own batches as it processes them, and reads the rest of
`dishes` first, so that the result depends on neither restarts, rebalances nor the producers' partitioners.
"""

import time
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING, NamedTuple

import structlog

from dishstream.catalog.update_times import DatedRecord, UpdateTimeIndex
from dishstream.errors import ServiceUnavailableError
from dishstream.events.columns import DishColumns
from dishstream.events.records import decode_records
from dishstream.events.topics import Batch, Message, Offsets, Partition, Role, Topic
from dishstream.log.base import Log, Reader
from dishstream.registry.legends import LegendRegistry
from dishstream.serving.correction_rules import withhold_unverified_claims
from dishstream.settings import Settings
from dishstream.utils.timestamps import get_time_ms, to_microseconds

if TYPE_CHECKING:
    from dishstream.catalog.database import Catalog

# Reading returns after this long, so that the worker can stop or join a rebalance.
_READ_STEP_SECONDS = 1
_READ_BATCH_SIZE = 10_000
# While no record has `updated_at`, an existing index is advanced at this interval.
_FOLLOW_INTERVAL_SECONDS = 5
# How long after its publication a record waits for another worker to deliver the answer to an older one.
_DELIVERY_TIMEOUT_MS = 5_000
_CATALOG_TIMEOUT_SECONDS, _CATALOG_RETRY_SECONDS = 0.5, 10
_logger = structlog.get_logger()


class RecordVerdicts(NamedTuple):
    """Each field holds rows, which are indices into the concatenated batches."""

    stale_rows: Collection[int] = ()
    """Records that are older than an earlier one. They have no outputs."""
    superseded_rows: Collection[int] = ()
    """Records that are older than a later one of their partition. They have no prediction."""
    unverified_rows: Collection[int] = ()
    """Records that only the unavailable catalog could prove current. They have no claims."""

    def filter_predictions(self, rows: list[int], messages: list[Message]) -> tuple[list[int], list[Message]]:
        """Return `rows` and their predictions `messages`, as far as they may be published."""
        if not any(self):
            return rows, messages
        by_row = {
            row: (
                key,
                withhold_unverified_claims(value or b"") if row in self.unverified_rows else value,
                headers,
            )
            for row, (key, value, headers) in zip(rows, messages, strict=True)
            if row not in self.superseded_rows and row not in self.stale_rows
        }
        return list(by_row), list(by_row.values())


class StaleRecordFilter:
    """Creates its index at the first record with `updated_at`, and does nothing until then."""

    def __init__(self, settings: Settings, log: Log, legends: LegendRegistry) -> None:
        self.is_loading = False
        """Whether a batch is waiting for the index to catch up with the log."""
        self._log, self._legends = log, legends
        self._index, self._catalog = UpdateTimeIndex(settings), _CatalogLookup(settings)
        self._reader: Reader | None = None
        self.outage: str | None = None
        self._next_follow_time = 0.0
        self.assign([])

    def assign(self, partitions: Sequence[Partition]) -> None:
        """The caller will pass every record of `partitions` to `check_records`, in order."""
        self._assigned = {index for topic, index in partitions if topic is Topic.DISHES}
        # The partitions that are indexed up to the caller's position, so that they need not be read.
        self._synchronized: set[int] = set()
        self._consumed_offsets: Offsets = {}
        self.is_loading = False
        self._close_reader()

    def check_records(
        self, batches: Sequence[Batch], dishes: DishColumns, rows: Sequence[int]
    ) -> RecordVerdicts | None:
        """Check `dishes`, which are at `rows` of `batches`. If this returns None, call it again with them."""
        records = _collect_dated_records(batches, dishes, rows)
        next_offsets = {batch.partition: batch.records[-1].offset + 1 for batch in batches}
        if not records:
            self._consumed_offsets |= next_offsets
            if time.monotonic() >= self._next_follow_time:
                self._follow_log()
            return RecordVerdicts()
        try:
            self.is_loading = not self._catch_up()
            if self.is_loading:
                return None
            latest = self._add_consumed_records(list(records.values()), next_offsets)
            self.outage = None
            if self._has_undelivered_predecessor(batches, records.values(), latest):
                return None
            return self._build_verdicts(records, latest)
        except ServiceUnavailableError as error:
            if str(error) != self.outage:
                _logger.warning("waiting for the index of `updated_at`", cause=str(error))
            self.outage, self.is_loading = str(error), True
            self._close_reader()
            return None

    def close(self) -> None:
        self._close_reader()
        self._index.close()
        self._catalog.close()

    def _follow_log(self) -> None:
        """Keep an existing index current, so that a rare record with `updated_at` does not wait for it."""
        try:
            if self._index.exists() and self._catch_up():
                self._add_consumed_records([], {})
        except ServiceUnavailableError:
            self._close_reader()
        self._next_follow_time = time.monotonic() + _FOLLOW_INTERVAL_SECONDS

    def _add_consumed_records(self, records: Sequence[DatedRecord], offsets: Offsets) -> list[DatedRecord]:
        indexed = self._index.get_coverage().offsets
        offsets = self._consumed_offsets | offsets
        return self._index.add_records(
            records, {index: offset for index, offset in offsets.items() if offset > indexed.get(index, 0)}
        )

    def _catch_up(self) -> bool:
        """Index the unsynchronized partitions for one step, and return whether each has reached its end."""
        deadline = time.monotonic() + _READ_STEP_SECONDS
        indexed = self._index.get_coverage().offsets
        ranges = {
            partition: retained
            for partition, retained in self._log.get_offset_ranges(Topic.DISHES).items()
            if partition not in self._synchronized
        }
        if skipped := {
            partition: retained.start
            for partition, retained in ranges.items()
            if not retained.start <= indexed.get(partition, 0) <= retained.stop
        }:
            self._index.add_records([], skipped, gaps=skipped)
            self._close_reader()
            indexed |= skipped
        while any(indexed.get(partition, 0) < retained.stop for partition, retained in ranges.items()):
            if time.monotonic() > deadline:
                return False
            self._reader = self._reader or self._log.open_reader(Topic.DISHES, indexed)
            records: list[DatedRecord] = []
            for batch in self._reader.poll(_READ_BATCH_SIZE, 0.1):
                if batch.partition in ranges and batch.records[-1].offset >= indexed.get(batch.partition, 0):
                    dishes, rows, _, _ = decode_records(batch.records, legends=self._legends.current)
                    records += _collect_dated_records([batch], dishes, rows).values()
            advanced = {
                partition: offset
                for partition, offset in self._reader.offsets.items()
                if partition in ranges and offset > indexed.get(partition, 0)
            }
            self._index.add_records(records, advanced)
            indexed |= advanced
        self._synchronized = self._assigned
        if ranges.keys() <= self._assigned:
            self._close_reader()
        return True

    def _has_undelivered_predecessor(
        self, batches: Sequence[Batch], records: Collection[DatedRecord], latest: Sequence[DatedRecord]
    ) -> bool:
        """Whether another worker may have accepted an older record before one of `records` was published."""
        predecessors = [
            (item.previous_partition, item.previous_offset or 0)
            for record, item in zip(records, latest, strict=True)
            if item.previous_partition is not None
            and item.previous_partition not in self._assigned
            and item[:4] == record[:4]
        ]
        age_ms = get_time_ms() - max(batch.records[-1].timestamp for batch in batches)
        if not predecessors or abs(age_ms) > _DELIVERY_TIMEOUT_MS:
            return False
        committed = self._log.get_committed_offsets(Role.TEXT, Topic.DISHES)
        return any(offset >= committed.get(partition, offset + 1) for partition, offset in predecessors)

    def _build_verdicts(
        self, records: Mapping[int, DatedRecord], latest: Sequence[DatedRecord]
    ) -> RecordVerdicts:
        # The catalog outlives the log's retention, and is part of a backup.
        stored = self._catalog.get_latest_records({record.id for record in records.values()})
        stale_rows, superseded_rows = set[int](), set[int]()
        for (row, record), indexed in zip(records.items(), latest, strict=True):
            newest = stored.get(record.id, indexed) if stored else indexed
            if newest.updated_at <= indexed.updated_at:
                newest = indexed
            if record.updated_at < newest.updated_at:
                is_in_order = record.partition == newest.partition and record.offset < newest.offset
                (superseded_rows if is_in_order else stale_rows).add(row)
        is_unverified = stored is None and self._index.get_coverage().has_gap
        return RecordVerdicts(stale_rows, superseded_rows, records.keys() if is_unverified else ())

    def _close_reader(self) -> None:
        if self._reader:
            self._reader.close()
        self._reader = None


class _CatalogLookup:
    """Queries the catalog in a thread, so that a slow database delays at most one batch per retry."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._catalog: Catalog | None = None
        self._executor = ThreadPoolExecutor(1, "catalog-lookup")
        self._query: Future[dict[str, DatedRecord]] | None = None
        self._retry_time = 0.0

    def get_latest_records(self, ids: Collection[str]) -> dict[str, DatedRecord] | None:
        """Return None if the catalog is slow or down, and no records if the deployment has no catalog."""
        # Imported here, so that a worker whose records have no `updated_at` does not load SQLAlchemy.
        from dishstream.catalog.database import Catalog, CatalogNotFoundError

        if time.monotonic() < self._retry_time or (self._query and not self._query.done()):
            return None
        self._catalog = self._catalog or Catalog(self._settings)
        self._query = self._executor.submit(_select_latest_records, self._catalog, ids)
        try:
            return self._query.result(_CATALOG_TIMEOUT_SECONDS)
        except CatalogNotFoundError:
            return {}
        except ServiceUnavailableError, TimeoutError:
            self._retry_time = time.monotonic() + _CATALOG_RETRY_SECONDS
            return None

    def close(self) -> None:
        self._executor.shutdown(wait=False)
        if self._catalog:
            self._catalog.close()


def _select_latest_records(catalog: Catalog, ids: Collection[str]) -> dict[str, DatedRecord]:
    with catalog.open_session() as session:
        keys = [dish_id.encode() for dish_id in ids]
        rows = session.get_dish_columns(keys, "updated_at", "log_partition", "log_offset")
    return {key.decode(): DatedRecord(key.decode(), *row) for key, row in rows.items() if row[0] is not None}


def _collect_dated_records(
    batches: Sequence[Batch], dishes: DishColumns, rows: Sequence[int]
) -> dict[int, DatedRecord]:
    """Return by row the dishes that have `updated_at`."""
    dated = [
        (rows[index], dish.id, dish.updated_at)
        for index, dish in dishes.annotated_dishes.items()
        if dish.updated_at
    ]
    if not dated:
        return {}
    positions = [(batch.partition, record.offset) for batch in batches for record in batch.records]
    return {
        row: DatedRecord(dish_id, to_microseconds(updated_at), *positions[row])
        for row, dish_id, updated_at in dated
    }

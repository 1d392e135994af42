"""Checks corrections and questions against the catalog's current records.

The catalog is optional here: if it is absent, down or slow, these checks pass.
"""

import time
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from dishstream.catalog.database import Catalog
from dishstream.catalog.rows import DELISTED, DishRow
from dishstream.catalog.session import Session
from dishstream.errors import RecordRejectedError, ServiceUnavailableError
from dishstream.events.corrections import Correction
from dishstream.events.topics import Role, Topic
from dishstream.log.base import Log, has_reached_offsets
from dishstream.serving.correction_rules import find_contradicted_claims
from dishstream.serving.corrections import CorrectionIndex

_QUERY_TIMEOUT_SECONDS = 2
_CATCH_UP_TIMEOUT_SECONDS = 0.4
_POLL_INTERVAL_SECONDS = 0.02


class CurrentRecords(NamedTuple):
    rows: Mapping[bytes, DishRow]
    is_reliable: bool
    """False if no catalog worker is running and the log has newer records."""


class CatalogLookup:
    def __init__(self, catalog: Catalog, log: Log, corrections: CorrectionIndex) -> None:
        self._catalog, self._log, self._corrections = catalog, log, corrections
        self._executor = ThreadPoolExecutor(4, "lookup")

    def load_current_records(self, ids: Collection[str]) -> CurrentRecords:
        """Load the rows of `ids`, after a short wait for the records that were just published."""
        is_current = self._build_progress_check()
        is_reliable = bool(self._query(is_current))
        if not is_reliable and self._log.is_running(Role.CATALOG):
            is_reliable = True
            self._wait_until(is_current)
        keys = [dish_id.encode() for dish_id in ids]
        return CurrentRecords(self._query(lambda session: session.get_dishes(keys)) or {}, is_reliable)

    def wait_until_recorded(self, ids: Collection[str]) -> None:
        """Wait briefly until the catalog's rows reflect the newest corrections of `ids`."""
        expected = {
            dish_id.encode(): str(list(corrections[-1].position))
            for dish_id in ids
            if (corrections := self._corrections.get_corrections(dish_id))
        }

        def is_recorded(session: Session) -> bool:
            rows = session.get_dish_columns(expected, "last_correction", "values_id")
            return all(row[0] == expected[key] or row[1] == DELISTED for key, row in rows.items())

        if self._query(is_recorded) is False and self._log.is_running(Role.CATALOG):
            self._wait_until(is_recorded)

    def find_outdated_ids(self, questions: Mapping[str, tuple[str, int]]) -> list[str]:
        """Return the ids that have changed or are delisted. `questions` holds a digest and a time by id."""
        is_current = self._build_progress_check()

        def find_ids(session: Session) -> list[str]:
            has_all_records = is_current(session)
            keys = [dish_id.encode() for dish_id in questions]
            rows = session.get_dish_columns(keys, "record_digest", "values_id", "received")
            return [
                key.decode()
                for key, (digest, values_id, received) in rows.items()
                for asked_digest, asked_at in [questions[key.decode()]]
                if (digest != asked_digest or values_id == DELISTED)
                and (has_all_records or received > asked_at)
            ]

        return self._query(find_ids) or []

    def _build_progress_check(self) -> Callable[[Session], bool]:
        """Return a check that the catalog has every record that `dishes` has now."""
        ranges = self._log.get_offset_ranges(Topic.DISHES)
        end_offsets = {partition: offsets.stop for partition, offsets in ranges.items() if offsets}
        return lambda session: has_reached_offsets(session.get_offsets(Topic.DISHES), end_offsets)

    def _wait_until(self, condition: Callable[[Session], bool]) -> None:
        deadline = time.monotonic() + _CATCH_UP_TIMEOUT_SECONDS
        while time.monotonic() < deadline and self._query(condition) is False:
            time.sleep(_POLL_INTERVAL_SECONDS)

    def _query[Result](self, query: Callable[[Session], Result]) -> Result | None:
        def run_query() -> Result:
            with self._catalog.open_session() as session:
                return query(session)

        future = self._executor.submit(run_query)
        try:
            return future.result(_QUERY_TIMEOUT_SECONDS)
        except ServiceUnavailableError, TimeoutError:
            future.cancel()
            return None


def bind_to_current_record(correction: Correction, records: CurrentRecords) -> Correction:
    """Return `correction`, bound if its record is known. Raises `RecordRejectedError` if it cannot apply."""
    labels = correction.assigned_labels
    if contradicted := find_contradicted_claims(labels, labels):
        detail = f"label {contradicted[0]!r} contradicts another label of this correction; change one of them"
        raise RecordRejectedError("contradictory_labels", detail)
    if not labels:
        return correction
    row = records.rows.get(correction.id.encode())
    if row and row.prediction and correction.is_consistent_with(dish := row.load_dish()):
        return correction.bind(dish)
    if correction.dish and not (row and records.is_reliable):
        return correction
    if row is None:
        detail = "the catalog has no dish with this id, or is unavailable; send the dish's complete record"
        raise RecordRejectedError("not_found", detail)
    if row.prediction is None:
        raise RecordRejectedError("delisted", "the dish is delisted")
    raise RecordRejectedError("stale_record", "the dish has changed; load its current record and review that")

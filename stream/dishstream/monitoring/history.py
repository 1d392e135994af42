"""Bounded time series for the console. Writes are best-effort: an outage drops points and never blocks."""

import queue
import secrets
import threading
import time
from collections.abc import Callable
from contextlib import suppress

import structlog
from pydantic import BaseModel, Field

from dishstream.drift.signals import Alarm, DriftScores
from dishstream.errors import DishstreamError
from dishstream.events.topics import Role
from dishstream.registry.base import Store
from dishstream.registry.versions import Loss

MAX_POINTS = 500
MAX_ALARMS = 200
_POINTS_TABLE, _ALARMS_TABLE, _REFUSALS_TABLE = "history-points", "history-alarms", "history-refusals"
_MAX_PENDING_WRITES = 256
_CLOSE_TIMEOUT_SECONDS = 2.0
_logger = structlog.get_logger()


class Point(BaseModel):
    """The learner's metrics at one version."""

    time: float = Field(default_factory=time.time, description="Unix time, in seconds.")
    version: int
    accuracy: dict[str, float] = Field(default={}, description="Prequential accuracy, by label.")
    source_accuracy: dict[str, float] = Field(default={}, description="Prequential accuracy, by source.")
    anchor_accuracy: dict[str, float] = Field(default={}, description="The candidate's accuracy, by part.")
    forgetting: dict[str, float] = Field(default={}, description="The maximum over groups, by part.")
    most_forgotten: dict[str, str] = Field(default={}, description="The group with that maximum, by part.")
    refused: list[str] = Field(default=[], description="The parts that the gate refused.")
    forgotten: dict[str, list[Loss]] = Field(default={}, description="The largest losses, by part.")
    serving_version: int | None = None
    serving_accuracy: dict[str, float] = Field(
        default={}, description="The anchor accuracy with which each serving part passed the gate."
    )


class Refusal(BaseModel):
    """The start of a period in which the gate refused a part, or a quarantine."""

    time: float = Field(default_factory=time.time, description="Unix time, in seconds.")
    version: int = Field(description="The offset in `examples`. For a quarantine, no version was published.")
    part: str
    reason: str
    quarantines: list[int] = []


class DriftPoint(BaseModel):
    """One worker's drift scores. A score of 1 raises an alarm."""

    time: float = Field(default_factory=time.time, description="Unix time, in seconds.")
    scores: DriftScores


# Given all keys of a table in chronological order, returns those to delete.
type _Pruner = Callable[[list[str]], list[str]]
type _Write = Callable[[Store], None]


class History:
    """Each entry has a unique key, so several processes may write. Reads return the oldest entry first."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._pending_writes: queue.Queue[_Write | None] = queue.Queue(_MAX_PENDING_WRITES)
        self._writer_thread = threading.Thread(target=self._run_writer, name="history", daemon=True)
        self._writer_thread.start()

    def add_point(self, point: Point) -> None:
        self._enqueue_entry(_POINTS_TABLE, point, _select_points_to_prune)

    def add_drift_point(self, role: Role, point: DriftPoint) -> None:
        self._enqueue_entry(_get_drift_table(role), point, _select_points_to_prune)

    def add_alarm(self, alarm: Alarm) -> None:
        self._enqueue_entry(_ALARMS_TABLE, alarm, lambda keys: keys[:-MAX_ALARMS])

    def add_refusal(self, refusal: Refusal) -> None:
        self._enqueue_entry(_REFUSALS_TABLE, refusal, lambda keys: keys[:-MAX_ALARMS])

    def read_refusals(self) -> list[Refusal]:
        return self._read_entries(Refusal, _REFUSALS_TABLE)

    def read_points(self) -> list[Point]:
        return self._read_entries(Point, _POINTS_TABLE)

    def read_drift_points(self) -> list[DriftPoint]:
        return self._read_entries(DriftPoint, *map(_get_drift_table, Role))

    def read_alarms(self) -> list[Alarm]:
        return self._read_entries(Alarm, _ALARMS_TABLE)

    def submit_write(self, write: _Write) -> None:
        """Call `write` on the writer thread, unless too many writes are pending."""
        with suppress(queue.Full):
            self._pending_writes.put_nowait(write)

    def close(self) -> None:
        """Flush pending writes, with a timeout. Call this before closing the store."""
        with suppress(queue.Full):
            self._pending_writes.put(None, timeout=_CLOSE_TIMEOUT_SECONDS)
            self._writer_thread.join(_CLOSE_TIMEOUT_SECONDS)

    def _read_entries[Entry: (Point, DriftPoint, Alarm, Refusal)](
        self, model: type[Entry], *tables: str
    ) -> list[Entry]:
        documents = (document for table in tables for document in self._store.items(table).values())
        return sorted(map(model.model_validate_json, documents), key=lambda entry: entry.time)

    def _enqueue_entry(self, table: str, entry: Point | DriftPoint | Alarm | Refusal, prune: _Pruner) -> None:
        key = f"{entry.time:017.6f} {secrets.token_hex(4)}"
        document = entry.model_dump_json().encode()

        def write_entry(store: Store) -> None:
            pruned_keys = prune(sorted([*store.keys(table), key]))
            store.write({(table, key): document, **{(table, pruned_key): None for pruned_key in pruned_keys}})

        self.submit_write(write_entry)

    def _run_writer(self) -> None:
        is_failing = False
        for write in iter(self._pending_writes.get, None):
            try:
                write(self._store)
                is_failing = False
            except DishstreamError as error:
                if not is_failing:
                    _logger.warning("history write failed; dropping entries", cause=str(error))
                is_failing = True


def _get_drift_table(role: Role) -> str:
    return f"history-drift-{role}"


def _select_points_to_prune(keys: list[str]) -> list[str]:
    """Select the points with the smallest ratio of gap to age, so that older data is downsampled more."""
    timestamps = [float(key.partition(" ")[0]) for key in keys]

    def compute_relative_gap(index: int) -> float:
        return (timestamps[index + 1] - timestamps[index - 1]) / (timestamps[-1] - timestamps[index] + 1)

    interior_indices = sorted(range(1, len(keys) - 1), key=compute_relative_gap)
    return [keys[index] for index in interior_indices[: max(0, len(keys) - MAX_POINTS)]]

"""Detection of shifts in per-record features, per source and globally, with attribution to a source."""

from collections import Counter, deque
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dishstream import limits
from dishstream.drift import cusum
from dishstream.drift.cusum import BLOCK_SIZE, GLOBAL_TRACK, THRESHOLD, Floats
from dishstream.drift.signals import Alarm, DriftScores, Signal
from dishstream.events.columns import SourceColumn

MAX_FEATURES = 64
_HISTORY_SIZE = 4_096
_OVERFLOW_TRACK = 1
# Explaining a shift takes milliseconds, so it is rate-limited: a burst of _MAX_BURST, then one per
# _RECORDS_PER_SHIFT records.
_MAX_BURST, _RECORDS_PER_SHIFT = 10, 2_000
_MAX_REPORTED_TERMS = 8


class Feature(NamedTuple):
    signal: Signal
    description: str
    min_shift: float
    """Smaller changes of the mean are never reported, whatever their significance."""
    increase_only: bool = False
    by_source: bool = True
    label: str = ""


@dataclass(frozen=True)
class Shift[Item]:
    column: int
    feature: Feature
    source: str
    before: float
    after: float
    reference_items: list[Item]
    """Records from the baseline distribution. Empty if the source has no earlier record in the history."""
    recent_items: list[Item]

    def build_alarm(self, change: str, noun: str, terms: list[str]) -> Alarm:
        location = f"In source {self.source!r}" if self.source else "In the stream"
        terms_clause = f" New {noun}: {', '.join(terms)}." if terms else ""
        return Alarm(
            signal=self.feature.signal,
            summary=f"{location}, {change}.{terms_clause}",
            source=self.source,
            label=self.feature.label,
            words=terms,
        )


class ShiftDetector[Item]:
    """CUSUM detector over up to MAX_FEATURES features. Each record has an `Item` that describes it."""

    def __init__(self, features: Sequence[Feature]) -> None:
        self.features: list[Feature] = []
        self.scores: DriftScores = {}
        self._feature_options = np.zeros((3, MAX_FEATURES), np.float32)
        self._tracks = np.zeros((limits.MAX_SOURCES + 2, cusum.TRACK_ROW_COUNT, MAX_FEATURES), np.float32)
        self._record_counts = np.zeros(len(self._tracks), np.int64)
        self._sources = ["", ""]
        self._source_tracks: dict[str, int] = {}
        self._reported: set[int] = set()
        self._cooldown_until = -_MAX_BURST * _RECORDS_PER_SHIFT
        self._history: deque[tuple[Floats, NDArray[np.int64], Sequence[Item]]] = deque()
        self._history_size = 0
        for feature in features:
            self.add_feature(feature)

    def add_feature(self, feature: Feature) -> None:
        self._feature_options[:, len(self.features)] = (
            feature.min_shift,
            feature.increase_only,
            feature.by_source,
        )
        self.features.append(feature)

    def observe(
        self,
        values: Floats,
        sources: SourceColumn,
        items: Sequence[Item],
        explain: Callable[[Shift[Item]], Alarm | None],
    ) -> list[Alarm]:
        """Add a batch of records and return its alarms.

        Args:
            values: Shape (records, features added so far).
            sources: Source of each record.
            items: One item per record, retained to explain later shifts.
            explain: Converts a shift to an alarm, or returns None if the data did not cause the shift.
        """
        track_ids = np.array(list(map(self._get_or_create_track, sources.names)), np.int64)[sources.indices]
        alarms, start, initial_blocks = [], 0, self._record_count // BLOCK_SIZE
        while start < len(values):
            cooldown = self._cooldown_until - self._record_count
            consumed, fired_track = cusum.update_tracks(
                values[start:],
                track_ids[start:],
                cooldown,
                self._tracks,
                self._record_counts,
                self._feature_options,
            )
            rows = slice(start, start + consumed)
            self._append_history(values[rows], track_ids[rows], items[rows])
            start += consumed
            if fired_track >= 0 and (alarm := self._handle_detection(fired_track, explain)):
                alarms.append(alarm)
        if alarms or self._record_count // BLOCK_SIZE > initial_blocks:
            self.scores = self._compute_scores() | {alarm.signal: 1.0 for alarm in alarms}
        return alarms

    @property
    def _record_count(self) -> int:
        return int(self._record_counts[GLOBAL_TRACK])

    def _get_or_create_track(self, source: str) -> int:
        if source not in self._source_tracks and len(self._sources) < len(self._tracks):
            self._source_tracks[source] = len(self._sources)
            self._sources.append(source)
        return self._source_tracks.get(source, _OVERFLOW_TRACK)

    def _append_history(self, values: Floats, track_ids: NDArray[np.int64], items: Sequence[Item]) -> None:
        self._history.append((values, track_ids, items))
        self._history_size += len(items)
        while self._history_size - len(self._history[0][1]) >= _HISTORY_SIZE:
            self._history_size -= len(self._history.popleft()[1])

    def _handle_detection(self, track: int, explain: Callable[[Shift[Item]], Alarm | None]) -> Alarm | None:
        earliest = self._record_count - _MAX_BURST * _RECORDS_PER_SHIFT
        self._cooldown_until = max(self._cooldown_until, earliest) + _RECORDS_PER_SHIFT
        column = int(np.abs(self._tracks[track, cusum.CUSUM]).argmax())
        shift, cause_track = self._build_shift(track, column)
        # Alternation between already reported sources is not drift. Their own tracks still monitor them.
        if track == GLOBAL_TRACK and cause_track in self._reported:
            self._reset_track(GLOBAL_TRACK)
            return None
        alarm = explain(shift)
        if alarm is None:
            self._reset_track(track, column)
            return None
        self._reset_track(track)
        if cause_track != GLOBAL_TRACK:
            self._reset_track(cause_track)
            self._reported.add(cause_track)
        return alarm

    def _build_shift(self, track: int, column: int) -> tuple[Shift[Item], int]:
        """Return the shift in `column` of `track`, and the track that contributed most of it."""
        state = self._tracks[track, :, column].tolist()
        before, after = state[cusum.RUN_BASELINE], state[cusum.RUN_SUM] / state[cusum.RUN_BLOCKS]
        run_length = int(state[cusum.RUN_BLOCKS]) * BLOCK_SIZE
        track_ids = np.concatenate([track_ids for _, track_ids, _ in self._history])[-_HISTORY_SIZE:]
        items = [item for _, _, items in self._history for item in items][-_HISTORY_SIZE:]
        indices = np.arange(len(track_ids)) if track == GLOBAL_TRACK else np.flatnonzero(track_ids == track)
        reference_indices, recent_indices = indices[:-run_length], indices[-run_length:]
        cause_track = track
        if track == GLOBAL_TRACK:
            values = np.concatenate([_get_column(values, column) for values, _, _ in self._history])
            contributions = np.bincount(
                track_ids[recent_indices], (values[-len(recent_indices) :] - before) * np.sign(after - before)
            )
            if contributions.max() > contributions.clip(0).sum() / 2:
                cause_track = int(contributions.argmax())
        elif (
            self._record_counts[track] - run_length < cusum.WARMUP_BLOCKS * BLOCK_SIZE
            and (track_ids != track).any()
        ):
            reference_indices = np.flatnonzero(track_ids != track)
        shift = Shift(
            column,
            self.features[column],
            self._sources[cause_track],
            before,
            after,
            [items[index] for index in reference_indices],
            [items[index] for index in recent_indices],
        )
        return shift, cause_track

    def _reset_track(self, track: int, columns: int | slice = slice(None)) -> None:
        self._tracks[track, cusum.BLOCK_COUNT, columns] = self._tracks[track, cusum.CUSUM, columns] = 0

    def _compute_scores(self) -> DriftScores:
        scores: DriftScores = {}
        cusums = self._tracks[GLOBAL_TRACK, cusum.CUSUM].tolist()
        for feature, value in zip(self.features, cusums, strict=False):
            score = min(0.99, (value if feature.increase_only else abs(value)) / THRESHOLD)
            scores[feature.signal] = max(score, scores.get(feature.signal, 0.0))
        return scores


def _get_column(values: Floats, column: int) -> Floats:
    return values[:, column] if column < values.shape[1] else np.zeros(len(values), np.float32)


def find_emerging_terms(reference: Sequence[Collection[str]], recent: Sequence[Collection[str]]) -> list[str]:
    """Return terms at least 8 times as frequent in `recent` as in `reference`, largest gain first."""
    reference_counts, recent_counts = (
        Counter(term for terms in window for term in dict.fromkeys(terms)) for window in (reference, recent)
    )
    scale = len(recent) / max(1, len(reference))
    expected = {term: reference_counts[term] * scale for term in recent_counts}
    gains = {
        term: count - expected[term] for term, count in recent_counts.items() if count >= 8 * expected[term]
    }
    return sorted(gains, key=gains.__getitem__, reverse=True)[:_MAX_REPORTED_TERMS]

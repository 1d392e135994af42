"""Tracks each source's streaks of contradictions, and proposes the quarantine records that they justify."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from pydantic import TypeAdapter

from dishstream import limits
from dishstream.events.examples import LabelledExample, Quarantine, ScreeningTest, Span
from dishstream.text.claims import VALUES_BY_LABEL
from dishstream.text.inference.thresholds import MIN_OUTCOMES_PER_CLASS
from dishstream.training.quarantine import QuarantineEntry, QuarantineLedger
from dishstream.training.regressions import DIET_LABELS, Suspects
from dishstream.training.screening.reference import Observation
from dishstream.training.screening.streaks import RATE_TESTS, RECOVERY_SCORE, Streak

# A source is new until it has sent this many examples. New sources are also tested as one pool.
_NEW_SOURCE_SIZE = 30
# A pooled source is quarantined if this fraction of its examples has a contradiction.
_MIN_MEMBER_RATE = 0.2
# A pool's quarantine takes in further sources if it began with this many.
_MIN_PERSISTENT_POOL_SIZE = 5
# Other streaks are blamed with the main suspect if they have this score, and this fraction of its rate.
_MIN_SECONDARY_SCORE, _MIN_SECONDARY_RATE_RATIO = 12, 0.6
_MAX_SPANS = 1_000
_REASONS: dict[ScreeningTest, str] = {
    "named_meat": "are labelled meat-free but name meat or fish",
    "contradiction": "contradict a confident prediction of {label}",
    "disagreement": "contradict a confident prediction of {label}",
    "photo": "lack the most probable ingredient",
}

type _StreakKey = tuple[ScreeningTest, str, str | None]


@dataclass(slots=True)
class _SourceHistory:
    first_offset: int
    example_count: int = 0
    contradicted_count: int = 0
    # By diet: the labels that say that a dish is unsuitable.
    negative_counts: dict[str, int] = field(default_factory=dict)

    def has_tested_claims(self, label: str) -> bool:
        """In a sorted file, a source's first negative labels lower its diet claims, and rightly so."""
        return label not in DIET_LABELS or self.negative_counts.get(label, 0) >= MIN_OUTCOMES_PER_CLASS


_STATE = TypeAdapter(tuple[int, dict[str, _SourceHistory], list[Streak], list[Streak], list[Streak]])


class Screen:
    """Observes each offset once. Only the records that it proposes affect the model."""

    def __init__(self, state: Sequence[Any] = (0, {}, [], [], [])) -> None:
        # Offsets below `position` have been observed.
        self.position, self._sources, streaks, self._closed_streaks, recoveries = _STATE.validate_python(
            state
        )
        self._open_streaks: dict[_StreakKey, Streak] = {_get_key(streak): streak for streak in streaks}
        # For each open span, by quarantine and source: a streak that closes when the source recovers.
        self._recoveries = {(streak.quarantine_id, streak.source): streak for streak in recoveries}

    def get_state(self) -> list[Any]:
        streaks, recoveries = list(self._open_streaks.values()), list(self._recoveries.values())
        fields = self.position, self._sources, streaks, self._closed_streaks, recoveries
        return list(_STATE.dump_python(fields, mode="json"))

    def add_example(
        self,
        example: LabelledExample,
        offset: int,
        observations: Sequence[Observation],
        entry: QuarantineEntry | None,
    ) -> None:
        """`entry` is the quarantine that covers `example`, if any."""
        self.position, source = offset + 1, example.source
        if entry and not self._track_recovery(entry.record, source, offset, observations):
            return
        if (history := self._sources.get(source)) is None:
            if len(self._sources) >= 2 * limits.MAX_SOURCES:
                return
            history = self._sources[source] = _SourceHistory(offset)
        history.example_count += 1
        is_new = history.example_count <= _NEW_SOURCE_SIZE
        is_contradicted = False
        owners = (source, None) if is_new else (source,)
        for test, label, contradiction in observations:
            is_contradicted |= contradiction is not None and test != "disagreement"
            for owner in owners:
                key = test, label, owner
                if (streak := self._open_streaks.get(key)) is None:
                    if contradiction is None:
                        continue
                    start = history.first_offset if is_new else offset
                    streak = self._open_streaks[key] = Streak(*key, start, offset)
                    streak.follows_valid_claims = owner is not None and history.has_tested_claims(label)
                streak.add_observation(offset, contradiction)
                if owner is None:
                    streak.members.add(source)
                if contradiction is None and streak.is_closed:
                    del self._open_streaks[key]
                    self._closed_streaks += [streak] if streak.peak >= _MIN_SECONDARY_SCORE else []
        history.contradicted_count += is_contradicted
        labels = example.dish.labels if example.kind == "dish" else {}
        for label in DIET_LABELS:
            if labels.get(label) == VALUES_BY_LABEL[label][0]:
                history.negative_counts[label] = history.negative_counts.get(label, 0) + 1

    def find_suspects(self, position: int) -> Suspects:
        """Summarize the suspects that begin before `position`."""
        suspects = [
            streak for streak in self._list_streaks() if streak.is_suspect and streak.start < position
        ]
        widened = {
            id(streak): (streak, suspect.is_active)
            for suspect in suspects
            if suspect.test == "contradiction"
            for streak in [self._find_wider_streak(suspect) or suspect]
        }
        counts = Counter[str]()
        for streak, is_active in widened.values():
            if self._create_spans(streak):
                counts[streak.label] += streak.contradiction_count if is_active else 0
        denying_sources = {
            (streak.label, streak.source)
            for streak in suspects
            if streak.source is not None and streak.is_active and streak.is_denying
        }
        return Suspects(counts, denying_sources)

    def record_pass(self, labels: Collection[str], position: int) -> None:
        """Record that the examples before `position` did no harm to `labels`."""
        self._closed_streaks = [
            streak
            for streak in self._closed_streaks
            if streak.label not in labels or streak.end > position or _is_meat_suspect(streak)
        ]
        for streak in self._open_streaks.values():
            if streak.label in labels and streak.end <= position:
                streak.passed_peak = streak.peak

    def propose_records(
        self, ledger: QuarantineLedger, refusals: dict[str, str], now: float
    ) -> Iterator[Quarantine]:
        """Yield new and revised quarantines. `refusals` has the gate's reason for each refused label.

        The caller must apply each record to `ledger` before it requests the next.
        """
        for entry in list(ledger.entries.values()):
            spans = [self._close_if_recovered(entry.record, span) for span in entry.record.spans]
            if spans != entry.record.spans:
                yield entry.record.model_copy(update={"spans": spans})
        self._recoveries = {key: streak for key, streak in self._recoveries.items() if not streak.is_closed}
        suspects = list(filter(_is_meat_suspect, self._list_streaks()))
        # The refusal may be due to those suspects alone, so others are blamed only if it recurs.
        if not any(map(self._create_spans, suspects)):
            suspects = [streak for label in refusals for streak in self._select_suspects(label)]
        for streak in sorted(map(self._widen_streak, suspects), key=lambda streak: streak.source is None):
            if any(streak is other for other in self._list_streaks()) and self._create_spans(streak):
                record = self._create_record(streak, ledger, refusals.get(streak.label), now)
                yield record
                self._remove_covered_streaks(streak, record)

    def _track_recovery(
        self, record: Quarantine, source: str, offset: int, observations: Sequence[Observation]
    ) -> bool:
        """Return whether `source` had recovered before `offset`, although its span is still open."""
        if (streak := self._recoveries.get((record.id, source))) is None:
            if not any(span.source == source and span.end is None for span in record.spans):
                return False
            streak = self._recoveries[record.id, source] = Streak(
                record.test, record.label, source, offset, offset, RECOVERY_SCORE, RECOVERY_SCORE
            )
            streak.quarantine_id = record.id
        if streak.is_closed:
            return True
        for test, label, contradiction in observations:
            if (test, label) == (record.test, record.label):
                streak.add_observation(offset, contradiction)
        return False

    def _close_if_recovered(self, record: Quarantine, span: Span) -> Span:
        streak = self._recoveries.get((record.id, span.source))
        if span.end is None and streak and streak.is_closed:
            return span.model_copy(update={"end": streak.end})
        return span

    def _list_streaks(self) -> list[Streak]:
        return [*self._closed_streaks, *self._open_streaks.values()]

    def _select_suspects(self, label: str) -> list[Streak]:
        """Select the streak that has grown most since the last pass, and those with a similar rate."""
        for test in ("contradiction", "disagreement", "photo"):
            streaks = [
                streak
                for streak in self._list_streaks()
                if (streak.test, streak.label) == (test, label)
                and streak.peak >= _MIN_SECONDARY_SCORE
                and streak.is_active
                and self._create_spans(streak)
            ]
            if suspects := [streak for streak in streaks if streak.is_suspect]:
                main = max(suspects, key=lambda streak: streak.peak - streak.passed_peak)
                min_rate = _MIN_SECONDARY_RATE_RATIO * main.contradiction_rate
                similar = [streak for streak in streaks if streak.contradiction_rate >= min_rate]
                return similar if test == "contradiction" else [main]
        return []

    def _find_wider_streak(self, suspect: Streak) -> Streak | None:
        """A fault at a low rate leaves gaps between its streaks, which the most sensitive test bridges."""
        key = "disagreement", suspect.label, suspect.source
        streaks = (streak for streak in self._list_streaks() if _get_key(streak) == key)
        return next((streak for streak in streaks if streak.start < suspect.end <= streak.end), None)

    def _widen_streak(self, suspect: Streak) -> Streak:
        if suspect.source is None or suspect.contradiction_rate >= RATE_TESTS[suspect.test].faulty_rate:
            return suspect
        streak = self._find_wider_streak(suspect) or suspect
        streak.start = min(streak.start, suspect.start)
        return streak

    def _create_spans(self, streak: Streak) -> list[Span]:
        end = streak.end if streak.is_closed else None
        if streak.source is not None:
            return [Span(source=streak.source, start=streak.start, end=end)]
        histories = ((source, self._sources[source]) for source in sorted(streak.members))
        return [
            Span(source=source, start=history.first_offset, end=end)
            for source, history in histories
            if history.example_count <= _NEW_SOURCE_SIZE
            and history.first_offset < streak.end
            and history.contradicted_count >= _MIN_MEMBER_RATE * history.example_count
        ][:_MAX_SPANS]

    def _create_record(
        self, streak: Streak, ledger: QuarantineLedger, refusal: str | None, now: float
    ) -> Quarantine:
        spans = self._create_spans(streak)
        earlier = None if streak.quarantine_id is None else ledger.entries.get(streak.quarantine_id)
        if earlier and earlier.status == "pending" and len(earlier.record.spans) + len(spans) <= _MAX_SPANS:
            return earlier.record.model_copy(update={"spans": earlier.record.spans + spans})
        observation_count, contradiction_count = streak.peak_counts
        origin = {None: "from new sources", "": "with no source"}.get(
            streak.source, f"from {streak.source!r}"
        )
        reason = f"{contradiction_count:,} of {observation_count:,} examples {origin} "
        reason += _REASONS[streak.test].format(label=streak.label)
        return Quarantine(
            id=max(ledger.entries, default=0) + 1,
            created=now,
            test=streak.test,
            label=streak.label,
            spans=spans,
            reason=f"{reason}, and {refusal}" if refusal else reason,
            samples=streak.samples,
        )

    def _remove_covered_streaks(self, suspect: Streak, record: Quarantine) -> None:
        """Discard the evidence that `record` accounts for."""
        spans = {span.source: span for span in record.spans}

        def is_covered(streak: Streak) -> bool:
            if (streak.test == "photo") != (record.test == "photo"):
                return False
            if streak.source is not None:
                return streak.source in spans and spans[streak.source].contains(streak.end - 1)
            remaining = streak.members - spans.keys()
            is_affected, streak.members = remaining != streak.members, remaining
            if streak is suspect and len(spans) >= _MIN_PERSISTENT_POOL_SIZE:
                streak.quarantine_id = record.id
                return streak.is_closed
            return is_affected and (suspect.source is None or len(remaining) < _MIN_PERSISTENT_POOL_SIZE)

        self._closed_streaks = [streak for streak in self._closed_streaks if not is_covered(streak)]
        self._open_streaks = {
            key: streak for key, streak in self._open_streaks.items() if not is_covered(streak)
        }


def _get_key(streak: Streak) -> _StreakKey:
    return streak.test, streak.label, streak.source


def _is_meat_suspect(streak: Streak) -> bool:
    return streak.test == "named_meat" and streak.is_suspect

"""The cumulative effect of the quarantine records in `examples`."""

from collections import defaultdict
from collections.abc import Iterator

from pydantic import BaseModel

from dishstream.events.examples import (
    ControlRecord,
    LabelledExample,
    Quarantine,
    QuarantineDecision,
    QuarantineStatus,
    Release,
    Span,
)


class QuarantineEntry(BaseModel):
    record: Quarantine
    status: QuarantineStatus = "pending"
    # The offsets after its first record, its latest record and its latest decision.
    first_position: int
    record_position: int
    decision_position: int = 0

    @property
    def withheld_spans(self) -> set[Span]:
        return set() if self.status == "accepted" else set(self.record.spans)


class QuarantineLedger:
    """A record may be applied repeatedly, or ahead of earlier ones: the latest in the log prevails."""

    def __init__(self, entries: list[QuarantineEntry] | None = None) -> None:
        self.entries = {entry.record.id: entry for entry in entries or ()}
        self._spans_by_source: dict[str, list[tuple[Span, QuarantineEntry]]] = {}
        self._index_spans()

    def apply_control(self, control: ControlRecord, position: int) -> int | None:
        """Apply the record that ends at `position`.

        Returns the lowest offset whose example it withholds or releases, or None if there is none.
        """
        offsets: list[int] = []
        for entry in list(self._derive_entries(control, position)):
            previous = self.entries.get(entry.record.id)
            offsets += _find_changes(previous.withheld_spans if previous else set(), entry.withheld_spans)
            self.entries[entry.record.id] = entry
            self._index_spans()
        return min(offsets, default=None)

    def find_entry(self, example: LabelledExample, offset: int) -> QuarantineEntry | None:
        """Return the quarantine that covers `example`, which is at `offset`. None covers a correction."""
        for span, entry in self._spans_by_source.get(example.source, ()):
            if span.contains(offset) and entry.record.example_kind == example.kind:
                return None if example.kind == "dish" and example.corrected else entry
        return None

    def _derive_entries(self, control: ControlRecord, position: int) -> Iterator[QuarantineEntry]:
        if isinstance(control, Quarantine):
            if (entry := self.entries.get(control.id)) is None:
                yield QuarantineEntry(record=control, first_position=position, record_position=position)
            elif position > entry.record_position:
                yield entry.model_copy(update={"record": control, "record_position": position})
        elif isinstance(control, QuarantineDecision):
            if (entry := self.entries.get(control.id)) and position > entry.decision_position:
                yield entry.model_copy(update={"status": control.status, "decision_position": position})
        elif isinstance(control, Release) and control.accept:
            for entry in self.entries.values():
                if entry.status == "pending" and entry.first_position < position:
                    yield entry.model_copy(update={"status": "accepted", "decision_position": position})

    def _index_spans(self) -> None:
        """Where spans overlap, one that withholds its examples comes first."""
        self._spans_by_source = defaultdict(list)
        for entry in sorted(self.entries.values(), key=lambda entry: entry.status == "accepted"):
            for span in entry.record.spans:
                self._spans_by_source[span.source].append((span, entry))


def _find_changes(before: set[Span], after: set[Span]) -> Iterator[int]:
    """Yield the first affected offset of each span that was added, removed or closed."""
    open_starts = {(span.source, span.start) for span in before if span.end is None}
    retained_starts = {(span.source, span.start) for span in after}
    for span in after - before:
        yield span.end if span.end is not None and (span.source, span.start) in open_starts else span.start
    yield from (span.start for span in before if (span.source, span.start) not in retained_starts)

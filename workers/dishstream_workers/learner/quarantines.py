"""Screens the examples that the learner reads, appends quarantine records, and reports their state."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence

from dishstream.events.examples import DishExample, LabelledExample, Quarantine
from dishstream.log.base import Log
from dishstream.operations.versions import append_control
from dishstream.registry.quarantines import QUARANTINES_TABLE, QuarantineReport
from dishstream.registry.versions import TEXT_PART, Verdict
from dishstream.registry.writer import RegistryWriter
from dishstream.settings import Settings
from dishstream.snapshot import State, unpack_state
from dishstream.text.inference.model import TextModel
from dishstream.training.screening.reference import ReferenceModel, observe_photo
from dishstream.training.screening.screen import Screen
from dishstream.training.trainer import Trainer, TrainingResult
from dishstream_workers.learner.reports import LearnerReporter

# The reference model lags by a tenth of the log, within these bounds, so that a feed cannot adapt it
# before its streak is long enough to be detected. It lags by the maximum while there is a suspect.
_MIN_REFERENCE_INTERVAL, _MAX_REFERENCE_INTERVAL = 250, 10_000


class QuarantineController:
    def __init__(
        self, settings: Settings, log: Log, writer: RegistryWriter, reporter: LearnerReporter
    ) -> None:
        self._settings, self._log, self._writer, self._reporter = settings, log, writer, reporter
        self._saved_reports: dict[int, QuarantineReport] = {}
        # Whether anything has happened that could justify a record, since the last proposal.
        self.has_new_evidence = True

    def start_screening(self, screen: Screen, trainer: Trainer, position: int) -> None:
        """Continue `screen`, with the current model of `trainer` as the reference."""
        self.screen = screen
        part = trainer.parts.get(TEXT_PART)
        self._load_reference(part.learner.create_snapshot() if part else None, trainer, position)

    def screen_examples(
        self, examples: Sequence[LabelledExample], offsets: Sequence[int], result: TrainingResult
    ) -> None:
        """Observe the examples that were learned or quarantined, unless they are replays or corrections."""
        indices = [
            index
            for index in sorted({*result.learned_indices, *result.quarantines})
            if offsets[index] >= self.screen.position and not getattr(examples[index], "corrected", False)
        ]
        dishes = [example for index in indices if isinstance(example := examples[index], DishExample)]
        chunks = result.dish_chunks if indices == result.learned_indices else ()
        dish_observations = self._reference.observe_dishes(dishes, chunks)
        for index in indices:
            example = examples[index]
            observations = next(dish_observations) if example.kind == "dish" else observe_photo(example)
            self.screen.add_example(example, offsets[index], observations, result.quarantines.get(index))
        self.has_new_evidence |= bool(indices)

    def record_verdicts(
        self, verdicts: dict[str, Verdict], trainer: Trainer, position: int, text_blob: bytes | None
    ) -> None:
        """Record the verdicts of the parts evaluated at `position`, and the latest text snapshot."""
        self.has_new_evidence = True
        for name, verdict in verdicts.items():
            if verdict.passed:
                self.screen.record_pass({label for label, _ in trainer.parts[name].class_counts}, position)
        if TEXT_PART in verdicts and verdicts[TEXT_PART].passed and position >= self.screen.position:
            interval = min(max(_MIN_REFERENCE_INTERVAL, position // 10), _MAX_REFERENCE_INTERVAL)
            if self.screen.find_suspects(position).contradiction_counts:
                interval = _MAX_REFERENCE_INTERVAL
            if text_blob and position - self._reference_position >= interval:
                self._load_reference(unpack_state(text_blob), trainer, position)

    def append_records(
        self, trainer: Trainer, failed_verdicts: dict[str, Verdict], position: int
    ) -> Iterator[tuple[Quarantine, int]]:
        """Append and yield each justified record with its position. The caller must apply it at once."""
        refusals = {
            label: reason for verdict in failed_verdicts.values() for label, reason in verdict.labels.items()
        }
        for record in self.screen.propose_records(trainer.quarantines, refusals, time.time()):
            self._writer.check_fencing_token()
            is_new = record.id not in trainer.quarantines.entries
            yield record, append_control(self._log, record)
            if is_new:
                self._reporter.report_quarantine(record, position)
            # The reference may have learned some of these examples, so the next pass replaces it.
            self._reference_position = -_MAX_REFERENCE_INTERVAL
        self.has_new_evidence = False

    def save_reports(self, trainer: Trainer) -> None:
        """Write the reports that have changed to the registry."""
        counts: dict[int, dict[str, int]] = defaultdict(dict)
        for (quarantine_id, source), count in trainer.quarantined_counts.items():
            counts[quarantine_id][source] = count
        reports = {
            quarantine_id: QuarantineReport(
                **dict(entry.record),
                status=entry.status,
                is_open=any(span.end is None for span in entry.record.spans),
                example_count=sum(counts[quarantine_id].values()),
                sources=counts[quarantine_id],
            )
            for quarantine_id, entry in trainer.quarantines.entries.items()
        }
        if reports != self._saved_reports:
            self._writer.write_changes(
                {
                    (QUARANTINES_TABLE, str(quarantine_id)): report.model_dump_json().encode()
                    for quarantine_id, report in reports.items()
                    if report != self._saved_reports.get(quarantine_id)
                }
            )
            self._saved_reports = reports
            self._reporter.report_quarantined_counts(reports.values())

    def _load_reference(self, snapshot: State | None, trainer: Trainer, position: int) -> None:
        part = trainer.parts.get(TEXT_PART)
        model = TextModel.load(snapshot, self._settings)
        self._reference = ReferenceModel(model, part.class_counts if part else {})
        self._reference_position = position

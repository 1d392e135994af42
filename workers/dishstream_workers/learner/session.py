"""A session as the registry writer, which reads `examples` and schedules versions and checkpoints."""

import time

import structlog

from dishstream.errors import RecordRejectedError
from dishstream.events.examples import (
    EXAMPLE_PARSER,
    AuditAnswer,
    ControlRecord,
    Flush,
    GateRejection,
    Hold,
    LabelledExample,
    Rebuild,
    Release,
    TermReview,
)
from dishstream.events.serialization.json import build_dead_letter
from dishstream.events.topics import Batch, Message, Record, Role, Topic
from dishstream.log.base import Log, get_end_offsets
from dishstream.operations.versions import read_control_state, read_controls
from dishstream.registry.terms import TermStore
from dishstream.registry.versions import TEXT_PART
from dishstream.registry.writer import RegistryWriter
from dishstream.settings import Settings
from dishstream.snapshot import State
from dishstream.training.quarantine import QuarantineLedger
from dishstream.training.screening.screen import Screen
from dishstream.training.trainer import Trainer
from dishstream_workers.learner.audits import AuditController
from dishstream_workers.learner.position import LogCursor, LogMismatchError
from dishstream_workers.learner.publisher import VersionPublisher
from dishstream_workers.learner.quarantines import QuarantineController
from dishstream_workers.learner.reports import LearnerReporter
from dishstream_workers.learner.restore_points import RestorePoints

# A batch whose last record is older than this indicates a backlog.
_BACKLOG_AGE_SECONDS = 3
_BACKLOG_SNAPSHOT_INTERVAL_SECONDS = 30
_FENCE_CHECK_INTERVAL_SECONDS = 1
_MIN_CHUNK_SIZE = 64
# A version is published after this many replays, so that a feed which keeps renaming itself cannot delay it.
_MAX_CONSECUTIVE_REPLAYS = 3
_logger = structlog.get_logger()


class TrainingSession:
    cursor: LogCursor
    _trainer: Trainer
    # The number of a version that is published at the current position.
    _next_version: int
    # The position of the rebuild record whose exclusions the trainer applies.
    _rebuild_position: int

    def __init__(
        self, settings: Settings, log: Log, writer: RegistryWriter, reporter: LearnerReporter
    ) -> None:
        self._settings, self._writer, self._reporter = settings, writer, reporter
        self._publisher = VersionPublisher(log, writer, reporter)
        self._quarantines = QuarantineController(settings, log, writer, reporter)
        self._audits = AuditController(settings.precision, log, writer, reporter)
        self._restore_points, self._replay_count = RestorePoints(), 0
        # By position: the reviews that may be missing from the registry.
        self._unsaved_reviews: dict[int, TermReview] = {}
        end_offset = get_end_offsets(log, Topic.EXAMPLES)[0]
        if self._publisher.latest_version > end_offset:
            raise LogMismatchError(
                f"the registry has version {self._publisher.latest_version}, "
                f"but the log ends at offset {end_offset}"
            )
        # No version is published before this position.
        self._replay_end = 0
        # Earlier records are replays, and produce no metrics or dead letters.
        self._first_unreported = log.get_committed_offsets(Role.LEARNER, Topic.EXAMPLES)[0]
        if checkpoint := writer.load_checkpoint():
            self._restore_checkpoint(checkpoint, log)
        else:
            self._initialize_from_log(log, end_offset)
        self._checkpoint_cursor = self.cursor
        self._flush_requested = True
        self._snapshot_duration = self._snapshot_at = self._backlog_until = 0.0
        self._checkpoint_at = self._fence_checked_at = time.monotonic()
        _logger.info("learning", position=self.cursor.position)

    def process_batch(self, batch: Batch) -> list[Message]:
        """Train on a batch that starts at `cursor`, and return its dead letters.

        A rebuild, or a decision on a quarantine, moves `cursor` back and ends the batch early.
        """
        dead_letters: list[Message] = []
        chunk: list[tuple[Record, LabelledExample]] = []
        passed_positions, last_record = self._publisher.passed_positions, batch.records[-1]
        chunk_size = self._compute_chunk_size()
        examples = EXAMPLE_PARSER.parse_all([record.value or b"" for record in batch.records])
        for record, example in zip(batch.records, examples, strict=True):
            position = record.offset + 1
            # The position of a hold record is reserved as the version number of an import.
            if type(example) is not Hold:
                self._next_version = position
            if isinstance(example, LabelledExample):
                chunk.append((record, example))
                if position not in passed_positions and len(chunk) < chunk_size and record is not last_record:
                    continue
            self.cursor = LogCursor.from_last_record(record)
            dead_letters += self._learn_chunk(batch, chunk)
            if position in passed_positions or self._publisher.count_examples_until_gate(self._trainer) <= 0:
                self._evaluate_parts(is_provisional=position not in passed_positions)
            chunk, chunk_size = [], self._compute_chunk_size()
            if isinstance(example, RecordRejectedError) and record.offset >= self._first_unreported:
                dead_letters.append(build_dead_letter(batch, record, example))
            elif isinstance(example, Rebuild) and position > self._rebuild_position:
                _logger.info("rebuilding", **example.model_dump(include={"exclusions"}, exclude_none=True))
                self._start_rebuild(example, position, self._trainer.quarantines)
                return dead_letters
            elif isinstance(example, ControlRecord):
                if self._apply_to_quarantines(example, position):
                    return dead_letters
                self._apply_control(example)
        self._restore_points.save_if_due(self.cursor, self._trainer)
        if time.time() - last_record.timestamp / 1000 > _BACKLOG_AGE_SECONDS:
            self._backlog_until = time.monotonic() + 0.5
        return dead_letters

    def run_periodic_tasks(self) -> None:
        """Check the fencing token, publish a version and save a checkpoint, each if it is due."""
        now = time.monotonic()
        if now - self._fence_checked_at >= _FENCE_CHECK_INTERVAL_SECONDS:
            self._writer.check_fencing_token()
            if self.cursor.position >= self._replay_end:
                self._quarantines.save_reports(self._trainer)
            self._fence_checked_at = now
        self._save_term_reviews()
        self._audits.append_answers()
        if self.cursor.position >= max(self._first_unreported, self._replay_end):
            self._audits.save_results()
        if self.cursor.position >= self._replay_end:
            self._quarantine_or_publish(now)
        if now - self._checkpoint_at >= self._settings.checkpoint_seconds:
            self.save_checkpoint()

    def save_checkpoint(self) -> None:
        self._save_term_reviews()
        if self.cursor != self._checkpoint_cursor:
            self._writer.save_checkpoint(
                State.from_children(
                    {
                        "student": self._trainer.get_state(),
                        "publisher": self._publisher.get_state(),
                        "audits": self._audits.get_state(),
                    },
                    position=self.cursor.position,
                    fingerprint=self.cursor.fingerprint,
                    version=self._next_version,
                    replay_to=self._replay_end,
                    rebuilt_to=self._rebuild_position,
                    screen=self._quarantines.screen.get_state(),
                )
            )
            self._checkpoint_cursor = self.cursor
        self._checkpoint_at = time.monotonic()

    def _quarantine_or_publish(self, now: float) -> None:
        if is_due := self._next_version > self._publisher.latest_version and self._is_version_due(now):
            self._evaluate_parts()
        if self._quarantines.has_new_evidence and not (
            is_due and self._replay_count >= _MAX_CONSECUTIVE_REPLAYS
        ):
            verdicts = self._publisher.failed_verdicts
            for record, position in self._quarantines.append_records(
                self._trainer, verdicts, self.cursor.position
            ):
                self._apply_to_quarantines(record, position)
            if self.cursor.position < self._replay_end:
                self._replay_count += 1
                return
        if is_due:
            self._quarantines.save_reports(self._trainer)
            self._publisher.publish_version(self._next_version, self._trainer, self._replay_end)
            self._replay_count = 0
        self._flush_requested = False

    def _apply_to_quarantines(self, control: ControlRecord, position: int) -> bool:
        """Apply the record that ends at `position`, and return whether it moved `cursor` back."""
        ledger = self._trainer.quarantines
        if (first_changed := ledger.apply_control(control, position)) is None:
            return False
        self._replay_end = max(self._replay_end, position)
        if first_changed >= self.cursor.position:
            return False
        if restore_point := self._restore_points.rewind_to(first_changed):
            trainer = Trainer.restore(restore_point[1], self._settings)
            trainer.quarantines = ledger
            self._start_replay(trainer, restore_point[0])
        else:
            self._start_replay(Trainer(self._settings, self._trainer.exclusions, ledger), LogCursor())
        return True

    def _save_term_reviews(self) -> None:
        TermStore(self._writer.versions.store).save_reviews(self._unsaved_reviews)
        self._unsaved_reviews = {}

    def _restore_checkpoint(self, checkpoint: State, log: Log) -> None:
        self._trainer = Trainer.restore(checkpoint.get_child("student"), self._settings)
        self._publisher.restore(checkpoint.get_child("publisher"))
        self.cursor = LogCursor(checkpoint.meta["position"], checkpoint.meta["fingerprint"])
        self._next_version = checkpoint.meta["version"]
        self._replay_end = checkpoint.meta["replay_to"]
        self._rebuild_position = checkpoint.meta["rebuilt_to"]
        if "audits" in checkpoint.meta:
            self._audits.restore(checkpoint.get_child("audits"))
        screen = Screen(checkpoint.meta["screen"]) if "screen" in checkpoint.meta else Screen()
        self._quarantines.start_screening(screen, self._trainer, self.cursor.position)
        self.cursor.verify_log(log)
        # Otherwise the quarantines that followed the checkpoint would be proposed again.
        for position, control in read_controls(log, self.cursor.position):
            self._apply_to_quarantines(control, position)

    def _initialize_from_log(self, log: Log, end_offset: int) -> None:
        control_state = read_control_state(log)
        self._unsaved_reviews = control_state.term_reviews
        self._publisher.fallback_positions |= control_state.fallback_positions
        self._start_rebuild(control_state.rebuild, control_state.rebuild_position, control_state.quarantines)
        self._replay_end = max(self._replay_end, control_state.quarantine_position)
        # After a registry loss, workers must not switch to a model trained on fewer examples.
        if self._writer.versions.get_serving_manifest() is None or self._writer.versions.is_held():
            self._replay_end = max(end_offset, control_state.rebuild_position)

    def _start_rebuild(self, rebuild: Rebuild, position: int, quarantines: QuarantineLedger) -> None:
        self._restore_points = RestorePoints()
        self._start_replay(Trainer(self._settings, rebuild.exclusions, quarantines), LogCursor())
        self._quarantines.start_screening(Screen(), self._trainer, 0)
        self._rebuild_position, self._replay_end = position, max(self._replay_end, position)

    def _start_replay(self, trainer: Trainer, cursor: LogCursor) -> None:
        self._trainer, self.cursor, self._next_version = trainer, cursor, 0
        self._publisher.reset()
        self._reporter.reset_accuracy()
        self._flush_requested = True

    def _compute_chunk_size(self) -> float:
        """Duplicates do not count towards the gate, so without a minimum they could be processed singly."""
        return max(_MIN_CHUNK_SIZE, self._publisher.count_examples_until_gate(self._trainer))

    def _learn_chunk(self, batch: Batch, chunk: list[tuple[Record, LabelledExample]]) -> list[Message]:
        if not chunk:
            return []
        examples, offsets = [example for _, example in chunk], [record.offset for record, _ in chunk]
        result = self._trainer.learn(examples, offsets)
        self._quarantines.screen_examples(examples, offsets, result)
        rejected = [(chunk[index][0], error) for index, error in result.rejections.items()]
        dead_letters = [
            build_dead_letter(batch, record, error)
            for record, error in rejected
            if record.offset >= self._first_unreported
        ]
        if self.cursor.position > self._first_unreported:
            self._reporter.report_training(result)
            self._audits.add_examples(examples)
            self._first_unreported = self.cursor.position
        else:
            self._reporter.report_replay(result)
        return dead_letters

    def _apply_control(self, control: ControlRecord) -> None:
        if isinstance(control, TermReview):
            self._unsaved_reviews[self.cursor.position] = control
        if isinstance(control, AuditAnswer):
            self._audits.apply_answer(control, self.cursor.position)
        if isinstance(control, GateRejection):
            self._publisher.fallback_positions.update(control.positions)
        if isinstance(control, Release):
            self._publisher.invalidate_evaluations()
        if isinstance(control, Flush | Release):
            self._evaluate_parts(force=isinstance(control, Release) and control.accept)
            self._flush_requested = True

    def _is_version_due(self, now: float) -> bool:
        if self._flush_requested or self._publisher.has_unpublished_verdicts:
            return True
        if now < self._backlog_until:
            interval: float = _BACKLOG_SNAPSHOT_INTERVAL_SECONDS
        else:
            # Limits snapshots to a quarter of the wall-clock time.
            interval = max(self._settings.snapshot_seconds, 3 * self._snapshot_duration)
        return now - self._snapshot_at >= interval and self._publisher.has_unevaluated_parts(self._trainer)

    def _evaluate_parts(self, force: bool = False, is_provisional: bool = False) -> None:
        if self._publisher.has_unevaluated_parts(self._trainer):
            started_at = time.monotonic()
            position = self.cursor.position
            suspects = self._quarantines.screen.find_suspects(position)
            verdicts = self._publisher.evaluate_parts(
                self._trainer, position, force, is_provisional, suspects
            )
            self._quarantines.record_verdicts(
                verdicts, self._trainer, position, self._publisher.get_pending_blob(TEXT_PART)
            )
            self._snapshot_at = time.monotonic()
            self._snapshot_duration = self._snapshot_at - started_at

"""The learner worker. It is the only registry writer while it owns `examples`, and a standby otherwise."""

import time
from collections.abc import Sequence

import structlog

from dishstream.errors import ServiceUnavailableError
from dishstream.events.topics import Batch, Message, Partition, Topic
from dishstream.log.base import Log, ProcessResult
from dishstream.registry.versions import VersionRegistry
from dishstream.registry.writer import FencedError, RegistryWriter
from dishstream.settings import Settings
from dishstream_workers.learner.recovery import RecoverySession, create_recovery_session
from dishstream_workers.learner.reports import LearnerReporter
from dishstream_workers.learner.session import TrainingSession

_EXAMPLES_PARTITION: Partition = (Topic.EXAMPLES, 0)
_RETRY_DELAY_SECONDS = 1
_logger = structlog.get_logger()


class LearnerWorker:
    def __init__(
        self, settings: Settings, log: Log, versions: VersionRegistry, reporter: LearnerReporter
    ) -> None:
        self._settings, self._log, self._versions, self._reporter = settings, log, versions, reporter
        self._is_active = False
        self._session: TrainingSession | RecoverySession | None = None
        self._must_seek = False
        self._retry_at = 0.0

    @property
    def ready(self) -> bool:
        """A standby has nothing to load."""
        return self._session is not None or not self._is_active

    def assign(self, partitions: Sequence[Partition]) -> None:
        self._is_active = _EXAMPLES_PARTITION in partitions
        self._must_seek, self._retry_at = True, 0
        if not self._is_active:
            self._session = None

    def get_capacity(self) -> int:
        return self._settings.batch_size if self._session and not self._must_seek else 0

    def process(self, batches: Sequence[Batch]) -> ProcessResult:
        dead_letters: list[Message] = []
        result = ProcessResult({Topic.DEAD_LETTERS: dead_letters})
        if session := self._session:
            for batch in batches:
                if batch.records[0].offset == session.cursor.position:
                    dead_letters += session.process_batch(batch)
                self._must_seek |= session.cursor.position != batch.records[-1].offset + 1
            result.pending_offsets = {_EXAMPLES_PARTITION: session.cursor.position}
        if self._is_active and time.monotonic() >= self._retry_at:
            self._run_periodic_tasks(result)
        return result

    def close(self) -> None:
        """Save a checkpoint after a clean shutdown. If that fails, the next start replays more records."""
        try:
            if isinstance(self._session, TrainingSession):
                self._session.save_checkpoint()
        except (FencedError, ServiceUnavailableError) as error:
            _logger.warning("checkpoint at shutdown failed", cause=str(error))

    def _run_periodic_tasks(self, result: ProcessResult) -> None:
        try:
            if self._session is None:
                self._session, self._must_seek = self._create_session(), True
            if self._must_seek:
                self._session.cursor.verify_log(self._log)
                result.seek_offsets, self._must_seek = (
                    {_EXAMPLES_PARTITION: self._session.cursor.position},
                    False,
                )
            cursor = self._session.cursor
            try:
                self._session.run_periodic_tasks()
            finally:
                # A quarantine rewinds the cursor.
                self._must_seek |= self._session.cursor != cursor
            if isinstance(self._session, RecoverySession) and self._session.is_done:
                self._session = None
        except ServiceUnavailableError as error:
            _logger.warning("the learner cannot persist its state; retrying", cause=str(error))
            self._retry_at = time.monotonic() + _RETRY_DELAY_SECONDS
        except FencedError as error:
            _logger.warning("the learner was fenced; discarding its state", cause=str(error))
            self._session = None
            if not error.wiped:
                # A replaced learner loses its partition within one Kafka session timeout. If this one still
                # owns the partition after that, the other learner was stale.
                self._retry_at = time.monotonic() + self._settings.kafka_session_seconds

    def _create_session(self) -> TrainingSession | RecoverySession:
        writer = RegistryWriter(self._versions, self._settings.versions_kept)
        return create_recovery_session(self._settings, self._log, writer) or TrainingSession(
            self._settings, self._log, writer, self._reporter
        )

"""After a registry loss, reconstructs the version that a rollback holds, before training resumes."""

import time

import structlog

from dishstream.events.examples import EXAMPLE_PARSER, Hold, LabelledExample
from dishstream.events.topics import Batch, Message
from dishstream.log.base import Log
from dishstream.operations.versions import read_control_state
from dishstream.registry.terms import TermStore
from dishstream.registry.versions import HOLD_ALIAS, Manifest, Part
from dishstream.registry.writer import RegistryWriter
from dishstream.settings import Settings
from dishstream.snapshot import pack_state
from dishstream.training.trainer import Trainer
from dishstream_workers.learner.position import LogCursor

_logger = structlog.get_logger()


class RecoverySession:
    def __init__(self, trainer: Trainer, writer: RegistryWriter, hold: Hold, version: int) -> None:
        self.cursor = LogCursor()
        self.is_done = False
        self._trainer, self._writer, self._hold = trainer, writer, hold
        self._manifest = Manifest(
            version=version,
            created=time.time(),
            exclusions=trainer.exclusions,
            note="made again from the log",
        )
        self._blobs: dict[str, bytes] = {}
        self._snapshot_positions = sorted(set(hold.positions.values()))

    def process_batch(self, batch: Batch) -> list[Message]:
        """Train on a batch that starts at `cursor`, up to the position of the next snapshot."""
        if not self._snapshot_positions:
            return []
        records = batch.records[: self._snapshot_positions[0] - self.cursor.position]
        examples = EXAMPLE_PARSER.parse_all([record.value or b"" for record in records])
        by_offset = {
            record.offset: example
            for record, example in zip(records, examples, strict=True)
            if isinstance(example, LabelledExample)
        }
        self._trainer.learn(list(by_offset.values()), list(by_offset))
        self.cursor = LogCursor.from_last_record(records[-1])
        if self.cursor.position == self._snapshot_positions[0]:
            self._snapshot_parts(self._snapshot_positions.pop(0))
        return []

    def run_periodic_tasks(self) -> None:
        if not self._snapshot_positions:
            self._writer.publish_version(
                self._manifest, self._blobs, {HOLD_ALIAS: self._hold.model_dump_json().encode()}
            )
            self.is_done = True

    def _snapshot_parts(self, position: int) -> None:
        self._manifest.learned = dict(self._trainer.counts_by_source)
        for name, part_trainer in self._trainer.parts.items():
            if self._hold.positions.get(name) == position:
                blob = pack_state(part_trainer.learner.create_snapshot())
                self._manifest.parts[name] = part = Part.from_blob(blob, position)
                self._blobs[part.digest] = blob


def create_recovery_session(settings: Settings, log: Log, writer: RegistryWriter) -> RecoverySession | None:
    """Return None unless the registry is lost and the log holds a version that can be reconstructed."""
    if writer.versions.get_serving_manifest():
        return None
    control_state = read_control_state(log)
    if not (hold := control_state.hold):
        return None
    TermStore(writer.versions.store).save_reviews(control_state.term_reviews)
    if hold.version is None:
        _logger.error("an imported model was lost with the registry; import it again")
        return None
    _logger.info("reconstructing the held version", version=hold.version)
    held_state = read_control_state(log, end_position=hold.version)
    trainer = Trainer(settings, held_state.rebuild.exclusions, held_state.quarantines)
    return RecoverySession(trainer, writer, hold, hold.version)

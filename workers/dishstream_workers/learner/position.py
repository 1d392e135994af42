"""The learner's read position in `examples`, with a fingerprint that detects a replaced log."""

from dataclasses import dataclass

from xxhash import xxh3_64_intdigest

from dishstream.errors import DishstreamError
from dishstream.events.topics import Record, Topic
from dishstream.log.base import Log, read_all


class LogMismatchError(DishstreamError):
    """The `examples` log was truncated or replaced after the learner read it."""

    def __init__(self, detail: str) -> None:
        super().__init__(f"{detail}; restore a backup into a new deployment (see docs/guarantees.md)")


@dataclass(frozen=True)
class LogCursor:
    # The offset of the next record to read.
    position: int = 0
    # The hash of the record at `position - 1`.
    fingerprint: int = 0

    @classmethod
    def from_last_record(cls, record: Record) -> LogCursor:
        return cls(record.offset + 1, xxh3_64_intdigest(record.value or b""))

    def verify_log(self, log: Log) -> None:
        """Raise `LogMismatchError` unless `log` contains `position` and matches `fingerprint`."""
        offsets = log.get_offset_ranges(Topic.EXAMPLES)[0]
        if not offsets.start <= self.position <= offsets.stop:
            raise LogMismatchError(
                f"the learner needs examples from {self.position}, "
                f"but the log holds {offsets.start} to {offsets.stop}"
            )
        if self.position > offsets.start:
            batch = next(read_all(log, Topic.EXAMPLES, {0: self.position - 1}))
            if LogCursor.from_last_record(batch.records[0]) != self:
                raise LogMismatchError(
                    f"the example at offset {self.position - 1} differs from the one that the learner read"
                )

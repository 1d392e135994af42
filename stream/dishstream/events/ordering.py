"""Decides which of two records with the same id is the current one."""

from typing import NamedTuple, Self


class RecordVersion(NamedTuple):
    updated_at: int | None
    """The publisher's time in Unix microseconds. For a stored record, the latest of any with its id."""
    timestamp: int
    """The log's time, in Unix milliseconds."""
    partition: int
    offset: int

    def supersedes(self, old: Self, is_old_listed: bool) -> bool:
        if self.updated_at is not None and old.updated_at is not None:
            if self.updated_at < old.updated_at:
                return False
            # A delisting has no `updated_at`, so only the log orders a record against it.
            if self.updated_at > old.updated_at and is_old_listed:
                return True
        if self.partition == old.partition:
            # A lower offset with a later timestamp means that the topic was recreated.
            return self.offset > old.offset or self.timestamp > old.timestamp
        return self.timestamp >= old.timestamp

"""The storage interface of the registry: named tables of bytes, with atomic conditional writes."""

from collections.abc import Mapping
from typing import Protocol

# A table name and a key in that table.
TableKey = tuple[str, str]


class Store(Protocol):
    """A thread-safe key-value store. Methods raise `ServiceUnavailableError` during an outage."""

    def get(self, table: str, key: str) -> bytes | None: ...

    def keys(self, table: str) -> list[str]: ...

    def items(self, table: str) -> dict[str, bytes]: ...

    def write(
        self, changes: Mapping[TableKey, bytes | None], expect: Mapping[TableKey, bytes | None] | None = None
    ) -> bool:
        """Apply `changes` atomically and durably; a value of None deletes its key.

        Returns False and changes nothing if a current value differs from that in `expect`, where None means
        absent.
        """

    def close(self) -> None: ...

"""The embedded deployment's registry store: one SQLite file."""

import sqlite3
from collections.abc import Mapping

from dishstream.registry.base import TableKey
from dishstream.settings import Settings
from dishstream.utils.database import Database

_SCHEMA = (
    """CREATE TABLE IF NOT EXISTS slots (
        name TEXT NOT NULL, key TEXT NOT NULL, value BLOB NOT NULL, PRIMARY KEY (name, key))""",
)


class SqliteStore:
    def __init__(self, settings: Settings) -> None:
        self._database = Database(settings.home / "registry.sqlite", _SCHEMA)

    def get(self, table: str, key: str) -> bytes | None:
        with self._database.open_connection() as connection:
            return _select_value(connection, (table, key))

    def keys(self, table: str) -> list[str]:
        with self._database.open_connection() as connection:
            return [key for (key,) in connection.execute("SELECT key FROM slots WHERE name = ?", (table,))]

    def items(self, table: str) -> dict[str, bytes]:
        with self._database.open_connection() as connection:
            return dict(connection.execute("SELECT key, value FROM slots WHERE name = ?", (table,)))

    def write(
        self, changes: Mapping[TableKey, bytes | None], expect: Mapping[TableKey, bytes | None] | None = None
    ) -> bool:
        with self._database.open_transaction() as connection:
            if any(
                _select_value(connection, table_key) != value for table_key, value in (expect or {}).items()
            ):
                return False
            # Deleting first lets the new values reuse the freed pages.
            connection.executemany("DELETE FROM slots WHERE name = ? AND key = ?", changes)
            connection.executemany(
                "INSERT INTO slots VALUES (?, ?, ?)",
                [(*table_key, value) for table_key, value in changes.items() if value is not None],
            )
            return True

    def close(self) -> None:
        self._database.close()


def _select_value(connection: sqlite3.Connection, table_key: TableKey) -> bytes | None:
    row = connection.execute("SELECT value FROM slots WHERE name = ? AND key = ?", table_key).fetchone()
    return row[0] if row else None

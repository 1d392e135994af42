"""An index on disk of each id's latest `updated_at` in `dishes`. It needs no catalog database."""

import os
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from itertools import batched
from pathlib import Path
from sqlite3 import Connection
from tempfile import TemporaryDirectory
from typing import NamedTuple

import structlog

from dishstream.events.topics import Offsets
from dishstream.settings import Settings
from dishstream.utils.database import Database

_SCHEMA = (
    """CREATE TABLE IF NOT EXISTS update_times (
        id TEXT PRIMARY KEY, updated_at INTEGER NOT NULL, log_partition INTEGER NOT NULL,
        log_offset INTEGER NOT NULL, previous_partition INTEGER, previous_offset INTEGER) WITHOUT ROWID""",
    """CREATE TABLE IF NOT EXISTS offsets (
        log_partition INTEGER PRIMARY KEY, next INTEGER NOT NULL, has_gap INTEGER NOT NULL)""",
)
_MAX_KEYS_PER_QUERY = 5_000
_logger = structlog.get_logger()


class DatedRecord(NamedTuple):
    id: str
    updated_at: int
    """In Unix microseconds."""
    partition: int
    offset: int
    previous_partition: int | None = None
    """With `previous_offset`, the last record of another partition that this one replaced."""
    previous_offset: int | None = None


class Coverage(NamedTuple):
    offsets: Offsets
    """By partition, the offset of the first record that is not indexed."""
    has_gap: bool
    """Whether any record expired before it was indexed."""


class UpdateTimeIndex:
    """Processes may share the file. Methods raise `ServiceUnavailableError` if the disk fails."""

    def __init__(self, settings: Settings) -> None:
        name = f"update-times.{settings.prefix}.sqlite" if settings.kafka else "update-times.sqlite"
        self._path = settings.home / name
        self._database: Database | None = None

    def exists(self) -> bool:
        return self._database is not None or self._path.exists()

    def get_coverage(self) -> Coverage:
        with self._get_database().open_connection() as connection:
            rows = connection.execute("SELECT log_partition, next, has_gap FROM offsets").fetchall()
        return Coverage({row[0]: row[1] for row in rows}, any(row[2] for row in rows))

    def add_records(
        self, records: Sequence[DatedRecord], offsets: Offsets, gaps: Collection[int] = ()
    ) -> list[DatedRecord]:
        """Index `records`, and return the latest record of each one's id as of its turn.

        `offsets` become the next offsets of their partitions, and `gaps` lists those that skipped records.
        """
        with self._get_database().open_transaction() as connection:
            stored = _select_records(connection, {record.id for record in records})
            latest, results = dict(stored), []
            for record in records:
                latest[record.id] = result = _merge_records(latest.get(record.id), record)
                results.append(result)
            connection.executemany(
                "INSERT OR REPLACE INTO update_times VALUES (?, ?, ?, ?, ?, ?)",
                sorted(record for dish_id, record in latest.items() if record is not stored.get(dish_id)),
            )
            connection.executemany(
                """INSERT INTO offsets VALUES (?, ?, ?)
                ON CONFLICT DO UPDATE SET next = excluded.next, has_gap = has_gap OR excluded.has_gap""",
                [(partition, offset, partition in gaps) for partition, offset in offsets.items()],
            )
        return results

    def close(self) -> None:
        if self._database:
            self._database.close()

    def _get_database(self) -> Database:
        self._database = self._database or Database(self._select_path(), _SCHEMA)
        return self._database

    def _select_path(self) -> Path:
        """On Kafka, a text worker needs DISHSTREAM_HOME for nothing else, so it may be read-only."""
        with suppress(OSError):
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if os.access(self._path.parent, os.W_OK):
            return self._path
        _logger.warning("DISHSTREAM_HOME is not writable, so `updated_at` is indexed again at each start")
        self._temporary_directory = TemporaryDirectory(prefix="dishstream-")
        return Path(self._temporary_directory.name, self._path.name)


def _select_records(connection: Connection, ids: Collection[str]) -> Mapping[str, DatedRecord]:
    return {
        row[0]: DatedRecord._make(row)
        for chunk in batched(ids, _MAX_KEYS_PER_QUERY, strict=False)
        for row in connection.execute(
            f"SELECT * FROM update_times WHERE id IN ({','.join('?' * len(chunk))})", chunk
        )
    }


def _merge_records(old: DatedRecord | None, new: DatedRecord) -> DatedRecord:
    if old is None:
        return new
    if new.updated_at <= old.updated_at:
        return old
    previous = old[4:] if old.partition == new.partition else old[2:4]
    return DatedRecord._make(new[:4] + previous)

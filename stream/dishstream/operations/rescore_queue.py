"""Each id's current record in a temporary SQLite file, so that `rescore` needs bounded memory."""

import sqlite3
from collections.abc import Collection, Iterable
from itertools import groupby
from typing import Any

import msgspec

from dishstream.events.ordering import RecordVersion
from dishstream.events.records import DecodedBatch, decode_key
from dishstream.events.topics import Batch, Headers, Offsets, Topic
from dishstream.utils.timestamps import to_microseconds

_SCHEMA = """
    CREATE TABLE records (
        id TEXT PRIMARY KEY, is_listed INTEGER, updated_at INTEGER, timestamp INTEGER,
        log_partition INTEGER, log_offset INTEGER, record BLOB, is_queued INTEGER);
    CREATE INDEX queued_records ON records (log_partition, log_offset) WHERE is_queued;
"""


class _StoredRecord(msgspec.Struct, array_like=True):
    offset: int
    timestamp: int
    key: bytes | None
    value: bytes | None
    headers: Headers


_RECORD_DECODER = msgspec.msgpack.Decoder(_StoredRecord)


class RescoreQueue:
    def __init__(self) -> None:
        # An empty path selects a file that SQLite deletes, even if the process is killed.
        self._connection = sqlite3.connect("")
        self._connection.executescript(_SCHEMA)

    def add_records(self, batch: Batch, decoded: DecodedBatch, stale_rows: Collection[int] = ()) -> set[str]:
        """Store the records that are current, and return their ids. This removes those ids from the queue."""
        dishes, dish_rows, non_dishes, _ = decoded
        ids = dict(zip(dish_rows, dishes.ids, strict=True))
        ids |= {row: decode_key(batch.records[row].key) for row, error in non_dishes.items() if not error}
        update_times = {
            dish_rows[index]: to_microseconds(dish.updated_at)
            for index, dish in dishes.annotated_dishes.items()
            if dish.updated_at
        }
        replaced_ids = set()
        for row, dish_id in sorted(ids.items()):
            record = batch.records[row]
            version = RecordVersion(update_times.get(row), record.timestamp, batch.partition, record.offset)
            old = self._connection.execute(
                "SELECT is_listed, updated_at, timestamp, log_partition, log_offset "
                "FROM records WHERE id = ?",
                (dish_id,),
            ).fetchone()
            if row in stale_rows or (old and not version.supersedes(RecordVersion(*old[1:]), old[0])):
                continue
            if old and version.updated_at is None:
                version = version._replace(updated_at=old[1])
            stored = _StoredRecord(record.offset, record.timestamp, record.key, record.value, record.headers)
            self._connection.execute(
                "INSERT OR REPLACE INTO records VALUES (?, ?, ?, ?, ?, ?, ?, 0)",
                (dish_id, row not in non_dishes, *version, msgspec.msgpack.encode(stored)),
            )
            replaced_ids.add(dish_id)
        return replaced_ids

    def select_records(self, end_offsets: Offsets) -> None:
        """Queue the stored records that precede `end_offsets`."""
        self._connection.executemany(
            "UPDATE records SET is_queued = 1 WHERE log_partition = ? AND log_offset < ?", end_offsets.items()
        )

    def pop_records(self, limit: int) -> list[Batch]:
        return _build_batches(
            self._connection.execute(
                """UPDATE records SET is_queued = 0 WHERE rowid IN (
                    SELECT rowid FROM records WHERE is_queued ORDER BY log_partition, log_offset LIMIT ?)
                RETURNING log_partition, log_offset, record""",
                (limit,),
            )
        )

    def get_records(self, ids: Collection[str]) -> list[Batch]:
        query = "SELECT log_partition, log_offset, record FROM records WHERE id = ?"
        return _build_batches(self._connection.execute(query, (dish_id,)).fetchone() for dish_id in ids)

    def close(self) -> None:
        self._connection.close()


def _build_batches(rows: Iterable[tuple[Any, ...]]) -> list[Batch]:
    return [
        Batch(Topic.DISHES, partition, [_RECORD_DECODER.decode(row[2]) for row in partition_rows])
        for partition, partition_rows in groupby(sorted(rows), key=lambda row: row[0])
    ]

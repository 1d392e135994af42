"""The embedded log's schema and queries. Every function runs in the caller's transaction."""

from collections.abc import Iterable, Sequence
from contextlib import closing
from itertools import batched, groupby
from sqlite3 import Connection

from dishstream.events.topics import INPUT_TOPICS, Message, Role, Topic
from dishstream.log.sqlite import chunks

SCHEMA = (
    # `stop` is the next offset, and persists after records expire. `size` is the total bytes of all chunks.
    """CREATE TABLE IF NOT EXISTS topics (
        topic TEXT PRIMARY KEY, stop INTEGER NOT NULL, size INTEGER NOT NULL)""",
    """CREATE TABLE IF NOT EXISTS chunks (
        topic TEXT NOT NULL, start INTEGER NOT NULL, stop INTEGER NOT NULL, timestamp INTEGER NOT NULL,
        key BLOB, body BLOB NOT NULL, PRIMARY KEY (topic, stop))""",
    "CREATE INDEX IF NOT EXISTS chunks_by_key ON chunks (key, stop) WHERE key IS NOT NULL",
    """CREATE TABLE IF NOT EXISTS commits (
        role TEXT NOT NULL, topic TEXT NOT NULL, next INTEGER NOT NULL, PRIMARY KEY (role, topic))""",
)
_CONSUMER_ROLE_BY_TOPIC = {
    topic: role for role, topics in INPUT_TOPICS.items() for topic in topics if role is not Role.CATALOG
}
_RETAINED_TOPICS = (Topic.EXAMPLES, Topic.CORRECTIONS)
_ROW_OVERHEAD_BYTES = 64
_MAX_READ_BYTES = 8 << 20
_MAX_QUERY_PARAMETERS = 10_000
# Bounds the time for which expiry holds the write lock. The next transaction deletes the remainder.
_MAX_DELETE_BYTES = 32 << 20

# A key and a chunk. The key is set only in the compacted topic, whose chunks hold one record each.
type Row = tuple[bytes | None, chunks.Chunk]


def build_rows(topic: Topic, messages: Sequence[Message]) -> list[Row]:
    if topic is Topic.CORRECTIONS:
        return [(message[0], chunk) for message in messages for chunk in chunks.pack_chunks([message])]
    return [(None, chunk) for chunk in chunks.pack_chunks(messages)]


def insert_rows(connection: Connection, topic: Topic, rows: Iterable[Row], timestamp: int) -> int:
    """Append `rows` to `topic`, and return its new end offset."""
    stop, size = _get_end_offset_and_size(connection, topic)
    for key, (record_count, body) in rows:
        row = (topic, stop, stop + record_count, timestamp, key, body)
        connection.execute("INSERT INTO chunks VALUES (?, ?, ?, ?, ?, ?)", row)
        stop += record_count
        size += len(body) + _ROW_OVERHEAD_BYTES
    connection.execute("INSERT OR REPLACE INTO topics VALUES (?, ?, ?)", (topic, stop, size))
    return stop


def read_records(
    connection: Connection, topic: Topic, offset: int, record_count: int
) -> list[chunks.StoredRecord]:
    """Read from `offset` to the end of a chunk, so the result may exceed `record_count` records."""
    query = "SELECT start, stop, timestamp, body FROM chunks WHERE topic = ? AND stop > ? ORDER BY stop"
    records: list[chunks.StoredRecord] = []
    size = 0
    with closing(connection.execute(query, (topic, offset))) as cursor:
        for start, stop, timestamp, body in cursor:
            records += chunks.unpack_chunk(start, stop, timestamp, body)[max(0, offset - start) :]
            size += len(body)
            if len(records) >= record_count or size >= _MAX_READ_BYTES:
                break
    return records


def find_keyed_records(connection: Connection, key_suffixes: Sequence[bytes]) -> list[chunks.StoredRecord]:
    """Return the compacted topic's records whose key ends with one of `key_suffixes`, in offset order."""
    rows: set[tuple[int, int, int, bytes]] = set()
    # One scan of the index per suffix length, which reads no other row.
    for length, group in groupby(sorted(key_suffixes, key=len), len):
        for suffixes in batched(group, _MAX_QUERY_PARAMETERS):
            query = f"""SELECT start, stop, timestamp, body FROM chunks INDEXED BY chunks_by_key
                WHERE key IS NOT NULL AND substr(key, -{length}) IN ({",".join("?" * len(suffixes))})"""
            rows.update(connection.execute(query, suffixes))
    return [record for row in sorted(rows) for record in chunks.unpack_chunk(*row)]


def get_offset_range(connection: Connection, topic: Topic) -> range:
    query = """SELECT
        coalesce((SELECT start FROM chunks WHERE topic = :topic ORDER BY stop LIMIT 1), stop), stop
        FROM topics WHERE topic = :topic"""
    return range(*(connection.execute(query, {"topic": topic}).fetchone() or (0, 0)))


def get_offset_at(connection: Connection, topic: Topic, timestamp: int) -> int:
    end_offset = get_offset_range(connection, topic).stop
    query = "SELECT start FROM chunks WHERE topic = ? AND timestamp >= ? ORDER BY stop LIMIT 1"
    row = connection.execute(query, (topic, timestamp)).fetchone()
    return row[0] if row else end_offset


def get_committed_offset(connection: Connection, role: Role, topic: Topic) -> int:
    row = connection.execute(
        "SELECT next FROM commits WHERE role = ? AND topic = ?", (role, topic)
    ).fetchone()
    return max(row[0] if row else 0, get_offset_range(connection, topic).start)


def commit_offset(connection: Connection, role: Role, topic: Topic, offset: int) -> None:
    # The text worker copies a correction to a unique key in the transaction that commits it.
    if topic is Topic.CORRECTIONS and role is Role.TEXT:
        _compact_corrections(connection, get_committed_offset(connection, role, topic), offset)
    connection.execute("INSERT OR REPLACE INTO commits VALUES (?, ?, ?)", (role, topic, offset))


def delete_expired_chunks(connection: Connection, topic: Topic, min_timestamp: int, max_bytes: int) -> None:
    """Delete the oldest chunks that precede `min_timestamp` or exceed `max_bytes`, unless uncommitted."""
    if topic in _RETAINED_TOPICS:
        return
    end_offset, size = _get_end_offset_and_size(connection, topic)
    role = _CONSUMER_ROLE_BY_TOPIC.get(topic)
    committed_offset = end_offset if role is None else get_committed_offset(connection, role, topic)
    # The catalog is optional, so it holds back expiry only once it has run.
    query = "SELECT next FROM commits WHERE role = ? AND topic = ?"
    for (catalog_offset,) in connection.execute(query, (Role.CATALOG, topic)).fetchall():
        committed_offset = min(committed_offset, catalog_offset)
    query = "SELECT stop, timestamp, length(body) FROM chunks WHERE topic = ? AND stop <= ? ORDER BY stop"
    delete_before_offset = freed_bytes = 0
    with closing(connection.execute(query, (topic, committed_offset))) as cursor:
        for stop, timestamp, length in cursor:
            is_retained = timestamp >= min_timestamp and size - freed_bytes <= max_bytes
            if is_retained or freed_bytes >= _MAX_DELETE_BYTES:
                break
            delete_before_offset = stop
            freed_bytes += length + _ROW_OVERHEAD_BYTES
    if delete_before_offset:
        connection.execute("DELETE FROM chunks WHERE topic = ? AND stop <= ?", (topic, delete_before_offset))
        connection.execute("UPDATE topics SET size = size - ? WHERE topic = ?", (freed_bytes, topic))


def _compact_corrections(connection: Connection, start: int, stop: int) -> None:
    """Delete corrections superseded by one in the newly committed offsets from `start` to `stop`."""
    query = "SELECT key, stop FROM chunks WHERE topic = ? AND stop > ? AND stop <= ?"
    processed = connection.execute(query, (Topic.CORRECTIONS, start, stop)).fetchall()
    connection.executemany("DELETE FROM chunks WHERE key = ? AND stop < ?", processed)


def _get_end_offset_and_size(connection: Connection, topic: Topic) -> tuple[int, int]:
    return connection.execute("SELECT stop, size FROM topics WHERE topic = ?", (topic,)).fetchone() or (0, 0)

"""The embedded log: one SQLite file, with one partition per topic and one process per role."""

import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing, suppress
from functools import partial
from sqlite3 import Connection

import structlog

from dishstream.events.topics import INPUT_TOPICS, Batch, Message, Offsets, Role, Topic
from dishstream.log.base import Worker
from dishstream.log.sqlite import tables
from dishstream.log.sqlite.chunks import StoredRecord
from dishstream.log.sqlite.role_lock import RoleLock
from dishstream.settings import Settings
from dishstream.utils.database import Database
from dishstream.utils.retry import ShutdownRequestedError, retry_until_available

_POLL_TIMEOUT_SECONDS = 0.03
_RETENTION_INTERVAL_SECONDS = 60
_logger = structlog.get_logger()


class SqliteReader:
    def __init__(self, database: Database, topic: Topic, offset: int) -> None:
        self.topic = topic
        self._database = database
        self._last_record_time = 0.0
        self.seek(offset)

    def seek(self, offset: int) -> None:
        with self._database.open_connection() as connection:
            retained = tables.get_offset_range(connection, self.topic)
        self.offsets = {0: offset if retained.start <= offset <= retained.stop else retained.start}
        self._buffer: list[StoredRecord] = []

    def poll(self, limit: int, timeout: float) -> list[Batch]:
        return _poll_readers([self], limit, timeout)

    def read_records(self, limit: int) -> list[StoredRecord]:
        if len(self._buffer) < limit:
            offset = self._buffer[-1].offset + 1 if self._buffer else self.offsets[0]
            with self._database.open_connection() as connection:
                self._buffer += tables.read_records(connection, self.topic, offset, limit - len(self._buffer))
        records, self._buffer = self._buffer[:limit], self._buffer[limit:]
        if records:
            self.offsets[0] = records[-1].offset + 1
            self._last_record_time = time.monotonic()
        return records

    @property
    def poll_interval(self) -> float:
        """Seconds between queries. SQLite has no notifications, so an active topic is polled faster."""
        return 0.003 if time.monotonic() - self._last_record_time < 0.25 else 0.015

    def close(self) -> None:
        self._buffer = []


def _poll_readers(readers: Sequence[SqliteReader], limit: int, timeout: float) -> list[Batch]:
    """Return a batch from the first of `readers` that has records within `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while True:
        for reader in readers:
            if records := reader.read_records(limit):
                return [Batch(reader.topic, 0, records)]
        remaining = deadline - time.monotonic()
        if remaining <= 0:
            return []
        time.sleep(min(remaining, *(reader.poll_interval for reader in readers)))


class SqliteLog:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._database = Database(settings.home / "log.sqlite", tables.SCHEMA)

    def append(self, topic: Topic, messages: Sequence[Message]) -> Offsets:
        return {0: self._write_and_commit({topic: messages}, {})[topic]} if messages else {}

    def append_deferred(self, topic: Topic, build_messages: Callable[[], Sequence[Message]]) -> None:
        with self._database.open_transaction() as connection:
            if messages := build_messages():
                self._delete_expired(connection, [topic])
                tables.insert_rows(
                    connection, topic, tables.build_rows(topic, messages), int(time.time() * 1000)
                )

    def open_reader(self, topic: Topic, offsets: Offsets | None = None) -> SqliteReader:
        return SqliteReader(self._database, topic, (offsets or {}).get(0, 0))

    def find_corrections(self, key_suffixes: Sequence[bytes]) -> list[Batch]:
        with self._database.open_connection() as connection:
            records = tables.find_keyed_records(connection, key_suffixes)
        return [Batch(Topic.CORRECTIONS, 0, records)] if records else []

    def get_offset_ranges(self, topic: Topic) -> dict[int, range]:
        with self._database.open_connection() as connection:
            return {0: tables.get_offset_range(connection, topic)}

    def get_offsets_at(self, topic: Topic, timestamp: int) -> Offsets:
        with self._database.open_connection() as connection:
            return {0: tables.get_offset_at(connection, topic, timestamp)}

    def get_committed_offsets(self, role: Role, topic: Topic) -> Offsets:
        with self._database.open_connection() as connection:
            return {0: tables.get_committed_offset(connection, role, topic)}

    def is_running(self, role: Role) -> bool:
        with closing(RoleLock(self._settings.home, role)) as lock:
            return not lock.try_acquire(shared=True)

    def consume(self, role: Role, worker: Worker, stop: threading.Event) -> None:
        with (
            suppress(ShutdownRequestedError),
            closing(
                retry_until_available(partial(RoleLock, self._settings.home, role), stop, "the log")
            ) as lock,
        ):
            if not lock.try_acquire():
                _logger.info("waiting for the process that holds the role lock to exit", role=str(role))
            while not lock.try_acquire():
                if stop.wait(0.1):
                    return
            self._run_worker(role, worker, stop)

    def close(self) -> None:
        self._database.close()

    def _run_worker(self, role: Role, worker: Worker, stop: threading.Event) -> None:
        readers = retry_until_available(
            lambda: [
                self.open_reader(topic, self.get_committed_offsets(role, topic))
                for topic in INPUT_TOPICS[role]
            ],
            stop,
            "the log",
        )
        committed_offsets = {(role, reader.topic): reader.offsets[0] for reader in readers}
        worker.assign([(reader.topic, 0) for reader in readers])
        next_retention_time = 0.0
        while not stop.is_set():
            batches = retry_until_available(
                partial(_poll_readers, readers, max(0, worker.get_capacity()), _POLL_TIMEOUT_SECONDS),
                stop,
                "the log",
            )
            result = worker.process(batches)
            commit_offsets = {}
            for reader in readers:
                partition = (reader.topic, 0)
                if partition in result.seek_offsets:
                    retry_until_available(
                        partial(reader.seek, result.seek_offsets[partition]), stop, "the log"
                    )
                position = reader.offsets[0]
                commit_offsets[role, reader.topic] = min(
                    position, result.pending_offsets.get(partition, position)
                )
            if commit_offsets != committed_offsets or any(result.outgoing.values()):
                changed_offsets = dict(commit_offsets.items() - committed_offsets.items())
                retry_until_available(
                    partial(self._write_and_commit, result.outgoing, changed_offsets), stop, "the log"
                )
                committed_offsets = commit_offsets
            if time.monotonic() > next_retention_time:
                retry_until_available(self._apply_retention, stop, "the log")
                next_retention_time = time.monotonic() + _RETENTION_INTERVAL_SECONDS

    def _write_and_commit(
        self, outgoing: Mapping[Topic, Sequence[Message]], commit_offsets: Mapping[tuple[Role, Topic], int]
    ) -> dict[Topic, int]:
        """Write outputs and commit input offsets in one transaction. Return each topic's end offset."""
        rows = {topic: tables.build_rows(topic, messages) for topic, messages in outgoing.items() if messages}
        with self._database.open_transaction() as connection:
            for (role, topic), offset in commit_offsets.items():
                tables.commit_offset(connection, role, topic, offset)
            self._delete_expired(connection, [*rows, *(topic for _, topic in commit_offsets)])
            now = int(time.time() * 1000)
            return {
                topic: tables.insert_rows(connection, topic, topic_rows, now)
                for topic, topic_rows in rows.items()
            }

    def _apply_retention(self) -> None:
        """Apply retention to all topics, including those that receive no writes."""
        with self._database.open_transaction() as connection:
            self._delete_expired(connection, Topic)

    def _delete_expired(self, connection: Connection, topics: Iterable[Topic]) -> None:
        min_timestamp = int((time.time() - self._settings.retention_hours * 3600) * 1000)
        for topic in topics:
            tables.delete_expired_chunks(
                connection, topic, min_timestamp, self._settings.embedded_topic_bytes
            )

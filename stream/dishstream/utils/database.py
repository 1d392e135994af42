"""A durable SQLite database with owner-only permissions, shared between processes and threads."""

import os
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import tenacity

from dishstream.errors import DishstreamError, ServiceUnavailableError

FORMAT = 1
_LOCK_TIMEOUT_SECONDS = 30
_RETRY_DELAY_SECONDS = 0.0005
_PRAGMAS = (
    "page_size = 8192",
    "journal_mode = WAL",
    "synchronous = FULL",
    "fullfsync = ON",
    "secure_delete = OFF",
    f"journal_size_limit = {32 << 20}",
)
_file_creation_lock = threading.Lock()


class Database:
    """A connection pool. The file is opened lazily, so the object stays usable after an outage."""

    def __init__(self, path: Path, schema: Sequence[str]) -> None:
        self._path = path
        self._schema = schema
        self._idle_connections: list[sqlite3.Connection] = []
        self._write_lock = threading.Lock()

    @contextmanager
    def open_connection(self) -> Iterator[sqlite3.Connection]:
        try:
            connection = self._acquire_connection()
            try:
                yield connection
            finally:
                connection.rollback()
                self._idle_connections.append(connection)
        except sqlite3.ProgrammingError:
            raise
        except (sqlite3.DatabaseError, OSError) as error:
            raise build_storage_error(self._path, error) from error

    @contextmanager
    def open_transaction(self) -> Iterator[sqlite3.Connection]:
        """Yield a connection in a write transaction, which is durable when the block exits."""
        with self._write_lock, self.open_connection() as connection:
            _execute_with_lock_retries(connection, "BEGIN IMMEDIATE")
            yield connection
            connection.commit()

    def close(self) -> None:
        while self._idle_connections:
            self._idle_connections.pop().close()

    def _acquire_connection(self) -> sqlite3.Connection:
        try:
            return self._idle_connections.pop()
        except IndexError:
            return self._connect()

    def _connect(self) -> sqlite3.Connection:
        with _file_creation_lock:
            # Closing any descriptor of the file releases this process's SQLite locks, so open it only once.
            if not self._path.exists():
                self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                os.close(os.open(self._path, os.O_CREAT | os.O_WRONLY, 0o600))
        connection = sqlite3.connect(self._path, isolation_level=None, check_same_thread=False)
        try:
            for pragma in _PRAGMAS:
                _execute_with_lock_retries(connection, f"PRAGMA {pragma}")
            self._ensure_schema(connection)
        except BaseException:
            connection.close()
            raise
        return connection

    def _ensure_schema(self, connection: sqlite3.Connection) -> None:
        (file_format,) = connection.execute("PRAGMA user_version").fetchone()
        if file_format == 0:
            _execute_with_lock_retries(connection, "BEGIN IMMEDIATE")
            for statement in (*self._schema, f"PRAGMA user_version = {FORMAT}"):
                connection.execute(statement)
            connection.commit()
        elif file_format != FORMAT:
            raise DishstreamError(
                f"{self._path} has format {file_format} and this release reads format {FORMAT}; "
                "upgrade dishstream"
            )


def build_storage_error(path: Path, error: Exception) -> ServiceUnavailableError:
    return ServiceUnavailableError(
        f"cannot use {path} ({error}); check the free space and permissions of DISHSTREAM_HOME"
    )


def _is_busy(error: BaseException) -> bool:
    return (
        isinstance(error, sqlite3.OperationalError) and error.sqlite_errorcode & 0xFF == sqlite3.SQLITE_BUSY
    )


def _execute_with_lock_retries(connection: sqlite3.Connection, statement: str) -> None:
    """Execute `statement`, polling for the lock: SQLite's 100 ms backoff would starve this writer."""
    connection.execute("PRAGMA busy_timeout = 0")
    try:
        tenacity.Retrying(
            retry=tenacity.retry_if_exception(_is_busy),
            wait=tenacity.wait_fixed(_RETRY_DELAY_SECONDS),
            stop=tenacity.stop_after_delay(_LOCK_TIMEOUT_SECONDS),
            reraise=True,
        )(connection.execute, statement)
    finally:
        connection.execute(f"PRAGMA busy_timeout = {_LOCK_TIMEOUT_SECONDS * 1000}")

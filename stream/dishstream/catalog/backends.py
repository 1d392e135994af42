"""What differs between SQLite and PostgreSQL: connecting, locking and bulk loading."""

import os
from collections.abc import Collection, Iterable, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, Protocol

import orjson
import sqlalchemy as sql
from sqlalchemy import ColumnElement, Connection, CursorResult, Engine, Table
from sqlalchemy.dialects.postgresql import ARRAY

from dishstream.errors import DishstreamError

_LOCK_TIMEOUT_SECONDS = 30
_CONNECT_TIMEOUT_SECONDS = 3
_PAGE_BYTES = 16_384
# Transactions are begun explicitly, so that a single read costs one round trip.
_ENGINE_OPTIONS: dict[str, Any] = {
    "isolation_level": "AUTOCOMMIT",
    "max_overflow": 32,
    "hide_parameters": True,
}


class Backend(Protocol):
    engine: Engine
    begin_snapshot_statement: str

    def exists(self) -> bool:
        """Whether connecting is possible without creating anything."""

    def create_storage(self) -> None: ...

    def begin_write(self, connection: Connection) -> None:
        """Begin a transaction that excludes all other writers."""

    def insert_rows(self, connection: Connection, table: Table, rows: Iterable[tuple[Any, ...]]) -> None:
        """`rows` may be a generator, which must not use `connection`."""

    def execute_for_keys(
        self, connection: Connection, statement: str, key: str, values: Sequence[Any]
    ) -> CursorResult[Any]:
        """Execute `statement` for the rows whose column `key` is among `values`.

        SQLAlchemy's processing of each parameter would cost more than the lookup.
        """

    def match_any(self, column: ColumnElement[int], values: Collection[int]) -> ColumnElement[bool]: ...

    def update_statistics(self, connection: Connection) -> None: ...


class SqliteBackend:
    begin_snapshot_statement = "BEGIN"

    def __init__(self, path: Path) -> None:
        self._path = path
        self.engine = sql.create_engine(
            sql.URL.create("sqlite", database=str(path)),
            connect_args={"timeout": _LOCK_TIMEOUT_SECONDS},
            **_ENGINE_OPTIONS,
        )
        sql.event.listen(self.engine, "connect", self._configure_connection)

    def exists(self) -> bool:
        return self._path.exists()

    def create_storage(self) -> None:
        if not self.exists():
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            os.close(os.open(self._path, os.O_CREAT | os.O_WRONLY, 0o600))
        with self.engine.connect() as connection:
            # Applies only to a new file.
            connection.exec_driver_sql(f"PRAGMA page_size = {_PAGE_BYTES}")
            connection.exec_driver_sql("PRAGMA journal_mode = WAL")

    def begin_write(self, connection: Connection) -> None:
        connection.exec_driver_sql("PRAGMA cache_size = -65536")
        connection.exec_driver_sql("BEGIN IMMEDIATE")

    def insert_rows(self, connection: Connection, table: Table, rows: Iterable[tuple[Any, ...]]) -> None:
        placeholders = ", ".join("?" * len(table.columns))
        cursor: Any = connection.connection.cursor()
        with closing(cursor):
            cursor.executemany(f"INSERT INTO {table.name} VALUES ({placeholders})", rows)

    def execute_for_keys(
        self, connection: Connection, statement: str, key: str, values: Sequence[Any]
    ) -> CursorResult[Any]:
        placeholders = ",".join("?" * len(values))
        return connection.exec_driver_sql(f"{statement} WHERE {key} IN ({placeholders})", tuple(values))

    def match_any(self, column: ColumnElement[int], values: Collection[int]) -> ColumnElement[bool]:
        # A list of value sets can exceed the limit on bound parameters.
        members = sql.func.json_each(orjson.dumps(list(values)).decode()).table_valued("value")
        return column.in_(sql.select(members.c.value))

    def update_statistics(self, connection: Connection) -> None:
        """The default plans suit every query."""

    @staticmethod
    def _configure_connection(connection: Any, _: object) -> None:
        # FULL, because the log may delete a record as soon as its offset is committed.
        for pragma in (
            "synchronous = FULL",
            "wal_autocheckpoint = 4000",
            f"journal_size_limit = {128 << 20}",
        ):
            connection.execute(f"PRAGMA {pragma}")


class PostgresBackend:
    begin_snapshot_statement = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"

    def __init__(self, url: str, schema_name: str) -> None:
        try:
            parsed_url = sql.make_url(url)
        except sql.exc.ArgumentError, ValueError:
            parsed_url = sql.URL.create("invalid")
        if parsed_url.get_backend_name() not in ("postgresql", "postgres"):
            raise DishstreamError("DISHSTREAM_DATABASE must be a URL such as postgresql://user@host/database")
        self._schema_name = schema_name
        self.engine = sql.create_engine(
            parsed_url.set(drivername="postgresql+psycopg"),
            connect_args={
                "connect_timeout": _CONNECT_TIMEOUT_SECONDS,
                "tcp_user_timeout": _LOCK_TIMEOUT_SECONDS * 1000,
            },
            pool_pre_ping=True,
            **_ENGINE_OPTIONS,
        )
        sql.event.listen(self.engine, "connect", self._configure_connection)

    def exists(self) -> bool:
        return True

    def create_storage(self) -> None:
        with self.engine.connect() as connection:
            self.begin_write(connection)
            # `IF NOT EXISTS` would need the CREATE privilege even for an existing schema.
            if connection.scalar(sql.select(sql.func.current_schema())) is None:
                connection.execute(sql.schema.CreateSchema(self._schema_name))
            connection.commit()

    def begin_write(self, connection: Connection) -> None:
        connection.exec_driver_sql("BEGIN")
        connection.execute(sql.select(sql.func.pg_advisory_xact_lock(sql.func.hashtext(self._schema_name))))

    def insert_rows(self, connection: Connection, table: Table, rows: Iterable[tuple[Any, ...]]) -> None:
        types = [column.type.compile(connection.dialect).lower() for column in table.columns]
        cursor: Any = connection.connection.cursor()
        with cursor, cursor.copy(f"COPY {table.name} FROM STDIN (FORMAT BINARY)") as copy:
            copy.set_types(types)
            for row in rows:
                copy.write_row(row)

    def execute_for_keys(
        self, connection: Connection, statement: str, key: str, values: Sequence[Any]
    ) -> CursorResult[Any]:
        return connection.exec_driver_sql(f"{statement} WHERE {key} = ANY(%b)", (list(values),))

    def match_any(self, column: ColumnElement[int], values: Collection[int]) -> ColumnElement[bool]:
        return column == sql.any_(sql.literal(list(values), ARRAY(sql.BigInteger)))

    def update_statistics(self, connection: Connection) -> None:
        connection.exec_driver_sql("ANALYZE dishes")

    def _configure_connection(self, connection: Any, _: object) -> None:
        parameters = {
            "search_path": f'"{self._schema_name}"',
            # The best index for a filter depends on its values.
            "plan_cache_mode": "force_custom_plan",
            "jit": "off",
            "random_page_cost": "1.1",
            "lock_timeout": f"{_LOCK_TIMEOUT_SECONDS}s",
            # Releases the write lock of a suspended worker.
            "idle_in_transaction_session_timeout": f"{4 * _LOCK_TIMEOUT_SECONDS}s",
        }
        for name, value in parameters.items():
            connection.execute("SELECT set_config(%s, %s, false)", (name, value))
        connection.commit()

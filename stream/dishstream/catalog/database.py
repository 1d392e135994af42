"""Connections, transactions and migrations. Only the catalog worker and `restore` write."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import sqlalchemy as sql

from dishstream.catalog.backends import Backend, PostgresBackend, SqliteBackend
from dishstream.catalog.session import Session
from dishstream.errors import DishstreamError, ServiceUnavailableError
from dishstream.settings import Settings

SCHEMA_REVISION = "2"
# Revision 1 only lacks the name index, so it can be read before the catalog worker has migrated it.
_READABLE_REVISIONS = ("1", SCHEMA_REVISION)
_VERSION_TABLE = "alembic_version"


class CatalogNotFoundError(ServiceUnavailableError):
    def __init__(self) -> None:
        super().__init__(
            "there is no catalog yet; run `dishstream up` or `dishstream worker catalog`, "
            "and set DISHSTREAM_DATABASE if the roles are on several hosts"
        )


class Catalog:
    """Thread-safe, and connects lazily. Methods raise `ServiceUnavailableError` during an outage."""

    def __init__(self, settings: Settings) -> None:
        # One home or one database may serve several clusters, which differ by prefix.
        file_name = f"catalog.{settings.prefix}.sqlite" if settings.kafka else "catalog.sqlite"
        self._backend: Backend = (
            PostgresBackend(settings.database.get_secret_value(), settings.prefix)
            if settings.database
            else SqliteBackend(settings.home / file_name)
        )
        self._is_schema_verified = False

    def migrate(self) -> None:
        """Create the schema, or upgrade it to `SCHEMA_REVISION`."""
        from alembic import command, config, util

        with self._translate_errors():
            self._backend.create_storage()
            with self._backend.engine.connect() as connection:
                self._backend.begin_write(connection)
                configuration = config.Config(attributes={"connection": connection})
                directory = str(Path(__file__).with_name("migrations"))
                configuration.set_main_option("script_location", directory.replace("%", "%%"))
                try:
                    command.upgrade(configuration, SCHEMA_REVISION)
                except util.CommandError as error:
                    raise DishstreamError(
                        f"cannot migrate the catalog ({error}); upgrade dishstream"
                    ) from None
                connection.commit()
        self._is_schema_verified = True

    @contextmanager
    def open_session(self, *, snapshot: bool = False) -> Iterator[Session]:
        """Yield a session for reading. With `snapshot`, all of its queries see the same state."""
        with self._open_connection() as connection:
            if snapshot:
                connection.exec_driver_sql(self._backend.begin_snapshot_statement)
            yield Session(connection, self._backend)

    @contextmanager
    def open_transaction(self) -> Iterator[Session]:
        """Yield the only writing session. Its changes are durable when the block exits."""
        with self._open_connection() as connection:
            self._backend.begin_write(connection)
            yield Session(connection, self._backend)
            connection.commit()

    def close(self) -> None:
        self._backend.engine.dispose()

    @contextmanager
    def _open_connection(self) -> Iterator[sql.Connection]:
        if not self._is_schema_verified and not self._backend.exists():
            raise CatalogNotFoundError
        with self._translate_errors(), self._backend.engine.connect() as connection:
            if not self._is_schema_verified:
                _verify_schema(connection)
                self._is_schema_verified = True
            yield connection

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        # Bulk loading uses the driver directly, so its errors are not wrapped by SQLAlchemy.
        driver_error = self._backend.engine.dialect.loaded_dbapi.Error
        try:
            yield
        except (sql.exc.DBAPIError, sql.exc.TimeoutError, driver_error, OSError) as error:
            cause = str(getattr(error, "orig", error)).partition("\n")[0]
            raise ServiceUnavailableError(f"cannot use the catalog's database ({cause})") from error


def _verify_schema(connection: sql.Connection) -> None:
    if not sql.inspect(connection).has_table(_VERSION_TABLE):
        raise CatalogNotFoundError
    revision = connection.exec_driver_sql(f"SELECT version_num FROM {_VERSION_TABLE}").scalar()
    if revision not in _READABLE_REVISIONS:
        raise ServiceUnavailableError(
            f"the catalog has schema revision {revision}, and this release reads {SCHEMA_REVISION}; "
            "run the same release in every role"
        )

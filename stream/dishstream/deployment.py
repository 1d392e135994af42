"""Selects the log, registry and database backends for the embedded or the cluster deployment."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

from dishstream.log.base import Log
from dishstream.operations.versions import ensure_first_version
from dishstream.registry.base import Store
from dishstream.registry.versions import VersionRegistry
from dishstream.settings import Settings, load_settings

if TYPE_CHECKING:
    from dishstream.catalog.database import Catalog


def open_log(settings: Settings) -> Log:
    if settings.schema_registry:
        from dishstream.log.schema_registry.log import TranscodingLog

        return TranscodingLog(_open_backend_log(settings), settings)
    return _open_backend_log(settings)


def _open_backend_log(settings: Settings) -> Log:
    if settings.kafka:
        from dishstream.log.kafka.log import KafkaLog

        return KafkaLog(settings)
    from dishstream.log.sqlite.log import SqliteLog

    return SqliteLog(settings)


def open_store(settings: Settings) -> Store:
    if settings.redis:
        from dishstream.registry.redis import RedisStore

        return RedisStore(settings)
    from dishstream.registry.sqlite import SqliteStore

    return SqliteStore(settings)


@dataclass(frozen=True)
class Deployment:
    settings: Settings
    log: Log
    versions: VersionRegistry
    resources: ExitStack = field(default_factory=ExitStack)

    @cached_property
    def catalog(self) -> "Catalog":
        """Opened on first use, because most commands need not import SQLAlchemy."""
        from dishstream.catalog.database import Catalog

        return self.resources.enter_context(closing(Catalog(self.settings)))


@contextmanager
def connect(settings: Settings | None = None) -> Iterator[Deployment]:
    """Open the log and the registry of `settings` (default: the environment), creating the first version."""
    settings = settings or load_settings()
    with closing(open_log(settings)) as log, closing(open_store(settings)) as store:
        versions = VersionRegistry(store)
        ensure_first_version(log, versions)
        with ExitStack() as resources:
            yield Deployment(settings, log, versions, resources)

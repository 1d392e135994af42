"""Backup and restore of everything that cannot be recomputed, as one gzipped JSON Lines file."""

import gzip
import itertools
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, TypeAdapter
from pydantic_core import to_json

from dishstream.catalog import schema
from dishstream.catalog.database import Catalog, CatalogNotFoundError
from dishstream.catalog.rows import DishRow, HistoryRow
from dishstream.errors import DishstreamError
from dishstream.events.topics import Message, Role, Topic
from dishstream.log.base import Log, read_all
from dishstream.registry.versions import SERVING_ALIAS, VersionRegistry
from dishstream.serving.corrections import CorrectionIndex

# Format 1 has only `examples` and `corrections`.
_HEADERS = (b'{"dishstream_backup":1}\n', b'{"dishstream_backup":2}\n')
_BATCH_SIZE = 2_000
_CONFIG = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")
_LEGENDS_TABLE = "legends"
_ROW_ADAPTERS: dict[str, TypeAdapter[Any]] = {
    schema.dishes.name: TypeAdapter(DishRow, config=_CONFIG),
    schema.history.name: TypeAdapter(HistoryRow, config=_CONFIG),
    schema.value_sets.name: TypeAdapter(tuple[int, str]),
    schema.photos.name: TypeAdapter(tuple[bytes, bytes], config=_CONFIG),
}


class _BackupRecord(BaseModel):
    """A log record, a legend of the registry, or a `row` of the catalog table that `key` names."""

    model_config = _CONFIG

    topic: Literal["examples", "corrections", "legends", "catalog"]
    key: bytes | None
    value: bytes | None = None
    row: list[Any] = []

    def load_row(self) -> tuple[Any, ...]:
        row: tuple[Any, ...] = _ROW_ADAPTERS[(self.key or b"").decode()].validate_json(to_json(self.row))
        return row

    @property
    def kind(self) -> str:
        """The topic, or the name of the catalog table."""
        return (self.key or b"").decode() if self.topic == "catalog" else self.topic


def write_backup(log: Log, versions: VersionRegistry, catalog: Catalog, path: Path) -> Counter[str]:
    """Write a backup to `path` atomically, and return the record count of each topic and table."""
    if start_offset := log.get_offset_ranges(Topic.EXAMPLES)[0].start:
        raise DishstreamError(
            f"the examples log starts at offset {start_offset}, not 0, so a backup would be incomplete"
        )
    counts: Counter[str] = Counter()
    temporary_path = path.parent / f"{path.name}.partial"
    try:
        temporary_path.touch(mode=0o600)
        with gzip.open(temporary_path, "wb", compresslevel=3) as file:
            file.write(_HEADERS[-1])
            entries = itertools.chain(_export_log(log), _export_legends(versions), _export_catalog(catalog))
            for chunk in itertools.batched(entries, _BATCH_SIZE, strict=False):
                lines = (f"{entry.model_dump_json(exclude_defaults=True)}\n" for entry in chunk)
                file.write("".join(lines).encode())
                counts.update(entry.kind for entry in chunk)
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)
    return counts


def restore_backup(log: Log, versions: VersionRegistry, catalog: Catalog, path: Path) -> Counter[str]:
    """Load the backup at `path` into a new deployment, or resume an interrupted restore of the same file."""
    if running := [role for role in Role if role is not Role.API and log.is_running(role)]:
        raise DishstreamError(f"stop the workers before a restore; running: {', '.join(running)}")
    # Validate the whole file before the first write, so that a corrupt file changes nothing.
    counts = Counter(entry.kind for entry in _read_backup(path, validate_rows=True))
    entries = _read_backup(path)
    existing_records = (record for batch in read_all(log, Topic.EXAMPLES) for record in batch.records)
    if any(versions.list_version_numbers()) or any(
        record.value != getattr(next(entries, None), "value", b"") for record in existing_records
    ):
        raise DishstreamError("this deployment has already learned; restore into a new one")
    if counts[schema.dishes.name]:
        catalog.migrate()
        with catalog.open_session() as session:
            if session.get_last_number() and session.get_state("created_at"):
                raise DishstreamError("this deployment's catalog has dishes; restore into a new one")
    # With no version, the learner recovers as it does after a registry loss, with holds and exclusions.
    versions.store.write({SERVING_ALIAS: None, ("versions", "0"): None})
    for topic, group in itertools.groupby(entries, key=lambda entry: entry.topic):
        if topic == "catalog":
            _import_catalog(catalog, group)
        elif topic == "legends":
            versions.store.write(
                {(_LEGENDS_TABLE, (entry.key or b"").decode()): entry.value for entry in group}
            )
        else:
            messages: Iterator[Message] = ((entry.key, entry.value, ()) for entry in group)
            for chunk in itertools.batched(messages, _BATCH_SIZE, strict=False):
                log.append(Topic(topic), chunk)
    return counts


def _export_log(log: Log) -> Iterator[_BackupRecord]:
    for batch in read_all(log, Topic.EXAMPLES):
        for record in batch.records:
            yield _BackupRecord(topic="examples", key=record.key, value=record.value)
    # Journal entries, because they keep their order and their times in another log.
    index = CorrectionIndex(log)
    index.catch_up()
    corrections = (item.model_copy(update={"is_example": False}) for item in index.iter_corrections())
    messages = [item.to_journal_message() for item in corrections]
    for key, value, _ in messages + [item.to_journal_message() for item in index.list_photo_conflicts()]:
        yield _BackupRecord(topic="corrections", key=key, value=value)


def _export_legends(versions: VersionRegistry) -> Iterator[_BackupRecord]:
    for source, legend in versions.store.items(_LEGENDS_TABLE).items():
        yield _BackupRecord(topic="legends", key=source.encode(), value=legend)


def _export_catalog(catalog: Catalog) -> Iterator[_BackupRecord]:
    with suppress(CatalogNotFoundError), catalog.open_session(snapshot=True) as session:
        for name, adapter in _ROW_ADAPTERS.items():
            for row in session.iter_rows(schema.METADATA.tables[name]):
                cells = adapter.dump_python(adapter.validate_python(tuple(row)), mode="json")
                yield _BackupRecord(topic="catalog", key=name.encode(), row=cells)


def _import_catalog(catalog: Catalog, entries: Iterable[_BackupRecord]) -> None:
    catalog.migrate()
    with catalog.open_transaction() as session:
        for table in schema.METADATA.tables.values():
            session.clear_table(table)
        for name, group in itertools.groupby(entries, key=lambda entry: entry.kind):
            for rows in itertools.batched((entry.load_row() for entry in group), _BATCH_SIZE, strict=False):
                if name == schema.dishes.name:
                    # The offsets are those of another log.
                    session.save_dishes([DishRow(*row)._replace(log_partition=-1) for row in rows], {})
                else:
                    session.replace_rows(schema.METADATA.tables[name], (), rows)
        name_index = session.open_name_index()
        while name_index.needs_update():
            name_index.update_segments()
        session.update_statistics()


def _read_backup(path: Path, validate_rows: bool = False) -> Iterator[_BackupRecord]:
    try:
        with gzip.open(path, "rb") as file:
            if file.readline(len(_HEADERS[0])) not in _HEADERS:
                raise ValueError("invalid backup header")
            for entry in map(_BackupRecord.model_validate_json, file):
                if validate_rows and entry.topic == "catalog":
                    entry.load_row()
                yield entry
    except gzip.BadGzipFile, EOFError, zlib.error, ValueError, KeyError:
        raise DishstreamError(f"{path} is damaged, or was not written by `dishstream backup`") from None

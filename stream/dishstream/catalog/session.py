"""The catalog's queries, on one connection."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import batched
from operator import attrgetter
from typing import Any

import orjson
import sqlalchemy as sql
from sqlalchemy import Column, Connection, Table

from dishstream.catalog import schema
from dishstream.catalog.backends import Backend
from dishstream.catalog.name_index import NameIndex
from dishstream.catalog.rows import (
    DishRow,
    HistoryRow,
    PendingRow,
    decode_members,
)
from dishstream.catalog.search import DishFilter, DishSearch
from dishstream.events.labels import Labels
from dishstream.events.topics import Offsets, Topic

_MAX_KEYS_PER_QUERY = 5_000
_dishes = schema.dishes.c
_get_indexed_fields = attrgetter("search_terms", "source_hash", "values_id")
_SELECT_DISH = sql.select(schema.dishes).where(_dishes.id == sql.bindparam("id"))
_SELECT_PHOTO = sql.select(schema.photos.c.result).where(schema.photos.c.id == sql.bindparam("id"))


class Session:
    def __init__(self, connection: Connection, backend: Backend) -> None:
        self._connection, self._backend = connection, backend

    def get_dish(self, dish_id: bytes) -> DishRow | None:
        row = self._connection.execute(_SELECT_DISH, {"id": dish_id}).first()
        return DishRow(*row) if row else None

    def get_dishes(self, ids: Collection[bytes]) -> dict[bytes, DishRow]:
        return {row[1]: DishRow(*row) for row in self._select_by_key(_dishes.id, ids, *_dishes)}

    def get_dish_columns(self, ids: Collection[bytes], *names: str) -> dict[bytes, Sequence[Any]]:
        """Return only the columns `names` of each dish, which is faster than `get_dishes`."""
        columns = (_dishes[name] for name in names)
        return {row[0]: row[1:] for row in self._select_by_key(_dishes.id, ids, _dishes.id, *columns)}

    def list_dishes(self, dish_filter: DishFilter, after: int, limit: int) -> list[DishRow]:
        """Return the listed dishes that match `dish_filter` and have a number above `after`, in order."""
        search = DishSearch(self._connection, self._backend, dish_filter, self.open_name_index)
        numbers = search.find_numbers(after, limit)
        rows = (DishRow(*row) for row in self._select_by_key(_dishes.number, numbers, *_dishes))
        return sorted(row for row in rows if row.prediction)

    def get_last_number(self) -> int:
        return self._connection.scalar(sql.select(sql.func.max(_dishes.number))) or 0

    def list_revisions(self, dish: DishRow) -> list[HistoryRow]:
        """Return every revision of `dish` up to its own, oldest first."""
        history = schema.history.c
        query = sql.select(schema.history).where(
            history.number == dish.number, history.revision < dish.revision
        )
        rows = self._connection.execute(query.order_by(history.revision))
        return [*(HistoryRow(*row) for row in rows), dish.to_history_row()]

    def get_values(self, values_ids: Collection[int]) -> dict[int, Labels]:
        rows = self._select_by_key(schema.value_sets.c.id, values_ids, *schema.value_sets.c)
        return {values_id: decode_members(members) for values_id, members in rows}

    def get_photo(self, dish_id: bytes) -> bytes | None:
        result: bytes | None = self._connection.scalar(_SELECT_PHOTO, {"id": dish_id})
        return result

    def get_photos(self, ids: Collection[bytes]) -> dict[bytes, bytes]:
        return {row[0]: row[1] for row in self._select_by_key(schema.photos.c.id, ids, *schema.photos.c)}

    def get_pending(self, ids: Collection[bytes]) -> dict[bytes, PendingRow]:
        if self.get_earliest_due_time() is None:
            return {}
        rows = self._select_by_key(schema.pending.c.id, ids, *schema.pending.c)
        return {row[0]: PendingRow(*row) for row in rows}

    def get_earliest_due_time(self) -> int | None:
        due_time: int | None = self._connection.scalar(sql.select(sql.func.min(schema.pending.c.due)))
        return due_time

    def list_due(self, until: int, limit: int) -> list[PendingRow]:
        due = schema.pending.c.due
        query = sql.select(schema.pending).where(due <= until).order_by(due).limit(limit)
        return [PendingRow(*row) for row in self._connection.execute(query)]

    def get_state(self, name: str) -> Any:
        value = self._connection.scalar(sql.select(schema.state.c.value).where(schema.state.c.name == name))
        return None if value is None else orjson.loads(value)

    def set_state(self, name: str, value: Any) -> None:
        self.replace_rows(schema.state, [name], [(name, orjson.dumps(value))])

    def get_offsets(self, topic: Topic) -> Offsets:
        """Return the next offset of each partition of `topic` that the catalog worker has stored."""
        return dict(self.get_state(f"offsets/{topic}") or ())

    def set_offsets(self, topic: Topic, offsets: Offsets) -> None:
        self.set_state(f"offsets/{topic}", list(offsets.items()))

    def save_dishes(self, rows: Iterable[DishRow], previous: Mapping[bytes, DishRow]) -> None:
        """Delete the stored rows `previous`, and insert `rows`, which must include each of their ids."""
        changed_numbers: list[int] = []

        def collect_changes() -> Iterator[DishRow]:
            for row in rows:
                if (old := previous.get(row.id)) and _get_indexed_fields(old) != _get_indexed_fields(row):
                    changed_numbers.append(row.number)
                yield row

        self.replace_rows(schema.dishes, [row.number for row in previous.values()], collect_changes())
        if changed_numbers:
            self.open_name_index().add_changes(changed_numbers)

    def open_name_index(self) -> NameIndex:
        return NameIndex(self, self._connection)

    def save_value_sets(self, members_by_id: Mapping[int, str]) -> None:
        key = schema.value_sets.c.id
        existing = {row[0] for row in self._select_by_key(key, members_by_id, key)}
        rows = [row for row in members_by_id.items() if row[0] not in existing]
        self.replace_rows(schema.value_sets, (), rows)

    def replace_rows(self, table: Table, keys: Collection[Any], rows: Iterable[tuple[Any, ...]]) -> None:
        """Delete the rows of `table` whose first column is in `keys`, then insert `rows`."""
        for chunk in batched(keys, _MAX_KEYS_PER_QUERY, strict=False):
            self._backend.execute_for_keys(
                self._connection, f"DELETE FROM {table.name}", table.c[0].name, chunk
            )
        if rows:
            self._backend.insert_rows(self._connection, table, rows)

    def clear_table(self, table: Table) -> None:
        self._connection.execute(table.delete())

    def iter_rows(self, table: Table) -> Iterator[sql.Row[*tuple[Any, ...]]]:
        """Yield every row of `table` in key order, with bounded memory."""
        key = list(table.primary_key)
        query = page = sql.select(table).order_by(*key).limit(_MAX_KEYS_PER_QUERY)
        while rows := self._connection.execute(page).all():
            yield from rows
            last_key = (sql.literal(rows[-1]._mapping[column], column.type) for column in key)
            page = query.where(sql.tuple_(*key) > sql.tuple_(*last_key))

    def update_statistics(self) -> None:
        self._backend.update_statistics(self._connection)

    def _select_by_key(
        self, key: Column[Any], values: Collection[Any], *columns: Column[Any]
    ) -> Iterator[Sequence[Any]]:
        statement = f"SELECT {', '.join(column.name for column in columns)} FROM {key.table.name}"
        for chunk in batched(values, _MAX_KEYS_PER_QUERY, strict=False):
            yield from self._backend.execute_for_keys(self._connection, statement, key.name, chunk).all()

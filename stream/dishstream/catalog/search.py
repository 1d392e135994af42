"""Finds the numbers of the dishes that match a filter.

A query planner cannot estimate how words, sources and labels correlate, and a wrong guess scans the table.
Short probing queries therefore choose the index.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import sqlalchemy as sql
from sqlalchemy import ColumnElement, Connection

from dishstream.catalog import schema
from dishstream.catalog.backends import Backend
from dishstream.catalog.name_index import NameIndex
from dishstream.catalog.postings import BUCKET_BYTES
from dishstream.catalog.rows import DELISTED, compute_hash, encode_member, extract_search_terms
from dishstream.events.labels import LabelValue

# A criterion with fewer matches is selective: reading all of its rows is fast.
MAX_CANDIDATES = 10_000
# For a word of one bucket the name index is fast, so only a more selective criterion is faster.
MAX_NAME_CANDIDATES = 1_000
# A search reads this many rows before it uses the name index, which is slowest for the commonest words.
SCAN_WINDOW_SIZE = 3_000
# For shorter words it reads this many times as many, if the first ones suggest that this completes the page.
_WINDOW_GROWTH = 10
VERIFICATION_BATCH_SIZE = 1_000
_dishes = schema.dishes.c
_SELECT_NUMBERS = sql.select(_dishes.number)


class DishFilter(NamedTuple):
    text: str = ""
    """Each of its words must start a word of the name."""
    source: str | None = None
    labels: Sequence[tuple[str, LabelValue | None]] = ()
    """Required values. None selects the dishes that have no value for the label."""
    id: bytes | None = None


class DishSearch:
    """One search. In its queries, `+ 0` prevents the use of an index on that column."""

    def __init__(
        self,
        connection: Connection,
        backend: Backend,
        dish_filter: DishFilter,
        open_name_index: Callable[[], NameIndex],
    ) -> None:
        self._connection, self._backend, self._filter = connection, backend, dish_filter
        self._open_name_index = open_name_index
        source = dish_filter.source
        self._source_hash = None if source is None else compute_hash(source.encode(errors="replace"))
        self._prefixes = list(dict.fromkeys(extract_search_terms(dish_filter.text)))
        self._has_long_word = any(len(prefix.encode()) >= BUCKET_BYTES for prefix in self._prefixes)
        self._values_ids = self._find_value_sets() if dish_filter.labels else None

    def find_numbers(self, after: int, limit: int) -> Sequence[int]:
        """Return the first `limit` numbers above `after`, in order."""
        number, dish_filter, prefixes = _dishes.number, self._filter, self._prefixes
        if dish_filter.text.strip() and not prefixes:
            return []
        if dish_filter.id is not None:
            return self._scan_rows(_dishes.id == dish_filter.id, limit)
        criteria = self._build_criteria(_dishes.source_hash, _dishes.values_id)
        if len(criteria) + bool(prefixes) > 1:
            max_count = MAX_NAME_CANDIDATES if self._has_long_word else MAX_CANDIDATES
            for criterion in criteria:
                candidates = self._select_numbers(_SELECT_NUMBERS.where(criterion, number > after), max_count)
                if len(candidates) < max_count:
                    return self._scan_rows(self._backend.match_any(number, candidates), limit)
        last_number = self._connection.scalar(self._select_bound(sql.func.max(number))) or 0
        after = max(after, (self._connection.scalar(self._select_bound(sql.func.min(number))) or 0) - 1)
        if not prefixes:
            # With labels, their index is used, which also covers the source.
            source_column = _dishes.source_hash + 0 if dish_filter.labels else _dishes.source_hash
            query = _SELECT_NUMBERS.where(*self._build_criteria(source_column, _dishes.values_id))
            query = query.where(_dishes.values_id != DELISTED, number > after, number <= last_number)
            return self._select_numbers(query.order_by(number), limit)
        return self._search_names(after, last_number, limit)

    def _search_names(self, after: int, last_number: int, limit: int) -> Sequence[int]:
        number, scan_end = _dishes.number, after + SCAN_WINDOW_SIZE
        numbers = list(self._scan_rows(number.between(after + 1, scan_end), limit))
        if not self._has_long_word and limit / _WINDOW_GROWTH <= len(numbers) < limit:
            scan_start, scan_end = scan_end + 1, scan_end + _WINDOW_GROWTH * SCAN_WINDOW_SIZE
            numbers += self._scan_rows(number.between(scan_start, scan_end), limit - len(numbers))
        name_index = self._open_name_index()
        if len(numbers) < limit and scan_end < min(last_number, name_index.last_number):
            candidates = name_index.find_candidates(self._prefixes, self._source_hash, self._values_ids)
            candidates, scan_end = candidates[candidates > scan_end], name_index.last_number
            for start in range(0, len(candidates), VERIFICATION_BATCH_SIZE):
                batch = candidates[start : start + VERIFICATION_BATCH_SIZE].tolist()
                numbers += self._scan_rows(self._backend.match_any(number, batch), limit - len(numbers))
                if len(numbers) == limit:
                    break
        if len(numbers) < limit and scan_end < last_number:
            numbers += self._scan_rows(number.between(scan_end + 1, last_number), limit - len(numbers))
        return numbers

    def _build_criteria(
        self, source_hash: ColumnElement[int], values_id: ColumnElement[int]
    ) -> list[ColumnElement[bool]]:
        criteria = [] if self._filter.source is None else [self._match_source(source_hash)]
        if self._values_ids is not None:
            criteria.append(self._backend.match_any(values_id, self._values_ids))
        return criteria

    def _match_source(self, column: ColumnElement[int]) -> ColumnElement[bool]:
        return column == sql.literal(self._source_hash, sql.BigInteger)

    def _select_bound(self, aggregate: ColumnElement[int]) -> sql.Select[int]:
        """The dishes of one source often arrive together, so their numbers span a small range."""
        query = sql.select(aggregate)
        return query if self._filter.source is None else query.where(self._match_source(_dishes.source_hash))

    def _build_row_query(self) -> sql.Select[int]:
        """Return a query that checks the whole filter on each row, without an index."""
        name = sql.literal(" ") + _dishes.search_terms
        return _SELECT_NUMBERS.where(
            _dishes.values_id != DELISTED,
            *self._build_criteria(_dishes.source_hash + 0, _dishes.values_id + 0),
            *(name.like(f"% {prefix}%") for prefix in self._prefixes),
        )

    def _scan_rows(self, condition: ColumnElement[bool], limit: int) -> Sequence[int]:
        return self._select_numbers(self._build_row_query().where(condition).order_by(_dishes.number), limit)

    def _select_numbers(self, query: sql.Select[int], limit: int) -> Sequence[int]:
        return self._connection.scalars(query.limit(limit)).all()

    def _find_value_sets(self) -> Sequence[int]:
        query = sql.select(schema.value_sets.c.id)
        for label, value in self._filter.labels:
            has_member = schema.value_sets.c.members.contains(encode_member(label, value), autoescape=True)
            query = query.where(~has_member if value is None else has_member)
        return self._connection.scalars(query).all()

"""Maintains and reads the name index, which is a set of immutable segments of postings.

Segment n >= 0 holds block n of the dishes, by number. Dishes that change later are listed in `name_changes`,
and move to negative segments. Their outdated postings remain until a compaction rewrites every block.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Protocol

import numpy as np
import sqlalchemy as sql
from numpy.typing import NDArray
from sqlalchemy import ColumnElement, Connection, Table

from dishstream.catalog import schema
from dishstream.catalog.postings import compute_bucket_range, encode_postings, match_postings
from dishstream.catalog.rows import DELISTED

# A search reads the rows of the last, incomplete block, and those in `name_changes`.
BLOCK_SIZE, MAX_CHANGES = 8_192, 2_048
# A compaction starts when there is one segment of changes for this many blocks.
_BLOCKS_PER_CHANGE_SEGMENT = 2
# The other words of a search are only verified.
_MAX_RANKED_WORDS, _MAX_INDEXED_WORDS = 8, 4
# Fewer candidates are verified faster than another word's postings are read.
_MIN_CANDIDATES = 500
_STATE_NAME = "name_index"
_dishes, _postings, _changes = schema.dishes.c, schema.name_postings.c, schema.name_changes.c


class _Session(Protocol):
    """The methods of `session.Session` that the index uses."""

    def get_state(self, name: str) -> Any: ...

    def set_state(self, name: str, value: Any) -> None: ...

    def get_last_number(self) -> int: ...

    def replace_rows(self, table: Table, keys: Collection[Any], rows: Iterable[tuple[Any, ...]]) -> None: ...


@dataclass
class _State:
    last_number: int = 0
    """The end of the last indexed block."""
    change_segment_count: int = 0
    """Including those that were deleted."""
    compacted_segment_count: int = 0
    """The segments of changes that the current compaction, or else the last one, makes obsolete."""
    next_compacted_block: int | None = None


class NameIndex:
    def __init__(self, session: _Session, connection: Connection) -> None:
        self._session, self._connection = session, connection
        self._state = _State(**session.get_state(_STATE_NAME) or {})

    @property
    def last_number(self) -> int:
        """Dishes with a higher number are not indexed."""
        return self._state.last_number

    def add_changes(self, numbers: Collection[int]) -> None:
        """Record that the name, source or values of the dishes `numbers` have changed."""
        indexed = [number for number in numbers if number <= self.last_number]
        self._session.replace_rows(schema.name_changes, indexed, [(number,) for number in indexed])

    def needs_update(self) -> bool:
        return (
            self._has_complete_block()
            or self._state.next_compacted_block is not None
            or len(self._list_changes()) >= MAX_CHANGES
        )

    def update_segments(self) -> None:
        """Write at most one segment each of new dishes, of changes and of a compaction."""
        state = self._state
        if self._has_complete_block():
            self._write_block(state.last_number // BLOCK_SIZE)
            state.last_number += BLOCK_SIZE
        block_count = state.last_number // BLOCK_SIZE
        if len(changed := self._list_changes()) >= MAX_CHANGES:
            state.change_segment_count += 1
            is_changed = _dishes.number.in_(sql.select(_changes.number))
            self._write_segment(-state.change_segment_count, is_changed)
            self._session.replace_rows(schema.name_changes, changed, ())
            uncompacted_count = state.change_segment_count - state.compacted_segment_count
            if (
                state.next_compacted_block is None
                and uncompacted_count * _BLOCKS_PER_CHANGE_SEGMENT > block_count
            ):
                state.compacted_segment_count, state.next_compacted_block = state.change_segment_count, 0
        if state.next_compacted_block is not None:
            self._write_block(state.next_compacted_block)
            state.next_compacted_block += 1
            if state.next_compacted_block == block_count:
                self._delete_segments(-state.compacted_segment_count, -1)
                state.next_compacted_block = None
        self._session.set_state(_STATE_NAME, asdict(state))

    def find_candidates(
        self, prefixes: Sequence[str], source_hash: int | None, values_ids: Collection[int] | None
    ) -> NDArray[np.int64]:
        """Return in order a superset of the indexed dishes that have a word for each of `prefixes`."""
        # Read first, because a concurrent update moves them to the postings.
        changed = np.array(self._list_changes(), np.int64)
        numbers = None
        for prefix in self._rank_prefixes(prefixes)[:_MAX_INDEXED_WORDS]:
            blobs = self._connection.scalars(sql.select(_postings.postings).where(_match_buckets(prefix)))
            matches = match_postings(blobs, prefix, source_hash, values_ids)
            numbers = matches if numbers is None else numbers[np.isin(numbers, matches, kind="table")]
            if len(numbers) < _MIN_CANDIDATES:
                break
        assert numbers is not None, "`prefixes` is empty"
        candidates = np.sort(np.concatenate([changed, numbers]))
        # A later block may have been indexed since the state was read.
        return candidates[(np.diff(candidates, prepend=0) > 0) & (candidates <= self.last_number)]

    def _rank_prefixes(self, prefixes: Sequence[str]) -> Sequence[str]:
        """Order the longest `prefixes` by the size of their postings, smallest first."""
        if len(prefixes) == 1:
            return prefixes
        total_size = sql.select(sql.func.sum(sql.func.length(_postings.postings)))
        return sorted(
            sorted(prefixes, key=len)[-_MAX_RANKED_WORDS:],
            key=lambda prefix: self._connection.scalar(total_size.where(_match_buckets(prefix))) or 0,
        )

    def _has_complete_block(self) -> bool:
        return self._session.get_last_number() >= self.last_number + BLOCK_SIZE

    def _list_changes(self) -> Sequence[int]:
        return self._connection.scalars(sql.select(_changes.number)).all()

    def _write_block(self, block: int) -> None:
        self._delete_segments(block, block)
        self._write_segment(block, _dishes.number.between(block * BLOCK_SIZE + 1, (block + 1) * BLOCK_SIZE))

    def _write_segment(self, segment: int, condition: ColumnElement[bool]) -> None:
        query = sql.select(_dishes.number, _dishes.values_id, _dishes.source_hash, _dishes.search_terms)
        rows = self._connection.execute(query.where(condition, _dishes.values_id + 0 != DELISTED)).all()
        buckets = [(bucket, segment, postings) for bucket, postings in encode_postings(rows)]
        self._session.replace_rows(schema.name_postings, (), buckets)

    def _delete_segments(self, first: int, last: int) -> None:
        self._connection.execute(schema.name_postings.delete().where(_postings.segment.between(first, last)))


def _match_buckets(prefix: str) -> ColumnElement[bool]:
    return _postings.bucket.between(*compute_bucket_range(prefix))

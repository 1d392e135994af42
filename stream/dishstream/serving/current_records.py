"""What can be known about a dish's current record without the catalog."""

from collections.abc import Collection
from typing import NamedTuple

from dishstream.events.inputs import Dish
from dishstream.events.normalisation.legends import Legends
from dishstream.events.ordering import RecordVersion
from dishstream.events.records import decode_key, parse_dish_records
from dishstream.events.topics import Topic
from dishstream.log.base import Log, read_all
from dishstream.utils.timestamps import to_microseconds

# The search runs in the text worker's thread, so this bounds the delay of other predictions.
MAX_SEARCHED_RECORDS = 50_000


class SearchResult(NamedTuple):
    records: dict[str, Dish | None]
    """By id, the current record, or None if the dish is delisted."""
    is_complete: bool
    """Whether the search covered the topic from its first offset, so that no other id was published."""


def search_current_records(log: Log, ids: Collection[str], legends: Legends) -> SearchResult:
    """Search the last `MAX_SEARCHED_RECORDS` records of `dishes` for the current record of each of `ids`."""
    ranges = log.get_offset_ranges(Topic.DISHES)
    start_offsets, remaining_count = {}, MAX_SEARCHED_RECORDS
    for index, (partition, offsets) in enumerate(sorted(ranges.items(), key=lambda item: len(item[1]))):
        record_count = min(len(offsets), remaining_count // (len(ranges) - index))
        start_offsets[partition], remaining_count = (
            offsets.stop - record_count,
            remaining_count - record_count,
        )
    found: dict[str, tuple[RecordVersion, Dish | None]] = {}
    for batch in read_all(log, Topic.DISHES, start_offsets):
        for record, dish in zip(
            batch.records, parse_dish_records(batch.records, legends=legends), strict=True
        ):
            if (
                isinstance(dish, Exception)
                or (dish_id := dish.id if dish else decode_key(record.key)) not in ids
            ):
                continue
            updated_at = to_microseconds(dish.updated_at) if dish and dish.updated_at else None
            version = RecordVersion(updated_at, record.timestamp, batch.partition, record.offset)
            if dish_id in found:
                old, old_dish = found[dish_id]
                if not version.supersedes(old, old_dish is not None):
                    continue
                version = version._replace(updated_at=old.updated_at if updated_at is None else updated_at)
            found[dish_id] = version, dish
    is_complete = not any(start_offsets.values())
    # A record that was not searched could have a later `updated_at`.
    records = {key: dish for key, (_, dish) in found.items() if is_complete or not (dish and dish.updated_at)}
    return SearchResult(records, is_complete)

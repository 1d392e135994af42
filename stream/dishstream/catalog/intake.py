"""Converts records of `dishes` to what the catalog stores, without creating a `Dish` for a plain one."""

from collections.abc import Iterable, Sequence
from itertools import batched
from typing import NamedTuple

from dishstream.catalog.rows import compute_hash, extract_name_terms
from dishstream.events.columns import TEXT_TERMINATOR, DishColumns
from dishstream.events.normalisation.legends import Legends
from dishstream.events.ordering import RecordVersion
from dishstream.events.records import decode_key, decode_records
from dishstream.events.serialization.json import DISH_PARSER
from dishstream.events.topics import Batch
from dishstream.utils.timestamps import to_microseconds

# PostgreSQL stores one chunk while the next is predicted. Each prediction call has a fixed cost.
CHUNK_SIZE = 1_000
# A record's source hash, search terms and JSON. A plain tuple, because one is allocated per dish.
type EncodedRecord = tuple[int, str, bytes]


class RecordChunk(NamedTuple):
    """Valid records and tombstones in log order. `dishes` holds those for which `is_listed`."""

    ids: list[bytes]
    origins: list[RecordVersion]
    is_listed: list[bool]
    dishes: DishColumns


def decode_chunks(batches: Sequence[Batch], legends: Legends) -> list[RecordChunk]:
    """Invalid records are omitted."""
    chunks = []
    items = ((batch.partition, record) for batch in batches for record in batch.records)
    for chunk_items in batched(items, CHUNK_SIZE, strict=False):
        dishes, _, non_dishes, _ = decode_records([record for _, record in chunk_items], legends=legends)
        chunk, index = RecordChunk([], [], [], dishes), 0
        for row, (partition, record) in enumerate(chunk_items):
            updated_at = None
            if is_listed := row not in non_dishes:
                if (dish := dishes.annotated_dishes.get(index)) and dish.updated_at:
                    updated_at = to_microseconds(dish.updated_at)
                dish_id, index = dishes.ids[index], index + 1
            elif non_dishes[row] or not (dish_id := decode_key(record.key)):
                continue
            chunk.ids.append(dish_id.encode())
            chunk.origins.append(RecordVersion(updated_at, record.timestamp, partition, record.offset))
            chunk.is_listed.append(is_listed)
        chunks.append(chunk)
    return chunks


def encode_records(dishes: DishColumns) -> Iterable[EncodedRecord]:
    """A record that needed no normalisation keeps the JSON that it was published with."""
    if not dishes:
        return ()
    source_names, source_indices = dishes.sources
    source_hashes = [compute_hash(name.encode()) for name in source_names]
    texts = dishes.texts.split(TEXT_TERMINATOR)[:-1]
    # The name is the first of each dish's texts.
    names = texts[:: len(texts) // len(dishes)]
    return zip(
        map(source_hashes.__getitem__, source_indices.tolist()),
        [" ".join(extract_name_terms(name.decode())) for name in names],
        [
            item if isinstance(item, bytes) else DISH_PARSER.dump(dishes[row])
            for row, item in enumerate(dishes.stored_dishes)
        ],
        strict=True,
    )

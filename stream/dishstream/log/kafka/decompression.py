"""Limits the decompressed size of a fetch. Brokers limit only the compressed size, and aiokafka neither."""

import struct
from collections.abc import Iterator

import cramjam
import numpy as np
from aiokafka.record.default_records import DefaultRecordBatchBuilder

from dishstream import limits

# Batch header fields: baseOffset, batchLength, attributes and lastOffsetDelta.
_HEADER = struct.Struct(">qi9xhi34x")
# batchLength excludes baseOffset and itself.
_LENGTH_PREFIX_BYTES = 12
_CODEC_MASK = 0x07
# Snappy (codec 2) is omitted, because its expansion ratio is at most 22.
_CODECS = {1: cramjam.gzip, 3: cramjam.lz4, 4: cramjam.zstd}


def split_batches(fetched: bytes) -> Iterator[memoryview]:
    """Yield the complete batches of a fetch response, which may end with a truncated one."""
    remainder = memoryview(fetched)
    while len(remainder) >= _HEADER.size:
        size = _LENGTH_PREFIX_BYTES + _HEADER.unpack_from(remainder)[1]
        if size > len(remainder):
            return
        yield remainder[:size]
        remainder = remainder[size:]


def limit_expanded_size(fetched: bytes) -> bytes:
    """Return the leading batches that together expand to at most `MAX_EXPANDED_BATCH_BYTES`.

    The remainder is fetched again. A first batch that is corrupt or exceeds the limit alone is replaced by a
    placeholder.
    """
    remaining_bytes, accepted_bytes = limits.MAX_EXPANDED_BATCH_BYTES, 0
    for batch in split_batches(fetched):
        base_offset, _, attributes, last_offset_delta = _HEADER.unpack_from(batch)
        if codec := _CODECS.get(attributes & _CODEC_MASK):
            try:
                remaining_bytes -= codec.decompress_into(
                    batch[_HEADER.size :], np.empty(remaining_bytes, np.uint8)
                )
            except cramjam.DecompressionError:
                return fetched[:accepted_bytes] or _build_placeholder_batch(base_offset, last_offset_delta)
        accepted_bytes += len(batch)
    return fetched


def _build_placeholder_batch(base_offset: int, last_offset_delta: int) -> bytes:
    """Build a batch with the same offset range, whose single invalid record becomes a dead letter."""
    notice = (
        f"offsets {base_offset} to {base_offset + last_offset_delta} were skipped: their compressed batch is "
        f"corrupt or exceeds {limits.MAX_EXPANDED_BATCH_BYTES:,} bytes when decompressed; "
        "publish them again in smaller batches"
    )
    builder = DefaultRecordBatchBuilder(2, 0, False, -1, -1, -1, batch_size=1 << 10)
    builder.append(last_offset_delta, None, None, notice.encode(), [])
    # The CRC does not cover baseOffset.
    return base_offset.to_bytes(8) + bytes(builder.build()[8:])

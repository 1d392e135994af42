"""The wire format: fetch responses that client libraries cannot produce, and produce requests."""

import struct

import pytest
from aiokafka.consumer import fetcher
from aiokafka.errors import CorruptRecordException
from aiokafka.protocol.produce import ProduceRequest
from aiokafka.record.default_records import _DefaultRecordBatchBuilderPy
from aiokafka.record.util import calc_crc32c

from dishstream.log.kafka._aiokafka import _FetchedBatches, _ProduceRequest, _RawPartitionRecords

PRODUCER_ID = 7
ABORT, COMMIT = (struct.pack(">hh", 0, kind) for kind in range(2))


def encode_batch(offset, value, marker=None, in_transaction=True):
    """Encode a one-record batch. A non-transactional record gets a header name that is not UTF-8."""
    builder = _DefaultRecordBatchBuilderPy(2, 0, in_transaction, PRODUCER_ID, 0, 0, 1 << 10)
    builder.append(0, 1, marker, value, [] if in_transaction else [("name", b"")])
    data = bytearray(builder.build().replace(b"name", b"nam\xff"))
    data[22] |= 0x20 if marker else 0
    data[:8], data[17:21] = offset.to_bytes(8), calc_crc32c(bytes(data[21:])).to_bytes(4)
    return bytes(data)


@pytest.mark.parametrize("limit", [1, 2, 100])
def test_undecodable_header_does_not_change_transaction_filtering(limit):
    batches = [
        *(encode_batch(0, b"committed"), encode_batch(1, b"", COMMIT)),
        *(
            encode_batch(2, b"aborted"),
            encode_batch(3, b"odd", in_transaction=False),
            encode_batch(4, b"", ABORT),
        ),
        *(encode_batch(5, b"later"), encode_batch(6, b"", COMMIT)),
    ]
    fetched, validation_args = (
        _FetchedBatches(b"".join(batches)),
        (None, None, True, fetcher.READ_COMMITTED),
    )
    records, values = _RawPartitionRecords(None, fetched, [(PRODUCER_ID, 2)], 0, *validation_args), []
    while chunk := records.read_records(limit):
        values += [record.value for record in chunk]
    assert (values, records.next_fetch_offset) == ([b"committed", b"odd", b"later"], 7)


def test_batch_with_invalid_crc_is_rejected():
    fetched = _FetchedBatches(encode_batch(0, b"paneer").replace(b"paneer", b"mutton"))
    records = _RawPartitionRecords(None, fetched, [], 0, None, None, True, fetcher.READ_COMMITTED)
    with pytest.raises(CorruptRecordException):
        records.read_records(1)


@pytest.mark.parametrize("version", range(13))
def test_produce_request_has_same_encoding_as_aiokafka(version):
    topics = [("a", [(0, bytearray(b"first")), (3, b"")]), ("b", [(1, b"second")]), ("c", [])]
    actual, expected = (
        request_class(None, -1, 1_000, topics).prepare({ProduceRequest.API_KEY: (0, version)}).encode()
        for request_class in (_ProduceRequest, ProduceRequest)
    )
    assert actual == expected

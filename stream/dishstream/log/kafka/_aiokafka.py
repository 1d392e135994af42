"""Encodes and decodes Kafka record batches. The only module that uses aiokafka's private names."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from functools import partial
from itertools import chain, dropwhile, islice
from operator import attrgetter
from types import FunctionType
from typing import Any

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer
from aiokafka.consumer import fetcher
from aiokafka.errors import CorruptRecordException
from aiokafka.producer.message_accumulator import BatchBuilder
from aiokafka.producer.sender import Sender, SendProduceReqHandler
from aiokafka.protocol.produce import ProduceRequest
from aiokafka.protocol.types import Array, Bytes, Int32, Schema
from aiokafka.record.default_records import _DefaultRecordBatchPy
from aiokafka.record.memory_records import MemoryRecords

from dishstream import limits
from dishstream.events.topics import Message
from dishstream.log.kafka.decompression import limit_expanded_size, split_batches

_MAX_BATCH_BYTES = 1 << 20
_UNCOMPRESSED = 0
_NO_HEADERS: list[tuple[str, bytes]] = []
_remaining_fetch_bytes: ContextVar[int] = ContextVar("remaining_fetch_bytes")


def pack_batches(
    messages: Sequence[Message], max_bytes: int, on_too_large: Callable[[Message], None]
) -> list[BatchBuilder]:
    """Pack `messages` into batches of at most `max_bytes`; pass oversized ones to `on_too_large`."""
    batches = []
    start, timestamp = 0, int(time.time() * 1000)
    while start < len(messages):
        batch = BatchBuilder(min(max_bytes, _MAX_BATCH_BYTES), _UNCOMPRESSED)
        append = batch._builder.append
        record_count = 0
        for key, value, headers in messages[start:]:
            if append(record_count, timestamp, key, value, [*headers] if headers else _NO_HEADERS) is None:
                break
            record_count += 1
        batch._relative_offset = record_count
        # A batch accepts a first record of any size, and an oversized one is then its only record.
        if batch.size() > max_bytes:
            on_too_large(messages[start])
        else:
            batches.append(batch)
        start += record_count
    return batches


def reset_fetch_budget() -> None:
    """Reset this task's byte budget. Once it is exhausted, `getmany` skips the remaining partitions."""
    _remaining_fetch_bytes.set(limits.MAX_EXPANDED_BATCH_BYTES)


class _FetchedBatches:
    def __init__(self, data: bytes) -> None:
        self._data, self.batches = data, _parse_batches(data)
        # A batch is decompressed only when it is read. One in a legacy format has no such attribute.
        if any(getattr(batch, "compression_type", 0) for batch in self.batches):
            self._data = limit_expanded_size(data)
            self.batches = _parse_batches(self._data)

    def size_in_bytes(self) -> int:
        return len(self._data)

    def has_next(self) -> bool:
        return bool(self.batches)

    def rewind_with_lenient_decoding(self) -> None:
        self.batches = list(map(_LenientBatch, split_batches(self._data)))


def _parse_batches(data: bytes) -> list[Any]:
    return list(iter(MemoryRecords(data).next_batch, None))


class _CommittedBatches(fetcher.PartitionRecords):  # type: ignore[misc]
    """Iterates over whole batches instead of records. It always checks CRCs and reads committed data."""

    def _unpack_records(self) -> Iterator[Any]:
        for batch in self._records.batches:
            if not batch.validate_crc():
                raise CorruptRecordException(f"invalid CRC in a record batch of {self._tp}")
            if not (batch.is_transactional or batch.is_control_batch) or self._track_transaction(batch):
                yield batch
            self.next_fetch_offset = batch.next_offset

    def _track_transaction(self, batch: Any) -> bool:
        """Return whether `batch` has the records of a committed transaction."""
        self._consume_aborted_up_to(batch.base_offset)
        if batch.is_control_batch and self._contains_abort_marker(batch):
            self._aborted_producers.discard(batch.producer_id)
        return not (batch.is_control_batch or batch.producer_id in self._aborted_producers)


class _RawPartitionRecords:
    def __init__(self, partition: Any, fetched: _FetchedBatches, *validation_args: Any) -> None:
        self._fetched, self._validate_batches = (
            fetched,
            partial(_CommittedBatches, partition, fetched, *validation_args),
        )
        self._reset_iterators()
        self.next_fetch_offset: int = self._batches.next_fetch_offset

    def read_records(self, limit: int) -> list[Any]:
        """Return up to `limit` records. Fewer are returned only when the fetch is exhausted."""
        try:
            records = self._read_next(limit)
        except UnicodeDecodeError:
            # Brokers accept header names that are not UTF-8, which would block the partition permanently.
            self._fetched.rewind_with_lenient_decoding()
            self._reset_iterators()
            records = self._read_next(limit)
        has_more = len(records) == limit
        self.next_fetch_offset = records[-1].offset + 1 if has_more else self._batches.next_fetch_offset
        for headers in filter(None, map(attrgetter("headers"), records)):
            headers[:] = [(name, value or b"") for name, value in headers]
        return records

    def _reset_iterators(self) -> None:
        """Restart at the first batch, because aborted transactions are tracked during iteration."""
        self._batches = self._validate_batches()
        self._records = chain.from_iterable(self._batches)

    def _read_next(self, limit: int) -> list[Any]:
        # A fetch starts at the beginning of the batch that contains the requested offset.
        unread = dropwhile(lambda record: record.offset < self.next_fetch_offset, self._records)
        return list(islice(unread, limit))


class _RawFetchResult(fetcher.FetchResult):  # type: ignore[misc]
    _partition_records: _RawPartitionRecords | None

    def getall(self, max_records: int) -> list[Any]:
        if not self.check_assignment(self._topic_partition) or self._partition_records is None:
            return []
        if _remaining_fetch_bytes.get() <= 0:
            return []
        records = self._partition_records.read_records(max_records)
        _remaining_fetch_bytes.set(
            _remaining_fetch_bytes.get() - sum(map(len, filter(None, map(attrgetter("value"), records))))
        )
        self._update_position()
        if len(records) < max_records:
            self._partition_records = None
        return records


class _LenientBytes(bytearray):
    def __getitem__(self, index: Any) -> Any:
        item = super().__getitem__(index)
        return _LenientBytes(item) if isinstance(index, slice) else item

    def decode(self, encoding: str = "utf-8", errors: str = "replace") -> str:
        return super().decode(encoding, errors)


class _LenientBatch(_DefaultRecordBatchPy):  # type: ignore[misc]
    _buffer: bytearray

    def _maybe_uncompress(self) -> None:
        super()._maybe_uncompress()
        self._buffer = _LenientBytes(self._buffer)


def _rebind_globals(function: Any, **replacements: Any) -> Any:
    """Copy `function` with some globals replaced, leaving aiokafka unchanged for other consumers."""
    namespace = function.__globals__ | replacements
    return FunctionType(
        function.__code__,
        namespace,
        None,
        function.__defaults__,
        function.__closure__,
        function.__kwdefaults__,
    )


class _RawFetcher(fetcher.Fetcher):  # type: ignore[misc]
    _proc_fetch_request = _rebind_globals(
        fetcher.Fetcher._proc_fetch_request,
        MemoryRecords=_FetchedBatches,
        PartitionRecords=_RawPartitionRecords,
        FetchResult=_RawFetchResult,
    )
    fetched_records = _rebind_globals(fetcher.Fetcher.fetched_records, FetchResult=_RawFetchResult)


class RawRecordConsumer(AIOKafkaConsumer):  # type: ignore[misc]
    """A consumer whose `getmany` returns the C parser's records unconverted.

    This avoids per-record work in Python, and allows recovery from a header that aiokafka cannot decode.
    """

    start = _rebind_globals(AIOKafkaConsumer.start, Fetcher=_RawFetcher)

    def set_fetch_max_wait(self, milliseconds: int) -> None:
        """Change `fetch_max_wait_ms` of a started consumer, from its next fetch request."""
        self._fetcher._fetch_max_wait_ms = milliseconds


class _SingleJoinSchema(Schema):  # type: ignore[misc]
    """Encodes the same bytes as `schema`, which would copy each record batch at every level of nesting."""

    def __init__(self, schema: Schema) -> None:
        super().__init__(*zip(schema.names, schema.fields, strict=True))

    def encode(self, item: Sequence[Any]) -> bytes:
        return b"".join(_iter_encoded_parts(self, item))


def _iter_encoded_parts(field: Any, value: Any) -> Iterator[bytes]:
    """No produce request of the pinned aiokafka has tagged fields, a null array or null bytes."""
    if isinstance(field, Schema):
        for child, child_value in zip(field.fields, value, strict=True):
            yield from _iter_encoded_parts(child, child_value)
    elif isinstance(field, Array):
        yield Int32.encode(len(value))
        for item in value:
            yield from _iter_encoded_parts(field.array_of, item)
    elif field is Bytes:
        yield from (Int32.encode(len(value)), value)
    else:
        yield field.encode(value)


class _ProduceRequest(ProduceRequest):  # type: ignore[misc]
    def build(self, request_struct_class: Any) -> Any:
        request = super().build(request_struct_class)
        request.SCHEMA = _SingleJoinSchema(request.SCHEMA)
        return request


class _ProduceHandler(SendProduceReqHandler):  # type: ignore[misc]
    create_request = _rebind_globals(SendProduceReqHandler.create_request, ProduceRequest=_ProduceRequest)


class _Sender(Sender):  # type: ignore[misc]
    _send_produce_req = _rebind_globals(Sender._send_produce_req, SendProduceReqHandler=_ProduceHandler)


class BatchProducer(AIOKafkaProducer):  # type: ignore[misc]
    """A producer that copies each batch three times to send it, instead of ten."""

    __init__ = _rebind_globals(AIOKafkaProducer.__init__, Sender=_Sender)

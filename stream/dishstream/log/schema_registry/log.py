"""A decorator for any log, whose callers read and write only JSON."""

import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

from dishstream.errors import ServiceUnavailableError
from dishstream.events.topics import Batch, Message, Offsets, Partition, Role, Topic
from dishstream.log.base import Log, ProcessResult, Reader, Worker, scan_corrections
from dishstream.log.schema_registry.client import SchemaRegistry
from dishstream.log.schema_registry.transcoder import Transcoder
from dishstream.settings import Settings
from dishstream.utils.retry import ShutdownRequestedError, retry_until_available

_RETRY_DELAYS_SECONDS = (0.25, 0.5, 1, 2)


class TranscodingLog:
    def __init__(self, log: Log, settings: Settings) -> None:
        self._log = log
        self._registry = SchemaRegistry(settings)
        self._transcoder = Transcoder(settings, self._registry)
        self._workers: dict[Role, _TranscodingWorker] = {}

    def append(self, topic: Topic, messages: Sequence[Message]) -> Offsets:
        return self._log.append(topic, self._transcoder.encode_messages(topic, messages))

    def append_deferred(self, topic: Topic, build_messages: Callable[[], Sequence[Message]]) -> None:
        self._log.append_deferred(topic, lambda: self._transcoder.encode_messages(topic, build_messages()))

    def open_reader(self, topic: Topic, offsets: Offsets | None = None) -> Reader:
        return _TranscodingReader(self._log.open_reader(topic, offsets), self._transcoder)

    def find_corrections(self, key_suffixes: Sequence[bytes]) -> list[Batch]:
        return scan_corrections(self, key_suffixes)

    def get_offset_ranges(self, topic: Topic) -> dict[int, range]:
        return self._log.get_offset_ranges(topic)

    def get_offsets_at(self, topic: Topic, timestamp: int) -> Offsets:
        return self._log.get_offsets_at(topic, timestamp)

    def get_committed_offsets(self, role: Role, topic: Topic) -> Offsets:
        # The health check then reports an outage instead of a stall, which would restart the worker.
        if (worker := self._workers.get(role)) and (outage := worker.outage):
            raise ServiceUnavailableError(outage)
        return self._log.get_committed_offsets(role, topic)

    def is_running(self, role: Role) -> bool:
        return self._log.is_running(role)

    def consume(self, role: Role, worker: Worker, stop: threading.Event) -> None:
        self._workers[role] = _TranscodingWorker(worker, self._transcoder, stop)
        try:
            with suppress(ShutdownRequestedError):
                self._log.consume(role, self._workers[role], stop)
        finally:
            del self._workers[role]

    def close(self) -> None:
        self._log.close()
        self._registry.close()


class _TranscodingReader:
    """`offsets` advances only past decoded records, so a poll can be repeated after a registry outage."""

    def __init__(self, reader: Reader, transcoder: Transcoder) -> None:
        self.offsets = dict(reader.offsets)
        self._reader, self._transcoder = reader, transcoder
        self._undecoded: list[Batch] = []

    def poll(self, limit: int, timeout: float) -> list[Batch]:
        self._undecoded = self._undecoded or self._reader.poll(limit, timeout)
        batches = list(map(self._transcoder.decode_batch, self._undecoded))
        self._undecoded, self.offsets = [], dict(self._reader.offsets)
        return batches

    def close(self) -> None:
        self._reader.close()


class _TranscodingWorker:
    """Blocks during a registry outage, so that the batch is neither committed nor rejected."""

    def __init__(self, worker: Worker, transcoder: Transcoder, stop: threading.Event) -> None:
        self.outage: str | None = None
        self._worker, self._transcoder, self._stop = worker, transcoder, stop

    def assign(self, partitions: Sequence[Partition]) -> None:
        self._worker.assign(partitions)

    def get_capacity(self) -> int:
        return self._worker.get_capacity()

    def process(self, batches: Sequence[Batch]) -> ProcessResult:
        decode, encode = self._transcoder.decode_batch, self._transcoder.encode_messages
        result = self._worker.process(self._call_with_retries(lambda: list(map(decode, batches))))
        outgoing = self._call_with_retries(
            lambda: {topic: encode(topic, messages) for topic, messages in result.outgoing.items()}
        )
        return replace(result, outgoing=outgoing)

    def _call_with_retries[Value](self, action: Callable[[], Value]) -> Value:
        def attempt() -> Value:
            try:
                return action()
            except ServiceUnavailableError as error:
                self.outage = str(error)
                raise

        value = retry_until_available(attempt, self._stop, "the schema registry", _RETRY_DELAYS_SECONDS)
        self.outage = None
        return value

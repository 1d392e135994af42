"""The cluster deployment's log: Kafka, consumed by Faust workers."""

import threading
from collections.abc import Callable, Sequence

from dishstream.events.topics import Batch, Message, Offsets, Role, Topic
from dishstream.log.base import Worker, scan_corrections
from dishstream.log.kafka.clients import KafkaClients
from dishstream.log.kafka.connection import ReconnectingClient
from dishstream.log.kafka.reader import KafkaReader
from dishstream.settings import Settings


class KafkaLog:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._clients = ReconnectingClient(settings, KafkaClients)

    def append(self, topic: Topic, messages: Sequence[Message]) -> Offsets:
        return self._clients.call(lambda clients: clients.append(topic, messages))

    def append_deferred(self, topic: Topic, build_messages: Callable[[], Sequence[Message]]) -> None:
        if messages := build_messages():
            self.append(topic, messages)

    def open_reader(self, topic: Topic, offsets: Offsets | None = None) -> KafkaReader:
        start_offsets = {}
        for partition, retained in self.get_offset_ranges(topic).items():
            offset = (offsets or {}).get(partition, retained.start)
            start_offsets[partition] = offset if retained.start <= offset <= retained.stop else retained.start
        return KafkaReader(self._settings, topic, start_offsets)

    def find_corrections(self, key_suffixes: Sequence[bytes]) -> list[Batch]:
        return scan_corrections(self, key_suffixes)

    def get_offset_ranges(self, topic: Topic) -> dict[int, range]:
        return self._clients.call(lambda clients: clients.get_offset_ranges(topic))

    def get_offsets_at(self, topic: Topic, timestamp: int) -> Offsets:
        return self._clients.call(lambda clients: clients.get_offsets_at(topic, timestamp))

    def get_committed_offsets(self, role: Role, topic: Topic) -> Offsets:
        return self._clients.call(lambda clients: clients.get_committed_offsets(role, topic))

    def is_running(self, role: Role) -> bool:
        return self._clients.call(lambda clients: clients.is_running(role))

    def consume(self, role: Role, worker: Worker, stop: threading.Event) -> None:
        # Importing Faust takes 0.5 s, so commands that only publish or read do not import it.
        from dishstream.log.kafka.session import consume

        consume(self._settings, role, worker, stop)

    def close(self) -> None:
        self._clients.close()

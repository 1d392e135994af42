"""Runs downloads on threads, round-robin between hosts, so that a slow host blocks no other."""

import threading
from collections import Counter, deque
from collections.abc import Callable

from dishstream.photos.fetch import is_url

_MAX_THREADS = 64
_MAX_THREADS_PER_HOST = 8
# Backpressure: downloads pause while this many downloaded bytes have not been released.
_MAX_BUFFERED_BYTES = 128 << 20


class DownloadScheduler[Item]:
    """Calls `download` once for each submitted item, on a thread that `start_thread` creates."""

    def __init__(
        self, download: Callable[[Item], None], start_thread: Callable[[Callable[[], None]], object]
    ) -> None:
        self._download, self._start_thread = download, start_thread
        self._condition = threading.Condition()
        self._queues: dict[str, deque[Item]] = {}
        self._active_counts: Counter[str] = Counter()
        self._buffered_bytes = self._thread_count = 0
        self._is_closed = False

    def submit(self, reference: str, item: Item) -> None:
        host = reference.split("/")[2].lower() if is_url(reference) else ""
        with self._condition:
            self._queues.setdefault(host, deque()).append(item)
            host_count = len({*self._queues, *self._active_counts})
            if self._thread_count < min(_MAX_THREADS, _MAX_THREADS_PER_HOST * host_count):
                self._thread_count += 1
                self._start_thread(self._run_downloads)
            self._condition.notify()

    def add_buffered_bytes(self, byte_count: int) -> None:
        """Account for downloaded bytes that are held in memory. A negative `byte_count` releases them."""
        with self._condition:
            was_full = self._buffered_bytes >= _MAX_BUFFERED_BYTES
            self._buffered_bytes += byte_count
            if was_full and byte_count < 0:
                self._condition.notify_all()

    def discard_queued(self) -> None:
        with self._condition:
            self._queues.clear()

    def close(self) -> None:
        with self._condition:
            self._is_closed = True
            self._condition.notify_all()

    def _run_downloads(self) -> None:
        while next_download := self._take_next():
            host, item = next_download
            self._download(item)
            with self._condition:
                self._active_counts -= Counter([host])

    def _take_next(self) -> tuple[str, Item] | None:
        with self._condition:
            while not self._is_closed:
                hosts = (host for host in self._queues if self._active_counts[host] < _MAX_THREADS_PER_HOST)
                host = next(hosts, None)
                if host is None or self._buffered_bytes >= _MAX_BUFFERED_BYTES:
                    self._condition.wait()
                    continue
                items = self._queues.pop(host)
                item = items.popleft()
                if items:
                    self._queues[host] = items  # moved to the end, for round-robin between hosts
                self._active_counts[host] += 1
                return host, item
        return None

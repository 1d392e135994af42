"""Moves photos in batches from their files or URLs, through decoder processes, to the engine.

Each slot of shared memory has one thread, which takes a batch, has a decoder fill the slot, and passes the
pixels to a compute thread. There are more slots than decoders, so decoding and computing overlap.
"""

import atexit
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from itertools import batched, islice, takewhile
from queue import Empty, SimpleQueue
from typing import Any, cast

import structlog
from threadpoolctl import threadpool_limits

from dishstream.errors import RecordRejectedError, ServiceUnavailableError
from dishstream.photos import decoder_pool
from dishstream.photos.decode import Pixels
from dishstream.photos.decoder_pool import DecoderFailedError, DecoderPool
from dishstream.photos.decoder_process import BATCH_TIME_LIMIT_SECONDS, DecoderConfig
from dishstream.photos.downloads import DownloadScheduler
from dishstream.photos.fetch import is_url
from dishstream.photos.store import PhotoStore
from dishstream.settings import Settings
from dishstream.utils.retry import ShutdownRequestedError, retry_until_available
from dishstream.vision.engines.base import Engine

# Slots for decoders that are stalled on one slow photo, in addition to those that saturate the hardware.
_SPARE_SLOT_COUNT = 4
_TARGET_DECODE_SECONDS = BATCH_TIME_LIMIT_SECONDS / 2
_MAX_CRASHES_PER_PHOTO = 3
_RETRY_DELAYS_SECONDS = (1, 2, 5, 10, 30)
_logger = structlog.get_logger()


def limit_blas_threads() -> AbstractContextManager[Any]:
    """Limit this process to one BLAS thread, because a pipeline's threads and decoders occupy every core.

    The limit applies at once, and a `with` block restores the previous one.
    """
    return cast(AbstractContextManager[Any], threadpool_limits(1, "blas"))


@dataclass(slots=True, eq=False)
class Job:
    """A job with an empty `reference` has no photo, and is computed in a batch of its own."""

    reference: str
    result: Any = None  # set by `compute_batch`, or to a `RecordRejectedError` by the pipeline
    downloaded: bytes | None = None
    crash_count: int = 0


class PhotoPipeline[JobType: Job]:
    """Processes jobs on background threads, which start with the first job.

    `load_engine` is called once. `compute_batch` receives jobs with one row of pixels each, which are valid
    only during the call, and sets each job's result. Both are retried for as long as they raise
    `ServiceUnavailableError`. With `allow_any_path`, paths are local files instead of paths in the store.
    """

    def __init__(
        self,
        settings: Settings,
        load_engine: Callable[[], Engine],
        compute_batch: Callable[[Sequence[JobType], Pixels], None],
        allow_any_path: bool = False,
    ) -> None:
        self.is_loading = self._is_started = False
        self._settings, self._load_engine, self._compute_batch = settings, load_engine, compute_batch
        self._store = PhotoStore(settings)
        self._root = None if allow_any_path else self._store.local_root
        self._has_local_paths = allow_any_path or self._root is not None
        self._downloads = DownloadScheduler(self._download_photo, self._start_thread)
        self._queue: deque[JobType] = deque()
        self._queue_changed, self._dispatch_lock = threading.Condition(), threading.Lock()
        self._seconds_per_photo = 1e-6
        self._completed: SimpleQueue[Sequence[JobType] | Exception] = SimpleQueue()
        self._closed, self._resources = threading.Event(), ExitStack()

    def submit(self, jobs: Sequence[JobType]) -> None:
        if jobs and not self._is_started:
            self.is_loading = self._is_started = True
            self._start_thread(self._start_stages)
        local_jobs = []
        for job in jobs:
            if is_url(job.reference) or (job.reference and not self._has_local_paths):
                self._downloads.submit(job.reference, job)
            else:
                local_jobs.append(job)
        self._enqueue(local_jobs)

    def poll_completed(self, timeout: float = 0) -> list[JobType]:
        """Return the jobs completed since the last call, waiting up to `timeout` seconds for the first.

        Re-raises an exception from a background thread.
        """
        jobs: list[JobType] = []
        while True:
            try:
                batch = self._completed.get(timeout=0 if jobs else timeout)
            except Empty:
                return jobs
            if isinstance(batch, Exception):
                raise batch
            jobs += batch

    def run_in_order(self, jobs: Iterable[JobType], max_in_flight: int) -> Iterator[JobType]:
        """Yield the completed jobs in input order, with about `max_in_flight` submitted at a time."""
        in_flight: deque[JobType] = deque()

        def drain_to(count: int) -> Iterator[JobType]:
            self.poll_completed()
            while len(in_flight) > count:
                while in_flight[0].result is None:
                    self.poll_completed(timeout=1)
                yield in_flight.popleft()

        try:
            with limit_blas_threads():
                for batch in batched(jobs, max(1, max_in_flight // 4)):
                    self.submit(batch)
                    in_flight += batch
                    yield from drain_to(max_in_flight)
                yield from drain_to(0)
        finally:
            self.discard_queued()

    def discard_queued(self) -> None:
        """Drop the jobs that are not being downloaded, decoded or computed."""
        self._downloads.discard_queued()
        with self._queue_changed:
            self._release_downloads(self._queue)
            self._queue.clear()

    def close(self) -> None:
        atexit.unregister(self.close)
        with self._queue_changed:
            self._closed.set()
            self._queue_changed.notify_all()
            resources = self._resources.pop_all()
        self._downloads.close()
        resources.close()

    def _start_thread(self, task: Callable[[], None]) -> None:
        def run_task() -> None:
            try:
                with suppress(ShutdownRequestedError):
                    task()
            except Exception as error:
                if not self._closed.is_set():
                    self._completed.put(error)

        threading.Thread(target=run_task, daemon=True).start()

    def _start_stages(self) -> None:
        engine = self._call_with_retries(self._load_engine)
        self._batch_size = self._settings.photo_batch_size or engine.batch_size
        slot_count = engine.decoder_count + engine.thread_count + _SPARE_SLOT_COUNT
        self._decoder_permits = threading.Semaphore(engine.decoder_count)
        with self._queue_changed:
            if self._closed.is_set():
                return
            self._pool = DecoderPool(
                DecoderConfig(slot_count, self._batch_size, self._root, engine.fast_resize)
            )
            self._resources.callback(self._pool.close)
            self._resources.enter_context(engine.pin_memory(self._pool.slots))
            self._executor = self._resources.enter_context(ThreadPoolExecutor(engine.thread_count))
            atexit.register(self.close)
        for slot in range(slot_count):
            self._start_thread(partial(self._run_slot, slot))

    def _call_with_retries[Value](self, action: Callable[[], Value]) -> Value:
        """Raises `ShutdownRequestedError` if the pipeline is closed during an outage."""
        with suppress(ServiceUnavailableError):  # the retry machinery costs more than a successful call
            value = action()
            self.is_loading = False
            return value
        self.is_loading = True
        if self._closed.is_set():
            raise ShutdownRequestedError
        value = retry_until_available(action, self._closed, "the photo backbone", _RETRY_DELAYS_SECONDS)
        self.is_loading = False
        return value

    def _download_photo(self, job: JobType) -> None:
        try:
            job.downloaded = self._store.read(job.reference)
        except RecordRejectedError as error:
            self._reject_job(job, error.strip_traceback())
        else:
            self._downloads.add_buffered_bytes(len(job.downloaded))
            self._enqueue([job])

    def _enqueue(self, jobs: Sequence[JobType], at_front: bool = False) -> None:
        if not jobs:
            return
        with self._queue_changed:
            if at_front:
                self._queue.extendleft(reversed(jobs))
            else:
                self._queue += jobs
            self._queue_changed.notify()

    def _run_slot(self, slot: int) -> None:
        while jobs := self._take_next_batch():
            if jobs[0].reference:
                jobs, pixels = self._decode_batch(slot, jobs)
            else:
                self._decoder_permits.release()
                pixels = self._pool.slots["pixels"][slot, :0]
            if jobs:
                self._call_with_retries(partial(self._run_on_compute_thread, jobs, pixels))
                self._completed.put(jobs)

    def _run_on_compute_thread(self, jobs: Sequence[JobType], pixels: Pixels) -> None:
        self._executor.submit(self._compute_batch, jobs, pixels).result()

    def _take_next_batch(self) -> list[JobType]:
        """Acquire a decoder permit and return a full batch, or a partial one after `photo_batch_seconds`.

        Batches of large photos are smaller, so that every decoder has work. Returns no jobs once closed.
        """
        with self._dispatch_lock:
            self._decoder_permits.acquire()
            size = max(1, min(self._batch_size, int(_TARGET_DECODE_SECONDS / self._seconds_per_photo)))
            with self._queue_changed:
                while not self._closed.is_set():
                    self._queue_changed.wait_for(lambda: self._queue or self._closed.is_set())
                    self._queue_changed.wait_for(
                        lambda: len(self._queue) >= size, self._settings.photo_batch_seconds
                    )
                    if self._queue and not self._closed.is_set():
                        photos = list(takewhile(lambda job: job.reference, islice(self._queue, size)))
                        return [self._queue.popleft() for _ in range(max(1, len(photos)))]
            self._decoder_permits.release()
            return []

    def _decode_batch(self, slot: int, jobs: list[JobType]) -> tuple[list[JobType], Pixels]:
        """Return the decoded jobs with their pixels, reject or requeue the rest, and release the permit."""
        owned_jobs = dict(enumerate(jobs))
        sources = [job.reference if job.downloaded is None else job.downloaded for job in jobs]
        with ExitStack() as permit:
            permit.callback(self._decoder_permits.release)

            def requeue_other_jobs(slow_index: int) -> None:
                others = [owned_jobs.pop(index) for index in range(len(jobs)) if index != slow_index]
                self._enqueue(others, at_front=True)
                permit.close()

            try:
                batch = self._call_with_retries(
                    partial(self._pool.decode_batch, slot, sources, requeue_other_jobs)
                )
            except DecoderFailedError as failure:
                self._handle_decoder_failure(failure, owned_jobs)
                return [], self._pool.slots["pixels"][slot, :0]
        # The minimum keeps one slow photo among small ones from shrinking the next batches by much.
        self._seconds_per_photo = min(
            batch.seconds / batch.processed_count, max(4 * self._seconds_per_photo, 0.004)
        )
        decoded_indices = [index for index in range(batch.processed_count) if index not in batch.errors]
        rows = [row for row, index in enumerate(decoded_indices) if index in owned_jobs]
        decoded_jobs = [owned_jobs.pop(decoded_indices[row]) for row in rows]
        for index in batch.errors.keys() & owned_jobs.keys():
            self._reject_job(owned_jobs.pop(index), batch.errors[index])
        self._enqueue(list(owned_jobs.values()), at_front=True)
        self._release_downloads(decoded_jobs)
        return decoded_jobs, batch.pixels if len(rows) == len(batch.pixels) else batch.pixels[rows]

    def _handle_decoder_failure(self, failure: DecoderFailedError, jobs: dict[int, JobType]) -> None:
        """Requeue `jobs`, except a photo that timed out or that has crashed the decoder repeatedly."""
        if self._closed.is_set():
            raise ShutdownRequestedError
        _logger.warning("photo decoder failed and is replaced", timed_out=failure.timed_out)
        if failure.index in jobs:
            jobs[failure.index].crash_count += 1
            if failure.timed_out:
                detail = f"decoding exceeded the timeout of {decoder_pool.DECODE_TIMEOUT_SECONDS:g} s"
                self._reject_job(jobs.pop(failure.index), RecordRejectedError("photo_timeout", detail))
            elif jobs[failure.index].crash_count >= _MAX_CRASHES_PER_PHOTO:
                detail = f"the decoder process died {_MAX_CRASHES_PER_PHOTO} times on this photo"
                self._reject_job(jobs.pop(failure.index), RecordRejectedError("photo_unreadable", detail))
        self._enqueue(list(jobs.values()), at_front=True)

    def _reject_job(self, job: JobType, error: RecordRejectedError) -> None:
        self._release_downloads([job])
        job.result = error
        self._completed.put([job])

    def _release_downloads(self, jobs: Iterable[JobType]) -> None:
        for job in jobs:
            if job.downloaded is not None:
                self._downloads.add_buffered_bytes(-len(job.downloaded))
                job.downloaded = None

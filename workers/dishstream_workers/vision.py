"""The vision worker: consumes photos, and produces ingredient results, reviews and examples."""

import threading
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from queue import SimpleQueue
from typing import cast

import orjson

from dishstream.drift.photos import PhotoDriftDetector
from dishstream.errors import RecordRejectedError
from dishstream.events.examples import PhotoExample
from dishstream.events.inputs import NewIngredient, Photo
from dishstream.events.serialization.cloudevents import extract_payload, extract_trace_headers
from dishstream.events.serialization.duplicate_keys import has_duplicate_keys
from dishstream.events.serialization.json import NEW_INGREDIENT_PARSER, PHOTO_PARSER, build_dead_letter
from dishstream.events.tombstones import find_tombstone_error
from dishstream.events.topics import Batch, Headers, Message, Partition, Record, Topic
from dishstream.log.base import ProcessResult
from dishstream.monitoring.drift_reports import DriftReporter
from dishstream.monitoring.history import History
from dishstream.monitoring.metrics import Metrics
from dishstream.photos.decode import Pixels
from dishstream.registry.versions import VersionRegistry
from dishstream.serving.photo_predictor import PhotoBatch, PhotoPredictor
from dishstream.serving.photo_review import build_conflict_review, select_review_candidates
from dishstream.serving.review import ReviewSampler
from dishstream.settings import Settings
from dishstream.vision.pipeline import Job, PhotoPipeline
from dishstream.vision.prior import pack_probabilities
from dishstream.vision.vocabulary import INGREDIENTS, is_meat

type _MessagesByTopic = dict[Topic, list[Message]]

RETRY_DELAYS_SECONDS = (0.5, 2, 5)
# Enough to fill every decoder of a GPU host, also behind a run of slow downloads. A record is small until its
# photo is read.
_MAX_PENDING_RECORDS = 16_000
_MAX_PENDING_BYTES = 64 << 20
_MAX_RECORDS_PER_CALL = 2_000
_BUILT_IN_INGREDIENTS = frozenset(INGREDIENTS)


@dataclass(slots=True, eq=False, kw_only=True)
class _Task(Job):
    """A consumed record whose outputs are not yet published. `result` is a list of (topic, message)."""

    batch: Batch
    record: Record
    key: bytes
    headers: Headers
    event: Photo | NewIngredient | None
    assignment: int
    failure_count: int = 0
    is_finished: bool = False
    # Records with the same key are published in log order, so they form a linked list.
    has_predecessor: bool = False
    successor: "_Task | None" = None


class VisionWorker:
    def __init__(
        self,
        settings: Settings,
        versions: VersionRegistry,
        stop: threading.Event,
        metrics: Metrics,
        history: History,
        predictor: PhotoPredictor | None = None,
    ) -> None:
        self._backbone, self._metrics = settings.backbone, metrics
        self._predictor = predictor or PhotoPredictor(settings, versions)
        self._pipeline: PhotoPipeline[_Task] = PhotoPipeline(
            settings, lambda: self._predictor.load_encoders().engine, self._compute_batch
        )
        self._drift, self._drift_reports = PhotoDriftDetector(), DriftReporter(metrics, history)
        self._review_sampler = ReviewSampler(settings.reviews_per_minute)
        self._unmonitored_batches: SimpleQueue[tuple[PhotoBatch, list[Headers]]] = SimpleQueue()
        self._assignment = 0
        self.assign([])
        threading.Thread(target=self._follow_registry, args=(stop,), daemon=True).start()

    @property
    def ready(self) -> bool:
        """The backbone is loaded for the first photo, so an idle worker is ready without it."""
        return self._predictor.manifest is not None and not self._pipeline.is_loading

    def assign(self, partitions: Sequence[Partition]) -> None:
        self._pipeline.discard_queued()
        self._assignment += 1
        self._pending: dict[Partition, dict[_Task, None]] = defaultdict(dict)  # in log order
        self._last_task_by_key: dict[bytes, _Task] = {}
        self._pending_bytes = 0
        self._retries: list[tuple[float, _Task]] = []

    def get_capacity(self) -> int:
        if self._predictor.manifest is None or self._pending_bytes >= _MAX_PENDING_BYTES:
            return 0
        free_count = _MAX_PENDING_RECORDS - sum(map(len, self._pending.values()))
        return max(0, min(_MAX_RECORDS_PER_CALL, free_count))

    def process(self, batches: Sequence[Batch]) -> ProcessResult:
        new_tasks = [task for batch in batches for task in self._create_tasks(batch)]
        self._pipeline.submit([task for task in new_tasks if task.result is None] + self._pop_due_retries())
        finished = [task for task in new_tasks if task.event is None] + self._pipeline.poll_completed()
        outgoing: _MessagesByTopic = defaultdict(list)
        self._monitor_batches()
        for task in finished:
            if task.assignment == self._assignment and not self._schedule_retry(task):
                task.is_finished = True
                if not task.has_predecessor:
                    self._publish_tasks(task, outgoing)
        for candidate in self._review_sampler.pop_candidates():
            outgoing[Topic.REVIEW].append(candidate.to_message())
            self._metrics.count_reviews(candidate.reason)
        pending_offsets = {
            partition: next(iter(tasks)).record.offset for partition, tasks in self._pending.items() if tasks
        }
        return ProcessResult(outgoing, pending_offsets)

    def _follow_registry(self, stop: threading.Event) -> None:
        self._predictor.follow_updates(stop)
        self._pipeline.close()

    def _create_tasks(self, batch: Batch) -> list[_Task]:
        values = [record.value or b"" for record in batch.records]
        photos = PHOTO_PARSER.parse_if_all_valid(values)
        if photos and has_duplicate_keys(values):
            photos = []
        origin, tasks = batch._replace(records=()), []
        for record, event in zip(batch.records, photos or map(_parse_record, batch.records), strict=True):
            task = _Task(
                "",
                batch=origin,
                record=record,
                key=record.key or b"",
                headers=()
                if photos and not record.headers
                else extract_trace_headers(record.headers, record.value),
                event=None,
                assignment=self._assignment,
            )
            if isinstance(event, Photo):
                task.event, task.key, task.reference = event, event.id.encode(), event.image
            elif isinstance(event, NewIngredient):
                task.event, task.key = event, f"ingredient:{event.ingredient}".encode()
            else:
                task.result = event or [(Topic.INGREDIENTS, (task.key, None, task.headers))]
            if predecessor := self._last_task_by_key.get(task.key):
                predecessor.successor, task.has_predecessor = task, True
            self._last_task_by_key[task.key] = task
            tasks.append(task)
        self._pending[batch.topic, batch.partition] |= dict.fromkeys(tasks)
        self._pending_bytes += sum(map(len, values))
        return tasks

    def _schedule_retry(self, task: _Task) -> bool:
        """Return whether `task` failed and will be retried. A final failure becomes a dead letter."""
        if not isinstance(error := task.result, RecordRejectedError):
            return False
        if task.event and error.retryable and task.failure_count < len(RETRY_DELAYS_SECONDS):
            self._retries.append((time.monotonic() + RETRY_DELAYS_SECONDS[task.failure_count], task))
            task.failure_count += 1
            return True
        task.result = [(Topic.DEAD_LETTERS, build_dead_letter(task.batch, task.record, error))]
        return False

    def _pop_due_retries(self) -> list[_Task]:
        now = time.monotonic()
        due_tasks = [task for due_time, task in self._retries if due_time <= now]
        self._retries = [(due_time, task) for due_time, task in self._retries if due_time > now]
        return due_tasks

    def _publish_tasks(self, task: _Task, outgoing: _MessagesByTopic) -> None:
        """Add the outputs of `task`, and of the finished tasks with its key that directly follow it."""
        while task.is_finished:
            for topic, message in task.result:
                outgoing[topic].append(message)
            del self._pending[task.batch.topic, task.batch.partition][task]
            self._pending_bytes -= len(task.record.value or b"")
            if task.event is None:
                self._review_sampler.discard_candidate(task.key.decode(errors="replace"))
            if task.successor is None:
                del self._last_task_by_key[task.key]
                return
            task = task.successor
            task.has_predecessor = False

    def _compute_batch(self, tasks: Sequence[_Task], pixels: Pixels) -> None:
        """Runs on the pipeline's compute threads."""
        if isinstance(event := tasks[0].event, NewIngredient):
            example = self._build_example(tasks[0], event.source, [event.ingredient], [event.ingredient])
            tasks[0].result = [(Topic.EXAMPLES, (tasks[0].key, example.to_json(), tasks[0].headers))]
            return
        batch = self._predictor.infer_batch(cast(list[Photo], [task.event for task in tasks]), pixels)
        for row, (task, photo, document) in enumerate(zip(tasks, batch.photos, batch.documents, strict=True)):
            if photo.labels.ingredients and any(map(is_meat, photo.labels.ingredients)):
                document |= {"meat": True, "conflict": photo.veg}
            task.result = [(Topic.INGREDIENTS, (task.key, orjson.dumps(document), task.headers))]
            if document["conflict"]:
                task.result.append((Topic.REVIEW, build_conflict_review(photo, document, task.headers)))
            if photo.labels.ingredients:
                example = self._build_photo_example(task, batch, row)
                task.result.append((Topic.EXAMPLES, (task.key, example.to_json(), task.headers)))
        self._unmonitored_batches.put((batch, [task.headers for task in tasks]))

    def _build_photo_example(self, task: _Task, batch: PhotoBatch, row: int) -> PhotoExample:
        photo, scores = batch.photos[row], batch.scores
        names = photo.labels.ingredients
        example = self._build_example(task, photo.source, names, sorted(set(names) - _BUILT_IN_INGREDIENTS))
        example.embedding = scores.embeddings[row].tobytes()
        example.prior = pack_probabilities(scores.prior[row])
        example.predicted = scores.names[scores.probabilities[row].argmax()]
        example.dish_text = batch.texts[row]
        return example

    def _build_example(
        self, task: _Task, source: str, names: list[str], added_names: list[str]
    ) -> PhotoExample:
        return PhotoExample(
            origin=f"{task.batch.topic}/{task.batch.partition}",
            offset=task.record.offset,
            received=task.record.timestamp,
            id=task.key.decode(),
            source=source,
            image=task.reference,
            ingredients=names,
            backbone=self._backbone,
            embedding=b"",
            texts={name: self._predictor.embed_name(name) for name in added_names},
        )

    def _monitor_batches(self) -> None:
        """Pass the batches that were computed since the last call to the metrics, drift and review."""
        if manifest := self._predictor.manifest:
            self._metrics.set_serving_version(manifest)
        while not self._unmonitored_batches.empty():
            batch, headers = self._unmonitored_batches.get()
            documents = batch.documents
            self._metrics.count_predictions("ingredients", int(batch.scores.is_food.sum()), len(documents))
            self._metrics.count_reviews("conflict", sum(document["conflict"] for document in documents))
            self._review_sampler.add_candidates(
                select_review_candidates(batch, headers, self._review_sampler.priority_threshold)
            )
            alarms = self._drift.observe(
                batch.scores.embeddings,
                [photo.source for photo in batch.photos],
                [tuple([entry["name"] for entry in document["ingredients"]]) for document in documents],
            )
            self._drift_reports.report_drift(alarms, self._drift.scores)


def _parse_record(record: Record) -> Photo | NewIngredient | RecordRejectedError | None:
    """Return None for a tombstone."""
    if record.value is None:
        return find_tombstone_error(record.key)
    try:
        value = extract_payload(record.value, record.headers)
        PHOTO_PARSER.decode(value)  # raises for a duplicate key, which `parse` accepts
        try:
            return PHOTO_PARSER.parse(value)
        except RecordRejectedError:
            if b'"ingredient"' not in value or b'"image"' in value:
                raise
            return NEW_INGREDIENT_PARSER.parse(value)
    except RecordRejectedError as error:
        return error.strip_traceback()

"""The consumer of the `review` topic, which merges its events into the review queue."""

import time
from collections.abc import Sequence

import structlog
from pydantic import ValidationError

from dishstream.errors import RecordRejectedError, ServiceUnavailableError
from dishstream.events.outputs import Review
from dishstream.events.serialization.json import build_dead_letter
from dishstream.events.topics import Batch, Message, Partition, Topic
from dishstream.log.base import ProcessResult
from dishstream.monitoring.metrics import Metrics
from dishstream.serving.dish_predictor import DishPredictor
from dishstream_workers.api.review.queue import Question, ReviewQueue

_BATCH_SIZE = 1_000
_RETRY_DELAY_SECONDS = 2
_OUTDATED_CHECK_INTERVAL_SECONDS = 5
_logger = structlog.get_logger()


class ReviewConsumer:
    def __init__(self, queue: ReviewQueue, predictor: DishPredictor, metrics: Metrics) -> None:
        self._queue = queue
        self._predictor = predictor
        self._metrics = metrics
        self._pending_questions: list[Question] = []
        self._pending_offsets: dict[Partition, int] = {}
        self._applied_change_count = 0
        self._next_retry_time = self._next_outdated_check_time = 0.0

    @property
    def ready(self) -> bool:
        return self._predictor.ready

    def assign(self, partitions: Sequence[Partition]) -> None:
        self._pending_questions, self._pending_offsets = [], {}

    def get_capacity(self) -> int:
        """A ready predictor has read every correction, so an answered question cannot be enqueued again."""
        return _BATCH_SIZE if self.ready and not self._pending_questions else 0

    def process(self, batches: Sequence[Batch]) -> ProcessResult:
        dead_letters = [message for batch in batches for message in self._buffer_batch(batch)]
        if self.ready and time.monotonic() >= self._next_retry_time:
            self._metrics.set_serving_version(self._predictor.served.manifest)
            try:
                self._update_queue()
                self._next_retry_time = 0.0
            except ServiceUnavailableError as error:
                if not self._next_retry_time:
                    _logger.warning(
                        "registry unavailable; retrying the review queue update", cause=str(error)
                    )
                self._next_retry_time = time.monotonic() + _RETRY_DELAY_SECONDS
        return ProcessResult(
            {Topic.DEAD_LETTERS: dead_letters} if dead_letters else {}, dict(self._pending_offsets)
        )

    def _buffer_batch(self, batch: Batch) -> list[Message]:
        """Add the questions in `batch` to the pending list, and return dead letters for invalid records."""
        self._pending_offsets.setdefault((batch.topic, batch.partition), batch.records[0].offset)
        dead_letters = []
        for record in batch.records:
            if record.value is not None:
                try:
                    review = Review.model_validate_json(record.value)
                    self._pending_questions.append(Question.from_review(review, record.timestamp))
                except ValidationError:
                    error = RecordRejectedError("invalid_record", "not a review event")
                    dead_letters.append(build_dead_letter(batch, record, error))
        return dead_letters

    def _update_queue(self) -> None:
        if self._pending_questions:
            self._queue.add_questions(self._pending_questions)
        self._pending_questions, self._pending_offsets = [], {}
        change_count = self._predictor.corrections.revision
        if change_count != self._applied_change_count:
            self._queue.remove_corrected_questions()
            self._applied_change_count = change_count
        if time.monotonic() >= self._next_outdated_check_time:
            self._queue.remove_outdated_questions()
            self._next_outdated_check_time = time.monotonic() + _OUTDATED_CHECK_INTERVAL_SECONDS

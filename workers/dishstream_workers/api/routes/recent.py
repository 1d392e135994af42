"""GET /v1/recent: the latest published results, each joined to its dish, for the console's live feed."""

import asyncio
import threading
import time
from collections.abc import Iterator
from contextlib import closing, suppress

from aiohttp import web
from pydantic import BaseModel, Field, ValidationError

from dishstream.events.inputs import Dish
from dishstream.events.outputs import PhotoResult, Prediction
from dishstream.events.records import parse_dish_records
from dishstream.events.topics import INPUT_TOPICS, Offsets, Record, Role, Topic
from dishstream.log.base import Log, get_end_offsets, has_reached_offsets
from dishstream.registry.legends import LegendRegistry
from dishstream_workers.api.http.access import AccessLevel
from dishstream_workers.api.http.responses import JSON, create_json_response
from dishstream_workers.api.http.route import Route

MAX_RECENT_ANSWERS = 50
_CACHE_TTL_SECONDS = 0.8
_READ_TIMEOUT_SECONDS = 2.0


class Answered(BaseModel):
    time: int = Field(description="The publication time, in milliseconds since the Unix epoch.")
    dish: Dish | None = Field(description="Null for a photo.")
    answer: Prediction | PhotoResult


class RecentAnswers(BaseModel):
    """Newest first. Under load these are a sample."""

    answers: list[Answered]


class RecentRoutes:
    """Reads only the tail of each topic, on request, so the cost is independent of the throughput."""

    def __init__(self, log: Log, legends: LegendRegistry, batch_size: int) -> None:
        self._log = log
        self._legends = legends
        self._batch_size = batch_size
        self._answers: list[Answered] = []
        self._read_offsets: dict[Topic, Offsets] = {}
        self._cache_expiry = 0.0
        self._lock = threading.Lock()

    def get_routes(self) -> list[Route]:
        return [
            Route(
                "GET",
                "/v1/recent",
                self.list_recent_answers,
                operation_id="recent",
                access_level=AccessLevel.CLIENT,
                response_types={JSON: RecentAnswers},
            )
        ]

    async def list_recent_answers(self, request: web.Request) -> web.Response:
        """List the latest predictions with their dishes, and the latest photo results."""
        if time.monotonic() >= self._cache_expiry and not self._lock.locked():
            await asyncio.to_thread(self._refresh_cache)
        return create_json_response(RecentAnswers(answers=self._answers))

    def _refresh_cache(self) -> None:
        with self._lock:
            new_answers = {
                _get_deduplication_key(answer): answer
                for answer in (*self._read_photo_answers(), *self._read_dish_answers())
            }
            old_answers = [
                answer for answer in self._answers if _get_deduplication_key(answer) not in new_answers
            ]
            answers = [*reversed(new_answers.values()), *old_answers]
            self._answers = sorted(answers, key=lambda answer: -answer.time)[:MAX_RECENT_ANSWERS]
            self._cache_expiry = time.monotonic() + _CACHE_TTL_SECONDS

    def _read_photo_answers(self) -> Iterator[Answered]:
        for record in self._read_new_records(Topic.INGREDIENTS, None):
            with suppress(ValidationError):
                result = PhotoResult.model_validate_json(record.value or b"")
                yield Answered(time=record.timestamp, dish=None, answer=result)

    def _read_dish_answers(self) -> Iterator[Answered]:
        """The prediction for a recently committed dish is at most a few batches from the end of its topic."""
        records = [
            record
            for topic in INPUT_TOPICS[Role.TEXT]
            for record in self._read_new_records(topic, self._log.get_committed_offsets(Role.TEXT, topic))
        ]
        records.sort(key=lambda record: record.timestamp)
        parsed = parse_dish_records(records, self._legends.current)
        dishes = {dish.id.encode(): dish for dish in parsed if isinstance(dish, Dish)}
        predictions: dict[bytes | None, Record] = {}
        for tail_length in (2 * MAX_RECENT_ANSWERS, 2 * self._batch_size):
            if dishes and not predictions:
                tail = self._read_tail(Topic.PREDICTIONS, tail_length)
                predictions = {record.key: record for record in tail if record.key in dishes}
        for record in sorted(predictions.values(), key=lambda record: record.timestamp)[-MAX_RECENT_ANSWERS:]:
            with suppress(ValidationError):
                prediction = Prediction.model_validate_json(record.value or b"")
                yield Answered(time=record.timestamp, dish=dishes[record.key or b""], answer=prediction)

    def _read_new_records(self, topic: Topic, end_offsets: Offsets | None) -> list[Record]:
        """Read the tail of `topic` between the previous call's `end_offsets` and this call's."""
        end_offsets = end_offsets or get_end_offsets(self._log, topic)
        read_offsets = self._read_offsets.get(topic, {})
        if end_offsets == read_offsets:
            return []
        records = self._read_tail(topic, MAX_RECENT_ANSWERS, read_offsets, end_offsets)
        self._read_offsets[topic] = end_offsets
        return records

    def _read_tail(
        self,
        topic: Topic,
        tail_length: int,
        min_offsets: Offsets | None = None,
        max_offsets: Offsets | None = None,
    ) -> list[Record]:
        """Read the last `tail_length` records of each partition, within [`min_offsets`, `max_offsets`)."""
        offset_ranges = self._log.get_offset_ranges(topic)
        end_offsets = {
            partition: min(offsets.stop, max_offsets[partition]) if max_offsets else offsets.stop
            for partition, offsets in offset_ranges.items()
        }
        start_offsets = {
            partition: max(
                offset_ranges[partition].start, end - tail_length, (min_offsets or {}).get(partition, 0)
            )
            for partition, end in end_offsets.items()
        }
        records: list[Record] = []
        deadline = time.monotonic() + _READ_TIMEOUT_SECONDS
        with closing(self._log.open_reader(topic, start_offsets)) as reader:
            while not has_reached_offsets(reader.offsets, end_offsets) and time.monotonic() < deadline:
                for batch in reader.poll(tail_length * len(end_offsets), 0.2):
                    end_offset = end_offsets[batch.partition]
                    records += (record for record in batch.records if record.offset < end_offset)
        return records


def _get_deduplication_key(answered: Answered) -> tuple[int, str, bool]:
    return answered.time, answered.answer.id, answered.dish is None

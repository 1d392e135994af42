"""/v1/dishes, /v1/images and /v1/corrections: validate every record, then append them all to the log."""

import asyncio
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from typing import NamedTuple

from aiohttp import web
from pydantic import BaseModel, Field

from dishstream.errors import RecordRejectedError, ServiceUnavailableError
from dishstream.events.corrections import (
    Attribution,
    Correction,
    CorrectionEvent,
    build_withdrawal,
    parse_correction,
)
from dishstream.events.inputs import Dish, NewIngredient, Photo
from dishstream.events.normalisation.legends import Legends
from dishstream.events.serialization.json import (
    DISH_PARSER,
    NEW_INGREDIENT_PARSER,
    PHOTO_PARSER,
    check_record_size,
)
from dishstream.events.tombstones import build_tombstone
from dishstream.events.topics import Message, Topic
from dishstream.log.base import Log
from dishstream.photos.decode import read_header
from dishstream.photos.store import PhotoStore
from dishstream.serving.catalog_lookup import CatalogLookup, bind_to_current_record
from dishstream.serving.dish_predictor import DishPredictor
from dishstream_workers.api.http.access import AccessLevel
from dishstream_workers.api.http.backlog import BacklogLimiter
from dishstream_workers.api.http.bodies import BodyReader, RequestBody
from dishstream_workers.api.http.records import (
    RawRecord,
    UploadQuery,
    build_request_types,
    encode_json,
    parse_dish,
    parse_dish_or_photo,
    split_records,
)
from dishstream_workers.api.http.responses import JSON, create_json_response
from dishstream_workers.api.http.route import Route, parse_query
from dishstream_workers.api.review.queue import ReviewQueue

_WRITER_THREAD_COUNT = 8
_LARGE_BODY_BYTES = 256 * 1024

type InputEvent = Dish | Photo | NewIngredient | Correction
type EventParser = Callable[[RawRecord], InputEvent]


class Accepted(BaseModel):
    """Every record of the request is durable."""

    accepted: int
    ids: list[str] = Field(description="The records' ids in request order, including derived ids.")
    images: list[str] = Field(description="The photo store references of the uploaded photos.")


class DishIdQuery(BaseModel):
    id: str = Field(description="The dish's id.")


class WithdrawalQuery(DishIdQuery, Attribution):
    pass


class _OutgoingRecord(NamedTuple):
    topic: Topic
    id: str
    message: Message


class PublishRoutes:
    def __init__(
        self,
        log: Log,
        photo_store: PhotoStore,
        body_reader: BodyReader,
        limiters: dict[Topic, BacklogLimiter],
        predictor: DishPredictor,
        lookup: CatalogLookup,
        queue: ReviewQueue,
    ) -> None:
        self._log = log
        self._photo_store = photo_store
        self._body_reader = body_reader
        self._limiters = limiters
        self._corrections, self._legends = predictor.corrections, predictor.legends
        self._lookup = lookup
        self._queue = queue
        # A dedicated pool, so that an unresponsive log does not block the other routes.
        self._executor = ThreadPoolExecutor(_WRITER_THREAD_COUNT, "publish")
        # Parsing uses over ten times the memory of the text, and a second thread does not speed it up.
        self._large_body_lock = threading.Lock()
        self._last_outage: ServiceUnavailableError | None = None

    def get_routes(self) -> list[Route]:
        return [
            Route(
                "POST",
                "/v1/dishes",
                self.publish_dishes,
                operation_id="dishes",
                access_level=AccessLevel.CLIENT,
                request_types=build_request_types(Dish),
                response_types={JSON: Accepted},
                status=202,
            ),
            Route(
                "POST",
                "/v1/images",
                self.publish_images,
                operation_id="images",
                access_level=AccessLevel.CLIENT,
                request_types=build_request_types(Photo | NewIngredient) | {"image/*": bytes},
                response_types={JSON: Accepted},
                query_model=UploadQuery,
                status=202,
            ),
            Route(
                "POST",
                "/v1/corrections",
                self.publish_corrections,
                operation_id="corrections",
                access_level=AccessLevel.REVIEWER,
                request_types=build_request_types(CorrectionEvent | Dish | Photo),
                response_types={JSON: Accepted},
                status=202,
            ),
            Route(
                "DELETE",
                "/v1/dishes",
                self.delist_dish,
                operation_id="delist",
                access_level=AccessLevel.CLIENT,
                query_model=DishIdQuery,
                status=204,
            ),
            Route(
                "DELETE",
                "/v1/corrections",
                self.withdraw_correction,
                operation_id="withdraw",
                access_level=AccessLevel.REVIEWER,
                query_model=WithdrawalQuery,
                status=204,
            ),
        ]

    async def publish_dishes(self, request: web.Request) -> web.Response:
        """Publish dishes. Each gets a prediction, and those with labels are learned."""
        return await self._handle_publish(
            request, lambda record: parse_dish(record, self._legends.current), Topic.DISHES
        )

    async def publish_images(self, request: web.Request) -> web.Response:
        """Publish photos, as references or as uploads, or add an ingredient by its name."""
        return await self._handle_publish(request, _parse_image_event, Topic.IMAGES)

    async def publish_corrections(self, request: web.Request) -> web.Response:
        """Publish a reviewer's labels. They merge with earlier ones, and a null value withdraws one."""
        return await self._handle_publish(
            request, lambda record: _parse_correction(record, self._legends.current), Topic.CORRECTIONS
        )

    async def delist_dish(self, request: web.Request) -> web.Response:
        """Delist a dish. Its tombstone is forwarded to the predictions topic."""
        return await self._publish_tombstone(
            build_tombstone(parse_query(request, DishIdQuery).id), Topic.DISHES
        )

    async def withdraw_correction(self, request: web.Request) -> web.Response:
        """Withdraw a reviewer's labels, so that the model's prediction applies to the dish again."""
        query = parse_query(request, WithdrawalQuery)
        return await self._publish_tombstone(build_withdrawal(query.id, query), Topic.CORRECTIONS)

    async def _publish_tombstone(self, message: Message, topic: Topic) -> web.Response:
        def append_message() -> None:
            self._log.append(topic, [message])
            if topic is Topic.CORRECTIONS:
                self._apply_corrections([_OutgoingRecord(topic, (message[0] or b"").decode(), message)])

        await asyncio.wrap_future(self._executor.submit(append_message))
        return web.Response(status=204)

    async def _handle_publish(
        self, request: web.Request, parse_event: EventParser, topic: Topic
    ) -> web.Response:
        async with self._body_reader.read_body(request) as body:
            previous_outage = self._last_outage

            def publish_or_fail_fast() -> Accepted:
                # Requests queued behind a failure fail too, instead of each waiting for the log's timeout.
                if self._last_outage is not previous_outage:
                    raise ServiceUnavailableError(str(self._last_outage))
                try:
                    return self._publish_records(request, body, parse_event, topic)
                except ServiceUnavailableError as error:
                    self._last_outage = ServiceUnavailableError(str(error))
                    raise

            accepted = await asyncio.wrap_future(self._executor.submit(publish_or_fail_fast))
            return create_json_response(accepted, 202)

    def _publish_records(
        self, request: web.Request, body: RequestBody, parse_event: EventParser, topic: Topic
    ) -> Accepted:
        limiter = self._limiters.get(topic)
        with self._large_body_lock if sum(map(len, body.json_parts)) > _LARGE_BODY_BYTES else nullcontext():
            if limiter:
                limiter.check_capacity()
            records, photo_references = self._prepare_records(request, body, parse_event, topic)
            if limiter:
                limiter.add_records(len(records))
        for destination in dict.fromkeys(record.topic for record in records):
            self._log.append(
                destination, [record.message for record in records if record.topic is destination]
            )
        if topic is Topic.CORRECTIONS:
            self._apply_corrections(records)
        return Accepted(accepted=len(records), ids=[record.id for record in records], images=photo_references)

    def _prepare_records(
        self, request: web.Request, body: RequestBody, parse_event: EventParser, topic: Topic
    ) -> tuple[list[_OutgoingRecord], list[str]]:
        """Validate every record, then store the uploads. Return the records and the photo references."""

        def validate_record(record: RawRecord) -> _OutgoingRecord:
            if record.upload_name is not None:
                read_header(body.photos[record.upload_name])
            return _serialize_event(record, parse_event(record), topic)

        raw_records = split_records(request, body)
        if topic is Topic.CORRECTIONS:
            parse_event = self._create_binding_parser(raw_records.map_records(parse_event))
        outgoing_records = raw_records.map_records(validate_record)
        references = {name: self._photo_store.put(photo) for name, photo in body.photos.items()}
        if references:
            # Parse again, because a photo's derived id depends on its reference.
            for record in raw_records.records:
                if record.upload_name is not None:
                    record.fields["image"] = references[record.upload_name]
            outgoing_records = raw_records.map_records(validate_record)
        return outgoing_records, list(references.values())

    def _create_binding_parser(self, events: Sequence[InputEvent]) -> EventParser:
        """Return a parser that binds each correction in `events` to its dish's current record."""
        records = self._lookup.load_current_records(
            [item.id for item in events if isinstance(item, Correction)]
        )

        def parse_and_bind(record: RawRecord) -> InputEvent:
            event = _parse_correction(record, self._legends.current)
            return bind_to_current_record(event, records) if isinstance(event, Correction) else event

        return parse_and_bind

    def _apply_corrections(self, records: Sequence[_OutgoingRecord]) -> None:
        """Give the reviewer read-your-writes consistency. Best effort: `records` are already durable."""
        with suppress(ServiceUnavailableError):
            if photos := [record.message[1] or b"" for record in records if record.topic is Topic.IMAGES]:
                self._queue.close_photo_questions(map(PHOTO_PARSER.parse, photos))
            self._corrections.catch_up()
            self._queue.remove_corrected_questions()
            self._lookup.wait_until_recorded([item.id for item in records if item.topic is Topic.CORRECTIONS])


def _parse_image_event(record: RawRecord) -> Photo | NewIngredient:
    if isinstance(record.fields, dict) and "ingredient" in record.fields and "image" not in record.fields:
        return NEW_INGREDIENT_PARSER.parse(encode_json(record.fields))
    return PHOTO_PARSER.parse(encode_json(record.fields))


def _parse_correction(record: RawRecord, legends: Legends) -> Correction | Photo:
    fields = record.fields
    check_record_size(encode_json(fields))
    labels = fields.get("labels") if isinstance(fields, dict) else None
    has_dish_labels = isinstance(labels, dict) and bool(labels.keys() - {"ingredients"})
    if not isinstance(fields, dict) or "image" not in fields or has_dish_labels or "type" in fields:
        return parse_correction(fields, legends)
    event = parse_dish_or_photo(record)
    if isinstance(event, Dish):
        return parse_correction(fields, legends)
    if not event.labels.ingredients:
        detail = 'a correction requires `labels`, such as {"ingredients": ["rice"]}'
        raise RecordRejectedError("invalid_record", detail)
    return event


def _serialize_event(record: RawRecord, event: InputEvent, topic: Topic) -> _OutgoingRecord:
    if isinstance(event, Dish):
        event_id, value = event.id, DISH_PARSER.dump(event)
    elif isinstance(event, Correction):
        event_id, value = event.id, event.to_message()[1] or b""
    elif isinstance(event, Photo):
        event_id, value, topic = event.id, PHOTO_PARSER.dump(event), Topic.IMAGES
    else:
        event_id, value = event.ingredient, NEW_INGREDIENT_PARSER.dump(event)
    # A derived id can push the size over the limit, and a worker would then reject an accepted record.
    check_record_size(value)
    return _OutgoingRecord(topic, event_id, (event_id.encode(), value, record.headers))

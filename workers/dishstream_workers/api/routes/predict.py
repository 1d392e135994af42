"""POST /v1/predict: synchronous prediction, without publishing or training."""

import asyncio
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import Annotated

from aiohttp import web
from pydantic import AfterValidator, Field

from dishstream.errors import DishstreamError, RecordRejectedError, ServiceUnavailableError
from dishstream.events.inputs import Dish, Photo
from dishstream.events.labels import normalise_label_name
from dishstream.events.normalisation.legends import Legends
from dishstream.events.outputs import PhotoResult, Prediction
from dishstream.serving.dish_photos import PhotoOutcome, build_dish_photo, predict_with_photos
from dishstream.serving.dish_predictor import DishPredictor
from dishstream_workers.api.http.access import AccessLevel
from dishstream_workers.api.http.bodies import BodyReader, RequestBody
from dishstream_workers.api.http.records import (
    Framing,
    RawRecord,
    RequestRecords,
    UploadQuery,
    build_request_types,
    parse_dish_or_photo,
    split_records,
)
from dishstream_workers.api.http.responses import JSON, JSON_LINES, HttpError, write_with_timeout
from dishstream_workers.api.http.route import Route, parse_query
from dishstream_workers.api.photo_predictions import PhotoPredictionService

MAX_PHOTOS_PER_REQUEST = 32
STARTUP_TIMEOUT_SECONDS = 60
# These two limit each step on the event loop to about a millisecond, so one request cannot block the others.
_MAX_INLINE_BYTES = 32 * 1024
_CHUNK_SIZE = 32
# The prefix, separator and suffix of a response.
_DELIMITERS: dict[Framing, tuple[bytes, bytes, bytes]] = {
    "object": (b"", b"", b""),
    "array": (b"[", b",", b"]"),
    "lines": (b"", b"\n", b"\n"),
}


class PredictQuery(UploadQuery):
    only: list[Annotated[str, AfterValidator(normalise_label_name)]] = Field(
        default=[], description="Predict only these labels, separated by commas."
    )
    all_scores: bool = Field(default=False, description="Include a photo's score for every known ingredient.")
    photos: bool = Field(default=True, description="Read the photo of each dish that has one.")


_DEFAULT_QUERY = PredictQuery()


class PredictRoutes:
    def __init__(
        self, dish_predictor: DishPredictor, photo_predictor: PhotoPredictionService, body_reader: BodyReader
    ) -> None:
        self._dish_predictor = dish_predictor
        self._photo_predictor = photo_predictor
        self._body_reader = body_reader
        self._startup_deadline = time.monotonic() + STARTUP_TIMEOUT_SECONDS
        self._parse_executor = ThreadPoolExecutor(1, "parse")
        self._photo_executor = ThreadPoolExecutor(1, "photos")

    def get_routes(self) -> list[Route]:
        result_type = Prediction | PhotoResult
        return [
            Route(
                "POST",
                "/v1/predict",
                self.predict_records,
                operation_id="predict",
                access_level=AccessLevel.CLIENT,
                request_types=build_request_types(Dish | Photo) | {"image/*": bytes},
                response_types={JSON: result_type | list[result_type], JSON_LINES: result_type},
                query_model=PredictQuery,
            )
        ]

    async def predict_records(self, request: web.Request) -> web.StreamResponse:
        """Predict dishes or photos, in the request's order and framing. Nothing is stored or learned."""
        query = parse_query(request, PredictQuery) if request.query_string else _DEFAULT_QUERY
        async with self._body_reader.read_body(request) as body:
            legends = self._dish_predictor.legends.current
            if body.byte_count <= _MAX_INLINE_BYTES:
                raw_records, events = _parse_events(request, body, legends)
            else:
                future = self._parse_executor.submit(_parse_events, request, body, legends)
                raw_records, events = await asyncio.wrap_future(future)
            photo_results = await self._predict_photos(raw_records, events, body, query.all_scores)
            dish_photos = await self._predict_dish_photos(raw_records, events, body, query)
            raw_records.records.clear()  # Frees the parsed JSON while a slow client reads the response.
            if len(photo_results) < len(events):
                await self._wait_for_startup()
            return await self._send_results(
                request, raw_records.framing, events, photo_results, dish_photos, query.only
            )

    async def _wait_for_startup(self) -> None:
        """During startup, a request waits for the model instead of failing with 503."""
        while not self._dish_predictor.ready and time.monotonic() < self._startup_deadline:
            await asyncio.sleep(0.05)

    async def _predict_photos(
        self, raw_records: RequestRecords, events: Sequence[Dish | Photo], body: RequestBody, all_scores: bool
    ) -> dict[int, bytes]:
        """Return each photo's serialized result, keyed by its index in `events`."""
        photos = {index: event for index, event in enumerate(events) if isinstance(event, Photo)}
        if not photos:
            return {}
        if len(photos) > MAX_PHOTOS_PER_REQUEST:
            detail = (
                f"photo count {len(photos):,} exceeds the maximum of {MAX_PHOTOS_PER_REQUEST} per request; "
                "publish larger batches to /v1/images"
            )
            raise HttpError(413, "too_large", detail)
        photos_by_number = {raw_records.records[index].number: photo for index, photo in photos.items()}

        def predict_photo(record: RawRecord) -> bytes:
            if record.number not in photos_by_number:
                return b""
            upload = None if record.upload_name is None else body.photos[record.upload_name]
            result = self._photo_predictor.predict(photos_by_number[record.number], upload, all_scores)
            return result.model_dump_json(exclude_none=True).encode()

        results = await asyncio.wrap_future(
            self._photo_executor.submit(raw_records.map_records, predict_photo)
        )
        return {index: results[index] for index in photos}

    async def _predict_dish_photos(
        self,
        raw_records: RequestRecords,
        events: Sequence[Dish | Photo],
        body: RequestBody,
        query: PredictQuery,
    ) -> dict[int, PhotoOutcome]:
        """Return the outcome for each dish that has a photo, by its index in `events`."""
        for record, event in zip(raw_records.records, events, strict=True) if body.photos else ():
            event.image = event.image or record.upload_name or ""
        dishes = {
            index: event for index, event in enumerate(events) if event.image and isinstance(event, Dish)
        }
        if not (dishes and query.photos):
            return {}

        def predict_photos() -> dict[int, PhotoOutcome]:
            outcomes: dict[int, PhotoOutcome] = {}
            skip_cause = DishstreamError(
                f"a request reads the photos of at most {MAX_PHOTOS_PER_REQUEST} dishes"
            )
            for index, dish in islice(dishes.items(), MAX_PHOTOS_PER_REQUEST):
                upload_name = raw_records.records[index].upload_name
                upload = None if upload_name is None else body.photos[upload_name]
                try:
                    outcomes[index] = self._photo_predictor.predict(
                        build_dish_photo(dish), upload, query.all_scores
                    )
                except ServiceUnavailableError as error:
                    skip_cause = error
                    break
                except RecordRejectedError as error:
                    outcomes[index] = error.strip_traceback()
                    if error.reason == "photo_timeout":  # each further photo could take as long
                        skip_cause = DishstreamError("an earlier photo of the request timed out")
                        break
            return dict.fromkeys(dishes, skip_cause) | outcomes

        return await asyncio.wrap_future(self._photo_executor.submit(predict_photos))

    async def _send_results(
        self,
        request: web.Request,
        framing: Framing,
        events: Sequence[Dish | Photo],
        photo_results: Mapping[int, bytes],
        dish_photos: Mapping[int, PhotoOutcome],
        label_names: Sequence[str],
    ) -> web.StreamResponse:
        prefix, separator, suffix = _DELIMITERS[framing]

        def predict_chunk(start: int) -> bytes:
            chunk = events[start : start + _CHUNK_SIZE]
            dishes = [event for event in chunk if isinstance(event, Dish)]
            outcomes = [
                dish_photos.get(index) for index, event in enumerate(chunk, start) if isinstance(event, Dish)
            ]
            predictions = iter(
                predict_with_photos(self._dish_predictor, dishes, outcomes, label_names) if dishes else ()
            )
            return separator.join(
                photo_results.get(index) or next(predictions) for index in range(start, start + len(chunk))
            )

        media_type = JSON_LINES if framing == "lines" else JSON
        first_chunk = prefix + predict_chunk(0)
        if len(events) <= _CHUNK_SIZE:
            return web.Response(body=first_chunk + suffix, content_type=media_type)
        # Predictions are many times larger than their dishes, so they are streamed instead of buffered.
        response = web.StreamResponse(headers={"Content-Type": media_type})
        await response.prepare(request)
        await write_with_timeout(request, response, first_chunk)
        for start in range(_CHUNK_SIZE, len(events), _CHUNK_SIZE):
            await asyncio.sleep(0)
            await write_with_timeout(request, response, separator + predict_chunk(start))
        await write_with_timeout(request, response, suffix)
        return response


def _parse_events(
    request: web.Request, body: RequestBody, legends: Legends
) -> tuple[RequestRecords, list[Dish | Photo]]:
    raw_records = split_records(request, body)
    return raw_records, raw_records.map_records(lambda record: parse_dish_or_photo(record, legends))

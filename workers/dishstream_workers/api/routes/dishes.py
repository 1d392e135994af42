"""Routes that read the catalog."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import orjson
from aiohttp import web
from pydantic import Field

from dishstream.catalog.views import CatalogEntry, CatalogPage, DishHistory
from dishstream.errors import ServiceUnavailableError
from dishstream.photos.decode import create_preview
from dishstream.photos.store import PhotoStore
from dishstream.serving.catalog_reader import CatalogReader, build_filter
from dishstream_workers.api.http.access import AccessLevel
from dishstream_workers.api.http.responses import JSON, HttpError
from dishstream_workers.api.http.route import Route, SourceQuery, parse_query

_TIMEOUT_SECONDS = 30


class DishQuery(SourceQuery):
    q: str = Field(default="", description="An id, or words that each start a word of the name.")
    label: list[str] = Field(default=[], description="A required `value`, such as type:veg or peanut:null.")
    cursor: str = Field(default="", description="The `cursor` of the previous page.")
    limit: int = Field(default=50, ge=1, le=500)


class DishRoutes:
    def __init__(self, reader: CatalogReader, photo_store: PhotoStore) -> None:
        self._reader = reader
        self._photo_store = photo_store
        # A dedicated pool, so that an unresponsive database does not block the other routes.
        self._executor = ThreadPoolExecutor(8, "catalog")

    def get_routes(self) -> list[Route]:
        return [
            Route(
                "GET",
                path,
                handler,
                operation_id=handler.__name__,
                access_level=AccessLevel.CLIENT,
                response_types=response_types,
                query_model=DishQuery if path == "/v1/dishes" else None,
            )
            for path, handler, response_types in (
                ("/v1/dishes", self.list_dishes, {JSON: CatalogPage}),
                ("/v1/dishes/{id}", self.get_dish, {JSON: CatalogEntry}),
                ("/v1/dishes/{id}/history", self.get_dish_history, {JSON: DishHistory}),
                ("/v1/dishes/{id}/photo", self.get_dish_photo, {"image/jpeg": bytes}),
            )
        ]

    async def list_dishes(self, request: web.Request) -> web.Response:
        """Search and filter the listed dishes."""
        query = parse_query(request, DishQuery)
        # Not `query.label`, which is split at commas: a value may contain one.
        dish_filter = build_filter(query.q, query.get_source_filter(), request.query.getall("label", []))
        return await self._respond(
            lambda: orjson.dumps(self._reader.list_entries(dish_filter, query.cursor, query.limit))
        )

    async def get_dish(self, request: web.Request) -> web.Response:
        """Get a dish's current record, answers, photo result and corrections."""
        return await self._respond(lambda: orjson.dumps(self._reader.get_entry(request.match_info["id"])))

    async def get_dish_history(self, request: web.Request) -> web.Response:
        """Get each change of a dish's record or values: when, by which version or reviewer, and why."""
        return await self._respond(lambda: orjson.dumps(self._reader.get_history(request.match_info["id"])))

    async def get_dish_photo(self, request: web.Request) -> web.Response:
        """Get a thumbnail of a dish's photo."""
        return await self._respond(lambda: self._load_thumbnail(request.match_info["id"]), "image/jpeg")

    def _load_thumbnail(self, dish_id: str) -> bytes:
        if not (image := self._reader.get_dish(dish_id).image):
            raise HttpError(404, "not_found", f"the dish {dish_id[:100]!r} has no photo")
        return create_preview(self._photo_store.read(image))

    async def _respond(self, load_body: Callable[[], bytes], content_type: str = JSON) -> web.Response:
        try:
            body = await asyncio.wait_for(
                asyncio.wrap_future(self._executor.submit(load_body)), _TIMEOUT_SECONDS
            )
        except TimeoutError:
            raise ServiceUnavailableError(
                f"the catalog did not respond within {_TIMEOUT_SECONDS} s"
            ) from None
        return web.Response(body=body, content_type=content_type)

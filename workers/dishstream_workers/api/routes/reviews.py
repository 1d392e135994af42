"""Routes for the review queue. Reviewers answer its questions through POST /v1/corrections."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

from aiohttp import web
from pydantic import Field

from dishstream.photos.decode import create_preview
from dishstream.photos.store import PhotoStore
from dishstream_workers.api.http.access import AccessLevel
from dishstream_workers.api.http.responses import JSON, HttpError, create_json_response
from dishstream_workers.api.http.route import Route, SourceQuery, parse_query
from dishstream_workers.api.review.queue import Page, ReviewQueue


class PageQuery(SourceQuery):
    limit: int = Field(default=50, ge=1, le=500)
    cursor: str = Field(default="", description="The `cursor` of the previous page.")


class ReviewRoutes:
    def __init__(self, queue: ReviewQueue, photo_store: PhotoStore) -> None:
        self._queue = queue
        self._photo_store = photo_store
        self._executor = ThreadPoolExecutor(4, "preview")

    def get_routes(self) -> list[Route]:
        return [
            Route(
                "GET",
                "/v1/reviews",
                self.list_reviews,
                operation_id="list_reviews",
                access_level=AccessLevel.CLIENT,
                response_types={JSON: Page},
                query_model=PageQuery,
            ),
            Route(
                "GET",
                "/v1/reviews/{key}/photo",
                self.get_review_photo,
                operation_id="review_photo",
                access_level=AccessLevel.CLIENT,
                response_types={"image/jpeg": bytes},
            ),
            Route(
                "DELETE",
                "/v1/reviews/{key}",
                self.dismiss_review,
                operation_id="dismiss_review",
                access_level=AccessLevel.REVIEWER,
                status=204,
            ),
        ]

    async def list_reviews(self, request: web.Request) -> web.Response:
        """List open questions: conflicts first, then by descending priority."""
        query = parse_query(request, PageQuery)
        page = await asyncio.to_thread(
            self._queue.get_page, query.limit, query.get_source_filter(), query.cursor
        )
        return create_json_response(page)

    async def get_review_photo(self, request: web.Request) -> web.Response:
        """Get a thumbnail of a question's photo."""
        jpeg = await asyncio.wrap_future(
            self._executor.submit(self._load_thumbnail, request.match_info["key"])
        )
        return web.Response(body=jpeg, content_type="image/jpeg")

    async def dismiss_review(self, request: web.Request) -> web.Response:
        """Close a question without an answer. It reopens only if its record changes or becomes a conflict."""
        await asyncio.to_thread(self._queue.dismiss_question, request.match_info["key"])
        return web.Response(status=204)

    def _load_thumbnail(self, key: str) -> bytes:
        question = self._queue.get_question(key)
        if question is None or not question.record.image:
            raise HttpError(404, "not_found", f"no open question with a photo has the key {key[:100]!r}")
        return create_preview(self._photo_store.read(question.record.image))

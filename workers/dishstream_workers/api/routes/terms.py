"""Routes for term review."""

import asyncio

import structlog
from aiohttp import web
from pydantic import BaseModel, ConfigDict, Field

from dishstream.log.base import Log
from dishstream.operations.terms import TermNotReviewedError, review_term, withdraw_term
from dishstream.registry.terms import MAX_RANKED_TERMS, TermStore, UnknownTerm
from dishstream.text.lexicon.tags import TAGS
from dishstream_workers.api.http.access import AccessLevel
from dishstream_workers.api.http.responses import JSON, HttpError, create_json_response
from dishstream_workers.api.http.route import Route, parse_body, parse_query

_logger = structlog.get_logger()


class TermQuery(BaseModel):
    limit: int = Field(default=50, ge=1, le=MAX_RANKED_TERMS)


class UnknownTermList(BaseModel):
    terms: list[UnknownTerm]
    tags: list[str] = Field(description="The tags that a review can name.")


class TermDefinition(BaseModel):
    # Otherwise a misspelt key would declare a meat harmless.
    model_config = ConfigDict(extra="forbid")

    contains: list[str] = Field(description="Tags such as `meat` or `peanut`. Empty for a harmless term.")
    may_contain: list[str] = Field(default=[], description="Tags that it contains only sometimes.")


class ReviewedTerm(TermDefinition):
    model_config = ConfigDict(from_attributes=True)

    term: str


class ReviewedTermList(BaseModel):
    terms: list[ReviewedTerm]


class TermRoutes:
    def __init__(self, log: Log, store: TermStore) -> None:
        self._log = log
        self._store = store

    def get_routes(self) -> list[Route]:
        return [
            Route(
                "GET",
                "/v1/terms",
                self.list_unknown_terms,
                operation_id="list_unknown_terms",
                access_level=AccessLevel.CLIENT,
                response_types={JSON: UnknownTermList},
                query_model=TermQuery,
            ),
            Route(
                "GET",
                "/v1/terms/reviewed",
                self.list_reviewed_terms,
                operation_id="list_reviewed_terms",
                access_level=AccessLevel.CLIENT,
                response_types={JSON: ReviewedTermList},
            ),
            Route(
                "PUT",
                "/v1/terms/{term}",
                self.put_review,
                operation_id="review_term",
                access_level=AccessLevel.REVIEWER,
                request_types={JSON: TermDefinition},
                response_types={JSON: ReviewedTerm},
            ),
            Route(
                "DELETE",
                "/v1/terms/{term}",
                self.delete_review,
                operation_id="withdraw_term",
                access_level=AccessLevel.REVIEWER,
                status=204,
            ),
        ]

    async def list_unknown_terms(self, request: web.Request) -> web.Response:
        """List unknown terms, by descending number of blocked answers."""
        terms = await asyncio.to_thread(self._store.list_unknown_terms, parse_query(request, TermQuery).limit)
        return create_json_response(UnknownTermList(terms=terms, tags=list(TAGS)))

    async def list_reviewed_terms(self, request: web.Request) -> web.Response:
        """List reviewed terms, newest first."""
        reviews = await asyncio.to_thread(self._store.list_reviews)
        return create_json_response(ReviewedTermList(terms=list(map(ReviewedTerm.model_validate, reviews))))

    async def put_review(self, request: web.Request) -> web.Response:
        """Define what a term contains, replacing its earlier review."""
        body = await parse_body(request, TermDefinition)
        review = await asyncio.to_thread(
            review_term, self._log, self._store, request.match_info["term"], body.contains, body.may_contain
        )
        _logger.info("reviewed a term", term=review.term, contains=review.contains, client=request.remote)
        return create_json_response(ReviewedTerm.model_validate(review))

    async def delete_review(self, request: web.Request) -> web.Response:
        """Withdraw a term's review, which makes the term unknown again."""
        term = request.match_info["term"]
        try:
            await asyncio.to_thread(withdraw_term, self._log, self._store, term)
        except TermNotReviewedError as error:
            raise HttpError(404, "not_found", str(error)) from None
        _logger.info("withdrew a term review", term=term, client=request.remote)
        return web.Response(status=204)

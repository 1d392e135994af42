"""GET /v1/status: the summary in the console's header."""

import asyncio
from collections.abc import Mapping

from aiohttp import web
from pydantic import BaseModel, Field

from dishstream.events.topics import Role, Topic
from dishstream.registry.versions import VersionRegistry
from dishstream_workers.api.http.access import AccessLevel, Authorizer
from dishstream_workers.api.http.backlog import BacklogLimiter
from dishstream_workers.api.http.responses import JSON, create_json_response
from dishstream_workers.api.http.route import Route
from dishstream_workers.api.review.queue import ReviewQueue
from dishstream_workers.api.routes.health import HealthRoutes


class Status(BaseModel):
    serving: int | None = Field(description="The serving version.")
    held: bool = Field(description="Whether a rollback or an import prevents newer versions from serving.")
    reviews: int = Field(description="The number of open questions.")
    backlog: dict[Topic, int] = Field(description="The consumer lag of each input topic, in records.")
    troubles: dict[Role, str] = Field(description="The state of each role that is not both ready and live.")
    reviewer: bool = Field(
        description="Whether the caller may correct dishes and change the serving version."
    )


class StatusRoutes:
    def __init__(
        self,
        authorizer: Authorizer,
        health: HealthRoutes,
        versions: VersionRegistry,
        queue: ReviewQueue,
        limiters: Mapping[Topic, BacklogLimiter],
    ) -> None:
        self._authorizer = authorizer
        self._health = health
        self._versions = versions
        self._queue = queue
        self._limiters = limiters

    def get_routes(self) -> list[Route]:
        return [
            Route(
                "GET",
                "/v1/status",
                self.get_status,
                operation_id="status",
                access_level=AccessLevel.CLIENT,
                response_types={JSON: Status},
            )
        ]

    async def get_status(self, request: web.Request) -> web.Response:
        """Get the serving version, the backlog, the number of open questions and the caller's permissions."""
        is_reviewer = self._authorizer.get_access_level(request) is AccessLevel.REVIEWER
        unhealthy_states = await self._health.get_unhealthy_states()
        return create_json_response(await asyncio.to_thread(self._read_status, unhealthy_states, is_reviewer))

    def _read_status(self, unhealthy_states: dict[Role, str], is_reviewer: bool) -> Status:
        manifest = self._versions.get_serving_manifest()
        return Status(
            serving=manifest.version if manifest else None,
            held=self._versions.is_held(),
            reviews=self._queue.count_questions(),
            backlog={topic: limiter.get_lag() for topic, limiter in self._limiters.items()},
            troubles=unhealthy_states,
            reviewer=is_reviewer,
        )

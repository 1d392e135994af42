"""Routes for model versions: listing, history, rollback, promotion and quarantines."""

import asyncio
import time
from typing import Literal

import structlog
from aiohttp import web
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from dishstream.drift.signals import Alarm
from dishstream.events.examples import QuarantineDecision
from dishstream.log.base import Log
from dishstream.monitoring.history import DriftPoint, History, Point, Refusal
from dishstream.operations.quarantines import QuarantineNotFoundError, decide_quarantine
from dishstream.operations.versions import promote_version, roll_back_version
from dishstream.registry.quarantines import QuarantineReport, list_quarantines
from dishstream.registry.versions import Manifest, VersionRegistry
from dishstream_workers.api.http.access import AccessLevel
from dishstream_workers.api.http.responses import JSON, HttpError, create_json_response
from dishstream_workers.api.http.route import Route, parse_body

_logger = structlog.get_logger()


class VersionList(BaseModel):
    serving: int | None
    held: bool = Field(description="Whether a rollback or an import prevents newer versions from serving.")
    versions: list[Manifest] = Field(description="Newest first.")


class Trends(BaseModel):
    """Accuracy, forgetting and drift, oldest first. Older points are downsampled."""

    points: list[Point]
    drift: list[DriftPoint]
    alarms: list[Alarm]
    refusals: list[Refusal]
    now: float = Field(default_factory=time.time, description="The server's Unix time, in seconds.")


class QuarantineList(BaseModel):
    quarantines: list[QuarantineReport] = Field(description="Newest first.")


class Rollback(BaseModel):
    # Otherwise a misspelt `version` key would select the default version.
    model_config = ConfigDict(extra="forbid", strict=True)

    version: int | None = Field(default=None, description="Default: the last version with a different model.")


class Promotion(Rollback):
    version: int | None = Field(default=None, description="Default: the newest version.")
    force: bool = Field(default=False, description="Promote the version even if the gate rejected it.")


class ModelRoutes:
    def __init__(self, log: Log, versions: VersionRegistry, history: History) -> None:
        self._log = log
        self._versions = versions
        self._history = history

    def get_routes(self) -> list[Route]:
        return [
            Route(
                "GET",
                "/v1/models",
                self.list_models,
                operation_id="list_models",
                access_level=AccessLevel.CLIENT,
                response_types={JSON: VersionList},
            ),
            Route(
                "POST",
                "/v1/models/rollback",
                self.roll_back_model,
                operation_id="rollback",
                access_level=AccessLevel.REVIEWER,
                request_types={JSON: Rollback},
                response_types={JSON: Manifest},
            ),
            Route(
                "POST",
                "/v1/models/promote",
                self.promote_model,
                operation_id="promote",
                access_level=AccessLevel.REVIEWER,
                request_types={JSON: Promotion},
                response_types={JSON: Manifest},
            ),
            Route(
                "GET",
                "/v1/history",
                self.get_history,
                operation_id="history",
                access_level=AccessLevel.CLIENT,
                response_types={JSON: Trends},
            ),
            Route(
                "GET",
                "/v1/quarantines",
                self.list_quarantines,
                operation_id="list_quarantines",
                access_level=AccessLevel.CLIENT,
                response_types={JSON: QuarantineList},
            ),
            *(
                Route(
                    "POST",
                    f"/v1/quarantines/{{id}}/{action}",
                    handler,
                    operation_id=f"{action}_quarantine",
                    access_level=AccessLevel.REVIEWER,
                    response_types={JSON: QuarantineReport},
                    status=202,
                )
                for action, handler in (
                    ("accept", self.accept_quarantine),
                    ("discard", self.discard_quarantine),
                )
            ),
        ]

    async def list_models(self, request: web.Request) -> web.Response:
        """List every retained version, with the gate's verdicts."""
        return create_json_response(await asyncio.to_thread(self._read_versions))

    async def roll_back_model(self, request: web.Request) -> web.Response:
        """Serve an earlier version, and hold it until a promotion."""
        body = await parse_body(request, Rollback)
        manifest = await asyncio.to_thread(roll_back_version, self._log, self._versions, body.version)
        _logger.info("rolled back", version=manifest.version, client=request.remote)
        return create_json_response(manifest)

    async def promote_model(self, request: web.Request) -> web.Response:
        """Release a hold, so that versions which pass the gate serve again."""
        body = await parse_body(request, Promotion)
        manifest = await asyncio.to_thread(
            promote_version, self._log, self._versions, body.version, body.force
        )
        _logger.info("promoted", version=manifest.version, force=body.force, client=request.remote)
        return create_json_response(manifest)

    async def get_history(self, request: web.Request) -> web.Response:
        """Get accuracy, forgetting, drift scores and drift alarms over time."""
        return await asyncio.to_thread(lambda: create_json_response(self._read_trends()))

    async def list_quarantines(self, request: web.Request) -> web.Response:
        """List the examples that were withheld from training, with reasons and samples."""
        reports = await asyncio.to_thread(list_quarantines, self._versions.store)
        return create_json_response(QuarantineList(quarantines=reports))

    async def accept_quarantine(self, request: web.Request) -> web.Response:
        """Learn a quarantine's examples, overriding the gate."""
        return await self._submit_decision(request, "accepted")

    async def discard_quarantine(self, request: web.Request) -> web.Response:
        """Confirm that a quarantine's examples are mislabelled, or undo their acceptance."""
        return await self._submit_decision(request, "discarded")

    async def _submit_decision(
        self, request: web.Request, status: Literal["accepted", "discarded"]
    ) -> web.Response:
        try:
            decision = QuarantineDecision.model_validate({"id": request.match_info["id"], "status": status})
            report = await asyncio.to_thread(decide_quarantine, self._log, self._versions.store, decision)
        except ValidationError, QuarantineNotFoundError:
            raise HttpError(404, "not_found", "no quarantine has this id; see /v1/quarantines") from None
        _logger.info("decided a quarantine", id=report.id, status=status, client=request.remote)
        return create_json_response(report, 202)

    def _read_trends(self) -> Trends:
        return Trends(
            points=self._history.read_points(),
            drift=self._history.read_drift_points(),
            alarms=self._history.read_alarms(),
            refusals=self._history.read_refusals(),
        )

    def _read_versions(self) -> VersionList:
        manifest = self._versions.get_serving_manifest()
        return VersionList(
            serving=manifest.version if manifest else None,
            held=self._versions.is_held(),
            versions=self._versions.list_manifests()[::-1],
        )

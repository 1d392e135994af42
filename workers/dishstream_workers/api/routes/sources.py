"""The route that reports each source's null rates and audited claim precision."""

import asyncio
from collections import Counter

from aiohttp import web
from pydantic import BaseModel, Field

from dishstream.monitoring.answer_counts import ANSWERED, count_dishes, read_answer_counts
from dishstream.registry.audits import AuditResult, AuditStore
from dishstream.registry.quarantines import list_quarantines
from dishstream.registry.versions import VersionRegistry
from dishstream_workers.api.http.access import AccessLevel
from dishstream_workers.api.http.responses import JSON, create_json_response
from dishstream_workers.api.http.route import Route


class LabelSummary(BaseModel):
    null_rate: float | None = Field(description="The fraction of recent answers whose `value` is null.")
    withheld: dict[str, int] = Field(description="Those answers, by reason.")
    audit: AuditResult | None


class SourceSummary(BaseModel):
    source: str
    dishes: int = Field(description="The recent dishes that the null rates cover.")
    learned: int = Field(description="The examples in the serving version.")
    quarantined: int = Field(description="The examples in pending or discarded quarantines.")
    labels: dict[str, LabelSummary]


class SourceList(BaseModel):
    target_precision: float
    sources: list[SourceSummary] = Field(description="Most dishes first.")


class SourceRoutes:
    def __init__(self, versions: VersionRegistry, target_precision: float) -> None:
        self._versions, self._target_precision = versions, target_precision

    def get_routes(self) -> list[Route]:
        return [
            Route(
                "GET",
                "/v1/sources",
                self.list_sources,
                operation_id="list_sources",
                access_level=AccessLevel.CLIENT,
                response_types={JSON: SourceList},
            )
        ]

    async def list_sources(self, request: web.Request) -> web.Response:
        """List each source's null rates, with their reasons, and its audited claim precision."""
        return await asyncio.to_thread(lambda: create_json_response(self._read_sources()))

    def _read_sources(self) -> SourceList:
        store, manifest = self._versions.store, self._versions.get_serving_manifest()
        answer_counts, audits = read_answer_counts(store), AuditStore(store).read_results()
        learned, quarantined = manifest.learned if manifest else {}, Counter[str]()
        for report in list_quarantines(store):
            quarantined.update(report.sources if report.status != "accepted" else {})
        summaries = []
        for source in {*answer_counts, *audits, *learned, *quarantined}:
            counts, results = answer_counts.get(source, {}), audits.get(source, {})
            summaries.append(
                SourceSummary(
                    source=source,
                    dishes=count_dishes(counts),
                    learned=learned.get(source, 0),
                    quarantined=quarantined[source],
                    labels={
                        label: _summarize_label(counts.get(label, Counter()), results.get(label))
                        for label in dict.fromkeys([*counts, *results])
                    },
                )
            )
        summaries.sort(key=lambda summary: (-summary.dishes, summary.source))
        return SourceList(target_precision=self._target_precision, sources=summaries)


def _summarize_label(outcomes: Counter[str], audit: AuditResult | None) -> LabelSummary:
    withheld = {reason: count for reason, count in outcomes.most_common() if reason != ANSWERED}
    null_rate = sum(withheld.values()) / outcomes.total() if outcomes.total() else None
    return LabelSummary(null_rate=null_rate, withheld=withheld, audit=audit)

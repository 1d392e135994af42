"""The registry's report of the quarantines in `examples`. The learner writes it."""

from pydantic import Field

from dishstream.events.examples import Quarantine, QuarantineStatus
from dishstream.registry.base import Store

QUARANTINES_TABLE = "quarantines"


class QuarantineReport(Quarantine):
    status: QuarantineStatus
    is_open: bool = Field(description="Whether it also covers new examples, until their source recovers.")
    example_count: int
    sources: dict[str, int] = Field(description="The examples that it covers, by source.")

    def describe_sources(self) -> str:
        names = [repr(source) for source in dict.fromkeys(span.source for span in self.spans)]
        return ", ".join(names[:5]) + (f" and {len(names) - 5:,} more" if len(names) > 5 else "")


def list_quarantines(store: Store) -> list[QuarantineReport]:
    """Return the reports, newest first."""
    reports = map(QuarantineReport.model_validate_json, store.items(QUARANTINES_TABLE).values())
    return sorted(reports, key=lambda report: -report.id)

"""Operator decisions on quarantines. Each is a control record in `examples`."""

from dishstream.errors import DishstreamError
from dishstream.events.examples import QuarantineDecision
from dishstream.log.base import Log
from dishstream.operations.versions import append_control
from dishstream.registry.base import Store
from dishstream.registry.quarantines import QUARANTINES_TABLE, QuarantineReport


class QuarantineNotFoundError(DishstreamError):
    """No quarantine has the requested id."""


def get_quarantine(store: Store, quarantine_id: int) -> QuarantineReport:
    if (document := store.get(QUARANTINES_TABLE, str(quarantine_id))) is None:
        raise QuarantineNotFoundError(f"there is no quarantine {quarantine_id}; see `dishstream models show`")
    return QuarantineReport.model_validate_json(document)


def decide_quarantine(log: Log, store: Store, decision: QuarantineDecision) -> QuarantineReport:
    """Append `decision`, and show its status in the report until the learner rewrites that."""
    key = QUARANTINES_TABLE, str(decision.id)
    document = store.get(*key)
    report = get_quarantine(store, decision.id).model_copy(update={"status": decision.status})
    append_control(log, decision)
    store.write({key: report.model_dump_json().encode()}, expect={key: document})
    return report

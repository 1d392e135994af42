"""The `models` commands that decide on quarantines, and the text that describes them."""

from typing import TYPE_CHECKING, Literal

import click

from dishstream_workers.cli.common import open_deployment, print_status

if TYPE_CHECKING:
    from dishstream.registry.quarantines import QuarantineReport

_MAX_PRINTED_SAMPLES = 5
_ids_argument = click.argument("ids", metavar="ID...", type=click.IntRange(1), nargs=-1, required=True)


@click.command("accept")
@_ids_argument
def accept_quarantines(ids: tuple[int, ...]) -> None:
    """Learn quarantined examples, overriding the gate. `models show` lists the ids.

    \b
    Example:
      dishstream models accept 1
    """
    _submit_decisions(ids, "accepted")


@click.command("discard")
@_ids_argument
def discard_quarantines(ids: tuple[int, ...]) -> None:
    """Confirm that quarantined examples are mislabelled, or undo their acceptance.

    \b
    Example:
      dishstream models discard 1
    """
    _submit_decisions(ids, "discarded")


def format_quarantine(report: QuarantineReport) -> list[str]:
    extent = ", and their successors until the feed recovers" if report.is_open else ""
    lines = [
        f"quarantine {report.id}, {report.status}: "
        f"{report.example_count:,} examples from {report.describe_sources()}{extent}"
    ]
    if report.status == "pending":
        lines.append(f"  {report.reason}")
        lines += [
            f"  {sample.name}: {sample.label} is labelled {sample.given}, expected {sample.expected}"
            for sample in report.samples[:_MAX_PRINTED_SAMPLES]
        ]
        lines.append(
            f"  run `dishstream models accept {report.id}` or `dishstream models discard {report.id}`"
        )
    return lines


def _submit_decisions(ids: tuple[int, ...], status: Literal["accepted", "discarded"]) -> None:
    from dishstream.events.examples import Flush, QuarantineDecision
    from dishstream.operations.quarantines import decide_quarantine, get_quarantine
    from dishstream_workers.runtime.training_client import TrainingClient

    deployment = open_deployment()
    store = deployment.versions.store
    # An unknown id must fail before any decision is appended.
    for report in [get_quarantine(store, quarantine_id) for quarantine_id in ids]:
        decide_quarantine(deployment.log, store, QuarantineDecision(id=report.id, status=status))
        print_status(f"Quarantine {report.id} is {status}.")
    with TrainingClient(deployment) as client:
        print_status(f"Version {client.submit_control(Flush()).version} is serving.")

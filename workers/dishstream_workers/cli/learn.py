from typing import TYPE_CHECKING

import click

from dishstream_workers.cli.common import ErrorReporter, open_deployment, print_status
from dishstream_workers.cli.file_options import file_options
from dishstream_workers.cli.publish import corrections_option, files_argument, publish_files

if TYPE_CHECKING:
    from dishstream.deployment import Deployment
    from dishstream.events.topics import Offsets
    from dishstream.files.options import ReadOptions


@click.command("learn")
@files_argument
@corrections_option
@file_options()
def command(files: tuple[str, ...], corrections: bool, options: ReadOptions) -> None:
    """Publish labelled records and wait until a version trained on them is serving.

    Starts any required worker that is not running. Fails with the reason if the gate rejects the result,
    or if some of the records are quarantined.

    \b
    Example:
      dishstream learn menu.csv --label cuisine
    """
    from dishstream.events.examples import Flush
    from dishstream.events.topics import Role, Topic
    from dishstream.log.base import get_end_offsets
    from dishstream.registry.quarantines import list_quarantines
    from dishstream.registry.versions import TEXT_PART, get_photo_part_name
    from dishstream_workers.runtime.training_client import TrainingClient

    deployment, errors = open_deployment(), ErrorReporter()
    dead_letter_offsets = get_end_offsets(deployment.log, Topic.DEAD_LETTERS)
    earlier_counts = {report.id: report.sources for report in list_quarantines(deployment.versions.store)}
    with TrainingClient(deployment) as client:
        client.ensure_worker(Role.LEARNER)
        publisher = publish_files(deployment, files, options, corrections, errors)
        labelled_offsets = {
            topic: offsets
            for topic, offsets in publisher.end_offsets.items()
            if publisher.labelled_counts[topic]
        }
        if not labelled_offsets:
            raise click.ClickException("no record has a label; name the columns to learn with --label")
        client.wait_for_offsets(labelled_offsets)
        if publisher.labelled_dish_photo_count:
            labelled_offsets[Topic.IMAGES] = get_end_offsets(deployment.log, Topic.IMAGES)
            client.wait_for_offsets(labelled_offsets)
        parts = {
            get_photo_part_name(deployment.settings.backbone) if topic is Topic.IMAGES else TEXT_PART
            for topic in labelled_offsets
        }
        manifest = client.submit_control(Flush(), parts)
    _report_dead_letters(deployment, dead_letter_offsets, errors)
    for report in list_quarantines(deployment.versions.store):
        earlier = earlier_counts.get(report.id, {})
        count = sum(report.sources.get(name, 0) - earlier.get(name, 0) for name in publisher.labelled_sources)
        if count > 0 and report.status != "accepted" and not corrections:
            errors.report(
                f"{count:,} examples were not learned, because of quarantine {report.id}: {report.reason}; "
                f"suspect source: {report.describe_sources()}. See `dishstream models show`"
            )
    for exclusion in manifest.exclusions:
        if exclusion.until is None and exclusion.source is not None:
            print_status(
                f"Source {exclusion.source!r} is excluded from training; see `dishstream rebuild --lift`."
            )
    print_status(f"Version {manifest.version} is serving.")
    errors.raise_if_any()


def _report_dead_letters(deployment: Deployment, start_offsets: Offsets, errors: ErrorReporter) -> None:
    """Report the labels that were not learned: dead letters of `examples` and of labelled photos."""
    from dishstream.operations.dead_letters import read_dead_letters

    for letter in read_dead_letters(deployment.log, start_offsets):
        if letter.topic == "examples" or (letter.topic == "images" and '"labels"' in (letter.value or "")):
            errors.report(f"{letter.key} was not learned: {letter.detail}")

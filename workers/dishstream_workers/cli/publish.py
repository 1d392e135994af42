from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import click

from dishstream_workers.cli.common import ErrorReporter, open_deployment, print_status
from dishstream_workers.cli.file_options import apply_stored_legends, file_options

if TYPE_CHECKING:
    from dishstream.deployment import Deployment
    from dishstream.files.options import ReadOptions
    from dishstream.operations.publishing import FilePublisher

files_argument = click.argument(
    "files", nargs=-1, required=True, type=click.Path(exists=True, allow_dash=True)
)
corrections_option = click.option("--corrections", is_flag=True, help="Publish the labels as corrections.")


@click.command("publish")
@files_argument
@corrections_option
@file_options()
def command(files: tuple[str, ...], corrections: bool, options: ReadOptions) -> None:
    """Append dishes and photos to the log. A FILE of - is standard input.

    \b
    Example:
      dishstream publish menu.xlsx --source canteen
    """
    errors = ErrorReporter()
    publish_files(open_deployment(), files, options, corrections, errors)
    errors.raise_if_any()


def publish_files(
    deployment: Deployment,
    files: Sequence[str],
    options: ReadOptions,
    corrections: bool,
    errors: ErrorReporter,
) -> FilePublisher:
    """Publish every record of `files`. Returns the publisher, which holds the counts and end offsets."""
    from dishstream.files.reader import read_records
    from dishstream.operations.publishing import FilePublisher

    options = replace(apply_stored_legends(deployment, options), are_corrections=corrections)
    publisher = FilePublisher(deployment.settings, deployment.log, errors.report, corrections)
    try:
        for file in files:
            for chunk in read_records(file, options):
                publisher.publish_chunk(chunk)
    finally:
        for topic, count in publisher.published_counts.items():
            print_status(f"Published {count:,} to {topic}, {publisher.labelled_counts[topic]:,} with labels.")
    return publisher

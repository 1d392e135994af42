from pathlib import Path

import click

from dishstream_workers.cli.common import open_deployment, print_status


@click.command("backup")
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
def command(file: Path) -> None:
    """Save the examples, from which every model can be retrained, the corrections and the catalog.

    Workers may keep running. Copy the photo store separately.

    \b
    Example:
      dishstream backup labels.jsonl.gz
    """
    from dishstream.events.topics import Topic
    from dishstream.operations.backup import write_backup

    deployment = open_deployment()
    counts = write_backup(deployment.log, deployment.versions, deployment.catalog, file)
    print_status(
        f"Saved {counts[Topic.EXAMPLES]:,} examples and {counts[Topic.CORRECTIONS]:,} corrections to {file}, "
        f"with {counts['dishes']:,} dishes of the catalog."
    )

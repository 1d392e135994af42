from pathlib import Path

import click

from dishstream_workers.cli.common import open_deployment, print_status


@click.command("restore")
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
def command(file: Path) -> None:
    """Load a backup into a new deployment, embedded or cluster, and train on it.

    \b
    Example:
      dishstream restore labels.jsonl.gz
    """
    from dishstream.events.examples import Flush
    from dishstream.events.topics import Topic
    from dishstream.operations.backup import restore_backup
    from dishstream_workers.runtime.training_client import TrainingClient

    deployment = open_deployment()
    counts = restore_backup(deployment.log, deployment.versions, deployment.catalog, file)
    print_status(
        f"Restored {counts[Topic.EXAMPLES]:,} examples and {counts[Topic.CORRECTIONS]:,} corrections, "
        f"with {counts['dishes']:,} dishes of the catalog."
    )
    with TrainingClient(deployment) as client:
        client.submit_control(Flush(), parts=())
    if serving := deployment.versions.get_serving_manifest():
        print_status(f"Version {serving.version} is serving.")

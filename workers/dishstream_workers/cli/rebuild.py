import time

import click

from dishstream_workers.cli.common import TimestampType, open_deployment, print_status


@click.command("rebuild")
@click.option("--without-source", "sources", multiple=True, metavar="SOURCE", help="Exclude this source.")
@click.option("--since", type=TimestampType(), help="Exclude only examples received at or after this time.")
@click.option(
    "--until",
    type=TimestampType(),
    help="Exclude only examples received before this time.  [default with --since: now]",
)
@click.option(
    "--lift", "lifted_sources", multiple=True, metavar="SOURCE", help="Remove this source's exclusions."
)
@click.option("--lift-all", is_flag=True, help="Remove every exclusion.")
def command(
    sources: tuple[str, ...],
    since: int | None,
    until: int | None,
    lifted_sources: tuple[str, ...],
    lift_all: bool,
) -> None:
    """Retrain from the examples log, excluding a source or a time range.

    The current version serves during the rebuild. An exclusion lasts until it is lifted. Times are local
    unless they have an offset; 2h means two hours ago. After a change of backbone, the stored photos are
    embedded again.

    \b
    Example:
      dishstream rebuild --without-source menus-goa --since 3h --until 2h
    """
    from dishstream.events.examples import Exclusion, Rebuild
    from dishstream.events.topics import Topic
    from dishstream.operations.reembedding import find_photos_to_embed
    from dishstream.operations.versions import read_control_state
    from dishstream_workers.runtime.training_client import TrainingClient

    if since is not None:
        # A range without an end would silently exclude all future examples of these sources.
        until = int(1000 * time.time()) if until is None else until
        if since >= until:
            raise click.UsageError(
                f"--since must be before --until, but is {(since - until) / 1000:,.0f} s after it"
            )
    deployment = open_deployment()
    log = deployment.log
    active_exclusions = read_control_state(log).rebuild.exclusions
    excluded_sources = {exclusion.source for exclusion in active_exclusions}
    if unknown_sources := set(lifted_sources) - excluded_sources:
        raise click.ClickException(
            f"--lift: source {min(unknown_sources)!r} is not excluded; see `dishstream models show`"
        )
    learned_sources = {
        source for manifest in deployment.versions.list_manifests() for source in manifest.learned
    }
    for source in sorted(set(sources) - learned_sources - excluded_sources):
        print_status(
            f"Source {source!r} has no learned examples; check its spelling in `dishstream models show`."
        )

    exclusions = [
        exclusion
        for exclusion in active_exclusions
        if not lift_all and exclusion.source not in lifted_sources
    ]
    if sources or until is not None:
        exclusions += [Exclusion(source=source, since=since, until=until) for source in sources or [None]]
    with TrainingClient(deployment) as client:
        if photos := find_photos_to_embed(log, deployment.settings.backbone, exclusions):
            print_status(f"Embedding {len(photos):,} photos with {deployment.settings.backbone}.")
            client.wait_for_offsets({Topic.IMAGES: log.append(Topic.IMAGES, photos)})
        manifest = client.submit_control(Rebuild(exclusions=list(dict.fromkeys(exclusions))))
    print_status(f"Version {manifest.version} is serving.")

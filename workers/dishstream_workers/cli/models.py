from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

import click

from dishstream_workers.cli.common import (
    escape_control_characters,
    open_deployment,
    print_status,
    write_lines,
)
from dishstream_workers.cli.quarantines import accept_quarantines, discard_quarantines, format_quarantine

if TYPE_CHECKING:
    from dishstream.registry.versions import Manifest, VersionRegistry

_MAX_PRINTED_LOSSES = 2
_json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
_version_argument = click.argument("version", type=click.IntRange(0), required=False)


@click.group("models", commands=[accept_quarantines, discard_quarantines])
def command() -> None:
    """Inspect, compare, roll back, export and import model versions.

    \b
    Example:
      dishstream models list
    """


@command.command("list")
@_json_option
def list_versions(as_json: bool) -> None:
    """List the versions, oldest first.

    \b
    Example:
      dishstream models list --json
    """
    import orjson

    versions = open_deployment().versions
    manifests = versions.list_manifests()
    rows = [_describe_version(manifest, versions) for manifest in manifests]
    if as_json:
        write_lines([orjson.dumps(rows)])
        return
    click.echo(f"{'VERSION':>10}  {'CREATED':19}  {'LEARNED':>10}  STATUS")
    for manifest, row in zip(manifests, rows, strict=True):
        learned = sum(manifest.learned.values())
        click.echo(
            f"{manifest.version:>10}  {_format_timestamp(manifest.created)}  {learned:>10,}  {row['status']}"
        )


@command.command("show")
@_version_argument
@_json_option
def show_version(version: int | None, as_json: bool) -> None:
    """Show a version's sources and gate results, and the quarantines. VERSION defaults to the serving one.

    \b
    Example:
      dishstream models show 24876
    """
    versions = open_deployment().versions
    _print_version(_resolve_manifest(versions, version), versions, as_json)


@command.command("diff")
@click.argument("old", metavar="A", type=click.IntRange(0))
@click.argument("new", metavar="B", type=click.IntRange(0))
@_json_option
def diff_versions(old: int, new: int, as_json: bool) -> None:
    """List the catalog's dishes whose values differ from version A to version B, claims gained first.

    \b
    Example:
      dishstream models diff 24876 25410
    """
    from collections import Counter

    import orjson

    from dishstream.operations.comparison import compare_versions
    from dishstream.serving.dish_predictor import DishPredictor

    deployment = open_deployment()
    predictor = DishPredictor(deployment.settings, deployment.versions, deployment.log)
    counts: Counter[str] = Counter()
    for difference in compare_versions(deployment.catalog, predictor, old, new):
        counts[difference.kind.replace("_", " ")] += 1
        line = orjson.dumps(difference._asdict()).decode() if as_json else str(difference)
        click.echo(line if as_json else escape_control_characters(line.replace("\n", " ")))
    summary = "".join(f"; {kind}: {count:,}" for kind, count in counts.items())
    print_status(f"{counts.total():,} dishes change{summary}.")


@command.command("rollback")
@_version_argument
@_json_option
def roll_back_version(version: int | None, as_json: bool) -> None:
    """Serve an earlier version, by default the previous model, and hold it until `promote`.

    \b
    Example:
      dishstream models rollback 24876
    """
    from dishstream.operations import versions as operations

    deployment = open_deployment()
    _print_version(
        operations.roll_back_version(deployment.log, deployment.versions, version),
        deployment.versions,
        as_json,
    )
    print_status("This version is held until `dishstream models promote`.")


@command.command("promote")
@_version_argument
@click.option("--force", is_flag=True, help="Override the gate, and accept every pending quarantine.")
@_json_option
def promote_version(version: int | None, force: bool, as_json: bool) -> None:
    """Release a hold. VERSION, by default the newest, serves until the next snapshot passes the gate.

    \b
    Example:
      dishstream models promote
    """
    from dishstream.operations import versions as operations

    deployment = open_deployment()
    manifest = operations.promote_version(deployment.log, deployment.versions, version, force)
    if force:
        from dishstream.events.examples import Flush
        from dishstream_workers.runtime.training_client import TrainingClient

        with TrainingClient(deployment) as client:
            manifest = client.submit_control(Flush())
    _print_version(manifest, deployment.versions, as_json)


@command.command("export")
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--version", type=click.IntRange(0), help="The version.  [default: the serving one]")
def export_version(file: Path, version: int | None) -> None:
    """Write a version to one file.

    \b
    Example:
      dishstream models export model.safetensors
    """
    from dishstream.registry.bundle import pack_bundle

    versions = open_deployment().versions
    manifest = _resolve_manifest(versions, version)
    file.write_bytes(pack_bundle(manifest, versions))
    print_status(f"Wrote version {manifest.version} to {file}.")


@command.command("import")
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@_json_option
def import_version(file: Path, as_json: bool) -> None:
    """Serve an exported version, and hold it until `promote`.

    \b
    Example:
      dishstream models import model.safetensors
    """
    from dishstream.operations import versions as operations
    from dishstream.registry.bundle import unpack_bundle

    deployment = open_deployment()
    source, blobs = unpack_bundle(file.read_bytes())
    note = f"imported: version {source.version} of another deployment"
    _print_version(
        operations.install_parts(deployment.log, deployment.versions, blobs, note),
        deployment.versions,
        as_json,
    )
    print_status("This version is held until `dishstream models promote`.")


def _resolve_manifest(versions: VersionRegistry, version: int | None) -> Manifest:
    from dishstream.registry.versions import NOT_SERVING_MESSAGE

    manifest = versions.get_serving_manifest() if version is None else versions.get(version)
    if manifest is None:
        raise click.ClickException(NOT_SERVING_MESSAGE)
    return manifest


def _describe_version(manifest: Manifest, versions: VersionRegistry) -> dict[str, object]:
    serving = versions.get_serving_manifest()
    is_serving = serving is not None and serving.version == manifest.version
    is_held = is_serving and versions.is_held()
    # A serving version has the previous snapshot of any part that was refused.
    flags = {"serving": is_serving, "held": is_held, "refused": manifest.failed_verdicts and not is_serving}
    status = ", ".join(name for name, is_set in flags.items() if is_set) or "passed"
    return manifest.model_dump() | {"serving": is_serving, "held": is_held, "status": status}


def _format_timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds).isoformat(timespec="seconds")


def _print_version(manifest: Manifest, versions: VersionRegistry, as_json: bool) -> None:
    import orjson

    from dishstream.registry.quarantines import list_quarantines

    row, quarantines = _describe_version(manifest, versions), list_quarantines(versions.store)
    if as_json:
        write_lines([orjson.dumps(row | {"quarantines": [report.model_dump() for report in quarantines]})])
        return
    lines = [f"Version {manifest.version}, created {_format_timestamp(manifest.created)}: {row['status']}"]
    lines += [manifest.note] if manifest.note else []
    for name in sorted(manifest.parts.keys() | manifest.verdicts.keys()):
        part, verdict = manifest.parts.get(name), manifest.verdicts.get(name)
        lines.append(f"{name}: " + (f"{part.digest[:12]}, from position {part.position}" if part else "none"))
        if verdict:
            lines.append(f"  gate: {'passed' if verdict.passed else 'refused'}; {verdict.reason}")
        if verdict and verdict.accuracy is not None:
            lines.append(
                f"  anchor accuracy {verdict.accuracy:.1%}, worst forgetting {verdict.forgetting:.1%}"
            )
            lines += [
                f"  lost {loss.lost} of {loss.anchors} anchors of {loss.describe_group()}"
                + (f", such as {', '.join(loss.examples)}" if loss.examples else "")
                for loss in verdict.forgotten[:_MAX_PRINTED_LOSSES]
            ]
    for source, count in sorted(manifest.learned.items(), key=lambda item: -item[1]):
        lines.append(f"learned {count:,} from {source or '(no source)'}")
    for exclusion in manifest.exclusions:
        time_range = {"since": exclusion.since, "until": exclusion.until}
        range_text = "".join(
            f" {name} {_format_timestamp(milliseconds / 1000)}"
            for name, milliseconds in time_range.items()
            if milliseconds is not None
        )
        lines.append(
            f"excluded {'every source' if exclusion.source is None else exclusion.source}{range_text}"
        )
    for report in quarantines:
        lines += format_quarantine(report)
    click.echo(escape_control_characters("\n".join(lines)))

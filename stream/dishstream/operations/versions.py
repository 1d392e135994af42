"""Operator actions on versions. Each is also a control record in `examples`, so it survives registry loss."""

import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from dishstream.errors import DishstreamError
from dishstream.events.examples import (
    CONTROL_KEY,
    EXAMPLE_PARSER,
    ControlRecord,
    GateRejection,
    Hold,
    Rebuild,
    Release,
    TermReview,
)
from dishstream.events.topics import Topic
from dishstream.log.base import Log, get_end_offsets, read_all
from dishstream.registry.versions import HOLD_ALIAS, SERVING_ALIAS, Changes, Manifest, Part, VersionRegistry
from dishstream.snapshot import unpack_state
from dishstream.training.quarantine import QuarantineLedger


def ensure_first_version(log: Log, versions: VersionRegistry) -> None:
    """Serve version 0, the lexicon, in a new deployment. Examples with no version mean registry loss."""
    if versions.get_serving_manifest() is None and not any(get_end_offsets(log, Topic.EXAMPLES).values()):
        initial = Manifest(version=0, created=time.time(), note="nothing learned yet")
        versions.store.write(
            VersionRegistry.build_version_changes(initial, {}, serve=True), expect={SERVING_ALIAS: None}
        )


def append_control(log: Log, control: ControlRecord) -> int:
    """Return the offset after the record, which is the number of the first version that reflects it."""
    return log.append(Topic.EXAMPLES, [(CONTROL_KEY, control.model_dump_json().encode(), ())])[0]


@dataclass
class ControlState:
    """The cumulative effect of the control records in `examples`."""

    rebuild: Rebuild = field(default_factory=Rebuild)
    # The offset after the latest rebuild record, or 0 if there is none.
    rebuild_position: int = 0
    hold: Hold | None = None
    # The positions of the snapshots that stayed in service when the gate refused a successor.
    fallback_positions: set[int] = field(default_factory=set)
    # By the offset after each record.
    term_reviews: dict[int, TermReview] = field(default_factory=dict)
    quarantines: QuarantineLedger = field(default_factory=QuarantineLedger)
    # The offset after the latest record that withheld or released examples.
    quarantine_position: int = 0


def read_controls(log: Log, start_offset: int = 0) -> Iterator[tuple[int, ControlRecord]]:
    """Yield `(offset + 1, control)` for every control record in `examples`, from `start_offset`."""
    for batch in read_all(log, Topic.EXAMPLES, {0: start_offset}):
        records = [record for record in batch.records if record.key == CONTROL_KEY]
        parsed = EXAMPLE_PARSER.parse_all([record.value or b"" for record in records])
        for record, control in zip(records, parsed, strict=True):
            if isinstance(control, ControlRecord):
                yield record.offset + 1, control


def read_control_state(log: Log, end_position: int | None = None) -> ControlState:
    """Return the state after the first `end_position` records of `examples` (default: all of them)."""
    state = ControlState()
    for position, control in read_controls(log):
        if end_position is not None and position > end_position:
            break
        if state.quarantines.apply_control(control, position) is not None:
            state.quarantine_position = position
        if isinstance(control, Rebuild):
            state.rebuild, state.rebuild_position = control, position
        elif isinstance(control, Hold | Release):
            state.hold = control if isinstance(control, Hold) else None
        elif isinstance(control, GateRejection):
            state.fallback_positions.update(control.positions)
        elif isinstance(control, TermReview):
            state.term_reviews[position] = control
    return state


def roll_back_version(log: Log, versions: VersionRegistry, version: int | None = None) -> Manifest:
    """Serve `version` (default: the previous one with different parts), and hold it until promotion."""
    manifest = _get_previous_manifest(versions) if version is None else versions.get(version)
    _verify_parts(versions, manifest)
    hold = Hold(
        version=manifest.version, positions={name: part.position for name, part in manifest.parts.items()}
    )
    append_control(log, hold)
    _set_serving(versions, manifest, {HOLD_ALIAS: hold.model_dump_json().encode()})
    return manifest


def promote_version(
    log: Log, versions: VersionRegistry, version: int | None = None, force: bool = False
) -> Manifest:
    """Release any hold and serve `version` (default: the latest). `force` overrides the gate."""
    manifest = _get_latest_manifest(versions) if version is None else versions.get(version)
    if version is not None and manifest.failed_verdicts and not force:
        reasons = "; ".join(verdict.reason for verdict in manifest.failed_verdicts.values())
        raise DishstreamError(f"the gate refused version {version} ({reasons}); use --force to override it")
    _verify_parts(versions, manifest)
    _set_serving(versions, manifest, {HOLD_ALIAS: None})
    append_control(log, Release(accept=force))
    return manifest


def install_parts(log: Log, versions: VersionRegistry, blobs: Mapping[str, bytes], note: str) -> Manifest:
    """Serve the snapshots in `blobs`, keyed by part, and hold them. Other parts continue to be updated."""
    for blob in blobs.values():
        unpack_state(blob)
    current_hold = versions.get_hold()
    only = (
        []
        if current_hold and not current_hold.only
        else sorted({*blobs, *(current_hold.only if current_hold else ())})
    )
    hold = Hold(only=only)
    version = append_control(log, hold)
    parts = {name: Part.from_blob(blob, version) for name, blob in blobs.items()}
    while True:
        serving_document = versions.store.get(*SERVING_ALIAS)
        retained_parts = Manifest.model_validate_json(serving_document).parts if serving_document else {}
        manifest = Manifest(version=version, created=time.time(), parts=retained_parts | parts, note=note)
        changes = VersionRegistry.build_version_changes(
            manifest, {parts[name].digest: blobs[name] for name in blobs}, serve=True
        )
        if versions.store.write(
            changes | {HOLD_ALIAS: hold.model_dump_json().encode()}, expect={SERVING_ALIAS: serving_document}
        ):
            return manifest


def _get_latest_manifest(versions: VersionRegistry) -> Manifest:
    if manifests := versions.list_manifests():
        return manifests[-1]
    raise DishstreamError("the registry is empty; start the learner to rebuild it from the log")


def _get_previous_manifest(versions: VersionRegistry) -> Manifest:
    serving = versions.get_serving_manifest() or _get_latest_manifest(versions)
    for manifest in reversed(versions.list_manifests()):
        if manifest.version < serving.version and manifest.digests != serving.digests:
            return manifest
    raise DishstreamError(f"no version before {serving.version} has a different model to roll back to")


def _verify_parts(versions: VersionRegistry, manifest: Manifest) -> None:
    for part in manifest.parts.values():
        unpack_state(versions.get_blob(part))


def _set_serving(versions: VersionRegistry, manifest: Manifest, changes: Changes) -> None:
    version_key = ("versions", str(manifest.version))
    document = versions.store.get(*version_key)
    if not (
        document and versions.store.write(changes | {SERVING_ALIAS: document}, expect={version_key: document})
    ):
        raise DishstreamError(
            f"version {manifest.version} was pruned during this operation; see `dishstream models list`"
        )

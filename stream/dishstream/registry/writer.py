"""Writes the learner's checkpoints and versions to the registry, fenced by a random token."""

import secrets
from collections.abc import Mapping, Sequence

import structlog

from dishstream.registry.base import TableKey
from dishstream.registry.versions import HOLD_ALIAS, SERVING_ALIAS, Changes, Manifest, VersionRegistry
from dishstream.snapshot import CorruptSnapshotError, State, pack_state, unpack_state

_TOKEN_KEY: TableKey = ("learner", "token")
_CHECKPOINT_TABLE = "checkpoints"
_logger = structlog.get_logger()


class FencedError(Exception):
    """The fencing token changed: another learner took over or, if `wiped`, the registry lost its data."""

    def __init__(self, wiped: bool) -> None:
        super().__init__("the registry was wiped" if wiped else "another learner took over")
        self.wiped = wiped


class RegistryWriter:
    """Creating a writer replaces the fencing token, which invalidates all earlier writers."""

    def __init__(self, versions: VersionRegistry, versions_kept: int) -> None:
        self.versions = versions
        self._store = versions.store
        self._max_versions = versions_kept
        self._token = secrets.token_hex().encode()
        self._store.write({_TOKEN_KEY: self._token})

    def check_fencing_token(self) -> None:
        """Raise `FencedError` unless this writer still holds the fencing token."""
        if (token := self._store.get(*_TOKEN_KEY)) != self._token:
            raise FencedError(wiped=token is None)

    def load_checkpoint(self) -> State | None:
        """Return the newest intact checkpoint, deleting any newer corrupt ones."""
        for key in reversed(self._list_checkpoint_keys()):
            try:
                return unpack_state(self._store.get(_CHECKPOINT_TABLE, key) or b"")
            except CorruptSnapshotError as error:
                _logger.error("dropping a corrupt checkpoint", cause=str(error))
                self._write_fenced({(_CHECKPOINT_TABLE, key): None})
        return None

    def save_checkpoint(self, state: State) -> None:
        keys = self._list_checkpoint_keys()
        changes: Changes = {(_CHECKPOINT_TABLE, key): None for key in keys[:-1]}
        changes[_CHECKPOINT_TABLE, str(int(keys[-1]) + 1 if keys else 0)] = pack_state(state)
        self._write_fenced(changes)

    def write_changes(self, changes: Changes) -> None:
        self._write_fenced(changes)

    def publish_version(
        self, manifest: Manifest, blobs: Mapping[str, bytes], extra: Changes | None = None
    ) -> bool:
        """Store `manifest` with its new `blobs` and the `extra` changes, and prune old versions.

        Returns whether the version became the serving version.
        """
        while True:
            # A rollback or import can run concurrently, so the write is conditional on the aliases read here.
            aliases = {alias: self._store.get(*alias) for alias in (SERVING_ALIAS, HOLD_ALIAS)}
            serving, hold = self.versions.get_serving_manifest(), self.versions.get_hold()
            planned = manifest.model_copy(deep=True)
            if serving and hold:
                planned.parts |= {name: serving.parts[name] for name in hold.only if name in serving.parts}
            changed = serving is None or planned.digests != serving.digests
            serve = serving is None or (
                (changed or not planned.failed_verdicts) and (hold is None or bool(hold.only))
            )
            changes = VersionRegistry.build_version_changes(planned, blobs, serve=serve) | (extra or {})
            changes |= self._plan_pruning(planned, planned if serve or not serving else serving, blobs)
            if self._write_fenced(changes, aliases):
                return serve

    def _plan_pruning(self, newest: Manifest, serving: Manifest, blobs: Mapping[str, bytes]) -> Changes:
        stored = [
            manifest for manifest in self.versions.list_manifests() if manifest.version != newest.version
        ]
        kept = select_retained_versions([*stored, newest], self._max_versions, serving.version)
        kept_numbers = {manifest.version for manifest in kept}
        referenced_digests = {
            part.digest for manifest in (*kept, serving) for part in manifest.parts.values()
        }
        changes: Changes = {
            ("versions", str(manifest.version)): None
            for manifest in stored
            if manifest.version not in kept_numbers
        }
        stored_digests = {part.digest for manifest in stored for part in manifest.parts.values()} | set(blobs)
        return changes | {("parts", digest): None for digest in stored_digests - referenced_digests}

    def _list_checkpoint_keys(self) -> list[str]:
        return sorted(self._store.keys(_CHECKPOINT_TABLE), key=int)

    def _write_fenced(self, changes: Changes, expect: Changes | None = None) -> bool:
        if self._store.write(changes, {_TOKEN_KEY: self._token} | (expect or {})):
            return True
        self.check_fencing_token()
        return False


def select_retained_versions(
    manifests: Sequence[Manifest], count: int, serving_version: int
) -> list[Manifest]:
    """Select `count` of `manifests` (oldest first), including the newest and `serving_version`.

    Recent versions are kept densely and old ones sparsely, so a rollback can go back seconds or weeks.
    """
    kept = list(manifests)
    now = kept[-1].created

    def compute_relative_gap(index: int) -> float:
        """Return the time gap that removing `kept[index]` would leave, relative to its age."""
        if not index:
            return float("inf")
        previous_time, next_time = kept[index - 1].created, kept[index + 1].created
        return (next_time - previous_time) / max(now - previous_time, 1e-3)

    while len(kept) > count:
        removable = [index for index in range(len(kept) - 1) if kept[index].version != serving_version]
        del kept[min(removable, key=compute_relative_gap)]
    return kept

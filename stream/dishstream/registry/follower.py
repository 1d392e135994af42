"""Keeps one part of the serving version loaded, and hot-swaps it when the version changes."""

import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import structlog

from dishstream.errors import DishstreamError
from dishstream.registry.versions import Manifest, Part, VersionRegistry
from dishstream.snapshot import CorruptSnapshotError, State, unpack_state

_POLL_INTERVAL_SECONDS = 0.2
_logger = structlog.get_logger()


@dataclass(frozen=True)
class ServedModel[Model]:
    manifest: Manifest
    digest: str | None
    model: Model


class ModelFollower[Model]:
    """`load` builds a model from the state of `part`, or from None if the version has no such part.

    `current` is None until the first version has been loaded.
    """

    def __init__(self, versions: VersionRegistry, part: str, load: Callable[[State | None], Model]) -> None:
        self.current: ServedModel[Model] | None = None
        self._versions = versions
        self._part_name = part
        self._load_model = load
        self._cached_corruption: tuple[Manifest, str] | None = None
        # The corrupt serving version, while an earlier one is loaded instead.
        self._replaced_manifest: Manifest | None = None

    def refresh(self) -> None:
        """Load the serving version. `current` is unchanged if the registry is empty, down or corrupt.

        If the serving version is corrupt and no model is loaded, the newest intact earlier version is.
        """
        manifest = self._versions.get_serving_manifest()
        if manifest is None or manifest in (self._replaced_manifest, self.current and self.current.manifest):
            return
        try:
            self._load_version(manifest)
            self._replaced_manifest = None
        except CorruptSnapshotError as error:
            if not (self._replaced_manifest or self.current is None):
                raise
            self._load_earlier_version(manifest, error)

    def _load_earlier_version(self, corrupt: Manifest, error: CorruptSnapshotError) -> None:
        def has_removed_examples(manifest: Manifest) -> bool:
            return any(count > corrupt.learned.get(source, 0) for source, count in manifest.learned.items())

        earlier = [
            manifest for manifest in self._versions.list_manifests() if manifest.version < corrupt.version
        ]
        # A version with examples that a quarantine or a rebuild has since removed is tried last.
        for manifest in sorted(earlier, key=lambda item: (has_removed_examples(item), -item.version)):
            with suppress(CorruptSnapshotError):
                self._load_version(manifest)
                _logger.error("serving an earlier version", version=manifest.version, cause=str(error))
                self._replaced_manifest = corrupt
                return
        raise error

    def _load_version(self, manifest: Manifest) -> None:
        part = manifest.parts.get(self._part_name)
        digest = part.digest if part else None
        if self.current and self.current.digest == digest:
            model = self.current.model
        else:
            model = self._load_model(self._read_state(manifest, part) if part else None)
        self.current = ServedModel(manifest, digest, model)

    def refresh_until_stopped(self, stop: threading.Event) -> None:
        logged_cause = ""
        while not stop.is_set():
            try:
                self.refresh()
                logged_cause = ""
            except DishstreamError as error:
                if str(error) != logged_cause:
                    logged_cause = str(error)
                    _logger.warning("keeping the loaded model", part=self._part_name, cause=logged_cause)
            stop.wait(_POLL_INTERVAL_SECONDS)

    def _read_state(self, manifest: Manifest, part: Part) -> State:
        """Fetch and unpack `part`. A corruption error is cached, so that polls do not refetch the blob."""
        if not self._cached_corruption or self._cached_corruption[0] != manifest:
            try:
                return unpack_state(self._versions.get_blob(part))
            except CorruptSnapshotError as error:
                self._cached_corruption = manifest, str(error)
        raise CorruptSnapshotError(
            f"version {manifest.version} cannot be served: {self._cached_corruption[1]}; "
            "run `dishstream models rollback` or `dishstream rebuild`"
        )

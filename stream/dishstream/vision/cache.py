"""Caches artifacts built from the weights, so that later starts need neither PyTorch nor the network."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import structlog
from filelock import FileLock

from dishstream.errors import ServiceUnavailableError
from dishstream.settings import Settings
from dishstream.snapshot import CorruptSnapshotError, State, pack_state, unpack_state
from dishstream.vision.backbones import get_backbone

_logger = structlog.get_logger()


def load_or_build(settings: Settings, artifact: str, cache_key: str, build: Callable[[], State]) -> State:
    """Return the cached `artifact` of the configured backbone, calling `build` on a cache miss.

    An entry is specific to the weights and to `cache_key`. A file lock ensures that only one process builds
    it.
    """
    backbone = get_backbone(settings.backbone)
    weights_identity: object = backbone.repository, backbone.revision
    if settings.weights:
        weights_path = backbone.fetch_weights(settings.weights) / backbone.files[0]
        weights_identity = (
            weights_path.resolve(),
            weights_path.stat().st_size,
            weights_path.stat().st_mtime_ns,
        )
    digest = hashlib.sha256(f"{weights_identity} {cache_key}".encode()).hexdigest()[:16]
    path = settings.cache.expanduser() / f"{backbone.name}-{artifact}-{digest}.safetensors"
    try:
        if state := _read_entry(path):
            return state
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock")):
            if state := _read_entry(path):
                return state
            _logger.info("building the backbone cache", backbone=backbone.name, part=artifact)
            state = build()
            temporary_path = path.with_suffix(".draft")
            temporary_path.write_bytes(pack_state(state))
            temporary_path.replace(path)
            return state
    except OSError as error:
        raise ServiceUnavailableError(
            f"cache entry {path} cannot be built ({error}); check DISHSTREAM_CACHE"
        ) from error


def _read_entry(path: Path) -> State | None:
    with suppress(FileNotFoundError, CorruptSnapshotError):
        return unpack_state(path.read_bytes())
    return None

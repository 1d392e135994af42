"""Serialises a version as one file, for transfer between deployments."""

import numpy as np

from dishstream.errors import DishstreamError
from dishstream.registry.versions import Manifest, VersionRegistry
from dishstream.snapshot import State, pack_state, unpack_state


def pack_bundle(manifest: Manifest, versions: VersionRegistry) -> bytes:
    if not manifest.parts:
        raise DishstreamError(
            f"version {manifest.version} has no trained parts, so there is nothing to export"
        )
    blobs = {name: versions.get_blob(part) for name, part in manifest.parts.items()}
    for blob in blobs.values():
        unpack_state(blob)  # Verifies the checksum.
    arrays = {name: np.frombuffer(blob, np.uint8) for name, blob in blobs.items()}
    return pack_state(State(arrays, {"manifest": manifest.model_dump()}))


def unpack_bundle(data: bytes) -> tuple[Manifest, dict[str, bytes]]:
    """Return the manifest in `data`, and its serialised parts by name."""
    state = unpack_state(data)
    if "manifest" not in state.meta:
        raise DishstreamError("this file was not written by `dishstream models export`")
    return Manifest(**state.meta["manifest"]), {name: array.tobytes() for name, array in state.arrays.items()}

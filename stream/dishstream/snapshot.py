"""Serialises model state as one safetensors file: arrays, JSON, a format version and a checksum."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import orjson
import safetensors.numpy
from numpy.typing import NDArray
from safetensors import SafetensorError

from dishstream.errors import DishstreamError

FORMAT = 2
_JSON_KEY, _CHECKSUM_KEY = "_json", "_sha256"


class CorruptSnapshotError(DishstreamError):
    """A snapshot is missing, malformed or fails its checksum."""


@dataclass
class State:
    arrays: dict[str, NDArray[Any]] = field(default_factory=dict)
    meta: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def from_children(cls, children: Mapping[str, "State"], **meta: Any) -> "State":
        """Combine `children` into one state, with each child's arrays and metadata under its name."""
        arrays = {
            f"{name}/{key}": array for name, child in children.items() for key, array in child.arrays.items()
        }
        return cls(arrays, {name: child.meta for name, child in children.items()} | meta)

    def get_child(self, name: str) -> "State":
        prefix = f"{name}/"
        arrays = {
            key.removeprefix(prefix): array for key, array in self.arrays.items() if key.startswith(prefix)
        }
        return State(arrays, self.meta[name])


def pack_state(state: State) -> bytes:
    """Serialise `state` deterministically, so that a part can be addressed by its content."""
    document = orjson.dumps({"format": FORMAT, "meta": state.meta}, option=orjson.OPT_SERIALIZE_NUMPY)
    arrays = {name: np.ascontiguousarray(array) for name, array in state.arrays.items()}
    arrays[_JSON_KEY] = np.frombuffer(document, np.uint8)
    arrays[_CHECKSUM_KEY] = np.frombuffer(_compute_checksum(arrays), np.uint8)
    return safetensors.numpy.save(arrays)


def unpack_state(blob: bytes) -> State:
    """Deserialise `blob`. Raises `CorruptSnapshotError` if it is malformed or fails its checksum."""
    try:
        arrays = safetensors.numpy.load(blob)
        is_intact = arrays.pop(_CHECKSUM_KEY).tobytes() == _compute_checksum(arrays)
    except (SafetensorError, KeyError) as error:
        raise CorruptSnapshotError(f"the snapshot cannot be read ({error})") from error
    if not is_intact:
        raise CorruptSnapshotError("the snapshot does not match its checksum")
    document = orjson.loads(arrays.pop(_JSON_KEY).tobytes())
    if document["format"] > FORMAT:
        raise DishstreamError(
            f"the snapshot has format {document['format']} and this release reads up to format {FORMAT}; "
            "upgrade dishstream to open it"
        )
    return State(arrays, document["meta"])


def _compute_checksum(arrays: Mapping[str, NDArray[Any]]) -> bytes:
    digest = hashlib.sha256()
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype} {array.shape}".encode())
        digest.update(array.reshape(-1).view(np.uint8).data)
    return digest.digest()

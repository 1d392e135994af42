"""The engine interface, and the agreement check against fp32."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext

import numpy as np

from dishstream.photos.decode import Pixels, decode_photo
from dishstream.utils.threads import get_cpu_count
from dishstream.vision.arrays import Array, FloatArray, normalize_rows

# The mean cosine similarity to fp32 that an optimised engine must reach. Correct engines give 0.99 or more.
MIN_MEAN_COSINE = 0.97


class Engine(ABC):
    """Runs an image tower. `thread_count` concurrent calls of `batch_size` photos saturate the hardware."""

    name: str
    thread_count: int
    batch_size: int
    # Whether decoding, and not the network, limits throughput. See `decode_photo`.
    fast_resize = False

    @property
    def decoder_count(self) -> int:
        return get_cpu_count()

    @abstractmethod
    def run(self, pixels: Pixels) -> FloatArray:
        """Map uint8 RGB of shape (photo_count, size, size, 3) to outputs of shape (photo_count, dim)."""

    def run_with_head[Result](self, pixels: Pixels, head: Callable[[FloatArray], Result]) -> Result:
        """Apply `head` to the outputs on the engine's device, and return its result as NumPy arrays."""
        return head(self.run(pixels))

    def copy_to_device[Value](self, value: Value) -> Value:
        """Return `value` with its arrays on the device, for use in a `head`. See `map_arrays`."""
        return value

    def pin_memory(self, array: Array) -> AbstractContextManager[None]:
        """Within the context, the device copies from `array` without staging it."""
        return nullcontext()

    def embed(self, photos: Sequence[bytes]) -> FloatArray:
        """Return the outputs for encoded photos. Raises `RecordRejectedError`."""
        return self.run(np.stack([decode_photo(data, self.fast_resize) for data in photos]))


def compute_mean_cosine(outputs: FloatArray, reference: FloatArray) -> float:
    """Return the mean cosine similarity of corresponding rows. A row that contains NaN counts as 0."""
    return float(np.nan_to_num((normalize_rows(outputs) * normalize_rows(reference)).sum(axis=1)).mean())


def check_agreement(outputs: FloatArray, reference: FloatArray) -> None:
    if (cosine := compute_mean_cosine(outputs, reference)) < MIN_MEAN_COSINE:
        raise RuntimeError(f"mean cosine to fp32 is {cosine:.3f}, below the minimum of {MIN_MEAN_COSINE}")

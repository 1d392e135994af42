"""A decoder process: reads and decodes batches of photos into shared memory, until its connection closes."""

import fcntl
import mmap
import signal
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dishstream.errors import RecordRejectedError
from dishstream.photos.decode import INPUT_SIZE, Pixels, decode_photo
from dishstream.photos.local import read_photo_file, read_stored_photo

# A photo's bytes, or the path of its file.
type PhotoSource = bytes | str
# The number of photos processed, and the reason, detail and retryability of each rejected one, by index.
type Reply = tuple[int, dict[int, tuple[str, str, bool]]]

# A decoder starts no further photo of a batch after this time.
BATCH_TIME_LIMIT_SECONDS = 0.6


class DecoderConfig(NamedTuple):
    slot_count: int
    batch_size: int
    # The directory that paths are confined to, or None to allow any path.
    root: str | None
    fast_resize: bool

    @property
    def slot_dtype(self) -> np.dtype[np.void]:
        """`progress` is the index of the photo that is being decoded into the slot."""
        shape = (self.batch_size, INPUT_SIZE, INPUT_SIZE, 3)
        return np.dtype([("pixels", np.uint8, shape), ("progress", np.int64)])


def map_slots(descriptor: int, config: DecoderConfig) -> NDArray[np.void]:
    return np.frombuffer(mmap.mmap(descriptor, 0), config.slot_dtype)


def serve_batches(connection: Connection, memory_descriptor: int) -> None:
    config = connection.recv()
    slots = map_slots(memory_descriptor, config)
    decode = partial(
        decode_photo, fast_resize=config.fast_resize, large_photo_lock=partial(_lock_file, memory_descriptor)
    )

    def decode_source(source: PhotoSource) -> Pixels:
        if isinstance(source, str):
            source = read_stored_photo(config.root, source) if config.root else read_photo_file(Path(source))
        return decode(source)

    def decode_batch(slot: int, sources: Sequence[PhotoSource]) -> Reply:
        """Decoded photos occupy consecutive rows of the slot."""
        deadline = time.monotonic() + BATCH_TIME_LIMIT_SECONDS
        pixels, progress = slots["pixels"][slot], slots["progress"]
        errors: dict[int, tuple[str, str, bool]] = {}
        for index, source in enumerate(sources):
            progress[slot] = index
            try:
                pixels[index - len(errors)] = decode_source(source)
            except RecordRejectedError as error:
                errors[index] = error.reason, str(error), error.retryable
            if time.monotonic() > deadline:
                return index + 1, errors
        return len(sources), errors

    connection.send(None)  # ready
    while True:
        connection.send(decode_batch(*connection.recv()))


@contextmanager
def _lock_file(descriptor: int) -> Iterator[None]:
    """A lock between processes, which the kernel releases if its holder dies."""
    fcntl.lockf(descriptor, fcntl.LOCK_EX)
    try:
        yield
    finally:
        fcntl.lockf(descriptor, fcntl.LOCK_UN)


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C
    with suppress(EOFError, ConnectionError):
        serve_batches(Connection(int(sys.argv[1])), int(sys.argv[2]))

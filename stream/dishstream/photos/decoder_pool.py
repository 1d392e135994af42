"""Starts, monitors and replaces the decoder processes, and owns the shared memory that they fill."""

import ctypes
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from multiprocessing import Pipe
from typing import IO, NamedTuple

from dishstream.errors import RecordRejectedError, ServiceUnavailableError
from dishstream.photos import decoder_process
from dishstream.photos.decode import Pixels
from dishstream.photos.decoder_process import DecoderConfig, PhotoSource, map_slots

STALL_SECONDS = decoder_process.BATCH_TIME_LIMIT_SECONDS + 0.4
DECODE_TIMEOUT_SECONDS = 60.0
_NOT_STARTED = -1
_MFD_CLOEXEC = 1


class DecodedBatch(NamedTuple):
    """The result for the first `processed_count` photos. `pixels` has a row for each that has no error."""

    processed_count: int
    errors: dict[int, RecordRejectedError]
    pixels: Pixels
    seconds: float


class DecoderFailedError(Exception):
    """A decoder died or timed out. `index` is the photo that it was decoding, or None if it was idle."""

    def __init__(self, index: int | None, timed_out: bool) -> None:
        self.index, self.timed_out = index, timed_out


def _create_memory_file() -> IO[bytes]:
    """Unlike /dev/shm, which a container limits to 64 MB, a memfd has no size limit."""
    if sys.platform != "linux":
        return tempfile.TemporaryFile()
    # Portable builds of Python omit `os.memfd_create`.
    return os.fdopen(ctypes.CDLL(None).memfd_create(b"dishstream-photos", _MFD_CLOEXEC), "r+b")


class _Decoder:
    def __init__(self, memory_descriptor: int) -> None:
        self.connection, child_connection = Pipe()
        descriptors = child_connection.fileno(), memory_descriptor
        with child_connection:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", decoder_process.__name__, *map(str, descriptors)],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=descriptors,
                env=os.environ | {"OPENBLAS_NUM_THREADS": "1", "OPENCV_FOR_THREADS_NUM": "1"},
            )


class DecoderPool:
    """Thread-safe, if concurrent calls use different slots. Starts a process when none is idle."""

    def __init__(self, config: DecoderConfig) -> None:
        self._config = config
        self._memory_file = _create_memory_file()
        self._memory_file.truncate(config.slot_count * config.slot_dtype.itemsize)
        self.slots = map_slots(self._memory_file.fileno(), config)
        self._decoders: set[_Decoder] = set()
        self._idle_decoders: list[_Decoder] = []

    def decode_batch(
        self, slot: int, sources: Sequence[PhotoSource], on_stall: Callable[[int], None]
    ) -> DecodedBatch:
        """Decode a leading part of `sources` into `slot`.

        If one photo is slow, `on_stall` is called once with its index, and the call continues to wait for it.
        Raises `DecoderFailedError`, or `ServiceUnavailableError` if no process can be started.
        """
        decoder, progress, timed_out = self._acquire_decoder(), self.slots["progress"], False
        progress[slot], started_at = _NOT_STARTED, time.monotonic()
        try:
            decoder.connection.send((slot, sources))
            if not decoder.connection.poll(STALL_SECONDS):
                on_stall(max(0, int(progress[slot])))
                if timed_out := not decoder.connection.poll(DECODE_TIMEOUT_SECONDS):
                    raise TimeoutError
            processed_count, errors = decoder.connection.recv()
        except (EOFError, OSError):
            self._kill_decoder(decoder)
            index = int(progress[slot])
            raise DecoderFailedError(None if index == _NOT_STARTED else index, timed_out) from None
        self._idle_decoders.append(decoder)
        return DecodedBatch(
            processed_count,
            {
                index: RecordRejectedError(reason, detail, retryable=retryable)
                for index, (reason, detail, retryable) in errors.items()
            },
            self.slots["pixels"][slot, : processed_count - len(errors)],
            time.monotonic() - started_at,
        )

    def close(self) -> None:
        self._memory_file.close()
        for decoder in list(self._decoders):
            self._kill_decoder(decoder)

    def _acquire_decoder(self) -> _Decoder:
        try:
            return self._idle_decoders.pop()
        except IndexError:
            decoder = None
        try:
            self._decoders.add(decoder := _Decoder(self._memory_file.fileno()))
            decoder.connection.send(self._config)
            decoder.connection.recv()
        except (EOFError, OSError, ValueError) as error:
            if decoder:
                self._kill_decoder(decoder)
            raise ServiceUnavailableError(f"a photo decoder process cannot start ({error!r})") from error
        return decoder

    def _kill_decoder(self, decoder: _Decoder) -> None:
        self._decoders.discard(decoder)
        decoder.process.kill()
        decoder.process.wait()

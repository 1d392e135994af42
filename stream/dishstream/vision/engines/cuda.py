"""The optimised GPU engine: fp16, channels-last, CUDA graphs and, under load, a compiled network.

Each calling thread copies pixels and runs the head on its own CUDA stream, while the network runs for one
thread at a time. With `device="cpu"` the same code runs without streams and graphs, so that it can be tested
without a GPU.
"""

import copy
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any, cast

import numpy as np
import structlog
import torch
from torch import Tensor

from dishstream.errors import ServiceUnavailableError
from dishstream.photos.decode import INPUT_SIZE, Pixels
from dishstream.utils.threads import get_cpu_count
from dishstream.vision.arrays import Array, FloatArray, map_arrays
from dishstream.vision.engines.base import Engine, check_agreement
from dishstream.vision.engines.fp32 import Fp32Engine
from dishstream.vision.engines.samples import generate_sample_photos
from dishstream.vision.towers import ImageTower

BATCH_SIZES = (8, 32, 64, 128, 256)
_logger = structlog.get_logger()


class _GraphRunner:
    """The network at one batch size, captured as a CUDA graph on the current stream."""

    def __init__(self, network: Callable[[Tensor], Tensor], batch_size: int, device: torch.device) -> None:
        self.batch_size, self._network, self._graph = batch_size, network, None
        self._input = torch.zeros((batch_size, INPUT_SIZE, INPUT_SIZE, 3), dtype=torch.uint8, device=device)
        if device.type == "cuda":
            for _ in range(3):  # warm-up, so that cuDNN selects its kernels before the capture
                network(self._input)
            self._graph = torch.cuda.CUDAGraph()
            # In this mode, other threads may use the device during the capture.
            with torch.cuda.graph(
                self._graph, stream=torch.cuda.current_stream(), capture_error_mode="thread_local"
            ):
                self._output = network(self._input)

    def __call__(self, pixels: Tensor) -> Tensor:
        self._input[: len(pixels)].copy_(pixels)
        if self._graph:
            self._graph.replay()
        else:
            self._output = self._network(self._input)
        return self._output[: len(pixels)].clone()


class CudaEngine(Engine):
    """Raises RuntimeError unless the outputs agree with fp32 at every batch size."""

    name = "fp16"
    thread_count = 3
    fast_resize = True

    def __init__(self, tower: ImageTower, device: str, batch_sizes: Sequence[int] = BATCH_SIZES) -> None:
        self._device, self._is_gpu = torch.device(device), device == "cuda"
        self._network_lock, self._thread_local = threading.Lock(), threading.local()
        self._network_finished: Any = None
        self._check_photos = generate_sample_photos(4, seed=1)
        self._reference = Fp32Engine(tower, "cpu").run(self._check_photos)
        torch.backends.cudnn.benchmark = True
        self._tower: Any = copy.deepcopy(tower).half().to(self._device)
        self._tower.to(memory_format=torch.channels_last)
        self._runners: list[_GraphRunner] = []
        for batch_size in batch_sizes:
            try:
                self._runners.append(self._create_runner(self._tower, batch_size))
            except torch.OutOfMemoryError:
                if not self._runners:
                    raise
                _logger.warning("GPU memory limits the batch size", batch_size=self._runners[-1].batch_size)
                break
        self.batch_size = self._runners[-1].batch_size
        # The first full batch starts it, so that a short command does not pay for compiling.
        self.compile_thread = threading.Thread(target=self._compile_network, daemon=True)

    @property
    def decoder_count(self) -> int:
        return max(1, get_cpu_count() - 1)

    def run(self, pixels: Pixels) -> FloatArray:
        return self.run_with_head(pixels, lambda outputs: outputs)

    def run_with_head[Result](self, pixels: Pixels, head: Callable[[FloatArray], Result]) -> Result:
        with _convert_memory_error(), torch.no_grad(), self._use_thread_stream():
            batches = torch.asarray(pixels).to(self._device, non_blocking=True).split(self.batch_size)
            result = head(cast(FloatArray, torch.cat([self._run_network(batch) for batch in batches])))
            result = map_arrays(result, lambda tensor: tensor.to("cpu", non_blocking=True))
            if self._is_gpu:
                # A blocking event sleeps. The default wait spins, on a core that a decoder could use.
                torch.cuda.current_stream().record_event(torch.cuda.Event(blocking=True)).synchronize()
            # The copies release the pinned buffers.
            return cast(Result, map_arrays(result, lambda tensor: tensor.numpy().copy()))

    def copy_to_device[Value](self, value: Value) -> Value:
        with _convert_memory_error():
            return cast(Value, map_arrays(value, lambda array: torch.tensor(array, device=self._device)))

    @contextmanager
    def pin_memory(self, array: Array) -> Iterator[None]:
        runtime: Any = torch.cuda.cudart() if self._is_gpu else None
        with ExitStack() as stack:
            if runtime and (error_code := int(runtime.cudaHostRegister(array.ctypes.data, array.nbytes, 0))):
                _logger.warning(
                    "memory cannot be pinned; copies to the GPU are slower", error_code=error_code
                )
            elif runtime:
                stack.callback(runtime.cudaHostUnregister, array.ctypes.data)
            yield

    def _run_network(self, pixels: Tensor) -> Tensor:
        """Enqueue the network after its previous run, which uses the same buffers. Does not block."""
        with self._network_lock:
            if len(pixels) == self.batch_size and self.compile_thread.ident is None:
                self.compile_thread.start()
            runner = next(runner for runner in self._runners if runner.batch_size >= len(pixels))
            if self._network_finished:
                torch.cuda.current_stream().wait_event(self._network_finished)
            outputs = runner(pixels)
            if self._is_gpu:
                self._network_finished = torch.cuda.current_stream().record_event()
            return outputs

    def _create_runner(self, network: Callable[[Tensor], Tensor], batch_size: int) -> _GraphRunner:
        indices = np.arange(batch_size) % len(self._check_photos)
        with torch.no_grad(), self._use_thread_stream():
            runner = _GraphRunner(network, batch_size, self._device)
            outputs = runner(torch.tensor(self._check_photos[indices], device=self._device))
            check_agreement(outputs.cpu().numpy(), self._reference[indices])
        return runner

    def _compile_network(self) -> None:
        """Replace the largest batch size with a compiled network. The uncompiled one serves meanwhile."""
        started_at = time.monotonic()
        try:
            runner = self._create_runner(torch.compile(self._tower, dynamic=False), self.batch_size)
        except Exception as error:  # the compiler raises many types, such as for a missing C compiler
            _logger.warning("compilation failed; the uncompiled network serves", cause=str(error)[:500])
            return
        with self._network_lock:
            self._runners.insert(-1, runner)
        self.name = "fp16, compiled"
        _logger.info("network compiled", seconds=round(time.monotonic() - started_at))

    def _use_thread_stream(self) -> AbstractContextManager[Any]:
        if not self._is_gpu:
            return nullcontext()
        if not hasattr(self._thread_local, "stream"):
            self._thread_local.stream = torch.cuda.Stream()
            # The weights were converted on the default stream.
            self._thread_local.stream.wait_stream(torch.cuda.default_stream())
        return torch.cuda.stream(self._thread_local.stream)


@contextmanager
def _convert_memory_error() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError:
        raise ServiceUnavailableError(
            "the GPU has no free memory; free some or set DISHSTREAM_DEVICE=cpu"
        ) from None

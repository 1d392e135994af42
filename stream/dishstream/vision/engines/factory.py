"""Selects the device, and the fastest engine that agrees with fp32. Imports only the engine that it opens."""

import ctypes
import warnings
from pathlib import Path

import structlog

from dishstream.errors import ServiceUnavailableError
from dishstream.settings import Settings
from dishstream.vision.backbones import get_backbone
from dishstream.vision.engines.base import Engine

_PCI_DEVICES = Path("/sys/bus/pci/devices")
_NVIDIA_VENDOR_ID, _DISPLAY_CLASS = "0x10de", "0x03"
_logger = structlog.get_logger()


def open_engine(settings: Settings) -> Engine:
    """Raises `ServiceUnavailableError` if the weights are unavailable."""
    backbone, device = get_backbone(settings.backbone), select_device(settings)
    try:
        if device == "cuda":
            from dishstream.vision.engines.cuda import CudaEngine

            return CudaEngine(backbone.load_image_tower(backbone.fetch_weights(settings.weights)), device)
        from dishstream.vision.engines.int8 import open_int8_engine

        return open_int8_engine(settings)
    except (RuntimeError, ImportError) as error:
        _logger.warning("optimised engine failed; falling back to fp32", device=device, cause=str(error))
    from dishstream.vision.engines.fp32 import Fp32Engine

    return Fp32Engine(backbone.load_image_tower(backbone.fetch_weights(settings.weights)), device)


def select_device(settings: Settings) -> str:
    """Return "cuda" or "cpu", and log the reason if the host has an NVIDIA GPU that is not used."""
    reason = "DISHSTREAM_DEVICE is cpu" if settings.device == "cpu" else _diagnose_cuda()
    if reason is None:
        return "cuda"
    if settings.device == "cuda":
        raise ServiceUnavailableError(f"DISHSTREAM_DEVICE is cuda, but {reason}; unset it to use the CPU")
    if _has_nvidia_gpu():
        _logger.warning("a GPU is present but unused", reason=reason)
    return "cpu"


def _diagnose_cuda() -> str | None:
    """Return the reason that PyTorch cannot use a GPU, or None if it can."""
    try:
        ctypes.CDLL("libcuda.so.1")  # avoids importing PyTorch on a host without the driver
    except OSError:
        return "the NVIDIA driver's libcuda.so.1 cannot be loaded"
    import torch

    if torch.version.cuda is None:
        return f"PyTorch {torch.__version__} is built without CUDA"
    # PyTorch reports a driver that is too old only as a warning.
    with warnings.catch_warnings(record=True, action="always") as caught:
        if not torch.cuda.is_available():
            return str(caught[0].message) if caught else "PyTorch finds no GPU (see CUDA_VISIBLE_DEVICES)"
    try:
        torch.ones(1, device="cuda").item()
    except RuntimeError as error:
        return f"PyTorch cannot run on {torch.cuda.get_device_name()}: {str(error).splitlines()[0]}"
    return None


def _has_nvidia_gpu() -> bool:
    return any(
        path.read_text().startswith(_NVIDIA_VENDOR_ID)
        and path.with_name("class").read_text().startswith(_DISPLAY_CLASS)
        for path in _PCI_DEVICES.glob("*/vendor")
    )

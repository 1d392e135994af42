"""Numba compilation of kernels, which a short-lived process can disable to save the start-up time."""

import os
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, cast

import numpy as np
from xxhash import xxh3_64_hexdigest

# Glob patterns for every module that defines a kernel, or a global that a kernel reads.
KERNEL_SOURCES = (
    "text/**/*.py", "drift/*.py", "events/labels.py", "events/columns.py", "events/digest.py",
    "limits.py", "utils/jit.py", "utils/intrinsics.py",
)  # fmt: skip
_PACKAGE_DIRECTORY = Path(__file__).parents[1]
_is_compilation_disabled = False


def disable_compilation() -> None:
    """Run the kernels of modules imported after this call as plain Python: no start-up cost, 1,000x slower.

    Has no effect if Numba is already imported.
    """
    global _is_compilation_disabled
    _is_compilation_disabled = "numba" not in sys.modules


def is_compilation_enabled() -> bool:
    return not _is_compilation_disabled


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` with Numba. It must not allocate: reference counting is disabled for speed."""
    if _is_compilation_disabled:
        # Hash functions rely on integer overflow.
        return np.errstate(over="ignore")(function)
    import numba

    config: Any = numba.config
    options: dict[str, Any] = {"cache": True, "nogil": True, "error_model": "numpy", "_nrt": False}
    previous_directory, config.CACHE_DIR = config.CACHE_DIR, str(_get_cache_directory())
    try:
        return cast(Function, numba.njit(**options)(function))
    finally:
        config.CACHE_DIR = previous_directory


def find_kernel_sources() -> list[Path]:
    return sorted(path for pattern in KERNEL_SOURCES for path in _PACKAGE_DIRECTORY.glob(pattern))


@cache
def _get_cache_directory() -> Path:
    """Keyed by a digest of KERNEL_SOURCES, because Numba detects changes only in a kernel's own file."""
    digest = xxh3_64_hexdigest(b"".join(path.read_bytes() for path in find_kernel_sources()))
    return Path(os.environ.get("NUMBA_CACHE_DIR") or _PACKAGE_DIRECTORY / "__pycache__") / f"kernels-{digest}"

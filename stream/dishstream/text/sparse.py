"""Sparse encoding of mostly zero arrays, for snapshots and checkpoints."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from dishstream.snapshot import State


def encode_sparse(array: NDArray[Any], dtype: DTypeLike | None = None) -> State:
    """Encode `array` as a bitmap of its non-zero elements and their values, cast to `dtype` if given."""
    flat = array.reshape(-1)
    is_nonzero = flat != 0
    values = flat.take(np.flatnonzero(is_nonzero)).astype(dtype or array.dtype, copy=False)
    return State({"filled": np.packbits(is_nonzero), "values": values}, {})


def decode_sparse_into(array: NDArray[Any], state: State) -> None:
    """The inverse of `encode_sparse`. `array` must be all zeros."""
    is_nonzero = np.unpackbits(state.arrays["filled"], count=array.size).view(np.bool_)
    array.reshape(-1)[np.flatnonzero(is_nonzero)] = state.arrays["values"]

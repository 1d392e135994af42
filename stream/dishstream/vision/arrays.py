"""Array helpers shared by the vision modules.

Inference code calls only functions that NumPy and PyTorch have in common, through `get_namespace`, so one
implementation of the head runs on NumPy arrays on a CPU and on tensors on a GPU.
"""

import copy
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]
type FloatArray = NDArray[np.floating[Any]]


class ArrayContainer:
    """An object whose attributes `map_arrays` converts."""


def get_namespace(array: Array) -> Any:
    """Return the module `numpy` or `torch`, whichever `array` belongs to."""
    return np if isinstance(array, np.ndarray) else sys.modules["torch"]


def map_arrays(value: Any, convert: Callable[[Any], Any]) -> Any:
    """Return `value` with `convert` applied to each array, also in named tuples and `ArrayContainer`s."""
    if hasattr(value, "__dlpack__"):
        return convert(value)
    if isinstance(value, tuple) and hasattr(value, "_make"):
        return value._make(map_arrays(item, convert) for item in value)
    if isinstance(value, ArrayContainer):
        converted = copy.copy(value)
        vars(converted).update({name: map_arrays(item, convert) for name, item in vars(value).items()})
        return converted
    return value


def convert_to_float32(array: Array) -> FloatArray:
    xp = get_namespace(array)
    converted: FloatArray = xp.asarray(array, dtype=xp.float32)
    return converted


def normalize_rows(rows: FloatArray) -> FloatArray:
    """Scale each row to unit L2 norm."""
    norms = get_namespace(rows).linalg.norm(rows, axis=-1, keepdims=True)
    normalized: FloatArray = rows / norms.clip(1e-12)
    return normalized


def sigmoid(logits: FloatArray) -> FloatArray:
    probabilities: FloatArray = 1 / (1 + get_namespace(logits).exp(-logits.clip(-60, 60)))
    return probabilities


def log_sum_exp(rows: FloatArray) -> FloatArray:
    """Return log(sum(exp(row))) for each row, with shape (row_count, 1)."""
    xp = get_namespace(rows)
    row_max = xp.amax(rows, axis=1, keepdims=True)
    total: FloatArray = row_max + xp.log(xp.exp(rows - row_max).sum(axis=1, keepdims=True))
    return total

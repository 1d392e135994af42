"""MLP inference: word embeddings, max-pooled so that a single word can decide, then one hidden layer.

The output is a residual on the lexicon's log-odds for the diet labels. Each source has its own embeddings.
`training/mlp.py` trains it.
"""

from typing import NamedTuple

import numpy as np
from numpy import uint64 as u64
from numpy.typing import NDArray

from dishstream.text.claims import DIET_COUNT
from dishstream.text.features.hashing import DESCRIPTION_WORD, EVIDENCE, get_feature_kind
from dishstream.text.weights import Floats
from dishstream.utils.intrinsics import prefetch
from dishstream.utils.jit import kernel

EMBEDDING_COUNT = 1 << 17
EMBEDDING_SIZE = 16
HIDDEN_SIZE = 32


class Network(NamedTuple):
    embeddings: Floats
    hidden: Floats
    """Shape (EMBEDDING_SIZE + 1, HIDDEN_SIZE). The last row is the bias."""
    output: Floats

    def get_stored_arrays(self) -> dict[str, Floats]:
        """The keys are part of snapshot format 1."""
        return {"embeddings": self.embeddings, "hidden": self.hidden, "output": self.output}


class Activations(NamedTuple):
    """The result of a forward pass, with one row per dish."""

    argmax_features: NDArray[np.int32]
    """The feature that had the maximum in each pooled dimension, or -1."""
    hidden: Floats
    scores: Floats


def create_network() -> Network:
    """Return a network whose weights are all zero."""
    # Aligned so that each embedding occupies exactly one CPU cache line.
    buffer = np.zeros((EMBEDDING_COUNT + 1) * EMBEDDING_SIZE, np.float32)
    start = -buffer.ctypes.data % (EMBEDDING_SIZE * buffer.itemsize) // buffer.itemsize
    return Network(
        embeddings=buffer[start : start + EMBEDDING_COUNT * EMBEDDING_SIZE].reshape(-1, EMBEDDING_SIZE),
        hidden=np.zeros((EMBEDDING_SIZE + 1, HIDDEN_SIZE), np.float32),
        output=np.zeros((DIET_COUNT, HIDDEN_SIZE), np.float32),
    )


def run_network(
    network: Network,
    codes: NDArray[np.uint32],
    offsets: NDArray[np.int64],
    salts: NDArray[np.uint32],
    skip_mask: NDArray[np.bool_],
) -> Activations:
    """Run the forward pass on the first `len(skip_mask)` dishes. Those set in `skip_mask` score 0."""
    activations = Activations(
        argmax_features=np.full((len(skip_mask), EMBEDDING_SIZE), -1, np.int32),
        hidden=np.zeros((len(skip_mask), HIDDEN_SIZE), np.float32),
        scores=np.zeros((len(skip_mask), DIET_COUNT), np.float32),
    )
    _run_network(network, codes, offsets, salts, skip_mask, np.empty(EMBEDDING_SIZE, np.float32), activations)
    return activations


@kernel
def get_embedding_index(code: np.uint32, salt: np.uint32) -> int:
    """Return the feature's row in the embedding table, or -1 if the network ignores its kind."""
    kind = get_feature_kind(code)
    return int((code ^ salt) & (EMBEDDING_COUNT - 1)) if kind <= DESCRIPTION_WORD or kind >= EVIDENCE else -1


@kernel
def prefetch_embeddings(embeddings: Floats, codes: NDArray[np.uint32], salt: np.uint32) -> None:
    for code in codes:
        prefetch(embeddings, max(get_embedding_index(code, salt), 0) * EMBEDDING_SIZE)


@kernel
def update_max_pool(embedding: Floats, index: int, pooled: Floats, argmax: NDArray[np.int32]) -> None:
    """Set `pooled` to its element-wise maximum with `embedding`, and `argmax` to `index` where it rose."""
    for dimension in range(len(embedding)):
        value, maximum = embedding[dimension], pooled[dimension]
        argmax[dimension] = np.int32(index) if value > maximum else argmax[dimension]
        pooled[dimension] = value if value > maximum else maximum


@kernel
def _run_network(
    network: Network,
    codes: NDArray[np.uint32],
    offsets: NDArray[np.int64],
    salts: NDArray[np.uint32],
    skip_mask: NDArray[np.bool_],
    pooled: Floats,
    activations: Activations,
) -> None:
    # Numba vectorizes a loop only if its length is not a constant, so the sizes are read from the arrays.
    embedding_size, hidden_size = network.embeddings.shape[1], network.hidden.shape[1]
    hidden, scores = activations.hidden, activations.scores
    for dish in range(len(skip_mask)):
        if dish + 1 < len(skip_mask) and not skip_mask[dish + 1]:
            prefetch_embeddings(
                network.embeddings, codes[offsets[dish + 1] : offsets[dish + 2]], salts[dish + 1]
            )
        if skip_mask[dish]:
            continue
        pooled[:] = 0
        for feature in range(offsets[dish], offsets[dish + 1]):
            row = get_embedding_index(codes[u64(feature)], salts[dish])
            if row >= 0:
                update_max_pool(
                    network.embeddings[u64(row)], feature, pooled, activations.argmax_features[dish]
                )
        for dimension in range(embedding_size):
            value = pooled[dimension]
            for unit in range(hidden_size):
                hidden[dish, unit] += value * network.hidden[dimension, unit]
        first = second = third = np.float32(0)
        for unit in range(hidden_size):
            value = max(hidden[dish, unit] + network.hidden[embedding_size, unit], np.float32(0))
            hidden[dish, unit] = value
            first += value * network.output[0, unit]
            second += value * network.output[1, unit]
            third += value * network.output[2, unit]
        scores[dish, 0], scores[dish, 1], scores[dish, 2] = first, second, third

"""The int8 embedding format, used in examples and snapshots."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from dishstream.vision.arrays import FloatArray, convert_to_float32, get_namespace, normalize_rows
from dishstream.vision.backbones.base import Backbone

type Int8Embeddings = NDArray[np.int8]


def encode_embeddings(outputs: FloatArray, backbone: Backbone) -> Int8Embeddings:
    """Convert image tower outputs to embeddings of shape (photo_count, embedding_dim).

    The first `backbone.text_dim` columns are in the joint image-text space. Any others are pooled features.
    """
    xp, blocks = get_namespace(outputs), [quantize_rows(outputs[:, : backbone.text_dim])]
    if outputs.shape[1] > backbone.text_dim:
        # The square root keeps a few large channels from dominating every distance.
        roots = xp.sqrt(outputs[:, backbone.text_dim :].clip(0))
        # Summing adjacent channels halves the size and barely changes distances.
        blocks.append(quantize_rows(roots[:, 0::2] + roots[:, 1::2]))
    embeddings: Int8Embeddings = xp.hstack(blocks)
    return embeddings


def quantize_rows(rows: FloatArray) -> Int8Embeddings:
    """Scale each row to the int8 range. Only its direction is preserved."""
    xp = get_namespace(rows)
    peaks = xp.amax(xp.abs(rows), axis=-1, keepdims=True).clip(1e-12)
    quantized: Int8Embeddings = xp.asarray(xp.round(rows * 127 / peaks), dtype=xp.int8)
    return quantized


def stack_embeddings(embeddings: Sequence[bytes], dim: int) -> Int8Embeddings:
    return np.frombuffer(b"".join(embeddings), np.int8).reshape(-1, dim)


def extract_joint_embeddings(embeddings: Int8Embeddings, backbone: Backbone) -> FloatArray:
    """Return the unit vectors in the joint image-text space, of shape (photo_count, text_dim)."""
    return normalize_rows(convert_to_float32(embeddings[:, : backbone.text_dim]))

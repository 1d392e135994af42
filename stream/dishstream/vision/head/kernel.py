"""The RBF kernel between photos, and kernel ridge regression with it."""

from typing import NamedTuple

import numpy as np

from dishstream.vision.arrays import (
    ArrayContainer,
    FloatArray,
    convert_to_float32,
    get_namespace,
    normalize_rows,
)
from dishstream.vision.backbones.base import Backbone
from dishstream.vision.embedding import Int8Embeddings, extract_joint_embeddings

KERNEL_RIDGE_ALPHA = 1.2
# Pseudo-observations that regularise the variance estimates while there are few labelled photos.
_PSEUDO_COUNT = 10
_PSEUDO_LOG_RATIO_VARIANCE = 0.3
_PSEUDO_EMBEDDING_VARIANCE = 0.1


class KernelMetric(NamedTuple):
    """Maps photos to a feature space in which the RBF kernel has unit bandwidth.

    The features are the zero-shot prior, which ignores content unrelated to food, and the embedding. Each is
    scaled by its variance over the labelled photos, so that a few similar photos affect only their own
    neighbourhood.
    """

    projection: FloatArray
    scales: FloatArray

    @classmethod
    def fit(cls, embeddings: Int8Embeddings, prior: FloatArray, backbone: Backbone) -> "KernelMetric":
        sample_count = len(embeddings) + _PSEUDO_COUNT
        log_ratios = _center_columns(_compute_log_ratios(prior))
        pseudo_scatter = _PSEUDO_COUNT * _PSEUDO_LOG_RATIO_VARIANCE * np.eye(prior.shape[1])
        scatter = log_ratios.T @ log_ratios + pseudo_scatter
        eigenvalues, eigenvectors = np.linalg.eigh(scatter / sample_count)
        # Partial whitening, because a few directions, such as sweet against savoury, would dominate.
        projection = eigenvectors / eigenvalues**0.25 / np.sqrt(2 * np.sqrt(eigenvalues).sum())
        blocks = _split_embedding_blocks(embeddings, backbone)
        block_variances = [
            (np.square(_center_columns(block)).sum() + _PSEUDO_COUNT * _PSEUDO_EMBEDDING_VARIANCE)
            / sample_count
            for block in blocks
        ]
        scales = np.sqrt(0.5 / np.array(block_variances, np.float32))
        scales[0] /= np.sqrt(len(blocks))  # the joint-space block is largely redundant with the prior
        sharpness = np.float32(backbone.kernel_sharpness)
        return cls(sharpness * projection.astype(np.float32), sharpness * scales)

    def project_prior(self, prior: FloatArray) -> FloatArray:
        return _compute_log_ratios(prior[:, : len(self.projection)]) @ self.projection

    def transform(
        self, embeddings: Int8Embeddings, projected_prior: FloatArray, backbone: Backbone
    ) -> FloatArray:
        """Return the kernel features. `projected_prior` is the result of `project_prior`."""
        blocks = _split_embedding_blocks(embeddings, backbone)
        scaled_blocks = [block * scale for block, scale in zip(blocks, self.scales, strict=True)]
        features: FloatArray = get_namespace(embeddings).hstack(
            [convert_to_float32(projected_prior), *scaled_blocks]
        )
        return features


def _compute_log_ratios(prior: FloatArray) -> FloatArray:
    log_prior = get_namespace(prior).log(prior + 1e-6)
    log_ratios: FloatArray = log_prior - log_prior.mean(axis=1, keepdims=True)
    return log_ratios


def _split_embedding_blocks(embeddings: Int8Embeddings, backbone: Backbone) -> list[FloatArray]:
    pooled = convert_to_float32(embeddings[:, backbone.text_dim :])
    joint = extract_joint_embeddings(embeddings, backbone)
    return [joint, normalize_rows(pooled)] if pooled.shape[1] else [joint]


def _center_columns(rows: FloatArray) -> FloatArray:
    centered: FloatArray = rows - rows.sum(axis=0) / max(1, len(rows))
    return centered


class KernelPoints(ArrayContainer):
    def __init__(self, features: FloatArray) -> None:
        self._features = features
        self._half_squared_norms = get_namespace(features).einsum("ij,ij->i", features, features) / 2

    def compute_rbf_kernel(self, others: "KernelPoints") -> FloatArray:
        """Return the kernel matrix of shape (len(self), len(others)), computed in place to save memory."""
        kernel: FloatArray = self._features @ others._features.T
        kernel -= self._half_squared_norms[:, None]
        kernel -= others._half_squared_norms
        get_namespace(kernel).exp(kernel, out=kernel)
        return kernel


def solve_ridge(gram: FloatArray, residuals: FloatArray, alpha: float) -> tuple[FloatArray, FloatArray]:
    """Fit kernel ridge regression to `residuals`, of shape (point_count, name_count). Overwrites `gram`.

    Returns the dual coefficients, and one factor per point that converts them to its leave-one-out residuals.
    """
    from scipy.linalg import cho_solve, cholesky, lapack

    gram[np.diag_indices_from(gram)] += alpha
    factor = cholesky(gram.T, lower=True, overwrite_a=True, check_finite=False)
    dual_coefficients = cho_solve((factor, True), residuals, check_finite=False)
    inverse, _ = lapack.strtri(factor, lower=True, overwrite_c=True)
    return dual_coefficients, 1 / np.einsum("ij,ij->j", inverse, inverse)

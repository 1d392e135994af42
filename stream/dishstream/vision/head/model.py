"""The head at inference time: corrects the zero-shot prior with what was learned from labelled photos."""

from collections.abc import Sequence

import numpy as np

from dishstream.events.examples import PhotoExample
from dishstream.snapshot import State
from dishstream.vision import embedding
from dishstream.vision.arrays import ArrayContainer, FloatArray, get_namespace, normalize_rows
from dishstream.vision.backbones import get_backbone
from dishstream.vision.embedding import Int8Embeddings
from dishstream.vision.head import calibration
from dishstream.vision.head.exemplars import Exemplar
from dishstream.vision.head.kernel import KernelMetric, KernelPoints
from dishstream.vision.prior import PRIOR_WEIGHT, unpack_probabilities


class KernelHead(ArrayContainer):
    """Computes prior + linear term + kernel term, then calibrates. `PhotoLearner.snapshot` fits it."""

    def __init__(self, state: State) -> None:
        self.names: list[str] = state.meta["names"]
        self.columns = {name: column for column, name in enumerate(self.names)}
        self.thresholds: FloatArray = state.arrays["thresholds"]
        # For each name that is not built in: its number of labelled photos, and its text embedding.
        self.added_counts: dict[str, int] = state.meta["added"]
        self.added_embeddings: Int8Embeddings = state.arrays["added"]
        self.added_unit_vectors = normalize_rows(self.added_embeddings.astype(np.float32))
        self.exemplar_count = len(state.arrays["keys"])
        self._backbone = get_backbone(state.meta["backbone"])
        self._metric = KernelMetric(state.arrays["projection"], state.arrays["scales"])
        self._keys, self._influence = state.arrays["keys"], state.arrays["influence"]
        self._coefficients, self._offsets = state.arrays["coefficients"], state.arrays["offsets"]
        self._exemplars = KernelPoints(
            self._metric.transform(state.arrays["exemplars"], state.arrays["projected"], self._backbone)
        )
        self._dual_coefficients = state.arrays["pulls"].astype(np.float32)
        self._linear_weights = state.arrays["linear"].astype(np.float32)

    def compute_corrections(
        self, embeddings: Int8Embeddings, prior: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return the sum of the kernel and linear terms, of shape (photo_count, len(names)).

        Also returns each photo's similarity to its nearest exemplar: their kernel value at a sharpness of 1.
        It is 1 if there are no exemplars.
        """
        points = KernelPoints(
            self._metric.transform(embeddings, self._metric.project_prior(prior), self._backbone)
        )
        kernel = self._exemplars.compute_rbf_kernel(points)
        joint = embedding.extract_joint_embeddings(embeddings, self._backbone)
        xp = get_namespace(kernel)
        nearest = xp.amax(kernel, axis=0) if len(kernel) else xp.ones_like(joint[:, 0])
        similarities = nearest ** (self._backbone.kernel_sharpness**-2)
        return kernel.T @ self._dual_coefficients + joint @ self._linear_weights, similarities

    def compute_probabilities(self, prior: FloatArray, corrections: FloatArray) -> FloatArray:
        scores = PRIOR_WEIGHT * prior + corrections
        return calibration.calibrate_scores(scores, prior, self._coefficients, self._offsets)

    def predict_leave_one_out(self, exemplars: Sequence[Exemplar]) -> FloatArray:
        """Return the probabilities for each exemplar as if it had been left out of training."""
        embeddings = embedding.stack_embeddings(
            [exemplar.embedding for exemplar in exemplars], self._backbone.embedding_dim
        )
        prior = unpack_probabilities([exemplar.prior for exemplar in exemplars], self.names)
        corrections, _ = self.compute_corrections(embeddings, prior)
        rows_by_key = {key: row for row, key in enumerate(self._keys.tolist())}
        for correction, exemplar in zip(corrections, exemplars, strict=True):
            if (row := rows_by_key.get(exemplar.key)) is not None:
                correction -= self._influence[row] * self._dual_coefficients[row]
        return self.compute_probabilities(prior, corrections)


def predict_top_ingredients(
    state: State, examples: Sequence[PhotoExample], classes: Sequence[str]
) -> list[str]:
    """Return each example's top ingredient among `classes`, from leave-one-out probabilities."""
    head = KernelHead(state)
    known_names = [name for name in classes if name in head.columns]
    if not known_names:
        return [""] * len(examples)
    probabilities = head.predict_leave_one_out([Exemplar.from_example(example) for example in examples])
    columns = [head.columns[name] for name in known_names]
    return [known_names[index] for index in probabilities[:, columns].argmax(axis=1)]

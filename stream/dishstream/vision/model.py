"""One version's photo model: the zero-shot prior, the learned head and the added ingredient names."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dishstream.photos.decode import Pixels
from dishstream.snapshot import State
from dishstream.vision import embedding
from dishstream.vision.arrays import ArrayContainer, FloatArray, get_namespace
from dishstream.vision.backbones.base import Backbone
from dishstream.vision.embedding import Int8Embeddings
from dishstream.vision.head import calibration
from dishstream.vision.head.fusion import TextFusion
from dishstream.vision.head.learner import PhotoLearner
from dishstream.vision.head.model import KernelHead
from dishstream.vision.prior import PRIOR_NAMES, PRIOR_WEIGHT, ZeroShotPrior, ZeroShotScores
from dishstream.vision.vocabulary import HIDDEN_INGREDIENTS

# Below this probability, an ingredient must also exceed every other by this factor. An empty plate has many
# scores of about 0.1, and none that stands out.
_LOW_PROBABILITY, _MIN_LEAD_FACTOR = 0.15, 1.5
# With fewer labelled photos, a hidden ingredient needs evidence other than the dish that was recognised.
_MIN_PHOTOS_FOR_HIDDEN = 100
_MIN_HIDDEN_CORRECTION = 0.1
# A learned correction of at least this size marks a photo as food, whatever its zero-shot score.
_MIN_FOOD_CORRECTION = 0.5
# The number of labelled photos of an added ingredient at which its zero-shot score has half its weight.
_HALF_WEIGHT_PHOTO_COUNT = 10


class PhotoScores(NamedTuple):
    """Scores for a batch. `probabilities` has shape (photo_count, len(names))."""

    names: Sequence[str]
    probabilities: FloatArray
    # Whether each probability reaches its ingredient's threshold.
    is_present: NDArray[np.bool_]
    is_food: NDArray[np.bool_]
    meat_probabilities: FloatArray
    # From 0 to 1, between each photo and the most similar labelled photo.
    similarities: FloatArray
    # These two are the inputs of the head, which a training example stores.
    embeddings: Int8Embeddings
    prior: FloatArray


class PhotoModel(ArrayContainer):
    def __init__(self, backbone: Backbone, state: State | None) -> None:
        self._backbone = backbone
        self._head = head = KernelHead(state or PhotoLearner(backbone.name).create_snapshot())
        shared_names = [name for name in PRIOR_NAMES if name in head.columns]
        self._prior_columns = np.array([PRIOR_NAMES.index(name) for name in shared_names], np.int64)
        self._built_in_columns = np.array([head.columns[name] for name in shared_names], np.int64)
        self._added_columns = np.array([head.columns[name] for name in head.added_counts], np.int64)
        self._added_name_weights = _HALF_WEIGHT_PHOTO_COUNT / (
            _HALF_WEIGHT_PHOTO_COUNT + np.array(list(head.added_counts.values()), np.float32)
        )
        self._default_coefficients = calibration.DEFAULT_COEFFICIENTS
        hidden_names = sorted(HIDDEN_INGREDIENTS & head.columns.keys())
        self._hidden_prior_columns = np.array([PRIOR_NAMES.index(name) for name in hidden_names], np.int64)
        self._hidden_columns = np.array([head.columns[name] for name in hidden_names], np.int64)
        fusion_state = state.get_child("fusion") if state and "fusion" in state.meta else None
        self.fusion = TextFusion(head.names[:-1], fusion_state)
        self.name_embeddings = dict(zip(head.added_counts, map(bytes, head.added_embeddings), strict=True))

    def score(self, embeddings: Int8Embeddings, prior: ZeroShotPrior) -> PhotoScores:
        """Score `embeddings`, on the device that holds them, `prior` and this model."""
        xp, head = get_namespace(embeddings), self._head
        joint = embedding.extract_joint_embeddings(embeddings, self._backbone)
        zero_shot = prior.predict(joint)
        prior_probabilities = xp.zeros((len(joint), len(head.names)), dtype=xp.float32, device=joint.device)
        prior_probabilities[:, self._built_in_columns] = zero_shot.probabilities[:, self._prior_columns]
        corrections, similarities = head.compute_corrections(embeddings, prior_probabilities)
        probabilities = head.compute_probabilities(prior_probabilities, corrections)
        if len(self._added_columns):
            added_prior = prior.predict_added_names(joint, head.added_unit_vectors, zero_shot)
            name_probabilities = self._added_name_weights * self._calibrate_prior(added_prior)
            probabilities[:, self._added_columns] = xp.maximum(
                probabilities[:, self._added_columns], name_probabilities
            )
        is_present = _select_ingredients(probabilities[:, :-1], head.thresholds[:-1])
        if head.exemplar_count < _MIN_PHOTOS_FOR_HIDDEN:
            is_present[:, self._hidden_columns] &= self._has_direct_evidence(zero_shot, corrections)
        has_learned_food = xp.amax(corrections[:, :-1], axis=1) >= _MIN_FOOD_CORRECTION
        return PhotoScores(
            head.names[:-1],
            probabilities[:, :-1],
            is_present,
            (zero_shot.food_log_odds >= 0) | has_learned_food,
            probabilities[:, -1],
            similarities,
            embeddings,
            zero_shot.probabilities,
        )

    def refine_scores(self, scores: PhotoScores, pixels: Pixels) -> PhotoScores:
        """Return the final scores, on the host. A subclass that has its own network runs it here."""
        return scores

    def _calibrate_prior(self, prior: FloatArray) -> FloatArray:
        return calibration.calibrate_scores(PRIOR_WEIGHT * prior, prior, self._default_coefficients, 0)

    def _has_direct_evidence(self, zero_shot: ZeroShotScores, corrections: FloatArray) -> NDArray[np.bool_]:
        """For each hidden ingredient: whether the photo resembles it, or a photo that is labelled with it."""
        probabilities = self._calibrate_prior(zero_shot.direct_probabilities[:, self._hidden_prior_columns])
        is_learned = corrections[:, self._hidden_columns] >= _MIN_HIDDEN_CORRECTION
        return (probabilities >= calibration.DEFAULT_THRESHOLD) | is_learned


def _select_ingredients(probabilities: FloatArray, thresholds: FloatArray) -> NDArray[np.bool_]:
    xp = get_namespace(probabilities)
    is_below_top = probabilities < xp.amax(probabilities, axis=1, keepdims=True)
    runner_up = xp.amax(probabilities * is_below_top, axis=1, keepdims=True)
    is_present: NDArray[np.bool_] = (probabilities >= thresholds) & (
        probabilities >= (_MIN_LEAD_FACTOR * runner_up).clip(max=_LOW_PROBABILITY)
    )
    return is_present

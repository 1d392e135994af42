"""Zero-shot prediction: whether a photo shows food, and which ingredients, from text similarity alone."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple
from zlib import crc32

import numpy as np

from dishstream.snapshot import State
from dishstream.vision.arrays import (
    ArrayContainer,
    FloatArray,
    get_namespace,
    log_sum_exp,
    normalize_rows,
    sigmoid,
)
from dishstream.vision.backbones.base import Backbone, TextTower
from dishstream.vision.vocabulary import (
    DISHES,
    FOOD_SCENES,
    INGREDIENTS,
    MEAT_AND_SEAFOOD,
    MEAT_LABEL,
    OTHER_SCENES,
)

# The columns of `ZeroShotScores.probabilities`.
PRIOR_NAMES = [*INGREDIENTS, MEAT_LABEL]
PRIOR_WEIGHT = 2
# The backbones' logit scale suits single-label classification. A dish has several ingredients, which a softer
# softmax ranks better.
_LOGIT_SCALE = 100
_SOFTENING_FACTOR = 0.4
# A dish name matches a photo better than an ingredient name does, even when it is the wrong dish.
_DISH_LOGIT_PENALTY = 2.0
_TEXT_BATCH_SIZE = 32
_DISH_INGREDIENTS = np.array(
    [[name in recipe for name in INGREDIENTS] for recipe in DISHES.values()], np.float32
)
_IS_MEAT = np.array([name in MEAT_AND_SEAFOOD for name in INGREDIENTS], np.float32)
_CONTAINS_MEAT = np.concatenate([_IS_MEAT, (_DISH_INGREDIENTS @ _IS_MEAT).clip(max=1)])
# An example stores a probability p as round(-1000 * ln(p)). This table decodes it.
_DECODING_TABLE = np.exp(np.arange(0, -16, -0.001)).astype(np.float32)
_NAME_HASHES = np.array([crc32(name.encode()) for name in PRIOR_NAMES], "<u4").tobytes()


class ZeroShotScores(NamedTuple):
    probabilities: FloatArray
    direct_probabilities: FloatArray  # from each ingredient's own name, without the dishes that contain it
    food_log_odds: FloatArray
    log_normalizer: FloatArray  # the log of the softmax denominator, of shape (photo_count, 1)


def pack_probabilities(probabilities: FloatArray) -> bytes:
    """Serialise one row of `ZeroShotScores.probabilities`.

    The hashes of the names are included, so that the row stays readable after the vocabulary changes.
    """
    return _NAME_HASHES + bytes(
        np.rint(-1000 * np.log(probabilities.clip(_DECODING_TABLE[-1], 1))).astype("<u2")
    )


def unpack_probabilities(packed: Sequence[bytes], names: Sequence[str]) -> FloatArray:
    """Return an array of shape (len(packed), len(names)), with 0 where a row has no value for a name."""
    built_in = set(PRIOR_NAMES)
    columns = {crc32(name.encode()): column for column, name in enumerate(names) if name in built_in}

    @cache
    def map_hashes_to_columns(hashes: bytes) -> list[int]:
        return [columns.get(name, len(names)) for name in np.frombuffer(hashes, "<u4").tolist()]

    probabilities = np.zeros((len(packed), len(names) + 1), np.float32)
    for row, data in zip(probabilities, packed, strict=True):
        name_count = len(data) // 6
        row[map_hashes_to_columns(data[: 4 * name_count])] = _DECODING_TABLE.take(
            np.frombuffer(data, "<u2", name_count, 4 * name_count), mode="clip"
        )
    return probabilities[:, :-1]


def embed_names(names: Sequence[str], backbone: Backbone, text_tower: TextTower) -> FloatArray:
    """Return each name's unit vector, averaged over the backbone's prompts."""
    return normalize_rows(
        np.sum([_embed_with_prompt(prompt, names, text_tower) for prompt in backbone.prompts], axis=0)
    )


def embed_vocabulary(backbone: Backbone, text_tower: TextTower) -> State:
    return State(
        {
            "ingredients": embed_names(INGREDIENTS, backbone, text_tower),
            "dishes": _embed_with_prompt(backbone.prompts[0], list(DISHES), text_tower),
            "food": _embed_with_prompt("a photo of {}.", FOOD_SCENES, text_tower),
            "other": _embed_with_prompt("a photo of {}.", OTHER_SCENES, text_tower),
        }
    )


def _embed_with_prompt(prompt: str, names: Sequence[str], text_tower: TextTower) -> FloatArray:
    texts = [prompt.format(name) for name in names]
    return np.vstack(
        [
            text_tower(texts[start : start + _TEXT_BATCH_SIZE])
            for start in range(0, len(texts), _TEXT_BATCH_SIZE)
        ]
    )


class ZeroShotPrior(ArrayContainer):
    def __init__(self, backbone: Backbone, vocabulary: State) -> None:
        self._backbone = backbone
        self._ingredients, self._dishes, self._food, self._other = (
            _LOGIT_SCALE * vocabulary.arrays[name].T for name in ("ingredients", "dishes", "food", "other")
        )
        self._dish_ingredients, self._contains_meat = _DISH_INGREDIENTS, _CONTAINS_MEAT

    def predict(self, photo_vectors: FloatArray) -> ZeroShotScores:
        """`photo_vectors` are unit vectors in the joint space, of shape (photo_count, text_dim)."""
        xp = get_namespace(photo_vectors)
        logits = xp.hstack(
            [photo_vectors @ self._ingredients, photo_vectors @ self._dishes - _DISH_LOGIT_PENALTY]
        )
        food, other = photo_vectors @ self._food, photo_vectors @ self._other
        log_normalizer, sharp_log_normalizer = log_sum_exp(_SOFTENING_FACTOR * logits), log_sum_exp(logits)
        ingredient_probabilities, dish_probabilities = xp.hsplit(
            xp.exp(_SOFTENING_FACTOR * logits - log_normalizer), [len(INGREDIENTS)]
        )
        # The head multiplies the prior by PRIOR_WEIGHT to allow for several ingredients. Meat is a single
        # label, so this cancels the factor.
        meat_probabilities = xp.exp(logits - sharp_log_normalizer) @ self._contains_meat / PRIOR_WEIGHT
        log_odds = xp.logaddexp(sharp_log_normalizer, log_sum_exp(food)) - log_sum_exp(other)
        probabilities = xp.column_stack(
            [ingredient_probabilities + dish_probabilities @ self._dish_ingredients, meat_probabilities]
        )
        return ZeroShotScores(
            probabilities,
            ingredient_probabilities,
            log_odds[:, 0] - self._backbone.food_margin,
            log_normalizer,
        )

    @staticmethod
    def predict_added_names(
        photo_vectors: FloatArray, name_vectors: FloatArray, zero_shot: ZeroShotScores
    ) -> FloatArray:
        """Return the probability of each added name, as if it were the only addition to the vocabulary."""
        return sigmoid(
            _SOFTENING_FACTOR * _LOGIT_SCALE * photo_vectors @ name_vectors.T - zero_shot.log_normalizer
        )

"""Converts the scores of a batch of photos to `PhotoResult` documents."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dishstream.events.inputs import Photo
from dishstream.vision.head.fusion import BASES, PHOTO_BASIS, TEXT_BASIS, IngredientScores, TextFusion
from dishstream.vision.model import PhotoScores
from dishstream.vision.vocabulary import is_meat

# A `PhotoResult` as a dict, which is several times faster to build and serialise than the model.
type PhotoDocument = dict[str, Any]

MAX_GUESSES = 3
_MEAT_THRESHOLD = 0.86


def add_dish_texts(scores: PhotoScores, texts: Sequence[str], fusion: TextFusion) -> IngredientScores:
    """`texts` has one item per photo, which is empty for a photo without a dish."""
    photo_only = IngredientScores(
        scores.probabilities, scores.is_present, np.zeros_like(scores.is_present, np.int8)
    )
    return fusion.combine(texts, photo_only) if any(texts) else photo_only


def build_photo_documents(
    photos: Sequence[Photo],
    version: int,
    scores: PhotoScores,
    ingredients: IngredientScores,
    all_scores: bool = False,
) -> list[PhotoDocument]:
    """`food`, `meat` and `conflict` come from `scores`, and therefore from the photo alone."""
    # A photo that is not food is no basis for an ingredient, but its dish's text still is.
    is_food = scores.is_food[:, None]
    is_present = ingredients.is_present & (is_food | (ingredients.bases != PHOTO_BASIS))
    bases = np.where(is_food, ingredients.bases, TEXT_BASIS)
    present_counts = is_present.sum(axis=1)
    entry_counts = np.minimum(present_counts + MAX_GUESSES * scores.is_food, len(scores.names))
    # Present ingredients sort before guesses, and each group by descending probability.
    ranking = np.argsort(-(ingredients.probabilities + is_present), axis=1)
    rows, ranks = np.nonzero(np.arange(entry_counts.max()) < entry_counts[:, None])
    columns = ranking[rows, ranks]
    entries = [
        {"name": name, "p": probability, "basis": basis}
        for name, probability, basis in zip(
            map(scores.names.__getitem__, columns.tolist()),
            ingredients.probabilities[rows, columns].astype(float).round(4).tolist(),
            map(BASES.__getitem__, bases[rows, columns].tolist()),
            strict=True,
        )
    ]
    documents = [
        {
            "id": photo.id,
            "model_version": version,
            "food": shows_food,
            "ingredients": entries[start : start + present_count],
            "meat": has_meat,
            "conflict": has_meat and photo.veg,
            "guesses": entries[start + present_count : stop],
        }
        for photo, shows_food, has_meat, present_count, (start, stop) in zip(
            photos,
            scores.is_food.tolist(),
            _detect_meat(scores).tolist(),
            present_counts.tolist(),
            pairwise(accumulate(entry_counts.tolist(), initial=0)),
            strict=True,
        )
    ]
    if all_scores:
        for document, row in zip(
            documents, ingredients.probabilities.astype(float).round(6).tolist(), strict=True
        ):
            document["scores"] = dict(zip(scores.names, row, strict=True))
    return documents


def _detect_meat(scores: PhotoScores) -> NDArray[np.bool_]:
    """For each photo: whether meat is probable, or is its most probable ingredient."""
    top_columns = scores.probabilities.argmax(axis=1)
    is_top_meat = np.array([is_meat(scores.names[column]) for column in top_columns.tolist()])
    is_top_present = scores.is_present[np.arange(len(top_columns)), top_columns]
    shows_meat: NDArray[np.bool_] = scores.is_food & (
        (scores.meat_probabilities >= _MEAT_THRESHOLD) | (is_top_meat & is_top_present)
    )
    return shows_meat

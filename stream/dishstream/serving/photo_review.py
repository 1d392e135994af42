"""Selects the photos to review: every conflict, and candidates among the unsure and novel ones."""

from collections.abc import Sequence

import numpy as np
import orjson

from dishstream.events.inputs import Photo
from dishstream.events.topics import Headers, Message
from dishstream.serving.photo_predictor import PhotoBatch
from dishstream.serving.photo_results import PhotoDocument
from dishstream.serving.review import ReviewCandidate

# A photo is unsure if no ingredient has this probability.
_CONFIDENT_PROBABILITY = 0.5
# A photo is novel if its similarity to every labelled photo is below this (about 2% of held-out plates).
_NOVEL_SIMILARITY = 0.4
# Conflicts have a priority of 1.
_MAX_PRIORITY = 0.9


def build_conflict_review(photo: Photo, document: PhotoDocument, headers: Headers) -> Message:
    return ReviewCandidate(1, "conflict", photo, orjson.dumps(document), headers).to_message()


def select_review_candidates(
    batch: PhotoBatch, headers: Sequence[Headers], priority_threshold: float
) -> list[ReviewCandidate]:
    """Return the unlabelled food photos that are unsure or novel, with a priority above the threshold."""
    top_probabilities = batch.ingredients.probabilities.max(axis=1)
    is_novel = batch.scores.similarities < _NOVEL_SIMILARITY
    priorities = _MAX_PRIORITY * (1 - np.where(is_novel, batch.scores.similarities, top_probabilities))
    is_candidate = batch.scores.is_food & (is_novel | (top_probabilities < _CONFIDENT_PROBABILITY))
    return [
        ReviewCandidate(
            float(priorities[row]),
            "novel" if is_novel[row] else "unsure",
            batch.photos[row],
            orjson.dumps(batch.documents[row]),
            headers[row],
        )
        for row in np.flatnonzero(is_candidate & (priorities > priority_threshold)).tolist()
        if not (batch.photos[row].labels.ingredients or batch.documents[row]["conflict"])
    ]

"""One answer for a dish with a photo: its labels and ingredients, less the claims that it contradicts."""

import sys
from collections.abc import Sequence

import orjson

from dishstream.errors import DishstreamError
from dishstream.events.inputs import Dish, Photo
from dishstream.events.outputs import PhotoResult
from dishstream.serving.correction_rules import MEAT_FREE_LABELS, withhold_claims
from dishstream.serving.dish_predictor import DishPredictor

# The result for a dish's photo, the reason that there is none, or None if no photo was requested.
type PhotoOutcome = PhotoResult | DishstreamError | None


def build_dish_photo(dish: Dish) -> Photo:
    return Photo(dish.image, dish.id, dish.source, dish=dish)


def predict_with_photos(
    predictor: DishPredictor, dishes: Sequence[Dish], outcomes: Sequence[PhotoOutcome], only: Sequence[str]
) -> list[bytes]:
    """Return one JSON prediction for each dish. `outcomes` has each dish's result for `build_dish_photo`."""
    predictions, version = predictor.predict_batch(dishes, only)
    documents = predictor.render_predictions(predictions, version)
    for row, (dish, outcome) in enumerate(zip(dishes, outcomes, strict=True)):
        if isinstance(outcome, PhotoResult):
            fields = outcome.model_dump(exclude={"id", "model_version"}, exclude_none=True)
            fields["conflict"] = outcome.meat and bool(predictions.is_meat_free[row])
            if fields["conflict"] and not _is_photo_reviewed(predictor, dish):
                documents[row] = withhold_claims(documents[row], "photo_conflict", MEAT_FREE_LABELS)
        elif outcome:
            fields = {"photo_error": str(outcome)}
        else:
            continue
        documents[row] = orjson.dumps(orjson.loads(documents[row]) | fields)
    return documents


def _is_photo_reviewed(predictor: DishPredictor, dish: Dish) -> bool:
    """A correction that names no photo settles only a conflict that was published before it."""
    conflict = predictor.corrections.get_photo_conflict(dish.id)
    return predictor.corrections.is_photo_reviewed(dish, conflict.timestamp if conflict else sys.maxsize)

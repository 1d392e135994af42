"""Finds the labelled photos that a newly selected backbone has not embedded yet."""

from collections.abc import Sequence

from dishstream.events.examples import EXAMPLE_PARSER, Exclusion, PhotoExample
from dishstream.events.inputs import Dish, NewIngredient, Photo, PhotoLabels
from dishstream.events.serialization.json import NEW_INGREDIENT_PARSER, PHOTO_PARSER
from dishstream.events.topics import Message, Topic
from dishstream.log.base import Log, read_all
from dishstream.serving.corrections import CorrectionIndex


def find_photos_to_embed(log: Log, backbone: str, exclusions: Sequence[Exclusion]) -> list[Message]:
    """Return an `images` message for each photo whose latest labels have no example from `backbone`."""
    corrections = CorrectionIndex(log)
    corrections.catch_up()
    latest_by_id: dict[str, bytes] = {}
    embedded_by_id: dict[str, bytes] = {}
    for batch in read_all(log, Topic.EXAMPLES):
        values = [
            record.value for record in batch.records if record.value and b'"embedding":' in record.value
        ]
        for example in EXAMPLE_PARSER.parse_all(values):
            if isinstance(example, PhotoExample):
                if any(exclusion.matches(example.source, example.received) for exclusion in exclusions):
                    continue
                has_conflict = corrections.get_photo_conflict(example.id) is not None
                latest_by_id[example.id] = _encode_input_record(example, has_conflict)
                if example.backbone == backbone:
                    embedded_by_id[example.id] = latest_by_id[example.id]
    return [
        (photo_id.encode(), value, ())
        for photo_id, value in latest_by_id.items()
        if embedded_by_id.get(photo_id) != value
    ]


def _encode_input_record(example: PhotoExample, has_conflict: bool) -> bytes:
    """An open conflict sets `veg`, so that the new result checks it again instead of clearing it."""
    if not example.image:
        return NEW_INGREDIENT_PARSER.dump(NewIngredient(example.ingredients[0], example.source))
    dish = Dish(example.dish_text, example.id, source=example.source) if example.dish_text else None
    return PHOTO_PARSER.dump(
        Photo(
            example.image,
            example.id,
            example.source,
            PhotoLabels(example.ingredients),
            dish,
            veg=has_conflict,
        )
    )

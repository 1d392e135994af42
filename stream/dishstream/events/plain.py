"""The fastest decoder: for records that have an id and only the basic text fields.

It accepts a strict subset of what `Dish` accepts, and rejects nothing itself: any other record takes the
general path. It is four times as fast, because it creates no `Dish` and copies no string.
"""

from collections.abc import Sequence
from typing import Annotated

import msgspec
from msgspec import Meta

from dishstream import limits
from dishstream.events.normalisation.legends import Legends
from dishstream.events.serialization.duplicate_keys import has_duplicate_keys

_Description = Annotated[str, Meta(max_length=limits.MAX_DESCRIPTION_CHARS)]


class PlainDish(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    """The texts are not stripped, because neither the tokens nor the digest depend on outer whitespace."""

    item_name: Annotated[str, Meta(max_length=limits.MAX_NAME_CHARS)]
    id: Annotated[str, Meta(min_length=1, max_length=limits.MAX_ID_CHARS)]
    ingredients: Annotated[tuple[_Description, ...], Meta(max_length=limits.MAX_INGREDIENTS_PER_RECORD)] = ()
    description: _Description = ""
    source: Annotated[str, Meta(max_length=limits.MAX_ID_CHARS)] = ""


_DECODER = msgspec.json.Decoder(PlainDish)


def _count_keys(dishes: Sequence[PlainDish]) -> int:
    """Return a lower bound on the keys of `dishes`: the two required ones, and the non-empty others."""
    count = 5 * len(dishes)
    for dish in dishes:
        if not dish.ingredients:
            count -= 1
        if not dish.description:
            count -= 1
        if not dish.source:
            count -= 1
    return count


def parse_plain_dishes(values: Sequence[bytes] | Sequence[str], legends: Legends) -> list[PlainDish]:
    """Return one dish per value, or an empty list if any value needs validation or normalisation."""
    if max(map(len, values), default=0) > limits.MAX_RECORD_BYTES:
        return []
    try:
        dishes = list(map(_DECODER.decode, values))
    except (msgspec.DecodeError, UnicodeError):
        return []
    sources = {dish.source for dish in dishes}
    identifiers = [*sources, *[dish.id for dish in dishes]]
    is_plain = (
        identifiers == list(map(str.strip, identifiers))
        and all(dish.item_name.strip() for dish in dishes)
        and legends.keys().isdisjoint(sources)
        and not has_duplicate_keys(values, _count_keys(dishes))
    )
    return dishes if is_plain else []

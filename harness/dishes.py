"""Synthetic dishes. Their words are in no lexicon, so only a trained model can predict their cuisine."""

import random

from dishstream.events.examples import DishExample
from dishstream.events.serialization.json import DISH_PARSER

_SYLLABLES = ("zor", "quax", "vim", "plu", "drex", "yol", "knu", "wib", "faz", "jyx")
CUISINES = ("alpine", "coastal", "desert", "forest")


def _list_cuisine_words(infix):
    return [f"{first}{infix}{last}" for first in _SYLLABLES[:5] for last in _SYLLABLES[5:]]


def generate_dishes(count, source="menus", seed=0, cuisines=CUISINES, mislabelled=False):
    """Return `count` records whose `cuisine` is determined by two words of the name.

    With `mislabelled`, every cuisine label is systematically wrong.
    """
    rng = random.Random(f"{source} {seed}")
    records = []
    for index in range(count):
        cuisine = rng.choice(cuisines)
        label = CUISINES[CUISINES.index(cuisine) - 1] if mislabelled else cuisine
        has_meat = rng.random() < 0.4
        records.append(
            {
                "id": f"{source}-{seed}-{index}",
                "source": source,
                "item_name": " ".join(
                    [*rng.sample(_list_cuisine_words(cuisine[:3]), 2), "chicken" if has_meat else "lentils"]
                ),
                "labels": {"type": "non_veg" if has_meat else "veg", "cuisine": label},
            }
        )
    return records


def generate_mislabelled_feed(count, source="broken", seed=0):
    """Return records whose `type` is inverted and whose `cuisine` is wrong."""
    records = generate_dishes(count, source, seed, mislabelled=True)
    for record in records:
        record["labels"]["type"] = "veg" if record["labels"]["type"] == "non_veg" else "non_veg"
    return records


def build_examples(records, first_offset=0, origin="dishes/0", received=1_000, corrected=False):
    return [
        DishExample(
            origin=origin,
            offset=offset,
            received=received,
            dish=DISH_PARSER.validate(record),
            corrected=corrected,
        )
        for offset, record in enumerate(records, first_offset)
    ]

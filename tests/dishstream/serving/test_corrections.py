from itertools import permutations
from types import SimpleNamespace

import orjson
import pytest

from dishstream.events.inputs import Dish
from dishstream.events.topics import Batch, Topic
from dishstream.serving.corrections import CorrectionIndex

SOUP = Dish("Soup of the Day", "a")


def make_batch(value, timestamp, partition=0, key=b"a"):
    value = orjson.dumps({"id": "a", **value}) if isinstance(value, dict) else value
    record = SimpleNamespace(key=key, value=value, timestamp=timestamp, offset=timestamp, headers=())
    return Batch(Topic.CORRECTIONS, partition, [record])


def build_index(*values):
    index = CorrectionIndex(log=None)
    for timestamp, value in enumerate(values):
        index.apply_batch(make_batch(value, timestamp))
    return index


def test_result_is_independent_of_read_order():
    batches = [
        make_batch({"item_name": SOUP.item_name, "type": "veg"}, 1),
        make_batch(None, 2, partition=1),
        make_batch({"labels": {"egg": True, "soy": True}}, 3),
        make_batch({"labels": {"soy": None}}, 4, partition=1),
        make_batch(b"{oops", 5),
    ]
    for order in permutations(batches):
        index = CorrectionIndex(log=None)
        for batch in order:
            index.apply_batch(batch)
        assert index.resolve_dish(SOUP).labels == {"egg": True}


@pytest.mark.parametrize(
    ("fields", "holds"),
    [
        ({"item_name": "SOUP  of the day"}, True),
        ({"labels": {"type": "veg"}}, True),
        ({"description": "chicken"}, False),
        ({"ingredients": ["lard"]}, False),
        ({"allergens": ["milk"]}, False),
        ({"source": "other"}, False),
        ({"labels": {"dairy": True}}, False),
        ({"labels": {"type": "non_veg"}}, False),
    ],
)
def test_claim_holds_only_for_the_content_that_the_reviewer_saw(fields, holds):
    index = build_index({"item_name": SOUP.item_name, "source": "cafe", "labels": {"vegan": True}})
    resolution = index.resolve_dish(
        Dish(**{"item_name": SOUP.item_name, "id": "a", "source": "cafe"} | fields)
    )
    assert (resolution.labels, resolution.needs_review) == ({"vegan": True} if holds else {}, not holds)


def test_claim_about_other_content_does_not_lift_a_warning():
    index = build_index({"labels": {"fish": True}}, {"item_name": "Dal", "labels": {"fish": False}})
    assert index.resolve_dish(SOUP).labels == {"fish": True}
    assert index.resolve_dish(Dish("Dal", "a")).labels == {"fish": False}

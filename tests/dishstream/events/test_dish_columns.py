from dishstream.events.columns import DishColumns
from dishstream.events.inputs import Dish


def test_extend_updates_sources_and_labels_after_they_were_read():
    dishes = DishColumns([Dish("Dal", source="b", type="veg"), Dish("Rice", source="a")])
    names, indices = dishes.sources
    assert (names, indices.tolist(), dishes.labels) == (["b", "a"], [0, 1], {0: {"type": "veg"}})

    dishes.extend([Dish("Naan", source="c"), Dish("Kebab", source="b", type="non_veg")])
    names, indices = dishes.sources
    assert (names, indices.tolist()) == (["b", "a", "c"], [0, 1, 2, 0])
    assert dishes.labels == {0: {"type": "veg"}, 3: {"type": "non_veg"}}

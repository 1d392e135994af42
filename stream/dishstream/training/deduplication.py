"""Ensures that each label is learned once, however often it is redelivered or scraped."""

import numpy as np
import orjson
from xxhash import xxh3_64_intdigest

from dishstream import limits
from dishstream.events.examples import LabelledExample
from dishstream.events.inputs import Dish
from dishstream.snapshot import State


def hash_values(*values: object) -> int:
    """Return a 64-bit hash of JSON-serializable `values` that does not depend on dictionary order."""
    return xxh3_64_intdigest(orjson.dumps(values, option=orjson.OPT_SORT_KEYS))


class GenerationalCache:
    """A map of 64-bit integers that retains at least the latest `size` keys, and at most `2 * size`."""

    def __init__(self, size: int = limits.MAX_TRACKED_IDS) -> None:
        self._size = size
        self._current: dict[int, int] = {}
        self._previous: dict[int, int] = {}

    def __bool__(self) -> bool:
        return bool(self._current or self._previous)

    def get(self, key: int) -> int | None:
        value = self._current.get(key)
        return self._previous.get(key) if value is None else value

    def test_and_set(self, key: int, value: int) -> bool:
        """Store `value` under `key`, and return whether `key` already had that value."""
        old_value = self.get(key)
        self._current[key] = value
        if len(self._current) >= self._size:
            self._previous, self._current = self._current, {}
        return old_value == value

    def get_state(self) -> State:
        arrays = {}
        for name, entries in (("recent", self._current), ("older", self._previous)):
            arrays[f"{name}_keys"] = np.fromiter(entries, np.uint64, len(entries))
            arrays[f"{name}_values"] = np.fromiter(entries.values(), np.uint64, len(entries))
        return State(arrays)

    def restore(self, state: State) -> None:
        arrays = state.arrays
        self._current, self._previous = (
            dict(zip(arrays[f"{name}_keys"].tolist(), arrays[f"{name}_values"].tolist(), strict=True))
            for name in ("recent", "older")
        )


class Deduplicator:
    """Detects repeated examples. Each check also records the example that it is given."""

    def __init__(self) -> None:
        # By origin: the highest offset and the latest timestamp.
        self._high_water_marks: dict[str, tuple[int, int]] = {}
        self._caches = {name: GenerationalCache() for name in ("dishes", "photos", "reviewed")}

    def is_redelivered(self, example: LabelledExample) -> bool:
        if example.kind == "photo":
            # Photos complete out of order, so a high-water mark would drop the slow ones.
            key = hash_values(example.origin, example.offset)
            return self._caches["photos"].test_and_set(key, abs(example.received))
        offset, received = self._high_water_marks.get(example.origin, (-1, 0))
        # A lower offset with a later timestamp means that the topic was recreated, as after a restore.
        if example.offset <= offset and example.received <= received:
            return True
        self._high_water_marks[example.origin] = example.offset, max(received, example.received)
        return False

    def is_unchanged(self, example: LabelledExample) -> bool:
        """Return whether the previous example with this id had the same content and labels."""
        if example.kind == "photo":
            content_digest = hash_values(example.image, sorted(example.ingredients))
            return self._caches["photos"].test_and_set(
                hash_values(example.id, example.backbone), content_digest
            )
        dish = example.dish
        content_digest = hash_values(dish.item_name, dish.ingredients, dish.description, dish.labels)
        return self._caches["dishes"].test_and_set(hash_values(dish.id, example.corrected), content_digest)

    def record_correction(self, dish: Dish) -> None:
        for label in dish.labels:
            self._caches["reviewed"].test_and_set(hash_values(dish.id, label), dish.compute_recipe_digest())

    def drop_corrected_labels(self, dish: Dish) -> None:
        """Delete from `dish.labels` each label that a reviewer set for the same id and recipe."""
        if reviewed := self._caches["reviewed"]:
            for label in list(dish.labels):
                recipe_digest = reviewed.get(hash_values(dish.id, label))
                if recipe_digest is not None and recipe_digest == dish.compute_recipe_digest():
                    del dish.labels[label]

    def get_state(self) -> State:
        children = {name: cache.get_state() for name, cache in self._caches.items()}
        return State.from_children(children, marks=self._high_water_marks)

    def restore(self, state: State) -> None:
        self._high_water_marks = {origin: (mark[0], mark[1]) for origin, mark in state.meta["marks"].items()}
        for name, cache in self._caches.items():
            cache.restore(state.get_child(name))

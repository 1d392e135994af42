"""A bounded sample of labelled photos that is independent of their arrival order."""

from bisect import insort
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import orjson
from xxhash import xxh3_64_intdigest

from dishstream.events.examples import PhotoExample


class Exemplar(NamedTuple):
    key: int
    ingredients: list[str]
    embedding: bytes
    prior: bytes
    is_anchor: bool
    dish_text: str = ""

    @classmethod
    def from_example(cls, example: PhotoExample, is_anchor: bool = False) -> "Exemplar":
        ingredients = sorted(set(example.ingredients))
        key = xxh3_64_intdigest(example.embedding + orjson.dumps(ingredients)) >> 1
        return cls(key, ingredients, example.embedding, example.prior, is_anchor, example.dish_text)

    @property
    def group(self) -> str:
        """The ingredient that this photo is sampled under, selected by its hash."""
        return self.ingredients[self.key % len(self.ingredients)]


class ExemplarBuffer:
    """Keeps the lowest hashes of each group. Evicts from the largest group, so rare groups stay complete."""

    def __init__(self, capacity: int) -> None:
        self.seen_counts: Counter[str] = Counter()
        self._groups: dict[str, list[Exemplar]] = {}
        self._free_slots = capacity

    def __iter__(self) -> Iterator[Exemplar]:
        return (exemplar for name in sorted(self._groups) for exemplar in self._groups[name])

    def add(self, exemplar: Exemplar) -> Exemplar | None:
        """Insert `exemplar` and return the evicted exemplar, if any, which may be the same one."""
        self.seen_counts[exemplar.group] += 1
        insort(self._groups.setdefault(exemplar.group, []), exemplar)
        if self._free_slots:
            self._free_slots -= 1
            return None
        return max(filter(None, self._groups.values()), key=lambda group: (len(group), group[-1].key)).pop()

    def compute_sample_weight(self, exemplar: Exemplar) -> float:
        """Return the inverse of the sampling rate of the exemplar's group."""
        return self.seen_counts[exemplar.group] / len(self._groups[exemplar.group])

"""A bounded sample of past examples, per source and class, on which every snapshot is scored."""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from dishstream.events.labels import LabelValue

# An example is eligible as an anchor when the hash of its id is divisible by this.
ANCHOR_SAMPLING_PERIOD = 8
# (total anchors, capacity of each group below that total). The capacity shrinks as the set grows, which
# reserves space for sources and classes that appear late.
_GROUP_CAPACITIES = ((4_000, 256), (6_000, 32), (8_000, 8))


class AnchorGroup(NamedTuple):
    label: str
    source: str
    value: LabelValue


@dataclass(slots=True)
class AnchorLabel:
    """One label of one anchor."""

    # Index into `AnchorSet.items`.
    item_index: int
    group: AnchorGroup
    correct_before_training: bool = False

    def to_row(self) -> tuple[int, bool, str, str, LabelValue]:
        return self.item_index, self.correct_before_training, *self.group


class AnchorSet[Item]:
    """Append-only, so that a mislabelled feed cannot evict the anchors that would detect it.

    `scale` multiplies the limits on the total number of anchors.
    """

    def __init__(self, scale: float = 1) -> None:
        self.items: list[Item] = []
        self.anchor_labels: list[AnchorLabel] = []
        self._group_sizes: Counter[AnchorGroup] = Counter()
        self._scale = scale

    def add_if_capacity(self, item: Item, groups: list[AnchorGroup]) -> list[AnchorLabel]:
        """Add `item` to each of `groups` that has capacity, and return the labels added, if any."""
        capacity = next(
            (capacity for total, capacity in _GROUP_CAPACITIES if len(self.items) < total * self._scale), 0
        )
        added = [
            AnchorLabel(len(self.items), group) for group in groups if self._group_sizes[group] < capacity
        ]
        if added:
            self.anchor_labels += added
            self._group_sizes.update(anchor_label.group for anchor_label in added)
            self.items.append(item)
        return added

    def restore(self, items: list[Item], anchor_labels: list[AnchorLabel]) -> None:
        self.items, self.anchor_labels = items, anchor_labels
        self._group_sizes = Counter(anchor_label.group for anchor_label in anchor_labels)

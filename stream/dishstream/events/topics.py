"""Topics, the roles that consume them, and the record types that every log backend shares."""

from collections.abc import Mapping, Sequence
from enum import StrEnum
from typing import NamedTuple, Protocol


class Topic(StrEnum):
    DISHES = "dishes"
    CORRECTIONS = "corrections"
    IMAGES = "images"
    PREDICTIONS = "predictions"
    INGREDIENTS = "ingredients"
    REVIEW = "review"
    DEAD_LETTERS = "dead-letters"
    EXAMPLES = "examples"


class Role(StrEnum):
    TEXT = "text"
    VISION = "vision"
    LEARNER = "learner"
    CATALOG = "catalog"
    API = "api"


# In priority order: a pending record of an earlier topic is delivered first.
INPUT_TOPICS: Mapping[Role, tuple[Topic, ...]] = {
    Role.TEXT: (Topic.CORRECTIONS, Topic.DISHES),
    Role.VISION: (Topic.IMAGES,),
    Role.LEARNER: (Topic.EXAMPLES,),
    Role.CATALOG: (Topic.CORRECTIONS, Topic.DISHES, Topic.INGREDIENTS, Topic.PREDICTIONS),
    Role.API: (Topic.REVIEW,),
}

Headers = Sequence[tuple[str, bytes]]
# Key, value (None for a tombstone) and headers. A plain tuple, because one is allocated per event.
Message = tuple[bytes | None, bytes | None, Headers]
Partition = tuple[Topic, int]
# For each partition of one topic, the offset of the next record.
Offsets = dict[int, int]


class Record(Protocol):
    @property
    def offset(self) -> int: ...
    @property
    def timestamp(self) -> int:
        """Milliseconds since the Unix epoch."""

    @property
    def key(self) -> bytes | None: ...
    @property
    def value(self) -> bytes | None: ...
    @property
    def headers(self) -> Headers: ...


class Batch(NamedTuple):
    """Consecutive records of one partition; never empty."""

    topic: Topic
    partition: int
    records: Sequence[Record]

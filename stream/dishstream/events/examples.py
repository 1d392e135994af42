"""Records of the `examples` topic. The learner's state is a function of this log."""

from dataclasses import field
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field
from pydantic.dataclasses import dataclass
from pydantic_core import to_json

from dishstream.events.inputs import Dish
from dishstream.events.labels import LabelValue
from dishstream.events.serialization.json import Parser

CONTROL_KEY = b"\x00control"
_OPTIONAL_DISH_FIELDS = (
    "allergens",
    "may_contain",
    "section",
    "options",
    "updated_at",
    "unread",
    "provisional_marks",
)
_CONFIG = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")


@dataclass(slots=True, kw_only=True, config=_CONFIG)
class _Example:
    # Topic and partition of the input record, such as `dishes/3`.
    origin: str
    offset: int
    # Publication time of the input record, in milliseconds since the Unix epoch.
    received: int

    def to_json(self) -> bytes:
        return to_json(self)


@dataclass(slots=True, kw_only=True, config=_CONFIG)
class DishExample(_Example):
    kind: Literal["dish"] = "dish"
    dish: Dish
    corrected: bool = False

    @property
    def source(self) -> str:
        return self.dish.source

    def to_json(self) -> bytes:
        """Empty optional fields of the dish are omitted, because the log is retained indefinitely."""
        omitted = {name for name in _OPTIONAL_DISH_FIELDS if not getattr(self.dish, name)}
        return to_json(self, exclude={"dish": omitted})


@dataclass(slots=True, kw_only=True, config=_CONFIG)
class PhotoExample(_Example):
    """A labelled photo or, if `image` is empty, an ingredient added by name only."""

    kind: Literal["photo"] = "photo"
    id: str
    source: str
    image: str
    ingredients: list[str]
    backbone: str
    embedding: bytes
    # Serialised zero-shot scores, computed from the text tower without the learned head.
    prior: bytes = b""
    # Top-scoring ingredient according to the version that was serving.
    predicted: str = ""
    # Text embeddings of the ingredient names that are not built in.
    texts: dict[str, bytes] = field(default_factory=dict)
    # The text of the photo's dish, if it has one, with the lexicon's findings applied.
    dish_text: str = ""


class Exclusion(BaseModel):
    """A source, a time range, or both. `since` (inclusive) and `until` (exclusive) are Unix milliseconds."""

    model_config = ConfigDict(frozen=True)

    source: str | None = None
    since: int | None = None
    until: int | None = None

    def matches(self, source: str, received: int) -> bool:
        return (
            self.source in (None, source)
            and (self.since is None or received >= self.since)
            and (self.until is None or received < self.until)
        )


class Flush(BaseModel):
    """Requests an immediate snapshot and gate evaluation."""

    kind: Literal["flush"] = "flush"


class Rebuild(BaseModel):
    """Requests retraining from the start of the log. `exclusions` replaces the previous list."""

    kind: Literal["rebuild"] = "rebuild"
    exclusions: list[Exclusion] = []


class Hold(BaseModel):
    """Pins the serving version. `positions` lets the learner rebuild its parts if the registry is lost."""

    kind: Literal["hold"] = "hold"
    version: int | None = Field(default=None, description="None for an import: this record sets its number.")
    positions: dict[str, int] = {}
    only: list[str] = Field(default=[], description="The parts to hold. Empty means all parts.")


class Release(BaseModel):
    """Ends a hold. `accept` accepts the pending quarantines, and makes the resulting model the champion."""

    kind: Literal["release"] = "release"
    accept: bool = False


class GateRejection(BaseModel):
    """Written by the learner when the gate rejects. `positions` are the log offsets of the serving parts."""

    kind: Literal["refusal"] = "refusal"
    positions: list[int]


class TermReview(BaseModel):
    """A reviewer's definition of a term, by lexicon tags. It replaces the term's earlier review."""

    kind: Literal["term"] = "term"
    term: str
    contains: list[str] = []
    may_contain: list[str] = []
    withdrawn: bool = False
    at: int = Field(default=0, description="When it was made, in Unix milliseconds.")


ScreeningTest = Literal["named_meat", "contradiction", "disagreement", "photo"]
QuarantineStatus = Literal["pending", "accepted", "discarded"]


class Span(BaseModel):
    """One source's examples from offset `start` (inclusive) to `end` (exclusive), or with no end yet."""

    model_config = ConfigDict(frozen=True)

    source: str
    start: int
    end: int | None = None

    def contains(self, offset: int) -> bool:
        return self.start <= offset and (self.end is None or offset < self.end)


class QuarantineSample(BaseModel):
    """An example whose label is `given`, where the lexicon or the model `expected` something else."""

    id: str
    name: str
    source: str
    label: str
    given: LabelValue
    expected: LabelValue


class Quarantine(BaseModel):
    """Written by the learner to withhold `spans` from training. It replaces an earlier record with its id."""

    kind: Literal["quarantine"] = "quarantine"
    id: int
    created: float = Field(description="Unix time in seconds.")
    test: ScreeningTest = Field(description="The test that the examples failed.")
    label: str
    spans: list[Span]
    reason: str
    samples: list[QuarantineSample] = []

    @property
    def example_kind(self) -> str:
        return "photo" if self.test == "photo" else "dish"


class QuarantineDecision(BaseModel):
    """An operator's decision. The examples of an accepted quarantine are learned, whatever they cost."""

    kind: Literal["quarantine_decision"] = "quarantine_decision"
    id: int
    status: Literal["accepted", "discarded"]


class AuditAnswer(BaseModel):
    """Written by the learner when a reviewer has answered a dish whose claims were sampled at random."""

    kind: Literal["audit"] = "audit"
    id: str
    source: str
    claims: dict[str, tuple[float, bool]] = Field(description="By label: `p`, and whether it was correct.")


ControlRecord = (
    Flush
    | Rebuild
    | Hold
    | Release
    | GateRejection
    | TermReview
    | Quarantine
    | QuarantineDecision
    | AuditAnswer
)
LabelledExample = DishExample | PhotoExample
Example = LabelledExample | ControlRecord
EXAMPLE_PARSER: Parser[Example] = Parser(Annotated[Example, Field(discriminator="kind")], max_bytes=64 << 20)

"""The base class of the part trainers. Each owns a learner, an anchor set and a gate."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from itertools import batched
from typing import Any, Protocol

from dishstream.events.examples import EXAMPLE_PARSER, DishExample, PhotoExample
from dishstream.registry.versions import Verdict
from dishstream.snapshot import State
from dishstream.training.anchors import AnchorGroup, AnchorLabel, AnchorSet
from dishstream.training.gate import AnchorResult, ClassKey, Gate
from dishstream.training.regressions import NO_SUSPECTS, GatePolicy, Suspects

# One prequential (predict-then-learn) result: label, source, and whether the prediction was correct.
type PrequentialOutcome = tuple[str, str, bool]


class _Learner(Protocol):
    def create_snapshot(self) -> State: ...
    def get_state(self) -> State: ...


class PartTrainer[ExampleT: (DishExample, PhotoExample)](ABC):
    learner: _Learner
    _precision: float = 1

    def __init__(self, anchor_scale: float) -> None:
        self.gate = Gate()
        self.anchors: AnchorSet[ExampleT] = AnchorSet(anchor_scale)
        self.class_counts: Counter[ClassKey] = Counter()
        self.example_count = 0
        # The labels of the accepted quarantines' examples, since a snapshot last passed.
        self.accepted_labels: set[str] = set()

    @abstractmethod
    def learn(self, examples: Sequence[ExampleT]) -> list[PrequentialOutcome]:
        """Train on `examples` in order, and return the prequential results."""

    @abstractmethod
    def _score_anchors(self, snapshot: State) -> list[AnchorResult]:
        """Return the result of `snapshot` on each anchor label, in the order in which they were added.

        The results of any further views of the gate follow, in the same order.
        """

    def evaluate_snapshot(self, force: bool, suspects: Suspects = NO_SUSPECTS) -> tuple[State, Verdict]:
        """Return a new snapshot and the gate's verdict on it. A forced snapshot always passes."""
        snapshot = self.learner.create_snapshot()
        anchor_count = max(1, len(self.anchors.anchor_labels))
        results, *other_views = list(batched(self._score_anchors(snapshot), anchor_count, strict=True)) or [
            ()
        ]
        policy = GatePolicy(suspects, self.accepted_labels, self._precision)
        verdict = self.gate.evaluate_candidate(results, self.class_counts, force, other_views, policy)
        if verdict.passed:
            self.accepted_labels = set()
        return snapshot, verdict

    def get_state(self) -> State:
        return State.from_children(
            {"learner": self.learner.get_state(), "gate": self.gate.get_state()},
            anchors=[example.to_json().decode() for example in self.anchors.items],
            questions=[anchor_label.to_row() for anchor_label in self.anchors.anchor_labels],
            classes=[(label, value, count) for (label, value), count in self.class_counts.items()],
            learned=self.example_count,
            accepted=sorted(self.accepted_labels),
        )

    def _restore_base_state(self, state: State) -> None:
        items: Any = EXAMPLE_PARSER.parse_all([document.encode() for document in state.meta["anchors"]])
        anchor_labels = [
            AnchorLabel(item_index, AnchorGroup(*group), correct_before_training)
            for item_index, correct_before_training, *group in state.meta["questions"]
        ]
        self.anchors.restore(items, anchor_labels)
        self.gate.restore(state.get_child("gate"))
        self.class_counts = Counter({(label, value): count for label, value, count in state.meta["classes"]})
        self.example_count = state.meta["learned"]
        self.accepted_labels = set(state.meta.get("accepted", ()))

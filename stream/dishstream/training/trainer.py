"""Trains every model part from `examples`. It reads no clock, so its state is a function of that log."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from dishstream.errors import RecordRejectedError
from dishstream.events.columns import DishColumns
from dishstream.events.examples import Exclusion, LabelledExample
from dishstream.registry.versions import TEXT_PART, get_photo_part_name
from dishstream.settings import Settings
from dishstream.snapshot import State
from dishstream.training.deduplication import Deduplicator
from dishstream.training.parts.base import PartTrainer, PrequentialOutcome
from dishstream.training.parts.photos import PhotoPartTrainer
from dishstream.training.parts.text import TextTrainer
from dishstream.training.quarantine import QuarantineEntry, QuarantineLedger
from dishstream.training.quota import Quota


class TrainingResult(NamedTuple):
    """The result of one batch. Each mapping is keyed by part, or by index in the batch."""

    learned_counts: Counter[str]
    skipped_counts: Counter[str]
    rejections: dict[int, RecordRejectedError]
    outcomes: dict[str, list[PrequentialOutcome]]
    learned_indices: list[int]
    # Those that are accepted are also in `learned_indices`.
    quarantines: dict[int, QuarantineEntry]
    # The learned dishes, in order.
    dish_chunks: list[DishColumns]


class Trainer:
    """Filters examples by deduplication, `exclusions`, `quarantines` and the quota, and trains the parts."""

    def __init__(
        self,
        settings: Settings,
        exclusions: Sequence[Exclusion] = (),
        quarantines: QuarantineLedger | None = None,
    ) -> None:
        self.exclusions = list(exclusions)
        self.quarantines = quarantines or QuarantineLedger()
        # By quarantine id and source.
        self.quarantined_counts: Counter[tuple[int, str]] = Counter()
        self.parts: dict[str, PartTrainer[Any]] = {}
        self.counts_by_source: Counter[str] = Counter()
        self._settings = settings
        self._deduplicator = Deduplicator()
        self._quota = Quota()

    def learn(self, examples: Sequence[LabelledExample], offsets: Sequence[int] = ()) -> TrainingResult:
        """`offsets` are those of `examples` in the log. They are required if there is a quarantine."""
        result = TrainingResult(Counter(), Counter(), {}, {}, [], {}, [])
        accepted_labels: dict[str, set[str]] = defaultdict(set)
        examples_by_part: dict[str, list[LabelledExample]] = defaultdict(list)
        for index, example in enumerate(examples):
            part_name = get_photo_part_name(example.backbone) if example.kind == "photo" else TEXT_PART
            if self._is_skipped(example):
                result.skipped_counts[part_name] += 1
                continue
            entry = self.quarantines.find_entry(example, offsets[index]) if self.quarantines.entries else None
            if entry:
                result.quarantines[index] = entry
                self.quarantined_counts[entry.record.id, example.source] += 1
            try:
                if (entry is None or entry.status == "accepted") and self._accept_example(example):
                    examples_by_part[part_name].append(example)
                    result.learned_indices.append(index)
                    if entry:
                        labels = example.dish.labels if example.kind == "dish" else [entry.record.label]
                        accepted_labels[part_name].update(labels)
                else:
                    result.skipped_counts[part_name] += 1
            except RecordRejectedError as error:
                result.rejections[index] = error.strip_traceback()
        for part_name, accepted in examples_by_part.items():
            if part_name not in self.parts:
                self.parts[part_name] = self._create_part_trainer(part_name)
            part = self.parts[part_name]
            part.accepted_labels |= accepted_labels[part_name]
            result.outcomes[part_name] = part.learn(accepted)
            if isinstance(part, TextTrainer):
                result.dish_chunks.extend(part.last_chunks)
            part.gate.record_outcomes(result.outcomes[part_name])
            result.learned_counts[part_name] = len(accepted)
            self.counts_by_source.update(example.source for example in accepted)
        return result

    def _is_skipped(self, example: LabelledExample) -> bool:
        return self._deduplicator.is_redelivered(example) or (
            bool(self.exclusions)
            and any(exclusion.matches(example.source, example.received) for exclusion in self.exclusions)
        )

    def _accept_example(self, example: LabelledExample) -> bool:
        """Return whether to train on `example`, after removing the labels that a correction overrides."""
        self._quota.admit_example(example)
        if self._deduplicator.is_unchanged(example):
            return False
        if example.kind == "photo":
            return True
        if example.corrected:
            self._deduplicator.record_correction(example.dish)
        else:
            self._deduplicator.drop_corrected_labels(example.dish)
        return bool(example.dish.labels)

    def _create_part_trainer(self, part_name: str, state: State | None = None) -> PartTrainer[Any]:
        if part_name == TEXT_PART:
            return TextTrainer(self._settings, state)
        return PhotoPartTrainer(part_name.removeprefix(get_photo_part_name("")), state)

    def get_state(self) -> State:
        children = {"seen": self._deduplicator.get_state(), "quota": self._quota.get_state()}
        return State.from_children(
            children | {name: part.get_state() for name, part in self.parts.items()},
            parts=list(self.parts),
            learned=dict(self.counts_by_source),
            exclusions=[exclusion.model_dump() for exclusion in self.exclusions],
            quarantines=[entry.model_dump() for entry in self.quarantines.entries.values()],
            quarantined=[(*key, count) for key, count in self.quarantined_counts.items()],
        )

    @classmethod
    def restore(cls, state: State, settings: Settings) -> Trainer:
        exclusions = [Exclusion(**fields) for fields in state.meta["exclusions"]]
        entries = [QuarantineEntry(**fields) for fields in state.meta.get("quarantines", ())]
        trainer = cls(settings, exclusions, QuarantineLedger(entries))
        for quarantine_id, source, count in state.meta.get("quarantined", ()):
            trainer.quarantined_counts[quarantine_id, source] = count
        trainer.counts_by_source = Counter(state.meta["learned"])
        trainer.parts = {
            name: trainer._create_part_trainer(name, state.get_child(name)) for name in state.meta["parts"]
        }
        trainer._deduplicator.restore(state.get_child("seen"))
        trainer._quota.restore(state.get_child("quota"))
        return trainer

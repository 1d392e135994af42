"""The trainer of the text part."""

from collections.abc import Mapping, Sequence
from itertools import accumulate, chain

from dishstream.events.columns import DishColumns
from dishstream.events.examples import DishExample
from dishstream.events.labels import ALLERGENS, RULE_LABELS, LabelValue
from dishstream.settings import Settings
from dishstream.snapshot import State
from dishstream.text.claims import HEAD_BY_LABEL
from dishstream.text.inference.model import TextModel
from dishstream.text.training.learner import TextLearner
from dishstream.training.anchors import ANCHOR_SAMPLING_PERIOD, AnchorGroup, AnchorLabel
from dishstream.training.deduplication import hash_values
from dishstream.training.gate import AnchorResult
from dishstream.training.parts.base import PartTrainer, PrequentialOutcome
from dishstream.training.parts.migration import migrate_text_checkpoint
from dishstream.training.views import UNSEEN_SOURCE, DishView


class TextTrainer(PartTrainer[DishExample]):
    learner: TextLearner

    def __init__(self, settings: Settings, state: State | None = None) -> None:
        super().__init__(anchor_scale=1)
        self._settings, self._precision = settings, settings.precision
        self._anchor_view = DishView()
        # The dishes of the last `learn` call, so that screening need not analyse their texts again.
        self.last_chunks: list[DishColumns] = []
        if state:
            migrate_text_checkpoint(state)
        self.learner = (
            TextLearner.restore(state.get_child("learner"), settings) if state else TextLearner(settings)
        )
        if state:
            self._restore_base_state(state)

    def learn(self, examples: Sequence[DishExample]) -> list[PrequentialOutcome]:
        dishes = [example.dish for example in examples]
        self.class_counts.update(chain.from_iterable([dish.labels.items() for dish in dishes]))
        self.example_count += len(dishes)
        added_labels = list(map(self._sample_anchor, examples))
        self.last_chunks = self.learner.learn(
            dishes, [example.corrected for example in examples], list(map(bool, added_labels))
        )
        # There is one outcome for each label of each dish, in order.
        outcomes, end_indices = self.learner.pop_outcomes(), accumulate([len(dish.labels) for dish in dishes])
        for dish, anchor_labels, end in zip(dishes, added_labels, end_indices, strict=True):
            for anchor_label in anchor_labels:
                correct_outcome = anchor_label.group.label, dish.source, True
                dish_outcomes = outcomes[end - len(dish.labels) : end]
                anchor_label.correct_before_training = correct_outcome in dish_outcomes
        return outcomes

    def _sample_anchor(self, example: DishExample) -> list[AnchorLabel]:
        dish = example.dish
        if example.corrected or hash_values(dish.id) % ANCHOR_SAMPLING_PERIOD:
            return []
        groups = [AnchorGroup(label, dish.source, value) for label, value in dish.labels.items()]
        return self.anchors.add_if_capacity(example, groups)

    def _score_anchors(self, snapshot: State) -> list[AnchorResult]:
        if not self.anchors.items:
            return []
        dishes = self._anchor_view
        dishes.extend([example.dish for example in self.anchors.items[len(dishes) :]])
        model = TextModel.load(snapshot, self._settings)
        labels = {anchor_label.group.label for anchor_label in self.anchors.anchor_labels}
        # The claims of a rule-only label depend on no weights, so its learned warnings are scored instead.
        taught_classes = {label: model.classes[label] for label in labels.intersection(RULE_LABELS)}
        results = []
        for source in (None, "", UNSEEN_SOURCE):
            dishes.source = source
            predictions = model.predict(dishes, ["type", *labels.difference(RULE_LABELS)])
            is_claimed = (predictions.is_confident & (predictions.best == 1)).T.tolist()
            values = {label: predictions.get_best_values(label) for label, _ in predictions.columns}
            claims = {
                label: is_claimed[index] for index, label in enumerate(values) if label in HEAD_BY_LABEL
            }
            taught_values = model.predict_best_values(dishes, taught_classes) if taught_classes else {}
            results += self._grade_predictions({**values, **taught_values}, claims)
        return results

    def _grade_predictions(
        self, values: Mapping[str, Sequence[LabelValue | None]], claims: Mapping[str, Sequence[bool]]
    ) -> list[AnchorResult]:
        """Both arguments have one entry per anchor for each label."""
        results = []
        for anchor_label in self.anchors.anchor_labels:
            group, row = anchor_label.group, anchor_label.item_index
            value, dish = values[group.label][row], self.anchors.items[row].dish
            results.append(
                AnchorResult(
                    group,
                    value,
                    value == group.value,
                    anchor_label.correct_before_training,
                    group.label in claims and claims[group.label][row],
                    dish.item_name,
                    group.label in ALLERGENS and not dish.ingredients_complete,
                )
            )
        return results

"""Trains the photo head of one backbone."""

from collections.abc import Sequence

from dishstream.events.examples import PhotoExample
from dishstream.snapshot import State
from dishstream.training.anchors import ANCHOR_SAMPLING_PERIOD, AnchorGroup, AnchorLabel
from dishstream.training.deduplication import hash_values
from dishstream.training.gate import AnchorResult
from dishstream.training.parts.base import PartTrainer, PrequentialOutcome
from dishstream.vision.head.learner import PhotoLearner
from dishstream.vision.head.model import predict_top_ingredients


class PhotoPartTrainer(PartTrainer[PhotoExample]):
    learner: PhotoLearner

    def __init__(self, backbone: str, state: State | None = None) -> None:
        super().__init__(anchor_scale=0.25)
        self.learner = PhotoLearner.restore(state.get_child("learner")) if state else PhotoLearner(backbone)
        if state:
            self._restore_base_state(state)

    def learn(self, examples: Sequence[PhotoExample]) -> list[PrequentialOutcome]:
        self.class_counts.update(
            ("ingredients", name) for example in examples for name in example.ingredients
        )
        self.example_count += len(examples)
        self.learner.learn(examples, [bool(self._offer_anchor(example)) for example in examples])
        return self.learner.pop_outcomes()

    def _offer_anchor(self, example: PhotoExample) -> list[AnchorLabel]:
        """Offer `example` as an anchor if its id is sampled, and return the entries that were accepted."""
        quotient, remainder = divmod(hash_values(example.id), ANCHOR_SAMPLING_PERIOD)
        if remainder or not (example.image and example.ingredients):
            return []
        # A photo has several classes, and is an anchor for one of them.
        name = example.ingredients[quotient % len(example.ingredients)]
        return self.anchors.add_if_capacity(example, [AnchorGroup("ingredients", example.source, name)])

    def _score_anchors(self, snapshot: State) -> list[AnchorResult]:
        """A prediction is correct if its top ingredient, scored leave-one-out, is among the labels."""
        photos = self.anchors.items
        if not photos:
            return []
        top_ingredients = predict_top_ingredients(
            snapshot, photos, [str(name) for _, name in self.class_counts]
        )
        return [
            AnchorResult(
                question.group,
                top_ingredients[question.item_index],
                top_ingredients[question.item_index] in photos[question.item_index].ingredients,
                correct_before_training=True,
            )
            for question in self.anchors.anchor_labels
        ]

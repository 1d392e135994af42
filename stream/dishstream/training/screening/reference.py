"""Compares the labels of examples with an earlier model, which has not learned them."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

from dishstream.events.columns import DishColumns
from dishstream.events.examples import DishExample, PhotoExample, QuarantineSample, ScreeningTest
from dishstream.events.labels import VEG, Labels, LabelValue
from dishstream.text.inference.model import TextModel
from dishstream.training.gate import ClassKey
from dishstream.training.views import UNSEEN_SOURCE, DishView

_MIN_PROBABILITY = 0.9
# A class is established if the reference model learned this many examples of it, and this fraction of the
# count of its label's largest class.
_MIN_CLASS_SIZE, _MIN_CLASS_FRACTION = 30, 0.1
_MEAT_FREE_VALUES: dict[str, LabelValue] = {"type": VEG, "vegetarian": True, "vegan": True}
_MAX_SAMPLE_CHARS = 200


class Observation(NamedTuple):
    test: ScreeningTest
    label: str
    # None if the label agrees.
    contradiction: QuarantineSample | None


_NO_NAMED_MEAT = Observation("named_meat", "type", None)


class _Column(NamedTuple):
    """A predicted label, and the observations of an example that agrees with its prediction."""

    position: int
    classes: tuple[LabelValue, ...]
    disagreement: Observation
    contradiction: Observation


class ReferenceModel:
    """Predicts as for an unseen source, so that a feed's own weights cannot justify its labels."""

    def __init__(self, model: TextModel, class_counts: Mapping[ClassKey, int]) -> None:
        self._model = model
        largest_counts: dict[str, int] = {}
        for (label, _), count in class_counts.items():
            largest_counts[label] = max(count, largest_counts.get(label, 0))
        self._established_classes = {
            key
            for key, count in class_counts.items()
            if count >= max(_MIN_CLASS_SIZE, _MIN_CLASS_FRACTION * largest_counts[key[0]])
        }

    def observe_dishes(
        self, examples: Sequence[DishExample], chunks: Sequence[DishColumns] = ()
    ) -> Iterator[list[Observation]]:
        """Yield the observations of each example. A label that the model is unsure of has none.

        `chunks` has the dishes of `examples`, if their texts have been analysed already.
        """
        remaining = iter(examples)
        for chunk in filter(None, chunks or [DishColumns([example.dish for example in examples])]):
            yield from self._observe_chunk(list(islice(remaining, len(chunk))), chunk)

    def _observe_chunk(
        self, examples: Sequence[DishExample], chunk: DishColumns
    ) -> Iterator[list[Observation]]:
        claims = [_find_meat_free_claim(example.dish.labels) for example in examples]
        view = DishView.from_columns(chunk, UNSEEN_SOURCE)
        # A record's claim changes no prediction. It only sets `has_conflict` if the rules block it.
        view.labels = {row: {"vegetarian": True} for row, claim in enumerate(claims) if claim}
        labels = {label for example in examples for label in example.dish.labels}
        predictions = self._model.predict(view, ["type", *labels])
        columns = {
            label: _Column(
                index,
                classes,
                Observation("disagreement", label, None),
                Observation("contradiction", label, None),
            )
            for index, (label, classes) in enumerate(predictions.columns)
            if len(classes) > 1
        }
        rows = zip(
            examples,
            claims,
            predictions.has_conflict.tolist(),
            predictions.best.tolist(),
            (predictions.p >= _MIN_PROBABILITY).tolist(),
            strict=True,
        )
        for example, claim, has_conflict, best, is_probable in rows:
            observations = []
            if claim and has_conflict:
                observations.append(
                    Observation("named_meat", "type", _create_sample(example, *claim, "meat"))
                )
            elif not _MEAT_FREE_VALUES.keys().isdisjoint(example.dish.labels):
                observations.append(_NO_NAMED_MEAT)
            for item in example.dish.labels.items():
                label, value = item
                if label not in columns:
                    continue
                index, classes, disagreement, contradiction = columns[label]
                if not is_probable[index]:
                    continue
                if (expected := classes[best[index]]) != value:
                    sample = _create_sample(example, label, value, expected)
                    disagreement = disagreement._replace(contradiction=sample)
                    contradiction = contradiction._replace(contradiction=sample)
                observations.append(disagreement)
                # The model necessarily contradicts the first examples of a new class.
                if item in self._established_classes:
                    observations.append(contradiction)
            yield observations


def _find_meat_free_claim(labels: Labels) -> tuple[str, LabelValue] | None:
    for label, value in _MEAT_FREE_VALUES.items():
        if labels.get(label) == value:
            return label, value
    return None


def observe_photo(example: PhotoExample) -> list[Observation]:
    """Compare the labels with the top ingredient of the version that was serving."""
    if not (example.predicted and example.ingredients):
        return []
    if example.predicted in example.ingredients:
        return [Observation("photo", "ingredients", None)]
    sample = QuarantineSample(
        id=example.id,
        name=example.image[:_MAX_SAMPLE_CHARS],
        source=example.source,
        label="ingredients",
        given=", ".join(example.ingredients)[:_MAX_SAMPLE_CHARS],
        expected=example.predicted,
    )
    return [Observation("photo", "ingredients", sample)]


def _create_sample(
    example: DishExample, label: str, given: LabelValue, expected: LabelValue
) -> QuarantineSample:
    dish = example.dish
    name = dish.item_name[:_MAX_SAMPLE_CHARS]
    return QuarantineSample(
        id=dish.id, name=name, source=dish.source, label=label, given=given, expected=expected
    )

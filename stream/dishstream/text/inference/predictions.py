"""A model's predictions for a batch of dishes."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from dishstream.events.columns import DishColumns
from dishstream.events.labels import LabelValue
from dishstream.text.inference.render import (
    LabelColumns,
    PredictionTable,
    append_options,
    render_option,
    render_predictions,
)
from dishstream.text.inference.withheld import WITHHELD_REASONS
from dishstream.text.tokenization.tokens import Tokens

Flags = NDArray[np.bool_]
Fractions = NDArray[np.float32]
NO_PREDICTION = -1


@dataclass(frozen=True, slots=True)
class PredictionBatch:
    dishes: DishColumns
    tokens: Tokens
    columns: LabelColumns
    """Each predicted label, with its classes."""

    # Shape (dishes, columns).
    best: NDArray[np.int16]
    """An index into the column's classes, or NO_PREDICTION for a label only in other rows' corrections."""
    p: Fractions
    is_confident: Flags
    """`best` is also the `value`."""
    is_corrected: Flags
    withheld_reasons: NDArray[np.uint8]
    """An index into WITHHELD_REASONS. It is nonzero where `value` is null."""
    withheld_spans: NDArray[np.int32]
    """The token spans of `withheld.terms`, of shape (dishes, columns, terms, 2)."""
    compute_explanations: Callable[[], NDArray[np.int32]]
    """Computes the token spans of `because`. It is deferred because only the JSON output needs them."""
    predict_options: Callable[[], Iterator[tuple[list[int], PredictionBatch]]]
    """Yields batches of option predictions, each with the rows of its options' dishes. Deferred likewise."""

    # Shape (dishes,). These are computed for `type` even if that label was not requested.
    is_veg: Flags
    confidence: Fractions
    is_answered: Flags
    is_meat_free: Flags
    """Labelled or predicted vegetarian."""
    has_conflict: Flags
    """The record's own labels contradict its name or ingredients."""
    is_novel: Flags
    is_uncertain: Flags
    review_priority: Fractions
    """The expected usefulness of a review, from 0 to 1."""
    oov_rate: Fractions
    """The fraction of the dish's words that the model has not learned."""

    def __len__(self) -> int:
        return len(self.dishes)

    def get_best_values(self, label: str) -> list[LabelValue | None]:
        """Return each dish's `best` value for `label`, which must be one of `columns`."""
        column = [name for name, _ in self.columns].index(label)
        classes = (*self.columns[column][1], None)
        return [classes[index] for index in self.best[:, column].tolist()]

    def count_withheld(self) -> Counter[tuple[str, str, str]]:
        """Count the null answers by (label, source, reason). Options are excluded."""
        source_names, source_indices = self.dishes.sources
        counts = Counter[tuple[str, str, str]]()
        for (label, _), reasons in zip(self.columns, self.withheld_reasons.T, strict=True):
            totals = np.bincount(source_indices * len(WITHHELD_REASONS) + reasons)
            for key in np.flatnonzero(totals).tolist():
                source, reason = divmod(key, len(WITHHELD_REASONS))
                if reason:
                    counts[label, source_names[source], WITHHELD_REASONS[reason]] = int(totals[key])
        return counts

    def to_json(self, version: int) -> list[bytes]:
        """Return one serialized `Prediction` per dish."""
        if not self.dishes:
            return []
        table = PredictionTable(self.best, self.p, self.withheld_reasons, self.is_corrected)
        documents = render_predictions(
            self.dishes,
            version,
            self.is_novel,
            self.columns,
            table,
            self.tokens,
            self.compute_explanations(),
            self.withheld_spans,
        )
        options_by_row = defaultdict(list)
        for rows, options in self.predict_options():
            for row, name, document in zip(rows, options.dishes.ids, options.to_json(version), strict=True):
                options_by_row[row].append(render_option(name, document))
        for row, rendered_options in options_by_row.items():
            documents[row] = append_options(documents[row], rendered_options)
        return documents

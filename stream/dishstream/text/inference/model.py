"""The text model for serving. It imports neither PyTorch nor River."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Self

import numpy as np
from numpy.typing import NDArray

from dishstream.errors import RecordRejectedError
from dishstream.events.columns import DishColumns, Dishes, to_columns
from dishstream.events.labels import (
    BUILT_IN_LABELS,
    RULE_LABELS,
    Labels,
    LabelValue,
    normalise_label_name,
    rename_reserved_labels,
)
from dishstream.settings import Settings
from dishstream.snapshot import State
from dishstream.text.claims import (
    DIET_COUNT,
    HEAD_BY_LABEL,
    INDEX_BY_LABEL,
    TYPE,
    VALUES_BY_LABEL,
    VEGAN,
    VEGETARIAN,
    Signs,
    encode_built_in_labels,
)
from dishstream.text.features.featurizer import featurize_dishes, get_shared_lexicon
from dishstream.text.features.hashing import HASH_COUNT
from dishstream.text.features.oov import compute_oov_rates, find_known_words
from dishstream.text.features.shared import extract_shared_features
from dishstream.text.inference.confidence import Calibrator, OutcomeHistograms
from dishstream.text.inference.decisions import (
    Constraints,
    Decisions,
    Flags,
    append_rule_decisions,
    compute_withheld_reasons,
    resolve_decisions,
)
from dishstream.text.inference.explanations import MAX_TERMS, Explainer, OpenColumn
from dishstream.text.inference.migration import migrate_snapshot
from dishstream.text.inference.network import create_network, run_network
from dishstream.text.inference.options import expand_options
from dishstream.text.inference.predictions import NO_PREDICTION, PredictionBatch
from dishstream.text.inference.render import LabelColumns, PredictionTable
from dishstream.text.inference.rule_explanations import fill_rule_spans
from dishstream.text.inference.scoring import Blend, ScoredBatch, SharedScores, combine_scores
from dishstream.text.inference.shared_model import SharedModel, compute_shared_scores
from dishstream.text.inference.sources import SourceStatistics
from dishstream.text.inference.withheld import LOW_CONFIDENCE
from dishstream.text.lexicon.reader import Lexicon
from dishstream.text.lexicon.reasons import find_withheld_spans
from dishstream.text.sparse import decode_sparse_into
from dishstream.text.weights import (
    HEAD_COUNT,
    WEIGHT_COUNT,
    BestClasses,
    Floats,
    score_classes,
    score_heads,
)

_NOVELTY_THRESHOLD = 0.5
# The weight of novelty in a dish's review priority. The rest is uncertainty.
_NOVELTY_WEIGHT = 0.1


class TextModel:
    """Immutable once loaded, so any number of threads may predict with it."""

    def __init__(self, state: State | None, settings: Settings, blend: Blend) -> None:
        self._lexicon = get_shared_lexicon(settings)
        self._blend = blend
        self._weights = np.zeros(WEIGHT_COUNT, np.float32)
        self._network = create_network()
        self._vocabulary_bitmap = np.zeros(HASH_COUNT // 8, np.uint8)
        self._sources = SourceStatistics()
        self.classes: dict[str, list[LabelValue]] = {}
        histograms, shared_model = OutcomeHistograms(), SharedModel.create_empty()
        if state is not None:
            state = migrate_snapshot(state)
            for key, array in {"weights": self._weights, **self._network.get_stored_arrays()}.items():
                decode_sparse_into(array, state.get_child(key))
            self._vocabulary_bitmap = state.arrays["known"].copy()
            self._sources.restore(state.get_child("sources"))
            shared_model = SharedModel.load(state.get_child("shared"))
            new_names = rename_reserved_labels(dict(state.meta["classes"]))
            self.classes = {new_names.get(label, label): values for label, values in state.meta["classes"]}
            histograms.restore(state.get_child("results"))
        open_labels = [label for label in self.classes if label not in HEAD_BY_LABEL]
        self._open_label_indices = {label: index for index, label in enumerate(open_labels)}
        self._calibrator = Calibrator(
            histograms, shared_model, self._sources, len(open_labels), settings.precision
        )
        self._shared_weights, self._shared_scales = (
            shared_model.weights,
            self._sources.compute_shared_scales(),
        )
        self._explainer = Explainer(self._shared_weights, self._weights, self._network, blend)

    @classmethod
    def load(cls, state: State | None, settings: Settings) -> Self:
        """Load a snapshot of a `TextLearner`. If `state` is None, the model uses only the lexicon."""
        return cls(state, settings, Blend())

    def predict(
        self,
        dishes: Dishes,
        only: Sequence[str] = (),
        corrections: Mapping[int, Labels] | None = None,
        lexicon: Lexicon | None = None,
    ) -> PredictionBatch:
        """Predict the labels in `only`, or all labels if it is empty.

        `corrections` maps a row to a reviewer's labels, which override the model. A dish's own labels can
        warn but never claim. `lexicon` replaces the shared lexicon, to apply reviewed terms.
        """
        return self._predict_columns(to_columns(dishes), only, corrections or {}, lexicon or self._lexicon)

    def _predict_columns(
        self,
        dishes: DishColumns,
        only: Sequence[str],
        corrections: Mapping[int, Labels],
        lexicon: Lexicon,
        is_vetoed: Flags | None = None,
    ) -> PredictionBatch:
        labels = self._select_labels(only, corrections)
        indices = np.array([INDEX_BY_LABEL[label] for label in labels if label in INDEX_BY_LABEL], np.int64)
        record_signs = encode_built_in_labels(dishes.labels, len(dishes))
        correction_signs = encode_built_in_labels(corrections, len(dishes)) if corrections else None
        constraints = Constraints(record_signs, correction_signs, is_vetoed)
        head_count = HEAD_COUNT if corrections or indices.max(initial=0) >= VEGAN else DIET_COUNT
        forced_signs = (
            constraints.compute_forced_signs()[:head_count] if corrections or dishes.labels else None
        )
        scored = self._score_dishes(dishes, lexicon, head_count, forced_signs)
        batch, oov_rates, scores = scored.batch, scored.oov_rates, scored.scores
        probabilities, is_confident = self._calibrator.calibrate_built_in_labels(scored)
        decisions = resolve_decisions(
            scores.log_odds > 0, probabilities, is_confident, batch.rules, constraints
        )
        if indices.max(initial=0) >= HEAD_COUNT:
            decisions = append_rule_decisions(
                decisions, batch.rules, constraints, self._predict_warnings(scored)
            )
        reasons = compute_withheld_reasons(decisions, batch.rules, constraints)
        columns, table = self._build_table(labels, indices, decisions, reasons, scored, corrections)
        withheld_spans = find_withheld_spans(batch.tokens, batch.evidence, reasons, indices)
        if open_count := len(labels) - len(indices):
            withheld_spans = np.pad(withheld_spans, ((0, 0), (0, open_count), (0, 0), (0, 0)))
        is_blocked = batch.rules.blocked.T
        is_labelled = (record_signs.implied < 0) & ~is_blocked

        novelty = oov_rates.novelty
        is_unreviewed = np.ones(len(dishes), np.bool_)
        is_unreviewed[list(corrections)] = False
        conflicts = (record_signs.explicit > 0) & is_blocked
        has_conflict = (conflicts & (correction_signs.implied == 0) if correction_signs else conflicts).any(0)
        uncertainty = 2 * (1 - decisions.probabilities[TYPE])
        priority = uncertainty * (1 - _NOVELTY_WEIGHT) + _NOVELTY_WEIGHT * novelty
        is_labelled_vegetarian = (record_signs.implied[VEGETARIAN] > 0) & ~decisions.is_corrected[VEGETARIAN]
        return PredictionBatch(
            dishes=dishes,
            tokens=batch.tokens,
            columns=columns,
            best=table.best,
            p=table.probabilities,
            is_confident=(table.withheld_reasons == 0) & (table.best != NO_PREDICTION),
            withheld_reasons=table.withheld_reasons,
            withheld_spans=withheld_spans,
            is_corrected=table.is_corrected,
            compute_explanations=partial(
                self._compute_explanations, scored, labels, indices, table, is_labelled
            ),
            predict_options=partial(
                self._predict_options, dishes, only, corrections, lexicon, batch.rules.blocked
            ),
            is_veg=decisions.is_positive[TYPE],
            confidence=decisions.probabilities[TYPE],
            is_answered=decisions.is_confident[TYPE],
            is_meat_free=decisions.is_positive[VEGETARIAN] | is_labelled_vegetarian,
            has_conflict=has_conflict,
            is_novel=novelty > _NOVELTY_THRESHOLD,
            is_uncertain=~decisions.is_confident[TYPE] & is_unreviewed,
            review_priority=np.where(has_conflict, 1, priority * is_unreviewed),
            oov_rate=oov_rates.overall,
        )

    def predict_best_values(
        self, dishes: Dishes, classes: Mapping[str, Sequence[LabelValue]]
    ) -> dict[str, list[LabelValue]]:
        """Return each dish's `best` value by label, restricted to `classes`, which must all be learned."""
        scored = self._score_dishes(to_columns(dishes), self._lexicon, HEAD_COUNT, None)
        values_by_label = {}
        for label, candidates in classes.items():
            indices: NDArray[np.bool_] | NDArray[np.int16]
            if label in HEAD_BY_LABEL:
                values = VALUES_BY_LABEL[label] if len(candidates) > 1 else [candidates[0]] * 2
                indices = scored.scores.log_odds[HEAD_BY_LABEL[label]] > 0
            else:
                values = self.classes[label]
                class_mask = np.array([value in candidates for value in values])
                indices = self._score_open_label(label, scored, class_mask).indices
            values_by_label[label] = [values[index] for index in indices.tolist()]
        return values_by_label

    def validate_labels(self, only: str | Sequence[str]) -> list[str]:
        """Return the label names in `only`, which may be one comma-separated string.

        Raises `RecordRejectedError` for a name that is neither built in nor learned.
        """
        names = only.split(",") if isinstance(only, str) else list(only)
        for name in names:
            label = normalise_label_name(name) if isinstance(name, str) and name.strip() else ""
            if label not in INDEX_BY_LABEL and label not in self.classes:
                choices = ", ".join(sorted({*BUILT_IN_LABELS, *self.classes}))
                raise RecordRejectedError(
                    "invalid_request", f"only: unknown label {name!r:.100}; choose from {choices}"
                )
        return names

    def _select_labels(self, only: Sequence[str], corrections: Mapping[int, Labels]) -> list[str]:
        """Built-in labels come first. A label that is in neither the model nor `corrections` is omitted."""
        corrected_labels = (label for labels in corrections.values() for label in labels)
        available = dict.fromkeys((*BUILT_IN_LABELS, *self._open_label_indices, *corrected_labels))
        requested = {normalise_label_name(label) for label in only if label.strip()}
        return [label for label in available if not requested or label in requested]

    def _score_dishes(
        self, dishes: DishColumns, lexicon: Lexicon, head_count: int, forced_signs: Signs | None
    ) -> ScoredBatch:
        batch = featurize_dishes(dishes, lexicon)
        features, has_flesh = batch.features, batch.has_flesh
        sources = self._sources.look_up_sources(batch.source_hashes)
        oov_rates = compute_oov_rates(batch, find_known_words(self._vocabulary_bitmap, features.codes))
        shared = SharedScores(
            residuals=compute_shared_scores(self._shared_weights, extract_shared_features(batch)).T,
            scales=self._shared_scales.take(sources.slots, 1),
        )
        is_seen = sources.is_seen
        linear_scores = score_heads(self._weights, features, sources.salts, head_count, is_seen, has_flesh)
        activations = run_network(
            self._network, features.codes, features.offsets, sources.salts, has_flesh | ~is_seen
        )
        scores = combine_scores(
            batch.rules,
            oov_rates,
            linear_scores,
            activations.scores,
            self._blend,
            shared,
            correction_signs=forced_signs,
        )
        return ScoredBatch(batch, sources, oov_rates, shared, activations, scores)

    def _score_open_label(
        self, label: str, scored: ScoredBatch, class_mask: NDArray[np.bool_]
    ) -> BestClasses:
        return score_classes(
            self._weights, scored.batch.features, self._open_label_indices[label], class_mask
        )

    def _predict_warnings(self, scored: ScoredBatch) -> dict[int, Floats]:
        """A taught rule-only label is learned as an open label, which can warn but never claim."""
        warnings = {}
        for label in RULE_LABELS:
            if len(classes := self.classes.get(label, ())) > 1:
                best, margins = self._score_open_label(label, scored, np.ones(len(classes), np.bool_))
                probabilities, is_confident = self._calibrator.calibrate_open_label(
                    self._open_label_indices[label], margins * scored.scores.learned_scale
                )
                is_warning = best == classes.index(VALUES_BY_LABEL[label][0])
                warnings[INDEX_BY_LABEL[label]] = probabilities * (is_confident & is_warning)
        return warnings

    def _predict_options(
        self,
        dishes: DishColumns,
        only: Sequence[str],
        corrections: Mapping[int, Labels],
        lexicon: Lexicon,
        is_blocked: Flags,
    ) -> Iterator[tuple[list[int], PredictionBatch]]:
        for batch in expand_options(dishes, corrections, is_blocked, lexicon):
            yield (
                batch.parent_rows,
                self._predict_columns(batch.dishes, only, batch.corrections, lexicon, batch.is_vetoed),
            )

    def _build_table(
        self,
        labels: list[str],
        indices: NDArray[np.int64],
        decisions: Decisions,
        reasons: NDArray[np.uint8],
        scored: ScoredBatch,
        corrections: Mapping[int, Labels],
    ) -> tuple[LabelColumns, PredictionTable]:
        """Build one column per label. The built-in ones, `indices`, precede the open ones."""
        shape, built_in_count = (len(scored.batch.tokens), len(labels)), len(indices)
        best, probabilities = np.full(shape, NO_PREDICTION, np.int16), np.zeros(shape, np.float32)
        withheld_reasons, is_corrected = np.zeros(shape, np.uint8), np.zeros(shape, np.bool_)
        best[:, :built_in_count] = decisions.is_positive[indices].T
        probabilities[:, :built_in_count] = decisions.probabilities[indices].T
        withheld_reasons[:, :built_in_count] = reasons[:, indices]
        is_corrected[:, :built_in_count] = decisions.is_corrected[indices].T
        columns = [(label, tuple(VALUES_BY_LABEL[label])) for label in labels[:built_in_count]]
        for column, label in enumerate(labels[built_in_count:], built_in_count):
            classes = list(self.classes.get(label, []))
            if classes:
                best[:, column], margins = self._score_open_label(
                    label, scored, np.ones(len(classes), np.bool_)
                )
                probabilities[:, column], is_confident = self._calibrator.calibrate_open_label(
                    self._open_label_indices[label], margins * scored.scores.learned_scale
                )
                withheld_reasons[~is_confident, column] = LOW_CONFIDENCE
            for row, correction in corrections.items():
                if label in correction:
                    classes += [] if correction[label] in classes else [correction[label]]
                    best[row, column] = classes.index(correction[label])
                    probabilities[row, column] = is_corrected[row, column] = True
                    withheld_reasons[row, column] = 0
            columns.append((label, tuple(classes)))
        return tuple(columns), PredictionTable(best, probabilities, withheld_reasons, is_corrected)

    def _compute_explanations(
        self,
        scored: ScoredBatch,
        labels: list[str],
        indices: NDArray[np.int64],
        table: PredictionTable,
        is_labelled: Flags,
    ) -> NDArray[np.int32]:
        """Return token spans of shape (dishes, columns, MAX_TERMS, 2). A forced value has none."""
        open_columns = [
            OpenColumn(
                column=column,
                label_index=self._open_label_indices[label],
                # A correction's class may have no weights.
                class_indices=np.where(table.is_corrected[:, column], 0, table.best[:, column]),
            )
            for column, label in enumerate(labels)
            if label in self._open_label_indices and label not in INDEX_BY_LABEL
        ]
        spans = np.zeros((*table.best.shape, MAX_TERMS, 2), np.int32)
        heads = indices[indices < HEAD_COUNT]
        self._explainer.fill_spans(scored, heads, open_columns, spans)
        if len(heads) < len(indices):
            fill_rule_spans(scored.batch, indices, table.best, spans)
        spans[:, : len(indices)][is_labelled[indices].T] = 0
        spans[table.is_corrected] = 0
        return spans

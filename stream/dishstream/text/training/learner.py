"""The text model in training. Its state depends only on the sequence of examples, not on their batching."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from dishstream.events.columns import DishColumns
from dishstream.events.inputs import Dish
from dishstream.events.labels import LEARNED_LABELS, LabelValue
from dishstream.settings import Settings
from dishstream.snapshot import State
from dishstream.text.claims import DIET_COUNT, HEAD_BY_LABEL, VALUES_BY_LABEL, Signs, encode_labels
from dishstream.text.features.featurizer import (
    FeaturizedBatch,
    featurize_dishes,
    get_shared_lexicon,
    hash_source,
)
from dishstream.text.features.oov import OOVRates, compute_oov_rates
from dishstream.text.features.shared import extract_shared_features
from dishstream.text.inference.confidence import OutcomeHistograms
from dishstream.text.inference.migration import migrate_checkpoint
from dishstream.text.inference.network import run_network
from dishstream.text.inference.scoring import Blend, combine_scores, find_claimable
from dishstream.text.inference.sources import SourceStatistics
from dishstream.text.sparse import decode_sparse_into, encode_sparse
from dishstream.text.training.document_frequencies import Vocabulary
from dishstream.text.training.linear import Samples, fit_samples
from dishstream.text.training.mlp import MLPTrainer
from dishstream.text.training.replay import (
    BUILT_IN_TASK,
    DEFAULT_ROW_COUNT,
    GROUP_COUNT,
    create_replay_memory,
)
from dishstream.text.training.shared_model import fit_shared_model
from dishstream.text.training.shared_sample import SampleRows, SharedSample
from dishstream.text.weights import HEAD_COUNT, WEIGHT_COUNT, Floats

# The MLP is trained after each block of this many examples.
BLOCK_SIZE = 256
# Examples between updates of the frequency levels. During the first interval they are updated every block.
_REFRESH_INTERVAL = 16 * BLOCK_SIZE
# (maximum example count, MLP steps per block). After the last entry, the MLP takes one step per block.
_MLP_STEP_SCHEDULE = ((30_000, 4), (60_000, 2))
# The one-dimensional fields of `Samples`, then the 1-based class of an open label.
_SAMPLE_TABLE_WIDTH = 9

type _StoredComponent = Vocabulary | MLPTrainer | OutcomeHistograms | SourceStatistics | SharedSample


class TextLearner:
    def __init__(self, settings: Settings, memory_rows: int = DEFAULT_ROW_COUNT) -> None:
        self._lexicon = get_shared_lexicon(settings)
        self._vocabulary = Vocabulary()
        self._weights = np.zeros(WEIGHT_COUNT, np.float32)
        self._memory = create_replay_memory(memory_rows)
        self._mlp_trainer = MLPTrainer()
        self._histograms = OutcomeHistograms()
        self._sources = SourceStatistics()
        self._shared_sample = SharedSample()
        self._example_count = 0
        # Example counts by label and class, both in order of first occurrence.
        self._class_counts: dict[str, dict[LabelValue, int]] = {}
        self._open_label_indices: dict[str, int] = {}
        self._outcomes: list[tuple[str, str, bool]] = []

    @property
    def classes(self) -> dict[str, list[LabelValue]]:
        return {label: list(counts) for label, counts in self._class_counts.items()}

    def learn(
        self, dishes: Sequence[Dish], corrected: Sequence[bool], anchored: Sequence[bool]
    ) -> list[DishColumns]:
        """Learn the labels of `dishes`, in order. Returns them in chunks, whose text analysis is cached.

        Args:
            corrected: One flag per dish. A correction has a higher sample weight.
            anchored: One flag per dish. An anchor is learned in a single step and is never replayed.
        """
        start, chunks = 0, []
        while start < len(dishes):
            interval = BLOCK_SIZE if self._example_count < _REFRESH_INTERVAL else _REFRESH_INTERVAL
            chunk = slice(start, min(len(dishes), start + interval - self._example_count % interval))
            chunks.append(self._learn_chunk(dishes[chunk], corrected[chunk], anchored[chunk]))
            start = chunk.stop
            if self._example_count % interval == 0:
                self._vocabulary.refresh_levels()
                self._histograms.decay_counts()
        return chunks

    def pop_outcomes(self) -> list[tuple[str, str, bool]]:
        """Return and clear the prequential outcomes: (label, source, correct before learning)."""
        pending, self._outcomes = self._outcomes, []
        return pending

    def _learn_chunk(
        self, dishes: Sequence[Dish], corrected: Sequence[bool], anchored: Sequence[bool]
    ) -> DishColumns:
        dish_columns = DishColumns(dishes)
        batch = featurize_dishes(dish_columns, self._lexicon)
        signs = encode_labels(dish_columns.labels, len(dishes)).explicit.T
        is_outcome = self._sources.count_labels(batch.source_hashes, signs, batch.rules.blocked)
        slots, salts = self._sources.look_up_sources(batch.source_hashes)
        samples = _build_samples(self._build_sample_table(dishes, corrected, anchored), signs, salts, batch)
        is_open = samples.tasks != BUILT_IN_TASK
        open_rows, open_labels = samples.dish_rows[is_open], samples.tasks[is_open] - 1
        has_open_label = np.zeros(len(dishes), np.bool_)
        has_open_label[open_rows] = True
        oov_rates = compute_oov_rates(batch, self._vocabulary.count_terms(batch.features, has_open_label))
        sample_scores, mlp_scores = self._fit_models(batch, samples, salts)
        self._shared_sample.add_rows(_build_shared_rows(dishes, samples, slots, batch, oov_rates))

        linear_scores = np.zeros((len(dishes), HEAD_COUNT), np.float32)
        linear_scores[samples.dish_rows[~is_open]] = sample_scores[~is_open]
        scores = combine_scores(batch.rules, oov_rates, linear_scores, mlp_scores, Blend())
        self._histograms.add_built_in_outcomes(scores, slots, signs.T, is_outcome.T)
        is_open_correct = sample_scores[is_open, 0] == samples.targets[is_open, 0] - 1
        is_open_correct &= samples.class_sizes[is_open] > 1
        margins = sample_scores[is_open, 1] * scores.learned_scale[open_rows]
        is_multiclass = samples.class_counts[is_open] > 1
        self._histograms.add_open_outcomes(
            open_labels[is_multiclass], margins[is_multiclass], is_open_correct[is_multiclass]
        )

        rows, heads = np.nonzero(signs)
        is_head_correct = (scores.log_odds[heads, rows] > 0) == (signs[rows, heads] > 0)
        order = np.concatenate([rows, open_rows]).argsort(kind="stable")
        label_indices = np.concatenate([heads, HEAD_COUNT + open_labels])[order]
        labels = np.array([*LEARNED_LABELS, *self._open_label_indices], object)[label_indices]
        sources = [dish.source for dish in dishes for _ in dish.labels]
        is_correct = np.concatenate([is_head_correct, is_open_correct])[order]
        self._outcomes += zip(labels.tolist(), sources, is_correct.tolist(), strict=True)
        return dish_columns

    def _fit_models(
        self, batch: FeaturizedBatch, samples: Samples, salts: NDArray[np.uint32]
    ) -> tuple[Floats, Floats]:
        """Return the prequential scores: the linear model's by sample, and the MLP's by dish."""
        features, has_flesh, levels = batch.features, batch.has_flesh, self._vocabulary.frequency_levels
        linear_scores, mlp_scores, start = [], [], 0
        while start < len(has_flesh):
            stop = min(len(has_flesh), start + BLOCK_SIZE - self._example_count % BLOCK_SIZE)
            sample_start, sample_stop = samples.dish_rows.searchsorted([start, stop])
            block = Samples._make(column[sample_start:sample_stop] for column in samples)
            block_index = self._example_count // BLOCK_SIZE
            linear_scores.append(
                fit_samples(self._weights, self._memory, block, features, levels, block_index)
            )
            activations = run_network(
                self._mlp_trainer.network,
                features.codes,
                features.offsets[start:],
                salts[start:],
                has_flesh[start:stop],
            )
            mlp_scores.append(activations.scores)
            self._example_count, start = self._example_count + stop - start, stop
            if self._example_count % BLOCK_SIZE == 0:
                schedule = (steps for limit, steps in _MLP_STEP_SCHEDULE if self._example_count <= limit)
                self._mlp_trainer.train_network(self._memory, next(schedule, 1))
        return np.concatenate(linear_scores), np.concatenate(mlp_scores)

    def _build_sample_table(
        self, dishes: Sequence[Dish], corrected: Sequence[bool], anchored: Sequence[bool]
    ) -> NDArray[np.int64]:
        """Update the class counts. Returns a table of shape (samples, _SAMPLE_TABLE_WIDTH)."""
        cells: list[int] = []
        for row, dish in enumerate(dishes):
            key = xxh3_64_intdigest(f"{dish.id}\n{dish.item_name}".encode()) >> 2
            source_hash, flags = hash_source(dish.source), (corrected[row], anchored[row])
            # The built-in sample is grouped by the dish's rarest built-in class.
            rarest_size = rarest_class = 0
            for label, value in dish.labels.items():
                counts = self._class_counts.get(label) or self._add_label(label)
                class_size = counts[value] = counts.get(value, 0) + 1
                if label in HEAD_BY_LABEL:
                    head = HEAD_BY_LABEL[label]
                    if not rarest_size or class_size < rarest_size:
                        rarest_size, rarest_class = (
                            class_size,
                            2 * head + (value == VALUES_BY_LABEL[label][1]),
                        )
                else:
                    task, target = self._open_label_indices[label] + 1, list(counts).index(value) + 1
                    group = (source_hash + 521 * task + target) % GROUP_COUNT
                    cells += row, task, key + task, group, class_size, len(counts), *flags, target
            if rarest_size:
                group = (source_hash + rarest_class) % GROUP_COUNT
                cells += row, BUILT_IN_TASK, key, group, rarest_size, 0, *flags, 0
        return np.fromiter(cells, np.int64).reshape(-1, _SAMPLE_TABLE_WIDTH)

    def _add_label(self, label: str) -> dict[LabelValue, int]:
        if label not in HEAD_BY_LABEL:
            self._open_label_indices[label] = len(self._open_label_indices)
        return self._class_counts.setdefault(label, {})

    def create_snapshot(self) -> State:
        """Fit the shared model, and return the state that `TextModel.load` needs, in half precision."""
        arrays = {"weights": self._weights, **self._mlp_trainer.network.get_stored_arrays()}
        children = {key: encode_sparse(array, np.float16) for key, array in arrays.items()}
        children["results"] = self._histograms.get_state()
        children["sources"] = self._sources.get_state()
        children["shared"] = fit_shared_model(self._shared_sample.get_rows(), self._sources).get_state()
        state = State.from_children(children, classes=list(self.classes.items()))
        state.arrays["known"] = np.packbits(self._vocabulary.is_known)
        return state

    def get_state(self) -> State:
        """Return the complete training state, for a checkpoint."""
        children = {key: encode_sparse(array) for key, array in self._get_stored_arrays().items()}
        children |= {key: component.get_state() for key, component in self._get_stored_components().items()}
        counts = [[label, *counts.items()] for label, counts in self._class_counts.items()]
        return State.from_children(
            children, examples=self._example_count, counts=counts, rows=len(self._memory.lengths)
        )

    @classmethod
    def restore(cls, state: State, settings: Settings) -> Self:
        learner = cls(settings, state.meta["rows"])
        state = migrate_checkpoint(state, learner._shared_sample.get_state())
        for key, array in learner._get_stored_arrays().items():
            decode_sparse_into(array, state.get_child(key))
        for key, component in learner._get_stored_components().items():
            component.restore(state.get_child(key))
        learner._example_count = state.meta["examples"]
        for label, *counts in state.meta["counts"]:
            learner._add_label(label).update(counts)
        return learner

    def _get_stored_arrays(self) -> dict[str, NDArray[Any]]:
        """The keys are part of the checkpoint format."""
        return {"weights": self._weights, **self._memory.get_stored_arrays()}

    def _get_stored_components(self) -> dict[str, _StoredComponent]:
        """The keys are part of the checkpoint format."""
        return {
            "vocabulary": self._vocabulary,
            "network": self._mlp_trainer,
            "results": self._histograms,
            "sources": self._sources,
            "shared_sample": self._shared_sample,
        }


def _build_samples(
    sample_table: NDArray[np.int64], signs: Signs, salts: NDArray[np.uint32], batch: FeaturizedBatch
) -> Samples:
    *columns, open_classes = sample_table.T.copy()
    dish_rows, tasks = columns[:2]
    # Labels that the rules decide are not learned, so a veg label on a chicken dish changes no weight.
    targets = np.where(batch.rules.blocked[:, :HEAD_COUNT], 0, signs).astype(np.int16)[dish_rows]
    is_open = tasks != BUILT_IN_TASK
    targets[is_open] = 0
    targets[is_open, 0] = open_classes[is_open]
    return Samples._make([*columns, targets, batch.rules.logit[dish_rows, :HEAD_COUNT], salts[dish_rows]])


def _build_shared_rows(
    dishes: Sequence[Dish],
    samples: Samples,
    slots: NDArray[np.int64],
    batch: FeaturizedBatch,
    oov_rates: OOVRates,
) -> SampleRows:
    """Select the samples with a diet target. Anchors are omitted, so that they test the shared model."""
    targets = samples.targets[:, :DIET_COUNT]
    is_selected = (samples.tasks == BUILT_IN_TASK) & targets.any(1) & (samples.is_anchor == 0)
    rows, features = samples.dish_rows[is_selected], extract_shared_features(batch)
    name_hashes = [xxh3_64_intdigest(dishes[row].item_name.lower().encode()) >> 1 for row in rows.tolist()]
    return SampleRows(
        keys=np.array(name_hashes, np.int64) ^ batch.source_hashes[rows],
        slots=slots[rows],
        is_corrected=samples.is_corrected[is_selected] > 0,
        indices=features.indices[rows],
        lengths=features.lengths[rows],
        targets=targets[is_selected].astype(np.int8),
        priors=samples.priors[is_selected, :DIET_COUNT],
        is_claimable=find_claimable(batch.rules, oov_rates, DIET_COUNT).T[rows],
    )

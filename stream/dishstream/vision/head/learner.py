"""Learns ingredients from photo embeddings, in closed form and in constant memory.

A sample of the photos is kept as exemplars for kernel ridge regression. The others are accumulated in the
sufficient statistics of a linear ridge regression. Both fit the residuals of the zero-shot prior. Sampling
depends only on hashes and the statistics are integers, so the result is independent of arrival order.
"""

import io
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from dishstream.events.examples import PhotoExample
from dishstream.snapshot import State
from dishstream.vision import embedding
from dishstream.vision.arrays import FloatArray
from dishstream.vision.backbones import get_backbone
from dishstream.vision.head import calibration
from dishstream.vision.head.exemplars import Exemplar, ExemplarBuffer
from dishstream.vision.head.fusion import MIN_LABELLED_TEXTS, fit_fusion
from dishstream.vision.head.kernel import KERNEL_RIDGE_ALPHA, KernelMetric, KernelPoints, solve_ridge
from dishstream.vision.prior import PRIOR_NAMES, PRIOR_WEIGHT, unpack_probabilities
from dishstream.vision.vocabulary import INGREDIENTS, MEAT_LABEL, is_meat

# The largest count that keeps a snapshot at about 20 MB and two seconds.
MAX_EXEMPLARS = 6000
_LINEAR_RIDGE_ALPHA = 10.0
_RESIDUAL_SCALE = 1024
_FEATURE_SCALE = 4096


class PhotoLearner:
    def __init__(self, backbone: str, max_exemplars: int = MAX_EXEMPLARS) -> None:
        self._backbone = get_backbone(backbone)
        self._max_exemplars = max_exemplars
        self._buffer = ExemplarBuffer(max_exemplars)
        self._photo_counts: Counter[str] = Counter()
        self._name_embeddings: dict[str, bytes] = {}
        self._gram = np.zeros((self._backbone.text_dim,) * 2)
        self._moments: dict[str, FloatArray] = {}
        self._outcomes: list[tuple[str, str, bool]] = []

    @property
    def classes(self) -> list[str]:
        """The ingredients learned from labelled photos or added by name."""
        return sorted({*self._photo_counts, *self._name_embeddings})

    def learn(self, examples: Sequence[PhotoExample], anchor_flags: Sequence[bool]) -> None:
        """Learn `examples`. `anchor_flags` marks those that are the gate's anchors.

        Anchors are excluded from the linear statistics, which do not support leave-one-out scoring.
        """
        evicted = []
        for example, is_anchor in zip(examples, anchor_flags, strict=True):
            for name, name_embedding in example.texts.items():
                if len(name_embedding) == self._backbone.text_dim:
                    self._name_embeddings[name] = min(
                        name_embedding, self._name_embeddings.get(name, name_embedding)
                    )
            if example.image:
                self._outcomes.append(
                    ("ingredients", example.source, example.predicted in example.ingredients)
                )
            if example.ingredients and len(example.embedding) == self._backbone.embedding_dim:
                self._photo_counts.update(set(example.ingredients))
                evicted.append(self._buffer.add(Exemplar.from_example(example, is_anchor)))
        self._accumulate_linear_statistics(
            [exemplar for exemplar in evicted if exemplar and not exemplar.is_anchor]
        )

    def pop_outcomes(self) -> list[tuple[str, str, bool]]:
        """Return and clear (label, source, whether the served top ingredient was correct) for each photo."""
        outcomes, self._outcomes = self._outcomes, []
        return outcomes

    def create_snapshot(self) -> State:
        """Fit and return the state that `KernelHead` serves."""
        names = [*INGREDIENTS, *sorted(set(self.classes) - set(PRIOR_NAMES)), MEAT_LABEL]
        exemplars, added_names = list(self._buffer), sorted(self._name_embeddings)
        embeddings, prior, targets = self._build_matrices(exemplars, names)
        metric = KernelMetric.fit(embeddings, prior[:, : len(INGREDIENTS)], self._backbone)
        # The keys are part of snapshot format 1. "pulls" holds the dual coefficients.
        arrays: dict[str, Any] = {
            "exemplars": embeddings,
            "projected": metric.project_prior(prior).astype(np.float16),
            "keys": np.array([exemplar.key for exemplar in exemplars], np.int64),
            "linear": self._solve_linear_weights(names).astype(np.float16),
            "added": embedding.stack_embeddings(
                [self._name_embeddings[name] for name in added_names], self._backbone.text_dim
            ),
            "pulls": np.zeros((0, len(names)), np.float16),
            "influence": np.zeros(0, np.float32),
            "coefficients": calibration.DEFAULT_COEFFICIENTS,
            "offsets": np.zeros(len(names), np.float32),
            "thresholds": np.full(len(names), calibration.DEFAULT_THRESHOLD, np.float32),
            "projection": metric.projection,
            "scales": metric.scales,
        }
        fusion = None
        if exemplars:
            joint = embedding.extract_joint_embeddings(embeddings, self._backbone)
            linear_scores = joint @ arrays["linear"].astype(np.float32)
            points = KernelPoints(metric.transform(embeddings, arrays["projected"], self._backbone))
            dual_coefficients, leave_one_out_factors = solve_ridge(
                points.compute_rbf_kernel(points),
                targets - PRIOR_WEIGHT * prior - linear_scores,
                KERNEL_RIDGE_ALPHA,
            )
            arrays |= {
                "pulls": dual_coefficients.astype(np.float16),
                "influence": leave_one_out_factors - KERNEL_RIDGE_ALPHA,
            }
            # Ridge regression has exact leave-one-out scores in closed form.
            calibration_arrays, fusion = self._fit_calibration(
                targets - dual_coefficients * leave_one_out_factors[:, None], prior, targets, names
            )
            arrays |= calibration_arrays
        counts = {name: self._photo_counts[name] for name in added_names}
        children = State.from_children({"fusion": fusion} if fusion else {})
        meta = {"backbone": self._backbone.name, "names": names, "added": counts}
        return State(arrays | children.arrays, meta | children.meta)

    def get_state(self) -> State:
        exemplars, moments, texts = list(self._buffer), sorted(self._moments), sorted(self._name_embeddings)
        text_dim = self._backbone.text_dim
        arrays: dict[str, Any] = {
            "exemplars": embedding.stack_embeddings(
                [exemplar.embedding for exemplar in exemplars], self._backbone.embedding_dim
            ),
            "priors": np.frombuffer(b"".join(exemplar.prior for exemplar in exemplars), np.uint8),
            "gram": self._gram[np.triu_indices(text_dim)],
            "moments": np.array([self._moments[name] for name in moments]).reshape(-1, text_dim),
            "texts": embedding.stack_embeddings([self._name_embeddings[name] for name in texts], text_dim),
        }
        meta = {
            "backbone": self._backbone.name,
            "size": self._max_exemplars,
            "exemplars": [
                (exemplar.key, exemplar.ingredients, len(exemplar.prior), exemplar.is_anchor)
                for exemplar in exemplars
            ],
            "seen": dict(sorted(self._buffer.seen_counts.items())),
            "counts": dict(sorted(self._photo_counts.items())),
            "moments": moments,
            "texts": texts,
        }
        if any(dish_texts := [exemplar.dish_text for exemplar in exemplars]):
            meta["dish_texts"] = dish_texts
        return State(arrays, meta)

    @classmethod
    def restore(cls, state: State) -> "PhotoLearner":
        meta, arrays = state.meta, state.arrays
        learner = cls(meta["backbone"], meta["size"])
        priors = io.BytesIO(arrays["priors"].tobytes())
        dish_texts = meta.get("dish_texts") or [""] * len(meta["exemplars"])
        for (key, names, length, is_anchor), row, dish_text in zip(
            meta["exemplars"], arrays["exemplars"], dish_texts, strict=True
        ):
            learner._buffer.add(
                Exemplar(key, names, row.tobytes(), priors.read(length), is_anchor, dish_text)
            )
        learner._buffer.seen_counts = Counter(meta["seen"])
        learner._photo_counts = Counter(meta["counts"])
        learner._name_embeddings = dict(zip(meta["texts"], map(bytes, arrays["texts"]), strict=True))
        learner._moments = dict(zip(meta["moments"], arrays["moments"].copy(), strict=True))
        upper_triangle = np.triu_indices(len(learner._gram))
        learner._gram[upper_triangle] = learner._gram.T[upper_triangle] = arrays["gram"]
        return learner

    def _build_matrices(
        self, exemplars: list[Exemplar], names: list[str]
    ) -> tuple[embedding.Int8Embeddings, FloatArray, FloatArray]:
        """Return embeddings, priors and targets, with one row per exemplar. `names` ends in `MEAT_LABEL`."""
        columns = {name: column for column, name in enumerate(names)}
        targets = np.zeros((len(exemplars), len(names)), np.float32)
        for row, exemplar in zip(targets, exemplars, strict=True):
            row[[columns[name] for name in exemplar.ingredients]] = 1
            row[-1] = any(map(is_meat, exemplar.ingredients))
        embeddings = embedding.stack_embeddings(
            [exemplar.embedding for exemplar in exemplars], self._backbone.embedding_dim
        )
        return embeddings, unpack_probabilities([exemplar.prior for exemplar in exemplars], names), targets

    def _accumulate_linear_statistics(self, exemplars: list[Exemplar]) -> None:
        if not exemplars:
            return
        names = [
            *set(INGREDIENTS).union(*(exemplar.ingredients for exemplar in exemplars)) - {MEAT_LABEL},
            MEAT_LABEL,
        ]
        embeddings, prior, targets = self._build_matrices(exemplars, names)
        # Integers sum exactly in float64, in any order, for up to a billion photos.
        joint = embedding.extract_joint_embeddings(embeddings, self._backbone)
        features = np.rint(joint * _FEATURE_SCALE).astype(np.float64)
        residuals = np.rint((targets - PRIOR_WEIGHT * prior) * _RESIDUAL_SCALE)
        self._gram += features.T @ features
        for name, moment in zip(names, residuals.T @ features, strict=True):
            self._moments[name] = self._moments.get(name, np.float64(0)) + moment

    def _solve_linear_weights(self, names: list[str]) -> FloatArray:
        zeros = np.zeros(len(self._gram))
        moments = np.column_stack([self._moments.get(name, zeros) for name in names])
        if not self._moments:
            return moments
        gram = self._gram / _FEATURE_SCALE**2 + _LINEAR_RIDGE_ALPHA * np.eye(len(self._gram))
        return np.linalg.solve(gram, moments / (_FEATURE_SCALE * _RESIDUAL_SCALE))

    def _fit_calibration(
        self, held_out_scores: FloatArray, prior: FloatArray, targets: FloatArray, names: list[str]
    ) -> tuple[dict[str, FloatArray], State | None]:
        """Return the calibration arrays, and the text fusion if enough exemplars have a dish."""
        # The buffer oversamples rare ingredients. The sample weights correct for that.
        sample_weight = np.array(
            [self._buffer.compute_sample_weight(exemplar) for exemplar in self._buffer], np.float32
        )
        sample_weight /= sample_weight.mean()
        coefficients, offsets = calibration.fit_calibration(held_out_scores, prior, targets, sample_weight)
        probabilities = calibration.calibrate_scores(held_out_scores, prior, coefficients, offsets)
        thresholds = np.append(
            calibration.select_thresholds(probabilities[:, :-1], targets[:, :-1], sample_weight),
            np.float32(1),
        )
        texts = {row: exemplar.dish_text for row, exemplar in enumerate(self._buffer) if exemplar.dish_text}
        rows, fusion = list(texts), None
        if len(rows) >= MIN_LABELLED_TEXTS:
            fusion = fit_fusion(
                list(texts.values()),
                names[:-1],
                probabilities[rows, :-1],
                targets[rows, :-1],
                sample_weight[rows],
            )
        return {"coefficients": coefficients, "offsets": offsets, "thresholds": thresholds}, fusion

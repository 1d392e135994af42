"""The text paper's experiment: its network, its four baselines and the streaming learner."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import LinearSVC

from dishstream.events.inputs import Dish
from dishstream.events.labels import NON_VEG, VEG
from dishstream.experiments.text.data import (
    VALIDATION_FRACTION,
    FeatureSplits,
    LabelledNames,
    vectorize_splits,
)
from dishstream.experiments.text.network import GRID, TABLE_I, FittedNetwork, Hyperparameters, fit_network
from dishstream.experiments.text.scores import Probabilities, Scores, compute_scores
from dishstream.settings import Settings
from dishstream.text.inference.model import TextModel
from dishstream.text.training.learner import TextLearner

PROPOSED, TUNED, STREAMING = "Proposed Model", "Proposed Model, grid search", "dishstream, one pass"

_BASELINES: dict[str, Callable[[int], Any]] = {
    "Logistic Regression": lambda seed: LogisticRegression(max_iter=1_000, random_state=seed),
    "Random Forest": lambda seed: RandomForestClassifier(random_state=seed),
    # Platt scaling provides the probabilities that loss and MAE need.
    "SVM": lambda seed: CalibratedClassifierCV(LinearSVC(random_state=seed), ensemble=False),
    "KNN": lambda _: KNeighborsClassifier(),
}


@dataclass(frozen=True)
class ExperimentConfig:
    runs: int
    epochs: int
    seed: int
    grid_search: bool


@dataclass
class ExperimentResult:
    test: LabelledNames
    # Test set probabilities by model name, one array per run.
    probabilities: dict[str, list[Probabilities]] = field(default_factory=lambda: defaultdict(list))
    fitted_networks: list[FittedNetwork] = field(default_factory=list)
    # Validation loss, excluding the L2 penalty, of each grid point.
    grid: dict[Hyperparameters, float] = field(default_factory=dict)

    @property
    def best_hyperparameters(self) -> Hyperparameters:
        return min(self.grid, key=self.grid.__getitem__)

    def compute_test_scores(self) -> dict[str, list[Scores]]:
        return {
            model: [compute_scores(self.test.targets, probabilities) for probabilities in runs]
            for model, runs in self.probabilities.items()
        }


def run_experiment(
    train: LabelledNames,
    test: LabelledNames,
    config: ExperimentConfig,
    settings: Settings,
    report_progress: Callable[[str], None],
) -> ExperimentResult:
    """Train and evaluate every model `config.runs` times, passing status lines to `report_progress`.

    Runs share the test set, and differ in the validation split, SMOTE samples, initial weights and batch
    order.
    """
    experiment = ExperimentResult(test)
    for run_index in range(config.runs):
        seed = config.seed + run_index
        train_split, validation = train.split(VALIDATION_FRACTION, seed)
        features = vectorize_splits(train_split, validation, test, seed)
        for name, build_baseline in _BASELINES.items():
            report_progress(f"Run {run_index + 1} of {config.runs}: {name}")
            model = build_baseline(seed).fit(features.train, features.train_targets)
            experiment.probabilities[name].append(model.predict_proba(features.test)[:, 1].astype(np.float64))
        _run_networks(experiment, features, config, run_index, report_progress)
        experiment.probabilities[STREAMING].append(_run_streaming_learner(train_split, test, settings))
    return experiment


def _run_networks(
    experiment: ExperimentResult,
    features: FeatureSplits,
    config: ExperimentConfig,
    run_index: int,
    report_progress: Callable[[str], None],
) -> None:
    is_searching = config.grid_search and run_index == 0
    candidates = (
        GRID
        if is_searching
        else (TABLE_I, experiment.best_hyperparameters)
        if config.grid_search
        else (TABLE_I,)
    )
    fitted = {}
    for hyperparameters in dict.fromkeys(candidates):
        report_progress(f"Run {run_index + 1} of {config.runs}: the network, with {hyperparameters}")
        fitted[hyperparameters] = fit_network(
            features, hyperparameters, config.seed + run_index, config.epochs
        )
        if is_searching:
            probabilities = fitted[hyperparameters].predict_proba(features.validation)
            scores = compute_scores(features.validation_targets, probabilities)
            experiment.grid[hyperparameters] = scores["Loss"]
    experiment.fitted_networks.append(fitted[TABLE_I])
    experiment.probabilities[PROPOSED].append(fitted[TABLE_I].predict_proba(features.test))
    if config.grid_search:
        experiment.probabilities[TUNED].append(
            fitted[experiment.best_hyperparameters].predict_proba(features.test)
        )


def _run_streaming_learner(train: LabelledNames, test: LabelledNames, settings: Settings) -> Probabilities:
    """Return the streaming learner's probabilities of non-veg. It uses only the names and its lexicon."""
    dishes = [
        Dish(name, labels={"type": NON_VEG if target else VEG})
        for name, target in zip(train.names, train.targets, strict=True)
    ]
    learner = TextLearner(settings)
    learner.learn(dishes, corrected=[False] * len(dishes), anchored=[False] * len(dishes))
    predictions = TextModel.load(learner.create_snapshot(), settings).predict(
        [Dish(name) for name in test.names], only=["type"]
    )
    return np.where(predictions.is_veg, 1 - predictions.p[:, 0], predictions.p[:, 0]).astype(np.float64)

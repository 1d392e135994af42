"""The text paper's network, with Keras defaults for the settings that the paper omits."""

from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import nn

from dishstream.experiments.text.data import FeatureSplits, SparseMatrix
from dishstream.experiments.text.scores import Probabilities, Scores, compute_scores

HIDDEN_SIZES = (64, 32)
BATCH_SIZE = 32
MAX_EPOCHS = 100
EARLY_STOPPING_EPOCHS = 5
_DENSE_CHUNK_ROWS = 64 * BATCH_SIZE


@dataclass(frozen=True)
class Hyperparameters:
    l2: float = 0.01
    learning_rate: float = 0.001

    def __str__(self) -> str:
        return f"L2 {self.l2:g} and learning rate {self.learning_rate:g}"


TABLE_I = Hyperparameters()
GRID = tuple(Hyperparameters(l2, rate) for l2 in (0.01, 0.001, 0.0001) for rate in (0.001, 0.003))


@dataclass
class FittedNetwork:
    """A trained network. `train` and `validation` hold per-epoch scores; the loss includes the L2 penalty."""

    network: nn.Sequential
    train: list[Scores] = field(default_factory=list)
    validation: list[Scores] = field(default_factory=list)
    best_epoch: int = 0

    def predict_proba(self, rows: SparseMatrix) -> Probabilities:
        """Return the probability of non-veg for each of the TF-IDF `rows`."""
        input_layer = self.network[0].state_dict()
        hidden = torch.from_numpy(rows @ input_layer["weight"].numpy().T) + input_layer["bias"]
        with torch.no_grad():
            probabilities: Probabilities = self.network[1:](hidden).double().sigmoid().squeeze(1).numpy()
        return probabilities


def fit_network(
    features: FeatureSplits, hyperparameters: Hyperparameters, seed: int, max_epochs: int = MAX_EPOCHS
) -> FittedNetwork:
    """Train for up to `max_epochs` epochs and restore the weights with the lowest validation loss.

    Training stops after EARLY_STOPPING_EPOCHS epochs without improvement.
    """
    generator = torch.Generator().manual_seed(seed)
    network = _build_network(features.train.shape[1], generator)
    penalised = [layer.weight for layer in network if isinstance(layer, nn.Linear)][: len(HIDDEN_SIZES)]
    unpenalised = [
        weight for weight in network.parameters() if not any(weight is other for other in penalised)
    ]
    # The gradient of l2 * sum(w ** 2) is a weight decay of twice l2.
    groups: list[dict[str, Any]] = [
        {"params": penalised, "weight_decay": 2 * hyperparameters.l2},
        {"params": unpenalised},
    ]
    optimiser = torch.optim.Adam(groups, lr=hyperparameters.learning_rate, eps=1e-7, fused=True)
    fitted, best_state = FittedNetwork(network), deepcopy(network.state_dict())
    for epoch in range(max_epochs):
        _train_epoch(network, optimiser, features, generator)
        penalty = hyperparameters.l2 * sum(float(weight.detach().square().sum()) for weight in penalised)
        for history, rows, targets in (
            (fitted.train, features.train, features.train_targets),
            (fitted.validation, features.validation, features.validation_targets),
        ):
            history.append(compute_scores(targets, fitted.predict_proba(rows)))
            history[-1]["Loss"] += penalty
        if epoch == 0 or fitted.validation[-1]["Loss"] < fitted.validation[fitted.best_epoch]["Loss"]:
            fitted.best_epoch, best_state = epoch, deepcopy(network.state_dict())
        elif epoch - fitted.best_epoch == EARLY_STOPPING_EPOCHS:
            break
    network.load_state_dict(best_state)
    return fitted


def _build_network(input_size: int, generator: torch.Generator) -> nn.Sequential:
    first, second, last = (
        nn.Linear(input_size, HIDDEN_SIZES[0]),
        nn.Linear(*HIDDEN_SIZES),
        nn.Linear(HIDDEN_SIZES[1], 1),
    )
    for layer in (first, second, last):
        nn.init.xavier_uniform_(layer.weight, generator=generator)
        nn.init.zeros_(layer.bias)
    return nn.Sequential(first, nn.ReLU(), second, nn.ReLU(), last)


def _train_epoch(
    network: nn.Sequential,
    optimiser: torch.optim.Optimizer,
    features: FeatureSplits,
    generator: torch.Generator,
) -> None:
    # L2 drives the weights of rare terms into the denormal range, where the CPU is many times slower.
    torch.set_flush_denormal(True)
    order = torch.randperm(len(features.train_targets), generator=generator)
    for chunk in order.split(_DENSE_CHUNK_ROWS):
        rows = torch.from_numpy(features.train[chunk.numpy()].toarray())
        targets = torch.from_numpy(features.train_targets[chunk.numpy()].astype(np.float32))
        for batch, batch_targets in zip(rows.split(BATCH_SIZE), targets.split(BATCH_SIZE), strict=True):
            optimiser.zero_grad()
            nn.functional.binary_cross_entropy_with_logits(
                network(batch).squeeze(1), batch_targets
            ).backward()
            optimiser.step()
    torch.set_flush_denormal(False)

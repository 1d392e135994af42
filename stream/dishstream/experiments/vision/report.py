"""The photo paper's threshold search, training curves and per-ingredient errors."""

import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from sklearn.metrics import precision_recall_fscore_support

from dishstream.experiments.vision.training import EpochMetrics
from dishstream.vision.arrays import FloatArray

_THRESHOLDS = [step / 20 for step in range(1, 20)]
_METRICS = ("precision", "recall", "f1")


def build_report(
    probabilities: FloatArray, targets: FloatArray, names: Sequence[str], history: Sequence[EpochMetrics]
) -> dict[str, Any]:
    """Return validation metrics at the threshold with the best micro-F1.

    `probabilities` and `targets` have shape (photo_count, len(names)).
    """
    search = [
        {"threshold": threshold, **_compute_metrics(targets, probabilities >= threshold, "micro")}
        for threshold in _THRESHOLDS
    ]
    best = max(search, key=lambda row: (row["f1"], -abs(row["threshold"] - 0.5)))
    predicted = probabilities >= best["threshold"]
    return {
        **best,
        "macro_f1": _compute_metrics(targets, predicted, "macro")["f1"],
        "weighted_f1": _compute_metrics(targets, predicted, "weighted")["f1"],
        "exact": float((predicted == targets).all(axis=1).mean()),
        "empty": float((~predicted.any(axis=1)).mean()),
        "best_epoch": int(np.argmax([epoch.validation_accuracy for epoch in history])) + 1,
        "epochs": [_serialize_epoch(epoch) for epoch in history],
        "search": search,
        "ingredients": {
            name: _summarize_errors(targets > 0, predicted, column, names)
            for column, name in enumerate(names)
        },
    }


def _serialize_epoch(epoch: EpochMetrics) -> dict[str, float]:
    return {
        "train_loss": epoch.train_loss,
        "train_accuracy": epoch.train_accuracy,
        "validation_loss": epoch.validation_loss,
        "validation_accuracy": epoch.validation_accuracy,
    }


def _compute_metrics(targets: Any, predicted: Any, average: str) -> dict[str, float]:
    values = precision_recall_fscore_support(targets, predicted, average=average, zero_division=0)
    return dict(zip(_METRICS, map(float, values), strict=False))


def _summarize_errors(targets: Any, predicted: Any, column: int, names: Sequence[str]) -> dict[str, Any]:
    false_negatives = targets[:, column] & ~predicted[:, column]
    confusions = Counter(
        names[other] for other in np.nonzero((predicted & ~targets)[false_negatives])[1].tolist()
    )
    return {
        "photos": int(targets[:, column].sum()),
        **_compute_metrics(targets[:, column], predicted[:, column], "binary"),
        "missed": int(false_negatives.sum()),
        "wrongly_named": int((predicted[:, column] & ~targets[:, column]).sum()),
        "mistaken_for": [name for name, _ in confusions.most_common(3)],
    }


def write_report(report: dict[str, Any], output_directory: Path) -> None:
    (output_directory / "report.json").write_text(
        json.dumps(report, indent=1, ensure_ascii=False), encoding="utf-8"
    )
    figure = Figure(figsize=(13, 4), layout="constrained")
    accuracy_axes, loss_axes, search_axes = figure.subplots(1, 3)
    epoch_numbers = range(1, len(report["epochs"]) + 1)
    for axes, metric in ((accuracy_axes, "accuracy"), (loss_axes, "loss")):
        for split in ("train", "validation"):
            axes.plot(
                epoch_numbers, [epoch[f"{split}_{metric}"] for epoch in report["epochs"]], ".-", label=split
            )
        axes.set(xlabel="epoch", ylabel=metric)
        axes.locator_params(axis="x", integer=True)
    for metric in _METRICS:
        search_axes.plot(_THRESHOLDS, [row[metric] for row in report["search"]], label=metric)
    search_axes.axvline(report["threshold"], color="grey", linestyle=":")
    search_axes.set(xlabel="threshold", ylabel="micro average")
    for axes in figure.axes:
        axes.legend()
    figure.savefig(output_directory / "curves.png")

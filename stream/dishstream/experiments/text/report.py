"""Rendering of the text paper's Table II, learning curves and confusion matrix."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from sklearn.metrics import ConfusionMatrixDisplay, confusion_matrix

from dishstream.experiments.text.experiment import PROPOSED, ExperimentResult
from dishstream.experiments.text.scores import Scores

_DECIMAL_METRICS = ("Loss", "Error (MAE)")
# Figures 3 to 5, as (split, metric).
_CURVES = (
    ("train", "Accuracy"),
    ("validation", "Accuracy"),
    ("train", "Loss"),
    ("validation", "Loss"),
    ("train", "Error (MAE)"),
    ("validation", "Precision"),
    ("validation", "F1 Score"),
    ("validation", "AUC"),
)


def format_table(scores: dict[str, list[Scores]]) -> str:
    """Return a Markdown table of each metric's mean and standard deviation over the runs."""
    columns = list(scores[PROPOSED][0])
    rows = [["Model", *columns]]
    rows += [
        [model, *(_format_cell(metric, [run[metric] for run in runs]) for metric in columns)]
        for model, runs in scores.items()
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths, strict=True))} |" for row in rows)


def save_figures(experiment: ExperimentResult, output_directory: Path) -> list[Path]:
    """Save the curves and the confusion matrix in `output_directory`, and return their paths."""
    figures = {
        output_directory / "curves.png": _plot_curves(experiment),
        output_directory / "confusion.png": _plot_confusion_matrix(experiment),
    }
    for path, figure in figures.items():
        figure.savefig(path, dpi=110)
    return list(figures)


def _format_cell(metric: str, values: list[float]) -> str:
    format_spec = ".4f" if metric in _DECIMAL_METRICS else ".2%"
    return f"{np.mean(values):{format_spec}} ± {np.std(values):{format_spec}}"


def _plot_curves(experiment: ExperimentResult) -> Figure:
    figure = Figure(figsize=(14, 6.5), layout="constrained")
    figure.suptitle(
        "The proposed model by epoch. A dot marks the best epoch; the loss includes the L2 penalty."
    )
    for axes, (split, metric) in zip(figure.subplots(2, 4).flat, _CURVES, strict=True):
        for run_number, fitted in enumerate(experiment.fitted_networks, 1):
            values = [scores[metric] for scores in getattr(fitted, split)]
            axes.plot(
                range(1, len(values) + 1),
                values,
                "-o",
                markevery=[fitted.best_epoch],
                label=f"run {run_number}",
            )
        axes.set(title=f"{'Training' if split == 'train' else 'Validation'} {metric}", xlabel="Epoch")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    figure.axes[0].legend()
    return figure


def _plot_confusion_matrix(experiment: ExperimentResult) -> Figure:
    runs = experiment.probabilities[PROPOSED]
    counts = sum(confusion_matrix(experiment.test.targets, probabilities > 0.5) for probabilities in runs)
    figure = Figure(figsize=(5.5, 4.5), layout="constrained")
    axes = figure.subplots()
    ConfusionMatrixDisplay(counts, display_labels=["veg", "non-veg"]).plot(
        ax=axes, cmap="Blues", values_format=",d"
    )
    axes.set_title(f"The proposed model on the test set, runs summed: {len(runs)}", fontsize=10)
    return figure

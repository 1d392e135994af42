"""Evaluation of predictions against labels: the paper's metrics, and precision and coverage of `value`."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from copy import copy
from typing import Any, NamedTuple

from dishstream.events.inputs import Dish
from dishstream.events.labels import NON_VEG, VEG, LabelValue
from dishstream.text.inference.predictions import PredictionBatch

Report = dict[str, Any]

_PROBABILITY_STEPS = 1_000
_CALIBRATION_BINS = 10
_MAX_MATRIX_CLASSES = 24
_SUMMARY_METRICS = ("accuracy", "precision", "recall", "f1", "auc", "answered", "value_precision")


class _Outcome(NamedTuple):
    expected: LabelValue
    best: LabelValue | None
    is_confident: bool
    probability: float


def strip_labels(dishes: Iterable[Dish]) -> list[Dish]:
    """Return copies of `dishes` without labels. A dish's own non-veg label would suppress a wrong claim."""
    copies = [copy(dish) for dish in dishes]
    for dish in copies:
        dish.labels = {}
    return copies


class DishEvaluation:
    """Accumulates outcome counts, not records. A label that the model lacks counts as an error."""

    def __init__(self) -> None:
        self._record_count = 0
        self._outcomes: dict[str, dict[str, Counter[_Outcome]]] = defaultdict(lambda: defaultdict(Counter))

    def add_batch(self, dishes: Sequence[Dish], predictions: PredictionBatch) -> None:
        """Add labelled `dishes` and the `predictions` made on copies of them without labels."""
        columns = {
            label: (column, (*classes, None)) for column, (label, classes) in enumerate(predictions.columns)
        }
        rows = (
            predictions.best.tolist(),
            predictions.is_confident.tolist(),
            (predictions.p * _PROBABILITY_STEPS).astype(int).tolist(),
        )
        for dish, best, is_confident, steps in zip(dishes, *rows, strict=True):
            self._record_count += bool(dish.labels)
            for label, expected in dish.labels.items():
                outcome = _Outcome(expected, None, False, 0)
                if label in columns:
                    column, classes = columns[label]
                    outcome = _Outcome(
                        expected,
                        classes[best[column]],
                        is_confident[column],
                        steps[column] / _PROBABILITY_STEPS,
                    )
                self._outcomes[label][dish.source][outcome] += 1

    def build_report(self) -> Report:
        """Return metrics per label and, under `sources`, per source. Undefined ratios are None."""
        labels: dict[str, Report] = {
            label: _compute_metrics(sum(sources.values(), Counter()))
            | {"sources": {source: _compute_metrics(sources[source]) for source in sorted(sources)}}
            for label, sources in self._outcomes.items()
        }
        return {
            "records": self._record_count,
            "labels": dict(sorted(labels.items(), key=lambda item: -item[1]["n"])),
        }


def _safe_divide(numerator: float, denominator: float) -> float | None:
    return numerator / denominator if denominator else None


def _format_value(value: LabelValue | None) -> str:
    return value if isinstance(value, str) else "none" if value is None else str(value).lower()


def _compute_metrics(outcomes: Counter[_Outcome]) -> Report:
    """Precision, recall and F1 refer to veg or true; for other labels, they are macro-averaged."""
    confusion: dict[str, Counter[str]] = defaultdict(Counter)
    predicted, answered, answered_correct = Counter[str](), Counter[str](), Counter[str]()
    calibration_gaps: dict[int, float] = defaultdict(float)
    for (expected, best, is_confident, probability), count in outcomes.items():
        confusion[_format_value(expected)][_format_value(best)] += count
        predicted[_format_value(best)] += count
        answered[_format_value(best)] += count * is_confident
        answered_correct[_format_value(best)] += count * (is_confident and best == expected)
        calibration_gaps[int(probability * _CALIBRATION_BINS)] += count * (probability - (best == expected))
    classes = {}
    for name in sorted(confusion.keys() | predicted.keys() - {"none"}):
        row = confusion.get(name, Counter())
        classes[name] = {
            "n": row.total(),
            "precision": _safe_divide(row[name], predicted[name]),
            "recall": _safe_divide(row[name], row.total()),
            "f1": _safe_divide(2 * row[name], predicted[name] + row.total()),
            "value_precision": _safe_divide(answered_correct[name], answered[name]),
            "value_recall": _safe_divide(answered_correct[name], row.total()),
        }
    total, averaged_metrics = outcomes.total(), ("precision", "recall", "f1")
    report: Report = {"n": total, "accuracy": sum(row[name] for name, row in confusion.items()) / total}
    values = {value for outcome in outcomes for value in outcome[:2]}
    if values <= {VEG, NON_VEG} or values <= {True, False}:
        positive: LabelValue = VEG if values <= {VEG, NON_VEG} else True
        report |= {
            metric: classes.get(_format_value(positive), {}).get(metric) for metric in averaged_metrics
        }
        report |= _compute_probability_metrics(outcomes, positive)
    else:
        report |= {
            metric: sum(classes[name][metric] or 0 for name in confusion) / len(confusion)
            for metric in averaged_metrics
        }
        report |= dict.fromkeys(("auc", "loss", "mae"))
    return report | {
        "calibration_error": sum(map(abs, calibration_gaps.values())) / total,
        "answered": answered.total() / total,
        "value_precision": _safe_divide(answered_correct.total(), answered.total()),
        "classes": classes,
        "confusion": {name: dict(sorted(row.items())) for name, row in sorted(confusion.items())},
    }


def _compute_probability_metrics(outcomes: Counter[_Outcome], positive: LabelValue) -> Report:
    """Return the AUC, log loss and MAE of a binary label whose positive class is `positive`."""
    counts_by_probability: dict[float, list[int]] = defaultdict(lambda: [0, 0])
    loss = error = 0.0
    for (expected, best, _, probability), count in outcomes.items():
        positive_probability = round(probability if best == positive else 1 - probability, 6)
        counts_by_probability[positive_probability][expected == positive] += count
        absolute_error = 1 - probability if best == expected else probability
        error += count * absolute_error
        loss -= count * math.log(max(1 - absolute_error, 0.5 / _PROBABILITY_STEPS))
    total, negatives, ordered_pairs = outcomes.total(), 0, 0.0
    for _, (negative_count, positive_count) in sorted(counts_by_probability.items()):
        ordered_pairs += positive_count * (negatives + negative_count / 2)
        negatives += negative_count
    return {
        "auc": _safe_divide(ordered_pairs, negatives * (total - negatives)),
        "loss": loss / total,
        "mae": error / total,
    }


def format_report(report: Report) -> str:
    """Format three tables per label: metrics by source, metrics by class, and the confusion matrix."""
    sections = []
    for label, score in report["labels"].items():
        sources = {source or "(no source)": metrics for source, metrics in score["sources"].items()}
        groups = [("all", score), *(sources.items() if len(sources) > 1 else ())]
        summary = [
            [
                name,
                metrics["n"],
                *(_format_percent(metrics[metric]) for metric in _SUMMARY_METRICS),
                _format_decimal(metrics["loss"]),
                _format_decimal(metrics["mae"]),
            ]
            for name, metrics in groups
        ]
        class_metrics = ("precision", "recall", "value_precision", "value_recall")
        classes = [
            [name, metrics["n"], *(_format_percent(metrics[metric]) for metric in class_metrics)]
            for name, metrics in score["classes"].items()
        ]
        tables = [
            [[label, "n", *_SUMMARY_METRICS, "loss", "mae"], *summary],
            [["class", "n", *class_metrics], *classes],
        ]
        if len(classes) <= _MAX_MATRIX_CLASSES:
            predicted = sorted(
                {name for row in score["confusion"].values() for name in row} | set(score["confusion"])
            )
            matrix = [
                [name, *(row.get(best, 0) for best in predicted)] for name, row in score["confusion"].items()
            ]
            tables.append([["true \\ best", *predicted], *matrix])
        sections.append("\n\n".join(map(_format_table, tables)))
    return "\n\n\n".join(sections)


def _format_percent(fraction: float | None) -> str:
    return "-" if fraction is None else f"{100 * fraction:.2f}%"


def _format_decimal(number: float | None) -> str:
    return "-" if number is None else f"{number:.3f}"


def _format_table(rows: Sequence[Sequence[Any]]) -> str:
    # Sources and classes are untrusted text, so terminal control characters are escaped.
    cells = [[text if text.isprintable() else repr(text) for text in map(str, row)] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(
        "  ".join([first.ljust(widths[0]), *map(str.rjust, rest, widths[1:], strict=True)])
        for first, *rest in cells
    )

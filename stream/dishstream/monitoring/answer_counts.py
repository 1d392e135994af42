"""Counts the answers and the null answers of each source, for the metrics and the Sources page."""

import time
from collections import Counter
from collections.abc import Mapping
from functools import partial

import numpy as np
import orjson
from numpy.typing import NDArray

from dishstream import limits
from dishstream.monitoring.cardinality import OVERFLOW_VALUE
from dishstream.monitoring.history import History
from dishstream.monitoring.metrics import Metrics
from dishstream.registry.base import Store, TableKey
from dishstream.text.inference.predictions import PredictionBatch
from dishstream.text.inference.withheld import WITHHELD_REASONS

ANSWERED = "answered"
_TABLE = "source-answers"
_OUTCOMES = (ANSWERED, *WITHHELD_REASONS[1:])
# A report's cost grows with its (source, label) pairs, and so does the interval, within these bounds.
_MIN_INTERVAL_SECONDS, _MAX_INTERVAL_SECONDS, _SECONDS_PER_PAIR = 1, 5, 0.04
# With very many sources, the interval exceeds that maximum.
_SECONDS_PER_SOURCE = 0.05
# The stored counts of a source are halved when they cover more dishes than this, so that they stay recent.
_WINDOW_SIZE = 20_000

# By label, then by `ANSWERED` or the `withheld` reason.
type AnswerCounts = dict[str, Counter[str]]


class AnswerCounter:
    def __init__(self, metrics: Metrics, history: History) -> None:
        self._metrics, self._history = metrics, history
        self._labels: list[str] = []
        # By source, of shape (labels, outcomes).
        self._counts: dict[str, NDArray[np.intp]] = {}
        self._reported_at = 0.0

    def add_predictions(self, predictions: PredictionBatch) -> None:
        if (labels := [label for label, _ in predictions.columns]) != self._labels:
            self._report_counts()
            self._labels = labels
        source_names, source_indices = predictions.dishes.sources
        shape = len(source_names), len(labels), len(_OUTCOMES)
        cells = predictions.withheld_reasons + shape[2] * np.arange(shape[1])
        cells += shape[1] * shape[2] * source_indices[:, None]
        totals = np.bincount(cells.ravel(), minlength=np.prod(shape)).reshape(shape)
        for source, counts in zip(source_names, totals, strict=True):
            key = (
                source if source in self._counts or len(self._counts) < limits.MAX_SOURCES else OVERFLOW_VALUE
            )
            self._counts[key] = counts + self._counts.get(key, 0)

    def report_if_due(self) -> None:
        interval = min(_SECONDS_PER_PAIR * len(self._counts) * len(self._labels), _MAX_INTERVAL_SECONDS)
        interval = max(interval, _MIN_INTERVAL_SECONDS, _SECONDS_PER_SOURCE * len(self._counts))
        if time.monotonic() - self._reported_at >= interval:
            self._report_counts()

    def _report_counts(self) -> None:
        increments: dict[str, AnswerCounts] = {}
        for source, counts in self._counts.items():
            increments[source] = {
                label: Counter(
                    {outcome: count for outcome, count in zip(_OUTCOMES, row, strict=True) if count}
                )
                for label, row in zip(self._labels, counts.tolist(), strict=True)
            }
            self._metrics.count_source_answers(source, increments[source])
        if increments:
            self._history.submit_write(partial(_add_answer_counts, increments))
        self._counts, self._reported_at = {}, time.monotonic()


def read_answer_counts(store: Store) -> dict[str, AnswerCounts]:
    return {source: _parse_counts(document) for source, document in store.items(_TABLE).items()}


def count_dishes(counts: AnswerCounts) -> int:
    return max((outcomes.total() for outcomes in counts.values()), default=0)


def _parse_counts(document: bytes | None) -> AnswerCounts:
    return {label: Counter(outcomes) for label, outcomes in orjson.loads(document or b"{}").items()}


def _add_answer_counts(increments: Mapping[str, AnswerCounts], store: Store) -> None:
    """The write is conditional, because every text worker adds to the same counts."""
    stored_sources = set(store.keys(_TABLE))
    new_sources = [source for source in increments if source not in stored_sources]
    omitted_sources = set(new_sources[max(0, limits.MAX_SOURCES - len(stored_sources)) :])
    while True:
        expected = {
            (_TABLE, source): store.get(_TABLE, source) for source in increments.keys() - omitted_sources
        }
        changes: dict[TableKey, bytes | None] = {}
        for key, document in expected.items():
            counts = _parse_counts(document)
            divisor = 2 if count_dishes(counts) > _WINDOW_SIZE else 1
            for label in {**counts, **increments[key[1]]}:
                retained = Counter({name: count // divisor for name, count in counts.get(label, {}).items()})
                counts[label] = retained + increments[key[1]].get(label, Counter())
            changes[key] = orjson.dumps(counts)
        if store.write(changes, expected):
            return

"""Bounds the number of Prometheus series, because sources, labels and classes come from user input."""

import threading
from collections.abc import Iterable

from prometheus_client import Gauge

from dishstream import limits

OVERFLOW_VALUE = "(other)"
MAX_LABEL_VALUES = {"source": 50, "label": 64, "class": 256, "reason": 32, "route": 64}
MAX_SERIES_PER_PART = 500

type LabelValues = tuple[str, ...]


class CardinalityLimiter:
    def __init__(self) -> None:
        self._known_values: dict[str, set[str]] = {name: set() for name in MAX_LABEL_VALUES}
        self._known_values_lock = threading.Lock()
        self._series: dict[tuple[Gauge, LabelValues], set[LabelValues]] = {}

    def limit_value(self, label_name: str, value: str) -> str:
        """Return `value`, truncated, or `OVERFLOW_VALUE` if it is new and `label_name` is at its limit."""
        value = value[: limits.MAX_LABEL_CHARS]
        with self._known_values_lock:
            known = self._known_values[label_name]
            if len(known) < MAX_LABEL_VALUES[label_name]:
                known.add(value)
            return value if value in known else OVERFLOW_VALUE

    def replace_series(
        self,
        gauge: Gauge,
        prefix: LabelValues,
        samples: Iterable[tuple[LabelValues, float]],
        *,
        higher_is_worse: bool,
    ) -> None:
        """Replace the series of `gauge` whose label values start with `prefix`.

        Each sample has the remaining label values and the gauge value. If samples collide or exceed
        `MAX_SERIES_PER_PART`, the worst values are retained, so that a limit cannot hide a regression.
        """
        retained: dict[LabelValues, float] = {}
        for labels, value in sorted(samples, key=lambda sample: sample[1], reverse=higher_is_worse):
            if len(retained) < MAX_SERIES_PER_PART:
                retained.setdefault((*prefix, *labels), value)
        for labels, value in retained.items():
            gauge.labels(*labels).set(value)
        for labels in self._series.get((gauge, prefix), set()) - retained.keys():
            gauge.remove(*labels)
        self._series[gauge, prefix] = set(retained)

"""A Prometheus histogram with weighted observations, which prometheus_client does not support."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import accumulate

from prometheus_client.core import HistogramMetricFamily
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from dishstream.events.topics import Role


class WeightedHistogram(Collector):
    """`buckets` are the inclusive upper bounds, in ascending order and without infinity."""

    def __init__(self, name: str, documentation: str, role: Role, buckets: Sequence[float]) -> None:
        self._name, self._documentation, self._role = name, documentation, role
        self._upper_bounds = [*buckets, float("inf")]
        self._counts = [0] * len(self._upper_bounds)
        self._sum = 0.0

    def observe(self, value: float, weight: int = 1) -> None:
        """Record `weight` observations of `value`."""
        self._counts[bisect_left(self._upper_bounds, value)] += weight
        self._sum += value * weight

    def collect(self) -> Iterator[HistogramMetricFamily]:
        family = HistogramMetricFamily(self._name, self._documentation, labels=["role"])
        buckets = zip(map(floatToGoString, self._upper_bounds), accumulate(self._counts.copy()), strict=True)
        family.add_metric([self._role], list(buckets), self._sum)
        yield family

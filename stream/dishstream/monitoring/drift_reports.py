"""Forwards drift alarms and scores to the logs, the metrics and the console's history."""

import time
from collections.abc import Sequence

import structlog

from dishstream.drift.signals import Alarm, DriftScores
from dishstream.monitoring.history import DriftPoint, History
from dishstream.monitoring.metrics import Metrics

_SCORE_INTERVAL_SECONDS = 2.0
_logger = structlog.get_logger()


class DriftReporter:
    def __init__(self, metrics: Metrics, history: History) -> None:
        self._metrics = metrics
        self._history = history
        self._last_scores: DriftScores = {}
        self._next_report_at = 0.0

    def report_drift(self, alarms: Sequence[Alarm], scores: DriftScores) -> None:
        """Report every alarm. Without an alarm, `scores` is rate-limited, so call this after every batch."""
        for alarm in alarms:
            _logger.warning("drift", signal=alarm.signal, source=alarm.source, change=alarm.summary)
            self._metrics.count_drift_alarm(alarm.signal)
            self._history.add_alarm(alarm)
        if alarms or (time.monotonic() >= self._next_report_at and scores != self._last_scores):
            self._last_scores = dict(scores)
            self._next_report_at = time.monotonic() + _SCORE_INTERVAL_SECONDS
            self._metrics.set_drift_scores(scores)
            self._history.add_drift_point(self._metrics.role, DriftPoint(scores=scores))

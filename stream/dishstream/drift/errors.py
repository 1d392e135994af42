"""Supervised drift detection: ADWIN on the prequential (predict-then-learn) error per label and source."""

from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Iterable
from itertools import islice
from math import sqrt
from statistics import fmean

from dishstream.drift.signals import Alarm, DriftScores, Signal

MAX_GROUPS = 4_096
_ADWIN_DELTA = 0.002
_MIN_ERROR_INCREASE = 0.03
_RECENT_WINDOW = 48
_ACCURACY_WINDOW = 200
_MIN_ACCURACY_SAMPLES = 10
_MAX_REPORTED_SOURCES = 20


class _ErrorTracker:
    """The error statistics of one stream of outcomes."""

    def __init__(self) -> None:
        # Imported lazily: River takes a second to import, and most commands do not need it.
        from river.drift import ADWIN

        self.adwin = ADWIN(delta=_ADWIN_DELTA)
        self.recent_outcomes: deque[tuple[str, bool]] = deque(maxlen=_RECENT_WINDOW)
        self.sample_count = 0
        self.accuracy = 0.0

    def detect_increase(self, source: str, correct: bool) -> float | None:
        """Add one outcome. Return the previous error rate if an increase is detected, otherwise None."""
        self.recent_outcomes.append((source, correct))
        self.sample_count += self.sample_count < _ACCURACY_WINDOW
        self.accuracy += (correct - self.accuracy) / self.sample_count
        adwin = self.adwin
        total, width = adwin.total + (not correct), adwin.width + 1
        adwin.update(0.0 if correct else 1.0)
        if not adwin.drift_detected or width <= adwin.width:
            return None
        before = float((total - adwin.total) / (width - adwin.width))
        return (
            before
            if adwin.estimation > before and self.recent_error - before >= _MIN_ERROR_INCREASE
            else None
        )

    @property
    def recent_error(self) -> float:
        return sum(not correct for _, correct in self.recent_outcomes) / len(self.recent_outcomes)

    @property
    def drift_score(self) -> float:
        """The recent error increase as a fraction of a detectable one, since ADWIN exposes no score."""
        baseline = float(self.adwin.estimation)
        detectable = _MIN_ERROR_INCREASE + 5 * sqrt(baseline * (1 - baseline) / _RECENT_WINDOW)
        return min(0.99, max(0.0, self.recent_error - baseline) / detectable)


class ErrorDriftDetector:
    """Monitors each (label, source) pair, and each label over all sources to cover new sources.

    The detector is not part of the learner's state: a restart resets it and changes no model.
    """

    def __init__(self) -> None:
        self.scores: DriftScores = {}
        self._labels: defaultdict[str, _ErrorTracker] = defaultdict(_ErrorTracker)
        self._groups: OrderedDict[tuple[str, str], _ErrorTracker] = OrderedDict()
        self._reported: set[tuple[str, str]] = set()

    def observe(self, outcomes: Iterable[tuple[str, str, bool]]) -> list[Alarm]:
        """Add `outcomes`, each (label, source, whether the prediction before learning was correct)."""
        alarms: list[Alarm] = []
        updated_labels: set[str] = set()
        for label, source, correct in outcomes:
            updated_labels.add(label)
            group, overall = self._get_or_create_group(label, source), self._labels[label]
            if (before := group.detect_increase(source, correct)) is not None:
                # ADWIN resets after a change. Reset the overall stream too, to avoid a duplicate alarm.
                overall.adwin = overall.adwin.clone()
                alarms.append(self._record_alarm(label, source, before, group.recent_error))
            if (before := overall.detect_increase(source, correct)) is not None:
                error_counts = Counter(name for name, is_correct in overall.recent_outcomes if not is_correct)
                top_source = error_counts.most_common(1)[0][0]
                # An already reported source raises the overall error whenever its volume grows.
                if (label, top_source) not in self._reported:
                    top_group = self._get_or_create_group(label, top_source)
                    top_group.adwin = top_group.adwin.clone()
                    alarms.append(self._record_alarm(label, top_source, before, overall.recent_error))
        if updated_labels:
            label_scores = (self._labels[label].drift_score for label in updated_labels)
            self.scores = {Signal.ERROR: 1.0 if alarms else max(label_scores)}
        return alarms

    def get_label_accuracy(self) -> dict[str, float]:
        """Return the accuracy per label, as a moving average over about 200 examples."""
        return {
            label: tracker.accuracy
            for label, tracker in self._labels.items()
            if tracker.sample_count >= _MIN_ACCURACY_SAMPLES
        }

    def get_group_accuracy(self) -> dict[tuple[str, str], float]:
        """Return the accuracy per (label, source) pair."""
        return {
            key: tracker.accuracy
            for key, tracker in self._groups.items()
            if tracker.sample_count >= _MIN_ACCURACY_SAMPLES
        }

    def get_source_accuracy(self) -> dict[str, float]:
        """Return the mean accuracy over each source's labels, for the most recently active sources."""
        accuracies = defaultdict(list)
        for (_, source), accuracy in reversed(self.get_group_accuracy().items()):
            accuracies[source].append(accuracy)
        return {source: fmean(values) for source, values in islice(accuracies.items(), _MAX_REPORTED_SOURCES)}

    def _get_or_create_group(self, label: str, source: str) -> _ErrorTracker:
        key = label, source
        if key not in self._groups:
            self._groups[key] = _ErrorTracker()
            if len(self._groups) > MAX_GROUPS:
                self._reported.discard(self._groups.popitem(last=False)[0])
        self._groups.move_to_end(key)
        return self._groups[key]

    def _record_alarm(self, label: str, source: str, before: float, after: float) -> Alarm:
        self._reported.add((label, source))
        source_clause = f", through source {source!r}" if source else ""
        summary = f"The error on {label} rose from {before:.0%} to {after:.0%}{source_clause}."
        return Alarm(signal=Signal.ERROR, summary=summary, source=source, label=label)

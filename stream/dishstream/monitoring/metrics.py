"""Declares every Prometheus metric. Workers update them once per batch, never once per record."""

import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, get_args

from prometheus_client import (
    CONTENT_TYPE_PLAIN_0_0_4,
    CollectorRegistry,
    Counter,
    Gauge,
    disable_created_metrics,
    generate_latest,
)

from dishstream.drift.signals import DriftScores, Signal
from dishstream.events.labels import LabelValue
from dishstream.events.outputs import ReviewReason
from dishstream.events.topics import INPUT_TOPICS, Role, Topic
from dishstream.monitoring.cardinality import CardinalityLimiter, LabelValues
from dishstream.monitoring.histogram import WeightedHistogram
from dishstream.registry.audits import AuditResult
from dishstream.registry.versions import TEXT_PART, Manifest

CONTENT_TYPE = CONTENT_TYPE_PLAIN_0_0_4
NO_SOURCE = "(none)"

_PART_KINDS = (TEXT_PART, "photo")
_TIME_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 1800)
_SIZE_BUCKETS = (1, 4, 16, 64, 256, 1024, 4096)
_COMMON_DEAD_LETTER_REASONS = ("invalid_json", "invalid_record", "too_large")
_OUTPUT_TOPICS = {
    Role.TEXT: (
        Topic.PREDICTIONS,
        Topic.IMAGES,
        Topic.EXAMPLES,
        Topic.REVIEW,
        Topic.CORRECTIONS,
        Topic.DEAD_LETTERS,
    ),
    Role.VISION: (Topic.INGREDIENTS, Topic.EXAMPLES, Topic.REVIEW, Topic.DEAD_LETTERS),
    Role.LEARNER: (Topic.DEAD_LETTERS,),
    Role.CATALOG: (Topic.PREDICTIONS, Topic.CORRECTIONS),
    Role.API: (),
}
_DRIFT_SIGNALS = {
    Role.TEXT: (Signal.UNKNOWN_WORDS, Signal.CONFIDENCE, Signal.CLASSES),
    Role.VISION: (Signal.EMBEDDINGS,),
    Role.LEARNER: (Signal.ERROR,),
    Role.CATALOG: (),
    Role.API: (),
}

disable_created_metrics()  # type: ignore[no-untyped-call]


class AnchorScore(NamedTuple):
    """A snapshot's scores on the anchors of one class from one source."""

    label: str
    source: str
    value: LabelValue
    accuracy: float
    forgetting: float


class Metrics:
    """Counters start at zero. An accuracy is absent until measured, because zero would indicate a failure."""

    def __init__(self, role: Role) -> None:
        self.role = role
        self.registry = CollectorRegistry()
        self._limiter = CardinalityLimiter()
        self._version_created_at: float | None = None
        counter, gauge, histogram = self._create_counter, self._create_gauge, self._create_histogram

        self._records_in = counter("records_in", "Records consumed from a topic.", "topic")
        self._records_out = counter("records_out", "Records produced to a topic.", "topic")
        self._dead_letters = counter("dead_letters", "Records that could not be processed.", "reason")
        self._lag = gauge("lag_records", "Uncommitted records of the role, over all replicas.", "topic")
        self._ready = gauge("ready", "1 when a model is loaded and the consumer group is joined.")
        self._stalled = gauge("stalled", "1 when this worker has lag and makes no progress.")
        self._log_up = gauge("log_up", "1 when the last attempt to read the lag succeeded.")
        self.batch_size = histogram("batch_size_records", "Records per batch.", _SIZE_BUCKETS)
        self.queue_time = histogram("queue_seconds", "Time from publication to consumption.", _TIME_BUCKETS)
        self.compute_time = histogram("compute_seconds", "Processing time per batch.", _TIME_BUCKETS)
        self.latency = histogram("latency_seconds", "Time from publication to output.", _TIME_BUCKETS)

        self._predictions = counter("answers", "Predictions, answered or unsure.", "label", "outcome")
        self._source_answers = counter(
            "source_answers", "Answers, by `withheld` reason.", "label", "source", "outcome"
        )
        self._claim_precision = gauge(
            "claim_precision_ratio", "Audited claim precision.", "statistic", "label", "source"
        )
        self._claims_refuted = gauge("claims_refuted", "1 when audits refute the target.", "label", "source")
        self._reviews = counter("reviews", "Records sent for review.", "reason")
        self._version = gauge("serving_version", "The model version in use.")
        self._version_age = gauge("serving_version_age_seconds", "Time since that version was created.")

        self._examples = counter("examples", "Examples learned or skipped.", "part", "outcome")
        self._gate_decisions = counter("gate_decisions", "Snapshots passed or refused.", "part", "outcome")
        self._gate_refusing = gauge("gate_refusing", "1 when the gate refused the latest snapshot.", "part")
        self._quarantines = counter("quarantines", "Quarantines created.")
        self._quarantined = gauge("quarantined_examples", "Examples that await a decision.", "source")
        self._accuracy = gauge("accuracy_ratio", "Recent prequential accuracy.", "part", "label")
        self._source_accuracy = gauge(
            "source_accuracy_ratio", "Recent prequential accuracy.", "part", "label", "source"
        )
        group = ("part", "label", "source", "class")
        self._anchor_accuracy = gauge("anchor_accuracy_ratio", "Accuracy on the anchors.", *group)
        self._forgetting = gauge("forgetting_ratio", "Best minus current anchor accuracy.", *group)
        self._drift_alarms = counter("drift_alarms", "Drift alarms raised.", "signal")
        self._drift_score = gauge("drift_score", "Drift statistic divided by its alarm threshold.", "signal")

        self._requests = counter("http_requests", "HTTP requests completed.", "route", "status")
        self._request_time = histogram("http_request_seconds", "HTTP request duration.", _TIME_BUCKETS)
        self._initialize_series()

    def render(self) -> bytes:
        """Return all metrics in the Prometheus text exposition format."""
        return generate_latest(self.registry)

    def count_records_in(self, topic: Topic, count: int) -> None:
        self._records_in.labels(self.role, topic).inc(count)

    def count_records_out(self, topic: Topic, count: int) -> None:
        self._records_out.labels(self.role, topic).inc(count)

    def count_dead_letters(self, reason: str, count: int = 1) -> None:
        self._dead_letters.labels(self.role, self._limiter.limit_value("reason", reason)).inc(count)

    def set_lag(self, topic: Topic, record_count: int) -> None:
        self._lag.labels(self.role, topic).set(record_count)

    def set_health(self, *, ready: bool, stalled: bool, log_up: bool) -> None:
        for gauge, value in ((self._ready, ready), (self._stalled, stalled), (self._log_up, log_up)):
            gauge.labels(self.role).set(value)

    def count_predictions(self, label: str, answered: int, total: int) -> None:
        """Count `total` predictions of `label`, of which `answered` have a non-null value."""
        label = self._limiter.limit_value("label", label)
        self._predictions.labels(self.role, label, "answered").inc(answered)
        self._predictions.labels(self.role, label, "unsure").inc(total - answered)

    def count_source_answers(self, source: str, counts: Mapping[str, Mapping[str, int]]) -> None:
        """`counts` is keyed by label, then by `answered` or a `withheld` reason."""
        for label, outcomes in counts.items():
            label_and_source = self._limit_label_and_source(label, source)
            for outcome, count in outcomes.items():
                self._source_answers.labels(self.role, *label_and_source, outcome).inc(count)

    def set_audit_results(self, results: Mapping[str, Mapping[str, AuditResult]]) -> None:
        """Replace the audit series. `results` is keyed by source, then by label."""
        series = [
            (self._limit_label_and_source(label, source), result)
            for source, by_label in results.items()
            for label, result in by_label.items()
        ]
        replace_series = self._limiter.replace_series
        for statistic in ("precision", "low", "high"):
            samples = [(labels, getattr(result, statistic)) for labels, result in series]
            replace_series(self._claim_precision, (self.role, statistic), samples, higher_is_worse=False)
        samples = [(labels, result.refuted) for labels, result in series]
        replace_series(self._claims_refuted, (self.role,), samples, higher_is_worse=True)

    def count_reviews(self, reason: ReviewReason, count: int = 1) -> None:
        self._reviews.labels(self.role, reason).inc(count)

    def set_serving_version(self, manifest: Manifest) -> None:
        self._version.labels(self.role).set(manifest.version)
        self._version_created_at = manifest.created

    def count_examples(self, part: str, *, learned: int = 0, skipped: int = 0) -> None:
        self._examples.labels(self.role, _get_part_kind(part), "learned").inc(learned)
        self._examples.labels(self.role, _get_part_kind(part), "skipped").inc(skipped)

    def record_gate_decision(self, part: str, passed: bool) -> None:
        self._gate_decisions.labels(self.role, _get_part_kind(part), "passed" if passed else "refused").inc()
        self._gate_refusing.labels(self.role, _get_part_kind(part)).set(not passed)

    def count_quarantine(self) -> None:
        self._quarantines.labels(self.role).inc()

    def set_quarantined_examples(self, counts_by_source: Mapping[str, int]) -> None:
        totals: defaultdict[LabelValues, int] = defaultdict(int)
        for source, count in counts_by_source.items():
            totals[self._limiter.limit_value("source", source or NO_SOURCE),] += count
        self._limiter.replace_series(self._quarantined, (self.role,), totals.items(), higher_is_worse=True)

    def set_accuracy(
        self, part: str, by_label: Mapping[str, float], by_source: Mapping[tuple[str, str], float]
    ) -> None:
        """Replace the prequential accuracies of `part`. `by_source` is keyed by `(label, source)`."""
        limiter, prefix = self._limiter, (self.role, _get_part_kind(part))
        label_samples = [((limiter.limit_value("label", label),), value) for label, value in by_label.items()]
        limiter.replace_series(self._accuracy, prefix, label_samples, higher_is_worse=False)
        source_samples = [(self._limit_label_and_source(*key), value) for key, value in by_source.items()]
        limiter.replace_series(self._source_accuracy, prefix, source_samples, higher_is_worse=False)

    def set_anchor_scores(self, part: str, scores: Iterable[AnchorScore]) -> None:
        """Replace the anchor accuracy and forgetting series of `part`."""
        limiter, prefix = self._limiter, (self.role, _get_part_kind(part))
        accuracy_samples, forgetting_samples = [], []
        for score in scores:
            labels = (
                *self._limit_label_and_source(score.label, score.source),
                limiter.limit_value("class", str(score.value).lower()),
            )
            accuracy_samples.append((labels, score.accuracy))
            forgetting_samples.append((labels, score.forgetting))
        limiter.replace_series(self._anchor_accuracy, prefix, accuracy_samples, higher_is_worse=False)
        limiter.replace_series(self._forgetting, prefix, forgetting_samples, higher_is_worse=True)

    def count_drift_alarm(self, signal: Signal) -> None:
        self._drift_alarms.labels(self.role, signal).inc()

    def set_drift_scores(self, scores: DriftScores) -> None:
        for signal, score in scores.items():
            self._drift_score.labels(self.role, signal).set(score)

    def record_http_request(self, route: str, status: int, seconds: float | None = None) -> None:
        """`route` is the URL pattern, not the path. Omit `seconds` for a streaming response."""
        self._requests.labels(self.role, self._limiter.limit_value("route", route), str(status)).inc()
        if seconds is not None:
            self._request_time.observe(seconds)

    def _create_counter(self, name: str, documentation: str, *label_names: str) -> Counter:
        return Counter(f"dishstream_{name}", documentation, ["role", *label_names], registry=self.registry)

    def _create_gauge(self, name: str, documentation: str, *label_names: str) -> Gauge:
        return Gauge(f"dishstream_{name}", documentation, ["role", *label_names], registry=self.registry)

    def _create_histogram(self, name: str, documentation: str, buckets: Sequence[float]) -> WeightedHistogram:
        histogram = WeightedHistogram(f"dishstream_{name}", documentation, self.role, buckets)
        self.registry.register(histogram)
        return histogram

    def _initialize_series(self) -> None:
        """Prometheus misses the first increase of a counter that it has never scraped at zero."""
        for topic in INPUT_TOPICS[self.role]:
            self.count_records_in(topic, 0)
            self.set_lag(topic, 0)
        for topic in _OUTPUT_TOPICS[self.role]:
            self.count_records_out(topic, 0)
        for dead_letter_reason in _COMMON_DEAD_LETTER_REASONS:
            self.count_dead_letters(dead_letter_reason, 0)
        for signal in _DRIFT_SIGNALS[self.role]:
            self._drift_alarms.labels(self.role, signal)
            self._drift_score.labels(self.role, signal)
        self.set_health(ready=False, stalled=False, log_up=True)
        self._version.labels(self.role)
        self._version_age.labels(self.role).set_function(self._compute_version_age)
        if self.role is Role.TEXT:
            self.count_predictions("type", 0, 0)
        if self.role in (Role.TEXT, Role.VISION):
            for review_reason in get_args(ReviewReason):
                self.count_reviews(review_reason, 0)
        if self.role is Role.LEARNER:
            self._quarantines.labels(self.role)
            for part in _PART_KINDS:
                self.count_examples(part)
                self._gate_refusing.labels(self.role, part)
                self._gate_decisions.labels(self.role, part, "passed")
                self._gate_decisions.labels(self.role, part, "refused")

    def _compute_version_age(self) -> float:
        return max(0.0, time.time() - self._version_created_at) if self._version_created_at else 0.0

    def _limit_label_and_source(self, label: str, source: str) -> tuple[str, str]:
        limit_value = self._limiter.limit_value
        return limit_value("label", label), limit_value("source", source or NO_SOURCE)


def _get_part_kind(part: str) -> str:
    """Map `photo/resnet50` to `photo`, so that a change of backbone breaks no query."""
    return part.partition("/")[0]

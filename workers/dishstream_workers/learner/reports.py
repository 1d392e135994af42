"""Reports training progress and new versions to the metrics, the console's history and the logs."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

import structlog

from dishstream.drift.errors import ErrorDriftDetector
from dishstream.events.examples import Quarantine
from dishstream.monitoring.drift_reports import DriftReporter
from dishstream.monitoring.history import History, Point, Refusal
from dishstream.monitoring.metrics import AnchorScore, Metrics
from dishstream.registry.audits import AuditResult
from dishstream.registry.quarantines import QuarantineReport
from dishstream.registry.versions import TEXT_PART, Manifest, Verdict
from dishstream.training.trainer import Trainer, TrainingResult

_logger = structlog.get_logger()


class LearnerReporter:
    def __init__(self, metrics: Metrics, history: History) -> None:
        self._metrics, self._history = metrics, history
        self._drift_reporter = DriftReporter(metrics, history)
        self._drift_by_part: dict[str, ErrorDriftDetector] = defaultdict(ErrorDriftDetector)
        self._reported_verdicts: dict[str, Verdict] = {}

    def report_training(self, result: TrainingResult) -> None:
        for part in result.learned_counts.keys() | result.skipped_counts.keys():
            self._metrics.count_examples(
                part, learned=result.learned_counts[part], skipped=result.skipped_counts[part]
            )
        for part, outcomes in result.outcomes.items():
            drift = self._drift_by_part[part]
            self._drift_reporter.report_drift(drift.observe(outcomes), drift.scores)

    def reset_accuracy(self) -> None:
        """Discard the prequential results before a replay, which may omit some of their examples."""
        self._drift_by_part.clear()

    def report_replay(self, result: TrainingResult) -> None:
        """Recompute the prequential accuracy. Any alarm was raised when the examples were first learned."""
        for part, outcomes in result.outcomes.items():
            self._drift_by_part[part].observe(outcomes)

    def report_quarantine(self, record: Quarantine, position: int) -> None:
        sources = [span.source for span in record.spans]
        _logger.warning("quarantined examples", id=record.id, sources=sources[:5], reason=record.reason)
        part = TEXT_PART if record.example_kind == "dish" else record.example_kind
        self._metrics.count_quarantine()
        self._history.add_refusal(
            Refusal(version=position, part=part, reason=record.reason, quarantines=[record.id])
        )

    def report_quarantined_counts(self, reports: Iterable[QuarantineReport]) -> None:
        pending_counts = Counter[str]()
        for report in reports:
            pending_counts.update(report.sources if report.status == "pending" else {})
        self._metrics.set_quarantined_examples(pending_counts)

    def report_audits(self, results: Mapping[str, Mapping[str, AuditResult]]) -> None:
        self._metrics.set_audit_results(results)

    def report_version(self, manifest: Manifest, trainer: Trainer, serving: Manifest) -> None:
        point = Point(
            version=manifest.version,
            refused=list(manifest.failed_verdicts),
            serving_version=serving.version,
            serving_accuracy={
                name: part.accuracy for name, part in serving.parts.items() if part.accuracy is not None
            },
        )
        for part, verdict in manifest.verdicts.items():
            if verdict != self._reported_verdicts.get(part):
                previous, self._reported_verdicts[part] = self._reported_verdicts.get(part), verdict
                self._metrics.record_gate_decision(part, verdict.passed)
                if not verdict.passed:
                    _logger.warning("the gate refused a snapshot", part=part, reason=verdict.reason)
                    if previous is None or previous.passed:
                        self._history.add_refusal(
                            Refusal(version=manifest.version, part=part, reason=verdict.reason)
                        )
            drift, scores = self._drift_by_part[part], trainer.parts[part].gate.scores
            self._metrics.set_accuracy(part, drift.get_label_accuracy(), drift.get_group_accuracy())
            self._metrics.set_anchor_scores(
                part, [AnchorScore(*group, *score) for group, score in scores.items()]
            )
            point.accuracy |= drift.get_label_accuracy()
            point.source_accuracy |= drift.get_source_accuracy()
            if verdict.accuracy is not None:
                point.anchor_accuracy[part], point.forgetting[part] = verdict.accuracy, verdict.forgetting
            if verdict.forgotten:
                point.forgotten[part] = verdict.forgotten
                point.most_forgotten[part] = verdict.forgotten[0].describe_group()
        self._history.add_point(point)
        if is_serving := serving.version == manifest.version:
            self._metrics.set_serving_version(manifest)
        _logger.info("new version", version=manifest.version, serving=is_serving)

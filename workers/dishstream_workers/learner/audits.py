"""Turns corrections of sampled dishes into audit records, and publishes the precisions that they give."""

from collections.abc import Iterable

from dishstream.events.examples import AuditAnswer, DishExample, LabelledExample
from dishstream.log.base import Log
from dishstream.operations.versions import append_control
from dishstream.registry.audits import AuditResult, AuditStore
from dishstream.registry.writer import RegistryWriter
from dishstream.snapshot import State
from dishstream.training.audits import AuditOutcomes, add_answer, estimate_precision, grade_claims
from dishstream_workers.learner.reports import LearnerReporter


class AuditController:
    """Its results are a function of the audit records, and no replay of the model changes them."""

    def __init__(self, target: float, log: Log, writer: RegistryWriter, reporter: LearnerReporter) -> None:
        self._target, self._log, self._writer, self._reporter = target, log, writer, reporter
        self._store = AuditStore(writer.versions.store)
        self._outcomes: AuditOutcomes = {}
        # The offset after the latest record in `_outcomes`.
        self._position = 0
        self._results: dict[str, dict[str, AuditResult]] = {}
        self._changed_sources: set[str] = set()
        self._ungraded_corrections: list[DishExample] = []

    def add_examples(self, examples: Iterable[LabelledExample]) -> None:
        self._ungraded_corrections += [
            example for example in examples if example.kind == "dish" and example.corrected
        ]

    def apply_answer(self, answer: AuditAnswer, position: int) -> None:
        if position > self._position:
            add_answer(self._outcomes, answer)
            self._position = position
            self._changed_sources.add(answer.source)

    def append_answers(self) -> None:
        """A retry after an outage may repeat a record, which is harmless."""
        sampled_ids = set(self._store.list_sampled_ids()) if self._ungraded_corrections else ()
        for example in self._ungraded_corrections:
            sample = self._store.get_sample(example.dish.id) if example.dish.id in sampled_ids else None
            if answer := sample and grade_claims(sample, example):
                append_control(self._log, answer)
        self._ungraded_corrections = []

    def save_results(self) -> None:
        if not self._changed_sources:
            return
        changed = {
            source: {
                label: estimate_precision(window.values(), self._target)
                for label, window in self._outcomes[source].items()
            }
            for source in self._changed_sources
        }
        self._results |= changed
        floors = {
            source: {
                label: result.min_probability for label, result in results.items() if result.min_probability
            }
            for source, results in self._results.items()
            if any(result.refuted for result in results.values())
        }
        self._writer.write_changes(AuditStore.build_result_changes(changed, floors))
        self._reporter.report_audits(self._results)
        self._changed_sources = set()

    def get_state(self) -> State:
        return State(meta={"outcomes": self._outcomes, "position": self._position})

    def restore(self, state: State) -> None:
        self._outcomes, self._position = state.meta["outcomes"], state.meta["position"]
        self._changed_sources = set(self._outcomes)

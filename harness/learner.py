"""Runs the learner worker in this process, on an embedded deployment with no other worker."""

from contextlib import ExitStack, closing

from dishstream.deployment import connect
from dishstream.events.examples import Flush
from dishstream.events.topics import Role, Topic
from dishstream.log.base import get_end_offsets, read_all
from dishstream.monitoring.history import History
from dishstream.monitoring.metrics import Metrics
from dishstream.operations.versions import append_control
from dishstream.registry.quarantines import list_quarantines
from dishstream.registry.versions import TEXT_PART
from dishstream.snapshot import unpack_state
from dishstream.text.inference.model import TextModel
from dishstream_workers.learner.reports import LearnerReporter
from dishstream_workers.learner.worker import LearnerWorker
from harness.dishes import build_examples


class InProcessLearner(ExitStack):
    def __init__(self, settings):
        super().__init__()
        deployment = self.enter_context(connect(settings))
        self.settings, self.log, self.versions = settings, deployment.log, deployment.versions
        self.history = self.enter_context(closing(History(self.versions.store)))
        self.metrics = Metrics(Role.LEARNER)
        self.restart()

    def restart(self):
        """Replace the worker without a clean shutdown."""
        reporter = LearnerReporter(self.metrics, self.history)
        self.worker, self._position = LearnerWorker(self.settings, self.log, self.versions, reporter), 0
        self.worker.assign([(Topic.EXAMPLES, 0)])

    def append_records(self, records, **fields):
        examples = build_examples(records, self._get_end_offset(), **fields)
        self.log.append(Topic.EXAMPLES, [(b"", example.to_json(), ()) for example in examples])

    def learn(self, records=(), **fields):
        """Append `records`, run until a version reflects the whole log, and return that version."""
        if records:
            self.append_records(records, **fields)
        flush_position = append_control(self.log, Flush())
        while self._position < self._get_end_offset() or self._get_latest_version() < flush_position:
            batches = []
            if self.worker.get_capacity() and self._position < self._get_end_offset():
                batches = [next(read_all(self.log, Topic.EXAMPLES, {0: self._position}))]
                self._position = batches[0].records[-1].offset + 1
            self._position = self.worker.process(batches).seek_offsets.get(
                (Topic.EXAMPLES, 0), self._position
            )
        return self.versions.get(self._get_latest_version())

    def list_quarantines(self):
        return list_quarantines(self.versions.store)

    def load_serving_model(self):
        part = self.versions.get_serving_manifest().parts[TEXT_PART]
        return TextModel.load(unpack_state(self.versions.get_blob(part)), self.settings)

    def _get_end_offset(self):
        return get_end_offsets(self.log, Topic.EXAMPLES)[0]

    def _get_latest_version(self):
        return max(self.versions.list_version_numbers(), default=0)

"""Gates snapshots and publishes them as versions. A refused part keeps its previous snapshot."""

import time
from typing import NamedTuple

import numpy as np

from dishstream.events.examples import GateRejection
from dishstream.log.base import Log
from dishstream.operations.versions import append_control
from dishstream.registry.versions import Manifest, Part, Verdict
from dishstream.registry.writer import RegistryWriter
from dishstream.snapshot import State, pack_state
from dishstream.training.regressions import Suspects
from dishstream.training.trainer import Trainer
from dishstream_workers.learner.reports import LearnerReporter

# In a backlog, a part is evaluated when its example count has grown by the larger of these two.
_MIN_GATE_INTERVAL = 250
_GATE_INTERVAL_FRACTION = 0.25


class _PendingSnapshot(NamedTuple):
    part: Part
    blob: bytes


class VersionPublisher:
    def __init__(self, log: Log, writer: RegistryWriter, reporter: LearnerReporter) -> None:
        self._log, self._writer, self._reporter = log, writer, reporter
        latest = writer.versions.list_manifests()[-1:]
        self.latest_version = latest[0].version if latest else 0
        self.has_unpublished_verdicts = False
        # The positions named by the `GateRejection` records in the log.
        self.fallback_positions: set[int] = set()
        self._published_positions = {part.position for manifest in latest for part in manifest.parts.values()}
        # By part: its example count when it was last evaluated.
        self._evaluated_counts: dict[str, int] = {}
        self._verdicts: dict[str, Verdict] = {}
        # By part: the last snapshot that passed, until it is published.
        self._pending: dict[str, _PendingSnapshot] = {}
        # A count-triggered snapshot may include the start of a mislabelled feed, so it is provisional
        # until it is published or the next one passes. These are the snapshots to revert to on a refusal.
        self._superseded: dict[str, _PendingSnapshot | None] = {}

    @property
    def passed_positions(self) -> set[int]:
        """Log offsets at which a snapshot passed the gate.

        A replay evaluates the gate at these offsets, so that a champion exists before mislabelled examples
        are read.
        """
        return self.fallback_positions | self._published_positions

    @property
    def failed_verdicts(self) -> dict[str, Verdict]:
        return {name: verdict for name, verdict in self._verdicts.items() if not verdict.passed}

    def get_pending_blob(self, name: str) -> bytes | None:
        """Return the last snapshot of part `name` that passed, unless it has been published."""
        return self._pending[name].blob if name in self._pending else None

    def has_unevaluated_parts(self, trainer: Trainer) -> bool:
        return any(
            part.example_count != self._evaluated_counts.get(name) for name, part in trainer.parts.items()
        )

    def count_examples_until_gate(self, trainer: Trainer) -> float:
        """A backlog is gated by count, so that mislabelled examples at its end face an earlier champion."""
        counts = (
            (self._evaluated_counts.get(name, 0), part.example_count) for name, part in trainer.parts.items()
        )
        return min(
            (
                evaluated + max(_MIN_GATE_INTERVAL, _GATE_INTERVAL_FRACTION * evaluated) - learned
                for evaluated, learned in counts
            ),
            default=_MIN_GATE_INTERVAL,
        )

    def invalidate_evaluations(self) -> None:
        """Make the next evaluation include unchanged parts."""
        self._evaluated_counts.clear()

    def reset(self) -> None:
        self._evaluated_counts, self._verdicts, self._pending, self._superseded = {}, {}, {}, {}

    def evaluate_parts(
        self,
        trainer: Trainer,
        position: int,
        force: bool,
        is_provisional: bool,
        suspects: Suspects,
    ) -> dict[str, Verdict]:
        """Snapshot and gate each part that has changed, and return the verdicts. `force` always passes."""
        verdicts = {}
        for name, part in trainer.parts.items():
            if part.example_count == self._evaluated_counts.get(name):
                continue
            snapshot, verdict = part.evaluate_snapshot(force, suspects)
            verdicts[name] = self._verdicts[name] = verdict
            self._evaluated_counts[name], self.has_unpublished_verdicts = part.example_count, True
            fallback = self._superseded.pop(name, self._pending.get(name))
            if verdict.passed:
                if is_provisional:
                    self._superseded[name] = self._pending.get(name)
                blob = pack_state(snapshot)
                self._pending[name] = _PendingSnapshot(Part.from_blob(blob, position, verdict.accuracy), blob)
            elif fallback:
                self._pending[name] = fallback
            else:
                self._pending.pop(name, None)
        return verdicts

    def publish_version(self, version: int, trainer: Trainer, replay_end: int) -> None:
        """Publish the pending snapshots as `version`. Every part must have been evaluated."""
        manifests = self._writer.versions.list_manifests()
        parts = dict(manifests[-1].parts) if manifests else {}
        if manifests and manifests[-1].version < replay_end:
            parts = {name: part for name, part in parts.items() if name in trainer.parts}
        blobs = {}
        for name, (part, blob) in self._pending.items():
            previous = parts.get(name)
            if not previous or self._verdicts[name].passed or part.position > previous.position:
                parts[name], blobs[part.digest] = part, blob
        manifest = Manifest(
            version=version,
            created=time.time(),
            parts=parts,
            verdicts=self._verdicts,
            learned=trainer.counts_by_source,
            exclusions=trainer.exclusions,
        )
        fallback_positions = {parts[name].position for name in manifest.failed_verdicts if name in parts}
        if new_positions := fallback_positions - self.fallback_positions:
            append_control(self._log, GateRejection(positions=sorted(new_positions)))
            self.fallback_positions |= new_positions
        is_serving = self._writer.publish_version(manifest, blobs)
        self.latest_version, self.has_unpublished_verdicts = version, False
        self._pending.clear()
        self._superseded.clear()
        serving = manifest if is_serving else self._writer.versions.get_serving_manifest()
        self._reporter.report_version(manifest, trainer, serving or manifest)

    def get_state(self) -> State:
        return State(
            {name: np.frombuffer(pending.blob, np.uint8) for name, pending in self._pending.items()},
            {
                "offers": {name: pending.part.position for name, pending in self._pending.items()},
                "refusals": sorted(self.fallback_positions),
            },
        )

    def restore(self, state: State) -> None:
        self.fallback_positions = set(state.meta["refusals"])
        for name, position in state.meta["offers"].items():
            blob = state.arrays[name].tobytes()
            self._pending[name] = _PendingSnapshot(Part.from_blob(blob, position), blob)

"""Waits until published records are learned, and starts temporary workers for roles that have none."""

import time
from collections.abc import Collection, Mapping
from contextlib import ExitStack

from tqdm import tqdm

from dishstream.deployment import Deployment
from dishstream.errors import DishstreamError
from dishstream.events.examples import ControlRecord
from dishstream.events.topics import INPUT_TOPICS, Offsets, Role, Topic
from dishstream.log.base import compute_lag
from dishstream.operations.versions import append_control
from dishstream.registry.versions import Manifest
from dishstream_workers.runtime.supervisor import Supervisor

_POLL_INTERVAL_SECONDS = 0.05
_RUNNING_CHECK_INTERVAL_SECONDS = 1


class TrainingClient(ExitStack):
    """A context manager that stops, on exit, the workers that it started."""

    def __init__(self, deployment: Deployment, may_start_workers: bool = True) -> None:
        super().__init__()
        self._may_start_workers = may_start_workers
        self._log, self._versions = deployment.log, deployment.versions
        self._supervisors: dict[Role, Supervisor] = {}
        self._checked_at: dict[Role, float] = {}

    def ensure_worker(self, role: Role) -> None:
        """Start a worker for `role` if none is running. Raises if a worker started earlier has exited."""
        if supervisor := self._supervisors.get(role):
            if supervisor.get_exited_roles():
                raise DishstreamError(f"the {role} worker exited; see its log output above")
        elif time.monotonic() >= self._checked_at.get(role, 0) + _RUNNING_CHECK_INTERVAL_SECONDS:
            self._checked_at[role] = time.monotonic()
            if self._may_start_workers and not self._log.is_running(role):
                self._supervisors[role] = self.enter_context(
                    Supervisor([role], {"DISHSTREAM_LOG_LEVEL": "warning"})
                )

    def wait_for_offsets(self, end_offsets: Mapping[Topic, Offsets]) -> None:
        """Block until the text and vision workers have committed `end_offsets`."""
        for role in (Role.TEXT, Role.VISION):
            for topic in end_offsets.keys() & INPUT_TOPICS[role]:
                lag = compute_lag(self._log, role, topic, end_offsets[topic])
                with tqdm(desc=topic, total=lag, unit=" records", leave=False, disable=None) as progress:
                    while lag:
                        self.ensure_worker(role)
                        time.sleep(_POLL_INTERVAL_SECONDS)
                        lag = compute_lag(self._log, role, topic, end_offsets[topic])
                        progress.update(progress.total - lag - progress.n)

    def submit_control(self, control: ControlRecord, parts: Collection[str] | None = None) -> Manifest:
        """Append `control`, wait for a version that reflects it, and return that version.

        Raises `DishstreamError` if any of `parts` (default: all) was refused by the gate or is under a hold.
        """
        position = append_control(self._log, control)
        with tqdm(desc="learning", total=position, unit=" examples", leave=False, disable=None) as progress:
            while max(self._versions.list_version_numbers(), default=0) < position:
                self.ensure_worker(Role.LEARNER)
                time.sleep(_POLL_INTERVAL_SECONDS)
                if not progress.disable:
                    lag = compute_lag(self._log, Role.LEARNER, Topic.EXAMPLES, {0: position})
                    progress.update(position - lag - progress.n)
        manifest = self._versions.list_manifests()[-1]
        required_parts = manifest.verdicts.keys() if parts is None else parts
        for name, verdict in manifest.failed_verdicts.items():
            if name in required_parts:
                raise DishstreamError(
                    f"the gate refused the {name} model of version {manifest.version}: {verdict.reason}. "
                    "Exclude a mislabelled source with `dishstream rebuild --without-source`, "
                    "or accept the change with `dishstream models promote --force`"
                )
        hold = self._versions.get_hold()
        if hold and set(hold.only or required_parts) & set(required_parts):
            raise DishstreamError(
                f"version {manifest.version} is trained, but a rollback or import holds another version; "
                "`dishstream models promote` releases the hold"
            )
        return manifest

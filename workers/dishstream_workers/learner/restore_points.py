"""Recent trainer states, in memory, so that a quarantine replays only the end of a long log."""

from collections import deque

from dishstream.snapshot import State, pack_state, unpack_state
from dishstream.training.trainer import Trainer
from dishstream_workers.learner.position import LogCursor

RESTORE_POINT_INTERVAL = 50_000
_MAX_RESTORE_POINTS = 2


class RestorePoints:
    def __init__(self) -> None:
        self._points: deque[tuple[LogCursor, bytes]] = deque(maxlen=_MAX_RESTORE_POINTS)

    def save_if_due(self, cursor: LogCursor, trainer: Trainer) -> None:
        last_position = self._points[-1][0].position if self._points else 0
        if cursor.position - last_position >= RESTORE_POINT_INTERVAL:
            self._points.append((cursor, pack_state(trainer.get_state())))

    def rewind_to(self, position: int) -> tuple[LogCursor, State] | None:
        """Discard the points after `position`, and return the latest that remains."""
        while self._points and self._points[-1][0].position > position:
            self._points.pop()
        return (self._points[-1][0], unpack_state(self._points[-1][1])) if self._points else None

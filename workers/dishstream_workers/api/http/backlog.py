"""Backpressure: rejects publish requests while the consumer lag is at its limit."""

import time

from dishstream.events.topics import Role, Topic
from dishstream.log.base import Log, compute_lag
from dishstream_workers.api.http.responses import HttpError

_CACHE_TTL_SECONDS = 1.0


class BacklogLimiter:
    """Queries the lag of `role` on `topic` at most once a second, and adds the records published since."""

    def __init__(self, log: Log, role: Role, topic: Topic, max_lag: int) -> None:
        self._log, self._role, self._topic, self._max_lag = log, role, topic, max_lag
        self._lag = 0
        self._cache_expiry = 0.0

    def get_lag(self) -> int:
        if time.monotonic() >= self._cache_expiry:
            self._lag = compute_lag(self._log, self._role, self._topic)
            self._cache_expiry = time.monotonic() + _CACHE_TTL_SECONDS
        return self._lag

    def check_capacity(self) -> None:
        """A request may cross `max_lag`; otherwise one with more records could never be accepted."""
        if (lag := self.get_lag()) >= self._max_lag:
            detail = (
                f"the {self._role} workers' lag on {self._topic} is {lag:,} records and "
                f"DISHSTREAM_MAX_BACKLOG is {self._max_lag:,}; retry later"
            )
            raise HttpError(429, "backlog", detail)

    def add_records(self, record_count: int) -> None:
        self._lag += record_count

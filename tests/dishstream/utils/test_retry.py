import threading
import time

import pytest
from structlog.testing import capture_logs

from dishstream.errors import ServiceUnavailableError
from dishstream.utils.retry import ShutdownRequestedError, retry_until_available


class RecordingEvent(threading.Event):
    """Records the timeout of each `wait` instead of blocking."""

    def __init__(self):
        super().__init__()
        self.timeouts = []

    def wait(self, timeout=None):
        self.timeouts.append(timeout)
        return self.is_set()


def make_action(failures):
    """Return an action that fails once per `(cause, duration)` in `failures`, then returns "done"."""
    remaining = iter(failures)

    def run_action():
        for cause, duration in remaining:
            time.sleep(duration)
            raise ServiceUnavailableError(cause)
        return "done"

    return run_action


def test_last_delay_repeats_and_each_new_cause_is_logged_once():
    stop, action = RecordingEvent(), make_action([("refused", 0)] * 3 + [("timeout", 0)])
    with capture_logs() as log_entries:
        assert retry_until_available(action, stop, "the log", (1, 2)) == "done"
    assert stop.timeouts == [1, 2, 2, 2]
    assert [entry.get("cause") for entry in log_entries] == ["refused", "timeout", None]


def test_failure_after_reset_interval_restarts_delays_and_is_logged_again():
    stop, action = RecordingEvent(), make_action([("refused", duration) for duration in (0, 0, 0.6, 0)])
    with capture_logs() as log_entries:
        retry_until_available(action, stop, "the log", (1, 2, 3), reset_after=0.5)
    assert stop.timeouts == [1, 2, 1, 2]
    assert [entry.get("cause") for entry in log_entries] == ["refused", "refused", None]


def test_stop_event_ends_retries():
    stop = threading.Event()
    stop.set()
    with pytest.raises(ShutdownRequestedError):
        retry_until_available(make_action([("refused", 0)]), stop, "the log")

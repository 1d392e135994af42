"""Blocking retries during an outage of the log or the registry."""

import math
import threading
import time
from collections.abc import Callable, Sequence

import structlog
import tenacity

from dishstream.errors import ServiceUnavailableError

_logger = structlog.get_logger()


class ShutdownRequestedError(Exception):
    """Ends the retries: the stop event was set during an outage, or the action is shutting down."""


def retry_until_available[Value](
    action: Callable[[], Value],
    stop: threading.Event,
    dependency: str,
    delays: Sequence[float] = (0.5,),
    *,
    reset_after: float = math.inf,
) -> Value:
    """Call `action` until it no longer raises `ServiceUnavailableError`, logging each new cause once.

    `dependency` names what is unavailable, such as "the log". `delays` are the seconds between attempts, and
    the last one repeats. An attempt that fails after more than `reset_after` seconds begins a new outage:
    `delays` restart and its cause is logged. Raises `ShutdownRequestedError` if `stop` is set between
    attempts.
    """
    logged_cause: str | None = None
    failure_count = 0
    attempt_start = time.monotonic()

    def record_failure(state: tenacity.RetryCallState) -> None:
        nonlocal logged_cause, failure_count
        if time.monotonic() - attempt_start > reset_after:
            logged_cause, failure_count = None, 0
        failure_count += 1
        cause = str(state.outcome and state.outcome.exception())
        if cause != logged_cause:
            logged_cause = cause
            _logger.warning(f"waiting for {dependency}", cause=cause)

    def sleep(seconds: float) -> None:
        nonlocal attempt_start
        if stop.wait(seconds):
            raise ShutdownRequestedError
        attempt_start = time.monotonic()

    value = tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(ServiceUnavailableError),
        after=record_failure,
        wait=lambda _: delays[min(failure_count, len(delays)) - 1],
        sleep=sleep,
    )(action)
    if logged_cause is not None:
        _logger.info(f"{dependency} is available again")
    return value

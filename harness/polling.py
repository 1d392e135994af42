"""The polling helper that tests, benchmarks and scripts share."""

import time
from collections.abc import Callable

from dishstream.errors import ServiceUnavailableError


def wait_until[Value](condition: Callable[[], Value], timeout: float = 90, interval: float = 0.03) -> Value:
    """Return the first truthy result of `condition`.

    An outage counts as false; other exceptions propagate. Raises `TimeoutError` after `timeout` seconds.
    """
    deadline = time.monotonic() + timeout
    while True:
        outage = None
        try:
            if value := condition():
                return value
        except ServiceUnavailableError as error:
            outage = error
        if time.monotonic() >= deadline:
            raise TimeoutError(f"condition was still false after {timeout} s") from outage
        time.sleep(interval)

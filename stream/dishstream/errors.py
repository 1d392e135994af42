"""Errors that a user can resolve. Each message is one line that states the remedy."""

from typing import Self


class DishstreamError(Exception):
    """Base class of errors that are displayed without a traceback."""


class ServiceUnavailableError(DishstreamError):
    """The log, the registry or the model hub is unavailable; a retry may succeed."""


class RecordRejectedError(DishstreamError):
    """One record cannot be processed. `reason` is a short code for dead letters and metrics."""

    def __init__(self, reason: str, detail: str, *, retryable: bool = False) -> None:
        super().__init__(detail)
        self.reason = reason
        self.retryable = retryable

    def strip_traceback(self) -> Self:
        """Return this error for storage as a result, without the traceback that references its batch."""
        self.__context__ = self.__cause__ = None
        return self.with_traceback(None)

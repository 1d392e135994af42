"""Structured logging to standard error, for the application and its libraries."""

import logging
import re
import sys
import threading
from collections.abc import Sequence
from typing import Any
from urllib.parse import unquote

import structlog
from pydantic import SecretStr
from structlog.typing import EventDict, Processor, WrappedLogger

from dishstream.settings import Settings

_MASK = "***"
_URL_CREDENTIALS = re.compile(r"(?<=://)[^/\s]*(?=@)")
# A signed URL carries its secret in the query.
_URL_QUERY = re.compile(r"(https?://[^\s?]{1,4096}\?)[^\s\"']+")
# These libraries log every retry during an outage, which the application logs once.
_NOISY_LOGGERS = (
    "aiokafka",
    "kafka",
    "faust",
    "mode",
    "urllib3",
    "huggingface_hub",
    "numba",
    "PIL",
    "matplotlib",
)


def configure_logging(settings: Settings) -> None:
    """Log JSON lines, or text if `log_format` is "text", or is "auto" and standard error is a terminal."""
    is_terminal = sys.stderr.isatty()
    as_text = settings.log_format == "text" or (settings.log_format == "auto" and is_terminal)
    shared_processors: list[Processor] = [
        structlog.contextvars.merge_contextvars,
        structlog.stdlib.add_log_level,
        structlog.processors.TimeStamper("%H:%M:%S" if as_text else "iso", utc=not as_text),
    ]
    formatter = structlog.stdlib.ProcessorFormatter(
        foreign_pre_chain=[*shared_processors, structlog.stdlib.add_logger_name],
        processors=[
            structlog.stdlib.ProcessorFormatter.remove_processors_meta,
            structlog.processors.format_exc_info,
            _Redactor(_collect_secrets(settings)),
            structlog.dev.ConsoleRenderer(colors=is_terminal, repr_native_str=True)
            if as_text
            else structlog.processors.JSONRenderer(),
        ],
    )
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(formatter)
    level = logging.getLevelNamesMapping()[settings.log_level.upper()]
    is_debug = level == logging.DEBUG
    logging.basicConfig(
        handlers=[handler], level=logging.INFO if is_debug else max(level, logging.WARNING), force=True
    )
    logging.captureWarnings(True)
    for name in _NOISY_LOGGERS:
        logging.getLogger(name).setLevel(logging.INFO if is_debug else logging.CRITICAL)
    application_logger = logging.getLogger("dishstream")
    application_logger.setLevel(level)
    structlog.configure(
        processors=[*shared_processors, structlog.stdlib.ProcessorFormatter.wrap_for_formatter],
        logger_factory=lambda *_: application_logger,
        wrapper_class=structlog.make_filtering_bound_logger(level),
    )
    sys.excepthook = _log_uncaught_exception
    threading.excepthook = lambda args: _log_uncaught_exception(
        args.exc_type, args.exc_value, args.exc_traceback
    )


def _log_uncaught_exception(*exc_info: Any) -> None:
    """Log the traceback as a single record, so that secrets in it are redacted."""
    structlog.get_logger().critical("uncaught exception", exc_info=exc_info)


def _collect_secrets(settings: Settings) -> list[str]:
    """Return the strings to redact, longest first, so that a secret that contains another is fully masked."""
    values = [value.get_secret_value() for _, value in settings if isinstance(value, SecretStr)]
    secrets = [value for value in values if "://" not in value]
    for value in values:
        for credentials in _URL_CREDENTIALS.findall(value):
            password = credentials.rpartition(":")[2]
            secrets += [password, unquote(password)]
    return sorted(filter(None, secrets), key=len, reverse=True)


class _Redactor:
    def __init__(self, secrets: Sequence[str]) -> None:
        self._secrets = secrets

    def __call__(self, logger: WrappedLogger, method: str, event: EventDict) -> EventDict:
        return {
            key: value if key in ("level", "timestamp") else self._redact_value(value)
            for key, value in event.items()
        }

    def _redact_value(self, value: Any) -> Any:
        if value is None or isinstance(value, int | float):
            return value
        if isinstance(value, dict):
            return {str(key): self._redact_value(item) for key, item in value.items()}
        if isinstance(value, list | tuple | set):
            return [self._redact_value(item) for item in value]
        text = str(value)
        for secret in self._secrets:
            text = text.replace(secret, _MASK)
        return _URL_QUERY.sub(rf"\1{_MASK}", _URL_CREDENTIALS.sub(_MASK, text))

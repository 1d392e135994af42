"""Setup, output and error reporting that the commands share."""

import re
import sys
import time
from collections.abc import Iterable
from datetime import datetime
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from dishstream.deployment import Deployment
    from dishstream.settings import Settings

_SECONDS_PER_UNIT = {"s": 1, "m": 60, "h": 3_600, "d": 86_400}


def initialize_settings(**overrides: Any) -> Settings:
    """Load the settings, with `overrides` taking precedence over the environment, and configure logging."""
    from dishstream.settings import load_settings
    from dishstream_workers.runtime.logging import configure_logging

    settings = load_settings(**overrides)
    configure_logging(settings)
    return settings


def open_deployment(**overrides: Any) -> Deployment:
    """Connect to the configured deployment. It is closed when the command exits."""
    from dishstream.deployment import connect

    return click.get_current_context().with_resource(connect(initialize_settings(**overrides)))


def print_status(text: str) -> None:
    click.echo(escape_control_characters(text), err=True)


def escape_control_characters(text: str) -> str:
    """Escape control characters other than newline, so that untrusted text cannot control the terminal."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", lambda match: ascii(match[0])[1:-1], text)


def write_lines(lines: Iterable[bytes]) -> None:
    if text := b"\n".join(lines):
        sys.stdout.buffer.write(text + b"\n")
        sys.stdout.buffer.flush()


class ErrorReporter:
    """Prints each record error when it occurs, so that a command can continue and exit with status 1."""

    def __init__(self) -> None:
        self.count = 0

    def report(self, error: object) -> None:
        self.count += 1
        print_status(str(error))

    def raise_if_any(self) -> None:
        if self.count:
            raise click.ClickException(f"{self.count:,} of the records failed; the others were processed")


class TimestampType(click.ParamType):
    """Converts an ISO 8601 time, or a duration before now such as 2h, to Unix milliseconds."""

    name = "time"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        if duration := re.fullmatch(r"(\d+(?:\.\d+)?)([smhd])", value):
            return int(1000 * max(0, time.time() - float(duration[1]) * _SECONDS_PER_UNIT[duration[2]]))
        try:
            return int(1000 * datetime.fromisoformat(value).timestamp())
        except ValueError:
            self.fail(
                f"{value!r} is not a time; expected 2027-01-31T14:00, or 2h for two hours ago", param, ctx
            )

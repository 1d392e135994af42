"""Conversion of times to comparable integers."""

import time
from datetime import UTC, datetime


def get_time_ms() -> int:
    return time.time_ns() // 1_000_000


def to_microseconds(moment: datetime) -> int:
    """Return Unix microseconds. A time without a zone is taken as UTC."""
    return round((moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp() * 1e6)

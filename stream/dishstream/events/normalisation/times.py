"""Parses `updated_at`. Only formats with one possible reading are accepted."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime

from pydantic import TypeAdapter, ValidationError

# The entry of `unread` for a record whose `updated_at` was not parsed, so that its order is unknown.
INVALID_TIME_ENTRY = "updated_at: unsupported time format"

_DATETIME_ADAPTER = TypeAdapter(datetime)
_DAY_NUMBER = re.compile(r"[3-6]\d{4}(?:\.\d+)?")
_SPREADSHEET_EPOCH, _UNIX_EPOCH = datetime(1899, 12, 30), datetime(1970, 1, 1, tzinfo=UTC)
# Unix microseconds, or nanoseconds.
_MICROSECONDS = re.compile(r"(\d{16})(?:\d{3})?")
# A zone name after a numeric offset, as Go and Java write it, is redundant.
_YEAR_FIRST = re.compile(
    r"(?P<date>\d{4}[-/]\d\d[-/]\d\d|\d{8}(?=T))(?P<time>[T ][\d:.,]+)? ?"
    r"(?:(?:UTC|GMT)?(?P<offset>[+-]\d\d(?::?\d\d)?|Z)(?: [A-Z]{3,5}|\[[\w/+-]+\])?|UTC|GMT)?"
)
# The library's parser guesses the order of numbers and ignores what follows the zone, such as "PM".
_HTTP_DATE = re.compile(
    r"(?:[A-Za-z]{3,9}, )?\d\d?[ -][A-Za-z]{3}[ -]\d{4} \d\d:\d\d(?::\d\d)? (?:GMT|UTC?|[+-]\d{4})"
)


def parse_time(text: str) -> datetime | None:
    # As a Unix time, a spreadsheet's day number would be in 1970, and the record would count as stale.
    if _DAY_NUMBER.fullmatch(text):
        return _SPREADSHEET_EPOCH + timedelta(seconds=round(float(text) * 86_400))
    with suppress(ValidationError):
        return _DATETIME_ADAPTER.validate_python(text)
    with suppress(ValueError, OverflowError):
        if match := _MICROSECONDS.fullmatch(text):
            return _UNIX_EPOCH + timedelta(microseconds=int(match[1]))
        if match := _YEAR_FIRST.fullmatch(text):
            date, time, offset = match.groups("")
            return datetime.fromisoformat(date.replace("/", "-") + (time or "T00") + offset)
        if _HTTP_DATE.fullmatch(text):
            return parsedate_to_datetime(text)
    return None

"""Tombstones: messages with a key and a null value, which delist a dish or withdraw a correction."""

from dishstream import limits
from dishstream.errors import RecordRejectedError
from dishstream.events.serialization.framing import build_registry_required_error, get_schema_id
from dishstream.events.topics import Message


def build_tombstone(id_: str) -> Message:
    id_ = id_.strip()
    if not 0 < len(id_) <= limits.MAX_ID_CHARS:
        raise RecordRejectedError(
            "invalid_record", f"id must have 1 to {limits.MAX_ID_CHARS} characters, got {len(id_)}"
        )
    try:
        return id_.encode(), None, ()
    except UnicodeEncodeError:
        raise RecordRejectedError("invalid_record", f"id must be UTF-8 text, got {id_[:40]!r}") from None


def find_tombstone_error(key: bytes | None) -> RecordRejectedError | None:
    """Return the reason that a tombstone's `key` is no id. With a schema registry, no key is framed here."""
    if not key:
        return RecordRejectedError("invalid_record", "a tombstone requires an id as its key")
    if schema_id := get_schema_id(key):
        return build_registry_required_error("the tombstone's key is not text", schema_id)
    return None

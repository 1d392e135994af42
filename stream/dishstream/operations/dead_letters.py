"""Reads dead letters and republishes their original records."""

import base64
from collections import defaultdict
from collections.abc import Iterable, Iterator

from pydantic import TypeAdapter

from dishstream.errors import RecordRejectedError
from dishstream.events.outputs import DeadLetter
from dishstream.events.serialization.framing import get_schema_id
from dishstream.events.serialization.json import Parser
from dishstream.events.topics import Headers, Message, Offsets, Topic
from dishstream.log.base import Log, read_all
from dishstream.registry.base import Store, TableKey

DEAD_LETTER_PARSER: Parser[DeadLetter] = Parser(DeadLetter, max_bytes=16 << 20)
_REPLAY_OFFSETS_KEY: TableKey = ("dead-letters", "replayed")
_OFFSETS_ADAPTER: TypeAdapter[Offsets] = TypeAdapter(Offsets)
_REPLAYABLE_TOPICS = (Topic.DISHES, Topic.CORRECTIONS, Topic.IMAGES)


def read_dead_letters(log: Log, since: Offsets | None = None) -> Iterator[DeadLetter]:
    for batch in read_all(log, Topic.DEAD_LETTERS, since):
        letters = DEAD_LETTER_PARSER.parse_all([record.value or b"" for record in batch.records])
        yield from (letter for letter in letters if isinstance(letter, DeadLetter))


def extract_original_record(letter: DeadLetter, headers: Headers = ()) -> tuple[Topic, Message]:
    """Return the topic and message that `letter` holds. Raises `RecordRejectedError` if not replayable."""
    if letter.topic not in _REPLAYABLE_TOPICS:
        raise RecordRejectedError(
            "invalid_record", f"topic {letter.topic!r} does not support replay; publish the record again"
        )
    try:
        value = base64.b64decode(letter.value_base64 or "") if letter.value is None else letter.value.encode()
        key = base64.b64decode(letter.key_base64 or "") or (letter.key or "").encode()
    except ValueError:
        raise RecordRejectedError(
            "invalid_record", "value_base64 or key_base64 is not valid base64"
        ) from None
    is_tombstone = letter.value is None and letter.value_base64 is None
    # Only a framed key makes a tombstone worth replaying. Any other letter has lost its value.
    if letter.truncated or (is_tombstone and not get_schema_id(key)):
        raise RecordRejectedError(
            "invalid_record", "the dead letter's value is truncated or missing; publish the record again"
        )
    return Topic(letter.topic), (key or None, None if is_tombstone else value, headers)


def publish_records(log: Log, records: Iterable[tuple[Topic, Message]]) -> int:
    """Append each message to its topic, and return the number of messages."""
    outgoing: dict[Topic, list[Message]] = defaultdict(list)
    for topic, message in records:
        outgoing[topic].append(message)
    for topic, messages in outgoing.items():
        log.append(topic, messages)
    return sum(map(len, outgoing.values()))


def replay_retryable(log: Log, store: Store) -> int:
    """Republish each retryable dead letter once, and return the count. A repeated failure adds a new one."""
    offsets = _OFFSETS_ADAPTER.validate_json(store.get(*_REPLAY_OFFSETS_KEY) or b"{}")
    offset_ranges = log.get_offset_ranges(Topic.DEAD_LETTERS)
    replayed_count = 0
    for batch in read_all(log, Topic.DEAD_LETTERS, dict(offsets)):
        records = [record for record in batch.records if record.offset in offset_ranges[batch.partition]]
        letters = DEAD_LETTER_PARSER.parse_all([record.value or b"" for record in records])
        retryable = (
            extract_original_record(letter, record.headers)
            for record, letter in zip(records, letters, strict=True)
            if isinstance(letter, DeadLetter) and letter.retryable
        )
        replayed_count += publish_records(log, retryable)
        if records:
            offsets[batch.partition] = records[-1].offset + 1
            store.write({_REPLAY_OFFSETS_KEY: _OFFSETS_ADAPTER.dump_json(offsets)})
    return replayed_count

"""The catalog's rows, and the values that are derived for them."""

import re
import unicodedata
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, Literal, NamedTuple

import orjson
from xxhash import xxh3_64_intdigest

from dishstream.catalog.compression import decompress_prediction
from dishstream.events.inputs import Dish
from dishstream.events.labels import Labels, LabelValue
from dishstream.events.ordering import RecordVersion
from dishstream.events.serialization.json import DISH_PARSER
from dishstream.utils.letters import BASE_LETTERS

Cause = Literal["record", "delisting", "correction", "withdrawal", "model", "photo"]
# The `values_id`, `fingerprint` and `prediction_hash` of a delisted dish.
DELISTED = 0
_MAX_TERM_CHARS = 40
# Scripts without spaces, from Thai to Hangul, are indexed by character.
_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
# `\w` excludes the vowel signs of Indic scripts.
_SEARCH_TERM = re.compile(rf"[{_UNSPACED}]|(?:[^\W_{_UNSPACED}]|[\u0900-\u0dff])+")
_ASCII_FOLD_TABLE = re.sub(rb"[^a-z0-9]", b" ", bytes(range(256)).lower())
_BASE_LETTER_TABLE = str.maketrans(BASE_LETTERS | dict.fromkeys("'’ʼ", ""))
_DIACRITICS = re.compile("[\u0300-\u036f]")


class DishRow(NamedTuple):
    number: int
    """The order of first arrival, which is the order of a listing."""
    id: bytes
    source_hash: int
    values_id: int
    search_terms: str
    record_digest: str
    updated_at: int | None
    """The latest `updated_at` of any record with this id, in Unix microseconds."""
    received: int
    """The log timestamp of the record or of its delisting, in Unix milliseconds."""
    log_partition: int
    log_offset: int
    fingerprint: int
    prediction_hash: int
    revision: int
    last_correction: str
    """The position of the newest correction in the history as a JSON array, or empty."""
    change: bytes
    """What produced this revision. See `encode_change`."""
    record: bytes
    """JSON that parses to the `Dish`, in any layout. Empty if only a delisting was received."""
    prediction: bytes | None
    """Compressed JSON, or None if the dish is delisted."""

    @property
    def record_version(self) -> RecordVersion:
        return RecordVersion(self.updated_at, self.received, self.log_partition, self.log_offset)

    def load_dish(self) -> Dish:
        return DISH_PARSER.parse(self.record)

    def load_prediction(self) -> bytes | None:
        return self.prediction and decompress_prediction(self.prediction)

    def to_history_row(self) -> HistoryRow:
        return HistoryRow(
            self.number, self.revision, self.values_id, self.record_digest, self.change, self.record
        )


class HistoryRow(NamedTuple):
    number: int
    revision: int
    values_id: int
    record_digest: str
    change: bytes
    record: bytes


class PendingRow(NamedTuple):
    id: bytes
    published: int
    due: int


class AnswerSummary(NamedTuple):
    """What the catalog indexes and compares of a prediction. Many dishes have the same one."""

    values_id: int
    members: str
    """The non-null values, as `encode_member` strings."""
    identity: bytes
    """Identifies the values, the `corrected` flags and the options' values."""

    def compute_fingerprint(self, record_digest: str) -> int:
        return xxh3_64_intdigest(record_digest.encode() + self.identity) >> 1


def compute_hash(data: bytes) -> int:
    """Return a hash that fits a signed 64-bit column."""
    return xxh3_64_intdigest(data) >> 1


def format_record(record: bytes) -> bytes:
    """Return a stored `record` as one line of JSON, without default values or outer whitespace."""
    return DISH_PARSER.dump(DISH_PARSER.parse(record))


def encode_change(at: int, cause: Cause, version: int, **attribution: Any) -> bytes:
    return orjson.dumps({"at": at, "cause": cause, "version": version, **attribution})


def encode_member(label: str, value: LabelValue | None) -> str:
    """Return the substring of `members` for `label` with `value`, or with any value if that is None."""
    text = f",{orjson.dumps(label).decode()}:"
    return text if value is None else text + orjson.dumps(value).decode()


def decode_members(members: str) -> Labels:
    values: Labels = orjson.loads(f"{{{members[1:]}}}")
    return values


def summarize_prediction(document: bytes) -> tuple[str, AnswerSummary]:
    """Return the `record_digest` and the summary of the prediction `document`."""
    prediction = orjson.loads(document)
    answers = prediction["labels"]
    values_id, members = _encode_values(tuple(answers), tuple([item["value"] for item in answers.values()]))
    record_digest = prediction.get("record_digest", "")
    identity: list[object] = [values_id]
    if b'"corrected"' in document:
        identity += sorted(label for label, answer in answers.items() if answer.get("corrected"))
    for option in prediction.get("options", ()):
        identity += option["name"], _get_values(option["labels"])
    return record_digest, AnswerSummary(values_id, members, orjson.dumps(identity))


def extract_search_terms(text: str) -> list[str]:
    """Return the words of `text`, without case or diacritics."""
    if text.isascii():
        words = text.encode().translate(_ASCII_FOLD_TABLE).decode().split()
        return words if len(text) <= _MAX_TERM_CHARS else [word[:_MAX_TERM_CHARS] for word in words]
    folded = unicodedata.normalize("NFC", _DIACRITICS.sub("", unicodedata.normalize("NFKD", text).casefold()))
    return [term[:_MAX_TERM_CHARS] for term in _SEARCH_TERM.findall(folded)]


def extract_name_terms(name: str) -> list[str]:
    """Return the search terms of `name`, then their spellings with base letters and without apostrophes."""
    terms = extract_search_terms(name)
    if name.isascii() and "'" not in name:
        return terms
    variants = extract_search_terms(
        unicodedata.normalize("NFD", name).casefold().translate(_BASE_LETTER_TABLE)
    )
    return terms + [term for term in variants if term not in terms]


def _get_values(answers: Mapping[str, Any]) -> str:
    return _encode_values(tuple(answers), tuple([answer["value"] for answer in answers.values()]))[1]


@lru_cache(maxsize=8192)
def _encode_values(labels: tuple[str, ...], values: tuple[LabelValue | None, ...]) -> tuple[int, str]:
    pairs = zip(labels, values, strict=True)
    members = "".join(sorted(encode_member(label, value) for label, value in pairs if value is not None))
    return compute_hash(members.encode()), members

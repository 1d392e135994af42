"""Records of the `corrections` topic.

Reviewers key their records by dish id, so compaction keeps only the last one, even if it is malformed.
Each valid record is therefore copied to a journal entry: a record of the same topic with a unique key.
"""

import dataclasses
from functools import cached_property
from typing import Annotated, Any, NamedTuple

import orjson
from pydantic import BaseModel, ConfigDict, Field, StringConstraints

from dishstream import limits
from dishstream.errors import RecordRejectedError
from dishstream.events.digest import compute_record_digest
from dishstream.events.inputs import Description, Dish, Id, Source, Text
from dishstream.events.labels import (
    BUILT_IN_LABELS,
    CONTENT_LABELS,
    VEG,
    Labels,
    LabelValue,
    normalise_label_name,
)
from dishstream.events.normalisation.legends import NO_LEGENDS, Legends
from dishstream.events.normalisation.records import normalise_dish
from dishstream.events.records import decode_key, decode_value
from dishstream.events.serialization.json import DISH_PARSER, Parser
from dishstream.events.tombstones import build_tombstone, find_tombstone_error
from dishstream.events.topics import Message, Record

DIET_LABELS = frozenset(BUILT_IN_LABELS).difference(CONTENT_LABELS)
_JOURNAL_KEY_PREFIX, _PHOTO_CONFLICT_KEY_PREFIX = b"\0correction/", b"\0photo-conflict/"
# Without `updated_at`, because a reviewer's copy of a record must not take part in the order of records.
_OMITTED_FIELDS = ("id", "labels", "type", "updated_at")
_RECORD_FIELDS = frozenset(field.name for field in dataclasses.fields(Dish)).difference(_OMITTED_FIELDS)
_PLACEHOLDER_NAME = "Dish"


def is_claim(label: str, value: LabelValue | None) -> bool:
    """Whether `value` is veg, a diet that holds, or the absence of an allergen or food."""
    return label in BUILT_IN_LABELS and value in ((VEG, True) if label in DIET_LABELS else (False,))


def is_warning(label: str, value: LabelValue | None) -> bool:
    return label in BUILT_IN_LABELS and value is not None and not is_claim(label, value)


class Attribution(BaseModel):
    model_config = ConfigDict(str_strip_whitespace=True, coerce_numbers_to_str=True)

    reviewer: Text = Field(default="", description="Who made this change.")
    reason: Description = Field(default="", description="Why it was made.")


class _Metadata(Attribution):
    record_digest: Annotated[str, StringConstraints(max_length=64)] = Field(
        default="", description="The `record_digest` of the record that the reviewer saw."
    )


class CorrectionEvent(_Metadata):
    """A reviewer's labels. It may have any field of a dish; those it omits are the current record's."""

    id: Id = Field(default="", description="Required without `item_name`.")
    labels: dict[str, LabelValue | None] = Field(default={}, description="A null value withdraws that label.")
    item_name: Text = ""
    source: Source = ""


class Position(NamedTuple):
    """The total order of corrections, which is independent of the order in which partitions are read."""

    timestamp: int = 0
    partition: int = 0
    offset: int = 0


class Correction(_Metadata):
    """A parsed correction or withdrawal. This is also the format of a journal entry."""

    id: str
    labels: dict[str, LabelValue | None] = {}
    # The dish fields that the reviewer gave or, once bound, those of the complete record.
    record: dict[str, Any] = {}
    # The feed's own labels on that record. None until the correction is bound to a record of the catalog.
    feed_labels: Labels | None = None
    # The labels whose claim the lexicon ruled out for that record when the journal entry was written.
    overruled_labels: list[str] | None = None
    withdraws_all: bool = False
    # Set on a journal entry whose original could not be learned, because it had no `item_name`.
    is_example: bool = False
    position: Position = Position()

    @property
    def is_bound(self) -> bool:
        return self.feed_labels is not None

    @property
    def may_remove_claim(self) -> bool:
        """Whether it has a warning or a withdrawal."""
        return self.withdraws_all or any(
            value is None or is_warning(label, value) for label, value in self.labels.items()
        )

    @property
    def has_claim(self) -> bool:
        return any(is_claim(*item) for item in self.labels.items())

    @property
    def assigned_labels(self) -> Labels:
        return {label: value for label, value in self.labels.items() if value is not None}

    @cached_property
    def dish(self) -> Dish | None:
        """`record` as an unlabelled dish, or None if it has no name."""
        return DISH_PARSER.validate(self.record | {"id": self.id}) if "item_name" in self.record else None

    @cached_property
    def content_digest(self) -> str:
        """The digest of the record that the reviewer saw, or empty if that is unknown."""
        return self.record_digest or (compute_record_digest(self.dish) if self.dish else "")

    def is_consistent_with(self, dish: Dish) -> bool:
        """Whether nothing that the reviewer stated about the record differs from `dish`."""
        digest = compute_record_digest(dish)
        if self.record_digest or self.is_bound or not self.record:
            return self.content_digest in ("", digest)
        return compute_record_digest(DISH_PARSER.validate(dump_record_fields(dish) | self.record)) == digest

    def bind(self, dish: Dish) -> "Correction":
        """Return this correction with the complete record of `dish`, which must be consistent with it."""
        record = dump_record_fields(dish) | {"source": dish.source}
        # A photo is not part of the digest, so the reviewer may have seen an earlier one.
        record["image"] = self.record.get("image") or dish.image
        return Correction(
            **self.model_dump(include={"id", "labels", "reviewer", "reason", "position"}),
            record=record,
            feed_labels=dish.labels,
            is_example=self.dish is None,
        )

    def to_message(self) -> Message:
        """Return the record that a reviewer's program would publish."""
        metadata = self.model_dump(
            include={"reviewer", "reason", "record_digest", "feed_labels"}, exclude_defaults=True
        )
        fields = self.record | {"id": self.id, "labels": self.labels} | metadata
        return self.id.encode(), orjson.dumps(fields), ()

    def to_journal_message(self) -> Message:
        suffix = b"%d/%d/%d/%d/" % (*self.position, self.is_bound) + self.id.encode()
        return _JOURNAL_KEY_PREFIX + suffix, self.model_dump_json(exclude_defaults=True).encode(), ()


class PhotoConflict(BaseModel):
    """Written by the catalog worker when a dish's photo starts or stops contradicting its text."""

    id: str
    is_open: bool
    timestamp: int

    def to_journal_message(self) -> Message:
        return _PHOTO_CONFLICT_KEY_PREFIX + self.id.encode(), self.model_dump_json().encode(), ()


class _WireMetadata(_Metadata):
    feed_labels: Labels | None = None


_METADATA_PARSER: Parser[_WireMetadata] = Parser(_WireMetadata)
_JOURNAL_PARSER: Parser[Correction] = Parser(Correction, max_bytes=4 * limits.MAX_RECORD_BYTES)
_PHOTO_CONFLICT_PARSER: Parser[PhotoConflict] = Parser(PhotoConflict)


def dump_record_fields(dish: Dish) -> dict[str, Any]:
    fields = orjson.loads(DISH_PARSER.dump(dish))
    return {name: value for name, value in fields.items() if name in _RECORD_FIELDS}


def build_withdrawal(dish_id: str, attribution: Attribution) -> Message:
    """Return a tombstone, with the reviewer and the reason in its headers."""
    key, _, _ = build_tombstone(dish_id)
    fields = attribution.model_dump(include={"reviewer", "reason"}, exclude_defaults=True)
    return key, None, [(name, text.encode(errors="replace")) for name, text in fields.items()]


def is_journal_record(record: Record) -> bool:
    return (record.key or b"").startswith((_JOURNAL_KEY_PREFIX, _PHOTO_CONFLICT_KEY_PREFIX))


def parse_correction_record(
    record: Record, partition: int, legends: Legends = NO_LEGENDS
) -> Correction | PhotoConflict | RecordRejectedError:
    try:
        if is_journal_record(record):
            is_correction = (record.key or b"").startswith(_JOURNAL_KEY_PREFIX)
            return (_JOURNAL_PARSER if is_correction else _PHOTO_CONFLICT_PARSER).parse(record.value or b"")
        correction = (
            _parse_tombstone(record) if record.value is None else _parse_value(record, record.value, legends)
        )
    except RecordRejectedError as error:
        return error.strip_traceback()
    correction.position = Position(record.timestamp, partition, record.offset)
    return correction


def parse_correction(fields: Any, legends: Legends = NO_LEGENDS, default_id: str = "") -> Correction:
    """Validate a decoded correction. Raises `RecordRejectedError`."""
    metadata = _METADATA_PARSER.validate(fields)
    dish_fields = {
        name: value
        for name, value in fields.items()
        if name not in _WireMetadata.model_fields and value is not None
    }
    if default_id and dish_fields.get("id", "") == "":
        dish_fields["id"] = default_id
    if metadata.feed_labels is None:
        dish, has_name = _normalise_partial_dish(dish_fields, legends)
    else:
        # A bound record is already normalised.
        dish, has_name = DISH_PARSER.validate(dish_fields), True
    labels = dict.fromkeys(_find_withdrawn_labels(fields)) | dish.labels
    if not labels:
        raise RecordRejectedError("invalid_record", 'a correction requires `labels`, such as {"type": "veg"}')
    # An explicitly empty field is a statement about the record, unlike an omitted one.
    record = {name: value for name, value in dish_fields.items() if name in _RECORD_FIELDS and not value}
    record |= dump_record_fields(dish)
    if not has_name:
        del record["item_name"]
    return Correction(id=dish.id, labels=labels, record=record, **metadata.model_dump())


def _normalise_partial_dish(fields: dict[str, Any], legends: Legends) -> tuple[Dish, bool]:
    """Return the dish, and whether `fields` named it. A name is optional if there is an id."""
    try:
        return normalise_dish(fields, legends), True
    except RecordRejectedError:
        if "item_name" in fields or not str(fields.get("id", "")).strip():
            raise
    return normalise_dish(fields | {"item_name": _PLACEHOLDER_NAME}, legends), False


def _find_withdrawn_labels(fields: dict[str, Any]) -> list[str]:
    labels = fields.get("labels")
    names = [name for name, value in labels.items() if value is None] if isinstance(labels, dict) else []
    normalised = [normalise_label_name(name) for name in names if name.strip()]
    # The normaliser resolves a synonym such as `milk` only for a label that has a value.
    probe = {"item_name": _PLACEHOLDER_NAME, "labels": {name: True for name in normalised if name != "type"}}
    return [*normalise_dish(probe).labels, *{"type"}.intersection(normalised)] if normalised else []


def _parse_value(record: Record, value: bytes, legends: Legends) -> Correction:
    correction = parse_correction(decode_value(value, record.headers), legends, decode_key(record.key))
    # Compaction and tombstones use the key, so a correction under another key could not be withdrawn.
    if record.key and decode_key(record.key) != correction.id:
        key_text = record.key[:40].decode(errors="replace")
        detail = f"a correction's key must equal its id, got key {key_text!r} and id {correction.id[:40]!r}"
        raise RecordRejectedError("invalid_record", detail)
    return correction


def _parse_tombstone(record: Record) -> Correction:
    if error := find_tombstone_error(record.key):
        raise error
    if not decode_key(record.key):
        raise RecordRejectedError("invalid_record", "a tombstone requires the dish id as its key")
    headers = {name: (value or b"").decode(errors="replace") for name, value in record.headers}
    return Correction(
        id=decode_key(record.key),
        withdraws_all=True,
        reviewer=headers.get("reviewer", "")[: limits.MAX_NAME_CHARS],
        reason=headers.get("reason", "")[: limits.MAX_DESCRIPTION_CHARS],
    )

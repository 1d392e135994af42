"""Reads the catalog for routes and commands. Results serialize to the models in `catalog.views`."""

from collections.abc import Sequence
from typing import Any

import orjson

from dishstream.catalog.database import Catalog
from dishstream.catalog.rows import DishRow, format_record
from dishstream.catalog.search import DishFilter
from dishstream.errors import RecordRejectedError
from dishstream.events.corrections import is_claim
from dishstream.events.inputs import Dish
from dishstream.events.labels import BUILT_IN_LABELS, LabelValue, normalise_label_name, normalise_labels
from dishstream.events.normalisation.headings import match_flag
from dishstream.serving.correction_rules import MEAT_FREE_LABELS, find_contradicted_claims
from dishstream.serving.corrections import CorrectionIndex

type Document = dict[str, Any]
MAX_SEARCH_CHARS = 512
_MAX_CURSOR_DIGITS = 18


def build_filter(text: str, source: str | None, labels: Sequence[str]) -> DishFilter:
    """Each of `labels` is `name:value`. Raises `RecordRejectedError` for an invalid one."""
    if len(text) > MAX_SEARCH_CHARS:
        detail = f"search length {len(text):,} exceeds the maximum of {MAX_SEARCH_CHARS} characters"
        raise RecordRejectedError("invalid_request", detail)
    return DishFilter(text, source, [_parse_label_filter(label) for label in labels if label])


class CatalogReader:
    def __init__(self, catalog: Catalog, corrections: CorrectionIndex) -> None:
        self._catalog, self._corrections = catalog, corrections

    def get_entry(self, dish_id: str) -> Document:
        with self._catalog.open_session() as session:
            row = _require_record(session.get_dish(_encode_id(dish_id)), dish_id)
            return self._build_entry(row, session.get_photo(row.id))

    def get_dish(self, dish_id: str) -> Dish:
        with self._catalog.open_session() as session:
            return _require_record(session.get_dish(_encode_id(dish_id)), dish_id).load_dish()

    def list_entries(self, dish_filter: DishFilter, cursor: str, limit: int) -> Document:
        """Return one page. A dish whose id is the search text precedes the first page's `limit` dishes."""
        if cursor and not (cursor.isascii() and cursor.isdigit() and len(cursor) <= _MAX_CURSOR_DIGITS):
            raise RecordRejectedError(
                "invalid_request", f"cursor {cursor[:40]!r} is not from a previous page"
            )
        searched_id = _encode_id(dish_filter.text)
        with self._catalog.open_session() as session:
            rows = session.list_dishes(dish_filter, int(cursor or 0), limit + 1)
            next_cursor = str(rows[limit - 1].number) if len(rows) > limit else None
            rows = [row for row in rows[:limit] if row.id != searched_id]
            if searched_id and not cursor:
                rows[:0] = session.list_dishes(dish_filter._replace(text="", id=searched_id), 0, 1)
            photos = session.get_photos([row.id for row in rows])
        return {"dishes": [self._build_entry(row, photos.get(row.id)) for row in rows], "cursor": next_cursor}

    def get_history(self, dish_id: str) -> Document:
        with self._catalog.open_session() as session:
            row = _require_record(session.get_dish(_encode_id(dish_id)), dish_id)
            revisions = session.list_revisions(row)
            values_by_id = session.get_values({revision.values_id for revision in revisions})
        history = []
        before: Document = {}
        for revision in revisions:
            change, after = orjson.loads(revision.change), values_by_id.get(revision.values_id, {})
            changes = {
                label: {"before": before.get(label), "after": after.get(label)}
                for label in sorted(before.keys() | after.keys())
                if before.get(label) != after.get(label)
            }
            record = orjson.loads(format_record(revision.record)) if change["cause"] == "record" else None
            attribution = {name: change.get(name) or None for name in ("reviewer", "reason", "labels")}
            history.append(change | attribution | {"record": record, "changes": changes})
            before = after
        return {"id": row.id.decode(), "history": history}

    def _build_entry(self, row: DishRow, photo: bytes | None) -> Document:
        dish_id, prediction = row.id.decode(), row.load_prediction()
        return {
            "id": dish_id,
            "record": orjson.Fragment(format_record(row.record)),
            "record_digest": row.record_digest,
            "delisted": prediction is None,
            "received": row.received,
            "prediction": prediction and orjson.Fragment(prediction),
            "photo": photo and orjson.Fragment(photo),
            "corrections": self._describe_corrections(row) if dish_id in self._corrections else [],
        }

    def _describe_corrections(self, row: DishRow) -> list[Document]:
        dish = row.load_dish()
        resolution = self._corrections.resolve_dish(dish)
        labels = resolution.labels
        outranked = set(find_contradicted_claims(labels, labels))
        if self._corrections.has_unsettled_photo_conflict(dish):
            outranked.update(label for label in MEAT_FREE_LABELS if is_claim(label, labels.get(label)))
        return [
            {
                "label": label,
                "value": correction.labels[label],
                "status": "outranked" if label in outranked else status,
                "reviewer": correction.reviewer,
                "reason": correction.reason,
                "at": correction.position.timestamp,
            }
            for status, corrections in (("active", resolution.active), ("lapsed", resolution.lapsed))
            for label, correction in corrections.items()
        ]


def _encode_id(dish_id: str) -> bytes:
    return dish_id.strip().encode(errors="replace")


def _require_record(row: DishRow | None, dish_id: str) -> DishRow:
    if row is None or not row.record:
        raise RecordRejectedError("not_found", f"the catalog has no dish with the id {dish_id[:100]!r}")
    return row


def _parse_label_filter(text: str) -> tuple[str, LabelValue | None]:
    name, _, value = text.encode(errors="replace").decode().partition(":")
    try:
        if not value.strip():
            raise ValueError("expected a name and a value, such as type:veg or peanut:null")
        name = normalise_label_name(name)
        if name not in BUILT_IN_LABELS and (flag := match_flag(name)):
            # An empty page would suggest that no dish has this allergen.
            raise ValueError(f"use the built-in label {flag.get_label(True)[0]!r}")
        return (name, None) if value.strip().lower() == "null" else normalise_labels({name: value}).popitem()
    except ValueError as error:
        raise RecordRejectedError("invalid_request", f"label filter {text[:100]!r}: {error}") from None

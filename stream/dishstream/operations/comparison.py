"""Compares two model versions on the catalog's dishes."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Literal, NamedTuple

import orjson

from dishstream.catalog.database import Catalog
from dishstream.catalog.rows import decode_members, summarize_prediction
from dishstream.catalog.search import DishFilter
from dishstream.events.columns import DishColumns
from dishstream.events.corrections import is_claim, is_warning
from dishstream.events.labels import LabelValue
from dishstream.serving.dish_predictor import DishPredictor

_BATCH_SIZE = 2_000
type ChangeKind = Literal["claim_gained", "warning_lost", "claim_lost", "warning_gained", "other"]
# From the most dangerous to the least.
CHANGE_KINDS: tuple[ChangeKind, ...] = (
    "claim_gained",
    "warning_lost",
    "claim_lost",
    "warning_gained",
    "other",
)


class DishDifference(NamedTuple):
    kind: ChangeKind
    """The most dangerous kind among `changes`."""
    id: str
    source: str
    item_name: str
    changes: dict[str, dict[str, LabelValue | None]]
    """`before` and `after` by label, the most dangerous first."""

    def __str__(self) -> str:
        changes = ", ".join(
            f"{label} {_format_value(change['before'])} -> {_format_value(change['after'])}"
            for label, change in self.changes.items()
        )
        return f"{self.kind.replace('_', ' '):14}  {self.id}  {self.item_name}: {changes}"


def compare_versions(
    catalog: Catalog, predictor: DishPredictor, old: int, new: int
) -> Iterator[DishDifference]:
    """Yield each listed dish with a `value` that differs between the versions. Corrections apply to both.

    Dishes are in the order of `CHANGE_KINDS`. They are spooled to disk, so memory use is bounded.
    """
    with ExitStack() as stack:
        spools = {kind: stack.enter_context(tempfile.TemporaryFile()) for kind in CHANGE_KINDS}
        for difference in _find_differences(catalog, predictor, old, new):
            spools[difference.kind].write(orjson.dumps(tuple(difference)) + b"\n")
        for spool in spools.values():
            spool.seek(0)
            yield from (DishDifference(*orjson.loads(line)) for line in spool)


def _format_value(value: LabelValue | None) -> str:
    return value if isinstance(value, str) else orjson.dumps(value).decode()


def _find_differences(
    catalog: Catalog, predictor: DishPredictor, old: int, new: int
) -> Iterator[DishDifference]:
    predictor.refresh()
    models = [predictor.load_version(version) for version in (old, new)]
    after = 0
    while True:
        with catalog.open_session() as session:
            rows = session.list_dishes(DishFilter(), after, _BATCH_SIZE)
        if not rows:
            return
        after, dishes = rows[-1].number, DishColumns([row.load_dish() for row in rows])
        documents = [predictor.predict_json(dishes, served=model) for model in models]
        for row, pair in enumerate(zip(*documents, strict=True)):
            old_members, new_members = (summarize_prediction(document)[1].members for document in pair)
            if old_members != new_members:
                old_values, new_values = decode_members(old_members), decode_members(new_members)
                ranked = sorted(
                    (_rank_change(label, old_values.get(label), new_values.get(label)), label)
                    for label in old_values | new_values
                    if old_values.get(label) != new_values.get(label)
                )
                changes = {
                    label: {"before": old_values.get(label), "after": new_values.get(label)}
                    for _, label in ranked
                }
                dish = dishes[row]
                yield DishDifference(
                    CHANGE_KINDS[ranked[0][0]], dish.id, dish.source, dish.item_name, changes
                )


def _rank_change(label: str, before: LabelValue | None, after: LabelValue | None) -> int:
    """Return an index into `CHANGE_KINDS`."""
    kinds = (
        is_claim(label, after),
        is_warning(label, before),
        is_claim(label, before),
        is_warning(label, after),
    )
    return (*kinds, True).index(True)

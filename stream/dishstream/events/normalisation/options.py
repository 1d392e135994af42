"""Options that control how columns or keys are mapped to the fields of a record."""

from collections.abc import Mapping
from dataclasses import dataclass, field

CORRECTION_COLUMNS = ("reviewer", "reason", "record_digest")
# The name of a correction that gives none.
NO_NAME = "\x00"


@dataclass(frozen=True)
class MappingOptions:
    # (field, heading) pairs. An empty heading means that no column maps to the field.
    columns: tuple[tuple[str, str], ...] = ()
    # (label, heading) pairs, in addition to the built-in labels.
    labels: tuple[tuple[str, str], ...] = ()
    # If False, an invalid label does not reject its row. Labels are still read, because a row that is marked
    # non-veg must never be predicted veg.
    needs_labels: bool = True
    # A correction needs only an id and labels, and may have the columns in `CORRECTION_COLUMNS`.
    are_corrections: bool = False
    veg_is: int | None = None
    ingredients_complete: bool = False
    source: str | None = None
    # Applies to every record, and overrides the entries of `stored_legends` that have the same code.
    legend: Mapping[str, str] | None = None
    stored_legends: Mapping[str, Mapping[str, str]] = field(default_factory=dict)

    @property
    def modifies_records(self) -> bool:
        return bool(self.columns or self.labels or self.source or self.ingredients_complete or self.legend)

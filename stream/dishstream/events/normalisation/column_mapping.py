"""The result of mapping columns to fields, and the errors that prevent a mapping."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from dishstream.errors import RecordRejectedError
from dishstream.events.normalisation.headings import Role


class ColumnMappingError(RecordRejectedError):
    """The columns cannot be mapped without an explicit option from the user."""

    def __init__(self, detail: str) -> None:
        super().__init__("invalid_record", detail)


@dataclass
class ColumnMapping:
    """The column indices of each field and label."""

    fields: dict[str, list[int]] = field(default_factory=dict)
    labels: dict[str, int] = field(default_factory=dict)
    # Index of the column that contains a JSON object of labels.
    label_object_index: int | None = None
    # Maps 0, 1, yes and no in the `type` column to veg or non_veg.
    type_codes: dict[str, str] = field(default_factory=dict)
    # The heading and role of each other column of a dish.
    details: dict[int, tuple[str, Role]] = field(default_factory=dict)
    # The columns whose text, with the source, name and ingredients, gives a row its derived id.
    identity_indices: list[int] = field(default_factory=list)
    # Headings of the non-empty columns that are not mapped.
    unread: list[str] = field(default_factory=list)


def format_missing_name_message(header: Sequence[str]) -> str:
    return (
        f"no item_name among {format_names(header)}; specify the name column with --column item_name=HEADING"
    )


def format_names(names: Sequence[str]) -> str:
    formatted = ", ".join(repr(name.strip()[:40]) for name in names[:12])
    return (formatted or "no columns") + (f" and {len(names) - 12} more" if len(names) > 12 else "")

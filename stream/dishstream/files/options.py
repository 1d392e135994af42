"""User-supplied options that control how a file is read."""

import codecs
from dataclasses import dataclass

from dishstream.events.normalisation.options import MappingOptions

FORMATS = ("jsonl", "json", "csv", "tsv", "xlsx", "parquet", "names")
FIELDS = (
    "item_name", "ingredients", "description", "image", "id", "source", "type", "ingredients_complete",
    "allergens", "may_contain", "tags", "section", "options", "variation", "updated_at", "ignore",
)  # fmt: skip


@dataclass(frozen=True)
class ReadOptions(MappingOptions):
    format: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    # Set this if each chunk is released immediately: plain JSON Lines chunks then fit in the CPU cache.
    small_chunks: bool = False
    # The default is the width of a worksheet.
    max_columns: int = 16_384


def parse_column_option(text: str) -> tuple[str, str]:
    """Parse FIELD=HEADING, in either order, to (field, heading). Raises `ValueError`."""
    from dishstream.events.normalisation.headings import match_field

    left, separator, right = (part.strip() for part in text.partition("="))
    if left not in FIELDS and right in FIELDS:
        left, right = right, left
    name = left.lower() if left.lower() in FIELDS else (match_field(left) or ("",))[0]
    if not separator or not name:
        raise ValueError(f"expected FIELD=HEADING, where FIELD is one of {', '.join(FIELDS)}; got {text!r}")
    return name, right


def normalise_encoding(name: str | None) -> str | None:
    """Return the canonical name of a text encoding. Raises `ValueError` if `name` is not one."""
    try:
        b"    ".decode(name or "utf-8", errors="replace")
    except (LookupError, ValueError):
        raise ValueError(f"{name!r} is not a text encoding; try utf-8, cp1252 or gb18030") from None
    return name and codecs.lookup(name).name

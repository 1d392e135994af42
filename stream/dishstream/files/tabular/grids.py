"""Rejects tables with several dishes in one row, whose marks would otherwise apply to the wrong dish."""

import re
from collections.abc import Sequence

from dishstream.errors import DishstreamError
from dishstream.events.normalisation import headings
from dishstream.events.normalisation.cells import Cells, format_cell
from dishstream.events.normalisation.headings import Role
from dishstream.files.options import ReadOptions

_WEEKDAY = re.compile(
    r"(?:(?:mon|tues|wednes|thurs|fri|satur|sun)day|mon|tues?|wed|thur?s?|fri|sat|sun"
    r"|montag|dienstag|mittwoch|donnerstag|freitag|(?:lun|mar|mercre|jeu|vendre)di)\b",
    re.IGNORECASE,
)
_MIN_DAY_COLUMNS = 3


def check_one_dish_per_row(file: str, head_rows: Sequence[Cells], options: ReadOptions) -> None:
    """Raise if `head_rows`, which start with the header, are a week plan or two menus side by side."""
    header = [format_cell(cell).strip() for cell in head_rows[0]]
    has_name_option = any(name == "item_name" for name, _ in options.columns)
    if not has_name_option and _is_week_plan(header, head_rows[1:]):
        raise DishstreamError(
            f"{file} is a week plan with one column per day; put each dish on its own row, under a "
            "heading such as Dish"
        )
    if (second := _find_second_menu(header)) is None:
        return
    repeated = set(filter(None, header[second + 1 :])).intersection(header[:second])
    # A repeated price or id says nothing about the food in the column that the user chose.
    if not has_name_option or any(headings.match_role(heading) is not Role.METADATA for heading in repeated):
        raise DishstreamError(
            f"{file} has two menus side by side; move the one that starts at column {second + 1} "
            f"({header[second][:40]!r}) below the first"
        )


def _is_week_plan(header: list[str], rows: Sequence[Cells]) -> bool:
    """Day columns that hold ticks, times or a few repeated words only say when a dish is served."""
    columns = [column for column, heading in enumerate(header) if _WEEKDAY.match(heading)]
    if len(columns) < _MIN_DAY_COLUMNS:
        return False
    cells = [
        text for row in rows for column in columns if column < len(row) and (text := format_cell(row[column]))
    ]
    names = {cell for cell in cells if re.search(r"[^\W\d]{4}", cell)}
    return len(names) >= len(columns) and len(names) * 3 > len(cells)


def _find_second_menu(header: list[str]) -> int | None:
    """Return the index of a second name column, which the same headings follow as the first."""
    fields = [(headings.match_field(heading) or ("",))[0] for heading in header]
    first = fields.index("item_name") if "item_name" in fields else 0
    padded = [*header, "", ""]
    for second in range(first + 2, len(header) - 1):
        is_unknown = headings.match_role(header[second]) is Role.UNREAD and fields[second] in (
            "",
            "item_name",
        )
        if (header[second] and is_unknown and header[second + 1] == header[first + 1] != "") and (
            header[second] == header[first]
            or not header[second - 1]
            or padded[second + 2] == padded[first + 2] != ""
        ):
            return second
    return None

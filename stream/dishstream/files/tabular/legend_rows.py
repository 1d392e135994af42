"""Finds the rows of a table that define its codes."""

import re

from dishstream.events.normalisation.cells import is_contentless
from dishstream.events.normalisation.legends import count_resolved_entries, is_legend_caption, parse_legend


def read_legend_rows(
    texts: list[list[str]], column_count: int, price_columns: list[int]
) -> tuple[dict[str, str], set[int]]:
    """Return the legend entries in `texts`, and the indices of their rows."""
    legend: dict[str, str] = {}
    legend_rows: set[int] = set()
    is_inside = False
    for index, row in enumerate(texts):
        line = "\t".join(filter(None, row))
        if not line:
            continue
        # A legend may stand beside the table, in columns that have no heading.
        margin = [column for column in range(column_count, len(row)) if "=" in row[column]]
        if margin and any(row[:column_count]):
            for column in margin:
                legend |= parse_legend(row[column])
            continue
        entries = _parse_legend_row(row, price_columns)
        if is_inside:
            is_inside = bool(entries) or (is_legend_caption(line) and "\t" not in line)
        else:
            next_entries = (
                next(
                    (
                        _parse_legend_row(below, price_columns)
                        for below in texts[index + 1 : index + 3]
                        if any(below)
                    ),
                    {},
                )
                if entries or is_legend_caption(line)
                else {}
            )
            follows_gap = index == 0 or not any(texts[index - 1])
            is_inside = _starts_legend(line, entries, next_entries, follows_gap and index > 0)
        if is_inside:
            legend |= entries
            legend_rows.add(index)
    return legend, legend_rows


def _parse_legend_row(row: list[str], price_columns: list[int]) -> dict[str, str]:
    cells = list(filter(None, row))
    has_price = any(
        is_contentless(text) and any(row[:column])
        for column, text in enumerate(row)
        if column in price_columns
    )
    entries = {} if has_price else parse_legend("\t".join(cells))
    # With more cells than codes and meanings, it is a dish that has a short name or a number.
    return entries if len(cells) <= 2 * len(entries) + is_legend_caption("".join(cells[:1])) else {}


def _starts_legend(
    line: str, entries: dict[str, str], next_entries: dict[str, str], follows_gap: bool
) -> bool:
    """A row such as `1, Egg` may be a numbered dish, so it needs a caption, or a gap and another entry."""
    resolved_count = count_resolved_entries(entries)
    if is_legend_caption(line):
        return bool(entries or next_entries)
    if not entries:
        return False
    first_code = next(iter(entries))
    if re.match(rf"\W?{re.escape(first_code)}\W?\s*=\s", line) or (resolved_count and "=" in line):
        return True
    if resolved_count and (first_code in ("V", "VG", "VE", "GF") or not line[0].isalnum()):
        return True
    return follows_gap and resolved_count > 0 and resolved_count + count_resolved_entries(next_entries) > 1

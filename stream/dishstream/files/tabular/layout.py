"""Finds the rows of a printed-style menu that are not dishes: section headings, legends and notes."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from dishstream.events.normalisation.cells import Cells, format_cell
from dishstream.events.normalisation.column_mapping import ColumnMapping
from dishstream.events.normalisation.declarations import is_code
from dishstream.events.normalisation.drafts import Draft
from dishstream.events.normalisation.headings import Role
from dishstream.events.normalisation.legends import count_resolved_entries, is_legend_caption, parse_legend
from dishstream.files.tabular.legend_rows import read_legend_rows
from dishstream.files.tabular.row_kinds import (
    ACCOMPANIMENT,
    ADD_ON,
    GENERAL_NOTE,
    NON_DISH_KINDS,
    RowClassifier,
    is_phrase,
)

# A line that starts like a legend entry, its caption or a general note. The literal newline makes it fast.
_CANDIDATE_LINE = re.compile(
    r"\n((?:[^\w\n]|\w\w?\w?\*?(?: ?[=:]| [-–] |(?=\n))|(?i:key|legend|all|our|we |every|please|note)).*)"
)
_TOTAL = re.compile(r"(grand |sub-? ?)?total:?", re.IGNORECASE)


@dataclass
class BlockLayout:
    """The layout of one block. Every key is a row's index in the block."""

    non_dish_rows: set[int] = field(default_factory=set)
    drafts: dict[int, Draft] = field(default_factory=dict)
    # The cells of a size row, completed from the dish above it.
    completed_rows: dict[int, Cells] = field(default_factory=dict)
    headings: list[str] = field(default_factory=list)


class LayoutReader:
    """Reads consecutive blocks of one table, and carries the current section from each to the next."""

    def __init__(self, header: Sequence[str], mapping: ColumnMapping, title_rows: Sequence[Cells]) -> None:
        self.legend: dict[str, str] = {}
        # The notes that apply to every dish.
        self.notes: Draft = []
        self.has_layout = False
        self._header = [heading.strip() for heading in header]
        self._classifier = RowClassifier(header, mapping)
        self._name_column = mapping.fields["item_name"][0]
        self._id_columns = mapping.fields.get("id", [])
        roles = {column: role for column, (_, role) in mapping.details.items()}
        self._unread_columns = [
            column
            for column, role in roles.items()
            if role in (Role.UNREAD, Role.METADATA, Role.IGNORE, Role.MARK) and column < len(header)
        ]
        self._content_columns = {
            *mapping.fields.get("description", ()),
            *mapping.fields.get("ingredients", ()),
            *(column for column, role in roles.items() if role in (Role.ALLERGENS, Role.MAY_CONTAIN)),
        }
        self._headings: list[str] = []
        self._section_draft: Draft = []
        self._group_cells: dict[int, str] = {}
        self._parent_row: Cells | None = None
        titles = _format_rows(title_rows)
        legend_rows = self._read_legend(titles)
        for index, row in enumerate(titles):
            if index not in legend_rows:
                self._add_general_note(" ".join(filter(None, row)))

    def read_block(self, rows: Sequence[Cells], styled_rows: Collection[int] = ()) -> BlockLayout:
        """`styled_rows` has the indices of the rows that a workbook formats as headings."""
        texts = _format_rows(rows)
        for row in texts:
            if row[: len(self._header)] == self._header:
                row.clear()
            row += [""] * (len(self._header) - len(row))
        self._classifier.find_price_columns(texts)
        self._clear_filler_columns(texts)
        layout = BlockLayout(self._read_legend(texts))
        filled = {
            index: columns
            for index, row in enumerate(texts)
            if index not in layout.non_dish_rows and (columns := [i for i, text in enumerate(row) if text])
        }
        legend_start = min(layout.non_dish_rows, default=len(rows))
        kinds = self._classifier.classify_single_cells(texts, filled, legend_start, styled_rows)
        for index, kind in kinds.items():
            if kind == "footnote":
                self._add_general_note(texts[index][filled[index][0]])
        group_columns = [
            column for column in self._classifier.section_columns if _is_grouped(texts, filled, column)
        ]
        follows_heading, dish_index = False, None
        for index, columns in filled.items():
            text, kind = texts[index][columns[0]], kinds.get(index, "dish")
            if kind == "heading" or index - 1 not in filled:
                dish_index = None
            details = self._read_continuation(texts[index], columns, kind)
            if dish_index is not None and details:
                layout.drafts.setdefault(dish_index, []).extend(details)
            elif kind in ("dish", "unclear", "ambiguous"):
                dish_index = index
            if kind == "ambiguous":
                self._demote_sections()
            if kind == "heading":
                self._start_section(text.strip("-=*#~_—–: "), follows_heading)
                layout.headings.append(text)
            elif (kind == "note" and GENERAL_NOTE.search(text)) or (kind == "note" and follows_heading):
                self._section_draft.append(("unread", f"note: {text}"))
            if kind in NON_DISH_KINDS or _TOTAL.fullmatch(texts[index][self._name_column]):
                layout.non_dish_rows.add(index)
            else:
                self._read_dish_row(layout, index, rows[index], texts[index], group_columns)
            if kind in (
                "unclear",
                "ambiguous",
            ):  # it is read as a dish, but may be a heading of the rows below
                self._section_draft.append(("unread", f"row above: {text}"))
            follows_heading = kind == "heading"
        self.has_layout |= bool(layout.headings or layout.drafts or layout.completed_rows)
        return layout

    def _read_continuation(self, texts: list[str], columns: list[int], kind: str) -> Draft:
        """Return what a row adds, or may add, to the dish directly above it."""
        name, text = texts[self._name_column], ", ".join(texts[column] for column in columns)
        if kind == "description":
            return [("description", text)]
        if ADD_ON.match(name):
            return [("options", name.lstrip("+ "))]
        if kind == "dish":
            may_continue = not name and self._content_columns.issuperset(columns)
        elif kind in ("unclear", "ambiguous"):
            may_continue = is_phrase(text)
        else:
            may_continue = kind != "heading" and ("unread", f"note: {text}") not in self.notes
        return [("unread", f"row below: {text}")] if may_continue else []

    def _demote_sections(self) -> None:
        """A section that may have ended only withholds claims."""
        self._section_draft = [
            ("unread", f"section: {text}" if name == "section" else text)
            for name, text in self._section_draft
        ]

    def _clear_filler_columns(self, texts: list[list[str]]) -> None:
        """A constant or a row number on every row would make a heading look like a dish."""
        rows = [row for row in texts if any(row)]
        for column in self._unread_columns if len(rows) > 1 else ():
            cells = {row[column] for row in rows}
            is_filler = len(cells) == 1 or (len(cells) == len(rows) and all(map(str.isdigit, cells)))
            if is_filler and column not in self._classifier.price_columns:
                for row in rows:
                    row[column] = ""

    def _read_dish_row(
        self, layout: BlockLayout, index: int, row: Cells, texts: list[str], group_columns: list[int]
    ) -> None:
        draft = [*self._section_draft, *self.notes]
        name = texts[self._name_column]
        if self._parent_row is not None and self._classifier.is_variation_row(texts):
            cells = [*row, *[""] * (len(self._header) - len(row))]
            for column, cell in enumerate(self._parent_row[: len(cells)]):
                if column not in self._id_columns and (column == self._name_column or not texts[column]):
                    cells[column] = cell
            layout.completed_rows[index] = cells
            draft += [("description", name), ("variation", name)] if name else []
            if ACCOMPANIMENT.match(name):  # the inherited marks do not cover it
                draft.append(("unread", f"unlisted ingredients: {name}"))
        elif name:
            self._parent_row = row
        for column in group_columns:
            if texts[column]:
                self._group_cells[column] = texts[column]
            elif column in self._group_cells:
                draft.append(("section", self._group_cells[column]))
        if draft or index in layout.completed_rows:
            layout.drafts[index] = draft

    def _start_section(self, heading: str, follows_heading: bool) -> None:
        """Consecutive headings nest. A parent that may have ended only withholds claims."""
        self._parent_row = None
        parents = self._headings[-1:] if follows_heading else self._headings[:-1]
        if (
            not follows_heading
            and parents
            and parents[0].isupper()
            and heading.isupper()
            and not self._headings[-1].isupper()
        ):
            parents = []
        is_nested = follows_heading or (parents and parents[0].isupper() and not heading.isupper())
        self._section_draft = [
            ("section", text) if is_nested else ("unread", f"section: {text}") for text in parents
        ]
        self._section_draft.append(("section", heading))
        self._headings = [*parents, heading]

    def _add_general_note(self, text: str) -> None:
        if GENERAL_NOTE.search(text):
            self.notes.append(("unread", f"note: {text}"))

    def _read_legend(self, texts: list[list[str]]) -> set[int]:
        """Add the legends in `texts` to `legend`, and return the indices of their rows."""
        entries, legend_rows = read_legend_rows(texts, len(self._header), self._classifier.price_columns)
        self.legend |= entries
        return legend_rows


def has_legend_or_note(names: list[str]) -> bool:
    """Whether a name is part of a legend or a general note. It runs no Python code for most names."""
    return any(
        (line.isupper() and is_code(line))
        or is_legend_caption(line)
        or count_resolved_entries(parse_legend(line))
        or GENERAL_NOTE.search(line)
        for line in _CANDIDATE_LINE.findall("\n".join(["", *names, ""]))
    )


def _format_rows(rows: Sequence[Cells]) -> list[list[str]]:
    return [[format_cell(cell).strip() for cell in row] for row in rows]


def _is_grouped(texts: list[list[str]], filled: dict[int, list[int]], column: int) -> bool:
    """Whether `column` names each group on its first row only, as a printed menu does."""
    cells = [texts[index][column] for index, columns in filled.items() if columns != [column]]
    names = list(filter(None, cells))
    return bool(cells and cells[0]) and len(names) == len(set(names)) < len(cells)

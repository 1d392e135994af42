"""Classifies the rows of a printed-style menu that have one cell: a dish, heading, note or description."""

import re
from collections.abc import Collection, Sequence

from dishstream.events.normalisation import headings
from dishstream.events.normalisation.cells import is_contentless
from dishstream.events.normalisation.column_mapping import ColumnMapping
from dishstream.events.normalisation.headings import Role
from dishstream.events.normalisation.spelling import normalise_heading
from dishstream.events.normalisation.vocabulary import STATEMENT_BY_SPELLING

NON_DISH_KINDS = ("heading", "note", "footnote", "description")
_MIN_NOTE_WORDS = 7
_COURSE = re.compile(
    r"\b(starters|appeti[sz]ers|mains|main (courses?|dishes)|entr[eé]es|sides|desserts|drinks|beverages"
    r"|curries|specials|plates|dishes|extras|toppings|add-?ons|menu|vorspeisen|hauptgerichte|beilagen|postres)"
    r"\W*$|^\W*from the\b|^(kids|children)('?s)?'?$|^(breakfast|brunch|lunch|dinner)$",
    re.IGNORECASE,
)
# Alone, these words name a course. After another word they may name a dish, such as "Yorkshire Puddings".
_FOOD_GROUP = re.compile(
    r"\b(puddings|sweets|soups|salads|breads|pizzas|burgers|sandwiches|snacks|grills|antipasti|cakes|wraps"
    r"|pastries|nibbles|tapas|cocktails)\W*$|^(vegetables?|paneer|fish|prawns?)$",
    re.IGNORECASE,
)
_PRICE = re.compile(r"\+? ?(?:[£$€₹] ?\d[\d.,]*|\d+[.,]\d\d(?: ?€)?|\d+ ?€)")
_DECORATION = re.compile(r"^[-=*#~_—–]{2,}|^[#—~] |[-=*#~_—–]{2,}$|:$")
_PRICE_HEADING = re.compile("price|cost|preis|prix|precio|mrp|^rate$|^[£$€₹]$")
# A note that describes the dishes. Other notes, such as "Ask about vegan options", say nothing of them.
GENERAL_NOTE = re.compile(
    r"\b(all|every\w*|our|dishes|food|kitchen)\b.*\b(contains?|cooked|fried|made|prepared|served|handles?|uses?)\b"
    r"|\bmay contain\b|\btraces\b|\bwe (use|cook|fry)\b",
    re.IGNORECASE,
)
ADD_ON = re.compile(r"\+|add\b|.*\w \(?\+ ?[£$€₹]?\d[\d.,]*(?: ?[€p])?\)?$", re.IGNORECASE)
ACCOMPANIMENT = re.compile(r"\W*with\s", re.IGNORECASE)
_BRACKETED = re.compile(r"\s*[(\[].*?[)\]]")


class RowClassifier:
    def __init__(self, header: Sequence[str], mapping: ColumnMapping) -> None:
        self._name_column = mapping.fields["item_name"][0]
        self._id_columns = mapping.fields.get("id", [])
        roles = {column: role for column, (_, role) in mapping.details.items()}
        self._variation_columns = [column for column, role in roles.items() if role is Role.VARIATION]
        self.section_columns = [
            column for column, role in roles.items() if role in (Role.SECTION, Role.CATEGORY)
        ]
        self.price_columns = [
            column
            for column, heading in enumerate(header)
            if _PRICE_HEADING.search(normalise_heading(heading)) or roles.get(column) is Role.SIZE
        ]
        self._unknown_columns = [
            column
            for column, role in roles.items()
            if role in (Role.UNREAD, Role.METADATA, Role.MARK) and column < len(header)
        ]

    def find_price_columns(self, texts: list[list[str]]) -> None:
        """Add the columns that mostly hold prices, under a heading such as `Takeaway` or `L`."""
        for column in self._unknown_columns:
            cells = [row[column] for row in texts if row[column]]
            price_count = sum(bool(_PRICE.fullmatch(cell)) for cell in cells)
            if column not in self.price_columns and price_count * 2 > len(cells):
                self.price_columns.append(column)

    def is_variation_row(self, texts: list[str]) -> bool:
        """Whether the row is a size of the dish above, or a way to serve it, and not a dish of its own."""
        name = texts[self._name_column]
        if not name:
            return any(texts[column] for column in self._variation_columns)
        spelling = normalise_heading(_BRACKETED.sub("", name))
        return spelling in headings.SIZE_SPELLINGS or bool(ACCOMPANIMENT.match(name))

    def classify_single_cells(
        self,
        texts: list[list[str]],
        filled: dict[int, list[int]],
        legend_start: int,
        styled_rows: Collection[int],
    ) -> dict[int, str]:
        """Return the kind of each one-cell row that may not be a dish.

        It is one of `NON_DISH_KINDS`; "unclear", for a probable dish; or "ambiguous", for a dish or heading.
        """
        indices = list(filled)
        full_rows = [index for index in indices if len(filled[index]) > 1]
        is_priced = sum(
            any(texts[index][column] for column in self.price_columns) for index in full_rows
        ) * 2 > len(full_rows)
        names = [texts[index][self._name_column] for index in full_rows or indices]
        is_upper_case_distinct = sum(name.isupper() for name in names) * 2 < len(names)
        is_dense = is_priced or len(full_rows) * 2 > len(indices)
        last_dish = full_rows[-1] if is_dense else indices[-1] if indices else 0
        # If most dishes follow a blank row, a blank row does not mark a heading.
        are_gaps_distinct = sum(index > 0 and not any(texts[index - 1]) for index in full_rows) * 2 < len(
            full_rows
        )
        kinds = self._find_description_rows(texts, filled, set(full_rows), styled_rows) if is_priced else {}
        has_styled_heading = False
        food_rows: list[int] = []
        for index, next_index in zip(indices, [*indices[1:], None], strict=False):
            column = filled[index][0]
            text = texts[index][column]
            if (
                index in kinds
                or len(filled[index]) > 1
                or is_contentless(text)
                or self.is_variation_row(texts[index])
            ):
                continue
            is_name = column == self._name_column
            if not is_name and column > self._name_column and column not in self.section_columns:
                continue
            if is_name and next_index is not None and self.is_variation_row(texts[next_index]):
                continue
            bare_text = _BRACKETED.sub("", text)
            is_sentence = len(bare_text.split()) >= _MIN_NOTE_WORDS or bool(GENERAL_NOTE.search(bare_text))
            is_styled = (
                index in styled_rows
                or bool(_DECORATION.search(text))
                or (is_upper_case_distinct and bare_text.isupper() and len(bare_text) > 3)
            )
            is_food_group = bool(_FOOD_GROUP.search(bare_text))
            is_course = bool(_COURSE.search(bare_text) or _FOOD_GROUP.match(bare_text))
            is_known = is_course or normalise_heading(bare_text) in STATEMENT_BY_SPELLING
            follows_gap = index == 0 or not any(texts[index - 1])
            # A long name without a price is a dish unless it reads as a note.
            is_note = not is_name or follows_gap or text.endswith((".", "!")) or GENERAL_NOTE.search(text)
            if index > last_dish or next_index is None:
                if (index > legend_start > 0) or (is_sentence and (is_priced or follows_gap or not is_name)):
                    kinds[index] = "footnote" if is_note or index - 1 != last_dish else "unclear"
            elif is_sentence and not is_styled and (is_priced or not is_name or (follows_gap and is_dense)):
                kinds[index] = "note" if is_note or kinds.get(index - 1) == "heading" else "unclear"
            elif not is_name:
                if column not in self._id_columns or not any(map(str.isdigit, text)):
                    kinds[index] = "heading"
            elif is_styled and (is_dense or is_known or is_food_group or index in styled_rows):
                kinds[index], has_styled_heading = "heading", True
            elif (is_priced or (is_dense and is_food_group)) and follows_gap and are_gaps_distinct:
                kinds[index] = "heading"
            elif (is_dense and is_course) or (is_priced and is_known):
                kinds[index] = "heading"
                food_rows += [] if _COURSE.search(bare_text) else [index]
            elif is_priced or (is_dense and is_food_group):
                kinds[index] = "unclear"
        # Among styled headings, one plain name such as "Prawns" is a dish. Several are subheadings.
        if has_styled_heading and len(food_rows) == 1:
            kinds[food_rows[0]] = "unclear"
        # If no style or blank row marks the headings, any name without a price may be one.
        heading_rows = [index for index, kind in kinds.items() if kind == "heading"]
        has_gaps = any(index and not any(texts[index - 1]) for index in heading_rows)
        if heading_rows and not has_styled_heading and not has_gaps:
            kinds = {index: "ambiguous" if kind == "unclear" else kind for index, kind in kinds.items()}
        return kinds

    def _find_description_rows(
        self,
        texts: list[list[str]],
        filled: dict[int, list[int]],
        full_rows: set[int],
        styled_rows: Collection[int],
    ) -> dict[int, str]:
        """Find the descriptions that are written in the name column, on the row below their dish."""
        candidates = {
            index: text
            for index, columns in filled.items()
            if columns == [self._name_column] and index - 1 in full_rows and index not in styled_rows
            if not (ADD_ON.match(text := texts[index][self._name_column]) or text.isupper())
        }
        phrases = {
            index for index, text in candidates.items() if is_phrase(text) and not GENERAL_NOTE.search(text)
        }
        is_usual_layout = len(phrases) > 1 and len(phrases) * 2 > len(full_rows)
        return {
            index: "description"
            for index, text in candidates.items()
            if (is_usual_layout and index in phrases)
            or (text[0].islower() and texts[index - 1][self._name_column][:1].isupper())
        }


def is_phrase(text: str) -> bool:
    """Whether `text` has the form of a description, and not only of a name."""
    bare_text = _BRACKETED.sub("", text)
    return len(bare_text.split()) > 3 or bool(
        re.search(r",|\b(with|and|in|contains)\b", bare_text, re.IGNORECASE)
    )

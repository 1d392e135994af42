"""Extraction of dishes from lists, tables and menu cards."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from urllib.parse import unquote

from lxml.html import HtmlElement

from dishstream.events.labels import NON_VEG, Labels, normalise_labels
from dishstream.events.normalisation import headings
from dishstream.events.normalisation.cells import parse_ingredients
from dishstream.scraping.content import (
    HEADING_TAGS,
    PRICE,
    extract_icon_text,
    extract_image_url,
    extract_text,
    find_content_elements,
)
from dishstream.scraping.scraped_dish import ScrapedDish

_MAX_NAME_WORDS = 10
_MAX_COLUMNS = 100
_DESCRIPTION_TITLE = re.compile(r"notes?\b|description", re.IGNORECASE)
_RESERVED_FIELDS = ("item_name", "id", "image", "source")
_NAME_TERMINATOR = re.compile(
    r"\s[-–—]\s|[–—]\s|—|:\s|:$|\n|\s(?=\()|,\s(?=an?\s|the\s)|\s(?=is an?\s|are\s)"
)
# Entries that are not dishes: cuisines, diets, chemicals and navigation links.
_NON_DISH_NAME = re.compile(
    r"^(lists?|outline|index|glossary|history|timeline|cuisine) of\b|^(category|template|portal|file|help|"
    r"wikipedia|special|talk):|\b(cuisines?|dishes|diets?|foods|cookery|portal|acid|\w+(an|ar)ism)$|"
    r"^(mono)?(sodium|potassium|calcium|magnesium) \w+(ate|ide|ite)$|^E\d{3}[a-z]?$|"
    r"^(top|home|next|previous|menu|about( us)?|contact( us)?|(log|sign) ?in|main page|privacy policy)$",
    re.IGNORECASE,
)


def extract_listed_dishes(page: HtmlElement) -> list[ScrapedDish]:
    dishes: list[ScrapedDish] = []
    dish_tables: set[HtmlElement] = set()
    # The elements whose nested list items are part of one dish.
    priced_items: set[HtmlElement] = set()
    for element, section in find_content_elements(page):
        if not priced_items.isdisjoint(element.iterancestors()):
            continue
        if element.tag in HEADING_TAGS:
            if (card := _find_card(element)) is not None:
                priced_items.add(card)
                dishes.append(replace(_parse_card(card, element), section=section))
        elif element.tag == "table":
            if rows := list(_parse_table(element)):
                dish_tables.add(element)
            dishes += [replace(dish, section=dish.section or section) for dish in rows]
        elif dish_tables.isdisjoint(element.iterancestors("table")) and (dish := _parse_list_item(element)):
            dishes.append(replace(dish, section=section))
            if _has_own_price(element):
                priced_items.add(element)
    return [dish for dish in dishes if _is_dish_name(dish.name)]


def _find_card(heading: HtmlElement) -> HtmlElement | None:
    """Return the container of one priced dish that `heading` names, or None."""
    if heading.tag == "h1" or heading.xpath("ancestor::li | ancestor::table | ancestor::dl"):
        return None
    card = None
    for ancestor in islice(heading.iterancestors(), 3):
        if ancestor.tag in ("body", "main") or len(list(islice(ancestor.iter(*HEADING_TAGS), 2))) > 1:
            break
        card = ancestor
    if card is None or card.find(".//table") is not None:
        return None
    # Several prices in list items or paragraphs are those of a section's dishes.
    priced_lines = [
        line for line in extract_text(card, block_separator="\n").split("\n") if PRICE.search(line)
    ]
    return card if len(priced_lines) == 1 and not any(map(_has_own_price, card.iter("li"))) else None


def _parse_card(card: HtmlElement, heading: HtmlElement) -> ScrapedDish:
    description = PRICE.sub("", extract_text(card, exclude_tags=HEADING_TAGS, block_separator="\n"))
    name = PRICE.sub("", extract_text(heading)).strip()
    return ScrapedDish(
        name,
        description.strip(),
        image=extract_image_url(card),
        other_fields=_extract_icon_fields(name, card),
    )


def _has_own_price(item: HtmlElement) -> bool:
    return bool(PRICE.search(extract_text(item, exclude_tags=("ul", "ol", "dl"))))


def _extract_icon_fields(name: str, *elements: HtmlElement) -> dict[str, str]:
    texts = [text for element in elements if (text := extract_icon_text(element)) and text != name]
    return {"icon text": ", ".join(texts)} if texts else {}


def _is_dish_name(name: str) -> bool:
    is_short = len(name.split()) <= _MAX_NAME_WORDS and len(name) <= 200
    is_index_letter = len(name) == 1 and name.isascii()
    return (
        is_short and any(map(str.isalpha, name)) and not is_index_letter and not _NON_DISH_NAME.search(name)
    )


def _parse_list_item(item: HtmlElement) -> ScrapedDish | None:
    """Parse an `li` or `dt` element. Return None for a group heading or a navigation link."""
    # The list under a priced item describes it. Under any other item, it holds dishes of its own.
    is_priced = _has_own_price(item)
    exclude_tags = ("figure",) if is_priced else ("ul", "ol", "dl", "figure")
    text = PRICE.sub("", extract_text(item, exclude_tags=exclude_tags, block_separator="\n"))
    terminator = _NAME_TERMINATOR.search(text)
    name, description = (text[: terminator.start()], text[terminator.end() :]) if terminator else (text, "")
    if item.tag == "dt" and (definition := item.getnext()) is not None and definition.tag == "dd":
        description += " " + extract_text(definition)
    has_sublist = not is_priced and item.find(".//li") is not None
    if (has_sublist or item.tag == "dt") and not description.strip():
        return None
    link = next((link for link in item.iter("a") if extract_text(link)), None)
    if link is not None and name.startswith(extract_text(link)):
        if name == extract_text(link) and _is_navigation_link(link.get("href", "")):
            return None
        if len(name.split()) > _MAX_NAME_WORDS:
            name, description = extract_text(link), text.removeprefix(extract_text(link)).lstrip(" ,")
    return ScrapedDish(
        name.strip(" ,;"),
        " ".join(description.split()),
        image="" if has_sublist else extract_image_url(item),
        other_fields={} if has_sublist else _extract_icon_fields(name, item),
    )


def _is_navigation_link(href: str) -> bool:
    """Whether `href` targets a page fragment, a contact, a list or a category.

    A link to a cuisine does not count, because dish names often link to one.
    """
    title = unquote(href.partition("#")[0].rpartition("/")[2])
    return href.startswith(("#", "mailto:", "tel:")) or bool(
        re.match(r"Lists?_of_|(Category|Portal):", title)
    )


def _parse_table(table: HtmlElement) -> Iterator[ScrapedDish]:
    grid = _build_grid(table)
    for row_index, cells in enumerate(grid[:3]):
        header = [extract_text(cell) for cell in cells]
        is_caption = len(cells) > 1 and len(set(cells)) == 1
        if not is_caption and (name_index := _find_name_column(header)) is not None:
            yield from _parse_rows(header, name_index, grid[row_index + 1 :])
            return


def _find_name_column(header: list[str]) -> int | None:
    field_matches = [(headings.match_field(title[:100]), index) for index, title in enumerate(header)]
    ranked = [
        (field_match[1], index)
        for field_match, index in field_matches
        if field_match and field_match[0] == "item_name"
    ]
    if ranked:
        return min(ranked)[1]
    fallback_indices = [
        index for index, title in enumerate(header) if re.search(r"\bname\b|^english$", title.lower())
    ]
    return next(
        (index for index in fallback_indices if "english" in header[index].lower()),
        fallback_indices[0] if fallback_indices else None,
    )


def _parse_rows(header: list[str], name_index: int, grid: list[list[HtmlElement]]) -> Iterator[ScrapedDish]:
    column_fields = [(headings.match_field(title) or ("",))[0] for title in header]
    rows, sections, section = [], [], ""
    for cells in grid:
        if len(set(cells)) == 1 and len(header) > 1:
            # A cell that spans the whole table is a subheading.
            section = extract_text(cells[0])
        elif len(cells) > name_index:
            rows.append(cells)
            sections.append(section)
    type_index = _find_type_column(header, rows)
    for cells, section in zip(rows, sections, strict=True):
        name, _, subtitle = extract_text(cells[name_index], block_separator="\n").partition("\n")
        dish = ScrapedDish(
            name, section=section, other_fields={"text under name": subtitle} if subtitle else {}
        )
        if dish.name == header[name_index]:
            continue
        dish.other_fields |= _extract_icon_fields(name, *cells)
        for index, (field_name, cell) in enumerate(zip(column_fields, cells, strict=False)):
            if _DESCRIPTION_TITLE.match(header[index]):
                dish.description = f"{dish.description} {extract_text(cell)}".strip()
            elif field_name == "ingredients":
                dish.ingredients += parse_ingredients(extract_text(cell, block_separator="\n"))
            elif index == type_index:
                dish.labels = _parse_type_label(cell)
            elif index != name_index and (text := extract_text(cell, block_separator=", ")):
                title = header[index]
                # The scraper decides these fields itself, so such a column is passed as unread text.
                if not title or field_name in _RESERVED_FIELDS or headings.may_be_type(title):
                    title = f"column {index + 1}"
                dish.other_fields[title] = text
            dish.image = dish.image or extract_image_url(cell)
        yield dish


def _find_type_column(header: list[str], rows: list[list[HtmlElement]]) -> int | None:
    """Return the index of a column that distinguishes veg from non-veg, or None.

    In any other column, "Vegetarian" may include egg.
    """
    for index, title in enumerate(header):
        if headings.may_be_type(title) and (
            "nonveg" in headings.normalise_heading(title)
            or any(
                _parse_type_label(cells[index]).get("type") == NON_VEG for cells in rows if index < len(cells)
            )
        ):
            return index
    return None


def _parse_type_label(cell: HtmlElement) -> Labels:
    with suppress(ValueError):
        return normalise_labels({"type": extract_text(cell)})
    return {}


def _build_grid(table: HtmlElement) -> list[list[HtmlElement]]:
    """Return the cells by row, with a spanning cell repeated at every position that it covers."""
    grid: list[list[HtmlElement]] = []
    open_rowspans: dict[int, tuple[HtmlElement, int]] = {}
    for row in table.xpath("./tr | ./*/tr"):
        row_cells = [cell for cell in row.xpath("./th | ./td") for _ in range(_parse_span(cell, "colspan"))][
            :_MAX_COLUMNS
        ]
        cells: list[HtmlElement] = []
        while row_cells or len(cells) in open_rowspans:
            if len(cells) not in open_rowspans:
                open_rowspans[len(cells)] = row_cells[0], _parse_span(row_cells.pop(0), "rowspan")
            cell, remaining_rows = open_rowspans.pop(len(cells))
            if remaining_rows > 1:
                open_rowspans[len(cells)] = cell, remaining_rows - 1
            cells.append(cell)
        grid.append(cells)
    return grid


def _parse_span(cell: HtmlElement, attribute: str) -> int:
    digits = re.match(r"\s*(\d{1,3})", cell.get(attribute, ""))
    return max(1, int(digits[1])) if digits else 1

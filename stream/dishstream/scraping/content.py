"""Extraction of a page's main content, without navigation and other boilerplate."""

import re
from collections.abc import Iterator

from lxml.html import HtmlElement

_CONTENT_XPATHS = ('//*[@id="mw-content-text" or @id="bodyContent"]', '//main | //*[@role="main"]', "//body")
_BOILERPLATE_TAGS = {"nav", "header", "footer", "aside", "script", "style", "template", "button"}
_BOILERPLATE_MARKER = re.compile(
    r"(?:^|[\s_-])(nav|navbar|navbox|navigation|sidebar|infobox|breadcrumbs?|footer|toc|catlinks|categories|"
    r"hatnote|reflist|references?|refbegin|editsection|portalbox|portal|metadata|noprint|pagination|pager|"
    r"social|share|comments?|related|cookies?|banner|contentinfo|sortkey|tags)(?:$|[\s_-])"
)
_NON_DISH_SECTION = re.compile(
    r"(see also|references?|notes?|footnotes|citations|sources|bibliography|further reading|external links|"
    r"contents|gallery|categories|related\b.*|ingredients|instructions|directions|method|preparation|nutrition.*|"
    r"opening hours|hours|contact.*|comments|follow us|tips)\W*",
    re.IGNORECASE,
)
HEADING_TAGS = ("h1", "h2", "h3", "h4", "h5", "h6")
PRICE = re.compile(r"(?:[£$€₹]|\bRs\.?) ?\d[\d.,]*|(?<![\d.,])\d+(?:[.,]\d\d)? ?€")
_BLOCK_TAGS = {"br", "p", "div", "li", "dd", "dt", "td", "th", *HEADING_TAGS}
_MIN_IMAGE_WIDTH = 50
_SUPERSCRIPT_CODES = re.compile(r"(?!st$|nd$|rd$|th$|TM$)\w{1,2}(?:[, ]+\w{1,2})*")


def find_content_elements(page: HtmlElement) -> list[tuple[HtmlElement, str]]:
    """Return the `table`, `li`, `dt` and heading elements of the main content, each with the headings above.

    Removes boilerplate elements from `page` in place, and skips sections such as "See also".
    """
    root = next((matches[0] for xpath in _CONTENT_XPATHS if (matches := page.xpath(xpath))), page)
    for element in [element for element in root.iterdescendants("*") if is_boilerplate(element)]:
        element.drop_tree()
    for superscript in root.iter("sup"):
        if _SUPERSCRIPT_CODES.fullmatch(superscript.text or ""):
            superscript.text = f" ({superscript.text})"
    elements, skipped_heading_tag = [], None
    headings: dict[str, str] = {}
    for element in root.iter(*HEADING_TAGS, "table", "li", "dt"):
        if element.tag in HEADING_TAGS:
            # The `h1` is the page's title, which describes no single dish.
            headings = {tag: text for tag, text in headings.items() if tag < element.tag}
            if skipped_heading_tag is None or element.tag <= skipped_heading_tag:
                elements.append((element, ", ".join(filter(None, headings.values()))))
            headings |= {} if element.tag == "h1" else {element.tag: extract_text(element)}
            if skipped_heading_tag is None or element.tag <= skipped_heading_tag:
                skipped_heading_tag = (
                    element.tag if _NON_DISH_SECTION.fullmatch(extract_text(element)) else None
                )
        elif skipped_heading_tag is None:
            elements.append((element, ", ".join(filter(None, headings.values()))))
    return elements


def extract_text(
    element: HtmlElement, *, exclude_tags: tuple[str, ...] = (), block_separator: str = " "
) -> str:
    """Return whitespace-normalised text without `exclude_tags`, joining blocks with `block_separator`."""
    blocks = "".join(_iter_text_fragments(element, exclude_tags)).split("\x00")
    return block_separator.join(filter(None, (" ".join(block.split()) for block in blocks)))


def extract_icon_text(element: HtmlElement) -> str:
    """Return the text alternatives and tooltips in `element`, where a menu's icons state allergens."""
    texts = element.xpath(".//img/@alt | .//*[not(self::a)]/@title | .//@aria-label | .//svg/title/text()")
    return ", ".join(dict.fromkeys(filter(None, map(str.strip, texts))))


def extract_image_url(element: HtmlElement) -> str:
    """Return the URL of the largest variant of the first non-icon image, or an empty string."""
    for image in element.iter("img"):
        width = image.get("width", "")
        if width.isdecimal() and int(width[:9]) < _MIN_IMAGE_WIDTH:
            continue
        sizes = re.findall(r"([^\s,]\S*)\s+(\d+(?:\.\d+)?)[wx]", image.get("srcset", "")[:10_000])
        largest = max(sizes, key=lambda size: float(size[1]))[0] if sizes else None
        return str(largest or image.get("data-src") or image.get("src", ""))
    return ""


def _iter_text_fragments(element: HtmlElement, exclude_tags: tuple[str, ...]) -> Iterator[str]:
    """Yield the text fragments of `element`, with a NUL character at each block boundary."""
    yield element.text or ""
    for child in element:
        if isinstance(child.tag, str) and child.tag not in exclude_tags:
            boundary = "\x00" if child.tag in _BLOCK_TAGS else ""
            yield boundary
            yield from _iter_text_fragments(child, exclude_tags)
            yield boundary
        yield child.tail or ""


def is_boilerplate(element: HtmlElement) -> bool:
    if element.tag in _BOILERPLATE_TAGS:
        return True
    # A heading's id is derived from its text, so ids are checked only on container elements.
    attribute_names = (
        ("class", "role", "id") if element.tag in ("div", "ul", "table", "section") else ("class", "role")
    )
    attribute_text = " ".join(element.get(name, "") for name in attribute_names).lower()
    has_marker = (
        element.tag == "form" or element.get("id") == "header" or _BOILERPLATE_MARKER.search(attribute_text)
    )
    # A wrapper such as `has-sidebar` contains the page title and the main content, so it is retained.
    return bool(has_marker) and element.find(".//h1") is None

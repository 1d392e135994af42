"""Loading of a web page or saved page, and extraction of its dishes."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from urllib.parse import unquote, urldefrag, urljoin, urlsplit

from bs4 import UnicodeDammit
from lxml import etree, html
from xxhash import xxh3_64_hexdigest

from dishstream import limits
from dishstream.errors import RecordRejectedError
from dishstream.events.inputs import Dish
from dishstream.events.normalisation.legends import (
    NO_LEGENDS,
    count_resolved_entries,
    is_legend_caption,
    parse_legend,
)
from dishstream.events.normalisation.records import normalise_dish
from dishstream.photos.fetch import is_url
from dishstream.scraping.client import CrawlClient
from dishstream.scraping.content import extract_text
from dishstream.scraping.lists import extract_listed_dishes
from dishstream.scraping.recipes import extract_recipes
from dishstream.scraping.schema_org import extract_structured_dishes
from dishstream.scraping.scraped_dish import ScrapedDish

_MAX_PAGE_BYTES = 16 * 1024 * 1024
# The rules withhold every claim for a dish with this `unread` entry.
_UNREADABLE_INGREDIENTS = "ingredients: unreadable"
_MAX_NOTES = 50
_MAX_NOTE_CHARS = 300
# Stricter than a spreadsheet's notes, because a page also has prose and navigation.
_GENERAL_NOTE = re.compile(
    r"(?:^\W*|[.:] )(?:(?:all|our|every\w*)\b[^.]*\b(?:contains?|cooked|fried|made|prepared|handles?|uses?)"
    r"|we (?:use|cook|fry)|(?:dishes|food) may contain)\b",
    re.IGNORECASE,
)
_CANONICAL_URL_XPATH = '//link[@rel="canonical"]/@href | //meta[@property="og:url"]/@content'


@dataclass(frozen=True)
class Page:
    """A parsed page. `url` is empty for a saved page that declares no canonical URL."""

    tree: html.HtmlElement
    url: str
    file: Path | None = None

    @property
    def location(self) -> str:
        return self.url or str(self.file)


def load_page(location: str, client: CrawlClient) -> Page:
    """Load `location`, an http(s) URL or the path of a saved page. Raises `RecordRejectedError`."""
    if is_url(location):
        download = client.get(location, "text/html,application/xhtml+xml")
        return Page(_parse_html(download.body, download.charset), urldefrag(download.url).url)
    try:
        with Path(location).open("rb") as file:
            tree = _parse_html(file.read(_MAX_PAGE_BYTES + 1), None)
    except OSError as error:
        raise RecordRejectedError(
            "unreachable", f"{error.strerror}; expected a saved page or an http(s) URL"
        ) from None
    url = next((url for url in tree.xpath(_CANONICAL_URL_XPATH) if is_url(_join_url("", url))), "")
    return Page(tree, str(url), Path(location).absolute())


def extract_dishes(page: Page, source: str | None, on_error: Callable[[str], None]) -> Iterator[Dish]:
    """Yield the valid dishes of `page`, and call `on_error` with a message for each invalid one.

    `source` defaults to the page's host. An id depends on the page and the dish name, so a later scrape
    updates the same listing.
    """
    base_url = _join_url(page.url, next(iter(page.tree.xpath("//base/@href")), ""))
    try:
        lines = _extract_lines(page.tree)
        legend = {code: meaning for line in lines for code, meaning in _parse_legend_line(line).items()}
        dishes = extract_structured_dishes(page.tree, base_url, on_error)
        if all(dish.is_recipe for dish in dishes):
            dishes = extract_recipes(page.tree, page.url, dishes) or extract_listed_dishes(page.tree)
    except (RecursionError, ValueError) as error:
        raise RecordRejectedError("invalid_record", f"the page's data cannot be parsed: {error}") from None
    page_key = page.url or Path(page.location).name
    source = source or urlsplit(page.url).hostname or Path(page_key).stem
    notes = _find_general_notes(lines, dishes)
    name_counts: Counter[str] = Counter()
    for scraped in _merge_repeated_dishes(dishes):
        if _parse_legend_line(f"{scraped.name}: {scraped.description}".removesuffix(": ")):
            continue
        name_counts[scraped.name] += 1
        fields = _build_event_fields(scraped, notes) | {
            "id": xxh3_64_hexdigest(
                f"{page_key}\x1f{scraped.name}\x1f{name_counts[scraped.name]}".encode(errors="replace")
            ),
            "image": _resolve_image(scraped.image, page, base_url),
            "source": source,
        }
        try:
            yield normalise_dish(fields, {source: legend} if legend else NO_LEGENDS)
        except RecordRejectedError as error:
            on_error(f"{scraped.name[:60]!r}: {error}")


def _merge_repeated_dishes(dishes: list[ScrapedDish]) -> list[ScrapedDish]:
    """A dish that is listed again under another heading, such as "Popular", keeps both as its section."""
    merged: dict[str, ScrapedDish] = {}
    for dish in dishes:
        first = merged.setdefault(repr(replace(dish, section="", options=[])), dish)
        first.options = list(dict.fromkeys([*first.options, *dish.options]))
        if dish.section not in first.section:
            first.section = f"{first.section}, {dish.section}".removeprefix(", ")
    return list(merged.values())


def _build_event_fields(scraped: ScrapedDish, notes: list[str]) -> dict[str, object]:
    fields = {
        "description": scraped.description,
        "ingredients": scraped.ingredients,
        "labels": scraped.labels,
        "section": scraped.section,
        "options": [{"name": name} for name in scraped.options],
        "unread": [_UNREADABLE_INGREDIENTS] if scraped.is_recipe and not scraped.ingredients else notes,
    }
    filled = {name: value for name, value in fields.items() if value}
    return {"item_name": scraped.name, **filled, **scraped.other_fields}


def _extract_lines(tree: html.HtmlElement) -> list[str]:
    return [
        line
        for body in tree.xpath("//body")
        for line in extract_text(body, exclude_tags=("script", "style"), block_separator="\n").split("\n")
    ]


def _find_general_notes(lines: list[str], dishes: list[ScrapedDish]) -> list[str]:
    """Return `unread` entries for the sentences of a menu page that concern all of its dishes."""
    if any(dish.is_recipe for dish in dishes):
        return []
    descriptions = "\n".join(dish.description for dish in dishes)
    candidates = dict.fromkeys(
        line for line in lines if len(line) <= _MAX_NOTE_CHARS and _GENERAL_NOTE.search(line)
    )
    return [f"note: {line}" for line in islice(candidates, _MAX_NOTES) if line not in descriptions]


def _parse_legend_line(line: str) -> dict[str, str]:
    """A numbered menu item such as `7. Fish Curry` resembles an entry, so a caption or `=` is required."""
    entries = parse_legend(line) if "=" in line or is_legend_caption(line) else {}
    return entries if count_resolved_entries(entries) else {}


def _parse_html(data: bytes, charset: str | None) -> html.HtmlElement:
    if len(data) > _MAX_PAGE_BYTES:
        raise RecordRejectedError(
            "too_large", f"page size exceeds the maximum of {_MAX_PAGE_BYTES >> 20} MiB"
        )
    text = UnicodeDammit(
        data, [charset] if charset else [], is_html=True, user_encodings=["utf-8"]
    ).unicode_markup
    try:
        return html.document_fromstring(
            (text or "").encode(errors="replace"), html.HTMLParser(encoding="utf-8")
        )
    except etree.ParserError:
        raise RecordRejectedError("invalid_record", "the page is empty") from None


def _resolve_image(reference: str, page: Page, base_url: str) -> str:
    """Resolve `reference` to a URL or, for a saved page, to a file in its `<name>_files` directory.

    Returns an empty string otherwise, so that a page cannot refer to any other local file.
    """
    if not reference or len(reference) > limits.MAX_REFERENCE_CHARS:
        return ""
    if page.file is not None and not is_url(reference):
        with suppress(OSError, ValueError):
            path = Path(os.path.realpath(page.file.parent / unquote(reference)))
            if path.is_relative_to(page.file.parent.resolve() / f"{page.file.stem}_files") and path.is_file():
                return str(path)
    url = _join_url(base_url or ("https:" if reference.startswith("//") else ""), reference)
    return url if is_url(url) else ""


def _join_url(base_url: str, reference: str) -> str:
    """Return `reference` resolved against `base_url`, or an empty string if the result is malformed."""
    try:
        urlsplit(url := urljoin(base_url, reference.strip()))
    except ValueError:
        return ""
    return url

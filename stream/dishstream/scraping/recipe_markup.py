"""Extraction of a recipe's title, ingredients and method from the visible markup of a page."""

import re
from collections.abc import Container, Iterable, Iterator
from itertools import takewhile

from lxml.html import HtmlElement

from dishstream.scraping.content import HEADING_TAGS, PRICE, extract_text, is_boilerplate
from dishstream.scraping.scraped_dish import strip_markup

_INGREDIENTS_HEADING = re.compile(
    r"\W*(?:the |recipe |les |gli |die )?(?:ingr[eé]di[eë]n\w*|zutaten|składniki|ainekset|hozzávalók|"
    r"suroviny|malzemeler|ингредиенты|інгредієнти|υλικά|材料|食材|재료|सामग्री|bahan(?:-bahan)?|"
    r"(?:what )?you(?:'ll|’ll| will)? need)(?:\W*$| *[(:]| (?:for|für|pour|para|per|voor|till?|na) )",
    re.IGNORECASE,
)
_METHOD_HEADING = re.compile(
    r"\W*(?:instruc|direction|method|step|pr[eé]para|proced|how to|zubereitung|anleitung|[eé]tape|bereiding|"
    r"modo de|elaboraci|приготовлени|作り方)",
    re.IGNORECASE,
)
_STEPS_HEADING = re.compile(
    rf"{_METHOD_HEADING.pattern}|\W*(?:nutri|notes?\b|equipment|tips?\b|comment|related)", re.IGNORECASE
)
# A heading that continues the ingredients, even at the level of their own heading.
_COMPONENT_HEADING = re.compile(
    r"^\W*(?:for|für|pour|para|per|voor|to (?:serve|finish|garnish))\b"
    r"|^(?:\w+ )?(?:sauce|topping|filling|dressing|marinade|garnish|dough|crust|icing|glaze)s?\W*$",
    re.IGNORECASE,
)
_MAX_HEADING_CHARS = 60
_NOT_HIDDEN = "not(ancestor::nav or ancestor::footer or ancestor::aside or ancestor::template)"
_HEADING_XPATH = (
    "//*[self::h2 or self::h3 or self::h4 or self::h5 or self::h6 or self::p or self::div or self::legend]"
    f"[string-length(normalize-space()) <= {_MAX_HEADING_CHARS}]"
    f"[not(.//li or ancestor::table)][{_NOT_HIDDEN}]"
)
_HAS_INGREDIENT_CLASS = "contains(translate(concat(@class, @id), 'I', 'i'), 'ingredient')"
_MARKED_CONTAINERS_XPATH = (
    f"//body//*[{_HAS_INGREDIENT_CLASS}][not(.//h1)][{_NOT_HIDDEN}]"
    f"[not(ancestor::*[{_HAS_INGREDIENT_CLASS}][not(self::body or .//h1)])]"
)
_CONTROL_TAGS = ("script", "style", "button", "select", "svg")
# A number that is followed by a word.
_AMOUNT = re.compile(r"\W*[\d¼-¾⅐-⅞].*?[^\W\d_]{3}")
# Ounces and pounds are omitted, because menus list steaks by them.
_QUANTITY = (
    r"[\d¼-¾⅐-⅞][\d¼-¾⅐-⅞\s/.,–-]{0,12}"
    r"(?:k?g|gr|gram\w*|[mcd]l|cups?|tb?sp?s?|tbs|(?:table|tea)spoons?|[et]l|cs|cc|cuill\w+|cucha\w+|"
    r"(?:pack|pot|tin|can)s? of)\b"
)
_MEASURE = re.compile(rf"\W*{_QUANTITY}", re.IGNORECASE)
_MEASURED_STEP = re.compile(
    rf"\b(?:add|mix|stir|whisk|pour|combine|heat) (?:\w+ )?{_QUANTITY}", re.IGNORECASE
)
# Singular only: a page titled "Recipes" lists dishes.
_RECIPE_WORD = re.compile(
    r"\b(?:recipe|re[cz]ept|recette|receta|receita|ricetta|przepis|opp?skrift|resepti|рецепт)\b|レシピ",
    re.IGNORECASE,
)
_TRAILING_PRICE = re.compile(r"\d[.,]\d\d$")
_MIN_MEASURED_ITEMS = 2
_MIN_MENU_PRICES = 3
_MAX_PRICE_LINE_CHARS = 100


def extract_ingredient_lists(page: HtmlElement) -> list[list[str]]:
    """Return the items under each ingredient heading of `page`."""
    matches = [
        element for element in page.xpath(_HEADING_XPATH) if _INGREDIENTS_HEADING.match(extract_text(element))
    ]
    wrappers = {ancestor for element in matches for ancestor in element.iterancestors()}
    headings = dict.fromkeys(element for element in matches if element not in wrappers)
    return [_extract_section_items(heading, headings) for heading in headings]


def extract_marked_ingredients(page: HtmlElement) -> list[str]:
    """Return the items in the elements whose class or id contains "ingredient"."""
    lists = [_extract_items(list(container.iter("*"))) for container in page.xpath(_MARKED_CONTAINERS_XPATH)]
    return concatenate_lists(lists)


def extract_measured_ingredients(page: HtmlElement) -> list[str]:
    """Return the items of the lists that mostly state amounts, such as `2 tbsp oil`."""
    lists = (
        _extract_items(element.findall("li")) for element in page.xpath(f"//ul[not(.//ul)][{_NOT_HIDDEN}]")
    )
    measured_lists = (
        items for items in lists if count_amounts(items) * 2 >= len(items) and any(map(_MEASURE.match, items))
    )
    return concatenate_lists(measured_lists)


def is_recipe_page(page: HtmlElement, items: list[str], has_ingredient_heading: bool) -> bool:
    """Whether `page` has a recipe's title or measures, and no menu's prices.

    `items` are its candidate ingredients. A menu's serving sizes are measures too, so other lines count only
    if they are cooking steps, or if the page has an ingredient heading.
    """
    lines = extract_text(page, exclude_tags=_CONTROL_TAGS, block_separator="\n").split("\n")
    measure_count = max(
        sum(bool(_MEASURE.match(line)) for line in (lines if has_ingredient_heading else ())),
        sum(bool(_MEASURE.match(item)) for item in items),
        sum(bool(_MEASURED_STEP.search(line)) for line in lines),
    )
    if measure_count < _MIN_MEASURED_ITEMS and not _RECIPE_WORD.search(page.findtext("head/title") or ""):
        return False
    price_count = sum(len(line) <= _MAX_PRICE_LINE_CHARS and bool(PRICE.search(line)) for line in lines)
    return price_count < _MIN_MENU_PRICES and not any(
        PRICE.search(item) or _TRAILING_PRICE.search(item) for item in items
    )


def count_amounts(items: list[str]) -> int:
    return sum(bool(_AMOUNT.match(item)) for item in items)


def extract_instructions(page: HtmlElement) -> str:
    """Return the text under the first method heading, which may name food that the ingredients omit."""
    headings = (
        element for element in page.iter(*HEADING_TAGS) if _METHOD_HEADING.match(extract_text(element))
    )
    if (heading := next(headings, None)) is None:
        return ""
    siblings = takewhile(
        lambda element: element.tag not in HEADING_TAGS or element.tag > heading.tag,
        heading.itersiblings("p", "ol", "ul", "div", *HEADING_TAGS),
    )
    return " ".join(extract_text(element, exclude_tags=("script", "style")) for element in siblings)


def extract_title(page: HtmlElement) -> str:
    """A site's own name is often an `h1` too, so one that the document title starts with is preferred."""
    titles = page.xpath('//meta[@property="og:title"]/@content') + page.xpath("//title/text()")
    headings = list(filter(None, map(extract_text, page.xpath("//h1"))))
    title = strip_markup(titles[0]) if titles else ""
    fallback = headings[-1] if headings else re.split(r" [|–—-] ", title)[0]
    return next(
        (heading for heading in headings if title.casefold().startswith(heading.casefold())), fallback
    )


def concatenate_lists(lists: Iterable[list[str]]) -> list[str]:
    """Omit a list that the page repeats for print or small screens. One list may have an item twice."""
    seen: set[str] = set()
    concatenated = []
    for items in lists:
        if not seen.issuperset(items):
            concatenated += items
            seen.update(items)
    return concatenated


def _extract_section_items(heading: HtmlElement, headings: Container[HtmlElement]) -> list[str]:
    level = heading.tag if heading.tag in HEADING_TAGS else "h2"

    def is_in_section(element: HtmlElement) -> bool:
        if element.tag in ("footer", "nav") or element in headings:
            return False
        if element.tag in HEADING_TAGS and element.tag <= level:
            return bool(_COMPONENT_HEADING.search(extract_text(element)))
        is_text = element.tag in (*HEADING_TAGS, "p", "strong", "b") or not len(element)
        text = extract_text(element) if is_text else ""
        return len(text) > _MAX_HEADING_CHARS or not _STEPS_HEADING.match(text)

    return _extract_items(list(takewhile(is_in_section, _iter_following(heading))))


def _iter_following(heading: HtmlElement) -> Iterator[HtmlElement]:
    """Yield the elements after `heading`, without boilerplate."""
    for node in (heading, *heading.iterancestors()):
        pending = list(node.itersiblings("*"))[::-1]
        while pending:
            element = pending.pop()
            if element.tag in ("footer", "nav", "form") or not is_boilerplate(element):
                yield element
                pending += element.iterchildren("*", reversed=True)


def _extract_items(elements: list[HtmlElement]) -> list[str]:
    """Return the text of the list items and table rows in `elements`, or else of their innermost blocks."""
    rows = [element for element in elements if element.tag in ("li", "tr", "dd")]
    if rows:
        texts = [extract_text(row, exclude_tags=("ul", "ol", "dl", "table", *_CONTROL_TAGS)) for row in rows]
    else:
        blocks = [element for element in elements if element.tag == "p"] or [
            element for element in elements if element.tag == "div" and element.find(".//div") is None
        ]
        texts = [
            line
            for block in blocks
            for line in extract_text(block, exclude_tags=_CONTROL_TAGS, block_separator="\n").split("\n")
        ]
    return [text for text in texts if any(map(str.isalpha, text))]

"""Recipe pages: one dish per page, from a site-specific scraper, structured data or the visible markup."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import chain

from lxml import html
from lxml.html import HtmlElement
from recipe_scrapers import scrape_html, scraper_exists_for

from dishstream.scraping import recipe_markup
from dishstream.scraping.recipe_markup import count_amounts
from dishstream.scraping.scraped_dish import ScrapedDish, strip_markup

_WORD = re.compile(r"[^\W\d_]{3,}")


def extract_recipes(page: HtmlElement, url: str, structured: list[ScrapedDish]) -> list[ScrapedDish]:
    """Return the recipes of a page that has no menu, given the recipes in its `structured` data.

    Returns an empty list if the page is not a recipe page.
    """
    # Recipes without ingredients beside a full one are teasers for other pages.
    distinct = {(recipe.name, *recipe.ingredients): recipe for recipe in structured if recipe.ingredients}
    recipes = list((distinct or {(recipe.name,): recipe for recipe in structured}).values())
    if len(recipes) > 1:
        return recipes
    original = recipes[0] if recipes else ScrapedDish("", is_recipe=True)
    recipe = _apply_site_scraper(original, page, url)
    headed_lists = recipe_markup.extract_ingredient_lists(page)
    candidates = (
        recipe_markup.concatenate_lists(headed_lists),
        recipe_markup.extract_marked_ingredients(page),
        recipe_markup.extract_measured_ingredients(page),
    )
    # One item is usually a control, such as the number of servings, beside a list that a script fills.
    visible = next((items for items in candidates if len(items) > 1), [])
    # A menu may repeat the heading under each dish.
    has_one_list = len(headed_lists) == 1 or (visible and len(set(map(tuple, headed_lists))) == 1)
    if not (
        recipe.name
        or recipe.ingredients
        or has_one_list
        or recipe_markup.is_recipe_page(page, list(chain(*candidates)), bool(headed_lists))
    ):
        return []
    recipe.ingredients, other_items = _merge_lists([recipe.ingredients, original.ingredients, visible])
    if other_items:
        recipe.other_fields["page text"] = ", ".join(other_items)
    if "instructions" not in recipe.other_fields and (
        instructions := recipe_markup.extract_instructions(page)
    ):
        recipe.other_fields["instructions"] = instructions
    recipe.name = recipe.name or recipe_markup.extract_title(page)
    return [recipe] if recipe.name else []


def _merge_lists(lists: list[list[str]]) -> tuple[list[str], list[str]]:
    """Return the best of a recipe's ingredient `lists`, and the items of the others that add a word to it."""
    best: list[str] = []
    for items in lists:
        if not best or _is_better_split(items, best) or _is_more_complete(items, best):
            best = items
    return best, list(dict.fromkeys(_find_added_items(list(chain.from_iterable(lists)), best)))


def _is_better_split(items: list[str], other_items: list[str]) -> bool:
    """Structured data often has one string, which loses the boundaries between the visible items."""
    if len(items) == len(other_items) or _join_letters(items) != _join_letters(other_items):
        return False
    return (count_amounts(items), -len(items)) > (count_amounts(other_items), -len(other_items))


def _is_more_complete(items: list[str], other_items: list[str]) -> bool:
    """Whether `items` has every item of `other_items`, and further items that state amounts."""
    counts, other_counts = Counter(map(_join_letters, items)), Counter(map(_join_letters, other_items))
    added_items = _find_added_items(items, other_items)
    return counts > other_counts and count_amounts(added_items) > 0.75 * len(added_items)


def _find_added_items(items: list[str], known_items: list[str]) -> list[str]:
    known_words = set(_WORD.findall(" ".join(known_items).casefold()))
    return [item for item in items if not known_words.issuperset(_WORD.findall(item.casefold()))]


def _join_letters(texts: Iterable[str]) -> str:
    return "".join(filter(str.isalpha, "".join(texts).casefold()))


def _apply_site_scraper(recipe: ScrapedDish, page: HtmlElement, url: str) -> ScrapedDish:
    """Return `recipe` with the fields that the site's own scraper finds, if it finds ingredients."""
    if not url or not scraper_exists_for(url):
        return recipe
    scraper = _call_scraper(lambda: scrape_html(html.tostring(page, encoding="unicode"), url))
    if scraper is None or not (ingredients := _call_scraper(scraper.ingredients)):
        return recipe
    return replace(
        recipe,
        name=strip_markup(_call_scraper(scraper.title) or "") or recipe.name,
        ingredients=[text for item in ingredients if item and (text := strip_markup(str(item)))],
        description=recipe.description or strip_markup(_call_scraper(scraper.description) or ""),
        image=recipe.image or _call_scraper(scraper.image) or "",
    )


def _call_scraper[Value](method: Callable[[], Value | None]) -> Value | None:
    """A site scraper raises arbitrary exceptions on markup that it does not expect."""
    try:
        return method()
    except Exception:
        return None

"""Extraction of schema.org Recipe and MenuItem data from JSON-LD, microdata or RDFa."""

import re
from collections.abc import Callable, Iterator
from typing import Any

from extruct.jsonld import JsonLdExtractor
from extruct.rdfa import RDFaExtractor
from extruct.w3cmicrodata import MicrodataExtractor
from lxml import html

from dishstream.events.labels import VEG, Labels
from dishstream.events.normalisation.cells import parse_ingredients
from dishstream.scraping.scraped_dish import ScrapedDish, strip_markup

Node = dict[str, Any]

_DISH_TYPES = {"Recipe", "MenuItem"}
_INGREDIENT_KEYS = ("recipeIngredient", "recipeIngredients", "ingredients", "ingredient")
_XML_INVALID_CHARACTERS = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_SCHEMA_PREFIX = re.compile(r"^(https?://(www\.)?(schema|data-vocabulary)\.org/|schema:)")
# A vegetarian dish may contain egg, so it does not determine `type`. Other diets are omitted: a page marks
# only the dishes that suit a diet, and a label with no negative examples would be learned as always true.
_LABELS_BY_DIET: dict[str, Labels] = {
    "vegan": {"vegan": True, "vegetarian": True, "type": VEG},
    "vegetarian": {"vegetarian": True},
    "glutenfree": {"gluten": False},
}


def extract_structured_dishes(
    page: html.HtmlElement, base_url: str, on_error: Callable[[str], None]
) -> list[ScrapedDish]:
    """Return the dishes of one syntax, because pages often repeat their data in another.

    That is the first syntax that has a menu item or an ingredient list, or else the first that has a dish.
    """
    fallback: list[ScrapedDish] = []
    for extract_items in (_extract_json_ld, _extract_microdata, _extract_rdfa):
        graph = _Graph(extract_items(page, base_url, on_error))
        dishes = [
            dish for node, section in graph.dish_nodes if (dish := graph.build_dish(node, section)).name
        ]
        if any(dish.ingredients or not dish.is_recipe for dish in dishes):
            return dishes
        fallback = fallback or dishes
    return fallback


def _extract_json_ld(page: html.HtmlElement, _: str, on_error: Callable[[str], None]) -> list[Any]:
    items = []
    texts = page.xpath(
        '//script[contains(@type, "ld+json")]/text()'
        ' | //meta[@*[contains(., "application/ld+json")]]/@content'
    )
    for text in filter(str.strip, texts):
        script = html.Element("script", type="application/ld+json")
        script.text = _XML_INVALID_CHARACTERS.sub(" ", text)
        try:
            items += JsonLdExtractor().extract_items(script)
        except ValueError:
            if any(f'{type_name}"' in text for type_name in _DISH_TYPES):
                on_error("a JSON-LD block is not valid JSON")
    return items


def _extract_microdata(page: html.HtmlElement, base_url: str, _: Callable[[str], None]) -> list[Any]:
    if not page.xpath('//*[contains(@itemtype, "Recipe") or contains(@itemtype, "MenuItem")]'):
        return []
    return list(MicrodataExtractor().extract_items(page, base_url))


def _extract_rdfa(page: html.HtmlElement, base_url: str, _: Callable[[str], None]) -> list[Any]:
    if not page.xpath('//*[contains(@typeof, "Recipe") or contains(@typeof, "MenuItem")]'):
        return []
    items = RDFaExtractor().extract(html.tostring(page, encoding="utf-8"), base_url=base_url or None)
    # An RDF graph is unordered and its blank nodes have random ids, so sort to make the output deterministic.
    nodes = [
        {
            key: sorted(values, key=str) if isinstance(values, list) else values
            for key, values in _normalise_node(item).items()
        }
        for item in items
    ]
    return sorted(nodes, key=lambda node: str(node.get("name")))


class _Graph:
    def __init__(self, items: list[Any]) -> None:
        self._nodes_by_id: dict[str, Node] = {}
        self.dish_nodes: list[tuple[Node, str]] = []
        self._collect_nodes(items, "", in_dish=False)

    def build_dish(self, node: Node, section: str) -> ScrapedDish:
        raw_ingredients = next(filter(None, map(node.get, _INGREDIENT_KEYS)), None)
        texts = list(self._iter_texts(raw_ingredients))
        dish = ScrapedDish(
            name=next(self._iter_texts(node.get("name") or node.get("headline")), ""),
            description=" ".join(self._iter_texts(node.get("description"))),
            ingredients=[strip_markup(item) for item in parse_ingredients(raw_ingredients)]
            if isinstance(raw_ingredients, str)
            else texts,
            image=next(self._iter_image_urls(node.get("image") or node.get("thumbnailUrl")), ""),
            section=section,
            options=list(self._iter_texts(node.get("menuAddOn"), keys=("hasMenuItem", "name"))),
            is_recipe="Recipe" in _get_type_names(node),
        )
        if instructions := " ".join(self._iter_texts(node.get("recipeInstructions"), keys=("text", "name"))):
            dish.other_fields["instructions"] = instructions
        for diet in self._iter_texts(node.get("suitableForDiet"), keys=("name", "@id")):
            for word in diet.split(","):
                dish.labels |= _LABELS_BY_DIET.get(
                    re.sub(r"[\W_]|diet$", "", _strip_schema_prefix(word.strip()).lower()), {}
                )
        return dish

    def _collect_nodes(self, value: Any, section: str, *, in_dish: bool) -> None:
        """Index nodes by `@id` and collect dish nodes, except nested ones, which are add-ons or parts."""
        if isinstance(value, list):
            for item in value:
                self._collect_nodes(item, section, in_dish=in_dish)
        elif isinstance(value, dict):
            node = _normalise_node(value)
            if isinstance(node.get("@id"), str) and len(node) > 1:
                self._nodes_by_id.setdefault(node["@id"], node)
            type_names = _get_type_names(node)
            if "MenuSection" in type_names:
                section = ", ".join(filter(None, [section, *self._iter_texts(node.get("name"))]))
            is_dish = not _DISH_TYPES.isdisjoint(type_names)
            if is_dish and not in_dish:
                self.dish_nodes.append((node, section))
            self._collect_nodes(list(node.values()), section, in_dish=in_dish or is_dish)

    def _resolve_reference(self, value: Node) -> Node:
        """Return the node that a lone `@id` reference points to, or the normalised `value` itself."""
        node = _normalise_node(value)
        return self._nodes_by_id.get(str(node.get("@id")), node) if len(node) == 1 else node

    def _iter_texts(
        self, value: Any, keys: tuple[str, ...] = ("name", "text", "value"), depth: int = 0
    ) -> Iterator[str]:
        for item in _to_list(value) if depth < 8 else ():  # references may form a cycle
            if isinstance(item, dict):
                node = self._resolve_reference(item)
                content = next(
                    filter(None, map(node.get, ("@value", "@list", "itemListElement", "item", *keys))), None
                )
                yield from self._iter_texts(content, keys, depth + 1)
            elif isinstance(item, list):
                yield from self._iter_texts(item, keys, depth + 1)
            elif item is not None and (text := strip_markup(str(item))):
                yield text

    def _iter_image_urls(self, value: Any) -> Iterator[str]:
        """Yield image URLs. `strip_markup` is not applied, because it would decode `&copy=1` as an entity."""
        for item in _to_list(value):
            if isinstance(item, dict):
                node = self._resolve_reference(item)
                item = next(
                    iter(_to_list(node.get("contentUrl") or node.get("url") or node.get("@id"))), None
                )
            if isinstance(item, dict):
                item = item.get("@id") or item.get("@value")
            if isinstance(item, str) and item.strip():
                yield item.strip().replace("&amp;", "&")


def _normalise_node(value: Node) -> Node:
    """Convert a JSON-LD, microdata or RDFa item to one representation, with unprefixed keys."""
    if isinstance(value.get("properties"), dict):
        value = {"@type": value.get("type"), **value["properties"]}
    return {_strip_schema_prefix(key): item for key, item in value.items()}


def _get_type_names(node: Node) -> set[str]:
    return {_strip_schema_prefix(str(type_name)) for type_name in _to_list(node.get("@type"))}


def _strip_schema_prefix(name: str) -> str:
    return _SCHEMA_PREFIX.sub("", name)


def _to_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]

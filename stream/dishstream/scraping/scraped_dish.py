"""A dish as extracted from a page, before validation."""

import html
import re
from dataclasses import dataclass, field

from dishstream.events.labels import Labels

_TAG = re.compile(r"</?[A-Za-z][^<>]*>")


@dataclass
class ScrapedDish:
    name: str
    description: str = ""
    ingredients: list[str] = field(default_factory=list)
    image: str = ""
    labels: Labels = field(default_factory=dict)
    section: str = ""
    options: list[str] = field(default_factory=list)
    other_fields: dict[str, str] = field(default_factory=dict)
    """Further columns or properties by their own names, for the normaliser to interpret."""
    is_recipe: bool = False


def strip_markup(text: str) -> str:
    """Remove the HTML tags and decode the entities that sites leave in structured data."""
    return " ".join(html.unescape(_TAG.sub(" ", html.unescape(text))).split())

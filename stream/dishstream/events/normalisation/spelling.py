"""Comparison of headings and declared words without case, accents, spacing or punctuation."""

import unicodedata
from functools import lru_cache

# Bounds the memory of the caches that are keyed by heading. No known spelling is this long.
MAX_HEADING_CHARS = 200


def normalise_heading(heading: str) -> str:
    """Keep only case-folded letters and digits: `Item Name` and ` ITEM_NAME* ` both become `itemname`.

    Text that has neither, such as an emoji, is kept.
    """
    return _normalise_cached(heading[:MAX_HEADING_CHARS])


@lru_cache(maxsize=4096)
def _normalise_cached(heading: str) -> str:
    characters = unicodedata.normalize("NFKD", heading).casefold()
    return "".join(filter(str.isalnum, characters)) or characters.strip().replace("\ufe0f", "")


def parse_spellings(text: str) -> frozenset[str]:
    return frozenset(map(normalise_heading, text.split(",")))

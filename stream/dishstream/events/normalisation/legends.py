"""A legend defines a publisher's codes, such as `N = contains nuts` or `7 Milk`."""

import re
from collections.abc import Mapping
from types import MappingProxyType

from dishstream.events.normalisation.declarations import is_code, parse_declarations

# Meanings by code.
Legend = Mapping[str, str]
# Legends by source.
Legends = Mapping[str, Legend]
NO_LEGENDS: Legends = MappingProxyType({})
MAX_LEGEND_ENTRIES = 500
MAX_LEGEND_TEXT_CHARS = 4_000

_CAPTION = re.compile(
    r"\W*(?:(?:allergens?|allergy|dietary|menu|diet) )?"
    r"(?:key|legend|legende|légende|leyenda|codes?|symbols?|abbreviations|allergene?s?|zusatzstoffe)"
    r" *(?:[:\-–—\t]\s*|$)",
    re.IGNORECASE,
)
_SYMBOL = r"(?:[*†‡§#]{1,3}|[\u2600-\u27bf\U0001f300-\U0001faff]\ufe0f?)"
# The start of an entry: "(V)", "V =", "Se:", "7.", "GF" or a symbol. A tab separates two cells.
_ENTRY_START = re.compile(
    r"(?:^|(?<=[\s,;|•·/]))(?:"
    rf"[(\[](?P<bracketed>\w{{1,4}}\*?|{_SYMBOL})[)\]]\s*[=:\-–—]?"
    rf"|(?P<separated>\w{{1,3}}\*?|[A-Z]{{4}}(?= *=)|{_SYMBOL})(?: *[=:\t]|\s+[\-–—]\s|[.)](?<=\d.)\s)"
    rf"|(?P<bare>[A-Z]{{1,3}}\*?|\d{{1,2}}[a-z]?)\s(?=[^\W\d_][a-zà-ÿ])|(?P<symbol>{_SYMBOL})"
    r")\s*"
)
_TRAILING_CODE = re.compile(r"\s*([^()\[\],;|\t]+?)\s*[(\[](\w{1,3})[)\]]\s*(?:[,;|\t]|$)")


def find_meaning(legend: Legend, code: str) -> str | None:
    """Return the meaning of `code`. Case is ignored unless two of the legend's codes differ only in case."""
    code = code.replace("\ufe0f", "")
    if code in legend:
        return legend[code]
    meanings = [meaning for candidate, meaning in legend.items() if candidate.casefold() == code.casefold()]
    return meanings[0] if len(meanings) == 1 else None


def is_legend_caption(text: str) -> bool:
    """Whether `text` starts with a caption such as `Key:` or is one, such as `Allergen legend`."""
    return bool(_CAPTION.match(text))


def parse_legend(text: str) -> dict[str, str]:
    """Return the entries of one line, or an empty legend unless the line starts with an entry."""
    if len(text) > MAX_LEGEND_TEXT_CHARS:
        return {}
    caption = _CAPTION.match(text)
    text = text[caption.end() if caption else 0 :].strip()
    starts = [
        start
        for start in _ENTRY_START.finditer(text)
        # In "N = contains nut: ask us", a lower-case word before a colon does not start an entry.
        if not start.start() or not start["separated"] or is_code(start["separated"]) or "=" in start[0]
    ]
    if not starts or starts[0].start():
        pairs = _TRAILING_CODE.findall(text) if caption else []
        return {code: meaning for meaning, code in pairs}
    ends = [start.start() for start in starts[1:]] + [len(text)]
    entries = {
        start[start.lastgroup or 0].replace("\ufe0f", ""): text[start.end() : end].strip(" \t,;|•·/.")
        for start, end in zip(starts, ends, strict=True)
    }
    return {code: meaning.replace("\t", ", ") for code, meaning in entries.items() if meaning}


def count_resolved_entries(legend: Legend) -> int:
    """Return the number of entries that name an allergen or a diet."""
    return sum(any(item.is_resolved for item in parse_declarations(meaning)) for meaning in legend.values())

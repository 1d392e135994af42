"""Resolves the declarations, legend codes and label spellings of a validated dish, in place."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache

from dishstream import limits
from dishstream.events.inputs import Dish, Option
from dishstream.events.labels import BUILT_IN_LABELS, NON_VEG, VEG, Labels, LabelValue
from dishstream.events.normalisation.cells import parse_flag
from dishstream.events.normalisation.declarations import Declaration, is_code, is_neutral, parse_declarations
from dishstream.events.normalisation.headings import match_flag
from dishstream.events.normalisation.legends import Legend, Legends, find_meaning
from dishstream.events.normalisation.vocabulary import MEAT_BY_SPELLING, NON_VEG_STATEMENT, UNSPECIFIED_NUT

_BUILT_IN_LABELS = frozenset(BUILT_IN_LABELS)
_DIET_LABELS = ("vegetarian", "vegan", "pescatarian", "jain")
_BRACKETED = re.compile(r"\s?[(\[]([^()\[\]]{1,60})[)\]]")
_SUPERSCRIPTS = re.compile(r"[⁰¹²³⁴-⁹][⁰¹²³⁴-⁹,˒ ]*")
# Unbracketed codes at the end of a text. One plain number is not a code: "Chicken 65".
_TRAILING_CODES = re.compile(r"(?:[\s,/|]\s?[A-Z]{1,3}\*?(?![^\s,/|])){1,12}$|\s\d\d?(?:, ?\d\d?){1,14}$")
_REQUIRED_CHOICE = re.compile(
    r"\b(choices?|choose|pick|select|wahlweise|nach wahl|choix|elegir|scelta|escolha|keuze)\b", re.IGNORECASE
)
_CODE_SEPARATOR = re.compile(r"[\s,;/|&+˒]+")


def resolve_dishes(dishes: Sequence[Dish], legends: Legends) -> list[int]:
    """Resolve each of `dishes` that needs it, and return their indices. Other dishes cost one test each."""
    indices = [
        index
        for index, dish in enumerate(dishes)
        if dish.allergens
        or dish.may_contain
        or (dish.options and _list_required_choices(dish))
        or (dish.labels and not _BUILT_IN_LABELS.issuperset(dish.labels))
        or (legends and dish.source in legends)
    ]
    for index in indices:
        dish = dishes[index]
        resolve_dish(dish, legends.get(dish.source, {}))
    return indices


def resolve_dish(dish: Dish, legend: Legend, tags: Sequence[str] = ()) -> None:
    """Replace words and codes in `dish` by their meanings, and add those of `tags`. It is idempotent."""
    if choices := _list_required_choices(dish):
        dish.unread = fit_texts([*dish.unread, *choices])
    resolver = _Resolver(dish, legend)
    if not _BUILT_IN_LABELS.issuperset(dish.labels):
        resolver.resolve_label_names()
    if legend or tags or dish.allergens or dish.may_contain or resolver.traces:
        resolver.resolve_declarations(tags)


def _list_required_choices(dish: Dish) -> list[str]:
    """Every serving has one alternative of such an option, so its words withhold the dish's own claims."""
    return [f"options: {option.name}" for option in dish.options if _REQUIRED_CHOICE.search(option.name)]


def is_warning(label: str, value: LabelValue) -> bool:
    """Whether `value` of the built-in `label` is the opposite of a claim."""
    return value != VEG if label == "type" else bool(value) != (label in _DIET_LABELS)


def merge_label(labels: Labels, label: str, value: LabelValue) -> None:
    """Set a built-in label. Of two conflicting values, the warning is kept."""
    if label not in labels or is_warning(label, value):
        labels[label] = value


def fit_texts(texts: Iterable[str]) -> tuple[str, ...]:
    """Return the distinct `texts`, regrouped if necessary to fit the limits of a list field."""
    items, size = tuple(dict.fromkeys(map(str.strip, texts))), limits.MAX_DESCRIPTION_CHARS
    if len(items) <= limits.MAX_INGREDIENTS_PER_RECORD and all(len(item) <= size for item in items):
        return items
    chunks = re.findall(rf"(?s).{{1,{size}}}(?=\s|$)|.{{{size}}}", "\n".join(items))
    return tuple(map(str.strip, chunks))


class _Resolver:
    def __init__(self, dish: Dish, legend: Legend) -> None:
        self._dish, self._legend = dish, legend
        self._allergens: list[str] = []
        self.traces: list[str] = []
        self._statements: list[str] = []
        self._provisional_marks: list[str] = []
        self._unread: list[str] = []

    def resolve_label_names(self) -> None:
        labels = self._dish.labels
        for name, value in list(labels.items()):
            if name in _BUILT_IN_LABELS or not (flag := match_flag(name)):
                continue
            is_set = value if isinstance(value, bool) else parse_flag(value, flag.is_warning_when_set)
            if is_set is None:
                self._dish.unread = fit_texts([*self._dish.unread, f"{name}: {value}"])
                continue
            if flag.is_trace:
                self.traces += [flag.label] * is_set
                continue
            label, label_value = flag.get_label(is_set)
            del labels[name]
            merge_label(labels, label, label_value)
            self.traces += ["peanut"] * (flag.label == UNSPECIFIED_NUT and label_value is True)

    def resolve_declarations(self, tags: Sequence[str]) -> None:
        dish = self._dish
        if any(find_meaning(self._legend, mark) is not None for mark in dish.provisional_marks):
            tags = [*self._remove_provisional_marks(), *tags]
        for text in dish.allergens:
            self._add_items(self._parse_with_legend(text))
        for text in dish.may_contain:
            self._add_items(self._parse_with_legend(text), is_trace=True)
        for text in tags:
            self._add_items(self._parse_with_legend(text, is_tag=True), is_tag=True)
        if any(map(is_code, self._provisional_marks)):
            dish.provisional_marks = fit_texts([*dish.provisional_marks, *self._provisional_marks])
        if self._legend:
            self._expand_texts()
        if dish.labels.get("peanut") is False and "peanut" not in dish.may_contain:
            self.traces = [name for name in self.traces if name != "peanut"]
        dish.allergens = fit_texts(self._allergens)
        dish.may_contain = fit_texts(name for name in self.traces if name not in dish.allergens)
        lines = [line for line in dict.fromkeys(self._statements) if line not in dish.description.split("\n")]
        description = "\n".join([dish.description, *lines]).strip()
        if len(description) <= limits.MAX_DESCRIPTION_CHARS:
            dish.description = description
        else:
            self._unread += lines
        if self._unread:
            dish.unread = fit_texts([*dish.unread, *self._unread])

    def _remove_provisional_marks(self) -> tuple[str, ...]:
        """Remove the dish's provisional marks and their lines of the description, and return the marks."""
        dish = self._dish
        marks, dish.provisional_marks = dish.provisional_marks, ()
        statements = {item.statement for mark in marks for item in parse_declarations(mark, True)} - {""}
        dish.description = "\n".join(line for line in dish.description.split("\n") if line not in statements)
        return marks

    def _parse_with_legend(self, text: str, is_tag: bool = False) -> Iterator[Declaration]:
        for item in parse_declarations(text, is_tag):
            # A resolved word is never a code, so that a second pass changes nothing.
            is_final = item.allergen and not is_code(item.text)
            meaning = None if is_final or not self._legend else find_meaning(self._legend, item.text)
            if meaning is None and item.statement:
                self._provisional_marks.append(item.text)
            for part in (item,) if meaning is None else parse_declarations(meaning):
                yield part._replace(is_trace=True, statement="") if item.is_trace else part

    def _add_items(self, items: Iterable[Declaration], is_trace: bool = False, is_tag: bool = False) -> None:
        for item in items:
            names = self.traces if is_trace or item.is_trace else self._allergens
            if item.allergen == UNSPECIFIED_NUT:
                names.append("tree_nut")
                self.traces.append("peanut")
            elif item.allergen:
                names.append(item.allergen)
            elif item.statement and names is self._allergens:
                self._add_statement(item.statement)
            elif is_neutral(item.text):
                continue
            elif is_tag and not is_code(item.text) and not item.is_trace:
                self._unread.append(f"tags: {item.text}")
            else:
                names.append(item.text)

    def _add_statement(self, statement: str) -> None:
        is_meat = statement in MEAT_BY_SPELLING
        if is_meat or statement == NON_VEG_STATEMENT:
            self._dish.labels["type"] = NON_VEG
        if is_meat:
            self._dish.labels["vegetarian"] = False
        if statement != NON_VEG_STATEMENT:
            self._statements.append(statement)

    def _expand_texts(self) -> None:
        dish = self._dish
        dish.item_name = self._expand_codes(dish.item_name, limits.MAX_NAME_CHARS)
        dish.section = self._expand_codes(dish.section, limits.MAX_NAME_CHARS)
        dish.description = self._expand_codes(dish.description, limits.MAX_DESCRIPTION_CHARS)
        dish.options = tuple(
            Option(self._expand_codes(option.name, limits.MAX_NAME_CHARS, is_option=True))
            for option in dish.options
        )
        # After an ingredient, "(2)" may be a quantity, so it only withholds.
        for match in _BRACKETED.finditer("\n".join(dish.ingredients)):
            items = self._parse_with_legend(match[1]) if self._find_meanings(match[1]) else ()
            self._add_items((item for item in items if item.allergen), is_trace=True)

    def _find_meanings(self, text: str) -> list[str]:
        """Return the meaning of each code in `text`, or nothing if it has other words or no defined code."""
        codes = _CODE_SEPARATOR.split(unicodedata.normalize("NFKC", text).strip(" ,/|"))
        meanings = [find_meaning(self._legend, code) for code in codes]
        undefined = [code for code, meaning in zip(codes, meanings, strict=True) if meaning is None]
        if len(undefined) == len(codes) or not all(map(is_code, undefined)):
            return []
        return [meaning or code for code, meaning in zip(codes, meanings, strict=True)]

    def _expand_codes(self, text: str, max_chars: int, is_option: bool = False) -> str:
        """Move the allergen codes of `text` to the declarations, and write other meanings in brackets."""

        def expand_match(match: re.Match[str]) -> str:
            meanings = self._find_meanings(match[match.lastindex or 0])
            return "".join(self._expand_meaning(meaning, is_option) for meaning in meanings) or (
                "" if meanings else match[0]
            )

        symbols = tuple(code for code in self._legend if not any(map(str.isalnum, code)))
        expanded = _BRACKETED.sub(expand_match, _TRAILING_CODES.sub(expand_match, text))
        expanded = _SUPERSCRIPTS.sub(expand_match, expanded)
        if symbols:
            expanded = _compile_symbols(symbols).sub(expand_match, expanded)
        expanded = _TRAILING_CODES.sub(expand_match, expanded)  # codes that preceded those just removed
        return expanded.strip() if 0 < len(expanded.strip()) <= max_chars else text

    def _expand_meaning(self, meaning: str, is_option: bool) -> str:
        items = parse_declarations(meaning)
        if all(is_neutral(item.text) for item in items):
            return ""
        if not all(item.is_resolved for item in items) or (is_option and items[0].allergen):
            return f" ({meaning})"
        self._add_items(item for item in items if item.allergen)
        return "".join(f" ({item.statement})" for item in items if item.statement)


@lru_cache(maxsize=256)
def _compile_symbols(symbols: tuple[str, ...]) -> re.Pattern[str]:
    alternatives = "|".join(map(re.escape, sorted(symbols, key=len, reverse=True)))
    return re.compile(rf" ?({alternatives})\ufe0f?")

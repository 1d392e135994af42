"""A batch of dishes in columnar form, which is the text model's input."""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import count
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from dishstream.events.inputs import Dish
from dishstream.events.labels import Labels
from dishstream.events.serialization.json import DISH_PARSER

if TYPE_CHECKING:
    from dishstream.events.plain import PlainDish

# This byte never occurs in UTF-8.
TEXT_TERMINATOR = b"\xff"
_EMPTY_NOTES = TEXT_TERMINATOR * 3
_UNDEFINED_SYMBOL = "◊"
_SIGNS_ONLY = re.compile(r"[^\w\u25a0-\u27bf\U0001f100-\U0001faff]+|[¹²³⁰-⁹, ]+")
_WORD_BOUNDARY = re.compile(r"(?<=[a-z])(?=[A-Z])|[_.]")
_URL = re.compile(r"\b(?:https?://|www\.)\S+")
# Names of fields about the seller or the listing, whose text says nothing about the food.
_OTHER_SUBJECT = re.compile(
    r"(?:restaurant|store|shop|outlet|vendor|merchant|brand|kitchen|venue|canteen|location|author|chef)"
    r"(?: ?(?:name|title|id|address))?|(?:\w+ )*(?:url|link|slug|sku|id|uuid|price|currency|address|city)",
    re.IGNORECASE,
)
# This many parsed dishes fit in the CPU cache, which halves the cost of reading and freeing them.
PARSE_CHUNK_SIZE = 250
# A dish, or the valid JSON that it was parsed from.
StoredDish = Dish | bytes | str


class SourceColumn(NamedTuple):
    """A dictionary-encoded column of source names: the distinct names, and each record's index into them."""

    names: list[str]
    indices: NDArray[np.intp]

    @classmethod
    def from_names(cls, sources: Sequence[str]) -> Self:
        index_by_name: dict[str, int] = defaultdict(count().__next__)
        indices = np.fromiter(map(index_by_name.__getitem__, sources), np.intp, len(sources))
        return cls(list(index_by_name), indices)


class DishColumns:
    def __init__(self, dishes: Sequence[Dish] = ()) -> None:
        self.ids: list[str] = []
        self.stored_dishes: list[StoredDish] = []
        # Both are keyed by row, and cover the dishes that have labels, a photo, options or `updated_at`.
        self.annotated_dishes: dict[int, Dish] = {}
        self.labels: dict[int, Labels] = {}
        self._text_chunks: list[bytes] = []
        self._complete_flags = bytearray()
        self._source_names: list[str] = []
        self._cached_sources: SourceColumn | None = None
        self.extend(dishes)

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, row: int) -> Dish:
        return self.annotated_dishes.get(row) or load_dish(self.stored_dishes[row])

    def extend(self, dishes: Sequence[Dish], parsed_from: Sequence[bytes | str] = ()) -> None:
        """Append `dishes`. If `parsed_from` has their JSON, those with no annotation are kept as JSON."""
        annotated = {
            row: dish
            for row, dish in enumerate(dishes, len(self))
            if dish.labels or dish.image or dish.options or dish.updated_at
        }
        self.annotated_dishes |= annotated
        self.labels |= {row: dish.labels for row, dish in annotated.items()}
        self._complete_flags += bytes(
            [dish.ingredients_complete and not dish.has_truncated_ingredients() for dish in dishes]
        )
        notes = [
            _encode_notes(dish)
            if dish.section or dish.allergens or dish.may_contain or dish.unread
            else _EMPTY_NOTES
            for dish in dishes
        ]
        self._append_rows(dishes, parsed_from or dishes, notes)

    def extend_plain(self, dishes: Sequence["PlainDish"], parsed_from: Sequence[bytes | str]) -> None:
        self._complete_flags += bytes(len(dishes))
        self._append_rows(dishes, parsed_from, [_EMPTY_NOTES] * len(dishes))

    def _append_rows(
        self, dishes: Sequence["Dish | PlainDish"], stored: Sequence[StoredDish], notes: list[bytes]
    ) -> None:
        self.stored_dishes += stored
        self.ids += [dish.id for dish in dishes]
        self._source_names += [dish.source for dish in dishes]
        self._cached_sources = None
        texts = [b""] * (4 * len(dishes))
        texts[0::4] = [dish.item_name.encode() for dish in dishes]
        texts[1::4] = ["\n".join(dish.ingredients).encode() for dish in dishes]
        texts[2::4] = [dish.description.encode() for dish in dishes]
        texts[3::4] = notes
        self._text_chunks.append(join_texts(texts))

    @property
    def text_owner(self) -> "DishColumns":
        """The object under which the analysis of `texts` is cached."""
        return self

    @property
    def texts(self) -> bytes:
        """One terminated UTF-8 text per dish and field of `text.tokenization.tokens`, one line per item."""
        return b"".join(self._text_chunks)

    @property
    def text_bytes(self) -> int:
        return sum(map(len, self._text_chunks))

    @property
    def has_complete_ingredients(self) -> NDArray[np.bool_]:
        return np.array(self._complete_flags, np.bool_)

    @property
    def sources(self) -> SourceColumn:
        if self._cached_sources is None:
            self._cached_sources = SourceColumn.from_names(self._source_names)
        return self._cached_sources


Dishes = Sequence[Dish] | DishColumns


def to_columns(dishes: Dishes) -> DishColumns:
    return dishes if isinstance(dishes, DishColumns) else DishColumns(dishes)


def _encode_notes(dish: Dish) -> bytes:
    """Encode the four fields that follow the description, with no terminator after the last."""
    declared = (map(_spell_declaration, texts) for texts in (dish.allergens, dish.may_contain))
    fields = [dish.section], *declared, filter(None, map(_spell_unread_field, dish.unread))
    return TEXT_TERMINATOR.join("\n".join(lines).encode() for lines in fields)


def _spell_declaration(text: str) -> str:
    """Replace a declaration that the tokenizer would drop, such as "*", with a symbol that it keeps."""
    return _UNDEFINED_SYMBOL if _SIGNS_ONLY.fullmatch(text) and text.strip("-–— ") else text


def _spell_unread_field(entry: str) -> str:
    """Return the words of a "name: text" entry that may describe the dish."""
    name, separator, text = entry.partition(":")
    name = _WORD_BOUNDARY.sub(" ", name)
    return "" if _OTHER_SUBJECT.fullmatch(name) else name + separator + _URL.sub("", text)


def join_texts(texts: Sequence[bytes]) -> bytes:
    """Concatenate `texts`, with TEXT_TERMINATOR after each one."""
    return TEXT_TERMINATOR.join([*texts, b""])


def load_dish(record: StoredDish) -> Dish:
    return record if isinstance(record, Dish) else DISH_PARSER.parse_if_all_valid([record])[0]

"""Expands each option of a dish into a dish of its own, which the model then predicts."""

from collections.abc import Iterator, Mapping
from copy import copy
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dishstream.events.columns import DishColumns
from dishstream.events.inputs import Dish
from dishstream.events.labels import BUILT_IN_LABELS, Labels
from dishstream.text.claims import INDEX_BY_LABEL, TYPE, VALUES_BY_LABEL, VEGETARIAN
from dishstream.text.features.featurizer import featurize_dishes
from dishstream.text.lexicon.evidence import HAS_FOOD, NAME_KNOWN, NAME_PLAIN, WORD_CONTAINS, WORD_SUGGESTS
from dishstream.text.lexicon.reader import Lexicon
from dishstream.text.lexicon.reasons import UNKNOWN_TERM
from dishstream.text.lexicon.tags import VIOLATING_TAGS
from dishstream.text.tokenization.tokens import FIELD_COUNT

Flags = NDArray[np.bool_]
# Each option repeats its dish's text, so a batch of options is limited to about this many bytes.
_MAX_BATCH_BYTES = 4 << 20
_MIN_OPTION_BYTES = 1 << 10


class OptionBatch(NamedTuple):
    """One dish per option. Its `id` is the option's name."""

    dishes: DishColumns
    parent_rows: list[int]
    corrections: dict[int, Labels]
    is_vetoed: Flags
    """Shape (built-in labels, options). The model must not make this claim."""


def expand_options(
    dishes: DishColumns, corrections: Mapping[int, Labels], is_blocked: Flags, lexicon: Lexicon
) -> Iterator[OptionBatch]:
    """Yield all options in order. `is_blocked` is `RuleResults.blocked` of `dishes`."""
    pending: list[tuple[int, str]] = []
    byte_count = 0
    for row, dish in dishes.annotated_dishes.items():
        if not dish.options:
            continue
        texts = dish.description, *dish.ingredients, *dish.allergens, *dish.may_contain, *dish.unread
        dish_bytes = _MIN_OPTION_BYTES + sum(map(len, texts))
        for option in dish.options:
            pending.append((row, option.name))
            if (byte_count := byte_count + dish_bytes) >= _MAX_BATCH_BYTES:
                yield _build_batch(pending, dishes, corrections, is_blocked, lexicon)
                pending, byte_count = [], 0
    if pending:
        yield _build_batch(pending, dishes, corrections, is_blocked, lexicon)


def _build_batch(
    options: list[tuple[int, str]],
    parents: DishColumns,
    corrections: Mapping[int, Labels],
    is_blocked: Flags,
    lexicon: Lexicon,
) -> OptionBatch:
    """Each option is also evaluated alone, so that "Vegan burger" cannot qualify its "Bacon" add-on."""
    names = list(dict.fromkeys(name for _, name in options))
    alone = featurize_dishes(DishColumns([Dish(name, name[:1]) for name in names]), lexicon)
    facts, words = alone.evidence.facts, alone.evidence.words
    token_rows = np.repeat(np.arange(len(names)), np.diff(alone.tokens.offsets[::FIELD_COUNT]))
    tags = np.zeros(len(names), np.uint32)
    np.bitwise_or.at(tags, token_rows, words[WORD_CONTAINS] | words[WORD_SUGGESTS])
    has_evidence = (tags[:, None] & VIOLATING_TAGS != 0) | ~facts[:, NAME_KNOWN, None]
    has_evidence |= alone.rules.blocked | (alone.rules.withheld >= UNKNOWN_TERM)
    may_break = has_evidence | ~facts[:, NAME_PLAIN, None]
    # As for any dish name, the model decides whether a compound food such as a sauce is meat-free.
    is_vetoed = may_break.copy()
    is_vetoed[:, [TYPE, VEGETARIAN]] = has_evidence[:, [TYPE, VEGETARIAN]]
    warnings = [
        {BUILT_IN_LABELS[index]: VALUES_BY_LABEL[BUILT_IN_LABELS[index]][0] for index in np.flatnonzero(row)}
        for row in alone.rules.blocked
    ]

    index_by_name = {name: index for index, name in enumerate(names)}
    dishes, inherited = [], {}
    for row, (parent_row, name) in enumerate(options):
        dish, index = copy(parents[parent_row]), index_by_name[name]
        # A line break ends the scope of a negation or qualifier in the dish's name.
        dish.id, dish.item_name, dish.options = name, f"{dish.item_name}\n{name}", ()
        dish.labels = dish.labels | warnings[index]
        dishes.append(dish)
        is_neutral = not (facts[index, HAS_FOOD] or may_break[index].any())
        if labels := _filter_correction(corrections.get(parent_row, {}), may_break[index], is_neutral):
            inherited[row] = labels
    parent_rows = [parent_row for parent_row, _ in options]
    is_vetoed = is_vetoed[[index_by_name[name] for _, name in options]] | is_blocked[parent_rows]
    return OptionBatch(DishColumns(dishes), parent_rows, inherited, is_vetoed.T)


def _filter_correction(correction: Labels, may_break: Flags, is_neutral: bool) -> Labels:
    """Keep warnings, and the claims that the option cannot break. Any food may change an open label."""
    return {
        label: value
        for label, value in correction.items()
        if is_neutral
        or (
            label in INDEX_BY_LABEL
            and (value == VALUES_BY_LABEL[label][0] or not may_break[INDEX_BY_LABEL[label]])
        )
    }

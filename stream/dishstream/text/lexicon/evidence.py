"""Aggregation of a dish's term matches into tag masks and facts."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from dishstream.text.lexicon.matches import (
    CLEARED,
    COMPOUND,
    DISH_CLAIM,
    EXPANDED,
    FOOD,
    IMITATES,
    IN_DECLARATION,
    IN_SUGGESTION,
    INEXACT,
    KNOWN,
    MAIN,
    OVERRIDES,
    QUALIFIER,
    STATED,
    SUBSTITUTE,
    TRACE,
    VEG_DISH,
    Matches,
)
from dishstream.text.lexicon.tags import FLESH
from dishstream.text.tokenization.folding import ITEM
from dishstream.text.tokenization.tokens import DESCRIPTION, INGREDIENTS, NAME
from dishstream.utils.jit import kernel

# Columns of `Evidence.tags`. The first nine are indexed by level + field, as in USUALLY + DESCRIPTION.
CONTAINS, USUALLY, SOMETIMES = 0, 3, 6
UNCERTAIN, TRACES, MENTIONED, NAME_RULES_OUT, DESCRIPTION_RULES_OUT = range(9, 14)
# The tags that the publisher declares, and those that a note about the whole dish rules out.
DECLARED_TAGS, STATED_RULES_OUT = 14, 15
TAG_COLUMN_COUNT = 16

# Columns of `Evidence.facts`.
HAS_FOOD, NAME_HAS_FOOD, NAME_KNOWN, NAME_PLAIN, HAS_MAIN, HAS_VEG_DISH, HAS_LIST, LIST_KNOWN, LIST_PLAIN = (
    range(9)
)
# The list is complete and has enough parts to be a real ingredient statement.
LIST_DETAILED = 9
# The name is PLAIN and has no word but foods, so it implies no recipe: "Pineapple", but not "Glazed carrots".
NAME_BARE = 10
FACT_COUNT = 11

# Rows of `Evidence.words`, then the bits of the WORD_STATE row.
WORD_ROW_COUNT = 6
WORD_CONTAINS, WORD_SUGGESTS, WORD_RULES_OUT, WORD_STATE, WORD_WITHHOLDS, WORD_REASON = range(WORD_ROW_COUNT)
IS_KNOWN, IS_FOOD, IS_CLEARED, CONTINUES_TERM = 1, 2, 4, 8


@dataclass(frozen=True, slots=True)
class Evidence:
    tags: NDArray[np.uint32]
    """Shape (dishes, TAG_COLUMN_COUNT): bit masks over `tags.TAGS`."""
    facts: NDArray[np.bool_]
    """Shape (dishes, FACT_COUNT). KNOWN: all words are recognised. PLAIN: KNOWN, with no COMPOUND term."""
    words: NDArray[np.uint32]
    """Shape (WORD_ROW_COUNT, tokens): the tags that each token contains, suggests and rules out, its state
    bits, the mask of the labels that it withholds, and the reason."""
    withheld: NDArray[np.int64]
    """Shape (dishes, reasons): masks over `tags.RULE_LABELS`."""


@kernel
def aggregate_matches(
    matches: Matches,
    token_roles: NDArray[np.int64],
    tags: NDArray[np.uint32],
    facts: NDArray[np.bool_],
    words: NDArray[np.uint32],
) -> None:
    """Accumulate one dish's `matches` into its rows `tags` and `facts`, and into the batch's `words`."""
    facts[NAME_PLAIN] = True
    facts[LIST_PLAIN] = True
    for index in range(1, len(matches) - 1):
        match = matches[index]
        field, roles = min(match["field"], DESCRIPTION), match["roles"]
        contains = int(match["contains"])
        suggests = int(match["usually"] | match["sometimes"] | match["uncertain"])
        rules_out = 0
        tags[MENTIONED] |= int(match["weak"])
        if roles & (TRACE | IN_SUGGESTION):
            tags[TRACES if roles & TRACE else MENTIONED] |= contains | suggests
            contains, suggests = 0, contains if roles & TRACE else 0
        else:
            tags[CONTAINS + field] |= contains
            tags[DECLARED_TAGS] |= contains if token_roles[match["start"]] & IN_DECLARATION else 0
            tags[USUALLY + field] |= int(match["usually"])
            tags[SOMETIMES + field] |= int(match["sometimes"])
            tags[MENTIONED if field == DESCRIPTION else UNCERTAIN] |= int(match["uncertain"])
            if roles & QUALIFIER:
                rules_out = int(match["rules_out"])
                if roles & DISH_CLAIM:
                    tags[NAME_RULES_OUT if field == NAME else DESCRIPTION_RULES_OUT] |= rules_out
                    tags[STATED_RULES_OUT] |= rules_out if roles & STATED else 0
                    # "Veg" denotes a food as well as a diet.
                    facts[HAS_FOOD] |= field == NAME and not roles & (IMITATES | CLEARED)
            elif roles & OVERRIDES:
                rules_out = FLESH
            if roles & FOOD and not roles & INEXACT:
                facts[HAS_FOOD] = True
                facts[NAME_HAS_FOOD] |= field == NAME
                facts[HAS_MAIN] |= field == NAME and roles & (MAIN | SUBSTITUTE) != 0
                facts[HAS_VEG_DISH] |= field == NAME and roles & (VEG_DISH | SUBSTITUTE) != 0
            facts[HAS_FOOD] |= contains != 0
            if roles & COMPOUND and field != DESCRIPTION:
                facts[NAME_PLAIN if field == NAME else LIST_PLAIN] = False
        state = 0 if roles & INEXACT else IS_KNOWN
        state |= (IS_FOOD if roles & (FOOD | TRACE) else 0) | (IS_CLEARED if roles & CLEARED else 0)
        for token in range(np.uint64(match["start"]), np.uint64(match["stop"])):
            words[WORD_CONTAINS, token] |= contains
            words[WORD_SUGGESTS, token] |= suggests
            words[WORD_RULES_OUT, token] |= rules_out
            words[WORD_STATE, token] |= state | (CONTINUES_TERM if token > np.uint64(match["start"]) else 0)


@kernel
def count_food_items(gaps: NDArray[np.uint8], token_roles: NDArray[np.int64], start: int, stop: int) -> int:
    """Return the number of list items in `range(start, stop)` that name a food."""
    food_count, item_counted = 0, False
    for token in range(np.uint64(start), np.uint64(stop)):
        item_counted = item_counted and gaps[token] != ITEM
        if token_roles[token] & FOOD and not item_counted:
            food_count, item_counted = food_count + 1, True
    return food_count


@kernel
def compute_coverage(
    offsets: NDArray[np.int64], token_roles: NDArray[np.int64], facts: NDArray[np.bool_]
) -> None:
    """Set the `facts` that say whether every word of one dish's name and ingredient list was recognised."""
    for field, known, plain in ((NAME, NAME_KNOWN, NAME_PLAIN), (INGREDIENTS, LIST_KNOWN, LIST_PLAIN)):
        all_known = all_foods = True
        for token in range(np.uint64(offsets[field]), np.uint64(offsets[field + 1])):
            all_known &= token_roles[token] & (KNOWN | EXPANDED) != 0
            all_foods &= token_roles[token] & FOOD != 0
        facts[known] = all_known
        facts[plain] &= all_known and offsets[field] < offsets[field + 1]
        if field == NAME:
            facts[NAME_BARE] = facts[NAME_PLAIN] and all_foods

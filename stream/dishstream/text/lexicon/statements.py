"""The parser of ingredient statements.

Brackets nest across list items, because a publisher or a file reader may split a statement at any comma. An
ingredient whose parts are listed is those parts.
"""

import numpy as np
from numpy.typing import NDArray

from dishstream.text.lexicon.context import (
    Context,
    count_closed_brackets,
    count_opened_brackets,
    get_violated_labels,
    have_same_stem,
    withhold_labels,
)
from dishstream.text.lexicon.index import ENGLISH
from dishstream.text.lexicon.matches import (
    ADDITIVE,
    AFFIRMS,
    ALLERGEN_HEADING,
    CLEARED,
    COMMODITY,
    COMPOUND,
    CONTAINS,
    EXPANDED,
    FOOD,
    IN_DECLARATION,
    KNOWN,
    NESTED,
    NUMBER,
    QUALIFIER,
    STATEMENT,
    TAGGED,
    TRACE,
    UNIT,
    WITH,
    Matches,
)
from dishstream.text.lexicon.reasons import UNKNOWN_COMPOSITION, UNKNOWN_TERM
from dishstream.text.lexicon.tags import (
    ALL_LABELS,
    FREE_OF_LABELS,
    GLUTEN,
    MEAT,
    WHEAT,
    build_absence_mask,
    build_label_mask,
)
from dishstream.text.tokenization.folding import COMMA, ITEM
from dishstream.text.tokenization.tokens import DESCRIPTION, INGREDIENTS, NAME
from dishstream.utils.jit import kernel

# The parser's stack has a row for each open bracket: the token range of the heading before the bracket, and
# the counts of foods and of untagged foods before it.
_HEADING_START, _HEADING_STOP, _FOODS_BEFORE, _UNTAGGED_BEFORE = range(4)
STACK_SHAPE = (32, 4)
# The allergens that both EU and US law require on a label.
_ALWAYS_NAMED = build_absence_mask(
    ("egg", "dairy", "fish", "shellfish", "wheat", "soy", "peanut", "tree_nut", "sesame")
)
# The claims that an English statement, which may follow US law, does not support for such a part.
_NOT_ALWAYS_NAMED = build_label_mask(("mustard", "celery", "sulphite", "lupin", "alcohol", "jain"))
_MIN_PARTS = 2
# An unknown heading could be the main ingredient of a short list, as in "turbot (water, salt)".
_MIN_PARTS_OF_UNKNOWN = 3
_MAX_HEADING_LENGTH = 16
_ACCOUNTS_FOR_ITEM = FOOD | ADDITIVE | STATEMENT | TRACE | CONTAINS | ALLERGEN_HEADING | QUALIFIER | EXPANDED


@kernel
def parse_statement(
    context: Context, start: int, stop: int, is_complete: bool, stack: NDArray[np.int64]
) -> int:
    """Set EXPANDED on each heading in `range(start, stop)` whose parts are listed.

    Returns the number of parts that name a food, at any depth.
    """
    depth = food_count = untagged_count = 0
    part_start = item_start = start
    part_roles = item_roles = 0
    for token in range(start, stop):
        for _ in range(count_opened_brackets(context, token)):
            if depth < len(stack):
                # A bracket that starts an item has no heading.
                stack[depth, _HEADING_START] = token if context.gaps[token] >= COMMA else part_start
                stack[depth, _HEADING_STOP] = token
                stack[depth, _FOODS_BEFORE], stack[depth, _UNTAGGED_BEFORE] = food_count, untagged_count
            depth += 1
        if context.gaps[token] >= COMMA or count_opened_brackets(context, token):
            part_start, part_roles = token, 0
        roles = context.roles[token]
        context.roles[token] |= NESTED if depth else 0
        if roles & FOOD and not roles & (TRACE | IN_DECLARATION) and not part_roles & FOOD:
            food_count += 1
            untagged_count += not roles & TAGGED
        part_roles |= roles
        item_roles |= (
            roles | (0 if roles & KNOWN else FOOD) | (STATEMENT if depth else 0) * (token == item_start)
        )
        for _ in range(min(depth, count_closed_brackets(context, token))):
            depth -= 1
            if depth < len(stack):
                group = stack[depth]
                part_start, part_roles = group[_HEADING_START], FOOD
                part_count = food_count - group[_FOODS_BEFORE]
                # A bracket with allergens alone, as in "mayonnaise (egg, mustard)", is not a recipe.
                if untagged_count > group[_UNTAGGED_BEFORE]:
                    _expand_heading(
                        context, part_start, group[_HEADING_STOP], token + 1, part_count, is_complete
                    )
        if token + 1 == stop or context.gaps[token + 1] == ITEM:
            if not item_roles & _ACCOUNTS_FOR_ITEM:
                # Every word has another meaning, but an ingredient stands here: "2 whites".
                is_heading_or_quantity = (item_roles & COMPOUND and not is_complete) or roles & (
                    NUMBER | UNIT
                )
                labels = FREE_OF_LABELS if is_heading_or_quantity else ALL_LABELS
                withhold_labels(context, item_start, UNKNOWN_TERM, labels)
            item_start, item_roles = token + 1, 0
    if depth and stack[0, _HEADING_STOP] > start and _is_in_last_item(context, stack[0, _HEADING_STOP], stop):
        # The statement was cut off.
        withhold_labels(context, stack[0, _HEADING_STOP] - 1, UNKNOWN_COMPOSITION, FREE_OF_LABELS)
    return food_count


@kernel
def _is_in_last_item(context: Context, token: int, stop: int) -> bool:
    while token + 1 < stop and context.gaps[token + 1] != ITEM:
        token += 1
    return token + 1 >= stop


@kernel
def _expand_heading(
    context: Context, start: int, stop: int, parts_stop: int, part_count: int, is_complete: bool
) -> None:
    """Set EXPANDED on the heading `range(start, stop)` if the bracket up to `parts_stop` lists its recipe."""
    if stop - start > _MAX_HEADING_LENGTH or context.roles[stop] & WITH:
        return
    is_repeated = False
    for token in range(start, stop):
        for part in range(
            stop, min(parts_stop, stop + _MAX_HEADING_LENGTH) if context.roles[token] & FOOD else 0
        ):
            is_repeated = is_repeated or have_same_stem(context, part, token)
    # One part is a recipe only if it repeats the heading: "garlic seasoning (granulated garlic)".
    if part_count < _MIN_PARTS and not (is_complete and is_repeated):
        return
    covers_unknown = is_complete and (part_count >= _MIN_PARTS_OF_UNKNOWN or is_repeated)
    for token in range(start, stop):
        if covers_unknown or context.roles[token] & KNOWN:
            context.roles[token] |= EXPANDED


@kernel
def apply_statement(
    matches: Matches, context: Context, offsets: NDArray[np.int64], is_detailed: bool
) -> None:
    """Remove the assumed tags of each EXPANDED heading, and resolve class names such as "emulsifier"."""
    gluten_free_term = -1
    for index in range(1, len(matches) - 1):
        match = matches[index]
        if match["field"] != INGREDIENTS:
            continue
        is_resolved = context.roles[match["start"]] & EXPANDED != 0 or match["roles"] & COMMODITY != 0
        if match["roles"] & ADDITIVE and not is_resolved and not match["roles"] & TRACE:
            is_resolved = _names_additive(context, match["start"], match["stop"], offsets)
            if not is_resolved:
                withhold_labels(context, match["start"], UNKNOWN_COMPOSITION, ALL_LABELS)
        if is_resolved:
            match["roles"] &= ~COMPOUND
            match["usually"] = match["sometimes"] = match["weak"] = 0
            # A heading such as "oat drink" leaves it to its parts whether the oats are gluten-free.
            match["contains"] = 0 if is_detailed and match["contains"] == GLUTEN else match["contains"]
        elif is_detailed and context.roles[match["start"]] & NESTED:
            # A supplier's statement must name these allergens, even within a part whose recipe it omits.
            if match["roles"] & COMPOUND and match["roles"] & FOOD:
                labels = _NOT_ALWAYS_NAMED if match["languages"] & ENGLISH else 0
                labels |= get_violated_labels(match["sometimes"] & MEAT)
                withhold_labels(context, match["start"], UNKNOWN_COMPOSITION, labels)
            match["roles"] &= ~COMPOUND
            match["sometimes"] &= ~(_ALWAYS_NAMED | (GLUTEN if match["sometimes"] & WHEAT else 0))
        if match["roles"] & CLEARED and match["roles"] & FOOD and not match["roles"] & COMPOUND:
            gluten_free_term = match["term"]
    # "Oat porridge" is made of the gluten-free oats in its list.
    for index in range(1, len(matches) - 1 if gluten_free_term >= 0 else 0):
        match = matches[index]
        is_heading = match["field"] == NAME or context.roles[match["start"]] & EXPANDED
        if is_heading and match["term"] == gluten_free_term and match["contains"] == GLUTEN:
            match["contains"] = 0


@kernel
def _names_additive(context: Context, start: int, stop: int, offsets: NDArray[np.int64]) -> bool:
    """Return whether a substance stands beside the class name: "colour: E160a", "annatto (for colour)"."""
    for token in range(stop, min(offsets[DESCRIPTION], stop + _MAX_HEADING_LENGTH)):
        if context.gaps[token] >= COMMA or count_closed_brackets(context, token - 1):
            break
        # An unknown word withholds the claims itself.
        if not context.roles[token] & KNOWN or context.roles[token] & (FOOD | ADDITIVE) == FOOD:
            return True
    for token in range(start, max(offsets[INGREDIENTS], start - _MAX_HEADING_LENGTH), -1):
        # An article continues the part: "dimethylpolysiloxane, an antifoaming agent".
        if context.gaps[token] >= COMMA and not context.roles[token] & AFFIRMS:
            break
        if context.roles[token - 1] & (FOOD | ADDITIVE) == FOOD:
            return True
    return False

"""A publisher's mark that the whole dish is free of an allergen: "Brownie (GF)", "Nut-free brownie"."""

import numpy as np
from numpy.typing import NDArray

from dishstream.events.labels import ALLERGENS
from dishstream.text.lexicon.context import Context, has_role_ahead
from dishstream.text.lexicon.matches import (
    CLEARED,
    CODE,
    COMPOUND,
    CONJUNCTION,
    DIGRESSION,
    FLAVOUR,
    FOOD,
    FREE_SUFFIX,
    IMITATES,
    KNOWN,
    MARK,
    NOT,
    NUMBER,
    OPTION,
    QUALIFIER,
    STATED,
    WITH,
    WITHOUT,
    Matches,
)
from dishstream.text.lexicon.tags import GLUTEN, MEAT, WHEAT, build_mask
from dishstream.text.tokenization.folding import COMMA, SPACE
from dishstream.text.tokenization.tokens import DECLARED, DESCRIPTION, INGREDIENTS, NAME
from dishstream.utils.jit import kernel

_ALLERGEN_TAGS = build_mask(ALLERGENS)


@kernel
def apply_free_of_marks(matches: Matches, context: Context, offsets: NDArray[np.int64]) -> int:
    """Return the allergens that are marked as absent, and clear them from the dish's usual recipe.

    Returns 0 if the record has a word that could qualify the mark.
    """
    marked_tags = 0
    for index in range(1, len(matches) - 1):
        match = matches[index]
        roles, tags, field_end = match["roles"], int(match["rules_out"]), offsets[match["field"] + 1]
        if roles & CLEARED and not roles & (FOOD | QUALIFIER):
            # "Gluten free. Without the crumble."
            return 0
        # "No milk" leaves butter open, but "sans gluten" names the allergen itself.
        is_explicit = roles & (IMITATES | MARK) or (roles & CLEARED and tags & GLUTEN)
        if (
            is_explicit
            and tags
            and not tags & MEAT
            and (roles & STATED or _qualifies_dish(matches, index, context, offsets))
        ):
            if _has_surcharge(context, match["stop"], field_end, FOOD | QUALIFIER):
                return 0
            # Gluten-free food may have wheat starch.
            marked_tags |= GLUTEN if tags & GLUTEN else tags & _ALLERGEN_TAGS
        elif is_explicit and tags and _has_surcharge(context, match["stop"], field_end, 0):
            # In "Pizza (GF). GF base £2 extra", the mark refers to a variant.
            return 0
    if not marked_tags or _has_hedge(context, offsets):
        return 0
    # The mark overrides the usual recipe of the dish, but not that of a side: "Soup (GF) with bread".
    cleared_tags = marked_tags | (WHEAT if marked_tags & GLUTEN else 0)
    for index in range(1, len(matches) - 1):
        match = matches[index]
        if match["field"] != NAME or match["roles"] & (STATED | CONJUNCTION):
            break
        if match["gap"] == COMMA and match["roles"] & FOOD:
            # In "Burger, fries (GF)", the mark may apply to the last food alone.
            return 0
        match["usually"] &= ~cleared_tags
        match["sometimes"] &= ~cleared_tags
        match["weak"] &= ~cleared_tags
    return marked_tags


@kernel
def _qualifies_dish(matches: Matches, index: int, context: Context, offsets: NDArray[np.int64]) -> bool:
    """Return whether the qualifier `matches[index]` is in a name that has only one food with a recipe.

    With two, as in "gluten-free bun burger" and "soup with bread (GF)", it may apply to one of them alone.
    """
    qualifier = matches[index]
    if qualifier["field"] != NAME or not qualifier["roles"] & QUALIFIER:
        return False
    first = index - (matches[index - 1]["roles"] & WITHOUT != 0)
    last = index + (matches[index + 1]["roles"] & FREE_SUFFIX != 0)
    is_postposed = matches[last]["ends_clause"]
    # In "pizza (GF base)", the word beside the qualifier is its target.
    if not matches[first - 1 if is_postposed else last + 1]["roles"] & FOOD:
        return False
    for token in range(offsets[NAME], offsets[INGREDIENTS]):
        if not context.roles[token] & (KNOWN | CODE):
            return False
    recipe_count, has_food = 0, False
    for other_index in range(1, len(matches) - 1):
        other = matches[other_index]
        roles = other["roles"]
        if other["field"] != NAME:
            break
        # "Gâteau au chocolat sans gluten" has a flavour; "gluten-free pasta with chicken" has a second food.
        is_flavour = roles & WITH and recipe_count and other_index < index and is_postposed
        if (roles & CONJUNCTION and not is_flavour) or (roles & FOOD and has_food and other["gap"] > SPACE):
            return False
        has_food = has_food or roles & FOOD != 0
        recipe_count += roles & FOOD != 0 and roles & COMPOUND != 0 and not roles & FLAVOUR
    return has_food and recipe_count <= 1


@kernel
def _has_surcharge(context: Context, token: int, field_end: int, barrier_roles: int) -> bool:
    """Return whether a number follows `token` in its sentence, before `barrier_roles`: "gluten free +2"."""
    return has_role_ahead(context, token, field_end, NUMBER, barrier_roles)


@kernel
def _has_hedge(context: Context, offsets: NDArray[np.int64]) -> bool:
    """Return whether the record has a negation, option or condition, or its prose has an unknown word."""
    for token in range(offsets[NAME], offsets[DECLARED]):
        roles = context.roles[token]
        is_prose = token >= offsets[DESCRIPTION]
        if roles & (NOT | OPTION | DIGRESSION) or (is_prose and not roles & (KNOWN | CODE)):
            return True
    return False

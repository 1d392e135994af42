"""Claims withheld by foods that may violate them. No learned weight overrides these."""

from dishstream.text.lexicon.context import (
    Context,
    get_violated_labels,
    withhold_labels,
)
from dishstream.text.lexicon.main_ingredients import collect_name_claims
from dishstream.text.lexicon.matches import (
    ADDED,
    CLASS,
    CLEARED,
    COMPOUND,
    CONJUNCTION,
    FOOD,
    INEXACT,
    MAIN,
    MEAT_IF_ALONE,
    OFTEN_EGGLESS,
    OPTION,
    OVERRIDES,
    SUBSTITUTE,
    TRACE,
    VARIES,
    VEG_DISH,
    Matches,
)
from dishstream.text.lexicon.mentions import get_mentioned_labels
from dishstream.text.lexicon.reasons import (
    MAY_CONTAIN,
    POSSIBLE_INGREDIENT,
    UNKNOWN_COMPOSITION,
    UNREAD_FIELD,
)
from dishstream.text.lexicon.tags import (
    ALL_LABELS,
    ANIMAL,
    ANY_SHELLFISH_KIND,
    ANY_SPECIES,
    EGG,
    FLESH,
    FREE_OF_LABELS,
    GLUTEN,
    MEAT,
    NON_JAIN,
    NON_VEG,
    SHELLFISH,
    TAG_BITS,
    WHEAT,
)
from dishstream.text.tokenization.folding import ITEM, SPACE
from dishstream.text.tokenization.tokens import DECLARED, INGREDIENTS, NAME, SECTION, UNREAD
from dishstream.utils.jit import kernel

_MAX_NAME_MATCHES = 24
_MAX_GENERIC_NAME_WORDS = 2
_DIET_TAGS = ANIMAL | NON_JAIN | TAG_BITS["alcohol"]


@kernel
def withhold_for_foods(
    matches: Matches,
    context: Context,
    is_complete: bool,
    has_list: bool,
    is_recipe: bool,
    is_detailed: bool,
    is_narrative: bool,
    marked_tags: int,
) -> None:
    """Withhold each claim that a match may violate without certainly doing so.

    `marked_tags` are the allergens that the publisher marks as absent; they need no complete list.
    """
    claimed, _ = collect_name_claims(matches)
    # A main ingredient that overrides the name's usual meat ("bean burger") does so in a description too.
    overridden, name_roles = claimed, 0
    replaced = _find_replaced_tags(matches) if is_recipe else 0
    food_count = 0 if has_list else _count_foods(matches)
    for index in range(1, len(matches) - 1):
        match = matches[index]
        roles, field = match["roles"], match["field"]
        if field == NAME:
            name_roles |= roles if roles & FOOD else 0
            overridden |= FLESH if name_roles & OVERRIDES and name_roles & CLEARED else 0
            if is_complete and roles & FOOD and not roles & OPTION:
                # A complete list shows which variant of the dish this is.
                match["sometimes"] = match["weak"] = 0
        if roles & MEAT_IF_ALONE:
            is_meat = _is_only_food(matches, index, context)
            match["uncertain"] |= match["sometimes"] & FLESH & ~claimed if is_meat else 0
            match["sometimes"] &= -1 if roles & COMPOUND else ~FLESH
        contains, usually, sometimes = int(match["contains"]), int(match["usually"]), int(match["sometimes"])
        likely, possible = int(match["uncertain"]), sometimes | int(match["weak"])
        has_effect = (contains | usually | likely | possible) & (
            -1 if is_complete else _DIET_TAGS | marked_tags
        )
        if not (
            has_effect
            or match["mentions"]
            or (is_complete and roles & COMPOUND)
            or field > SECTION
            or roles & TRACE
        ):
            continue
        is_added = context.roles[match["start"]] & ADDED != 0
        # A main ingredient shows what fills a dumpling, but not which rennet is in a cheese.
        has_filling = roles & COMPOUND and match["weak"] & FLESH and not sometimes & FLESH
        if roles & VARIES and not has_filling and _is_unspecified(field, roles, is_added, has_list):
            likely |= (sometimes if roles & COMPOUND else possible) & ANIMAL & ~claimed
        if food_count == 1 and field == NAME and _needs_main_ingredient(matches, index):
            likely |= sometimes & FLESH & ~claimed
        possible |= _get_unspecified_tags(contains | usually | likely | possible, roles) | usually
        reason, labels, is_compound = POSSIBLE_INGREDIENT, 0, roles & COMPOUND != 0
        if field == UNREAD or roles & TRACE:
            reason, is_compound = (
                UNREAD_FIELD if field == UNREAD else MAY_CONTAIN,
                is_compound and field != UNREAD,
            )
            likely |= contains | usually
            labels = get_mentioned_labels(match["mentions"])
        elif field == NAME:
            # A short list may omit the parts of a side: "chips with a dip".
            is_compound = is_compound and is_added and not is_detailed
            expected = FLESH & ~replaced if is_recipe else ANIMAL & ~(EGG if roles & OFTEN_EGGLESS else 0)
            likely |= usually & (0 if is_detailed else -1 if is_complete else expected)
            likely |= usually & EGG & ~claimed if is_added and not has_list else 0
        elif field in (INGREDIENTS, DECLARED):
            # A short list can name each origin. A reviewed term, which has no language, is exact.
            has_open_origin = (is_complete and not is_detailed and not is_compound) or not match["languages"]
            likely |= usually | (sometimes if has_open_origin else 0)
            # Nothing says that the "stock" of a complete list is a vegetable stock.
            likely |= sometimes & MEAT if is_complete and is_compound else 0
        elif not contains and _repeats_name(matches, index):
            continue
        elif is_narrative and roles & INEXACT and not is_added:
            # Long prose resembles many terms by chance. `unknown_words` withholds unless it is a real word.
            likely, possible = 0, possible | likely | contains
        else:
            possible |= likely | contains
            # As in a name, the learned model decides whether "a soft cake" has egg.
            likely |= contains | usually & (-1 if is_added or is_complete else FLESH & ~overridden)
            # The name's main ingredient may fill a described dish, but does not replace a simple food.
            likely |= 0 if is_compound else usually & NON_VEG & ~claimed
            is_compound = is_compound and (roles & FOOD != 0 or not is_detailed)
        labels |= get_violated_labels(likely) | get_violated_labels(possible) & FREE_OF_LABELS
        withhold_labels(context, match["start"], reason, labels)
        if is_compound and is_complete:
            labels = (
                ALL_LABELS if is_added and not is_detailed else FREE_OF_LABELS | get_violated_labels(NON_JAIN)
            )
            withhold_labels(context, match["start"], UNKNOWN_COMPOSITION, labels)


@kernel
def _count_foods(matches: Matches) -> int:
    food_count = 0
    for index in range(1, len(matches) - 1):
        food_count += matches[index]["roles"] & (FOOD | CLEARED) != 0
    return food_count


@kernel
def _needs_main_ingredient(matches: Matches, index: int) -> bool:
    """True for "korma" and "fried rice", which are made with or without meat. False for "shakshuka"."""
    match = matches[index]
    names_main = match["roles"] & (MAIN | VEG_DISH) or (match["contains"] | match["usually"]) & EGG
    is_generic = match["roles"] & COMPOUND and match["stop"] - match["start"] <= _MAX_GENERIC_NAME_WORDS
    return bool(is_generic and match["sometimes"] & MEAT and not names_main)


@kernel
def _is_only_food(matches: Matches, index: int, context: Context) -> bool:
    """True for "rôti et riz" and "topped with skin". False for "chou rôti" and "good for the skin"."""
    match = matches[index]
    if match["field"] == INGREDIENTS:
        return bool(match["gap"] == ITEM and matches[index + 1]["gap"] == ITEM)
    for direction in (-1, 1):
        neighbor = index
        for _ in range(_MAX_NAME_MATCHES):
            boundary, neighbor = matches[max(neighbor, neighbor + direction)], neighbor + direction
            if boundary["gap"] > SPACE or matches[neighbor]["roles"] & CONJUNCTION:
                break
            if matches[neighbor]["roles"] & FOOD:
                return False
    return bool(match["field"] == NAME or context.roles[match["start"]] & ADDED)


@kernel
def _find_replaced_tags(matches: Matches) -> int:
    """Return the usual tags of a dish that its recipe rules out. Only a main ingredient rules out meat."""
    for index in range(1, len(matches) - 1):
        if matches[index]["field"] == INGREDIENTS and matches[index]["roles"] & (MAIN | SUBSTITUTE):
            return FLESH
    return FLESH & ~(MEAT | ANY_SPECIES)


@kernel
def _is_unspecified(field: int, roles: int, is_added: bool, has_list: bool) -> bool:
    """Return whether nothing says which variant a VARIES food is. A list shows a dumpling's filling."""
    if field == INGREDIENTS or not roles & COMPOUND:
        return True
    return bool(roles & OPTION and field == NAME) or (not has_list and (field == NAME or is_added))


@kernel
def _get_unspecified_tags(tags: int, roles: int) -> int:
    """Return the narrower tags that `tags` leave open: "meat" may be pork, and "gluten" may be wheat."""
    unspecified = ANY_SPECIES if tags & MEAT and not tags & ANY_SPECIES else 0
    unspecified |= ANY_SHELLFISH_KIND if tags & SHELLFISH and not tags & ANY_SHELLFISH_KIND else 0
    return unspecified | (WHEAT if tags & GLUTEN and roles & CLASS else 0)


@kernel
def _repeats_name(matches: Matches, index: int) -> bool:
    """Return whether the name has the term of `matches[index]`, in which case the name's context decides."""
    for name_index in range(1, min(index, _MAX_NAME_MATCHES)):
        if matches[name_index]["field"] == NAME and matches[name_index]["term"] == matches[index]["term"]:
            return True
    return False

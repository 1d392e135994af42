"""Overrides of the tags that a dish usually or sometimes has: paneer kebab, bean burger, eggless cake."""

from dishstream.text.lexicon.matches import (
    ADAPTABLE,
    CLEARED,
    COMPONENT,
    COMPOUND,
    CONJUNCTION,
    DISH_CLAIM,
    FOOD,
    GENERIC,
    IMITATES,
    IN_SUGGESTION,
    MAIN,
    OF,
    OVERRIDES,
    QUALIFIER,
    STATED,
    SUBSTITUTE,
    TRACE,
    VARIES,
    WITH,
    Matches,
)
from dishstream.text.lexicon.tags import EGG, FLESH, HONEY, MEAT, build_absence_mask
from dishstream.text.tokenization.folding import COMMA, JOINED, SENTENCE, SPACE
from dishstream.text.tokenization.tokens import DESCRIPTION, INGREDIENTS, NAME
from dishstream.utils.jit import kernel

_IN_NOTE = TRACE | IN_SUGGESTION
_ANY_MEAT = build_absence_mask(["meat"])
_MAX_SCAN_DISTANCE = 8


@kernel
def apply_main_ingredients(matches: Matches) -> None:
    """Clear or downgrade each match's tags, in place, given nearby qualifiers and main ingredients."""
    claimed, stated = collect_name_claims(matches)
    is_side = False
    for index in range(1, len(matches) - 1):
        match = matches[index]
        is_side = (is_side and match["gap"] < SENTENCE) or _starts_side(matches, index)
        is_made_of = matches[index + 1]["roles"] & OF != 0
        if match["roles"] & GENERIC and (is_made_of or match["gap"] == JOINED):
            match["sometimes"] = 0
        # Any dish can be made of something else: "jardineira de soja".
        names_filling = match["roles"] & COMPOUND and is_made_of
        adaptable = match["contains"] & FLESH if names_filling else 0
        adaptable = match["contains"] if match["roles"] & ADAPTABLE else adaptable
        if match["field"] == DESCRIPTION and not (match["usually"] | adaptable):
            continue
        if not (match["usually"] | match["sometimes"] | adaptable) or match["roles"] & _IN_NOTE:
            continue
        ruled_out, cleared, downgraded = _scan_modifiers(matches, index)
        if match["roles"] & (VARIES | COMPOUND) == VARIES:
            # A substitute replaces a dish's meat, but not a cheese's rennet.
            cleared, downgraded = 0, downgraded | cleared
        cleared |= ruled_out
        # A lentil bolognese probably has no beef, but only an explicit qualifier makes that certain.
        adapted = adaptable & (cleared | downgraded)
        match["contains"] &= ~adapted
        match["uncertain"] |= adapted & ~(ruled_out & FLESH)
        match["weak"] = match["sometimes"] & downgraded & ~(cleared | claimed)
        if (
            match["field"] == NAME
            and not is_made_of
            and match["usually"] & downgraded & MEAT & ~(cleared | claimed)
        ):
            # Unlike in "steak de soja", the vegetable may be an addition: "mushroom burger", "palak keema".
            match["roles"] |= VARIES | COMPOUND
        if is_side and claimed & HONEY:
            # In "vegan curry with naan", only the curry is certainly vegan.
            match["uncertain"] |= match["usually"] & claimed & ~(cleared | stated)
        # A qualifier of one dish in a name does not cover another: "veg burger and shawarma".
        downgraded |= claimed & ~(match["usually"] & FLESH) | stated & (-1 if match["field"] == NAME else 0)
        if adapted or match["usually"] & (cleared | downgraded):
            match["roles"] |= CLEARED
        match["sometimes"] = (match["sometimes"] & ~downgraded | match["usually"] & downgraded) & ~cleared
        match["usually"] &= ~(cleared | downgraded)


@kernel
def _starts_side(matches: Matches, index: int) -> bool:
    match = matches[index]
    if match["field"] == NAME:
        return bool(match["roles"] & CONJUNCTION or match["gap"] == COMMA)
    return bool(match["field"] != INGREDIENTS and match["roles"] & WITH)


@kernel
def collect_name_claims(matches: Matches) -> tuple[int, int]:
    """Return the tags ruled out by a claim in the name or a STATED note, and by the notes alone."""
    claimed = stated = 0
    for index in range(1, len(matches) - 1):
        match = matches[index]
        stated |= match["rules_out"] if match["roles"] & STATED else 0
        claimed |= match["rules_out"] if match["roles"] & DISH_CLAIM and match["field"] == NAME else stated
    return claimed, stated


@kernel
def _scan_modifiers(matches: Matches, index: int) -> tuple[int, int, int]:
    """Scan the phrase around `matches[index]` for terms that override its tags.

    Returns three masks: the tags that a qualifier rules out, the tags that a substitute rules out, and the
    tags to downgrade by one level.
    """
    match = matches[index]
    likely = match["usually"] | match["contains"]
    # A main ingredient replaces meat, but not the fish sauce in a pad thai.
    replaceable = FLESH & ~likely | _ANY_MEAT
    ruled_out = cleared = downgraded = 0
    for direction in (-1, 1):
        neighbor_index, is_adjacent = index, True
        for _ in range(_MAX_SCAN_DISTANCE):
            boundary = matches[max(neighbor_index, neighbor_index + direction)]
            neighbor_index += direction
            neighbor = matches[neighbor_index]
            roles = neighbor["roles"]
            if boundary["gap"] >= COMMA or roles & (CONJUNCTION | _IN_NOTE):
                break
            is_adjacent = is_adjacent and boundary["gap"] <= SPACE and not boundary["skipped"]
            # A modifier precedes the dish ("cauliflower steak") or follows "of" ("steak de soja").
            is_modifier = direction < 0 or matches[neighbor_index - 1]["roles"] & OF != 0
            if roles & QUALIFIER:
                is_target = is_adjacent and (
                    direction < 0 or (neighbor_index == index + 1 and neighbor["ends_clause"])
                )
                # The qualifier belongs to another food.
                if (roles & COMPONENT and not is_target) or (
                    roles & (IMITATES | OVERRIDES) == IMITATES and likely & FLESH
                ):
                    break
                # "Burger veg" is a claim; "sausage veg soup" is probably not.
                if roles & OVERRIDES and (
                    is_modifier or neighbor["ends_clause"] or roles & (IMITATES | CLEARED)
                ):
                    ruled_out |= neighbor["rules_out"]
                elif not neighbor["rules_out"] & likely & FLESH or neighbor["ends_clause"] or is_modifier:
                    downgraded |= neighbor["rules_out"]
            elif roles & SUBSTITUTE and (is_modifier or neighbor["ends_clause"] or not likely & FLESH):
                cleared |= replaceable
                neighbor["roles"] |= OVERRIDES
            elif roles & MAIN or (roles & FOOD and neighbor["contains"] == EGG and not roles & COMPOUND):
                replaced = replaceable if is_adjacent and is_modifier else replaceable & ~likely
                downgraded |= replaced
                if replaced & (likely | match["sometimes"]):
                    neighbor["roles"] |= OVERRIDES
            is_adjacent = is_adjacent and roles & (FOOD | OF) != 0 and not neighbor["contains"] & FLESH
    return ruled_out, cleared, downgraded

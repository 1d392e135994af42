"""The scope of negations: "without egg", "nut-free", "not vegetarian"."""

from dishstream.text.lexicon.index import ENGLISH, NUMBER_TERM
from dishstream.text.lexicon.matches import (
    AMBIGUOUS,
    AND,
    CLASS,
    CLEARED,
    COMPOUND,
    CONJUNCTION,
    FOOD,
    FREE_SUFFIX,
    IMITATES,
    NOT,
    OF,
    OR,
    QUALIFIER,
    QUALIFIES_NEXT,
    WITHOUT,
    WITHOUT_AFTER,
    Matches,
)
from dishstream.text.lexicon.phrases import clear_tags, ends_phrase, is_adjacent, is_hedged
from dishstream.text.lexicon.tags import (
    EGG,
    FLESH,
    GLUTEN,
    HONEY,
    MEAT,
    NON_VEG,
    WHEAT,
)
from dishstream.text.tokenization.folding import (
    COLON,
    COMMA,
    HYPHEN,
    ITEM,
    SPACE,
)
from dishstream.text.tokenization.tokens import DESCRIPTION
from dishstream.utils.jit import kernel

NEGATES_NEXT = WITHOUT | NOT
NEGATES_PREVIOUS = WITHOUT_AFTER | FREE_SUFFIX
_ALL_TAGS = -1


@kernel
def _negate_food(matches: Matches, index: int, is_certain: bool) -> None:
    """Negate the food `matches[index]`.

    "No egg" and "no dairy" become qualifiers of the dish; "no pork" suggests another meat.
    """
    match = matches[index]
    contained, roles = match["contains"], match["roles"]
    match["mentions"] = contained | match["usually"]
    clear_tags(matches, index, _ALL_TAGS, is_certain)
    if is_certain and contained and (roles & CLASS or (contained == EGG and not roles & COMPOUND)):
        match["rules_out"] = (
            WHEAT if contained & WHEAT else contained | WHEAT if contained & GLUTEN else contained
        )
        match["roles"] = QUALIFIES_NEXT | CLEARED
    else:
        match["sometimes"] = contained & MEAT
        match["roles"] = CLEARED


@kernel
def negate_next(matches: Matches, index: int) -> None:
    """Apply the negation `matches[index]` to the qualifier or the list of foods that follows it."""
    negation, target = matches[index], index + 1
    if matches[target]["roles"] & QUALIFIER:
        if matches[target]["gap"] < ITEM and matches[target]["skipped"] <= (
            2 if matches[target]["gap"] <= SPACE else 0
        ):
            _negate_diet_claim(
                matches, target, negation["roles"] & NOT != 0 and not matches[target]["skipped"]
            )
        return
    if matches[target]["roles"] & OF and is_adjacent(matches, target):
        target += 1
    follows_colon = (
        matches[target]["gap"] == COLON
        and not matches[target]["skipped"]
        and negation["stop"] > negation["start"] + 1
    )
    if not (negation["roles"] & WITHOUT and matches[target]["roles"] & FOOD):
        return
    if not (is_adjacent(matches, target) or follows_colon) or is_hedged(matches, index):
        return
    # Before a word of another language, "no" may belong to that language and not be a negation.
    shares_language = negation["languages"] & matches[target]["languages"]
    if (negation["roles"] & AMBIGUOUS or negation["languages"] & ENGLISH) and not shares_language:
        return
    is_certain = True
    while True:
        has_tags = matches[target]["contains"] != 0
        _negate_food(matches, target, is_certain)
        target += 1
        if matches[target]["skipped"] or matches[target]["gap"] > COMMA:
            return
        conjunction = matches[target]["roles"] & (AND | OR)
        if conjunction and is_adjacent(matches, target + 1):
            target += 1
        elif conjunction or matches[target]["gap"] != COMMA or negation["field"] != DESCRIPTION:
            return
        food = matches[target]
        animal_tags = (food["contains"] | food["usually"]) & NON_VEG
        # In "no onion and chicken fry", the negation ends before "chicken".
        if not food["roles"] & FOOD or (
            animal_tags and not (ends_phrase(matches, target) and (has_tags or conjunction == OR))
        ):
            return
        is_certain = is_certain and (conjunction == OR or not animal_tags)


@kernel
def _negate_diet_claim(matches: Matches, index: int, is_certain: bool) -> None:
    """Convert a negated qualifier to a food: "not vegetarian" contains meat; "not a vegetarian" may."""
    match = matches[index]
    tags = match["rules_out"]
    minimal_tags = HONEY if tags & HONEY else MEAT if tags & MEAT else tags
    if is_certain:
        match["contains"] = minimal_tags
    else:
        match["usually"] = match["uncertain"] = minimal_tags
    match["sometimes"] = tags
    match["roles"], match["rules_out"] = FOOD | COMPOUND, 0


@kernel
def negate_previous(matches: Matches, index: int) -> None:
    """Apply the negation `matches[index]` to the food or the list of food classes that precedes it."""
    negation, target = matches[index], index - 1
    food = matches[target]
    if not (food["roles"] & FOOD and is_adjacent(matches, index)) or is_hedged(matches, index):
        return
    # After a space, "free" often means free of charge: "buy one, get one chicken free".
    is_detached = negation["roles"] & FREE_SUFFIX and negation["gap"] > HYPHEN
    if is_detached and not negation["languages"] & ENGLISH:
        return
    if is_detached and (food["contains"] | food["usually"]) & NON_VEG and not food["roles"] & CLASS:
        return
    _negate_food(
        matches,
        target,
        not (is_detached and food["contains"] & NON_VEG and _is_promotional_free(matches, target)),
    )
    if food["roles"] & QUALIFIER and negation["roles"] & FREE_SUFFIX:
        food["roles"] |= IMITATES
    # Extend the negation backwards over a list: "gluten, egg and dairy free".
    while food["roles"] & QUALIFIER and not matches[target]["skipped"] and matches[target]["gap"] <= COMMA:
        has_conjunction = matches[target - 1]["roles"] & (AND | OR) and matches[target - 1]["gap"] <= COMMA
        if not has_conjunction and (matches[target]["gap"] != COMMA or target == index - 1):
            return
        target -= 2 if has_conjunction else 1
        if not matches[target]["roles"] & CLASS or (has_conjunction and matches[target + 1]["skipped"]):
            return
        _negate_food(matches, target, not matches[target]["contains"] & NON_VEG)


@kernel
def _is_promotional_free(matches: Matches, index: int) -> bool:
    """True for "biryani with egg free" and "get 2 fish free"; false for "dairy and egg free"."""
    if matches[index]["gap"] > SPACE:
        return False
    if matches[index - 1]["roles"] & CONJUNCTION:
        return not matches[index - 2]["roles"] & CLASS
    return bool(
        matches[index - 1]["term"] == NUMBER_TERM
        or (matches[index + 1]["ends_clause"] and matches[index]["contains"] & FLESH)
    )

"""The scope of qualifiers: "vegan cheese", "poulet végétal", "nuggets (vegan)"."""

from dishstream.text.lexicon.index import ENGLISH
from dishstream.text.lexicon.matches import (
    AMBIGUOUS,
    CLEARED,
    COMPOUND,
    CONJUNCTION,
    DISH_CLAIM,
    FOOD,
    IMITATES,
    MAIN,
    OF,
    OR,
    OVERRIDES,
    QUALIFIER,
    QUALIFIES_NEXT,
    QUALIFIES_PREVIOUS,
    SUBSTITUTE,
    WITHOUT,
    Matches,
)
from dishstream.text.lexicon.negations import NEGATES_NEXT
from dishstream.text.lexicon.phrases import MAX_SCAN_DISTANCE, clear_tags, ends_phrase, is_adjacent, is_hedged
from dishstream.text.lexicon.tags import (
    ANIMAL,
    EGG,
    FLESH,
    GLUTEN,
    HONEY,
    TAG_BITS,
)
from dishstream.text.tokenization.folding import (
    COLON,
    HYPHEN,
    ITEM,
    JOINED,
    OPEN,
    SPACE,
)
from dishstream.text.tokenization.tokens import INGREDIENTS, NAME
from dishstream.utils.jit import kernel

_NO_TARGET = -1
_DAIRY = TAG_BITS["dairy"]
_MAX_NAME_SCAN_DISTANCE = 24


@kernel
def apply_qualifier(matches: Matches, index: int) -> None:
    """Apply the qualifier `matches[index]` to an adjacent food and, if in scope, to the dish."""
    qualifier = matches[index]
    is_ambiguous = (
        qualifier["roles"] & AMBIGUOUS
        and not qualifier["roles"] & QUALIFIES_NEXT
        and not ends_phrase(matches, index)
    )
    if is_ambiguous or _is_alternative(matches, index) or _modifies_participle(matches, index):
        qualifier["roles"] &= ~(QUALIFIER | CLEARED)
        qualifier["mentions"] = 0 if is_ambiguous else qualifier["mentions"]
        return
    consumed_tags = _NO_TARGET
    if qualifier["roles"] & QUALIFIES_NEXT:
        consumed_tags = _qualify_next(matches, index)
    if consumed_tags == _NO_TARGET and qualifier["roles"] & QUALIFIES_PREVIOUS:
        consumed_tags = _qualify_previous(matches, index)
    previous = matches[index - 1]
    is_note = qualifier["gap"] == OPEN and not qualifier["skipped"] and consumed_tags == _NO_TARGET
    if is_note and qualifier["field"] == INGREDIENTS and previous["contains"] == GLUTEN:
        # "Oats (gluten free)".
        clear_tags(matches, index - 1, qualifier["rules_out"], True)
    # In "vegan mayo burger", the qualifier applies to the mayo and not to the burger.
    if consumed_tags <= 0 or consumed_tags & FLESH or not qualifier["rules_out"] & FLESH:
        qualifier["roles"] |= OVERRIDES
    if qualifier["field"] != INGREDIENTS:
        _apply_dish_claim(matches, index, consumed_tags)


@kernel
def _apply_dish_claim(matches: Matches, index: int, consumed_tags: int) -> None:
    """Set DISH_CLAIM on a qualifier in the first phrase, or in a standalone note: "Nuggets (vegan)"."""
    qualifier, phrase_start = matches[index], index
    while (
        matches[phrase_start]["gap"] < ITEM
        and not matches[phrase_start]["roles"] & CONJUNCTION
        and phrase_start > index - _MAX_NAME_SCAN_DISTANCE
    ):
        phrase_start -= 1
    claim_start = (
        index - 1 if qualifier["roles"] & CLEARED and matches[index - 1]["roles"] & WITHOUT else index
    )
    is_standalone = (
        matches[claim_start]["gap"] >= OPEN
        and not matches[claim_start]["skipped"]
        and consumed_tags == _NO_TARGET
    )
    if is_standalone or (qualifier["roles"] & OVERRIDES and not matches[phrase_start]["roles"] & CONJUNCTION):
        qualifier["roles"] |= DISH_CLAIM
    if qualifier["field"] != NAME or not qualifier["roles"] & IMITATES or qualifier["roles"] & CLEARED:
        return
    # "Chicken nuggets (vegan)" is probably an imitation, but "chicken, vegan" is a list.
    is_standalone = is_standalone and qualifier["gap"] <= COLON and ends_phrase(matches, index)
    if is_standalone or (
        qualifier["ends_clause"] and consumed_tags == _NO_TARGET and qualifier["gap"] <= SPACE
    ):
        for previous_index in range(index - 1, index - _MAX_NAME_SCAN_DISTANCE, -1):
            if matches[previous_index + 1]["gap"] == ITEM:
                break
            if not is_standalone and (
                matches[previous_index + 1]["gap"] > SPACE or matches[previous_index]["roles"] & CONJUNCTION
            ):
                break
            clear_tags(matches, previous_index, qualifier["rules_out"], False)


@kernel
def _modifies_participle(matches: Matches, index: int) -> bool:
    """True for "vegan-glazed ribs", where only the glaze is vegan."""
    following = matches[index + 1]
    is_hyphenated = following["gap"] == HYPHEN and not following["skipped"] and not following["ends_clause"]
    return bool(
        is_hyphenated
        and following["roles"] & (FOOD | COMPOUND) == COMPOUND
        and not matches[index]["roles"] & CLEARED
    )


@kernel
def _is_alternative(matches: Matches, index: int) -> bool:
    """Return whether the qualifier is one alternative, as in "veg or chicken" or "vegan on request"."""
    qualifier, previous, following = matches[index], matches[index - 1], matches[index + 1]
    if qualifier["roles"] & CLEARED == 0:
        if qualifier["gap"] < ITEM and previous["roles"] & OR and not matches[index - 2]["roles"] & QUALIFIER:
            return True
        if (
            following["gap"] < ITEM
            and following["roles"] & OR
            and not matches[index + 2]["roles"] & QUALIFIER
        ):
            return True
    return is_hedged(matches, index)


@kernel
def _qualify_next(matches: Matches, index: int) -> int:
    """Apply the qualifier to the following food. Return the tags that it consumed, or _NO_TARGET."""
    qualifier = matches[index]
    tags, is_certain, consumed_tags = qualifier["rules_out"], True, _NO_TARGET
    for target in range(index + 1, index + MAX_SCAN_DISTANCE):
        food = matches[target]
        if food["gap"] > SPACE or food["roles"] & (CONJUNCTION | OF | NEGATES_NEXT):
            break
        is_certain = is_certain and not food["skipped"]
        if not food["roles"] & FOOD:
            continue
        if (food["contains"] | food["usually"]) & tags & FLESH and is_adjacent(matches, target + 1):
            # In "vegan chorizo quesadilla", the cheese may be real.
            dish = matches[target + 1]
            dish["uncertain"] |= (dish["contains"] | dish["usually"]) & tags & _DAIRY
        contained = food["contains"] & tags
        if contained and qualifier["roles"] & IMITATES:
            clear_tags(matches, target, tags, is_certain)
            if (
                contained & FLESH
                and is_adjacent(matches, target + 1)
                and matches[target + 1]["roles"] & COMPOUND
            ):
                clear_tags(matches, target + 1, contained, False)
            last_part = _clear_compound_word(matches, target, index, is_certain)
            # No other food follows, so the imitation is the dish: "vegane Sahnetorte".
            return 0 if matches[last_part]["ends_clause"] else int(contained)
        if contained:
            return 0
        if _continues_word(matches, target + 1, index) and qualifier["roles"] & IMITATES:
            consumed_tags = 0
            continue
        if food["roles"] & COMPOUND or (food["contains"] | food["usually"]) & ANIMAL:
            modifies_next = is_adjacent(matches, target + 1) and (
                (matches[target + 1]["usually"] | matches[target + 1]["contains"]) & tags & FLESH
            )
            is_consumer = food["sometimes"] & tags & ~EGG and not food["roles"] & (MAIN | SUBSTITUTE)
            if modifies_next and qualifier["roles"] & IMITATES and is_consumer:
                # In "vegan gravy steak", the gravy consumes the qualifier.
                return int(food["usually"] & tags or HONEY)
            return int(food["usually"] & tags) if modifies_next else 0
        is_certain, consumed_tags = False, 0
    return consumed_tags


@kernel
def _continues_word(matches: Matches, index: int, qualifier_index: int) -> bool:
    """Return whether `matches[index]` continues a compound word, as in "vegane Käse-Sahnesoße"."""
    max_gap = JOINED if matches[qualifier_index]["languages"] & ENGLISH else HYPHEN
    return bool(matches[index]["gap"] <= max_gap and not matches[index]["skipped"])


@kernel
def _clear_compound_word(matches: Matches, index: int, qualifier_index: int, is_certain: bool) -> int:
    """Apply an imitating qualifier to the compound word at `index`. Return the index of its last part."""
    for part in range(index + 1, index + MAX_SCAN_DISTANCE):
        if not _continues_word(matches, part, qualifier_index) or not matches[part]["roles"] & FOOD:
            return part - 1
        is_flesh = matches[part]["contains"] & FLESH != 0
        clear_tags(matches, part, matches[qualifier_index]["rules_out"], is_certain and not is_flesh)
    return index


@kernel
def _qualify_previous(matches: Matches, index: int) -> int:
    """Apply the qualifier to the preceding food. Return the tags that it consumed, or _NO_TARGET."""
    qualifier, food = matches[index], matches[index - 1]
    if not (is_adjacent(matches, index) and food["roles"] & FOOD):
        return _NO_TARGET
    contained = food["contains"] & qualifier["rules_out"]
    if qualifier["roles"] & IMITATES:
        clear_tags(matches, index - 1, qualifier["rules_out"], ends_phrase(matches, index))
    return int(contained)

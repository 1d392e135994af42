"""Mentions of a diet or an allergen, such as "vegan", "gluten free", "without egg" and "coeliac".

Each one is applied to the dish or to a component, or withholds the claims that it concerns.
"""

import numpy as np
from numpy.typing import NDArray

from dishstream.text.lexicon.affirmations import MAX_MENTION_DISTANCE, is_affirmative, is_note
from dishstream.text.lexicon.context import (
    Context,
    collect_sentence_roles,
    ends_clause,
    get_violated_labels,
    withhold_labels,
)
from dishstream.text.lexicon.matches import (
    AND,
    CLEARED,
    CODE,
    COMPONENT,
    COMPOUND,
    CONJUNCTION,
    DISH_CLAIM,
    FOOD,
    FREE_SUFFIX,
    IMITATES,
    IN_SUGGESTION,
    MAIN,
    MARK,
    MENTION_WORD,
    NOT,
    OPTION,
    OR,
    OVERRIDES,
    QUALIFIER,
    STATED,
    SUBSTITUTE,
    WITH,
    WITHOUT,
    WITHOUT_AFTER,
    Matches,
)
from dishstream.text.lexicon.reasons import MENTION
from dishstream.text.lexicon.tags import FLESH, FREE_OF_LABELS, HONEY, MEAT, NON_JAIN
from dishstream.text.tokenization.folding import (
    COMMA,
    ITEM,
    OPEN,
    SPACE,
)
from dishstream.text.tokenization.tokens import DESCRIPTION, INGREDIENTS, NAME, SECTION, UNREAD
from dishstream.utils.jit import kernel

MAKES_MENTION = QUALIFIER | MENTION_WORD | MARK | WITHOUT | WITHOUT_AFTER | FREE_SUFFIX


@kernel
def get_mentioned_labels(tags: int) -> int:
    """Return the labels that a mention of `tags` concerns. A dish that is not vegan may be vegetarian."""
    strictest_diet = tags & (HONEY | NON_JAIN)
    return get_violated_labels(strictest_diet or tags) | get_violated_labels(tags) & FREE_OF_LABELS


@kernel
def check_mentions(
    matches: Matches,
    context: Context,
    offsets: NDArray[np.int64],
    has_list: bool,
    is_narrative: bool,
    is_article: bool,
) -> None:
    """Set STATED or COMPONENT on each affirmative mention, and withhold the labels of the others."""
    for index in range(1, len(matches) - 1):
        match = matches[index]
        if match["roles"] & MARK and context.roles[match["start"]] & CODE:
            match["roles"] = MARK | QUALIFIER | OVERRIDES
        elif match["roles"] & MARK and _is_hedged_mark(context, match["start"], offsets[match["field"] + 1]):
            match["roles"] = MENTION_WORD
        elif match["roles"] & MARK:
            match["mentions"] = match["rules_out"] = 0
        # A negated food belongs to the mention. An imitated one, as in "vegan cheese", is still a food.
        is_negated = match["roles"] & (CLEARED | FOOD) == CLEARED
        for token in range(match["start"], match["stop"] if is_negated else 0):
            context.roles[token] |= CLEARED
    claimed = 0
    for index in range(1, len(matches) - 1):
        match = matches[index]
        field, tags = int(match["field"]), int(match["mentions"])
        if not tags or field == UNREAD or (match["roles"] & IN_SUGGESTION and is_article):
            continue
        start, stop = offsets[field], offsets[field + 1]
        is_noun = not match["roles"] & (IMITATES | CLEARED | MARK | MENTION_WORD | FOOD)
        if (
            is_article
            and field == DESCRIPTION
            and is_noun
            and not collect_sentence_roles(context, match["start"]) & NOT
        ):
            # In an article, "veg" and "Navratri" are a vegetable and a festival.
            match["roles"] &= ~DISH_CLAIM
            continue
        labels = get_mentioned_labels(tags)
        if not is_affirmative(matches, index, context, start, stop, is_narrative and field == DESCRIPTION):
            match["roles"] &= ~(DISH_CLAIM | OVERRIDES)
            match["weak"] |= tags
            # The qualifier may already have cleared a food's meat: "burger (vegan +2)".
            labels |= get_violated_labels(tags) if _has_cleared_food(matches, index) else 0
            withhold_labels(context, match["start"], MENTION, labels)
        elif not match["roles"] & QUALIFIER or field == INGREDIENTS:
            continue
        elif field == SECTION and not _covers_heading(matches, tags, context, start, stop):
            match["roles"] &= ~DISH_CLAIM
        elif is_note(context, match["start"], match["stop"], start, stop, field) or _ends_name(
            matches, index
        ):
            match["roles"] |= STATED | DISH_CLAIM
            claimed |= tags
        elif field != NAME or _is_component(matches, index):
            match["roles"] |= COMPONENT
            if field == NAME:
                match["roles"] &= ~DISH_CLAIM
            if match["gap"] == OPEN and match["ends_clause"] and _has_cleared_food(matches, index):
                # In "schnitzel with chips (vegan)", the note may describe only the side dish.
                withhold_labels(context, match["start"], MENTION, get_violated_labels(tags))
            # A publisher that calls one component vegan implies that the others are not.
            if match["roles"] & IMITATES and tags & ~claimed & HONEY and not has_list:
                withhold_labels(context, match["start"], MENTION, get_violated_labels(HONEY))
        elif match["roles"] & DISH_CLAIM:
            claimed |= tags


@kernel
def _has_cleared_food(matches: Matches, index: int) -> bool:
    for other in range(
        max(1, index - MAX_MENTION_DISTANCE), min(len(matches) - 1, index + MAX_MENTION_DISTANCE)
    ):
        if matches[other]["roles"] & (CLEARED | FOOD) == CLEARED | FOOD:
            return True
    return False


@kernel
def _ends_name(matches: Matches, index: int) -> bool:
    """True for "pasta with sauce (vegan)", unless a food before "with" usually violates the diet."""
    note = matches[index]
    is_last = matches[index + 1]["gap"] == ITEM and note["ends_clause"] and not note["skipped"]
    if not (note["field"] == NAME and note["gap"] == OPEN and is_last and note["roles"] & IMITATES):
        return False
    for other in range(1, min(index, MAX_MENTION_DISTANCE)):
        food = matches[other]
        if food["roles"] & WITH:
            return bool(note["mentions"] & MEAT)
        if food["roles"] & CLEARED or (food["contains"] | food["usually"]) & note["mentions"]:
            break
    return False


@kernel
def _is_hedged_mark(context: Context, token: int, field_end: int) -> bool:
    """True for "VG option" and "not VG"; false for the suffix of "we've also"."""
    if context.gaps[token] < SPACE:
        return False
    is_negated = context.gaps[token] == SPACE and context.roles[token - 1] & NOT
    return bool(
        is_negated or (not ends_clause(context, token, field_end) and context.roles[token + 1] & OPTION)
    )


@kernel
def _covers_heading(matches: Matches, tags: int, context: Context, start: int, stop: int) -> bool:
    """Return whether each category of a section rules out `tags`. "Vegetarian & Vegan" has two."""
    uncovered_count = 1
    for token in range(start + 1, stop):
        uncovered_count += bool(context.roles[token] & (AND | OR) or context.gaps[token] == COMMA)
    for index in range(1, len(matches) - 1):
        uncovered_count -= matches[index]["field"] == SECTION and not tags & ~matches[index]["mentions"]
    return uncovered_count <= 0


@kernel
def _is_component(matches: Matches, index: int) -> bool:
    """Return whether the name's qualifier describes a component after the dish: "ribs, vegan glaze"."""
    qualifier = matches[index]
    imitates = qualifier["roles"] & IMITATES != 0
    has_target = not qualifier["ends_clause"] and not matches[index + 1]["roles"] & CONJUNCTION
    precedes_food = has_target and matches[index + 1]["roles"] & FOOD != 0
    is_separated = False
    for previous_index in range(index - 1, max(0, index - MAX_MENTION_DISTANCE), -1):
        previous = matches[previous_index]
        is_separated = is_separated or matches[previous_index + 1]["gap"] > SPACE
        if previous["roles"] & FOOD:
            is_meat = previous["usually"] & qualifier["rules_out"] & FLESH != 0
            if (imitates and is_separated) or (has_target and is_meat and (imitates or is_separated)):
                return True
            # In "Gnocchi vegane Soße", a dish precedes the qualifier's food.
            if imitates and precedes_food and previous["roles"] & COMPOUND:
                return True
            # In "steak sauce végane", the target is the sauce.
            has_target = has_target or (
                imitates and not is_meat and not previous["roles"] & (MAIN | SUBSTITUTE)
            )
        is_separated = is_separated or previous["roles"] & CONJUNCTION != 0
    return False

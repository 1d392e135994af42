"""Claims withheld by unknown words. No learned weight overrides these."""

import numpy as np
from numpy.typing import NDArray

from dishstream.text.lexicon.context import (
    Context,
    ends_clause,
    get_first_code_point,
    get_violated_labels,
    get_word_length,
    has_role_ahead,
    parse_number,
    withhold_labels,
)
from dishstream.text.lexicon.matches import (
    ADDED,
    ADDS,
    AFFIRMS,
    AND,
    CODE,
    COMPOUND,
    CONJUNCTION,
    DISH_CLAIM,
    EXPANDED,
    FOOD,
    IMITATES,
    KNOWN,
    MARK,
    NUMBER,
    OF,
    OPTION,
    OR,
    QUALIFIER,
    REVIEWED,
    STATED,
    TAKES_MEAT,
    UNIT,
    WITH,
    WITHOUT,
    Matches,
)
from dishstream.text.lexicon.reasons import (
    UNCLEAR_DECLARATION,
    UNKNOWN_COMPOSITION,
    UNKNOWN_TERM,
)
from dishstream.text.lexicon.tags import (
    ALL_LABELS,
    ANIMAL,
    FREE_OF_LABELS,
    NON_JAIN,
    build_label_mask,
)
from dishstream.text.lexicon.words import IN_DICTIONARY
from dishstream.text.tokenization.folding import BEFORE_COLON, BEFORE_PERCENT, COMMA, HYPHEN, SENTENCE, SPACE
from dishstream.text.tokenization.tokens import DESCRIPTION, INGREDIENTS, NAME, SECTION
from dishstream.utils.jit import kernel

# A description of at most this many words is a note on the dish's contents, so any word of it may be a food.
_MAX_NOTE_WORDS = 8
# The number of words after "with" or a comma within which a food is expected.
_MAX_PHRASE_WORDS = 5
_MAX_LIST_DISTANCE = 3
_MAX_NAME_WORDS = 24
_MIN_ADDITIVE_NUMBER, _MAX_ADDITIVE_NUMBER = 100, 1599
# A dictionary word is no animal food, but it may be a plant.
_DICTIONARY_LABELS = FREE_OF_LABELS | build_label_mask(["jain"])
_SHAPES_START, _SHAPES_STOP, _EMOJI_START, _EMOJI_STOP = 0x25A0, 0x2C00, 0x1F100, 0x1FB00


@kernel
def withhold_for_unknown_words(
    matches: Matches,
    context: Context,
    offsets: NDArray[np.int64],
    is_complete: bool,
    is_recipe: bool,
    is_detailed: bool,
    is_english: bool,
    is_article: bool,
) -> None:
    """Withhold every claim for an unknown word where a food would stand, and set ADDED on such positions."""
    for token in range(offsets[INGREDIENTS], offsets[DESCRIPTION]):
        if context.roles[np.uint64(token)] & (KNOWN | EXPANDED):
            continue
        # A real statement abbreviates grades and species: "size B", "P. roqueforti".
        if (
            is_detailed
            and get_word_length(context, token) == 1
            and get_first_code_point(context, token) < 0x80
        ):
            context.roles[token] |= KNOWN
        else:
            withhold_labels(context, token, UNKNOWN_TERM, ALL_LABELS)
    open_diets = get_violated_labels(_get_unclaimed_tags(matches))
    _check_name(context, offsets, open_diets, is_complete, is_recipe)
    for field in (NAME, DESCRIPTION, SECTION):
        start, stop = offsets[field], offsets[field + 1]
        if start == stop:
            continue
        # A claim from a complete list needs every word of the record.
        labels = 0 if field == NAME else open_diets | (FREE_OF_LABELS if is_complete else 0)
        is_note = field == DESCRIPTION and stop - start <= _MAX_NOTE_WORDS
        if is_note or (field != NAME and is_complete and not is_detailed):
            labels = ALL_LABELS
        has_dictionary = is_english and field == DESCRIPTION and not is_note
        link_roles = ADDS if is_article and field == DESCRIPTION else WITH
        _check_phrases(context, offsets, field, labels, link_roles, has_dictionary)


@kernel
def flag_bare_numbers(matches: Matches, context: Context, offsets: NDArray[np.int64]) -> None:
    """Remove KNOWN from each number that may be an additive with no class name: "glazed with 904"."""
    for index in range(1, len(matches) - 1):
        token, field = int(matches[index]["start"]), int(matches[index]["field"])
        if not context.roles[token] & NUMBER or field > SECTION:
            continue
        number = parse_number(context, token) if get_word_length(context, token) <= len("1599") else 0
        if not _MIN_ADDITIVE_NUMBER <= number <= _MAX_ADDITIVE_NUMBER:
            continue
        gap, is_last = context.gaps[token], ends_clause(context, token, offsets[field + 1])
        previous_roles = context.roles[token - 1] if token > offsets[field] else 0
        next_roles = 0 if is_last else context.roles[token + 1]
        if gap < SPACE or context.punctuation[token] & BEFORE_PERCENT or previous_roles & UNIT:
            continue
        if next_roles & (UNIT | FOOD | NUMBER) or (next_roles and context.gaps[token + 1] < SPACE):
            continue
        # In a name or an ingredient, a number beside another word is a quantity or a price.
        is_alone = field == INGREDIENTS and gap > SPACE and is_last
        if is_alone or field >= DESCRIPTION or previous_roles & CONJUNCTION:
            context.roles[token] &= ~KNOWN


@kernel
def _check_name(
    context: Context, offsets: NDArray[np.int64], open_diets: int, is_complete: bool, is_recipe: bool
) -> None:
    """Withhold `open_diets` and "free of" for each unknown word of the name that nothing explains."""
    start, stop = offsets[NAME], offsets[INGREDIENTS]
    if stop == offsets[DESCRIPTION] and _has_unnamed_main(context, start, stop):
        withhold_labels(context, start, UNKNOWN_TERM, open_diets)
    for token in range(start, stop):
        if context.roles[token] & (KNOWN | CODE):
            continue
        if is_complete:
            # The list may give the parts of the same word.
            is_explained = _is_in_range(context, token, stop, offsets[DESCRIPTION])
        else:
            # A list alone is insufficient, because publishers omit the ingredient that the name gives.
            is_explained = is_recipe and _is_translated(context, token, start, stop)
            is_explained = is_explained and not _is_main_position(context, token, start, stop)
        if not is_explained:
            withhold_labels(context, token, UNKNOWN_TERM, FREE_OF_LABELS | open_diets)


@kernel
def _has_unnamed_main(context: Context, start: int, stop: int) -> bool:
    """True if no food precedes "with" or "and rice". A meat may stand there: "tirinhas com massa"."""
    for token in range(start, stop):
        roles = context.roles[token]
        if roles & (FOOD | QUALIFIER) or context.punctuation[token] & BEFORE_COLON:
            break
        precedes_food = roles & AND and token + 1 < stop and context.roles[token + 1] & FOOD
        if (roles & WITH or precedes_food) and token > start and context.gaps[token] == SPACE:
            return True
    return False


@kernel
def _get_unclaimed_tags(matches: Matches) -> int:
    """Return the tags that no explicit diet rules out. "Veg" is not one, since it also means vegetable."""
    tags = ANIMAL | NON_JAIN
    for index in range(1, len(matches) - 1):
        roles = matches[index]["roles"]
        is_claim = roles & STATED or (roles & DISH_CLAIM and matches[index]["field"] == NAME)
        if is_claim and roles & (IMITATES | MARK):
            tags &= ~matches[index]["rules_out"]
    return tags


@kernel
def _is_translated(context: Context, token: int, start: int, stop: int) -> bool:
    """Return whether another clause is a second, fully known name: "Kaanole (steamed wheat sweet)"."""
    stop = min(stop, start + _MAX_NAME_WORDS)
    if token >= stop:
        return False
    clause_start, any_roles, is_known = start, 0, True
    for index in range(start, stop):
        roles = context.roles[index]
        any_roles, is_known = any_roles | roles, is_known and roles & KNOWN != 0
        if index + 1 < stop and not _starts_title(context, index + 1):
            continue
        is_addition = context.roles[clause_start] & (CONJUNCTION | WITHOUT | OPTION | NUMBER) != 0
        if is_known and any_roles & FOOD and index > clause_start and not is_addition:
            return True
        clause_start, any_roles, is_known = index + 1, 0, True
    return False


@kernel
def _starts_title(context: Context, token: int) -> bool:
    """True after a bracket, dash or bar, and after the hyphen of "Ross Recipe-Drumstick Curry"."""
    gap = context.gaps[token]
    return bool((gap > SPACE and gap != COMMA) or (gap == HYPHEN and context.roles[token - 1] & AFFIRMS))


@kernel
def _is_main_position(context: Context, token: int, start: int, stop: int) -> bool:
    """True for "zxqv pie", "soupe de zxqv" and "zxqv with rice"."""
    has_food = is_joined = False
    for direction in (-1, 1):
        index, has_next_food = token + direction, False
        while start <= index < stop and abs(index - token) <= _MAX_PHRASE_WORDS and not has_next_food:
            roles = context.roles[index]
            if context.gaps[max(index, index - direction)] > SPACE:
                break
            if roles & CONJUNCTION:
                is_joined = True
                break
            if roles & FOOD and roles & TAKES_MEAT:
                return True
            index, has_next_food = index + direction, roles & FOOD != 0
        has_food = has_food or has_next_food
    return is_joined and not has_food


@kernel
def _check_phrases(
    context: Context,
    offsets: NDArray[np.int64],
    field: int,
    labels: int,
    link_roles: int,
    has_dictionary: bool,
) -> None:
    """Withhold `labels` for each unknown word, and all labels for one in a phrase after `link_roles`."""
    start, stop = offsets[field], offsets[field + 1]
    name_start, name_stop = offsets[NAME], offsets[INGREDIENTS]
    remaining_words, in_list, is_strict = 0, False, False
    for token in range(start, stop):
        roles, gap = context.roles[np.uint64(token)], context.gaps[np.uint64(token)]
        if gap >= SENTENCE:
            remaining_words, in_list = 0, False
        elif gap == COMMA and in_list:
            remaining_words = _MAX_PHRASE_WORDS
        if (
            roles & link_roles
            or (in_list and roles & (AND | OR) == AND)
            or (remaining_words > 0 and roles & OF)
        ):
            is_strict = roles & ADDS != 0 or (is_strict and not roles & link_roles)
            remaining_words, in_list = _MAX_PHRASE_WORDS, True
            is_addition = roles & ADDS or token == start > name_start
            is_addition = is_addition or (field == NAME and roles & WITH and start < token < stop - 1)
            if is_addition and link_roles == WITH and not _precedes_food(context, token, stop):
                # Every word of "arroz com vermelho" is known, but a food stands here: it is a fish.
                withhold_labels(context, token, UNKNOWN_COMPOSITION, ALL_LABELS)
            continue
        if remaining_words > 0:
            context.roles[token] |= ADDED
        if not roles & KNOWN:
            code_point = get_first_code_point(context, token)
            if _SHAPES_START <= code_point < _SHAPES_STOP or _EMOJI_START <= code_point < _EMOJI_STOP:
                withhold_labels(context, token, UNCLEAR_DECLARATION, ALL_LABELS)
            elif start > name_start and _is_in_range(
                context, token, name_start, min(name_stop, name_start + _MAX_NAME_WORDS)
            ):
                withhold_labels(context, token, UNKNOWN_TERM, labels & FREE_OF_LABELS)
            else:
                is_food = remaining_words > 0 and not _is_adjective(context, token, stop, is_strict)
                if link_roles == WITH and start > name_start:
                    is_food = is_food or _starts_food_list(context, token, stop)
                is_ordinary = has_dictionary and context.word_rows[context.ids[token], IN_DICTIONARY]
                word_labels = labels & _DICTIONARY_LABELS if is_ordinary else labels
                withhold_labels(context, token, UNKNOWN_TERM, ALL_LABELS if is_food else word_labels)
        # A food ends its phrase, but a comma or a conjunction after it continues the list.
        in_list = roles & FOOD != 0 and (remaining_words > 0 or in_list or link_roles == WITH)
        remaining_words = 0 if roles & (FOOD | CONJUNCTION) else remaining_words - 1


@kernel
def _precedes_food(context: Context, token: int, stop: int) -> bool:
    """Return whether the rest of the sentence has a food, or an unknown or reviewed word."""
    for index in range(token + 1, stop):
        if context.gaps[index] >= SENTENCE and not context.punctuation[index - 1] & BEFORE_COLON:
            break
        if context.roles[index] & (FOOD | REVIEWED | KNOWN) != KNOWN or index > token + _MAX_NAME_WORDS:
            return True
    return False


@kernel
def _starts_food_list(context: Context, token: int, stop: int) -> bool:
    """Return whether "and" or a comma joins the unknown `token` to a food: "zxqv and fresh basil"."""
    if token + 1 == stop or not (context.gaps[token + 1] == COMMA or context.roles[token + 1] & AND):
        return False
    return has_role_ahead(context, token + 1, min(stop, token + _MAX_LIST_DISTANCE + 1), FOOD, WITH | OF)


@kernel
def _is_adjective(context: Context, token: int, stop: int, is_strict: bool) -> bool:
    """Return whether the unknown `token` precedes a food. Before "sauce", it may be the main ingredient."""
    for index in range(token + 1, min(stop, token + _MAX_PHRASE_WORDS)):
        roles = context.roles[index]
        if context.gaps[index] > SPACE or roles & (CONJUNCTION | OF):
            break
        if roles & FOOD:
            return not (roles & COMPOUND and (is_strict or index == token + 1))
    return False


@kernel
def _is_in_range(context: Context, token: int, start: int, stop: int) -> bool:
    """Return whether the word of `token` also occurs in `range(start, stop)`."""
    index = start
    while index < stop and context.ids[index] != context.ids[token]:
        index += 1
    return index < stop

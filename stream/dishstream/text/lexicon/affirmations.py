"""Decides from the words around a mention whether it is affirmative, and whether it is a note.

A mention is affirmative only when the words around it are on an allowlist. No list of negations is needed:
any other context, in any language, withholds the claims that the mention concerns.
"""

from dishstream.text.lexicon.context import (
    Context,
    collect_sentence_roles,
    count_closed_brackets,
    ends_clause,
    get_word_length,
)
from dishstream.text.lexicon.matches import (
    ADDS,
    AFFIRMS,
    AND,
    BASELINE,
    CLEARED,
    CODE,
    COMPOUND,
    CONJUNCTION,
    CONTAINS,
    DIGRESSION,
    FOOD,
    FREE_SUFFIX,
    IMITATES,
    KNOWN,
    MARK,
    MAY_CONTAIN,
    MENTION_WORD,
    NOT,
    NUMBER,
    OF,
    OPTION,
    OR,
    QUALIFIER,
    TRACE,
    WITH,
    WITHOUT,
    WITHOUT_AFTER,
    Matches,
)
from dishstream.text.lexicon.tags import HONEY, MEAT, NON_JAIN
from dishstream.text.tokenization.folding import (
    BEFORE_COLON,
    BEFORE_PERCENT,
    BEFORE_QUESTION,
    COMMA,
    HYPHEN,
    ITEM,
    SENTENCE,
    SPACE,
)
from dishstream.text.tokenization.tokens import DESCRIPTION, INGREDIENTS, NAME, SECTION
from dishstream.utils.jit import kernel

# The words of a note about the whole dish: "this dish is 100% vegan and gluten free".
_NOTE_ROLES = AFFIRMS | QUALIFIER | MARK | CLEARED | AND | NUMBER | FREE_SUFFIX | WITHOUT_AFTER
# The words that may also surround a mention that describes a food: "topped with vegan cheese".
_PHRASE_ROLES = _NOTE_ROLES | FOOD | COMPOUND | WITH | OF | CONTAINS | MAY_CONTAIN | TRACE
MAX_MENTION_DISTANCE = 16
_MAX_ANSWER_LENGTH = 2
_MAX_MODIFIER_COUNT = 3


@kernel
def _has_weaker_alternative(matches: Matches, index: int) -> bool:
    """True for the vegan mention of "V/VG" and "vegetarian or vegan", which is only one of the variants."""
    for direction in (-1, 1):
        if matches[index]["mentions"] & HONEY and matches[index + direction]["roles"] & OR:
            other_tags = matches[index + 2 * direction]["mentions"]
            if other_tags & MEAT and not other_tags & HONEY:
                return True
    return False


@kernel
def _follows_baseline(context: Context, token: int, field_start: int) -> bool:
    """True for "regular, vegan" and "classic / gluten free", which list the variants of a dish."""
    previous = token - 1 - int(token > field_start and context.roles[token - 1] & (AND | OR) != 0)
    is_listed = previous < token - 1 or context.gaps[token] == COMMA
    return bool(is_listed and previous >= field_start and context.roles[previous] & BASELINE)


@kernel
def _has_modifier(context: Context, start: int, stop: int, field_start: int, field_end: int) -> bool:
    """True for "semi-vegan", "90% vegan", "vegan-ish" and "vegan +2", and after an unknown word."""
    if start > field_start and context.gaps[start] <= SPACE:
        roles = context.roles[start - 1]
        if context.punctuation[start - 1] & BEFORE_PERCENT:
            if get_word_length(context, start - 1) < len("100"):
                return True
        elif not roles & (_PHRASE_ROLES & ~AND | WITHOUT if context.gaps[start] == HYPHEN else KNOWN):
            return True
    if ends_clause(context, stop - 1, field_end):
        return False
    if context.gaps[stop] == HYPHEN:
        return not context.roles[stop] & _PHRASE_ROLES
    return bool(context.roles[stop] & AND and stop + 1 < field_end and context.roles[stop + 1] & NUMBER)


@kernel
def is_affirmative(
    matches: Matches, index: int, context: Context, field_start: int, field_end: int, is_narrative: bool
) -> bool:
    match = matches[index]
    roles, start, stop = match["roles"], int(match["start"]), int(match["stop"])
    is_prose = match["field"] == DESCRIPTION or match["field"] == SECTION
    while (
        stop < field_end
        and context.roles[stop] & (FREE_SUFFIX | WITHOUT_AFTER)
        and context.gaps[stop] <= SPACE
    ):
        stop += 1
    if roles & MENTION_WORD or _is_answered(context, stop - 1, field_end, is_prose):
        return False
    if _has_weaker_alternative(matches, index):
        return False
    if roles & (IMITATES | MARK | CLEARED) and _follows_baseline(context, start, field_start):
        return False
    if (
        (roles & (IMITATES | MARK) or match["mentions"] & NON_JAIN)
        and match["field"] != INGREDIENTS
        and _has_modifier(context, start, stop, field_start, field_end)
    ):
        return False
    has_next = not ends_clause(context, stop - 1, field_end)
    if is_narrative and not roles & FOOD and (has_next or not roles & IMITATES):
        # The list says what this dish has, so an adjective in its narrative matters only when negated.
        next_roles = context.roles[stop] if has_next else KNOWN
        # In "vegetarian only if", the word is a predicate. In "a vegetarian version", it is an adjective.
        is_adjective = next_roles & KNOWN and not next_roles & (NOT | OR)
        is_adjective = is_adjective and next_roles & (DIGRESSION | AFFIRMS) != DIGRESSION
        if is_adjective and not _has_word(context, start, field_start, MAX_MENTION_DISTANCE, NOT):
            return True
    # `qualifiers` removes the role of a qualifier that is only an option.
    if not roles & (QUALIFIER | CLEARED):
        return False
    # "Veg" also means vegetable, so beside a food it needs only the absence of a hedge.
    is_noun = not roles & (IMITATES | CLEARED | MARK) and _has_food(context, start, field_start, field_end)
    if is_noun:
        return not _has_word(context, start, field_start, _MAX_MODIFIER_COUNT, NOT | OPTION)
    if not is_prose:
        in_note = context.gaps[_find_clause_start(context, start)] < ITEM and match["field"] == NAME
        if not in_note:
            return not _has_word(context, start, field_start, _MAX_MODIFIER_COUNT, NOT | OPTION)
        return _is_allowlisted(context, _find_clause_start(context, start), stop, field_end, False)
    sentence_start = _find_sentence_start(context, start, field_start)
    if has_next and context.roles[stop] & FOOD and _follows_conjunction(context, start, sentence_start):
        return not _has_word(context, start, field_start, MAX_MENTION_DISTANCE, NOT | OPTION)
    if _is_attributive(context, start, stop, sentence_start, field_end):
        return True
    return _is_allowlisted(context, sentence_start, stop, field_end, True)


@kernel
def _is_attributive(context: Context, start: int, stop: int, sentence_start: int, field_end: int) -> bool:
    """True for the adjective in "our crisp eggless cookies are baked daily", if the sentence has no hedge."""
    if not _is_allowlisted(context, sentence_start, start, start, True):
        return False
    if collect_sentence_roles(context, start) & (NOT | OPTION | WITHOUT | DIGRESSION):
        return False
    for token in range(stop, min(field_end, stop + _MAX_MODIFIER_COUNT)):
        roles = context.roles[token]
        if context.gaps[token] > SPACE or not roles & KNOWN or roles & (CONJUNCTION | OF):
            break
        if roles & (FOOD | COMPOUND) and not roles & CLEARED:
            return True
    return False


@kernel
def _is_answered(context: Context, token: int, field_end: int, is_prose: bool) -> bool:
    """Return whether the mention that ends at `token` is a question, or a key whose value is not "yes"."""
    following = token + 1
    is_key = context.punctuation[token] & (BEFORE_QUESTION | BEFORE_COLON) != 0
    if following == field_end:
        return bool(is_key)
    roles = context.roles[following]
    if context.punctuation[token] & BEFORE_QUESTION:
        return not (roles & AFFIRMS and ends_clause(context, following, field_end))
    if is_key:
        return not roles & (AFFIRMS | QUALIFIER | FOOD) and not _negates_next(context, following, field_end)
    if context.gaps[following] == ITEM and not is_prose:
        return False
    if roles & (NOT | WITHOUT) and ends_clause(context, following, field_end):
        return True
    if context.gaps[following] <= SPACE or not is_prose:
        return False
    for index in range(following, min(field_end, following + _MAX_ANSWER_LENGTH)):
        if context.roles[index] & _PHRASE_ROLES & ~(NUMBER | AND | WITH | OF):
            return False
        if ends_clause(context, index, field_end):
            return True
    return False


@kernel
def _negates_next(context: Context, token: int, field_end: int) -> bool:
    """Return whether `token` belongs to a negation that `negations` applied to a food."""
    for index in range(token, min(field_end, token + _MAX_MODIFIER_COUNT + 2)):
        if not context.roles[index] & (WITHOUT | OF):
            return index > token and context.roles[index] & CLEARED != 0
    return False


@kernel
def _is_allowlisted(context: Context, start: int, stop: int, field_end: int, is_sentence: bool) -> bool:
    """Return whether only phrase words stand from `start` to the end of the sentence or clause at `stop`."""
    for token in range(start, min(field_end, stop + MAX_MENTION_DISTANCE)):
        if token >= stop and context.gaps[token] >= (SENTENCE if is_sentence else COMMA):
            break
        if token >= stop and not is_sentence and count_closed_brackets(context, token - 1):
            break
        roles = context.roles[token]
        is_unit = roles & KNOWN and token > start and context.roles[token - 1] & NUMBER
        joins_negations = roles & OR and token + 1 < field_end and context.roles[token + 1] & CLEARED
        if roles & (NOT | OPTION) and not roles & (FOOD | QUALIFIER | CLEARED):
            return False
        if not (
            roles & _PHRASE_ROLES or is_unit or joins_negations or _negates_next(context, token, field_end)
        ):
            return False
    return True


@kernel
def is_note(context: Context, start: int, stop: int, field_start: int, field_end: int, field: int) -> bool:
    """Return whether the clause of the mention names no food, so that it is about the whole dish."""
    if context.roles[start] & CODE:
        # After one food of a description, as in "frosting (DF)", a mark describes that component.
        return field != DESCRIPTION or _count_foods_before(context, start, field_start) != 1
    clause_start = _find_clause_start(context, start)
    if field == NAME and clause_start == field_start:
        return False
    # In "rice, sauce (vegan)" and "sauce: vegan", a description's note is about the food before it.
    first = clause_start if field == NAME else _find_sentence_start(context, start, field_start)
    for token in range(field_start if field == NAME else first, first):
        if context.roles[token] & WITH:
            return False
    for token in range(first, min(field_end, stop + MAX_MENTION_DISTANCE)):
        if token >= stop and context.gaps[token] > SPACE:
            break
        if not context.roles[token] & (_NOTE_ROLES | WITHOUT):
            return False
    return True


@kernel
def _count_foods_before(context: Context, token: int, field_start: int) -> int:
    """Count the phrases that name a food in the sentence before `token`."""
    food_count, is_counted = 0, False
    for index in range(_find_sentence_start(context, token, field_start), token):
        roles = context.roles[index]
        is_counted = is_counted and context.gaps[index] <= SPACE and not roles & CONJUNCTION
        if roles & (FOOD | COMPOUND) and not is_counted:
            food_count, is_counted = food_count + 1, True
    return food_count


@kernel
def _find_clause_start(context: Context, token: int) -> int:
    start = token
    while context.gaps[start] <= SPACE and start > token - MAX_MENTION_DISTANCE:
        start -= 1
    return start


@kernel
def _find_sentence_start(context: Context, token: int, field_start: int) -> int:
    """A sentence continues after a colon, even on the next line."""
    start = token
    while start > max(field_start, token - MAX_MENTION_DISTANCE) and (
        context.gaps[start] < SENTENCE or context.punctuation[start - 1] & BEFORE_COLON
    ):
        start -= 1
    return start


@kernel
def _follows_conjunction(context: Context, token: int, sentence_start: int) -> bool:
    return token > sentence_start and (
        context.roles[token - 1] & (AND | WITH) != 0 or context.gaps[token] == COMMA
    )


@kernel
def _has_word(context: Context, token: int, field_start: int, max_distance: int, roles: int) -> bool:
    """Return whether a word with one of `roles` precedes `token` in its sentence, within `max_distance`."""
    for index in range(max(_find_sentence_start(context, token, field_start), token - max_distance), token):
        if context.roles[index] & roles and not context.roles[index] & QUALIFIER:
            return True
    return False


@kernel
def _has_food(context: Context, token: int, field_start: int, field_end: int) -> bool:
    """Return whether the sentence of `token` has another food, or a word for a kind of meal."""
    for index in range(
        _find_sentence_start(context, token, field_start), min(field_end, token + MAX_MENTION_DISTANCE)
    ):
        if index > token and context.gaps[index] >= SENTENCE:
            break
        if index != token and context.roles[index] & (FOOD | COMPOUND | ADDS):
            return True
    return False

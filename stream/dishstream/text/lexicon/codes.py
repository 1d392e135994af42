"""Menu codes, marks and footnote signs. One that no legend defines could mean any allergen."""

from dishstream.text.lexicon.context import (
    Context,
    count_closed_brackets,
    count_opened_brackets,
    ends_clause,
    get_first_code_point,
    get_word_length,
    withhold_labels,
)
from dishstream.text.lexicon.matches import (
    ADDITIVE,
    AFFIRMS,
    AND,
    CODE,
    CONJUNCTION,
    FOOD,
    MARK,
    NONE,
    NOT,
    NUMBER,
    OF,
    OR,
    PORTIONED,
    QUALIFIER,
    STATEMENT,
    TAGGED,
    UNIT,
    WITHOUT,
)
from dishstream.text.lexicon.reasons import UNCLEAR_DECLARATION
from dishstream.text.lexicon.tags import ALL_LABELS, FREE_OF_LABELS, build_label_mask
from dishstream.text.tokenization.folding import (
    BEFORE_COLON,
    BEFORE_FOOTNOTE,
    BEFORE_PERCENT,
    COLON,
    COMMA,
    HYPHEN,
    SPACE,
)
from dishstream.text.tokenization.tokens import INGREDIENTS, NAME
from dishstream.utils.jit import kernel

# What a portion mark could still concern, if it is a code after all.
_PORTION_LABELS = FREE_OF_LABELS | build_label_mask(["vegan", "jain"])
_SIZE_LETTERS = tuple(map(ord, "smlr"))
MAX_CODE_LENGTH = 2
# A code of this length may also be a word: "Sel" is Sellerie, and French for salt.
MAX_ABBREVIATION_LENGTH = 3
# Alphabets whose single letters serve as codes end here; a character of a later script can be a word.
_MAX_CODE_LETTER = 0x52F
_LOWERCASE_G, _DIGIT_ONE, _SLASH = b"g1/"


@kernel
def has_code_length(context: Context, token: int, max_length: int) -> bool:
    """Return whether `token` has the length of a code, and is not a unit or a suffix ("200 g", "chef's")."""
    if get_word_length(context, token) > max_length or context.gaps[token] == HYPHEN:
        return False
    is_unit = context.gaps[token] <= SPACE and context.roles[token - 1] & NUMBER
    return not is_unit and get_first_code_point(context, token) <= _MAX_CODE_LETTER


@kernel
def is_quantity(context: Context, token: int, stop: int) -> bool:
    """Return whether the number `token` has a percent sign or a unit, possibly after a decimal part."""
    if token + 1 < stop and context.roles[token + 1] & NUMBER and context.gaps[token + 1] <= COMMA:
        token += not context.punctuation[token] & BEFORE_PERCENT
    if context.punctuation[token] & BEFORE_PERCENT:
        return True
    if ends_clause(context, token, stop) or context.roles[token + 1] & (NUMBER | AND | OR):
        return False
    # "1a" and "8c" are allergen codes.
    letter = get_first_code_point(context, token + 1)
    return (
        context.gaps[token + 1] == SPACE or get_word_length(context, token + 1) > 1 or letter >= _LOWERCASE_G
    )


@kernel
def read_codes(
    context: Context, start: int, stop: int, field: int, is_complete: bool, needs_brackets: bool
) -> None:
    """Flag as CODE each clause of the field that has only codes, as in "Soup (1, 7)" and "Dal - N".

    A diet MARK is left to `mentions`. Any other code, and any footnote sign, withholds claims.
    `needs_brackets` is for a narrative, in which "vitamins A, C and E" are not codes.
    """
    if field > INGREDIENTS and _has_only_codes(context, start, stop):
        _flag_codes(context, start, stop, ALL_LABELS)
    elif stop - start > len("/7/") and _is_between_slashes(context, stop - 2):
        _flag_codes(context, stop - 2, stop - 1, ALL_LABELS)
    clause_start = start
    for token in range(start, stop):
        if context.punctuation[token] & BEFORE_FOOTNOTE and field != INGREDIENTS:
            is_multiplication = token + 1 < stop and context.roles[token + 1] & NUMBER
            if not is_multiplication:
                withhold_labels(
                    context, token, UNCLEAR_DECLARATION, ALL_LABELS if field == NAME else FREE_OF_LABELS
                )
        if not ends_clause(context, token, stop):
            continue
        is_short = get_word_length(context, token) <= MAX_ABBREVIATION_LENGTH
        if needs_brackets:
            is_short &= (
                count_opened_brackets(context, clause_start) + count_closed_brackets(context, token) > 0
            )
        if is_short and _is_code_clause(context, clause_start, token + 1, start, stop, field):
            is_portion = start < clause_start == token and _is_portion(context, token)
            _flag_codes(context, clause_start, token + 1, _PORTION_LABELS if is_portion else ALL_LABELS)
        elif is_short and (
            (field == NAME and token > start and _is_trailing_code(context, token))
            or (token + 1 == stop and _is_trailing_number(context, token, start, field, is_complete))
        ):
            _flag_codes(context, token, token + 1, ALL_LABELS)
        elif is_short and field != INGREDIENTS and clause_start == token and _is_abbreviation(context, token):
            withhold_labels(context, token, UNCLEAR_DECLARATION, _PORTION_LABELS)
        clause_start = token + 1


@kernel
def _is_between_slashes(context: Context, token: int) -> bool:
    """True for the code in "Ryż /7/"."""
    before, after = get_first_code_point(context, token - 1), get_first_code_point(context, token + 1)
    return before == after == _SLASH and get_word_length(context, token) <= MAX_ABBREVIATION_LENGTH


@kernel
def _has_only_codes(context: Context, start: int, stop: int) -> bool:
    """True for the descriptions "1-7" and "A1", which have no brackets or commas to mark them as codes."""
    for token in range(start, stop):
        if context.roles[token] & NUMBER:
            if get_word_length(context, token) > MAX_CODE_LENGTH or is_quantity(context, token, stop):
                return False
        elif get_word_length(context, token) > 1 or get_first_code_point(context, token) > _MAX_CODE_LETTER:
            return False
    return True


@kernel
def _is_abbreviation(context: Context, token: int) -> bool:
    """True for a short known word in brackets that is neither an allergen nor a note: "Reis (Sel)"."""
    is_bracketed = count_opened_brackets(context, token) + count_closed_brackets(context, token) > 0
    is_understood = context.roles[token] & (TAGGED | QUALIFIER | MARK | AFFIRMS | NUMBER | UNIT | NONE) != 0
    return is_bracketed and not is_understood and get_first_code_point(context, token) <= _MAX_CODE_LETTER


@kernel
def _is_portion(context: Context, token: int) -> bool:
    """True for "Idli (2)" and "Fries (M)". After a food that may have meat or egg, the same is a code."""
    is_size = get_first_code_point(context, token) in _SIZE_LETTERS
    return bool(
        context.roles[token - 1] & PORTIONED
        and get_word_length(context, token) == 1
        and (is_size or context.roles[token] & NUMBER)
    )


@kernel
def _is_trailing_code(context: Context, token: int) -> bool:
    """A code at the end of a name needs no brackets: "Dal Tadka N"."""
    roles = context.roles[token]
    if (
        context.gaps[token] != SPACE
        or roles & (NUMBER | FOOD | OF)
        or not has_code_length(context, token, MAX_CODE_LENGTH)
    ):
        return False
    return bool(roles & MARK or not roles or get_word_length(context, token) == 1)


@kernel
def _is_trailing_number(
    context: Context, token: int, field_start: int, field: int, is_complete: bool
) -> bool:
    """True for the "7" of the name "Soup 7", and for a description that has nothing else."""
    length = get_word_length(context, token)
    if not context.roles[token] & NUMBER or context.punctuation[token] & BEFORE_PERCENT:
        return False
    if field == INGREDIENTS or length > MAX_CODE_LENGTH or (field != NAME and token > field_start):
        return False
    if is_complete or token == field_start:
        return True
    # "Gobi 65" is past the allergen numbers, "4.50" is a price, and "serves: 2" and "meal for 2" are values.
    if context.gaps[token] < SPACE or (length > 1 and get_first_code_point(context, token) != _DIGIT_ONE):
        return False
    follows_dish = context.roles[token - 1] & (FOOD | NUMBER | QUALIFIER | CODE) != 0
    return bool(
        follows_dish or (context.gaps[token] > SPACE and not context.punctuation[token - 1] & BEFORE_COLON)
    )


@kernel
def _is_code_clause(
    context: Context, start: int, stop: int, field_start: int, field_end: int, field: int
) -> bool:
    if start == field_start and (field == NAME or context.roles[start] & NUMBER):
        return False
    is_bracketed = count_opened_brackets(context, start) + count_closed_brackets(context, stop - 1) > 0
    # Among ingredients, codes have their own brackets.
    opens_list = count_opened_brackets(context, start) or (
        start > field_start and context.roles[start - 1] & CODE
    )
    if field == INGREDIENTS and (not opens_list or context.roles[max(start - 1, 0)] & (ADDITIVE | STATEMENT)):
        return False
    for token in range(start, stop):
        roles, length = context.roles[token], get_word_length(context, token)
        if roles & NUMBER:
            # A number after a colon is a value, as in "serves: 2".
            is_listed = is_bracketed or (context.gaps[start] == COMMA and context.roles[start - 1] & NUMBER)
            if length > MAX_CODE_LENGTH or not is_listed or context.gaps[start] == COLON:
                return False
            if is_quantity(context, token, field_end):
                return False
        elif roles & MARK or (roles & CONJUNCTION and start < token < stop - 1):
            continue
        elif (
            get_first_code_point(context, token) > _MAX_CODE_LETTER
            or roles & (NOT | WITHOUT | NONE)
            or (field == INGREDIENTS and (roles & FOOD or (roles and length > 1)))
            or length > MAX_CODE_LENGTH + (not roles and is_bracketed)
        ):
            return False
    return True


@kernel
def _flag_codes(context: Context, start: int, stop: int, labels: int) -> None:
    for token in range(start, stop):
        roles = context.roles[token]
        context.roles[token] |= CODE
        if not roles & (MARK | QUALIFIER) and not (roles & CONJUNCTION and start < token < stop - 1):
            withhold_labels(context, token, UNCLEAR_DECLARATION, labels)

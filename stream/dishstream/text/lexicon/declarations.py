"""Declarations: "contains" and "may contain" notes, and allergen fields.

A declaration that is not fully understood could name any allergen, so it withholds every claim.
"""

import numpy as np
from numpy.typing import NDArray

from dishstream.text.lexicon.codes import (
    MAX_ABBREVIATION_LENGTH,
    MAX_CODE_LENGTH,
    has_code_length,
    is_quantity,
)
from dishstream.text.lexicon.context import (
    Context,
    count_closed_brackets,
    count_opened_brackets,
    ends_clause,
    withhold_labels,
)
from dishstream.text.lexicon.matches import (
    AFFIRMS,
    ALLERGEN_HEADING,
    AND,
    CLASS,
    CONTAINS,
    FOOD,
    IN_DECLARATION,
    KNOWN,
    MAY_CONTAIN,
    MAY_CONTAIN_AFTER,
    NONE,
    NOT,
    NUMBER,
    OPTION,
    OR,
    QUALIFIER,
    STATEMENT,
    SUGGESTION,
    TAGGED,
    TRACE,
    UNIT,
    WITH,
    WITHOUT,
    Matches,
)
from dishstream.text.lexicon.reasons import UNCLEAR_DECLARATION, UNREAD_FIELD
from dishstream.text.lexicon.tags import ALL_LABELS, FREE_OF_LABELS
from dishstream.text.tokenization.folding import (
    BEFORE_COLON,
    BEFORE_PERCENT,
    BEFORE_QUESTION,
    CLOSE,
    ITEM,
    SENTENCE,
    SPACE,
)
from dishstream.text.tokenization.tokens import DECLARED, DECLARED_TRACES, INGREDIENTS, UNREAD
from dishstream.utils.jit import kernel

OPENS_DECLARATION = CONTAINS | ALLERGEN_HEADING | MAY_CONTAIN | MAY_CONTAIN_AFTER
# A longer declaration is prose, or has other codes.
_MAX_CODE_LIST_WORDS = 6
_MAX_QUANTITY_DISTANCE = 4


@kernel
def read_notes(matches: Matches, context: Context, offsets: NDArray[np.int64], is_narrative: bool) -> None:
    """Flag the tokens of each "contains" note as IN_DECLARATION, and of each "may contain" note as TRACE."""
    covered_until = 0
    for index in range(1, len(matches) - 1):
        match = matches[index]
        roles, field = match["roles"], int(match["field"])
        start, stop = int(match["start"]), int(match["stop"])
        if not roles & OPENS_DECLARATION or start < covered_until:
            continue
        if field == UNREAD and roles & CONTAINS and match["gap"] == ITEM:
            # The field that was not read lists the contents of the dish.
            withhold_labels(context, start, UNREAD_FIELD, ALL_LABELS)
            covered_until = _find_note_end(context, stop, offsets[field + 1], False)
            continue
        is_trace = roles & (MAY_CONTAIN | MAY_CONTAIN_AFTER) != 0
        if roles & MAY_CONTAIN_AFTER:
            start = _find_note_start(context, start, max(offsets[field], covered_until))
        elif _precedes_quantity(context, stop, offsets[field + 1]) and field == INGREDIENTS and not is_trace:
            continue
        else:
            stop = _find_note_end(context, stop, offsets[field + 1], is_trace)
        is_heading = _starts_clause(context, start, offsets[field]) or field == UNREAD
        if is_narrative and field > INGREDIENTS and field < DECLARED and not (is_heading or is_trace):
            # A narrative says what its ingredients contain, such as vitamins.
            continue
        state = TRACE if is_trace else IN_DECLARATION if is_heading and field != UNREAD else 0
        names_allergens = roles & (ALLERGEN_HEADING | MAY_CONTAIN | MAY_CONTAIN_AFTER) != 0
        if not _read_declaration(context, start, stop, state) & (FOOD | NONE) and names_allergens:
            is_list = (
                context.punctuation[match["stop"] - 1] & BEFORE_COLON
                or matches[index - 1]["roles"] & CONTAINS
            )
            withhold_labels(context, start, UNCLEAR_DECLARATION, ALL_LABELS if is_list else FREE_OF_LABELS)
        covered_until = stop


@kernel
def read_declared_fields(context: Context, offsets: NDArray[np.int64]) -> None:
    """Read each line of `allergens` and `may_contain` as one declaration."""
    start = offsets[DECLARED]
    for stop in range(start + 1, offsets[UNREAD] + 1):
        if stop == offsets[UNREAD] or context.gaps[stop] == ITEM:
            state = TRACE if start >= offsets[DECLARED_TRACES] else IN_DECLARATION
            if not _read_declaration(context, start, stop, state) & (FOOD | NONE | QUALIFIER):
                withhold_labels(context, start, UNCLEAR_DECLARATION, ALL_LABELS)
            start = stop


@kernel
def copy_trace_flags(matches: Matches, context: Context) -> None:
    for index in range(1, len(matches) - 1):
        matches[index]["roles"] |= context.roles[matches[index]["start"]] & TRACE


@kernel
def _starts_clause(context: Context, token: int, field_start: int) -> bool:
    """Return whether only words such as "this dish" precede `token` in its clause."""
    for index in range(token, max(field_start, token - _MAX_QUANTITY_DISTANCE), -1):
        if context.gaps[index] > SPACE:
            return True
        if not context.roles[index - 1] & AFFIRMS:
            return False
    return token - field_start <= _MAX_QUANTITY_DISTANCE


@kernel
def _precedes_quantity(context: Context, token: int, field_end: int) -> bool:
    """True after "contains" in "contains less than 2% of", which continues the list of ingredients."""
    for index in range(token, min(field_end, token + _MAX_QUANTITY_DISTANCE)):
        if context.roles[index] & FOOD:
            break
        if context.punctuation[index] & BEFORE_PERCENT:
            return True
    return False


@kernel
def _find_note_end(context: Context, token: int, field_end: int, is_trace: bool) -> int:
    """Return the end of the sentence or bracket that holds `token`, or the start of the next note."""
    depth, has_food = 0, False
    for index in range(token, field_end):
        depth -= count_closed_brackets(context, index - 1)
        roles = context.roles[index]
        # "Allergens:" may be followed by a line break, and "allergen no. 5" by a number.
        continues = context.punctuation[index - 1] & BEFORE_COLON or (roles & NUMBER and not has_food)
        if depth < 0 or (context.gaps[index] >= SENTENCE and not continues):
            return index
        if (roles & CONTAINS and has_food) if is_trace else roles & (MAY_CONTAIN | SUGGESTION):
            return index
        depth += count_opened_brackets(context, index)
        has_food = has_food or roles & FOOD != 0
    return field_end


@kernel
def _find_note_start(context: Context, token: int, min_start: int) -> int:
    """Return the start of the allergens before `token`, as in "nuts and soy may be present"."""
    start = token
    while start > min_start and context.gaps[start] < SENTENCE and not count_opened_brackets(context, start):
        roles = context.roles[start - 1]
        if context.gaps[start] >= CLOSE and roles & FOOD and not roles & (CLASS | TAGGED):
            break
        start -= 1
    return start


@kernel
def _read_declaration(context: Context, start: int, stop: int, state: int) -> int:
    """Set `state` on the tokens in `range(start, stop)`, and withhold for those that are not understood.

    Returns the union of their roles.
    """
    all_roles = 0
    max_code_length = MAX_ABBREVIATION_LENGTH if stop - start <= _MAX_CODE_LIST_WORDS else MAX_CODE_LENGTH
    for token in range(start, stop):
        roles, punctuation = context.roles[token], context.punctuation[token]
        all_roles |= roles
        is_last = ends_clause(context, token, stop) or context.roles[token + 1] & (AND | OR) != 0
        is_code = is_last and not roles & (TAGGED | NONE | QUALIFIER | OPENS_DECLARATION | STATEMENT)
        if roles & NUMBER:
            is_code = is_code and not is_quantity(context, token, stop)
            is_code = is_code or _precedes_preposition(context, token, stop)
        else:
            is_code = is_code and has_code_length(context, token, max_code_length)
        if is_code or not roles & KNOWN:
            withhold_labels(context, token, UNCLEAR_DECLARATION, ALL_LABELS)
        # What follows a negation or a question, as in "contains nuts? no", is not declared.
        is_question = punctuation & BEFORE_QUESTION or (
            punctuation & BEFORE_COLON and token + 1 < stop and context.roles[token + 1] & (NOT | WITHOUT)
        )
        if state == IN_DECLARATION and (roles & (NOT | OPTION) or (is_question and roles & FOOD)):
            state = 0
        context.roles[token] |= state
    return all_roles


@kernel
def _precedes_preposition(context: Context, token: int, stop: int) -> bool:
    """True for the number in "contains #6 on the list", which is therefore not a quantity."""
    if context.punctuation[token] & BEFORE_PERCENT or ends_clause(context, token, stop):
        return False
    return bool(context.roles[token + 1] & WITH and not context.roles[token + 1] & UNIT)

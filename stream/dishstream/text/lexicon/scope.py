"""The scope of negations, qualifiers and notes.

A tag is cleared only when the text unambiguously excludes it. Otherwise it becomes uncertain: it no longer
decides `best`, but still withholds the claim.
"""

from dishstream.text.lexicon.matches import (
    COMPOUND,
    CONTAINS,
    FOOD,
    IN_SUGGESTION,
    LIKENESS,
    QUALIFIER,
    SPICE_MIX,
    SUGGESTION,
    TRACE,
    Matches,
)
from dishstream.text.lexicon.negations import NEGATES_NEXT, NEGATES_PREVIOUS, negate_next, negate_previous
from dishstream.text.lexicon.phrases import is_adjacent
from dishstream.text.lexicon.qualifiers import apply_qualifier
from dishstream.text.lexicon.tags import (
    FLESH,
)
from dishstream.text.tokenization.folding import (
    CLOSE,
    OPEN,
    SENTENCE,
)
from dishstream.text.tokenization.tokens import DESCRIPTION, INGREDIENTS
from dishstream.utils.jit import kernel

_IN_NOTE = TRACE | IN_SUGGESTION
_OPERATOR = SUGGESTION | NEGATES_NEXT | NEGATES_PREVIOUS | LIKENESS | SPICE_MIX


@kernel
def apply_grammar(matches: Matches) -> None:
    """Apply notes, negations, likeness terms and qualifiers to one dish's `matches`, in place."""
    for index in range(1, len(matches) - 1):
        roles, field = matches[index]["roles"], matches[index]["field"]
        if not roles & _OPERATOR or roles & _IN_NOTE:
            continue
        if roles & SUGGESTION and field == DESCRIPTION:
            _flag_suggestion(matches, index)
        if roles & NEGATES_NEXT:
            negate_next(matches, index)
        if roles & NEGATES_PREVIOUS:
            negate_previous(matches, index)
        if roles & LIKENESS or (roles & SPICE_MIX and field == INGREDIENTS):
            _apply_likeness(matches, index)
    # Qualifiers take a second pass, because the first turns a negated class such as "dairy" into one.
    for index in range(1, len(matches) - 1):
        if matches[index]["roles"] & QUALIFIER and not matches[index]["roles"] & _IN_NOTE:
            apply_qualifier(matches, index)


@kernel
def _flag_suggestion(matches: Matches, index: int) -> None:
    """Set IN_SUGGESTION on the matches from `index` to the end of the sentence or parenthesis."""
    is_parenthesized = matches[index]["gap"] == OPEN
    matches[index]["roles"] |= IN_SUGGESTION
    index += 1
    while matches[index]["gap"] < SENTENCE and not matches[index]["roles"] & CONTAINS:
        if is_parenthesized and matches[index]["gap"] == CLOSE:
            break
        matches[index]["roles"] |= IN_SUGGESTION
        index += 1


@kernel
def _apply_likeness(matches: Matches, index: int) -> None:
    """Make the previous food's FLESH tags uncertain: chicken flavour is made with or without chicken."""
    food = matches[index - 1]
    if is_adjacent(matches, index) and food["roles"] & FOOD:
        animal_tags = food["contains"] & FLESH
        food["contains"] &= ~animal_tags
        food["usually"] |= animal_tags
        food["uncertain"] |= animal_tags
        food["roles"] |= COMPOUND

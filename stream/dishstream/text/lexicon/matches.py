"""Record types and role bits of term matches. The kernels process one dish's matches in text order."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

# Food roles: properties of the term.
FOOD, COMPOUND, MAIN, SUBSTITUTE, CLASS, TWO_FOODS, ADAPTABLE, VEG_DISH, AMBIGUOUS = (
    1 << bit for bit in range(9)
)
# Grammar roles: the term's effect on adjacent matches. See docs/lexicon.md.
AND, OR, WITH, OF, WITHOUT, WITHOUT_AFTER, FREE_SUFFIX, NOT = (1 << bit for bit in range(9, 17))
QUALIFIES_NEXT, QUALIFIES_PREVIOUS, IMITATES, OPTION = (1 << bit for bit in range(17, 21))
LIKENESS, SPICE_MIX, MAY_CONTAIN, CONTAINS, SUGGESTION = (1 << bit for bit in range(21, 26))
# State bits, set while a dish is processed.
# INEXACT: a partial or fuzzy match, or an ambiguous term with no selected sense.
# CLEARED: a negation, qualifier or main ingredient removed tags from the match.
# TRACE, IN_SUGGESTION: the match is inside a "may contain" note or a serving suggestion.
# DISH_CLAIM: the qualifier applies to the whole dish.
# OVERRIDES: the match can override the tags that an adjacent food usually has.
INEXACT, CLEARED, TRACE, IN_SUGGESTION, DISH_CLAIM, OVERRIDES = (1 << bit for bit in range(26, 32))
# Grammar roles that the safety checks read. STATEMENT is the boilerplate of an ingredient statement.
AFFIRMS, MENTION_WORD, MARK, ADDITIVE, STATEMENT, ALLERGEN_HEADING = (1 << bit for bit in range(32, 38))
# MEAT_IF_ALONE: its `sometimes` meat withholds the diets where its phrase has no other food.
MAY_CONTAIN_AFTER, ADDS, NONE, MEAT_IF_ALONE = (1 << bit for bit in range(38, 42))
# Annotations. UNIT: a number beside the word is a quantity or a price. VARIES: the recipe so often has meat
# or fish that its `sometimes` tags withhold the diets. DIGRESSION: the word marks a sentence about variants
# or conditions. COMMODITY: among ingredients, the name of a dish means a simple food.
# FLAVOUR: in a name, the food is a flavour of another, as in "chocolate cake".
# PORTIONED: the food is sold by size or by the piece, and no recipe for it has meat, fish or egg.
UNIT, VARIES, DIGRESSION, COMMODITY, FLAVOUR, PORTIONED = (1 << bit for bit in range(42, 48))
# More state bits.
# STATED: the qualifier is a note of its own about the whole dish. COMPONENT: it describes one component.
# KNOWN, NUMBER, TAGGED: the token is recognised; is a number; is an allergen.
# CODE: the token is a menu code. IN_DECLARATION: it follows "contains". EXPANDED: its parts are listed.
# ADDED: it is in a phrase that says what the dish is made or served with. NESTED: it is in brackets.
# TAKES_MEAT: it is a dish that is made with or without meat or fish, such as a pie.
STATED, COMPONENT, KNOWN, NUMBER, TAGGED, CODE = (1 << bit for bit in range(48, 54))
IN_DECLARATION, EXPANDED, ADDED, NESTED, TAKES_MEAT = (1 << bit for bit in range(54, 59))

# OFTEN_EGGLESS: some kitchens never use the food's usual egg. REVIEWED: a reviewer defined the term.
# GENERIC: the food's `sometimes` tags apply only if no other food says which kind it is, as for seeds.
# BASELINE: the word names the ordinary variant of a dish, as "regular" does.
OFTEN_EGGLESS, REVIEWED, GENERIC, BASELINE = (1 << bit for bit in range(59, 63))

WORD_ANNOTATIONS = UNIT | DIGRESSION | BASELINE
CONJUNCTION = AND | OR | WITH
QUALIFIER = QUALIFIES_NEXT | QUALIFIES_PREVIOUS

_SENSE_FIELDS = [
    ("languages", np.int64),
    ("roles", np.int64),
    *((name, np.int32) for name in ("contains", "usually", "sometimes", "rules_out")),
]
SENSE_DTYPE = np.dtype(_SENSE_FIELDS, align=True)
MATCH_DTYPE = np.dtype(
    [
        *_SENSE_FIELDS,
        ("uncertain", np.int32),
        # Evidence too weak to change `best`, such as the stock in a mushroom soup.
        ("weak", np.int32),
        # The tags that the match says are absent, as a qualifier or as a negated food.
        ("mentions", np.int32),
        ("term", np.int32),
        ("start", np.int32),
        ("stop", np.int32),
        # The number of skipped words, and the strongest separator, since the previous match.
        ("skipped", np.int32),
        ("gap", np.int8),
        ("field", np.int8),
        # Whether punctuation or the end of the field follows the match.
        ("ends_clause", np.bool_),
    ],
    align=True,
)

Senses = NDArray[Any]
# The first and last elements are empty sentinels with `gap == ITEM`, so scans need no bounds checks.
Matches = NDArray[Any]

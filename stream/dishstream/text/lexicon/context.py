"""The per-token view of a batch that the safety checks share, and their record of withheld claims."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dishstream.events.labels import ALLERGENS
from dishstream.text.lexicon.evidence import WORD_REASON, WORD_WITHHOLDS
from dishstream.text.lexicon.index import NUMBER_TERM
from dishstream.text.lexicon.matches import COMPOUND, INEXACT, KNOWN, NUMBER, TAGGED, TAKES_MEAT, Matches
from dishstream.text.lexicon.tags import FLESH, VIOLATING_TAGS, build_mask
from dishstream.text.tokenization.folding import CLOSE_COUNT_SHIFT, MAX_BRACKET_COUNT, SENTENCE, SPACE
from dishstream.utils.jit import kernel

_STEM_LENGTH = 5
_DIGIT_ZERO = ord("0")
_MAX_SENTENCE_DISTANCE = 32
_ALLERGEN_TAGS = build_mask(ALLERGENS)
# The labels that each value of each byte of a tag mask violates.
_BYTE_TAGS = np.arange(256, dtype=np.uint32) << np.arange(0, 32, 8, dtype=np.uint32)[:, None]
_LABELS_BY_BYTE = (_BYTE_TAGS[..., None] & VIOLATING_TAGS != 0) @ (1 << np.arange(len(VIOLATING_TAGS)))


class Context(NamedTuple):
    """The first four arrays have one element per token of the batch."""

    ids: NDArray[np.int32]
    gaps: NDArray[np.uint8]
    punctuation: NDArray[np.uint16]
    roles: NDArray[np.int64]
    """The role and state bits of `matches`. Zero for an unknown word."""
    word_offsets: NDArray[np.int32]
    code_points: NDArray[np.uint32]
    word_rows: NDArray[np.int32]
    """Output of `WordAnalyzer.build_rows`, indexed by word id."""
    words: NDArray[np.uint32]
    """`Evidence.words`."""
    withheld: NDArray[np.int64]
    """For each reason, the mask of the current dish's withheld labels."""


@kernel
def get_violated_labels(tags: int) -> int:
    """Return the mask, over RULE_LABELS, of the claims that `tags` violate."""
    labels = 0
    for byte in range(4):
        labels |= _LABELS_BY_BYTE[byte, tags >> 8 * byte & 0xFF]
    return labels


@kernel
def withhold_labels(context: Context, token: int, reason: int, labels: int) -> None:
    """Withhold the mask `labels` for `reason`, because of the term that starts at `token`."""
    if labels:
        context.withheld[reason] |= labels
        if reason > context.words[WORD_REASON, token]:
            context.words[WORD_REASON, token] = reason
        context.words[WORD_WITHHOLDS, token] |= labels


@kernel
def copy_match_roles(matches: Matches, context: Context) -> int:
    """Copy the roles of `matches` to their tokens. Return the union of the roles."""
    all_roles = 0
    for index in range(1, len(matches) - 1):
        match = matches[index]
        roles = match["roles"] | (0 if match["roles"] & INEXACT else KNOWN)
        roles |= (NUMBER if match["term"] == NUMBER_TERM else 0) | (
            TAGGED if match["contains"] & _ALLERGEN_TAGS else 0
        )
        if roles & COMPOUND and (match["usually"] | match["sometimes"]) & FLESH:
            roles |= TAKES_MEAT
        all_roles |= roles
        for token in range(np.uint64(match["start"]), np.uint64(match["stop"])):
            context.roles[token] |= roles
    return all_roles


@kernel
def get_word_length(context: Context, token: int) -> int:
    word = context.ids[token]
    return int(context.word_offsets[word + 1] - context.word_offsets[word])


@kernel
def get_first_code_point(context: Context, token: int) -> int:
    return int(context.code_points[context.word_offsets[context.ids[token]]])


@kernel
def parse_number(context: Context, token: int) -> int:
    """Return the value of the short NUMBER `token`. Folding converts every script's digits to ASCII."""
    start, value = context.word_offsets[context.ids[token]], 0
    for offset in range(start, start + get_word_length(context, token)):
        value = 10 * value + int(context.code_points[offset]) - _DIGIT_ZERO
    return value


@kernel
def have_same_stem(context: Context, left: int, right: int) -> bool:
    """Return whether the tokens `left` and `right` are equal in their first _STEM_LENGTH letters."""
    if min(get_word_length(context, left), get_word_length(context, right)) < _STEM_LENGTH:
        return bool(context.ids[left] == context.ids[right])
    left, right = context.word_offsets[context.ids[left]], context.word_offsets[context.ids[right]]
    length = 0
    while length < _STEM_LENGTH and context.code_points[left + length] == context.code_points[right + length]:
        length += 1
    return length == _STEM_LENGTH


@kernel
def count_opened_brackets(context: Context, token: int) -> int:
    return int(np.int64(context.punctuation[token]) & MAX_BRACKET_COUNT)


@kernel
def count_closed_brackets(context: Context, token: int) -> int:
    return int(np.int64(context.punctuation[token]) >> CLOSE_COUNT_SHIFT & MAX_BRACKET_COUNT)


@kernel
def ends_clause(context: Context, token: int, field_end: int) -> bool:
    return bool(token + 1 >= field_end or context.gaps[token + 1] > SPACE)


@kernel
def collect_sentence_roles(context: Context, token: int) -> int:
    """Return the union of the roles in the sentence of `token`."""
    start, stop = token, token + 1
    while start > token - _MAX_SENTENCE_DISTANCE and context.gaps[start] < SENTENCE:
        start -= 1
    while stop < min(len(context.gaps), token + _MAX_SENTENCE_DISTANCE) and context.gaps[stop] < SENTENCE:
        stop += 1
    roles = 0
    for index in range(start, stop):
        roles |= context.roles[index]
    return roles


@kernel
def has_role_ahead(context: Context, start: int, stop: int, target_roles: int, barrier_roles: int) -> bool:
    """Return whether a token in [start, stop) has a target role, before a new sentence or a barrier role."""
    for token in range(start, stop):
        roles = context.roles[token]
        if context.gaps[token] >= SENTENCE or roles & barrier_roles:
            break
        if roles & target_roles:
            return True
    return False

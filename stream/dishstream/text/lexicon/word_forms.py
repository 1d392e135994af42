"""Recognition of a word as a term, an inflection of a term, or a compound of terms."""

import numpy as np
from numpy.typing import NDArray

from dishstream.text.lexicon.matches import (
    AFFIRMS,
    COMPOUND,
    FOOD,
    FREE_SUFFIX,
    NOT,
    QUALIFIER,
    SPICE_MIX,
    WORD_ANNOTATIONS,
)
from dishstream.text.lexicon.trie import (
    NO_NODE,
    ROOT,
    Letters,
    encode_affixes,
    find_child,
    find_descendant,
    find_entry,
    get_entry,
    has_affix_at,
)
from dishstream.text.lexicon.word_tables import (
    FINNISH_PREFIX_LENGTH,
    GUESSED_TAGS,
    NO_TERM,
    WordTables,
    find_term,
)
from dishstream.utils.jit import kernel

MAX_COMPOUND_TERMS = 5
_MAX_MEAN_TERM_LENGTH = 10
# Element [n, start] lists at most `n` terms that spell a word from `start`, and ends at the first NO_TERM.
SPLITS_SHAPE = (MAX_COMPOUND_TERMS + 1, MAX_COMPOUND_TERMS * _MAX_MEAN_TERM_LENGTH, MAX_COMPOUND_TERMS)
_MIN_HEAD_LENGTH, _MIN_TAIL_LENGTH = 2, 3
_PLURAL_ENDINGS = encode_affixes("s", "ies", "es", "ies", "ves")
_SINGULAR_ENDINGS = encode_affixes("", "y", "", "i", "f")
# "The", "with" and "and", which Arabic and Hebrew attach to the following word.
_PROCLITICS = encode_affixes("بال", "وال", "لل", "ال", "ب", "و", "ה", "ב", "ו")
_INTERFIXES = encode_affixes("", "s", "n", "e", "en", "er", "es")
_MODIFIER_ROLES = FOOD | QUALIFIER | NOT
_LETTER_N = ord("n")


@kernel
def find_inflected(tables: WordTables, word: Letters) -> int:
    """Return the term that equals `word` or of which `word` is an inflection, or NO_TERM."""
    term = find_term(tables, word)
    if term != NO_TERM:
        return term
    for index in range(len(_PLURAL_ENDINGS)):
        plural, singular = _PLURAL_ENDINGS[index], _SINGULAR_ENDINGS[index]
        stem_length = len(word) - len(plural)
        if has_affix_at(word, stem_length, plural) and stem_length + len(singular) > 2:
            stem = find_descendant(tables.spelling_trie, ROOT, word[:stem_length])
            term = tables.spellings[find_entry(tables.spelling_trie, stem, singular)]["term"]
            is_any_language = stem_length > 3 and len(singular) == 0
            if term != NO_TERM and (tables.terms[term]["is_english"] or is_any_language):
                return int(term)
    for proclitic in _PROCLITICS:
        if has_affix_at(word, 0, proclitic) and len(word) - len(proclitic) > 2:
            term = find_term(tables, word[len(proclitic) :])
            if term != NO_TERM:
                return term
    return _apply_inflection_rules(tables, word)


@kernel
def _apply_inflection_rules(tables: WordTables, word: Letters) -> int:
    """Return the term of which `word` is an inflection. Of several, one that carries a tag wins."""
    untagged_term, ending_node = NO_TERM, ROOT
    for stem_length in range(len(word) - 1, 1, -1):
        ending_node = find_child(tables.ending_trie, ending_node, word[stem_length])
        if ending_node == NO_NODE:
            break
        ending = get_entry(tables.ending_trie, ending_node)
        stem = find_descendant(tables.spelling_trie, ROOT, word[:stem_length])
        if stem == NO_NODE:
            continue
        for index in range(tables.rule_offsets[ending], tables.rule_offsets[ending + 1]):
            rule = tables.rules[index]
            base_ending = tables.base_endings[rule["start"] : rule["stop"]]
            term = tables.spellings[find_entry(tables.spelling_trie, stem, base_ending)]["term"]
            base_length = stem_length + len(base_ending)
            if term == NO_TERM or base_length < rule["min_base_length"]:
                continue
            base = tables.terms[term]
            is_food, has_language = base["roles"] & FOOD != 0, base["languages"] & rule["languages"] != 0
            if base["is_english"]:
                # Only a distinctive ending marks a loanword as foreign: paprikaa, sojowym.
                is_long = len(word) - stem_length > 2 and has_language
                if not (is_food and (0 < rule["min_loanword_length"] <= base_length or is_long)):
                    continue
            elif not has_language or (is_food and not rule["applies_to_foods"]):
                continue
            if base["contains"] & GUESSED_TAGS:
                return int(term)
            untagged_term = term if untagged_term == NO_TERM else untagged_term
    return untagged_term


@kernel
def split_compound(
    tables: WordTables, word: Letters, finnish_mask: int, splits: NDArray[np.int32], terms: NDArray[np.int32]
) -> None:
    """Split all of `word` into `terms` (Hähnchen-brust, gluten-frei), or fill them with NO_TERM.

    `splits` is a scratch buffer of SPLITS_SHAPE, in which each split builds on those with one term fewer.
    """
    splits[:, : len(word)] = NO_TERM
    for max_terms in range(2, MAX_COMPOUND_TERMS + 1 if len(word) <= splits.shape[1] else 0):
        max_start = 0 if max_terms == MAX_COMPOUND_TERMS else len(word) - _MIN_HEAD_LENGTH - _MIN_TAIL_LENGTH
        min_start = max(
            _MIN_HEAD_LENGTH * (MAX_COMPOUND_TERMS - max_terms), len(word) - _MAX_MEAN_TERM_LENGTH * max_terms
        )
        for start in range(min_start, max_start + 1):
            _split_head(
                tables, word[start:], finnish_mask, splits[max_terms - 1, start:], splits[max_terms, start]
            )
    for index in range(MAX_COMPOUND_TERMS):
        terms[index] = splits[MAX_COMPOUND_TERMS, 0, index]


@kernel
def _split_head(
    tables: WordTables, word: Letters, finnish_mask: int, tails: NDArray[np.int32], terms: NDArray[np.int32]
) -> None:
    """Fill `terms` with the longest head of `word` that forms a compound with the rest, then the rest.

    `tails[start]` is the split of `word[start:]`.
    """
    prefix = tables.spellings[find_entry(tables.spelling_trie, ROOT, word[:FINNISH_PREFIX_LENGTH])]
    for head_length in range(len(word) - _MIN_TAIL_LENGTH, _MIN_HEAD_LENGTH - 1, -1):
        head = find_term(tables, word[:head_length])
        if head == NO_TERM and word[head_length - 1] == _LETTER_N and prefix["starts_finnish_term"]:
            # A Finnish modifier is often a genitive with a changed stem: sinapin-siemen.
            head = _apply_inflection_rules(tables, word[:head_length])
        if head == NO_TERM or not _can_start_compound(tables.terms[head]["roles"], head_length):
            continue
        for index in range(len(_INTERFIXES) if tables.terms[head]["has_compounding_language"] else 1):
            interfix = _INTERFIXES[index]
            start = head_length + len(interfix)
            if len(word) - start < _MIN_TAIL_LENGTH or not has_affix_at(word, head_length, interfix):
                continue
            last_term = find_inflected(tables, word[start:])
            next_term = tails[start, 0] if last_term == NO_TERM else last_term
            min_length = min(head_length, len(word) - start)
            if next_term != NO_TERM and _can_form_compound(
                tables.terms[head], tables.terms[next_term], min_length, len(interfix) > 0, finnish_mask
            ):
                terms[0], terms[1] = head, next_term
                for position in range(2, len(terms) if last_term == NO_TERM else 0):
                    terms[position] = tails[start, position - 1]
                return


@kernel
def _can_start_compound(roles: int, length: int) -> bool:
    is_plain = not roles & ~(COMPOUND | WORD_ANNOTATIONS | AFFIRMS | SPICE_MIX)
    return roles & _MODIFIER_ROLES != 0 or (is_plain and length > 2)


@kernel
def _can_form_compound(
    head: np.void, tail: np.void, min_length: int, has_interfix: bool, finnish_mask: int
) -> bool:
    """Short terms occur in other words by chance, so unrelated terms need a larger `min_length`."""
    shared_languages = head["languages"] & tail["languages"]
    if tail["roles"] & FREE_SUFFIX:
        return min_length > 2 or bool(shared_languages)
    is_compounding = head["is_compounding"] or tail["is_compounding"]
    if not is_compounding and not head["roles"] & _MODIFIER_ROLES:
        # An English compound of an adjective and a food is often another food: sweetbread.
        return False
    has_english_part = bool(head["is_english"] or tail["is_english"])
    has_loanword = bool(is_compounding and has_english_part)
    if not tail["roles"] & (FOOD | QUALIFIER):
        if shared_languages & finnish_mask:
            return min_length > 2
        return min_length > 3 and (bool(shared_languages) or has_loanword)
    if shared_languages or (has_loanword and tail["roles"] & COMPOUND):
        return min_length > 2
    return min_length > 4 or (min_length == 4 and not has_interfix and has_english_part)

"""Analysis of one word as a term, an inflection or misspelling of a term, or a compound of terms."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dishstream.text.lexicon.dictionary import is_dictionary_word
from dishstream.text.lexicon.edits import correct_spelling, create_edit_buffer, find_edits, find_misspelt
from dishstream.text.lexicon.index import NUMBER_TERM, POSSESSIVE, LexiconIndex, stem_word
from dishstream.text.lexicon.matches import COMPOUND, FOOD
from dishstream.text.lexicon.tags import NON_VEG
from dishstream.text.lexicon.trie import (
    NO_NODE,
    ROOT,
    Letters,
    encode_strings,
    find_child,
    find_entry,
    get_entry,
    is_ascii,
)
from dishstream.text.lexicon.word_forms import (
    MAX_COMPOUND_TERMS,
    SPLITS_SHAPE,
    find_inflected,
    split_compound,
)
from dishstream.text.lexicon.word_tables import GUESSED_TAGS, NO_STEM, NO_TERM, WordTables, find_term
from dishstream.utils.jit import kernel

# Columns of a word's row. Term ids run from FIRST_TERM to the first NO_TERM.
# A multi-word term can start at a word only if its NEXT_STEM_MASK includes the next word's STEM_BIT.
STEM, STEM_BIT, NEXT_STEM_MASK, MATCH_KIND, NON_COMPOUNDING_KIND, COMPOUNDING_VOTE = range(6)
IN_DICTIONARY, FIRST_TERM = 6, 7
MAX_TERMS_PER_WORD = MAX_COMPOUND_TERMS
WORD_COLUMN_COUNT = FIRST_TERM + MAX_TERMS_PER_WORD + 1
# Match kinds. PARTIAL leaves letters unmatched; FUZZY may be a different word.
# Languages such as German form compounds freely. If the COMPOUNDING_VOTE sum of a dish's words is negative,
# NON_COMPOUNDING_KIND replaces MATCH_KIND: "Entenkeule" contains "Ente" (duck), "entertaining" does not.
EXACT, PARTIAL, FUZZY, UNKNOWN = range(4)
SKIPPED_STEM = NO_STEM - 1

_MAX_SUBSTRING_LENGTH = 16
# A shorter animal term matches only as a prefix or suffix of a word.
_MIN_INFIX_LENGTH = 5
_MIN_COMPOUNDING_PART_LENGTH = 4
_STEM_MASK_BITS = 31
_PLURAL_LETTER = ord("s")
_LATIN_HOMOGLYPHS = str.maketrans("авсенікморѕтхуαβεικμνορτυχ", "abcehikmopstxyabeikmvoptux")


class _ScratchBuffers(NamedTuple):
    splits: NDArray[np.int32]
    edits: NDArray[np.int32]


class WordAnalyzer:
    def __init__(self, index: LexiconIndex) -> None:
        self._index = index
        self._stems = {word: stem_id for stem_id, word in enumerate(index.stems)} | {POSSESSIVE: SKIPPED_STEM}

    def build_rows(self, words: Sequence[str]) -> NDArray[np.int32]:
        """Return the analysis of `words`, with shape (len(words), WORD_COLUMN_COUNT)."""
        words, index = [word if word.isascii() else _replace_homoglyphs(word) for word in words], self._index
        rows = np.full((len(words), WORD_COLUMN_COUNT), NO_TERM, np.int32)
        rows[:, STEM] = [self._stems.get(stem_word(word), NO_STEM) for word in words]
        rows[:, IN_DICTIONARY] = list(map(is_dictionary_word, words))
        rows[:, FIRST_TERM] = [NUMBER_TERM if word.isdecimal() else NO_TERM for word in words]
        scratch = _ScratchBuffers(
            np.empty(SPLITS_SHAPE, np.int32), create_edit_buffer(max(map(len, words), default=0))
        )
        finnish_mask = index.languages.get("fi", 0)
        _analyze_words(index.word_tables, *encode_strings(words), finnish_mask, scratch, rows)
        _fill_stem_masks(index.edge_offsets, index.edge_stems, rows)
        return rows


def _replace_homoglyphs(word: str) -> str:
    """Return `word` in Latin letters if it mixes them with Cyrillic or Greek letters that look the same."""
    return latin if min(word).isascii() and (latin := word.translate(_LATIN_HOMOGLYPHS)).isascii() else word


@kernel
def _fill_stem_masks(
    edge_offsets: NDArray[np.int32], edge_stems: NDArray[np.int32], rows: NDArray[np.int32]
) -> None:
    for row in rows:
        stem = row[STEM]
        row[STEM_BIT], row[NEXT_STEM_MASK] = -1 if stem == SKIPPED_STEM else 0, 0
        if stem >= 0:
            row[STEM_BIT] = 1 << stem % _STEM_MASK_BITS
            for next_stem in edge_stems[edge_offsets[stem] : edge_offsets[stem + 1]]:
                row[NEXT_STEM_MASK] |= 1 << next_stem % _STEM_MASK_BITS


@kernel
def _analyze_words(
    tables: WordTables,
    letters: Letters,
    offsets: NDArray[np.int32],
    finnish_mask: int,
    scratch: _ScratchBuffers,
    rows: NDArray[np.int32],
) -> None:
    """Fill the match kinds, the vote and the terms of `rows`. A number's row already has its term."""
    for index, row in enumerate(rows):
        word, terms = letters[offsets[index] : offsets[index + 1]], row[FIRST_TERM:-1]
        row[MATCH_KIND], row[NON_COMPOUNDING_KIND], row[COMPOUNDING_VOTE] = EXACT, EXACT, 0
        if terms[0] != NO_TERM:
            continue
        terms[0] = find_inflected(tables, word)
        if terms[0] != NO_TERM and _is_false_plural(tables, word, terms[0]):
            row[STEM] = NO_STEM
        if terms[0] == NO_TERM:
            split_compound(tables, word, finnish_mask, scratch.splits, terms)
        if terms[0] == NO_TERM:
            row[MATCH_KIND], row[NON_COMPOUNDING_KIND] = _guess_terms(tables, word, scratch.edits, row)
        elif tables.terms[terms[0]]["is_compounding"]:
            row[COMPOUNDING_VOTE] = 1
        elif not tables.terms[terms[0]]["has_compounding_language"]:
            row[COMPOUNDING_VOTE] = -1


@kernel
def _is_false_plural(tables: WordTables, word: Letters, term: int) -> bool:
    """True for the fish "ravas", which must not match the phrase "rava dosa"."""
    singular = find_term(tables, word[:-1]) if word[-1] == _PLURAL_LETTER else NO_TERM
    is_animal = tables.terms[term]["contains"] & NON_VEG and not tables.terms[term]["is_english"]
    is_food = singular != NO_TERM and tables.terms[singular]["roles"] & (FOOD | COMPOUND) == FOOD
    return bool(is_animal and is_food and not tables.terms[singular]["contains"] & NON_VEG)


@kernel
def _guess_terms(
    tables: WordTables, word: Letters, edit_buffer: NDArray[np.int32], row: NDArray[np.int32]
) -> tuple[int, int]:
    """Fill the terms in the `row` of an unrecognised `word`. Returns MATCH_KIND and NON_COMPOUNDING_KIND."""
    terms = row[FIRST_TERM:-1]
    edits = edit_buffer[: find_edits(tables.spelling_trie, word, edit_buffer)]
    terms[0] = find_misspelt(tables, len(word), edits)
    if terms[0] == NO_TERM and word[-1] == _PLURAL_LETTER:
        free_rows = edit_buffer[len(edits) :]
        singular_edits = free_rows[: find_edits(tables.spelling_trie, word[:-1], free_rows)]
        terms[0] = find_misspelt(tables, len(word) - 1, singular_edits)
    if terms[0] != NO_TERM:
        return FUZZY, FUZZY
    match_kind, non_compounding_kind, terms[0] = _find_substring(tables, word)
    if terms[0] != NO_TERM:
        _find_allergen_parts(tables, word, terms[1:])
        return match_kind, non_compounding_kind
    match_kind = _find_allergen_parts(tables, word, terms[:-1])
    if terms[0] != NO_TERM:
        return match_kind, FUZZY
    corrected = tables.spellings[correct_spelling(tables, word, edits)]
    if corrected["term"] == NO_TERM:
        return UNKNOWN, UNKNOWN
    terms[0], row[STEM] = corrected["term"], corrected["stem"] if row[STEM] == NO_STEM else row[STEM]
    return EXACT, EXACT


@kernel
def _find_substring(tables: WordTables, word: Letters) -> tuple[int, int, int]:
    """Find the longest animal term in an otherwise unknown `word`: McChicken, Rinderschmortopf.

    Returns MATCH_KIND, NON_COMPOUNDING_KIND and the term id, which is NO_TERM if there is no match.
    """
    is_latin = is_ascii(word)
    for length in range(min(len(word), _MAX_SUBSTRING_LENGTH), 2, -1):
        last_start = len(word) - length
        for start in range(0, last_start + 1, 1 if length >= _MIN_INFIX_LENGTH else max(1, last_start)):
            spelling = tables.spellings[find_entry(tables.spelling_trie, ROOT, word[start : start + length])]
            term = spelling["animal_term"]
            if term == NO_TERM:
                continue
            strict_kind = FUZZY if length > 7 or (start == 0 and length > 4) else UNKNOWN
            # A suffix is more likely than a prefix to match by chance.
            effective_length = length - int(start > 0 and is_latin)
            is_weak = effective_length == 3 and length + 2 < len(word)
            lenient_kind = PARTIAL if effective_length > 3 else FUZZY if is_weak else UNKNOWN
            if not is_latin and (length == 3 or (length == 4 and spelling["term"] == NO_TERM)):
                lenient_kind = FUZZY if start == 0 else UNKNOWN
            if not is_latin:
                match_kind = non_compounding_kind = lenient_kind
            elif tables.terms[term]["is_english"] and length > 5:
                match_kind = non_compounding_kind = PARTIAL
            else:
                match_kind = lenient_kind if tables.terms[term]["has_compounding_language"] else strict_kind
                non_compounding_kind = strict_kind
            if match_kind != UNKNOWN:
                return match_kind, non_compounding_kind, int(np.int64(term))
    return UNKNOWN, UNKNOWN, NO_TERM


@kernel
def _find_allergen_parts(tables: WordTables, word: Letters, terms: NDArray[np.int32]) -> int:
    """Fill `terms` with the meatless allergens in an otherwise unknown `word`, and return the match kind.

    A term inside a longer one is skipped: "kookosmaito" (coconut milk) hides "maito" (milk).
    """
    match_kind, term_count, covered_until = PARTIAL, 0, 0
    for start in range(len(word)):
        term, length = _find_leading_food(tables, word[start:])
        if term == NO_TERM or start + length <= covered_until:
            continue
        food, covered_until, is_short = tables.terms[term], start + length, length < _MIN_INFIX_LENGTH
        if is_short and start > 0 and covered_until < len(word):
            continue
        if food["contains"] & GUESSED_TAGS and not food["contains"] & NON_VEG:
            if term_count < len(terms):
                terms[term_count] = term
                term_count += 1
            match_kind = match_kind if food["is_compounding"] and not is_short else FUZZY
    return match_kind


@kernel
def _find_leading_food(tables: WordTables, word: Letters) -> tuple[int, int]:
    """Return the longest food that starts `word` and can be part of a compound, and its length."""
    food, food_length, node = NO_TERM, 0, ROOT
    for length in range(1, len(word) + 1):
        node = find_child(tables.spelling_trie, node, word[length - 1])
        if node == NO_NODE:
            break
        term = tables.spellings[get_entry(tables.spelling_trie, node)]["term"]
        if term != NO_TERM and tables.terms[term]["roles"] & FOOD:
            is_compounding = tables.terms[term]["is_compounding"]
            if length >= (_MIN_COMPOUNDING_PART_LENGTH if is_compounding else _MIN_INFIX_LENGTH + 1):
                food, food_length = term, length
    return food, food_length

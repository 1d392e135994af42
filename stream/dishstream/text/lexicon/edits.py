"""Recognition of a misspelt term, by a search for the spellings within one edit of a word."""

import numpy as np
from numpy.typing import NDArray

from dishstream.text.lexicon import matches
from dishstream.text.lexicon.trie import (
    FIRST_CHILD,
    LETTER,
    NO_NODE,
    ROOT,
    Letters,
    LetterTrie,
    find_child,
    find_entry,
    is_ascii,
)
from dishstream.text.lexicon.word_tables import GUESSED_TAGS, NO_TERM, WordTables
from dishstream.utils.jit import kernel

# Columns of an edit: the resulting entry of the trie, the kind, and the offset of the first changed letter.
_ENTRY, _KIND, _OFFSET = range(3)
_DELETION, _TRANSPOSITION, _INSERTION, _VOWEL_CHANGE, _OTHER_CHANGE = range(5)
_MAX_EDITS_PER_OFFSET = 2 + 2 * 26
_MIN_EDITED_LENGTH = 5
_MIN_CORRECTED_LENGTH, _MAX_CORRECTED_LENGTH = 7, 16
_HARMLESS_ROLES = (
    matches.FOOD
    | matches.COMPOUND
    | matches.MAIN
    | matches.ADDITIVE
    | matches.COMMODITY
    | matches.WORD_ANNOTATIONS
)
_VOWELS = tuple(b"aeiou")
_LETTER_A, _LETTER_Y, _LETTER_Z = b"ayz"


def create_edit_buffer(max_word_length: int) -> NDArray[np.int32]:
    """Return a buffer for the edits of a word and of its singular."""
    return np.empty((2 * max_word_length * _MAX_EDITS_PER_OFFSET, 3), np.int32)


@kernel
def find_misspelt(tables: WordTables, length: int, edits: NDArray[np.int32]) -> int:
    """Return the animal or allergen term among the `edits` of a word of `length` letters, or NO_TERM."""
    best_term, best_rank = NO_TERM, 2 * len(tables.spellings)
    for edit in edits:
        spelling = tables.spellings[edit[_ENTRY]]
        # A term that has the first half of the word wins.
        rank = spelling["fuzzy_rank"] + len(tables.spellings) * int(edit[_OFFSET] < length // 2)
        # One edit links too many five-letter words, so they match only by omission: "penut".
        if spelling["fuzzy_rank"] and rank < best_rank and (length > 5 or edit[_KIND] == _INSERTION):
            best_term, best_rank = spelling["term"], rank
    return best_term


@kernel
def correct_spelling(tables: WordTables, word: Letters, edits: NDArray[np.int32]) -> int:
    """Return the entry of the English word among the `edits` of a long `word` if all are harmless, or 0."""
    if not is_ascii(word) or not _MIN_CORRECTED_LENGTH <= len(word) <= _MAX_CORRECTED_LENGTH:
        return 0
    best_entry = 0
    for edit in edits:
        term = tables.spellings[edit[_ENTRY]]["term"]
        if term == NO_TERM or edit[_KIND] == _OTHER_CHANGE:
            continue
        if tables.terms[term]["contains"] & GUESSED_TAGS or tables.terms[term]["roles"] & ~_HARMLESS_ROLES:
            return 0
        if tables.terms[term]["is_english"] and not 0 < best_entry < edit[_ENTRY]:
            best_entry = edit[_ENTRY]
    return best_entry


@kernel
def find_edits(trie: LetterTrie, word: Letters, buffer: NDArray[np.int32]) -> int:
    """Write the edits of `word` that yield an entry to the rows of `buffer`, and return their count.

    The first letter is rarely misspelt, so it is retained. A new letter is one from a to z.
    """

    def append_edit(count: int, node: int, rest: Letters, kind: int, offset: int) -> int:
        entry = find_entry(trie, node, rest)
        buffer[count, _ENTRY], buffer[count, _KIND], buffer[count, _OFFSET] = entry, kind, offset
        return count + int(entry > 0)

    count, node = 0, ROOT
    for offset in range(1, len(word) + 1 if len(word) >= _MIN_EDITED_LENGTH else 0):
        node = find_child(trie, node, word[offset - 1])
        if node == NO_NODE:
            break
        if offset < len(word):
            count = append_edit(count, node, word[offset + 1 :], _DELETION, offset)
        if offset + 1 < len(word):
            swapped = find_child(trie, find_child(trie, node, word[offset + 1]), word[offset])
            count = append_edit(count, swapped, word[offset + 2 :], _TRANSPOSITION, offset)
        for child in range(trie[node, FIRST_CHILD], trie[node + 1, FIRST_CHILD]):
            letter = trie[child, LETTER]
            if not _LETTER_A <= letter <= _LETTER_Z:
                continue
            count = append_edit(count, child, word[offset:], _INSERTION, offset)
            if offset < len(word):
                is_vowel = letter in _VOWELS and (word[offset] in _VOWELS or word[offset] == _LETTER_Y)
                kind = _VOWEL_CHANGE if is_vowel else _OTHER_CHANGE
                count = append_edit(count, child, word[offset + 1 :], kind, offset)
    return count

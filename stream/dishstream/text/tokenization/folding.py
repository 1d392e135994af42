"""Character classification and Unicode folding, so that equivalent spellings produce the same token."""

import sys
import unicodedata
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from dishstream.utils.letters import BASE_LETTERS

# Gaps: the kinds of separator before a word, in increasing strength. COMMA and above end a clause.
JOINED, HYPHEN, SPACE, CLOSE, OPEN, COLON, COMMA, SENTENCE, ITEM = range(9)
# The other character kinds. A STANDALONE character is a word, with any PREFIX before it and MARKs after it.
DIGIT, STANDALONE, PREFIX, LETTER, MARK, INVISIBLE = range(9, 15)

# Bits of a token's `punctuation`: the counts of brackets that open before it and close after it, then the
# signs that follow it.
MAX_BRACKET_COUNT = 15
CLOSE_COUNT_SHIFT = 4
BEFORE_QUESTION, BEFORE_COLON, BEFORE_PERCENT, BEFORE_FOOTNOTE = (1 << bit for bit in range(8, 12))

KIND_BITS = 4
KIND_MASK = (1 << KIND_BITS) - 1
MAX_FOLD_LENGTH = 18
# Stands for "[ ]" and for strikethrough, which deny the text beside them.
FOLDED_EMPTY_BOX = ord("☐") << KIND_BITS | STANDALONE

_GAP_BY_CHARACTER = {
    **dict.fromkeys("-‐‑'’‘`ʼ_", HYPHEN),
    **dict.fromkeys(")]}】」』》〉", CLOSE),
    **dict.fromkeys("([{【「『《〈", OPEN),
    **dict.fromkeys(":=–—―", COLON),
    **dict.fromkeys(",、،•·・", COMMA),
    **dict.fromkeys(".!?;|。।॥؟؛۔", SENTENCE),
    **dict.fromkeys("\n\r\v\f\x85\u2028\u2029", ITEM),
}
_REPLACEMENTS = str.maketrans(
    {
        **BASE_LETTERS,
        "ی": "ي", "ى": "ي", "ک": "ك", "ة": "ه", "ہ": "ه", "ँ": "ं", "ઁ": "ં", "ੰ": "ਂ", "ৎ": "ত্",
        "ൺ": "ണ്", "ൻ": "ന്", "ർ": "ര്", "ൽ": "ല്", "ൾ": "ള്", "ൿ": "ക്",
    }
)  # fmt: skip
_ACCENTS = (
    (0x300, 0x36F),
    (0x591, 0x5C7),
    (0x610, 0x61A),
    (0x64B, 0x65F),
    (0x1AB0, 0x1AFF),
    (0x1DC0, 0x1DFF),
)
_VARIATION_SELECTORS = ((0x180B, 0x180F), (0xFE00, 0xFE0F), (0xE0100, 0xE01EF))
_FILLERS = "\u0640\u0670\u115f\u1160"
_NUKTA_COMBINING_CLASS = 7
_UNSPACED_SCRIPTS = (
    (0xE00, 0xEFF), (0x1000, 0x109F), (0x1100, 0x115F), (0x1780, 0x17FF), (0x2E80, 0x9FFF),
    (0xF900, 0xFAFF), (0x20000, 0x3FFFF),
)  # fmt: skip
_SYLLABLE_SUFFIXES = ((0xE30, 0xE30), (0xE32, 0xE32), (0xEB0, 0xEB0), (0xEB2, 0xEB2), (0x1161, 0x11FF))
_SYLLABLE_PREFIXES = ((0xE40, 0xE44), (0xEC0, 0xEC4))
_PICTOGRAPHS = ((0x25A0, 0x27BF), (0x2B00, 0x2BFF), (0x1F100, 0x1FAFF))
_ORDINAL_INDICATORS = "ªº"
_STRIKETHROUGH_MARKS = "\u0335\u0336"


def _is_in_ranges(character: str, ranges: tuple[tuple[int, int], ...]) -> bool:
    code = ord(character)
    return any(first <= code <= last for first, last in ranges)


def _classify_character(character: str) -> int:
    category = unicodedata.category(character)
    if character in _GAP_BY_CHARACTER:
        return _GAP_BY_CHARACTER[character]
    if (
        category == "Cf"
        or character in _FILLERS
        or unicodedata.combining(character) == _NUKTA_COMBINING_CLASS
        or _is_in_ranges(character, _ACCENTS + _VARIATION_SELECTORS)
    ):
        return INVISIBLE
    if category[0] == "M" or _is_in_ranges(character, _SYLLABLE_SUFFIXES):
        return MARK
    if category == "Nd":
        return DIGIT
    if category[0] == "L":
        if _is_in_ranges(character, _SYLLABLE_PREFIXES):
            return PREFIX
        return STANDALONE if _is_in_ranges(character, _UNSPACED_SCRIPTS) else LETTER
    return STANDALONE if character in "&+/" or _is_in_ranges(character, _PICTOGRAPHS) else SPACE


def _fold_character(character: str) -> list[int]:
    """Return the characters that `character` folds to, each as `code_point << KIND_BITS | kind`."""
    # "Coke™" must not become "coketm".
    normalized = " " if character in "™℠" else unicodedata.normalize("NFKD", character)
    is_superscript = unicodedata.decomposition(character).startswith("<super>")
    if is_superscript and character not in "™℠" + _ORDINAL_INDICATORS:
        # A footnote sign, then an unknown word, which withholds claims in every field.
        return [ord("*") << KIND_BITS | SPACE, ord(character) << KIND_BITS | STANDALONE]
    if character in _STRIKETHROUGH_MARKS:
        return [FOLDED_EMPTY_BOX]
    normalized = "*" if character in "†‡" else normalized
    normalized = unicodedata.normalize("NFKD", normalized.casefold()).translate(_REPLACEMENTS)
    folded = [
        (ord("0") + unicodedata.decimal(part) if kind == DIGIT else ord(part)) << KIND_BITS | kind
        for part in normalized
        if (kind := _classify_character(part)) != INVISIBLE
    ]
    return folded or [INVISIBLE]


class FoldTable:
    """A lazily populated lookup table with one entry per code point, which is 0 until it is computed.

    The low 32 bits of an entry are a folded character and its kind. If a character folds to several, the high
    32 bits are the index of the next entry.
    """

    def __init__(self) -> None:
        self._size = sys.maxunicode + 1
        self.entries: NDArray[np.int64] = np.zeros(self._size + (1 << 16), np.int64)

    def add_characters(self, characters: Iterable[str]) -> None:
        for code in [code for code in map(ord, set(characters)) if not self.entries[code]]:
            first, *rest = _fold_character(chr(code))
            next_index = 0
            for folded in reversed(rest):
                self.entries[self._size] = next_index << 32 | folded
                next_index = self._size
                self._size += 1
            self.entries[code] = next_index << 32 | first

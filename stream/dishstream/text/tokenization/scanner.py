"""The kernel that folds UTF-8 texts and splits them into tokens."""

from typing import Any, NamedTuple

import numpy as np
from numpy import uint64 as u64
from numpy.typing import NDArray

from dishstream.events.columns import TEXT_TERMINATOR
from dishstream.text.tokenization.folding import (
    BEFORE_COLON,
    BEFORE_FOOTNOTE,
    BEFORE_PERCENT,
    BEFORE_QUESTION,
    CLOSE,
    CLOSE_COUNT_SHIFT,
    COLON,
    DIGIT,
    FOLDED_EMPTY_BOX,
    HYPHEN,
    INVISIBLE,
    ITEM,
    JOINED,
    KIND_BITS,
    KIND_MASK,
    LETTER,
    MARK,
    MAX_BRACKET_COUNT,
    MAX_FOLD_LENGTH,
    OPEN,
    PREFIX,
    SENTENCE,
    SPACE,
    STANDALONE,
)
from dishstream.text.tokenization.word_table import WordArrays, add_word
from dishstream.utils.intrinsics import prefetch
from dishstream.utils.jit import kernel

MAX_WORD_LENGTH = 64
_FOLDED_PERIOD = ord(".") << KIND_BITS | SENTENCE
_FOLDED_SPACE = ord(" ") << KIND_BITS | SPACE
_FOLDED_TILDE = ord("~") << KIND_BITS | SPACE
_SIGN_BITS = np.zeros(128, np.uint16)
_SIGN_BITS[list(b"?:=%*")] = BEFORE_QUESTION, BEFORE_COLON, BEFORE_COLON, BEFORE_PERCENT, BEFORE_FOOTNOTE
_TERMINATOR_BYTE = ord(TEXT_TERMINATOR)
_COMBINING_ACUTE = 0x301
_ACUTE_CODE_POINTS = ord("é"), ord("É"), _COMBINING_ACUTE
_PATE_STEM, _PLURAL_LETTERS = tuple(b"pat"), tuple(b"sS")
# One token of the text that is being tokenized: its range of folded characters, and its hash.
SPAN_DTYPE = np.dtype([("start", np.int32), ("stop", np.int32), ("keyed_hash", u64)], align=True)
# Status codes of `tokenize_texts`, and the indices of its `progress` array.
UNKNOWN_CHARACTER, FOLD_BUFFER_FULL, WORD_TABLE_FULL, TOKEN_BUFFER_FULL = range(-4, 0)
TEXTS_DONE, BYTES_DONE = range(2)


class TokenArrays(NamedTuple):
    """The arrays of `Tokens`, in a form that a kernel accepts."""

    ids: NDArray[np.int32]
    gaps: NDArray[np.uint8]
    offsets: NDArray[np.int64]


@kernel
def _add_sign(punctuation: NDArray[np.uint16], token: int, sign: int) -> None:
    """Record that the folded character `sign` follows `token`."""
    if sign & KIND_MASK == CLOSE:
        if punctuation[token] >> CLOSE_COUNT_SHIFT & MAX_BRACKET_COUNT < MAX_BRACKET_COUNT:
            punctuation[token] += 1 << CLOSE_COUNT_SHIFT
    elif sign >> KIND_BITS < len(_SIGN_BITS):
        punctuation[token] |= _SIGN_BITS[sign >> KIND_BITS]


@kernel
def _ends_pate(folded: NDArray[np.uint32], code_point: np.int64) -> bool:
    """True at the accent of "pâtés". Its plural is dropped, because it would fold to "pâtes" (pasta)."""
    stop = len(folded) - (code_point == _COMBINING_ACUTE)
    if code_point not in _ACUTE_CODE_POINTS or stop < len(_PATE_STEM):
        return False
    for index, letter in enumerate(_PATE_STEM):
        if folded[stop - len(_PATE_STEM) + index] >> KIND_BITS != letter:
            return False
    return True


@kernel
def tokenize_texts(
    utf8: NDArray[np.uint8],
    fold_entries: NDArray[np.int64],
    folded: NDArray[np.uint32],
    spans: NDArray[Any],
    hash_key: np.uint64,
    words: WordArrays,
    tokens: TokenArrays,
    punctuation: NDArray[np.uint16],
    progress: NDArray[np.int64],
) -> int:
    """Fill `tokens`, adding new words to `words`. `folded` and `spans` are scratch buffers for one text.

    Returns the token count, or a negative status code. The caller handles the status and calls again, which
    resumes from `progress`. This is the hottest loop of the service; its indices are unsigned because Numba
    checks signed indices for wraparound.
    """
    slot_mask = u64(len(words.slots) - 1)
    token_count, byte_offset = tokens.offsets[progress[TEXTS_DONE]], progress[BYTES_DONE]
    for text_index in range(progress[TEXTS_DONE], len(tokens.offsets) - 1):
        length = 0
        while utf8[u64(byte_offset)] != _TERMINATOR_BYTE:
            code_point = np.int64(utf8[u64(byte_offset)])
            byte_offset += 1
            if code_point >= 0x80:
                continuation_bytes = 1 if code_point < 0xE0 else 2 if code_point < 0xF0 else 3
                code_point &= 0x3F >> continuation_bytes
                for _ in range(continuation_bytes):
                    code_point = code_point << 6 | np.int64(utf8[u64(byte_offset)]) & 0x3F
                    byte_offset += 1
                if utf8[u64(byte_offset)] in _PLURAL_LETTERS and _ends_pate(folded[:length], code_point):
                    byte_offset += 1
            entry = fold_entries[u64(code_point)]
            if entry == 0:
                return UNKNOWN_CHARACTER
            if length + MAX_FOLD_LENGTH >= len(folded):
                return FOLD_BUFFER_FULL
            folded[u64(length)] = entry & 0xFFFFFFFF
            length += entry != INVISIBLE
            while entry >> 32:
                entry = fold_entries[entry >> 32]
                folded[u64(length)] = entry & 0xFFFFFFFF
                length += 1
        folded[length] = ITEM
        byte_offset += 1

        gap, cursor, start, open_count, first_token = ITEM, 0, 0, 0, token_count
        while cursor < length:
            kind = folded[u64(cursor)] & KIND_MASK
            if kind <= ITEM:
                if folded[u64(cursor)] == _FOLDED_SPACE:
                    gap, cursor = max(gap, SPACE), cursor + 1
                    continue
                is_struck = folded[u64(cursor)] == _FOLDED_TILDE == folded[u64(cursor + 1)]
                if is_struck or (kind == CLOSE and open_count):
                    folded[u64(cursor)], open_count = FOLDED_EMPTY_BOX, open_count - int(not is_struck)
                    continue
                # The period in "N.Veg" or "0.5" does not end a sentence.
                if folded[u64(cursor)] == _FOLDED_PERIOD and gap == JOINED:
                    previous_kind = folded[u64(start)] & KIND_MASK
                    is_decimal = previous_kind == DIGIT and folded[u64(cursor + 1)] & KIND_MASK == DIGIT
                    kind = HYPHEN if is_decimal or (cursor == start + 1 and previous_kind == LETTER) else kind
                elif kind == OPEN:
                    open_count += 1
                elif token_count > first_token:
                    _add_sign(punctuation, token_count - 1, folded[u64(cursor)])
                cursor += 1
                is_dash = kind == HYPHEN and gap >= SPACE and folded[u64(cursor)] & KIND_MASK == SPACE
                gap = max(gap, COLON if is_dash else kind)
                continue
            start = cursor
            cursor += 1
            if kind == PREFIX and folded[u64(cursor)] & KIND_MASK == STANDALONE:
                cursor += 1
            keyed_hash = (u64(folded[u64(start)]) << u64(32) | u64(folded[u64(cursor - 1)])) * hash_key
            min_kind, max_kind = (
                (DIGIT, DIGIT) if kind == DIGIT else (LETTER if kind == LETTER else MARK, MARK)
            )
            while (
                min_kind <= folded[u64(cursor)] & KIND_MASK <= max_kind and cursor - start < MAX_WORD_LENGTH
            ):
                rotated = keyed_hash << u64(23) | keyed_hash >> u64(41)
                keyed_hash = (rotated ^ u64(folded[u64(cursor)])) * hash_key
                cursor += 1

            if token_count == len(tokens.ids):
                return TOKEN_BUFFER_FULL
            prefetch(words.slots, keyed_hash >> u64(32) & slot_mask)
            span = spans[u64(token_count - first_token)]
            span["start"], span["stop"], span["keyed_hash"] = start, cursor, keyed_hash
            tokens.gaps[u64(token_count)] = gap
            punctuation[u64(token_count)] = min(open_count, MAX_BRACKET_COUNT)
            token_count += 1
            gap, open_count = JOINED, 0
        # The lookups follow the scan, so that their cache misses overlap.
        for token in range(first_token, token_count):
            span = spans[u64(token - first_token)]
            slot = span["keyed_hash"] >> u64(32) & slot_mask
            word = words.slots[slot]
            while word >= 0 and words.keyed_hashes[u64(word)] != span["keyed_hash"]:
                slot = (slot + u64(1)) & slot_mask
                word = words.slots[slot]
            if word < 0 and not add_word(
                words, slot, folded[span["start"] : span["stop"]], span["keyed_hash"]
            ):
                return WORD_TABLE_FULL
            tokens.ids[u64(token)] = words.slots[slot]
        tokens.offsets[text_index + 1] = token_count
        progress[TEXTS_DONE], progress[BYTES_DONE] = text_index + 1, byte_offset
    return int(token_count)

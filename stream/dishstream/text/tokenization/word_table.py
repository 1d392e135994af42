"""The table that interns the words of tokenized texts."""

import unicodedata
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy import uint64 as u64
from numpy.typing import NDArray

from dishstream.text.tokenization.folding import (
    KIND_BITS,
)
from dishstream.utils.jit import kernel

_INITIAL_CAPACITY = 1 << 10
_SLOTS_PER_WORD = 4


class WordArrays(NamedTuple):
    """The storage of a `WordTable`. Word `w` is `code_points[offsets[w] : offsets[w + 1]]`."""

    size: NDArray[np.int64]
    """The number of words, in a one-element array so that a kernel can update it."""
    hashes: NDArray[np.uint64]
    keyed_hashes: NDArray[np.uint64]
    offsets: NDArray[np.int32]
    code_points: NDArray[np.uint32]
    slots: NDArray[np.int32]
    """An open-addressing index from keyed hash to word id. An empty slot is -1."""


class WordTable:
    """Interned words, numbered in order of insertion. Ids are local to the table; hashes are stable."""

    def __init__(self) -> None:
        self.arrays = WordArrays(
            size=np.zeros(1, np.int64),
            hashes=np.zeros(_INITIAL_CAPACITY, u64),
            keyed_hashes=np.zeros(_INITIAL_CAPACITY, u64),
            offsets=np.zeros(_INITIAL_CAPACITY + 1, np.int32),
            code_points=np.zeros(_INITIAL_CAPACITY * 8, np.uint32),
            slots=np.full(_INITIAL_CAPACITY * _SLOTS_PER_WORD, -1, np.int32),
        )

    def __len__(self) -> int:
        return int(self.arrays.size[0])

    @property
    def hashes(self) -> NDArray[np.uint64]:
        return self.arrays.hashes

    def get_text(self, word: int) -> str:
        offsets = self.arrays.offsets
        code_points = self.arrays.code_points[offsets.item(word) : offsets.item(word + 1)]
        return unicodedata.normalize("NFC", str(code_points.data, "utf-32-le"))

    def get_texts(self, start: int, stop: int) -> list[str]:
        """Return the words whose ids are in `range(start, stop)`."""
        offsets = self.arrays.offsets[start : stop + 1]
        text = self.arrays.code_points[offsets[0] : offsets[-1]].tobytes().decode("utf-32-le")
        spans = pairwise((offsets - offsets[0]).tolist())
        return [unicodedata.normalize("NFC", text[begin:end]) for begin, end in spans]

    def double_capacity(self) -> None:
        """Resize the per-word arrays if they are full, and otherwise `code_points`."""
        arrays = self.arrays
        if len(self) < len(arrays.hashes):
            code_points = resize_array(arrays.code_points, 2 * len(arrays.code_points))
            self.arrays = arrays._replace(code_points=code_points)
            return
        capacity = 2 * len(arrays.hashes)
        slots = np.full(capacity * _SLOTS_PER_WORD, -1, np.int32)
        _rehash_words(arrays.keyed_hashes, slots)
        self.arrays = arrays._replace(
            hashes=resize_array(arrays.hashes, capacity),
            keyed_hashes=resize_array(arrays.keyed_hashes, capacity),
            offsets=resize_array(arrays.offsets, capacity + 1),
            slots=slots,
        )


def resize_array(array: NDArray[Any], length: int) -> NDArray[Any]:
    """Return a copy of `array`, padded with zeros to `length` rows."""
    resized = np.zeros((length, *array.shape[1:]), array.dtype)
    resized[: len(array)] = array
    return resized


@kernel
def _rehash_words(keyed_hashes: NDArray[np.uint64], slots: NDArray[np.int32]) -> None:
    mask = len(slots) - 1
    for word in range(len(keyed_hashes)):
        slot = np.int64(keyed_hashes[word] >> u64(32)) & mask
        while slots[slot] >= 0:
            slot = (slot + 1) & mask
        slots[slot] = word


@kernel
def add_word(words: WordArrays, slot: np.uint64, folded: NDArray[np.uint32], keyed_hash: np.uint64) -> bool:
    """Add the word that has the characters `folded`, unless `words` is full. Returns whether it was added."""
    word = words.size[0]
    offset, digest = words.offsets[word], u64(0)
    if word == len(words.hashes) or offset + len(folded) > len(words.code_points):
        return False
    for index in range(len(folded)):
        words.code_points[offset + index] = folded[index] >> KIND_BITS
        digest = (digest ^ u64(words.code_points[offset + index])) * u64(0x9E3779B97F4A7C15)
    digest = (digest ^ digest >> u64(32)) * u64(0xD6E8FEB86659FD93)
    words.hashes[word], words.keyed_hashes[word] = digest ^ digest >> u64(32), keyed_hash
    words.offsets[word + 1], words.slots[slot] = offset + len(folded), word
    words.size[0] += 1
    return True

"""A trie over the code points of strings, which kernels search without allocating."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from dishstream.utils.jit import kernel

Letters = NDArray[np.int32]
# One row per node, in breadth-first order, and a final sentinel row. The children of node `n` are the nodes
# from `trie[n, FIRST_CHILD]` up to `trie[n + 1, FIRST_CHILD]`, sorted by LETTER.
LetterTrie = NDArray[np.int32]
FIRST_CHILD, LETTER, _ENTRY = range(3)
ROOT, NO_NODE = 0, -1


def encode_strings(strings: Sequence[str]) -> tuple[Letters, NDArray[np.int32]]:
    """Return `letters` and `offsets`. String `i` is `letters[offsets[i] : offsets[i + 1]]`."""
    letters = np.frombuffer(bytearray("".join(strings), "utf-32-le"), np.int32)
    return letters, np.array([0, *accumulate(map(len, strings))], np.int32)


def encode_affixes(*affixes: str) -> tuple[Letters, ...]:
    return tuple(np.array(list(map(ord, affix)), np.int32) for affix in affixes)


def build_trie(strings: Sequence[str]) -> LetterTrie:
    """The entry of each string is its 1-based index in `strings`."""
    prefixes = {string[:length] for string in strings for length in range(1, len(string) + 1)}
    nodes = {prefix: node for node, prefix in enumerate(["", *sorted(sorted(prefixes), key=len)])}
    children = list(nodes)[1:]
    trie = np.zeros((len(nodes) + 1, 3), np.int32)
    trie[:, FIRST_CHILD] = 1 + np.searchsorted([nodes[child[:-1]] for child in children], range(len(trie)))
    trie[1:-1, LETTER] = [ord(child[-1]) for child in children]
    trie[[nodes[string] for string in strings], _ENTRY] = range(1, len(strings) + 1)
    return trie


@kernel
def find_child(trie: LetterTrie, node: int, letter: int) -> int:
    if node == NO_NODE:
        return NO_NODE
    low, high = int(trie[node, FIRST_CHILD]), int(trie[node + 1, FIRST_CHILD])
    while high - low > 1:
        middle = (low + high) >> 1
        low, high = (middle, high) if trie[middle, LETTER] <= letter else (low, middle)
    return low if low < high and trie[low, LETTER] == letter else NO_NODE


@kernel
def find_descendant(trie: LetterTrie, node: int, letters: Letters) -> int:
    for index in range(len(letters)):
        node = find_child(trie, node, letters[index])
        if node == NO_NODE:
            break
    return node


@kernel
def get_entry(trie: LetterTrie, node: int) -> int:
    """Return the entry of the string that ends at `node`, or 0."""
    return 0 if node == NO_NODE else int(trie[node, _ENTRY])


@kernel
def find_entry(trie: LetterTrie, node: int, letters: Letters) -> int:
    """Return the entry of the string that continues from `node` with `letters`, or 0."""
    return get_entry(trie, find_descendant(trie, node, letters))


@kernel
def has_affix_at(word: Letters, start: int, affix: Letters) -> bool:
    if start < 0 or start + len(affix) > len(word):
        return False
    length = 0
    while length < len(affix) and word[start + length] == affix[length]:
        length += 1
    return length == len(affix)


@kernel
def is_ascii(word: Letters) -> bool:
    bits = 0
    for letter in word:
        bits |= letter
    return bits < 0x80

"""The record digest, which identifies the content that a prediction answers.

It covers the source, `ingredients_complete` and every text that the model reads. It ignores case, spacing and
the order of list items. The catalog stores digests, so changing this definition requires a migration.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from numpy import uint64 as u64
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from dishstream.events.columns import DishColumns
from dishstream.events.inputs import Dish
from dishstream.utils.jit import kernel

# For each text of a dish in `DishColumns.texts`: whether its lines are list items.
_IS_LIST = (False, True, False, False, True, True, True)
_TERMINATOR, _NEWLINE, _SPACE = b"\xff\n "
# Covers every whitespace character, and the cased letters of European and Middle Eastern scripts.
_FOLD_TABLE_SIZE = 0x3001
_CODE_POINT_BITS = 21
_SEED, _MULTIPLIER = u64(0xD6E8FEB86659FD93), u64(0x9E3779B97F4A7C15)
_BLOCK_BYTES = 8
# A character of two bytes can fold to three code points, each of which takes three bytes.
_MAX_FOLD_EXPANSION = 5
# Each has one byte value in all eight bytes of a block.
_ONES, _HIGH_BITS, _LOW_BITS, _SPACES, _TO_PRINTABLE, _TO_UPPER, _PAST_UPPER = (
    u64(byte * 0x0101010101010101) for byte in (1, 0x80, 0x7F, _SPACE, 0x80 - _SPACE, 0x80 - 65, 0x80 - 91)
)


class _Buffer(NamedTuple):
    data: NDArray[np.uint8]
    blocks: NDArray[np.uint64]
    """An unaligned view of `data`: the eight bytes that start at each offset."""


def compute_record_digest(dish: Dish) -> str:
    """Return one digest. `compute_record_digests` is much faster for a batch."""
    return compute_record_digests(DishColumns([dish]))[0]


def compute_record_digests(dishes: DishColumns) -> list[str]:
    """Return each dish's digest as 16 hexadecimal digits."""
    return [f"{digest:016x}" for digest in compute_digest_array(dishes).tolist()]


def compute_digest_array(dishes: DishColumns) -> NDArray[np.uint64]:
    names, indices = dishes.sources
    source_hashes = [xxh3_64_intdigest(" ".join(name.casefold().split()).encode()) for name in names]
    digests: NDArray[np.uint64] = np.array(source_hashes, u64)[indices] ^ dishes.has_complete_ingredients
    utf8 = np.frombuffer(dishes.texts + bytes(_BLOCK_BYTES), np.uint8)
    scratch = np.empty(_MAX_FOLD_EXPANSION * len(utf8), np.uint8)
    _hash_texts(_create_buffer(utf8), _create_buffer(scratch), _build_fold_table(), digests)
    return digests


def _create_buffer(data: NDArray[np.uint8]) -> _Buffer:
    return _Buffer(data, np.ndarray(len(data) - _BLOCK_BYTES + 1, u64, data, strides=(1,)))


@cache
def _build_fold_table() -> NDArray[np.int64]:
    """Each entry packs the code points of a case-folded character, of which there are at most three."""
    characters = map(chr, range(_FOLD_TABLE_SIZE))
    folded = [" " if character.isspace() else character.casefold() for character in characters]
    code_points = np.array(folded, "U3").view(np.uint32).reshape(-1, 3).astype(np.int64)
    table: NDArray[np.int64] = (code_points << _CODE_POINT_BITS * np.arange(3)).sum(1)
    return table


@kernel
def _mix_block(state: np.uint64, block: np.uint64) -> np.uint64:
    state = (state ^ block) * _MULTIPLIER
    return state ^ state >> u64(32)


@kernel
def _hash_texts(
    texts: _Buffer, scratch: _Buffer, fold_table: NDArray[np.int64], digests: NDArray[np.uint64]
) -> None:
    """Mix each dish's texts into its element of `digests`. Item hashes are summed, to ignore their order."""
    offset = 0
    for dish in range(len(digests)):
        digest = digests[dish]
        for is_list in _IS_LIST:
            separator, item_sum = _NEWLINE if is_list else _TERMINATOR, u64(0)
            while texts.data[u64(offset)] != _TERMINATOR:
                item_hash, stop = _hash_ascii_item(texts, offset)
                if stop < 0 or (texts.data[u64(stop)] != separator and texts.data[u64(stop)] != _TERMINATOR):
                    item_hash, stop = _hash_any_item(texts.data, offset, separator, fold_table, scratch)
                if item_hash != _mix_block(_SEED, u64(0)):
                    item_sum += _mix_block(item_hash, _SEED)
                offset = stop + int(texts.data[u64(stop)] != _TERMINATOR)
            digest, offset = _mix_block(_mix_block(digest, _SEED), item_sum), offset + 1
        digests[dish] = digest


@kernel
def _hash_any_item(
    utf8: NDArray[np.uint8], offset: int, separator: int, fold_table: NDArray[np.int64], scratch: _Buffer
) -> tuple[np.uint64, int]:
    """Fold the item at `offset` into `scratch` and hash it in blocks. Returns the hash and the item's end."""
    folded, length, follows_space = scratch.data, 0, True
    byte = int(utf8[u64(offset)])
    while byte != separator and byte != _TERMINATOR:
        code_points = byte
        offset += 1
        if byte >= 0x80:
            continuation_bytes = 1 if byte < 0xE0 else 2 if byte < 0xF0 else 3
            code_points &= 0x3F >> continuation_bytes
            for _ in range(continuation_bytes):
                code_points = code_points << 6 | int(utf8[u64(offset)]) & 0x3F
                offset += 1
        if code_points < _FOLD_TABLE_SIZE:
            code_points = int(fold_table[u64(code_points)])
        while code_points >= 0x80:
            code_point, code_points = (
                code_points & (1 << _CODE_POINT_BITS) - 1,
                code_points >> _CODE_POINT_BITS,
            )
            for index in range(3):
                folded[u64(length + index)] = code_point >> 7 * index & 0x7F | 0x80 * (code_point >= 0x80)
            length += 3 if code_point >= 0x80 else 1
        is_space = code_points == _SPACE
        folded[u64(length)] = code_points
        if code_points and not (is_space and follows_space):
            length += 1
        follows_space, byte = is_space, int(utf8[u64(offset)])
    if length > 0 and folded[u64(length - 1)] == _SPACE:
        length -= 1
    scratch.blocks[length] = 0
    item_hash = _SEED
    for start in range(0, length + 1, _BLOCK_BYTES):
        item_hash = _mix_block(item_hash, scratch.blocks[u64(start)])
    return item_hash, offset


@kernel
def _hash_ascii_item(texts: _Buffer, start: int) -> tuple[np.uint64, int]:
    """Compute `_hash_any_item` eight bytes at a time, up to the first byte that is not printable ASCII.

    Returns the hash and that byte's offset, or -1 if the text has leading, trailing or repeated spaces.
    """
    item_hash, offset, preceding_space, extra_spaces = _SEED, start, u64(0x80), u64(0)
    unprintable = prefix_mask = u64(0)
    while not unprintable:
        block = texts.blocks[u64(offset)]
        unprintable = (block | ~((block & _LOW_BITS) + _TO_PRINTABLE)) & _HIGH_BITS
        prefix_mask = ((unprintable & ~unprintable + u64(1)) >> u64(7)) - u64(1)
        block &= prefix_mask
        spaces = ~((block ^ _SPACES) + _LOW_BITS) & _HIGH_BITS
        extra_spaces |= spaces & (spaces << u64(8) | preceding_space)
        upper_case = (block + _TO_UPPER) & ~(block + _PAST_UPPER) & _HIGH_BITS
        item_hash = _mix_block(item_hash, block | upper_case >> u64(2))
        offset, preceding_space = offset + _BLOCK_BYTES, spaces >> u64(56)
    # The multiplication counts the bytes of the last block's prefix.
    offset += int(np.int64((prefix_mask & _ONES) * _ONES >> u64(56))) - _BLOCK_BYTES
    has_trailing_space = offset > start and texts.data[u64(offset - 1)] == _SPACE
    return item_hash, -1 if extra_spaces or has_trailing_space else offset

"""Operations on adjacent matches, shared by negations and qualifiers."""

from dishstream.text.lexicon.matches import (
    CLEARED,
    COMPOUND,
    CONJUNCTION,
    NOT,
    OPTION,
    Matches,
)
from dishstream.text.lexicon.tags import (
    GLUTEN,
)
from dishstream.text.tokenization.folding import (
    SENTENCE,
    SPACE,
)
from dishstream.utils.jit import kernel

# Maximum number of matches per scan, which bounds the cost of a text that consists of qualifiers.
MAX_SCAN_DISTANCE = 6


@kernel
def is_adjacent(matches: Matches, index: int) -> bool:
    """Return whether no word or punctuation separates `matches[index]` from the previous match."""
    return bool(matches[index]["gap"] <= SPACE and not matches[index]["skipped"])


@kernel
def ends_phrase(matches: Matches, index: int) -> bool:
    return bool(
        matches[index]["ends_clause"]
        or (is_adjacent(matches, index + 1) and matches[index + 1]["roles"] & CONJUNCTION)
    )


@kernel
def clear_tags(matches: Matches, index: int, tags: int, is_certain: bool) -> None:
    """Remove `tags` from `matches[index]`. Unless `is_certain`, those that it contained become uncertain."""
    match = matches[index]
    if not is_certain:
        match["uncertain"] |= match["contains"] & tags
    if (match["contains"] | match["usually"]) & tags:
        # The replacement has unknown composition: vegan cheese is often cashew.
        # Gluten-free oats are still oats.
        is_same_food = match["contains"] | match["usually"] == GLUTEN
        match["roles"] |= CLEARED if is_same_food else CLEARED | COMPOUND
    match["contains"] &= ~tags
    match["usually"] &= ~tags
    match["sometimes"] &= ~tags


@kernel
def is_hedged(matches: Matches, index: int) -> bool:
    """Return whether an OPTION or NOT term cancels the match: "without bacon on request", "not nut free"."""
    for direction in (-1, 1):
        hedges = OPTION | NOT if direction < 0 else OPTION
        for neighbor_index in range(index + direction, index + direction * MAX_SCAN_DISTANCE, direction):
            gap = matches[max(neighbor_index, neighbor_index - direction)]["gap"]
            if gap >= SENTENCE:
                break
            hedges = hedges if gap <= SPACE else OPTION
            if matches[neighbor_index]["roles"] & hedges:
                return True
    return False

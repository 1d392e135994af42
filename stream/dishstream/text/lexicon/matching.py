"""Longest-first term matching, and selection of the senses that fit the dish's language."""

import numpy as np
from numpy.typing import NDArray

from dishstream.text.lexicon.context import Context, get_word_length
from dishstream.text.lexicon.index import ENGLISH, NUMBER_TERM
from dishstream.text.lexicon.matches import (
    ADDITIVE,
    AFFIRMS,
    AMBIGUOUS,
    COMPOUND,
    CONJUNCTION,
    FOOD,
    IN_SUGGESTION,
    INEXACT,
    KNOWN,
    MEAT_IF_ALONE,
    NOT,
    OF,
    STATEMENT,
    TWO_FOODS,
    WITHOUT,
    WORD_ANNOTATIONS,
    Matches,
    Senses,
)
from dishstream.text.lexicon.tags import FLESH, NON_VEG
from dishstream.text.lexicon.words import (
    COMPOUNDING_VOTE,
    EXACT,
    FIRST_TERM,
    FUZZY,
    MATCH_KIND,
    NEXT_STEM_MASK,
    NON_COMPOUNDING_KIND,
    SKIPPED_STEM,
    STEM,
    STEM_BIT,
    UNKNOWN,
)
from dishstream.text.tokenization.folding import BEFORE_PERCENT, COMMA, HYPHEN, ITEM, JOINED, SPACE
from dishstream.text.tokenization.tokens import DESCRIPTION, FIELD_COUNT, INGREDIENTS, NAME, SECTION, UNREAD
from dishstream.utils.intrinsics import prefetch
from dishstream.utils.jit import kernel

uint64 = np.uint64
_MIN_CLEAR_MARGIN = 3
# In prose, a word with only these roles needs no match.
_PLAIN_ROLES = AFFIRMS | WORD_ANNOTATIONS
_MIN_ADDITIVE_DIGITS = _MAX_SUFFIX_LENGTH = 3
# `edge_offsets`, `edge_stems`, `edge_nodes` and `node_terms` of `LexiconIndex`.
Trie = tuple[NDArray[np.int32], NDArray[np.int32], NDArray[np.int32], NDArray[np.int32]]


@kernel
def find_matches(
    context: Context,
    word_ids: NDArray[np.int32],
    offsets: NDArray[np.int64],
    word_rows: NDArray[np.int32],
    trie: Trie,
    senses: Senses,
    sense_offsets: NDArray[np.int32],
    additive_stem: int,
    matches: Matches,
) -> tuple[int, bool]:
    """Find the term matches of one dish.

    Args:
        context: The batch's tokens. Plain words in prose produce no match, so their roles are set here.
        word_ids: The row of each token in `word_rows`.
        offsets: Token offsets of the fields, starting at this dish's name.
        word_rows: Output of `WordAnalyzer.build_rows`, indexed by word id.
        trie, senses, sense_offsets: The arrays of `LexiconIndex`.
        additive_stem: The stem "e", which a bare additive number lacks.
        matches: Output buffer, filled from index 1. Index 0 must hold the sentinel.

    Returns:
        The index of the closing sentinel in `matches`, and whether most of the dish's terms are English.
    """
    edge_offsets, edge_stems, edge_nodes, node_terms = trie
    gaps = context.gaps
    # Mask of the detected non-English languages, and the non-English minus the English term count.
    detected_languages = non_english_margin = 0
    match_count, compounding_votes = 1, 0
    # Reading every word's row here also prefetches the rows with overlapping cache misses.
    for index in range(offsets[0], offsets[UNREAD]):
        word_id = uint64(word_ids[uint64(index)])
        compounding_votes += word_rows[word_id, COMPOUNDING_VOTE]
        prefetch(senses, word_rows[word_id, FIRST_TERM])
    for field in range(FIELD_COUNT):
        field_end = offsets[field + 1]
        covered_until, gap, skipped = 0, ITEM, 0
        is_prose, expects_additive = _is_prose(field), False
        for index in range(offsets[field], field_end):
            word_id = uint64(word_ids[uint64(index)])
            term, stop = word_rows[word_id, FIRST_TERM], index + 1
            node, lookahead = word_rows[word_id, STEM], index + 1
            may_continue = (
                word_rows[word_id, NEXT_STEM_MASK]
                & word_rows[uint64(word_ids[uint64(min(lookahead, field_end - 1))]), STEM_BIT]
            )
            is_additive_number = (
                expects_additive and term == NUMBER_TERM and _is_additive_number(context, index, field_end)
            )
            if is_additive_number:
                term, node, lookahead, may_continue = -1, additive_stem, index, True
            while may_continue and node >= 0 and lookahead < field_end:
                if gaps[uint64(lookahead)] > SPACE and lookahead > index:
                    break
                next_stem = word_rows[uint64(word_ids[uint64(lookahead)]), STEM]
                lookahead += 1
                if next_stem == SKIPPED_STEM:
                    continue
                low, high = edge_offsets[uint64(node)], edge_offsets[uint64(node + 1)]
                if next_stem < 0 or low == high:
                    break
                while high - low > 1:
                    middle = (low + high) >> 1
                    low, high = (middle, high) if edge_stems[uint64(middle)] <= next_stem else (low, middle)
                node = edge_nodes[uint64(low)] if edge_stems[uint64(low)] == next_stem else -1
                longer_term = node_terms[node] if node >= 0 else -1
                if longer_term >= 0 and not (field == NAME and senses[longer_term]["roles"] & TWO_FOODS):
                    term, stop = longer_term, lookahead

            if index < covered_until:
                # A NON_VEG term may overlap the previous match: "green pepper steak".
                first_term = word_rows[word_id, FIRST_TERM]
                if stop <= covered_until or not senses[term]["contains"] & NON_VEG:
                    continue
                if first_term >= 0 and senses[first_term]["contains"] & NON_VEG:
                    continue
            else:
                gap = max(gap, int(gaps[uint64(index)]))
            is_single_word = stop == index + 1 and not is_additive_number
            if word_rows[word_id, STEM] == additive_stem or is_additive_number:
                expects_additive = True
                # The sub-letter of "E472e" does not change its origin.
                if not is_single_word and stop < field_end and gaps[stop] == JOINED:
                    stop += get_word_length(context, stop) <= _MAX_SUFFIX_LENGTH
            else:
                roles = senses[term]["roles"] if term >= 0 else 0
                expects_additive = roles & ADDITIVE != 0 or (expects_additive and roles & CONJUNCTION != 0)
            match_kind = (
                word_rows[word_id, MATCH_KIND if compounding_votes >= 0 else NON_COMPOUNDING_KIND]
                if is_single_word
                else EXACT
            )
            if match_kind == UNKNOWN or term < 0:
                skipped += 1
                continue
            covered_until, column = stop, FIRST_TERM
            while term >= 0:
                sense = senses[uint64(term)]
                is_unambiguous = sense_offsets[uint64(term)] == sense_offsets[uint64(term + 1)]
                if field == UNREAD:
                    pass
                elif sense["languages"] & ENGLISH:
                    non_english_margin -= int(is_unambiguous)
                elif sense["languages"] and match_kind != FUZZY:
                    detected_languages |= sense["languages"]
                    non_english_margin += 1
                is_plain = is_unambiguous and not sense["roles"] & ~_PLAIN_ROLES and term != NUMBER_TERM
                # A plain word may start a compound that names a food: "Wall-nüsse".
                if is_prose and is_plain and (not is_single_word or word_rows[word_id, column + 1] < 0):
                    for token in range(index, stop if match_kind == EXACT else 0):
                        context.roles[uint64(token)] |= KNOWN | sense["roles"]
                    skipped += 1
                    break
                match = matches[uint64(match_count)]
                match["languages"], match["rules_out"] = sense["languages"], sense["rules_out"]
                match["roles"] = sense["roles"] | (0 if match_kind == EXACT else INEXACT)
                match["roles"] |= IN_SUGGESTION if field == UNREAD else 0
                match["roles"] |= STATEMENT if expects_additive and not is_single_word else 0
                match["mentions"] = sense["rules_out"]
                match["uncertain"] = sense["contains"] if match_kind == FUZZY else 0
                match["contains"] = sense["contains"] & ~match["uncertain"]
                match["usually"] = sense["usually"] | match["uncertain"]
                match["sometimes"] = sense["sometimes"]
                match["term"], match["start"], match["stop"], match["weak"] = term, index, stop, 0
                match["field"], match["gap"], match["skipped"] = field, gap, skipped
                match_count += 1
                column += 1
                term, gap, skipped = word_rows[word_id, column] if is_single_word else -1, JOINED, 0
                match["ends_clause"] = term < 0 and (stop == field_end or gaps[uint64(stop)] > SPACE)
    matches[match_count] = matches[0]
    for index in range(1, match_count):
        term = matches[uint64(index)]["term"]
        if sense_offsets[uint64(term)] < sense_offsets[uint64(term + 1)]:
            _select_senses(
                matches, index, detected_languages or ENGLISH, non_english_margin, senses, sense_offsets
            )
    return match_count, non_english_margin < 0


@kernel
def _is_prose(field: int) -> bool:
    return field in (DESCRIPTION, SECTION, UNREAD)


@kernel
def _is_additive_number(context: Context, token: int, field_end: int) -> bool:
    """Return whether the number `token`, which follows an additive or its class, is not a quantity."""
    if get_word_length(context, token) < _MIN_ADDITIVE_DIGITS or context.punctuation[token] & BEFORE_PERCENT:
        return False
    return bool(
        context.gaps[token] < COMMA or token + 1 == field_end or context.gaps[token + 1] != SPACE
    ) and not (context.gaps[token] == ITEM and token + 1 < field_end and context.gaps[token + 1] == JOINED)


@kernel
def _select_senses(
    matches: Matches,
    index: int,
    detected_languages: int,
    non_english_margin: int,
    senses: Senses,
    sense_offsets: NDArray[np.int32],
) -> None:
    """Add to `matches[index]` the conditional senses that `detected_languages` and its context support."""
    match = matches[index]
    in_name_or_list = not _is_prose(match["field"])
    # A meat of another language stays possible in a name that has that language, or no other word.
    is_alone = match["gap"] == ITEM and not match["skipped"] and matches[index + 1]["gap"] == ITEM
    possible_languages = 0
    if match["field"] == NAME and not match["roles"] & (CONJUNCTION | OF | AFFIRMS):
        possible_languages = -1 if is_alone and match["ends_clause"] else detected_languages
    # A German meat before a loanword looks like an English adjective: "Rind Pasta", "mit Wildpolenta".
    following = matches[index + 1]
    max_gap = SPACE if match["field"] == NAME and match["gap"] == ITEM else HYPHEN
    if in_name_or_list and following["roles"] & FOOD and following["gap"] <= max_gap:
        is_english_word = match["languages"] & ENGLISH and not match["roles"] & (FOOD | CONJUNCTION | AFFIRMS)
        possible_languages = -1 if is_english_word else possible_languages
    # A single loanword must not make "and" on an English menu match the Danish for duck.
    if non_english_margin <= 0 and (match["languages"] & ENGLISH or not in_name_or_list):
        detected_languages &= ENGLISH
    is_unresolved = in_name_or_list and not match["languages"] and not match["roles"] & INEXACT
    neighbor_languages = (
        _get_neighbor_languages(matches, index, senses, sense_offsets) if in_name_or_list else 0
    )
    if is_unresolved:
        detected_languages |= neighbor_languages
    all_languages = all_roles = possible_tags = likely_tags = 0
    for sense_index in range(sense_offsets[match["term"]], sense_offsets[match["term"] + 1]):
        sense = senses[sense_index]
        if sense["languages"] & possible_languages and not sense["languages"] & detected_languages:
            match["uncertain"] |= (sense["contains"] | sense["usually"]) & FLESH
        if sense["roles"] & MEAT_IF_ALONE and sense["languages"] & (possible_languages | neighbor_languages):
            match["sometimes"] |= sense["sometimes"] & FLESH
        all_languages, all_roles = all_languages | sense["languages"], all_roles | sense["roles"]
        possible_tags, likely_tags = possible_tags | sense["contains"], likely_tags | sense["usually"]
    is_own_language = all_languages & detected_languages and non_english_margin >= _MIN_CLEAR_MARGIN
    is_only_food = is_unresolved and not is_own_language and _is_only_food(matches, index)
    if is_only_food and all_languages & detected_languages:
        # German "Kokos" is not certainly the Croatian for hen, but its language is not clear either.
        is_only_food = False
        match["uncertain"] |= possible_tags
    connective_roles = all_roles & (CONJUNCTION | OF)
    for sense_index in range(sense_offsets[match["term"]], sense_offsets[match["term"] + 1]):
        sense = senses[sense_index]
        if not sense["languages"] & detected_languages and not (is_only_food and sense["roles"] & FOOD):
            continue
        # Food senses accumulate, which fails safe. Grammar senses are replaced: "no" is not a negation in
        # Portuguese.
        if not match["roles"] & (FOOD | AMBIGUOUS):
            # A word that negates in any language can never be part of an affirmative pattern.
            negates = match["roles"] & (WITHOUT | NOT) and not sense["roles"] & WITHOUT
            match["roles"] = match["roles"] & IN_SUGGESTION | (NOT if negates else 0)
            match["rules_out"] = 0
        match["roles"] |= sense["roles"] | AMBIGUOUS
        match["languages"] |= sense["languages"]
        match["contains"] |= sense["contains"]
        match["usually"] |= sense["usually"]
        match["sometimes"] |= sense["sometimes"]
        match["rules_out"] |= sense["rules_out"]
    match["mentions"] = match["rules_out"]
    match["uncertain"] &= ~match["contains"]
    if not match["languages"] and connective_roles and match["gap"] <= SPACE and not match["ends_clause"]:
        # Between two words, "al" is far more likely the Italian preposition than the Danish for eel.
        match["roles"] = connective_roles
    elif not match["languages"]:
        match["roles"] = INEXACT | match["roles"] & IN_SUGGESTION
        match["uncertain"] = possible_tags if is_unresolved else 0
        match["usually"] = match["uncertain"] if non_english_margin >= 0 else 0
        if all_roles & FOOD and not (possible_tags | likely_tags) & NON_VEG:
            # No sense is an animal, so the word is accounted for once the tags of every sense are withheld.
            match["roles"] |= KNOWN | all_roles & (FOOD | COMPOUND)
            match["uncertain"] = possible_tags | likely_tags
    elif (
        match["field"] == INGREDIENTS
        and match["roles"] & FOOD
        and 0 <= non_english_margin < _MIN_CLEAR_MARGIN
    ):
        # The list is not clearly in any language, so the word may have any of its senses.
        match["uncertain"] |= possible_tags & ~match["contains"]


@kernel
def _get_neighbor_languages(
    matches: Matches, index: int, senses: Senses, sense_offsets: NDArray[np.int32]
) -> int:
    """Return the languages of the adjacent matches' conditional senses, as in "gà chay"."""
    detected_languages = 0
    for neighbor_index in (index - 1, index + 1):
        boundary, term = matches[max(index, neighbor_index)], matches[neighbor_index]["term"]
        if boundary["gap"] <= SPACE and not boundary["skipped"]:
            for sense_index in range(sense_offsets[term], sense_offsets[term + 1]):
                detected_languages |= senses[sense_index]["languages"]
    return detected_languages


@kernel
def _is_only_food(matches: Matches, index: int) -> bool:
    """Return whether no other food or inexact match is in the clause of `matches[index]`."""
    for direction in (-1, 1):
        neighbor_index = index
        while matches[max(neighbor_index, neighbor_index + direction)]["gap"] < COMMA:
            neighbor_index += direction
            if matches[neighbor_index]["roles"] & (FOOD | INEXACT):
                return False
    return True

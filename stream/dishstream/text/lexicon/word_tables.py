"""The tables that word analysis searches: the spellings of single words, and the inflection rules."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dishstream.events.labels import ALLERGENS
from dishstream.text.lexicon import inflections, matches, tags
from dishstream.text.lexicon.trie import ROOT, Letters, LetterTrie, build_trie, encode_strings, find_entry
from dishstream.utils.jit import kernel

NO_TERM = NO_STEM = -1
# Tags worth a guess. A wrong guess of any other tag would only hide an unknown word.
GUESSED_TAGS = tags.ANIMAL | tags.build_mask(ALLERGENS)
FINNISH_PREFIX_LENGTH = 3

TERM_DTYPE = np.dtype(
    [
        # Each of these three is the union over the term's senses.
        ("roles", np.int64),
        ("languages", np.int64),
        ("contains", np.int32),
        # The unconditional sense is English.
        ("is_english", np.bool_),
        ("has_compounding_language", np.bool_),
        # It has a compounding language and is not English.
        ("is_compounding", np.bool_),
    ],
    align=True,
)
SPELLING_DTYPE = np.dtype(
    [
        ("term", np.int32),
        # A NON_VEG term that is spelled so, or whose stem takes suffixes in an Indic or Cyrillic script.
        ("animal_term", np.int32),
        ("stem", np.int32),
        # Of the terms that a misspelling may stand for, the lowest rank wins. 0 excludes the spelling.
        ("fuzzy_rank", np.int32),
        ("starts_finnish_term", np.bool_),
    ],
    align=True,
)
RULE_DTYPE = np.dtype(
    [
        ("languages", np.int64),
        # The range of the base ending in `WordTables.base_endings`.
        ("start", np.int32),
        ("stop", np.int32),
        ("min_base_length", np.int32),
        # The length from which a base is taken as an English loanword in Finnish, or 0 if it never is.
        ("min_loanword_length", np.int32),
        ("applies_to_foods", np.bool_),
    ],
    align=True,
)

_COMPOUNDING_LANGUAGES = ("de", "nl", "sv", "da", "no", "nb", "fi", "hu", "et", "is", "af")
_DROPPABLE_FINALS = "्্્୍்్್്ംంಂ" + "ािीुेোািীুோிுైాిుಾಿುാിുаяьоы"


class WordTables(NamedTuple):
    terms: NDArray[Any]
    spelling_trie: LetterTrie
    spellings: NDArray[Any]
    """Indexed by the entries of `spelling_trie`, which are in lexicographic order."""
    ending_trie: LetterTrie
    """The endings of the inflection rules, reversed."""
    rule_offsets: NDArray[np.int32]
    """The rules of entry `e` of `ending_trie` are `rules[rule_offsets[e] : rule_offsets[e + 1]]`."""
    rules: NDArray[Any]
    base_endings: Letters


@kernel
def find_term(tables: WordTables, word: Letters) -> int:
    """Return the term that is spelled exactly as `word`, or NO_TERM."""
    return int(tables.spellings[find_entry(tables.spelling_trie, ROOT, word)]["term"])


def build_word_tables(
    single_words: Mapping[str, int],
    concatenations: Mapping[str, int],
    senses: matches.Senses,
    sense_offsets: NDArray[np.int32],
    language_bits: Mapping[str, int],
    find_stem: Callable[[str], int],
) -> WordTables:
    """The first two arguments map spellings to terms. A concatenation is two words without their space."""

    def build_mask(languages: Iterable[str]) -> int:
        return sum({language_bits.get(name, 0) for name in languages})

    terms = _merge_senses(senses, sense_offsets, build_mask(["en"]), build_mask(_COMPOUNDING_LANGUAGES))
    spellings = _build_spellings(single_words, concatenations, terms, build_mask(["fi"]), find_stem)
    return WordTables(terms, *spellings, *_build_rules(build_mask))


def _merge_senses(
    senses: matches.Senses, offsets: NDArray[np.int32], english_mask: int, compounding_mask: int
) -> NDArray[Any]:
    terms = np.zeros(len(offsets) - 1, TERM_DTYPE)
    unconditional, conditional = np.split(senses, [len(terms)])
    for column in ("roles", "languages", "contains"):
        terms[column] = unconditional[column]
        np.bitwise_or.at(terms[column], np.arange(len(terms)).repeat(np.diff(offsets)), conditional[column])
    terms["is_english"] = unconditional["languages"] & english_mask
    terms["has_compounding_language"] = terms["languages"] & compounding_mask
    terms["is_compounding"] = terms["has_compounding_language"] & ~terms["is_english"]
    return terms


def _build_spellings(
    single_words: Mapping[str, int],
    concatenations: Mapping[str, int],
    terms: NDArray[Any],
    finnish_mask: int,
    find_stem: Callable[[str], int],
) -> tuple[LetterTrie, NDArray[Any]]:
    term_by_word = {**concatenations, **single_words}

    def select_words(term_mask: NDArray[Any]) -> dict[str, int]:
        is_selected = term_mask.tolist()
        return {word: term for word, term in term_by_word.items() if is_selected[term]}

    animals = select_words(terms["contains"] & tags.NON_VEG)
    common_words = select_words(terms["is_english"] & (terms["roles"] & matches.COMPOUND == 0))
    fuzzy_words = [
        word
        for word in animals | select_words(terms["contains"] & GUESSED_TAGS)
        if word.isascii() and len(word) >= (5 if word in common_words else 8) and word in single_words
    ]
    fuzzy_ranks = {word: rank for rank, word in enumerate(fuzzy_words, 1)}
    animals = {word[:-1]: term for word, term in animals.items() if word[-1] in _DROPPABLE_FINALS} | animals
    finnish_words = select_words(terms["languages"] & finnish_mask)
    finnish_prefixes = {word[:FINNISH_PREFIX_LENGTH] for word in finnish_words}
    words = sorted({*term_by_word, *animals, *finnish_prefixes})
    rows = [
        (
            term_by_word.get(word, NO_TERM),
            animals.get(word, NO_TERM),
            find_stem(word),
            fuzzy_ranks.get(word, 0),
            word in finnish_prefixes,
        )
        for word in words
    ]
    return build_trie(words), np.array([(NO_TERM, NO_TERM, NO_STEM, 0, False), *rows], SPELLING_DTYPE)


def _build_rules(
    build_mask: Callable[[Iterable[str]], int],
) -> tuple[LetterTrie, NDArray[np.int32], NDArray[Any], Letters]:
    rules_by_ending: dict[str, list[inflections.InflectionRule]] = {}
    for rule in dict.fromkeys(inflections.iter_rules()):
        rules_by_ending.setdefault(rule.ending[::-1], []).append(rule)
    rules = [rule for group in rules_by_ending.values() for rule in group]
    base_endings, offsets = encode_strings([rule.base_ending for rule in rules])
    rows = [
        (
            build_mask(rule.languages),
            *offsets[index : index + 2],
            rule.min_base_length,
            rule.min_loanword_length,
            rule.applies_to_foods,
        )
        for index, rule in enumerate(rules)
    ]
    rule_offsets = np.cumsum([0, 0, *map(len, rules_by_ending.values())], dtype=np.int32)
    return build_trie(list(rules_by_ending)), rule_offsets, np.array(rows, RULE_DTYPE), base_endings

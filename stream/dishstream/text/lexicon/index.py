"""Compilation of the word lists into arrays, with a disk cache that keeps start-up fast."""

import contextlib
import tempfile
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from functools import reduce
from itertools import pairwise
from operator import or_
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_128

from dishstream import snapshot
from dishstream.errors import DishstreamError
from dishstream.text.lexicon import matches
from dishstream.text.lexicon.files import TermGroup, parse_file
from dishstream.text.lexicon.tags import FLESH, NON_VEG
from dishstream.text.lexicon.word_tables import (
    NO_STEM,
    RULE_DTYPE,
    SPELLING_DTYPE,
    TERM_DTYPE,
    WordTables,
    build_word_tables,
)
from dishstream.text.tokenization.tokens import Tokenizer

ENGLISH = 1
NUMBER_TERM = 0
POSSESSIVE = "s"
_LANGUAGE_BITS = 62
_UMLAUT_SPELLINGS = str.maketrans(dict(zip("äöüÄÖÜ", 2 * ("ae", "oe", "ue"), strict=True)))
_MAX_CACHED_INDEXES = 8
# The cache stores these arrays of records as bytes.
_RECORD_DTYPES = {
    "senses": matches.SENSE_DTYPE,
    "terms": TERM_DTYPE,
    "spellings": SPELLING_DTYPE,
    "rules": RULE_DTYPE,
}
_EMPTY_SENSE = (0,) * len(matches.SENSE_DTYPE.names or ())
# Roles that annotate a term listed elsewhere, all but WORD_ANNOTATIONS only if it is a food. A term that has
# only these roles is dropped.
_ANNOTATIONS = (
    matches.WORD_ANNOTATIONS
    | matches.SUBSTITUTE
    | matches.CLASS
    | matches.TWO_FOODS
    | matches.ADAPTABLE
    | matches.VEG_DISH
    | matches.MEAT_IF_ALONE
    | matches.COMMODITY
    | matches.VARIES
    | matches.FLAVOUR
    | matches.PORTIONED
    | matches.OFTEN_EGGLESS
    | matches.GENERIC
)
_PLURAL_ANNOTATIONS = _ANNOTATIONS & ~(matches.DIGRESSION | matches.BASELINE)
_CLEARING_ROLES = matches.WITHOUT | matches.WITHOUT_AFTER | matches.FREE_SUFFIX | matches.QUALIFIER
# Maps the key of each distinct term to its words and the groups that list it.
_TermTable = dict[tuple[str, ...], tuple[list[str], list[TermGroup]]]


@dataclass(frozen=True)
class LexiconIndex:
    """The compiled lexicon.

    `senses[t]` is the unconditional sense of term `t`. Each sense in `senses[sense_offsets[t] :
    sense_offsets[t + 1]]` applies only when its language is detected.

    Multi-word terms form a trie over stems. Stem `s` leads from the root to node `s`. From node `n`, the
    sorted `edge_stems[edge_offsets[n] : edge_offsets[n + 1]]` lead to the corresponding `edge_nodes`.
    `node_terms[n]` is the term that ends at node `n`, or -1.
    """

    spellings: list[str]
    stems: list[str]
    languages: dict[str, int]
    word_tables: WordTables
    senses: matches.Senses
    sense_offsets: NDArray[np.int32]
    edge_offsets: NDArray[np.int32]
    edge_stems: NDArray[np.int32]
    edge_nodes: NDArray[np.int32]
    node_terms: NDArray[np.int32]


def stem_word(word: str) -> str:
    """Map an English singular and its plural to one stem. Imprecise, so used only in multi-word terms."""
    if len(word) <= 3:
        return word
    word = word.removesuffix("s") if not word.endswith("ss") else word
    if len(word) > 3:
        word = word.removesuffix("e")
    return word[:-1] + {"i": "y", "v": "f"}.get(word[-1], word[-1])


def load_index(file_contents: Mapping[Path, bytes], cache_directory: Path) -> LexiconIndex:
    """Load the index of `file_contents` from `cache_directory`, or build and cache it.

    The cache key covers the word lists, the code that compiles them and the Unicode version.
    """
    digest = xxh3_128(unicodedata.unidata_version.encode())
    source_paths = [*Path(__file__).parents[1].rglob("*.py"), Path(__file__).parents[2] / "events/labels.py"]
    for content in (*file_contents.values(), *map(Path.read_bytes, sorted(source_paths))):
        digest.update(len(content).to_bytes(8) + content)
    path = cache_directory / "lexicon" / f"{digest.hexdigest()}.safetensors"
    with contextlib.suppress(OSError, snapshot.CorruptSnapshotError):
        state = snapshot.unpack_state(path.read_bytes())
        arrays = state.arrays | {
            name: state.arrays[name].view(dtype) for name, dtype in _RECORD_DTYPES.items()
        }
        state.meta["word_tables"] = WordTables._make(map(arrays.pop, WordTables._fields))
        state.meta.update(arrays)
        return LexiconIndex(**state.meta)
    index = build_index(
        [group for file, content in file_contents.items() for group in parse_file(file, content)]
    )
    # The cache is optional: if it is not writable, the index is rebuilt at each start.
    with contextlib.suppress(OSError):
        _save_index(index, path)
    return index


def _save_index(index: LexiconIndex, path: Path) -> None:
    state = snapshot.State(index.word_tables._asdict())
    for field in fields(index):
        if not isinstance(value := getattr(index, field.name), WordTables):
            (state.arrays if isinstance(value, np.ndarray) else state.meta)[field.name] = value
    state.arrays |= {name: state.arrays[name].view(np.uint8) for name in _RECORD_DTYPES}
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
        file.write(snapshot.pack_state(state))
    Path(file.name).replace(path)
    for stale_path in sorted(path.parent.iterdir(), key=lambda cached: -cached.stat().st_mtime)[
        _MAX_CACHED_INDEXES:
    ]:
        stale_path.unlink()


def build_index(groups: Sequence[TermGroup]) -> LexiconIndex:
    other_languages = sorted({group.language for group in groups} - {"en"})
    # Languages beyond _LANGUAGE_BITS share bits, which only activates more ambiguous senses.
    languages = {"en": ENGLISH} | {
        name: 2 << position % _LANGUAGE_BITS for position, name in enumerate(other_languages)
    }
    terms = _collect_terms(groups)
    unconditional, conditional, sense_offsets = [], [], [len(terms)]
    for _, term_groups in terms.values():
        first, *rest = _build_senses(term_groups, languages)
        unconditional.append(first)
        conditional += rest
        sense_offsets.append(sense_offsets[-1] + len(rest))
    phrases = {key: term for term, key in enumerate(terms) if len(key) > 1}
    stems = {word: stem_id for stem_id, word in enumerate(sorted({word for key in phrases for word in key}))}
    senses = np.array(unconditional + conditional, matches.SENSE_DTYPE), np.array(sense_offsets, np.int32)
    spellings = [words for words, _ in terms.values()]
    word_tables = build_word_tables(
        {words[0]: term for term, words in enumerate(spellings) if len(words) == 1},
        {"".join(words): term for term, words in enumerate(spellings) if _can_concatenate(words)},
        *senses,
        languages,
        lambda word: stems.get(stem_word(word), NO_STEM),
    )
    trie = _build_trie(phrases, stems)
    return LexiconIndex(list(map(" ".join, spellings)), list(stems), languages, word_tables, *senses, *trie)


def _can_concatenate(words: Sequence[str]) -> bool:
    return len(words) == 2 and min(map(len, words)) > 2


def _collect_terms(groups: Sequence[TermGroup]) -> _TermTable:
    entries = [(term, group) for group in groups for term in group.terms]
    entries += [
        (spelling, group)
        for term, group in entries
        if group.language == "de" and (spelling := term.translate(_UMLAUT_SPELLINGS)) != term
    ]
    tokens = Tokenizer().split_texts([term for term, _ in entries])
    texts = tokens.words.get_texts(0, tokens.word_count)
    ids = tokens.ids.tolist()
    terms: _TermTable = {("0",): (["0"], [TermGroup(Path(), "en", [], 0)])}
    for (term, group), (start, stop) in zip(entries, pairwise(tokens.offsets.tolist()), strict=True):
        words = [texts[word] for word in ids[start:stop]]
        if not words:
            raise DishstreamError(f"{group.path}: the term {term!r} contains no letters; remove it")
        words[1:] = [word for word in words[1:] if word != POSSESSIVE]
        key = tuple(map(stem_word, words) if len(words) > 1 else words)
        terms.setdefault(key, (words, []))[1].append(group)
    _propagate_to_plurals(terms)
    _propagate_substitute_role(terms)
    _propagate_last_word_role(terms, matches.PORTIONED, NON_VEG)
    _propagate_last_word_role(terms, matches.OFTEN_EGGLESS, FLESH)
    return {
        key: term for key, term in terms.items() if any(not group.roles & _ANNOTATIONS for group in term[1])
    }


def _propagate_to_plurals(terms: _TermTable) -> None:
    """A plural that some language lists is matched exactly, and would lack its singular's annotations.

    It would also hide the plural of an English plant, as the French "dates" does.
    """
    for (word, *rest), (_, groups) in terms.items():
        if rest or not word.endswith("s"):
            continue
        singular_groups = terms.get((word[:-1],), ((), ()))[1]
        english_groups = [group for group in singular_groups if group.language == "en"]
        has_animal = any((group.contains | group.usually) & NON_VEG for group in groups + english_groups)
        if not has_animal and all(group.language != "en" for group in groups):
            groups += (group for group in english_groups if group.roles & matches.FOOD)
        groups += (group for group in singular_groups if group.roles & _PLURAL_ANNOTATIONS)


def _propagate_substitute_role(terms: _TermTable) -> None:
    """Give the SUBSTITUTE role to terms that start with one ("paneer tikka") and have no FLESH tag."""
    for (first, *rest), groups in terms.values():
        if rest and not any((group.contains | group.usually | group.sometimes) & FLESH for group in groups):
            groups += (
                group for group in terms.get((first,), ((), ()))[1] if group.roles == matches.SUBSTITUTE
            )


def _propagate_last_word_role(terms: _TermTable, role: int, excluded_tags: int) -> None:
    """Give `role` to terms whose last word has it, as in "french fries", unless they have `excluded_tags`."""
    for words, groups in terms.values():
        is_excluded = any(
            (group.contains | group.usually | group.sometimes) & excluded_tags for group in groups
        )
        if len(words) > 1 and not is_excluded:
            last_groups = terms.get((words[-1],), ((), ()))[1]
            groups += (group for group in last_groups if group.roles == role)


def _build_senses(groups: Sequence[TermGroup], languages: Mapping[str, int]) -> list[tuple[int, ...]]:
    """Return a term's unconditional sense, followed by its language-conditional senses.

    English is assumed, so a non-English sense of a word that English also lists is conditional.
    Non-English senses are also conditional when the word is a food in one language and grammar in another,
    or clears tags in only one: "frit" is "free" in Danish and "fried" in French.
    """
    annotations = reduce(or_, (group.roles & _ANNOTATIONS for group in groups))
    groups = [group for group in groups if not group.roles & _ANNOTATIONS]
    food_languages = {group.language for group in groups if group.roles & matches.FOOD}
    grammar_languages = {
        group.language for group in groups if not group.roles & matches.FOOD
    } - food_languages
    is_english = any(group.language == "en" and not group.roles & matches.AMBIGUOUS for group in groups)
    clearing_flags = {bool(group.roles & _CLEARING_ROLES) for group in groups}
    has_conflict = is_english or bool(food_languages and grammar_languages) or len(clearing_flags) > 1
    senses: dict[int, tuple[int, ...]] = {0: _EMPTY_SENSE}
    for group in groups:
        language = languages[group.language]
        is_conditional = group.roles & matches.AMBIGUOUS or (has_conflict and language != ENGLISH)
        key = language if is_conditional else 0
        roles = group.roles | (
            annotations if group.roles & matches.FOOD else annotations & matches.WORD_ANNOTATIONS
        )
        values = language, roles, group.contains, group.usually, group.sometimes, group.rules_out
        senses[key] = tuple(map(or_, senses.get(key, _EMPTY_SENSE), values, strict=True))
    return list(senses.values())


def _build_trie(
    phrases: Mapping[tuple[str, ...], int], stem_ids: Mapping[str, int]
) -> tuple[NDArray[np.int32], NDArray[np.int32], NDArray[np.int32], NDArray[np.int32]]:
    """Return `edge_offsets`, `edge_stems`, `edge_nodes` and `node_terms`, as defined in `LexiconIndex`."""
    transitions: dict[tuple[int, int], int] = {}
    terminals = {}
    for (first, *rest), term in phrases.items():
        node = stem_ids[first]
        for word in rest:
            node = transitions.setdefault((node, stem_ids[word]), len(stem_ids) + len(transitions))
        terminals[node] = term
    node_terms = np.full(len(stem_ids) + len(transitions), -1, np.int32)
    node_terms[list(terminals)] = list(terminals.values())
    edge_table = (
        np.array(sorted((*transition, node) for transition, node in transitions.items()), np.int32)
        .reshape(-1, 3)
        .T.copy()
    )
    return (
        np.searchsorted(edge_table[0], np.arange(len(node_terms) + 1)).astype(np.int32),
        edge_table[1],
        edge_table[2],
        node_terms,
    )

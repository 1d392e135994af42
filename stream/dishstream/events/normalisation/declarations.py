"""Parsing of an allergen list or a list of dietary tags. Text that is not understood is preserved."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from dishstream.events.normalisation.cells import split_top_level
from dishstream.events.normalisation.spelling import normalise_heading
from dishstream.events.normalisation.vocabulary import (
    ALLERGEN_BY_SPELLING,
    MEAT_BY_SPELLING,
    NEUTRAL_SPELLINGS,
    NON_VEG_STATEMENT,
    STATEMENT_BY_MARK,
    STATEMENT_BY_SPELLING,
)

_MAX_CODE_CHARS = 3
_TRACES = re.compile(
    r"\b(?:(?:may|might|can) (?:also )?contain(?: traces?(?: of)?)?|traces?(?: of)?|"
    r"(?:kann )?spuren(?: von)?|peut contenir|puede contener|trazas(?: de)?)\b:?",
    re.IGNORECASE,
)
_CONTAINS = re.compile(r"^\W*(?:contains?|allergens?|with|mit|enthält|contient|contiene)\b:?", re.IGNORECASE)
_SENTENCE_BOUNDARY = re.compile(r"\.\s+|(?<=[\w,]) (?=(?:may|might) (?:also )?contain\b ?[^\s,)])", re.I)
_CONJUNCTION = re.compile(r"[()\[\],;/&+]|\b(?:and|or|und|oder|et|including|incl)\b", re.IGNORECASE)
# The scope of these words can span several list items, as in "free from milk, egg".
_NEGATION = re.compile(
    r"\b(?:free (?:from|of)|without|ohne|no|not(?! vegetarian\b))\b:? +(?!(?:known )?allergens)\w"
    r"|(?:\b(?:and|or)\b|[&/])[\w\s]{0,40}[ -]free\b",
    re.IGNORECASE,
)


class Declaration(NamedTuple):
    """One item of a list. At most one of `allergen` and `statement` is set; with neither, it is unknown."""

    text: str
    is_trace: bool = False
    allergen: str = ""
    statement: str = ""

    @property
    def is_resolved(self) -> bool:
        return bool(self.allergen or self.statement)


def is_code(text: str) -> bool:
    """Whether `text` has the form of a legend code: a number, a symbol, or up to three letters."""
    return len(text) <= _MAX_CODE_CHARS and (len(text) < _MAX_CODE_CHARS or not text[1:].islower())


@lru_cache(maxsize=4096)
def parse_declarations(text: str, is_tag: bool = False) -> tuple[Declaration, ...]:
    """Split `text` into items. With `is_tag`, marks such as `V` have their conventional meaning."""
    declarations = []
    for sentence in _SENTENCE_BOUNDARY.split(text):
        if _NEGATION.search(sentence):
            declarations.append(Declaration(sentence.strip()))
            continue
        is_trace_list = False
        for item in split_top_level(re.sub(r"(?<=\d),(?=\d)", ", ", sentence)):
            without_prefix = _CONTAINS.sub("", item).strip()
            is_trace_list = bool(_TRACES.match(without_prefix)) or (is_trace_list and without_prefix == item)
            words, trace_count = _TRACES.subn(" ", without_prefix)
            is_trace = is_trace_list or trace_count > 0
            # "May contain" alone names no allergen, so it is kept as an unknown item.
            terms = list(_split_terms(words)) if words.strip(" ()") else [item]
            declarations += [_resolve_term(term, is_trace, is_tag) for term in terms]
    return tuple(declarations)


def is_neutral(text: str) -> bool:
    return normalise_heading(text) in NEUTRAL_SPELLINGS


def _split_terms(text: str) -> Iterator[str]:
    for part in _CONJUNCTION.split(text):
        term = part.strip(" .:")
        words = term.split()
        if all(is_code(word) or normalise_heading(word) in ALLERGEN_BY_SPELLING for word in words) and (
            not _resolve_term(term, False, False).is_resolved or all(len(word) == 1 for word in words)
        ):
            yield from words
        else:
            yield term


def _resolve_term(term: str, is_trace: bool, is_tag: bool) -> Declaration:
    spelling = normalise_heading(term)
    # Two letters, such as the German "Ei", are a word unless they are capitals.
    if spelling in ALLERGEN_BY_SPELLING and not (len(term) == 2 and term.isupper()):
        return Declaration(term, is_trace, allergen=ALLERGEN_BY_SPELLING[spelling])
    statement = STATEMENT_BY_SPELLING.get(spelling) or (is_tag and STATEMENT_BY_MARK.get(spelling))
    # An asterisk makes a claim conditional: "GF*" usually means gluten free on request.
    is_conditional = "*" in term and statement != NON_VEG_STATEMENT and spelling not in MEAT_BY_SPELLING
    return Declaration(term, is_trace, statement="" if is_trace or is_conditional else statement or "")

"""The stages that use no learned weights: tokenization, the lexicon and its rules, and feature hashing."""

from functools import lru_cache
from pathlib import Path
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from dishstream.events.columns import DishColumns
from dishstream.settings import Settings
from dishstream.text.claims import TYPE, VEGETARIAN
from dishstream.text.features.hashing import Features, extract_features
from dishstream.text.lexicon.evidence import HAS_LIST, LIST_PLAIN, UNCERTAIN, Evidence
from dishstream.text.lexicon.reader import Lexicon
from dishstream.text.lexicon.rules import RuleResults, apply_rules
from dishstream.text.lexicon.tags import EGG, FLESH
from dishstream.text.tokenization.tokens import Tokens, tokenize
from dishstream.utils.jit import kernel

_EVIDENCE_CATEGORY_COUNT = 5
_lexicon_by_path: dict[Path | None, Lexicon] = {}


class FeaturizedBatch(NamedTuple):
    tokens: Tokens
    evidence: Evidence
    rules: RuleResults
    features: Features
    source_hashes: NDArray[np.int64]

    @property
    def has_flesh(self) -> NDArray[np.bool_]:
        return self.rules.blocked[:, VEGETARIAN].copy()


class _TextAnalysis(NamedTuple):
    """The stages that do not depend on the source."""

    lexicon: Lexicon
    tokens: Tokens
    evidence: Evidence
    rules: RuleResults


_analysis_by_dishes: WeakKeyDictionary[DishColumns, _TextAnalysis] = WeakKeyDictionary()


def get_shared_lexicon(settings: Settings) -> Lexicon:
    """Load the lexicon once per process, so that all model versions share it and its word cache."""
    if settings.lexicon not in _lexicon_by_path:
        _lexicon_by_path[settings.lexicon] = Lexicon.load(settings)
    return _lexicon_by_path[settings.lexicon]


def featurize_dishes(dishes: DishColumns, lexicon: Lexicon) -> FeaturizedBatch:
    _, tokens, evidence, rules = _analyze_texts(dishes, lexicon)
    source_names, source_indices = dishes.sources
    source_hashes = np.array(list(map(hash_source, source_names)), np.int64)[source_indices]
    categories = np.empty((len(dishes), _EVIDENCE_CATEGORY_COUNT), np.int64)
    _categorize_evidence(evidence.tags, evidence.facts, rules.logit, categories)
    features = extract_features(tokens, source_hashes, categories)
    return FeaturizedBatch(tokens, evidence, rules, features, source_hashes)


def _analyze_texts(dishes: DishColumns, lexicon: Lexicon) -> _TextAnalysis:
    """Cached while `dishes` exists, because the gate and screening score dishes again under other sources."""
    analysis = _analysis_by_dishes.get(dishes.text_owner)
    if analysis is None or analysis.lexicon is not lexicon or len(analysis.tokens) != len(dishes):
        tokens = tokenize(dishes)
        evidence = lexicon.extract_evidence(tokens, dishes.has_complete_ingredients)
        analysis = _TextAnalysis(lexicon, tokens, evidence, apply_rules(evidence))
        _analysis_by_dishes[dishes.text_owner] = analysis
    return analysis


@lru_cache(maxsize=2_048)
def hash_source(source: str) -> int:
    return xxh3_64_intdigest(source.encode()) >> 1


@kernel
def _categorize_evidence(
    tags: NDArray[np.uint32],
    facts: NDArray[np.bool_],
    priors: NDArray[np.float32],
    categories: NDArray[np.int64],
) -> None:
    """Encode the lexicon's evidence as categorical values, so that the models learn a weight for each."""
    for dish in range(len(categories)):
        flesh_bits = egg_bits = fact_bits = 0
        for column in range(UNCERTAIN + 1):
            flesh_bits |= int(tags[dish, column] & FLESH != 0) << column
            egg_bits |= int(tags[dish, column] & EGG != 0) << column
        for fact in range(LIST_PLAIN + 1):
            fact_bits |= int(facts[dish, fact]) << fact
        prior_bits = int(4 * priors[dish, TYPE] + 128) << 8 | int(4 * priors[dish, VEGETARIAN] + 128)
        for index, bits in enumerate((prior_bits, flesh_bits, egg_bits)):
            categories[dish, index] = 2 * bits + int(facts[dish, HAS_LIST])
        # The last category is constant, so its weight is an intercept.
        categories[dish, 3], categories[dish, 4] = fact_bits, 0

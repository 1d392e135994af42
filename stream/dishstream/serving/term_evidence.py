"""Finds the claims that a dish's terms contradict, by definitions that are newer than a correction."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dishstream.events.columns import DishColumns
from dishstream.events.corrections import Correction
from dishstream.events.examples import TermReview
from dishstream.events.inputs import Dish
from dishstream.text.features.featurizer import featurize_dishes
from dishstream.text.lexicon.evidence import WORD_CONTAINS
from dishstream.text.lexicon.reader import Lexicon
from dishstream.text.lexicon.tags import RULE_LABELS, VIOLATING_TAGS, build_presence_mask
from dishstream.text.tokenization.tokens import Tokenizer

_MAX_CACHED_RECORDS = 50_000


class _Findings(NamedTuple):
    violated_labels: list[str]
    """The labels whose claim the lexicon rules out, without any reviewed term."""
    reviews: list[TermReview]
    """The reviews of the terms that occur in the record."""


class TermEvidence:
    """`lexicon` must have no reviewed terms."""

    def __init__(self, lexicon: Lexicon, reviews: Sequence[TermReview]) -> None:
        self._lexicon = lexicon
        self._findings_by_digest: dict[str, _Findings] = {}
        self._reviews_by_first_word: dict[str, list[tuple[list[str], TermReview]]] = defaultdict(list)
        if reviews := [review for review in reviews if review.contains or review.may_contain]:
            tokens = Tokenizer().split_texts([review.term for review in reviews])
            for index, review in enumerate(reviews):
                words = tokens.get_texts(tokens.offsets[index], tokens.offsets[index + 1])
                self._reviews_by_first_word[words[0]].append((words, review))

    def add_overruled_labels(self, correction: Correction) -> Correction:
        """Return `correction` with what the lexicon rules out now, which the reviewer chose to overrule."""
        if correction.dish is None or not correction.has_claim:
            return correction
        findings = self._get_findings(correction.dish, correction.content_digest)
        return correction.model_copy(update={"overruled_labels": findings.violated_labels})

    def find_new_violations(self, correction: Correction, dish: Dish, digest: str) -> set[str]:
        """Return the labels whose claim a term of `dish` violates, by a definition after `correction`."""
        findings, labels = self._get_findings(dish, digest), set[str]()
        if correction.overruled_labels is not None:
            labels.update(set(findings.violated_labels).difference(correction.overruled_labels))
        for review in findings.reviews:
            if review.at >= correction.position.timestamp:
                tags = build_presence_mask([*review.contains, *review.may_contain])
                labels.update(RULE_LABELS[index] for index in np.flatnonzero(VIOLATING_TAGS & tags))
        return labels

    def _get_findings(self, dish: Dish, digest: str) -> _Findings:
        if (findings := self._findings_by_digest.get(digest)) is None:
            if len(self._findings_by_digest) >= _MAX_CACHED_RECORDS:
                self._findings_by_digest.clear()
            findings = self._findings_by_digest[digest] = self._compute_findings(dish)
        return findings

    def _compute_findings(self, dish: Dish) -> _Findings:
        batch = featurize_dishes(DishColumns([dish]), self._lexicon)
        tags = np.bitwise_or.reduce(batch.evidence.words[WORD_CONTAINS])
        is_violated = batch.rules.blocked[0] | (VIOLATING_TAGS & tags != 0)
        words = batch.tokens.get_texts(0, len(batch.tokens.ids)) if self._reviews_by_first_word else []
        reviews = [
            review
            for start, word in enumerate(words)
            for phrase, review in self._reviews_by_first_word.get(word, ())
            if words[start : start + len(phrase)] == phrase
        ]
        return _Findings([RULE_LABELS[index] for index in np.flatnonzero(is_violated)], reviews)

"""Terms that reviewers have defined. They are applied to each batch, so the compiled index never changes."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from dishstream import limits
from dishstream.errors import RecordRejectedError
from dishstream.events.examples import TermReview
from dishstream.events.labels import normalise_label_name
from dishstream.text.lexicon import tags
from dishstream.text.lexicon.index import LexiconIndex
from dishstream.text.lexicon.matches import FOOD, REVIEWED, SENSE_DTYPE, Senses
from dishstream.text.lexicon.words import EXACT, FIRST_TERM, MATCH_KIND, NON_COMPOUNDING_KIND
from dishstream.text.tokenization.folding import SPACE
from dishstream.text.tokenization.tokens import FIELD_COUNT, INGREDIENTS, Tokenizer, Tokens

Integers = NDArray[np.int32]
_KEY_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_FILTER_MASK = np.uint64((1 << 18) - 1)


def normalise_term(term: str) -> str:
    """Return `term` as `withheld.terms` spells it. Raises `RecordRejectedError` if it cannot be a term."""
    if len(term) > limits.MAX_LABEL_CHARS:
        raise RecordRejectedError(
            "invalid_request",
            f"term length {len(term)} exceeds the maximum of {limits.MAX_LABEL_CHARS} characters",
        )
    tokens = Tokenizer().split_texts([term.encode(errors="replace").decode()])
    if not len(tokens.ids) or (tokens.gaps[1:] > SPACE).any():
        raise RecordRejectedError(
            "invalid_request", f"a term must be one word or one phrase without punctuation, got {term!r}"
        )
    return tokens.get_phrase(0, len(tokens.ids))


def normalise_tags(spellings: Sequence[str]) -> list[str]:
    """Return the sorted tag names. Raises `RecordRejectedError` for an unknown tag."""
    for spelling in spellings:
        if not spelling.strip() or normalise_label_name(spelling) not in tags.TAG_BITS:
            raise RecordRejectedError(
                "invalid_request", f"unknown tag {spelling[:40]!r}; expected one of {', '.join(tags.TAGS)}"
            )
    return sorted(set(map(normalise_label_name, spellings)))


class ReviewedTerms:
    """A review defines the words that the lexicon does not match exactly, and only adds tags to the rest."""

    def __init__(self, index: LexiconIndex, reviews: Sequence[TermReview]) -> None:
        # Two senses per review: as a food, then as a word outside the ingredients. There, a harmless word
        # may be a brand or an adjective, which is no evidence of a food.
        senses = np.zeros((len(reviews), 2), SENSE_DTYPE)
        senses["contains"].T[:] = [tags.build_presence_mask(review.contains) for review in reviews]
        senses["sometimes"].T[:] = [tags.build_presence_mask(review.may_contain) for review in reviews]
        senses["roles"] = FOOD
        senses["roles"][(senses["contains"] | senses["sometimes"])[:, 1] == 0, 1] = REVIEWED
        self._first_term = len(index.senses)
        self.senses: Senses = np.zeros(self._first_term + senses.size, SENSE_DTYPE)
        self.senses[: self._first_term], self.senses[self._first_term :] = index.senses, senses.ravel()
        padding = len(self.senses) + 1 - len(index.sense_offsets)
        self.sense_offsets: Integers = np.pad(index.sense_offsets, (0, padding), "edge")

        tokens = Tokenizer().split_texts([review.term for review in reviews])
        hashes = tokens.words.hashes[tokens.ids]
        self._first_word_filter = np.zeros(int(_FILTER_MASK) + 1, np.bool_)
        self._first_word_filter[hashes[tokens.offsets[:-1]] & _FILTER_MASK] = True
        indices_by_length = defaultdict(list)
        for review_index, (start, stop) in enumerate(pairwise(tokens.offsets.tolist())):
            indices_by_length[stop - start].append(review_index)
        # By ascending word count: the sorted phrase keys, and the review of each.
        self._phrases = {}
        for length, indices in sorted(indices_by_length.items()):
            keys = _compute_phrase_keys(hashes, tokens.offsets[indices], length)
            self._phrases[length] = np.sort(keys), np.array(indices)[keys.argsort()]

    def apply_to_rows(self, tokens: Tokens, word_rows: Integers) -> tuple[Integers, Integers]:
        """Return word ids and word rows that match the reviewed terms in `tokens` to `senses`."""
        review_by_token = self._match_reviews(tokens)
        positions = np.flatnonzero(review_by_token >= 0)
        if not len(positions):
            return tokens.ids, word_rows
        fields = (tokens.offsets.searchsorted(positions, "right") - 1) % FIELD_COUNT
        terms = self._first_term + 2 * review_by_token[positions] + (fields != INGREDIENTS)
        rows = word_rows[tokens.ids[positions]]
        is_unknown = (rows[:, MATCH_KIND] != EXACT) | (rows[:, NON_COMPOUNDING_KIND] != EXACT)
        rows[is_unknown, MATCH_KIND] = rows[is_unknown, NON_COMPOUNDING_KIND] = EXACT
        rows[is_unknown, FIRST_TERM:] = -1
        roles = self.senses["roles"][rows[:, FIRST_TERM]]
        # A grammar word keeps its role. The last column must remain the terminator.
        is_extended = (is_unknown | (roles == 0) | (roles & FOOD != 0)) & (rows[:, -2] < 0)
        free_columns = FIRST_TERM + (rows[:, FIRST_TERM:] >= 0).sum(1)
        rows[is_extended, free_columns[is_extended]] = terms[is_extended]
        # The same word may be inside and outside a reviewed phrase, so each token gets its own row.
        token_rows = word_rows.take(tokens.ids, 0)
        token_rows[positions] = rows
        return np.arange(len(token_rows), dtype=np.int32), token_rows

    def _match_reviews(self, tokens: Tokens) -> Integers:
        """Return for each token the index of the longest review that covers it, or -1."""
        hashes = tokens.words.hashes.take(tokens.ids)
        candidates = np.flatnonzero(self._first_word_filter.take((hashes & _FILTER_MASK).view(np.int64)))
        review_by_token = np.full(len(hashes), -1, np.int32)
        for length, (keys, review_indices) in self._phrases.items():
            starts = candidates[candidates + length <= len(hashes)]
            found_keys = _compute_phrase_keys(hashes, starts, length)
            slots = keys.searchsorted(found_keys) % len(keys)
            positions = starts[:, None] + np.arange(length)
            is_match = (keys[slots] == found_keys) & (tokens.gaps[positions[:, 1:]] <= SPACE).all(1)
            review_by_token[positions[is_match]] = review_indices[slots[is_match], None]
        return review_by_token


def _compute_phrase_keys(
    hashes: NDArray[np.uint64], starts: NDArray[np.int64], length: int
) -> NDArray[np.uint64]:
    keys = hashes[starts]
    for offset in range(1, length):
        keys = keys * _KEY_MULTIPLIER + hashes[starts + offset]
    return keys

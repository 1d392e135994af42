"""Attributes each score to tokens, and selects the terms that contribute most to the predicted value.

Results are written to `spans`, of shape (dishes, columns, MAX_TERMS, 2): each term's start and stop token.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy import uint64 as u64
from numpy.typing import NDArray

from dishstream.text.claims import DIET_COUNT, VEGETARIAN
from dishstream.text.features.hashing import Features
from dishstream.text.features.shared import get_shared_index
from dishstream.text.inference.network import (
    EMBEDDING_SIZE,
    Activations,
    Network,
    get_embedding_index,
    prefetch_embeddings,
)
from dishstream.text.inference.scoring import Blend, ScoredBatch, Scores
from dishstream.text.lexicon.evidence import (
    CONTINUES_TERM,
    IS_FOOD,
    WORD_CONTAINS,
    WORD_RULES_OUT,
    WORD_STATE,
    WORD_SUGGESTS,
)
from dishstream.text.lexicon.rules import VIOLATING_TAGS
from dishstream.text.tokenization.tokens import DESCRIPTION, FIELD_COUNT
from dishstream.text.weights import (
    ALLERGEN_BANK,
    DIET_BANK,
    MAX_CLASSES,
    OPEN_BANK,
    Floats,
    get_row_offset,
    is_allergen_feature,
    prefetch_head_weights,
)
from dishstream.utils.intrinsics import prefetch
from dishstream.utils.jit import kernel

MAX_TERMS = 3
# The contribution of each kind of lexicon evidence, in log-odds like those of the learned weights.
_CONTAINS_LOG_ODDS, _SUGGESTS_LOG_ODDS, _RULES_OUT_LOG_ODDS, _OTHER_FOOD_LOG_ODDS = -4.0, -1.5, 3.0, 0.5
_DESCRIPTION_WEIGHT = 0.5
_MIN_FRACTION_OF_LARGEST = 0.25
_MAX_INDEX = 0xFFFFFFFF


class _BatchArrays(NamedTuple):
    """The arrays of a `ScoredBatch` that attribution reads."""

    token_ids: NDArray[np.int32]
    field_offsets: NDArray[np.int64]
    token_evidence: NDArray[np.uint32]
    features: Features
    is_blocked: NDArray[np.bool_]
    priors: Floats
    salts: NDArray[np.uint32]
    is_source_seen: NDArray[np.bool_]
    shared_scales: Floats


class _ModelArrays(NamedTuple):
    shared_weights: Floats
    linear_weights: Floats
    embeddings: Floats
    hidden_by_unit: Floats
    """The hidden layer without its bias, of shape (HIDDEN_SIZE, EMBEDDING_SIZE)."""
    output: Floats
    blend: Blend


class _ScratchBuffers(NamedTuple):
    contributions: Floats
    """One element per token of a dish."""
    pooled_gradient: Floats


class OpenColumn(NamedTuple):
    """The predictions for one open label."""

    column: int
    label_index: int
    class_indices: NDArray[np.int16]


class Explainer:
    """Explains the predictions of one model."""

    def __init__(
        self, shared_weights: Floats, linear_weights: Floats, network: Network, blend: Blend
    ) -> None:
        self._model = _ModelArrays(
            shared_weights=shared_weights,
            linear_weights=linear_weights,
            embeddings=network.embeddings,
            hidden_by_unit=network.hidden[:EMBEDDING_SIZE].T.copy(),
            output=network.output,
            blend=blend,
        )

    def fill_spans(
        self,
        scored: ScoredBatch,
        heads: NDArray[np.int64],
        open_columns: Sequence[OpenColumn],
        spans: NDArray[np.int32],
    ) -> None:
        """Fill the first columns of `spans`, one for each of `heads`, and each of `open_columns`."""
        tokens, rules = scored.batch.tokens, scored.batch.rules
        batch = _BatchArrays(
            token_ids=tokens.ids,
            field_offsets=tokens.offsets,
            token_evidence=scored.batch.evidence.words,
            features=scored.batch.features,
            is_blocked=rules.blocked,
            priors=rules.logit,
            salts=scored.sources.salts,
            is_source_seen=scored.sources.is_seen,
            shared_scales=scored.shared.scales,
        )
        scratch = _ScratchBuffers(
            contributions=np.empty(tokens.max_dish_length, np.float32),
            pooled_gradient=np.empty(EMBEDDING_SIZE, np.float32),
        )
        _explain_heads(batch, self._model, scored.activations, scored.scores, heads, scratch, spans)
        for open_column in open_columns:
            _explain_classes(batch, self._model.linear_weights, open_column, scratch.contributions, spans)


@kernel
def _explain_heads(
    batch: _BatchArrays,
    model: _ModelArrays,
    activations: Activations,
    scores: Scores,
    heads: NDArray[np.int64],
    scratch: _ScratchBuffers,
    spans: NDArray[np.int32],
) -> None:
    """A prediction that is implied by another head is explained by that head's terms."""
    evidence, features, weights = batch.token_evidence, batch.features, model.linear_weights
    contributions, gradient = scratch.contributions, scratch.pooled_gradient
    embedding_size = model.embeddings.shape[1]
    dish_count, has_allergens = len(scores.learned_scale), len(scores.log_odds) > DIET_COUNT
    for dish in range(dish_count):
        if dish + 1 < dish_count:
            # A dish that is not vegetarian has no diet that the weights explain.
            has_diets = not batch.is_blocked[dish + 1, VEGETARIAN]
            codes = features.codes[features.offsets[dish + 1] : features.offsets[dish + 2]]
            prefetch_head_weights(weights, codes, batch.salts[dish + 1], has_diets, has_allergens)
            if has_diets:
                prefetch_embeddings(model.embeddings, codes, batch.salts[dish + 1])
                for code in codes:
                    prefetch(model.shared_weights, get_shared_index(code) * DIET_COUNT)
        start, stop = batch.field_offsets[dish * FIELD_COUNT], batch.field_offsets[(dish + 1) * FIELD_COUNT]
        description_start, dish_tags = batch.field_offsets[dish * FIELD_COUNT + DESCRIPTION], 0
        for token in range(start, stop if has_allergens else start):
            dish_tags |= evidence[WORD_CONTAINS, u64(token)] | evidence[WORD_SUGGESTS, u64(token)]
            dish_tags |= evidence[WORD_RULES_OUT, u64(token)]
        for column in range(len(heads)):
            head = scores.deciding_heads[heads[column], dish]
            tag_mask, is_positive = VIOLATING_TAGS[head], scores.log_odds[head, dish] > 0
            if head < column and heads[head] == head == scores.deciding_heads[head, dish]:
                for term in range(MAX_TERMS):
                    for bound in range(2):
                        spans[dish, column, term, bound] = spans[dish, head, term, bound]
                continue
            if batch.is_blocked[dish, head]:
                for token in range(start, description_start):
                    contributions[u64(token - start)] = evidence[WORD_CONTAINS, u64(token)] & tag_mask != 0
                _select_terms(
                    contributions, start, description_start, batch.token_ids, evidence, spans[dish, column]
                )
                continue
            if (
                head >= DIET_COUNT
                and is_positive
                and batch.priors[dish, head] > 0
                and not dish_tags & tag_mask
            ):
                # The prediction follows from the absence of evidence, so no term explains it.
                continue

            sign = np.float32(1 if is_positive else -1)
            other_food = np.float32(_OTHER_FOOD_LOG_ODDS * (head < DIET_COUNT))
            for token in range(start, stop):
                index = u64(token)
                value = other_food if evidence[WORD_STATE, index] & IS_FOOD else np.float32(0)
                value = (
                    np.float32(_RULES_OUT_LOG_ODDS) if evidence[WORD_RULES_OUT, index] & tag_mask else value
                )
                value = np.float32(_SUGGESTS_LOG_ODDS) if evidence[WORD_SUGGESTS, index] & tag_mask else value
                value = np.float32(_CONTAINS_LOG_ODDS) if evidence[WORD_CONTAINS, index] & tag_mask else value
                field_weight = np.float32(_DESCRIPTION_WEIGHT if token >= description_start else 1)
                contributions[u64(token - start)] = sign * value * field_weight
            signed_scale, salt = sign * np.float32(batch.is_source_seen[dish]), batch.salts[dish]
            scale = signed_scale * np.float32(model.blend.linear if head < DIET_COUNT else 1)
            for feature in range(features.offsets[dish], features.offsets[dish + 1]):
                token, code = features.token_indices[u64(feature)], features.codes[u64(feature)]
                if token >= 0 and head < DIET_COUNT:
                    weight = weights[get_row_offset(code ^ salt, DIET_BANK) + u64(head)]
                    contributions[u64(token - start)] += scale * weight
                    shared_index = get_shared_index(code)
                    if shared_index >= 0:
                        weight = model.shared_weights[u64(shared_index), head]
                        contributions[u64(token - start)] += sign * batch.shared_scales[head, dish] * weight
                elif token >= 0 and is_allergen_feature(code):
                    weight = weights[get_row_offset(code ^ salt, ALLERGEN_BANK) + u64(head - DIET_COUNT)]
                    contributions[u64(token - start)] += scale * weight
            if head < DIET_COUNT:
                # Gradient times input. Each pooled dimension is attributed to the word that had its maximum.
                gradient[:], scale = 0, signed_scale * np.float32(model.blend.mlp)
                for unit in range(len(model.hidden_by_unit)):
                    gain = scale * model.output[head, unit] * np.float32(activations.hidden[dish, unit] > 0)
                    for dimension in range(embedding_size):
                        gradient[dimension] += gain * model.hidden_by_unit[unit, dimension]
                for dimension in range(embedding_size):
                    feature = activations.argmax_features[dish, dimension]
                    if feature >= 0 and features.token_indices[feature] >= 0:
                        row = get_embedding_index(features.codes[feature], salt)
                        pooled = model.embeddings[row, dimension]
                        contributions[features.token_indices[feature] - start] += gradient[dimension] * pooled
            _select_terms(contributions, start, stop, batch.token_ids, evidence, spans[dish, column])


@kernel
def _explain_classes(
    batch: _BatchArrays,
    weights: Floats,
    open_column: OpenColumn,
    contributions: Floats,
    spans: NDArray[np.int32],
) -> None:
    features = batch.features
    for dish in range(len(open_column.class_indices)):
        start, stop = batch.field_offsets[dish * FIELD_COUNT], batch.field_offsets[(dish + 1) * FIELD_COUNT]
        class_offset = u64(open_column.label_index * MAX_CLASSES + int(open_column.class_indices[dish]))
        contributions[: stop - start] = 0
        for feature in range(features.offsets[dish], features.offsets[dish + 1]):
            if features.token_indices[feature] >= 0:
                weight = weights[get_row_offset(features.codes[feature], OPEN_BANK) + class_offset]
                contributions[features.token_indices[feature] - start] += weight
        term_spans = spans[dish, open_column.column]
        _select_terms(contributions, start, stop, batch.token_ids, batch.token_evidence, term_spans)


@kernel
def _select_terms(
    contributions: Floats,
    start: int,
    stop: int,
    token_ids: NDArray[np.int32],
    evidence: NDArray[np.uint32],
    term_spans: NDArray[np.int32],
) -> None:
    """Select the distinct words with the largest `contributions`, each extended to its whole lexicon term.

    `contributions` covers the tokens in `range(start, stop)`, and is overwritten.
    """
    threshold = np.float32(0)
    for term in range(MAX_TERMS):
        # Positive floats are ordered like their bits, so one integer maximum finds the first largest.
        best_key = 0
        for index in range(stop - start):
            bits = np.int64(np.float32(contributions[u64(index)]).view(np.int32))
            best_key = max(best_key, int(bits << 32 | _MAX_INDEX - index))
        best_index = _MAX_INDEX - (best_key & _MAX_INDEX)
        if best_key >> 32 == 0 or contributions[best_index] <= threshold:
            return
        best_token, largest = start + best_index, contributions[best_index]
        threshold = max(threshold, np.float32(_MIN_FRACTION_OF_LARGEST) * largest)
        term_start, term_stop = best_token, best_token + 1
        while term_start > start and evidence[WORD_STATE, term_start] & CONTINUES_TERM:
            term_start -= 1
        while term_stop < stop and evidence[WORD_STATE, term_stop] & CONTINUES_TERM:
            term_stop += 1
        term_spans[term, 0], term_spans[term, 1] = term_start, term_stop
        for token in range(term_start, term_stop):
            word = token_ids[token]
            for index in range(stop - start):
                if token_ids[u64(start + index)] == word:
                    contributions[u64(index)] = 0

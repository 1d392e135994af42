"""Samples each source's claims at random for review, so that its precision can be measured."""

import time
from collections import Counter
from collections.abc import Sequence

import numpy as np

from dishstream import limits
from dishstream.events.topics import Headers
from dishstream.registry.audits import AuditSample
from dishstream.serving.review import MAX_PENDING_CANDIDATES, ReviewCandidate, ReviewSampler
from dishstream.text.claims import INDEX_BY_LABEL
from dishstream.text.inference.predictions import PredictionBatch
from dishstream.text.inference.withheld import REFUTED_SOURCE

# An audit's priority is random, so that it is mixed with the uncertain dishes and the sample stays unbiased.
_PRIORITY_RANGE = 0.5, 1.0


class AuditSampler:
    """Samples `fraction` of the dishes with a claim. At the rate limit, less audited sources go first."""

    def __init__(self, fraction: float, rate_per_minute: float) -> None:
        self._fraction = fraction if rate_per_minute else 0
        self._rate_limiter = ReviewSampler(rate_per_minute)
        self._rng = np.random.default_rng()
        # By source: the fraction of an audit that is due, and the audits that have been queued.
        self._credits: dict[str, float] = {}
        self._audit_counts = Counter[str]()
        self._samples: dict[str, AuditSample] = {}

    def add_predictions(
        self, predictions: PredictionBatch, documents: Sequence[bytes], headers: Sequence[Headers]
    ) -> None:
        labels = [label for label, _ in predictions.columns if label in INDEX_BY_LABEL]
        reasons = predictions.withheld_reasons[:, : len(labels)]
        # Claims that a refutation withholds are audited too, so that their source can recover.
        is_claim = (predictions.best[:, : len(labels)] == 1) & ((reasons == 0) | (reasons == REFUTED_SOURCE))
        is_eligible = is_claim.any(1) & ~predictions.is_corrected.any(1) & ~predictions.has_conflict
        dishes, candidates = predictions.dishes, []
        is_eligible[[row for row, given in dishes.labels.items() if "type" in given]] = False
        source_names, source_indices = dishes.sources
        if len(self._credits) > limits.MAX_SOURCES:
            self._credits, self._audit_counts = {}, Counter()
        for index, count in enumerate(np.bincount(source_indices[is_eligible]).tolist()):
            source = source_names[index]
            due_count, self._credits[source] = divmod(
                self._credits.get(source, 0) + count * self._fraction, 1
            )
            first_rank = self._audit_counts[source] + 1
            ranks = range(first_rank, first_rank + min(int(due_count), MAX_PENDING_CANDIDATES))
            priorities = [1 / rank for rank in ranks if 1 / rank > self._rate_limiter.priority_threshold]
            if not priorities:
                continue
            eligible_rows = np.flatnonzero(is_eligible & (source_indices == index))
            rows = self._rng.choice(eligible_rows, len(priorities), replace=False).tolist()
            self._audit_counts[source] += len(rows)
            for row, priority in zip(rows, priorities, strict=True):
                dish = dishes[row]
                candidates.append(ReviewCandidate(priority, "audit", dish, documents[row], headers[row]))
                self._samples[dish.id] = AuditSample(
                    source=source,
                    item_name=dish.item_name,
                    sampled_at=int(1000 * time.time()),
                    probabilities={
                        labels[column]: predictions.p[row, column] for column in np.flatnonzero(is_claim[row])
                    },
                )
        if candidates:
            self._rate_limiter.add_candidates(candidates)
            self._samples = {
                key: sample for key, sample in self._samples.items() if key in self._rate_limiter
            }

    def pop_audits(self) -> tuple[list[ReviewCandidate], dict[str, AuditSample]]:
        """Return the reviews that the rate limit allows now, and their samples by dish id."""
        candidates = self._rate_limiter.pop_candidates()
        samples = {candidate.record.id: self._samples.pop(candidate.record.id) for candidate in candidates}
        return [
            candidate._replace(priority=self._rng.uniform(*_PRIORITY_RANGE)) for candidate in candidates
        ], samples

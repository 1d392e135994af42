"""Bernoulli CUSUM tests, which locate the span in which a source's rate of contradictions is high."""

import math
from dataclasses import dataclass, field

from dishstream.events.examples import QuarantineSample, ScreeningTest
from dishstream.text.claims import VALUES_BY_LABEL

# A streak ends when its score is this far below its peak.
RECOVERY_SCORE = 12.0
_MAX_SAMPLES = 8
# A streak that denies claims needs less evidence, because the claims that it costs confirm it.
_MIN_DENIAL_RATE, _MIN_DENIAL_SCORE = 0.2, 12


class RateTest:
    """Scores are log-likelihood ratios of `faulty_rate` to `normal_rate`. A suspect reaches `threshold`."""

    def __init__(self, normal_rate: float, faulty_rate: float, threshold: float) -> None:
        self.faulty_rate, self.threshold = faulty_rate, threshold
        self.contradiction_score = math.log(faulty_rate / normal_rate)
        self.agreement_score = math.log((1 - faulty_rate) / (1 - normal_rate))


# The score rises while over 11%, 21%, 7.5% and 73% of the observations, respectively, are contradictions.
RATE_TESTS: dict[ScreeningTest, RateTest] = {
    "named_meat": RateTest(0.03, 0.25, threshold=60),
    "contradiction": RateTest(0.08, 0.4, threshold=20),
    "disagreement": RateTest(0.03, 0.15, threshold=20),
    "photo": RateTest(0.5, 0.9, threshold=15),
}


@dataclass(slots=True)
class Streak:
    """The observations of one test since its score was last zero."""

    test: ScreeningTest
    label: str
    # None for the pool of all new sources.
    source: str | None
    start: int
    # The offset after the observation with the highest score.
    end: int
    score: float = 0
    peak: float = 0
    # The peak when a snapshot last passed the gate.
    passed_peak: float = 0
    observation_count: int = 0
    contradiction_count: int = 0
    # Both counts at `end`.
    peak_counts: tuple[int, int] = (0, 0)
    samples: list[QuarantineSample] = field(default_factory=list)
    # The sources that the pool has observed, and the quarantine that holds earlier ones.
    members: set[str] = field(default_factory=set)
    quarantine_id: int | None = None
    # The contradictions that deny an expected claim, such as non-veg for a dish predicted veg.
    denial_count: int = 0
    # The source's earlier labels could have refuted the claims that this streak denies.
    follows_valid_claims: bool = False

    @property
    def is_closed(self) -> bool:
        return self.score <= max(0, self.peak - RECOVERY_SCORE)

    @property
    def is_suspect(self) -> bool:
        is_denial_suspect = self.test == "disagreement" and self.is_denying
        return is_denial_suspect or self.peak >= RATE_TESTS[self.test].threshold

    @property
    def is_active(self) -> bool:
        """Whether the evidence has grown since a snapshot last passed, so that it can explain a refusal."""
        return self.peak >= self.passed_peak + 1

    @property
    def is_denying(self) -> bool:
        denial_rate = self.contradiction_rate * self.denial_count / self.contradiction_count
        return (
            self.follows_valid_claims and denial_rate >= _MIN_DENIAL_RATE and self.peak >= _MIN_DENIAL_SCORE
        )

    @property
    def contradiction_rate(self) -> float:
        return self.peak_counts[1] / self.peak_counts[0]

    def add_observation(self, offset: int, contradiction: QuarantineSample | None) -> None:
        self.observation_count += 1
        if contradiction is None:
            self.score += RATE_TESTS[self.test].agreement_score
            return
        self.contradiction_count += 1
        self.denial_count += contradiction.expected in VALUES_BY_LABEL.get(self.label, ())[1:]
        self.score += RATE_TESTS[self.test].contradiction_score
        # The first samples may be noise that precedes the fault, so later ones replace them.
        if self.contradiction_count <= 4 * _MAX_SAMPLES:
            self.samples = [*self.samples[1 - _MAX_SAMPLES :], contradiction]
        if self.score > self.peak:
            self.peak, self.end = self.score, offset + 1
            self.peak_counts = self.observation_count, self.contradiction_count

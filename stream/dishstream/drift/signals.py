"""The signals, scores and alarms that all drift detectors report."""

import time
from enum import StrEnum

from pydantic import BaseModel, Field


class Signal(StrEnum):
    ERROR = "error"
    UNKNOWN_WORDS = "unknown_words"
    CONFIDENCE = "confidence"
    CLASSES = "classes"
    EMBEDDINGS = "embeddings"


# Drift score per signal: about 0 on a stationary stream, and at least 1 when an alarm fires.
DriftScores = dict[Signal, float]


class Alarm(BaseModel):
    time: float = Field(default_factory=time.time, description="Unix time in seconds.")
    signal: Signal
    summary: str = Field(description="Description of the change. May quote user-supplied text.")
    source: str = Field(default="", description="The source that caused the change, if identified.")
    label: str = ""
    words: list[str] = Field(default=[], description="The new words or ingredients, most frequent first.")

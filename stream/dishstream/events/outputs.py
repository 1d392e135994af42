"""Output events, read by consumers, reviewers and operators."""

from functools import partial
from operator import is_, not_
from typing import Literal

from pydantic import BaseModel, Field

from dishstream.events.inputs import Dish, Photo
from dishstream.events.labels import LabelValue

_PHOTO_FIELD = Field(
    default=None,
    exclude_if=partial(is_, None),
    description="As in a photo result. Present if `predict` or /v1/predict read the dish's photo.",
)


class Withheld(BaseModel):
    """Why a value is null."""

    reason: str = Field(
        description="A code, such as `unknown_term`, `may_contain` or `low_confidence`. More may be added."
    )
    terms: list[str] = Field(default=[], description="The terms of the record to which the reason applies.")


class Answer(BaseModel):
    value: LabelValue | None = Field(description="The value to act on: `best`, or null if it is withheld.")
    best: LabelValue
    p: float = Field(ge=0, le=1, description="The calibrated probability of `best`.")
    because: list[str] = Field(description="The terms that determined the value.")
    corrected: bool = Field(default=False, description="Present if a reviewer supplied this value.")
    withheld: Withheld | None = Field(
        default=None, exclude_if=not_, description="Present if `value` is null."
    )


class OptionPrediction(BaseModel):
    """The predicted labels of a dish with one of its options."""

    name: str
    labels: dict[str, Answer]


class SeenIngredient(BaseModel):
    name: str
    p: float = Field(ge=0, le=1)
    basis: Literal["photo", "text", "both"] = Field(
        default="photo", description="The source of the evidence."
    )


class Prediction(BaseModel):
    """The predicted labels of one dish."""

    id: str
    # These two have defaults because predictions stored by release 0.2.0 lack them.
    source: str = ""
    record_digest: str = Field(default="", description="Identifies the content that these labels answer.")
    model_version: int
    novel: bool = Field(description="The dish is dissimilar to the training data.")
    labels: dict[str, Answer] = Field(description="The labels of the dish without any option.")
    options: list[OptionPrediction] = Field(
        default=[], exclude_if=not_, description="Present if the dish has options."
    )
    updated_at: str = Field(
        default="",
        exclude_if=not_,
        description="The record's time, if it has one, in UTC and of fixed width, so it sorts as text. "
        "Ignore a prediction if an earlier one for its id had a later time.",
    )
    food: bool | None = _PHOTO_FIELD
    ingredients: list[SeenIngredient] | None = _PHOTO_FIELD
    conflict: bool | None = _PHOTO_FIELD
    guesses: list[SeenIngredient] | None = _PHOTO_FIELD
    scores: dict[str, float] | None = _PHOTO_FIELD
    photo_error: str = Field(default="", exclude_if=not_, description="Why the dish's photo was not checked.")


class PhotoResult(BaseModel):
    """The ingredients detected in one photo and its dish's text. It never supports a "free of" claim."""

    id: str
    model_version: int
    food: bool
    ingredients: list[SeenIngredient]
    meat: bool = Field(
        default=False, description="The photo shows meat or seafood. False does not mean that it has none."
    )
    conflict: bool = Field(default=False, description="The dish is marked veg, but its photo shows meat.")
    guesses: list[SeenIngredient] = Field(
        default=[], description="The most probable of the other ingredients."
    )
    scores: dict[str, float] | None = Field(default=None, description="All ingredient scores, if requested.")


ReviewReason = Literal["unsure", "novel", "conflict", "changed", "audit"]


class Review(BaseModel):
    """A record that is queued for review."""

    id: str
    reason: ReviewReason
    record: Dish | Photo
    prediction: Prediction | PhotoResult
    priority: float = Field(description="Expected usefulness of a review, from 0 to 1. Conflicts have 1.")


class DeadLetter(BaseModel):
    """A record that could not be processed, with its bytes and its origin."""

    topic: str
    partition: int
    offset: int
    key: str | None
    key_base64: str | None = Field(
        default=None, exclude_if=not_, description="Present if `key` is inexact, as for a binary key."
    )
    reason: str
    detail: str
    retryable: bool
    value: str | None = Field(default=None, description="The record value, if it is valid UTF-8.")
    value_base64: str | None = Field(default=None, description="The record value, if it is not UTF-8.")
    truncated: bool = Field(default=False, description="The value was truncated to 1 MiB.")

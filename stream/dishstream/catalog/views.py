"""What the catalog's routes and commands return."""

from typing import Literal

from pydantic import BaseModel, Field

from dishstream.catalog.rows import Cause
from dishstream.events.inputs import Dish
from dishstream.events.labels import LabelValue
from dishstream.events.outputs import PhotoResult, Prediction


class CorrectedLabel(BaseModel):
    label: str
    value: LabelValue
    status: Literal["active", "outranked", "lapsed"] = Field(
        description="An outranked claim is not served while a warning or the photo contradicts it. "
        "A lapsed label does not hold for this record."
    )
    reviewer: str
    reason: str
    at: int = Field(description="Milliseconds since the Unix epoch.")


class CatalogEntry(BaseModel):
    """A dish's current record and answers."""

    id: str
    record: Dish
    record_digest: str
    delisted: bool
    received: int = Field(description="When the record was last published, in Unix milliseconds.")
    prediction: Prediction | None = Field(description="Null if the dish is delisted.")
    photo: PhotoResult | None
    corrections: list[CorrectedLabel]


class CatalogPage(BaseModel):
    """Listed dishes, in the order of their first arrival."""

    dishes: list[CatalogEntry]
    cursor: str | None = Field(description="Requests the next page. Null on the last one.")


class ValueChange(BaseModel):
    before: LabelValue | None
    after: LabelValue | None


class Revision(BaseModel):
    at: int = Field(description="Milliseconds since the Unix epoch.")
    cause: Cause
    version: int = Field(description="The model version that answered.")
    reviewer: str | None
    reason: str | None
    labels: dict[str, LabelValue | None] | None = Field(description="The labels of a correction.")
    record: Dish | None = Field(description="The new record, if it changed.")
    changes: dict[str, ValueChange] = Field(description="Each `value` that changed, by label.")


class DishHistory(BaseModel):
    id: str
    history: list[Revision] = Field(description="Oldest first.")

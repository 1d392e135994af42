"""Presents dishes to a model without their labels, and optionally under another source."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from dishstream.events.columns import DishColumns, SourceColumn
from dishstream.events.inputs import Dish

# No record has this source, because names are stripped of whitespace.
UNSEEN_SOURCE = " unseen "


class DishView(DishColumns):
    """If `source` is not None, it replaces the source of every dish. It may be reassigned."""

    def __init__(self, dishes: Sequence[Dish] = (), source: str | None = None) -> None:
        self.source = source
        self._base: DishColumns | None = None
        super().__init__(dishes)

    @classmethod
    def from_columns(cls, columns: DishColumns, source: str | None) -> Self:
        """Return a view that shares the storage and the text analysis of `columns`. Do not extend it."""
        view = cls(source=source)
        vars(view).update(vars(columns), labels={}, annotated_dishes={}, _base=columns)
        return view

    @property
    def text_owner(self) -> DishColumns:
        return self if self._base is None else self._base

    def extend(self, dishes: Sequence[Dish], parsed_from: Sequence[bytes | str] = ()) -> None:
        super().extend(dishes, parsed_from)
        self.labels, self.annotated_dishes = {}, {}

    @property
    def sources(self) -> SourceColumn:
        if self.source is None:
            return super().sources
        return SourceColumn([self.source], np.zeros(len(self), np.intp))

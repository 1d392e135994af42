"""Withholds the claims of sources whose audits have refuted the target precision."""

import threading
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache

import numpy as np
import orjson
from xxhash import xxh3_64_hexdigest

from dishstream.errors import ServiceUnavailableError
from dishstream.registry.audits import AuditStore, ClaimFloors
from dishstream.text.claims import INDEX_BY_LABEL, VALUES_BY_LABEL, encode_built_in_labels
from dishstream.text.inference.predictions import PredictionBatch
from dishstream.text.inference.withheld import LOW_CONFIDENCE, REFUTED_SOURCE

_POLL_INTERVAL_SECONDS = 1


class ClaimFloorFollower:
    """`current` is None until the registry has been read, and survives its loss."""

    def __init__(self, store: AuditStore) -> None:
        self.current: ClaimFloors | None = None
        self._store = store

    @property
    def revision(self) -> str:
        return (
            xxh3_64_hexdigest(orjson.dumps(self.current, option=orjson.OPT_SORT_KEYS)) if self.current else ""
        )

    def refresh(self) -> None:
        floors = self._store.read_floors()
        self.current = (self.current or {}) if floors is None else floors

    def refresh_until_stopped(self, stop: threading.Event) -> None:
        while not stop.is_set():
            with suppress(ServiceUnavailableError):
                self.refresh()
            stop.wait(_POLL_INTERVAL_SECONDS)


def apply_claim_floors(predictions: PredictionBatch, floors: ClaimFloors) -> PredictionBatch:
    """Withhold each uncorrected claim at or below its floor, and those that imply it or follow from it."""
    source_names, source_indices = predictions.dishes.sources
    if floors.keys().isdisjoint(source_names):
        return predictions
    columns = {label: column for column, (label, _) in enumerate(predictions.columns)}
    # An unconfident claim counts too, so that its related claims are withheld and it names this cause.
    is_allowed = predictions.is_confident | (predictions.withheld_reasons == LOW_CONFIDENCE)
    is_claim = (predictions.best == 1) & is_allowed & ~predictions.is_corrected
    is_refuted = np.zeros_like(is_claim)
    for source_index, source in enumerate(source_names):
        for label, floor in floors.get(source, {}).items():
            is_below = source_indices == source_index
            if label in columns:
                is_below &= is_claim[:, columns[label]] & (predictions.p[:, columns[label]] <= floor)
            # If `label` was not requested, its probability is unknown, so every related claim is withheld.
            related_columns = [columns[name] for name in _list_related_labels(label) if name in columns]
            is_refuted[np.ix_(np.flatnonzero(is_below), related_columns)] = True
    is_refuted &= is_claim

    def predict_options() -> Iterator[tuple[list[int], PredictionBatch]]:
        for rows, options in predictions.predict_options():
            yield rows, apply_claim_floors(options, floors)

    return replace(
        predictions,
        is_confident=predictions.is_confident & ~is_refuted,
        withheld_reasons=np.where(is_refuted, np.uint8(REFUTED_SOURCE), predictions.withheld_reasons),
        is_answered=predictions.is_answered
        & ~(is_refuted[:, columns["type"]] if "type" in columns else np.False_),
        predict_options=predict_options,
    )


@cache
def _list_related_labels(label: str) -> list[str]:
    labels_by_row = {row: {label: value} for row, value in enumerate(VALUES_BY_LABEL[label])}
    is_related = encode_built_in_labels(labels_by_row, 2).implied.any(1)
    return [name for name, index in INDEX_BY_LABEL.items() if is_related[index]]

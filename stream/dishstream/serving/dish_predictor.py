"""Predicts dish labels with the serving version. Reviewers' corrections override the model."""

import threading
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

import numpy as np

from dishstream.errors import ServiceUnavailableError
from dishstream.events.columns import DishColumns, Dishes, to_columns
from dishstream.events.inputs import Dish
from dishstream.events.labels import BUILT_IN_LABELS
from dishstream.events.normalisation.times import INVALID_TIME_ENTRY
from dishstream.log.base import Log
from dishstream.registry.audits import AuditStore
from dishstream.registry.follower import ModelFollower, ServedModel
from dishstream.registry.terms import TermStore
from dishstream.registry.versions import NOT_SERVING_MESSAGE, TEXT_PART, VersionRegistry
from dishstream.serving.claim_floors import ClaimFloorFollower, apply_claim_floors
from dishstream.serving.correction_rules import MEAT_FREE_LABELS, withhold_claims
from dishstream.serving.corrections import CorrectionIndex
from dishstream.serving.terms import TermTracker
from dishstream.settings import Settings
from dishstream.snapshot import unpack_state
from dishstream.text.inference.model import TextModel
from dishstream.text.inference.predictions import PredictionBatch
from dishstream.utils.retry import ShutdownRequestedError, retry_until_available
from dishstream.utils.timestamps import to_microseconds


def warm_up_kernels(settings: Settings) -> None:
    """Load or compile the Numba kernels, so that the first prediction does not pay that cost."""
    TextModel.load(None, settings).predict([Dish("Dal", ingredients=["lentils"])]).to_json(0)


def find_unordered_rows(dishes: DishColumns) -> list[int]:
    """Return the rows whose `updated_at` was not parsed. Each may be older than its id's previous record."""
    if INVALID_TIME_ENTRY.partition(":")[2].encode() not in dishes.texts:
        return []
    return [row for row in range(len(dishes)) if INVALID_TIME_ENTRY in dishes[row].unread]


class DishPredictor:
    """Without `is_publishing`, a prediction replaces no other, so the order of records is irrelevant."""

    def __init__(
        self, settings: Settings, versions: VersionRegistry, log: Log, is_publishing: bool = True
    ) -> None:
        self._is_publishing = is_publishing
        self.legends = versions.legends
        self.terms = TermTracker(settings, TermStore(versions.store))
        self.corrections = CorrectionIndex(log, lambda: self.legends.current, self.terms.get_evidence)
        self._floors = ClaimFloorFollower(AuditStore(versions.store))
        self._follower = ModelFollower(versions, TEXT_PART, partial(TextModel.load, settings=settings))
        self._settings, self._versions = settings, versions
        self._corrections_loaded = False

    @property
    def ready(self) -> bool:
        return (
            self._corrections_loaded
            and self.legends.is_loaded
            and self._follower.current is not None
            and self.terms.lexicon is not None
            and self._floors.current is not None
        )

    @property
    def served(self) -> ServedModel[TextModel]:
        """The serving model and its manifest. Raises `ServiceUnavailableError` unless `ready`."""
        if self._follower.current is None or not self.ready:
            raise ServiceUnavailableError(NOT_SERVING_MESSAGE)
        return self._follower.current

    def get_model_revision(self) -> str:
        """Return a text that changes whenever the serving weights, the reviewed terms or the floors do."""
        return f"{self.served.digest}/{self.terms.revision}{self._floors.revision}"

    def load_version(self, version: int) -> ServedModel[TextModel]:
        """Load any retained version, without serving it."""
        manifest = self._versions.get(version)
        part = manifest.parts.get(TEXT_PART)
        state = unpack_state(self._versions.get_blob(part)) if part else None
        return ServedModel(manifest, part.digest if part else None, TextModel.load(state, self._settings))

    def refresh(self, dish_ids: Sequence[str] | None = None) -> None:
        """Load the latest corrections and the serving version, in the calling thread.

        With `dish_ids`, only their corrections are loaded, so no other dish may be predicted.
        """
        self.legends.refresh()
        self._load_corrections(dish_ids)
        self._follower.refresh()
        self.terms.refresh()
        self._floors.refresh()

    def follow_updates(self, stop: threading.Event) -> None:
        """Keep the model and the corrections current until `stop` is set."""
        legend_thread = threading.Thread(
            target=self.legends.refresh_until_stopped, args=(stop,), name="legends", daemon=True
        )
        legend_thread.start()
        warm_up_kernels(self._settings)
        thread = threading.Thread(
            target=self._follower.refresh_until_stopped, args=(stop,), name="models", daemon=True
        )
        term_thread = threading.Thread(
            target=self.terms.follow_updates, args=(stop,), name="terms", daemon=True
        )
        floor_thread = threading.Thread(
            target=self._floors.refresh_until_stopped, args=(stop,), name="floors", daemon=True
        )
        floor_thread.start()
        thread.start()
        term_thread.start()
        with suppress(ShutdownRequestedError):
            retry_until_available(self._load_corrections, stop, "the corrections topic", delays=(1,))
            self.corrections.follow_topic(stop)
        thread.join()
        term_thread.join()
        floor_thread.join()
        legend_thread.join()

    def predict_batch(
        self, dishes: Dishes, only: str | Sequence[str] = (), served: ServedModel[TextModel] | None = None
    ) -> tuple[PredictionBatch, int]:
        """Return the predictions and the version that made them. `only` overrides `settings.only`."""
        served, columns = served or self.served, to_columns(dishes)
        corrected_labels = self.corrections.get_labels_by_row(columns)
        predictions = served.model.predict(
            columns,
            served.model.validate_labels(only) if only else self._settings.only,
            corrected_labels,
            self.terms.lexicon,
        )
        return apply_claim_floors(predictions, self._floors.current or {}), served.manifest.version

    def predict_json(
        self, dishes: Dishes, only: str | Sequence[str] = (), served: ServedModel[TextModel] | None = None
    ) -> list[bytes]:
        """Return one JSON prediction for each dish."""
        return self.render_predictions(*self.predict_batch(dishes, only, served))

    def render_predictions(self, predictions: PredictionBatch, version: int) -> list[bytes]:
        """Serialize `predictions`, without the claims that a photo or an invalid `updated_at` withholds."""
        documents = predictions.to_json(version)
        for row, dish in predictions.dishes.annotated_dishes.items():
            if dish.updated_at:
                utc_time = str(np.datetime64(to_microseconds(dish.updated_at), "us")).encode()
                documents[row] = b'%b,"updated_at":"%bZ"}' % (documents[row][:-1], utc_time)
            if dish.image and self.corrections.has_unsettled_photo_conflict(dish):
                documents[row] = withhold_claims(documents[row], "photo_conflict", MEAT_FREE_LABELS)
        for row in find_unordered_rows(predictions.dishes) if self._is_publishing else ():
            corrected_labels = self.corrections.get_labels_by_row(to_columns([predictions.dishes[row]]))
            labels = frozenset(BUILT_IN_LABELS).difference(corrected_labels.get(0, ()))
            documents[row] = withhold_claims(documents[row], "unverified_record", labels)
        return documents

    def _load_corrections(self, dish_ids: Sequence[str] | None = None) -> None:
        if dish_ids is None:
            self.corrections.catch_up()
        else:
            self.corrections.load_ids(dish_ids)
        self._corrections_loaded = True

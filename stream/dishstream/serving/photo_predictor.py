"""Predicts ingredients for photos with the serving version."""

import threading
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import batched
from typing import NamedTuple

import numpy as np

from dishstream.errors import RecordRejectedError
from dishstream.events.inputs import Photo
from dishstream.events.outputs import PhotoResult
from dishstream.photos.decode import Pixels, decode_photo
from dishstream.registry.follower import ModelFollower
from dishstream.registry.versions import Manifest, VersionRegistry, get_photo_part_name
from dishstream.serving.photo_results import PhotoDocument, add_dish_texts, build_photo_documents
from dishstream.serving.photo_texts import prepare_dish_texts
from dishstream.settings import Settings
from dishstream.snapshot import State
from dishstream.vision.backbones import get_backbone
from dishstream.vision.embedding import encode_embeddings
from dishstream.vision.encoders import Encoders
from dishstream.vision.head.fusion import IngredientScores
from dishstream.vision.model import PhotoModel, PhotoScores
from dishstream.vision.pipeline import Job, PhotoPipeline
from dishstream.vision.prior import ZeroShotPrior


class PhotoBatch(NamedTuple):
    """Photos with their results. `scores` come from the photos alone, and `ingredients` add `texts`."""

    photos: Sequence[Photo]
    texts: list[str]
    scores: PhotoScores
    ingredients: IngredientScores
    documents: list[PhotoDocument]


@dataclass(slots=True, eq=False, kw_only=True)
class _PhotoJob(Job):
    photo: Photo


class PhotoPredictor:
    """Thread-safe. The backbone is loaded on first use, which may raise `ServiceUnavailableError`.

    If `versions` is None, or before any version has been read, it predicts as the untrained version 0.
    """

    def __init__(self, settings: Settings, versions: VersionRegistry | None = None) -> None:
        self._settings, self._backbone = settings, get_backbone(settings.backbone)
        self._follower = versions and ModelFollower(
            versions, get_photo_part_name(settings.backbone), self._load_model
        )
        self._untrained_model = PhotoModel(self._backbone, None)
        self._encoders: Encoders | None = None
        self._load_lock = threading.Lock()
        self._pipelines: dict[bool, PhotoPipeline[_PhotoJob]] = {}
        self._get_device_model = lru_cache(maxsize=1)(self._copy_model_to_device)

    @property
    def manifest(self) -> Manifest | None:
        served = self._follower and self._follower.current
        return served.manifest if served else None

    def refresh(self) -> None:
        if self._follower:
            self._follower.refresh()

    def follow_updates(self, stop: threading.Event) -> None:
        if self._follower:
            self._follower.refresh_until_stopped(stop)

    def load_encoders(self) -> Encoders:
        with self._load_lock:
            self._encoders = self._encoders or Encoders(self._settings)
            return self._encoders

    def predict(
        self, photos: Sequence[Photo], data: Sequence[bytes], all_scores: bool = False
    ) -> list[PhotoResult | RecordRejectedError]:
        """Predict in the calling thread. `data` holds each photo's bytes. Streaming is faster for many."""
        engine = self.load_encoders().engine
        results: dict[int, PhotoResult | RecordRejectedError] = {}
        for indices in batched(range(len(photos)), engine.batch_size):
            pixels = {}
            for index in indices:
                try:
                    pixels[index] = decode_photo(data[index], engine.fast_resize)
                except RecordRejectedError as error:
                    results[index] = error.strip_traceback()
            if pixels:
                batch = self.infer_batch(
                    [photos[i] for i in pixels], np.stack([*pixels.values()]), all_scores
                )
                results.update(zip(pixels, map(PhotoResult.model_validate, batch.documents), strict=True))
        return [results[index] for index in range(len(photos))]

    def predict_stream(
        self, photos: Iterable[Photo], all_scores: bool = False
    ) -> Iterator[PhotoResult | RecordRejectedError]:
        """Yield results in input order, using every core. Each `image` is a URL or any local path.

        Only one stream may be open at a time.
        """
        engine = self.load_encoders().engine
        if all_scores not in self._pipelines:
            self._pipelines[all_scores] = PhotoPipeline(
                self._settings, lambda: engine, partial(self._compute_jobs, all_scores), allow_any_path=True
            )
        jobs = (_PhotoJob(photo.image, photo=photo) for photo in photos)
        max_in_flight = 4 * engine.decoder_count * engine.batch_size + 32
        return (job.result for job in self._pipelines[all_scores].run_in_order(jobs, max_in_flight))

    def infer_batch(self, photos: Sequence[Photo], pixels: Pixels, all_scores: bool = False) -> PhotoBatch:
        """Predict `photos` from their decoded `pixels`."""
        version, model = self._get_serving_model()
        device_model, prior = self._get_device_model(model)
        scores = self.load_encoders().engine.run_with_head(
            pixels, lambda outputs: device_model.score(encode_embeddings(outputs, self._backbone), prior)
        )
        scores = model.refine_scores(scores, pixels)
        dishes = [photo.dish for photo in photos if photo.dish]
        dish_texts = iter(prepare_dish_texts(dishes, self._settings) if dishes else ())
        texts = [next(dish_texts) if photo.dish else "" for photo in photos]
        ingredients = add_dish_texts(scores, texts, model.fusion)
        documents = build_photo_documents(photos, version, scores, ingredients, all_scores)
        return PhotoBatch(photos, texts, scores, ingredients, documents)

    def embed_name(self, name: str) -> bytes:
        """Return an ingredient's text embedding. Runs the text tower only if the version lacks the name."""
        return self._get_serving_model()[1].name_embeddings.get(name) or self.load_encoders().embed_name(name)

    def _compute_jobs(self, all_scores: bool, jobs: Sequence[_PhotoJob], pixels: Pixels) -> None:
        batch = self.infer_batch([job.photo for job in jobs], pixels, all_scores)
        for job, document in zip(jobs, batch.documents, strict=True):
            job.result = PhotoResult.model_validate(document)

    def _copy_model_to_device(self, model: PhotoModel) -> tuple[PhotoModel, ZeroShotPrior]:
        encoders = self.load_encoders()
        return encoders.engine.copy_to_device(model), encoders.engine.copy_to_device(encoders.prior)

    def _get_serving_model(self) -> tuple[int, PhotoModel]:
        served = self._follower and self._follower.current
        return (served.manifest.version, served.model) if served else (0, self._untrained_model)

    def _load_model(self, state: State | None) -> PhotoModel:
        if state is None:
            return self._untrained_model
        if "network" in state.meta:
            from dishstream.vision.finetuned import FineTunedModel

            return FineTunedModel(self._settings, state)
        return PhotoModel(self._backbone, state)

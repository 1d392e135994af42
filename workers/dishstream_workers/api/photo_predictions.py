"""Photo predictions for /v1/predict. The backbone is large, so it is loaded for the first photo."""

from contextlib import suppress
from typing import TYPE_CHECKING

from dishstream.errors import DishstreamError, RecordRejectedError, ServiceUnavailableError
from dishstream.events.inputs import Photo
from dishstream.events.outputs import PhotoResult
from dishstream.photos.decode import read_header
from dishstream.photos.store import PhotoStore
from dishstream.registry.versions import VersionRegistry
from dishstream.settings import Settings

if TYPE_CHECKING:
    from dishstream.serving.photo_predictor import PhotoPredictor


class PhotoPredictionService:
    """Not thread-safe."""

    def __init__(self, settings: Settings, versions: VersionRegistry, store: PhotoStore) -> None:
        self._settings = settings
        self._versions = versions
        self._store = store
        self._predictor: PhotoPredictor | None = None

    def predict(self, photo: Photo, upload: bytes | None, all_scores: bool) -> PhotoResult:
        """`upload` is the photo's bytes, or None to read `photo.image`."""
        data = self._store.read(photo.image) if upload is None else upload
        read_header(data)  # rejects invalid data before it can trigger a download of the weights
        [result] = self._get_predictor().predict([photo], [data], all_scores)
        if isinstance(result, RecordRejectedError):
            raise result
        return result

    def _get_predictor(self) -> PhotoPredictor:
        if self._predictor is None:
            from dishstream.serving.photo_predictor import PhotoPredictor

            self._predictor = PhotoPredictor(self._settings, self._versions)
        # While the registry is unavailable or corrupt, the version in memory keeps serving.
        with suppress(DishstreamError):
            self._predictor.refresh()
        if self._predictor.manifest is None:
            raise ServiceUnavailableError(
                "no version can be read from the registry; see `dishstream models list`"
            )
        return self._predictor

"""The components built from the backbone's weights: the engine, the zero-shot prior and the text tower."""

import threading
from collections.abc import Sequence

import structlog

from dishstream.settings import Settings
from dishstream.vision import embedding, vocabulary
from dishstream.vision.arrays import FloatArray
from dishstream.vision.backbones import get_backbone
from dishstream.vision.backbones.base import TextTower
from dishstream.vision.cache import load_or_build
from dishstream.vision.engines.factory import open_engine
from dishstream.vision.prior import ZeroShotPrior, embed_names, embed_vocabulary

_MAX_CACHED_NAMES = 10_000
_logger = structlog.get_logger()


class Encoders:
    """Raises `ServiceUnavailableError` if the weights are unavailable."""

    def __init__(self, settings: Settings) -> None:
        self._backbone, self._weights_directory = get_backbone(settings.backbone), settings.weights
        self._name_cache: dict[str, bytes] = {}
        self._name_lock = threading.Lock()
        self._text_tower: TextTower | None = None
        self.engine = open_engine(settings)
        cache_key = repr((self._backbone.prompts, vocabulary.TOML_TEXT))
        text_embeddings = load_or_build(
            settings, "vocabulary", cache_key, lambda: embed_vocabulary(self._backbone, self._embed_texts)
        )
        self.prior = ZeroShotPrior(self._backbone, text_embeddings)
        self._text_tower = None  # frees its memory; it is reloaded when a new ingredient name arrives
        _logger.info("backbone loaded", backbone=self._backbone.name, path=self.engine.name)

    def embed_name(self, name: str) -> bytes:
        """Return the int8 text embedding of an ingredient name."""
        with self._name_lock:
            if name not in self._name_cache:
                if len(self._name_cache) >= _MAX_CACHED_NAMES:
                    self._name_cache.clear()
                vector = embed_names([name], self._backbone, self._embed_texts)
                self._name_cache[name] = embedding.quantize_rows(vector).tobytes()
            return self._name_cache[name]

    def _embed_texts(self, texts: Sequence[str]) -> FloatArray:
        if self._text_tower is None:
            directory = self._backbone.fetch_weights(self._weights_directory)
            self._text_tower = self._backbone.load_text_tower(directory)
        return self._text_tower(texts)

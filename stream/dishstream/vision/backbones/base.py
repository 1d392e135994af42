"""The interface that every backbone implements."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from dishstream.vision.arrays import FloatArray
from dishstream.vision.weights import fetch_weights, load_weights

if TYPE_CHECKING:
    from dishstream.photos.decode import Pixels
    from dishstream.vision.onnx_graph import GraphBuilder
    from dishstream.vision.towers import ImageTower, Rgb

# Maps texts to unit vectors of shape (text_count, text_dim).
type TextTower = Callable[[Sequence[str]], FloatArray]


class Backbone(ABC):
    """A pretrained image-text model.

    Subclasses import PyTorch only inside functions, so that a start from the cache does not load it.
    """

    name: str
    # The Hugging Face repository, its commit, and the files needed from it. The first holds the weights.
    repository: str
    revision: str
    files: tuple[str, ...]
    # The prefix of the image tower's tensor names in the weights file.
    image_weights_prefix: str
    pixel_mean: Rgb
    pixel_std: Rgb
    # The dimension of the joint image-text space, which is the leading part of a photo's embedding.
    text_dim: int
    embedding_dim: int
    prompts: tuple[str, ...]
    # The zero-shot log-odds of food below which a photo is not food. Set to reject 0.5% of food photos.
    food_margin: float
    # The ratio of the spread of the labelled embeddings to the kernel's bandwidth.
    kernel_sharpness: float
    # The number of photos per int8 inference call, which runs on one core.
    int8_batch_size: int
    calibration_photo_count: int

    @abstractmethod
    def create_image_tower(self) -> ImageTower:
        """Return the image tower with randomly initialised weights."""

    @abstractmethod
    def load_text_tower(self, directory: Path) -> TextTower:
        """Return the text tower with the weights in `directory`."""

    @abstractmethod
    def build_int8_graph(self, tower: ImageTower, samples: Pixels, graph: GraphBuilder) -> str:
        """Add `tower`, quantised with `samples` as calibration data, to `graph`. Return the output's name."""

    def fetch_weights(self, local_directory: Path | None) -> Path:
        """Return the directory that holds `files`. They are downloaded if `local_directory` is None."""
        return fetch_weights(self.repository, self.revision, self.files, local_directory)

    def load_image_tower(self, directory: Path | None) -> ImageTower:
        """Return the frozen image tower. If `directory` is None, its weights are random and seeded."""
        import torch

        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            tower = self.create_image_tower()
        if directory:
            load_weights(tower.network, directory / self.files[0], self.image_weights_prefix)
        return tower.eval().requires_grad_(False)

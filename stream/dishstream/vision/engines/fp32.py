"""The reference engine: PyTorch in fp32."""

import numpy as np
import torch

from dishstream.photos.decode import Pixels
from dishstream.vision.arrays import FloatArray
from dishstream.vision.engines.base import Engine
from dishstream.vision.towers import ImageTower


class Fp32Engine(Engine):
    name = "fp32"
    thread_count = 2
    batch_size = 8

    def __init__(self, tower: ImageTower, device: str) -> None:
        self._tower, self._device = tower.to(device), device

    @torch.inference_mode()
    def run(self, pixels: Pixels) -> FloatArray:
        return np.asarray(self._tower(torch.tensor(pixels, device=self._device)).cpu())

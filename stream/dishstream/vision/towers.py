"""An image network in PyTorch: the fp32 reference, the GPU's model and the source of the int8 graph."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

type Rgb = tuple[float, float, float]


class ImageTower(nn.Module):
    """Maps uint8 RGB of shape (photo_count, size, size, 3) to the network's output in fp32.

    `mean` and `std` are per channel, on a scale of 0 to 1. `encode(network, x)` runs the network on
    normalised pixels; the default calls `network(x)`.
    """

    mean: Tensor
    std: Tensor

    def __init__(
        self,
        network: Any,
        mean: Rgb,
        std: Rgb,
        encode: Callable[[Any, Tensor], Tensor] = lambda network, x: network(x),
    ) -> None:
        super().__init__()
        self.network = network
        self._encode = encode
        self.register_buffer("mean", 255 * torch.tensor(mean).view(3, 1, 1))
        self.register_buffer("std", 255 * torch.tensor(std).view(3, 1, 1))

    def forward(self, pixels: Tensor) -> Tensor:
        return self._encode(self.network, self.normalize_pixels(pixels)).float()

    def normalize_pixels(self, pixels: Tensor) -> Tensor:
        # The permutation is a view, so the memory format stays channels-last.
        return (pixels.permute(0, 3, 1, 2).to(self.mean.dtype) - self.mean) / self.std

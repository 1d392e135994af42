"""The paper's network, which `dishstream train vision` trains and a worker serves."""

from collections.abc import Sequence

import numpy as np
import timm
import torch
from torch import nn

from dishstream.photos.decode import Pixels
from dishstream.settings import Settings
from dishstream.snapshot import State
from dishstream.vision.backbones import get_backbone
from dishstream.vision.engines.factory import select_device
from dishstream.vision.engines.fp32 import Fp32Engine
from dishstream.vision.head.fusion import TextFusion
from dishstream.vision.model import PhotoModel, PhotoScores
from dishstream.vision.towers import ImageTower

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_ARCHITECTURE = "resnet50"


def build_network(class_count: int) -> nn.Sequential:
    """Return an untrained ResNet-50 with a head of 2048, 1024 and 512 features."""
    head = nn.Sequential(
        *(nn.Dropout(0.5), nn.Linear(2048, 1024), nn.BatchNorm1d(1024), nn.ReLU()),
        *(nn.Dropout(0.4), nn.Linear(1024, 512), nn.BatchNorm1d(512), nn.ReLU()),
        *(nn.Dropout(0.3), nn.Linear(512, class_count)),
    )
    return nn.Sequential(timm.create_model(_ARCHITECTURE, num_classes=0), head)


def serialize_network(network: nn.Module, names: Sequence[str], threshold: float) -> State:
    # fp16 halves the size. Vectors keep their dtype, because running variances can exceed the fp16 range.
    arrays = {
        name: (tensor.half() if tensor.dim() > 1 else tensor).cpu().numpy()
        for name, tensor in network.state_dict().items()
    }
    return State(arrays, {"network": _ARCHITECTURE, "names": list(names), "threshold": threshold})


class FineTunedModel(PhotoModel):
    """Scores ingredients with the fine-tuned network.

    The backbone still detects food and meat, and embeds examples.
    """

    def __init__(self, settings: Settings, state: State) -> None:
        super().__init__(get_backbone(settings.backbone), None)
        self._names: list[str] = state.meta["names"]
        self._threshold: float = state.meta["threshold"]
        self.fusion = TextFusion(self._names, None)
        network = build_network(len(self._names))
        network.load_state_dict({name: torch.tensor(array) for name, array in state.arrays.items()})
        tower = ImageTower(network.append(nn.Sigmoid()), IMAGENET_MEAN, IMAGENET_STD).eval()
        self._engine = Fp32Engine(tower, select_device(settings))

    def refine_scores(self, scores: PhotoScores, pixels: Pixels) -> PhotoScores:
        starts = range(0, len(pixels), batch_size := self._engine.batch_size)
        probabilities = np.vstack([self._engine.run(pixels[start : start + batch_size]) for start in starts])
        return scores._replace(
            names=self._names, probabilities=probabilities, is_present=probabilities >= self._threshold
        )

"""The pretrained backbones, one module each.

To add one, subclass `Backbone` in a new module, list it in `BACKBONES` and allow its name in
`Settings.backbone`.
"""

from dishstream.errors import DishstreamError
from dishstream.vision.backbones.base import Backbone
from dishstream.vision.backbones.resnet50 import ClipResNet50
from dishstream.vision.backbones.siglip import Siglip

BACKBONES: dict[str, Backbone] = {backbone.name: backbone for backbone in (ClipResNet50(), Siglip())}


def get_backbone(name: str) -> Backbone:
    if name not in BACKBONES:
        raise DishstreamError(f"unknown backbone {name!r}; expected one of: {', '.join(BACKBONES)}")
    return BACKBONES[name]

from typing import get_args

import pytest

from dishstream.errors import DishstreamError
from dishstream.settings import Settings
from dishstream.vision.backbones import BACKBONES
from dishstream.vision.engines.factory import open_engine
from dishstream.vision.head.learner import PhotoLearner


def test_unknown_backbone_error_lists_valid_names():
    expected = "unknown backbone 'vgg16'; expected one of: resnet50, siglip"
    with pytest.raises(DishstreamError, match=expected):
        PhotoLearner("vgg16")
    with pytest.raises(DishstreamError, match=expected):
        open_engine(Settings().model_copy(update={"backbone": "vgg16"}))


def test_settings_accept_exactly_the_registered_backbones():
    assert set(get_args(Settings.model_fields["backbone"].annotation)) == set(BACKBONES)

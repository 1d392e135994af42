"""The photo paper's dataset: labelled files, an 85/15 split and its augmentations."""

import random
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor
from torch.utils.data import Dataset
from torchvision import transforms

from dishstream.errors import DishstreamError, RecordRejectedError
from dishstream.files.readers.photo_files import find_photo_files
from dishstream.photos.decode import INPUT_SIZE, open_photo
from dishstream.photos.local import read_photo_file
from dishstream.vision.finetuned import IMAGENET_MEAN, IMAGENET_STD

VALIDATION_FRACTION = 0.15
_MIN_PHOTOS = 8

_RESIZE = transforms.Resize((INPUT_SIZE, INPUT_SIZE))
_TO_TENSOR = [transforms.ToTensor(), transforms.Normalize(IMAGENET_MEAN, IMAGENET_STD)]
_AUGMENTATIONS = [
    transforms.RandomHorizontalFlip(0.5),
    transforms.RandomRotation(20),
    transforms.RandomResizedCrop(INPUT_SIZE, scale=(0.8, 1.0)),
    transforms.ColorJitter(brightness=0.2, contrast=0.2, saturation=0.2, hue=0.05),
    transforms.RandomAffine(0, translate=(0.1, 0.1)),
]


class LabelledPhoto(NamedTuple):
    path: Path
    ingredients: list[str]


def list_labelled_photos(root: Path) -> Iterator[LabelledPhoto]:
    """Label each photo with the name of its top-level subdirectory. Photos directly in `root` get none."""
    for path in map(Path, find_photo_files(str(root))):
        directories = path.relative_to(root).parts[:-1]
        yield LabelledPhoto(
            path, [" ".join(name.lower().replace("_", " ").split()) for name in directories[:1]]
        )


def validate_photo(photo: LabelledPhoto) -> str | None:
    """Return why `photo` is unusable, or None. Called before training, so that no run fails midway."""
    if not photo.ingredients:
        return "photo has no ingredient labels"
    try:
        open_photo(read_photo_file(photo.path))
    except RecordRejectedError as error:
        return str(error)
    return None


class PhotoDataset(Dataset[tuple[Tensor, Tensor]]):
    def __init__(self, photos: Sequence[LabelledPhoto], names: Sequence[str], *, augment: bool) -> None:
        self.photos, self.names = photos, names
        columns = {name: column for column, name in enumerate(names)}
        self.targets = torch.zeros(len(photos), len(names))
        for row, photo in zip(self.targets, photos, strict=True):
            row[[columns[name] for name in photo.ingredients]] = 1
        self._transform = transforms.Compose([_RESIZE, *(_AUGMENTATIONS if augment else []), *_TO_TENSOR])

    def __len__(self) -> int:
        return len(self.photos)

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        return self._transform(open_photo(read_photo_file(self.photos[index].path))), self.targets[index]


def split_photos(photos: Sequence[LabelledPhoto], seed: int) -> tuple[PhotoDataset, PhotoDataset]:
    """Return the training set and the validation set."""
    names = sorted({name for photo in photos for name in photo.ingredients})
    if len(photos) < _MIN_PHOTOS or len(names) < 2:
        raise DishstreamError(
            f"training requires at least {_MIN_PHOTOS} labelled photos and 2 ingredients; "
            f"got {len(photos)} and {len(names)}"
        )
    shuffled = random.Random(seed).sample(photos, len(photos))
    validation_count = round(VALIDATION_FRACTION * len(photos))
    return PhotoDataset(shuffled[validation_count:], names, augment=True), PhotoDataset(
        shuffled[:validation_count], names, augment=False
    )

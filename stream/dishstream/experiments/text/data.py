"""Data preparation for the text paper: labelling, splitting and TF-IDF vectorisation of dish names."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from imblearn.over_sampling import SMOTE
from numpy.typing import NDArray
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.model_selection import train_test_split

from dishstream.errors import DishstreamError
from dishstream.events.inputs import Dish
from dishstream.events.labels import NON_VEG, VEG

MAX_TERMS = 5_000
TEST_FRACTION = 0.2
VALIDATION_FRACTION = 0.1
# Large enough that every split has both classes and SMOTE has five neighbours.
_MIN_CLASS_SIZE = 15
_MEAT_PATTERN = re.compile(r"\b(chicken|beef|pork|fish)", re.IGNORECASE)
_PLANT_PATTERN = re.compile(r"\b(salad|vegetable|tofu|lentil)", re.IGNORECASE)

# 1 is non-veg, the positive class.
Targets = NDArray[np.int64]
SparseMatrix = Any


@dataclass(frozen=True)
class LabelledNames:
    names: list[str]
    targets: Targets

    def split(self, fraction: float, seed: int) -> tuple[LabelledNames, LabelledNames]:
        """Return the remainder and a stratified random sample of size `fraction`."""
        remainder, sample, remainder_targets, sample_targets = train_test_split(
            self.names, self.targets, test_size=fraction, stratify=self.targets, random_state=seed
        )
        return LabelledNames(remainder, remainder_targets), LabelledNames(sample, sample_targets)


@dataclass(frozen=True)
class FeatureSplits:
    """Feature matrices of one run. Only `train` has synthetic rows; its real rows define the vocabulary."""

    train: SparseMatrix
    train_targets: Targets
    validation: SparseMatrix
    validation_targets: Targets
    test: SparseMatrix


def label_by_keywords(name: str) -> str | None:
    """Apply the paper's keyword labelling, which leaves two cases undefined.

    Here a meat keyword takes precedence over a plant keyword, and a name with no keyword gets None.
    """
    return NON_VEG if _MEAT_PATTERN.search(name) else VEG if _PLANT_PATTERN.search(name) else None


def collect_labelled_names(dishes: Iterable[Dish], *, by_keywords: bool) -> LabelledNames:
    """Return the names that have a type, taken from keywords if `by_keywords` and otherwise from labels."""
    types = [
        (dish.item_name, label_by_keywords(dish.item_name) if by_keywords else dish.labels.get("type"))
        for dish in dishes
    ]
    typed_names = [(name, dish_type) for name, dish_type in types if dish_type is not None]
    targets = np.array([dish_type == NON_VEG for _, dish_type in typed_names], np.int64)
    veg_count, non_veg_count = np.bincount(targets, minlength=2)
    if min(veg_count, non_veg_count) < _MIN_CLASS_SIZE:
        hint = "use a larger file" if by_keywords or typed_names else "add a type column, or use --auto-label"
        raise DishstreamError(
            f"found {veg_count:,} veg and {non_veg_count:,} non-veg dishes; "
            f"at least {_MIN_CLASS_SIZE} of each are required; {hint}"
        )
    return LabelledNames([name for name, _ in typed_names], targets)


def vectorize_splits(
    train: LabelledNames, validation: LabelledNames, test: LabelledNames, seed: int
) -> FeatureSplits:
    """Fit TF-IDF on `train`, oversample `train` with SMOTE, and transform all three splits."""
    tfidf = TfidfVectorizer(max_features=MAX_TERMS, stop_words="english", dtype=np.float32)
    try:
        train_matrix = tfidf.fit_transform(train.names)
    except ValueError:
        raise DishstreamError(
            f"the TF-IDF vocabulary of the {len(train.names):,} training names is empty; check --column"
        ) from None
    balanced, targets = SMOTE(random_state=seed).fit_resample(train_matrix, train.targets)
    return FeatureSplits(
        balanced, targets, tfidf.transform(validation.names), validation.targets, tfidf.transform(test.names)
    )

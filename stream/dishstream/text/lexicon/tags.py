"""Tags: the substances that a food can contain, one bit each."""

from collections.abc import Iterable

import numpy as np

from dishstream.events.labels import ALLERGENS

MEAT_SPECIES = ("pork", "beef", "other_meat")
SHELLFISH_KINDS = ("crustacean", "mollusc")
TAGS = tuple(
    dict.fromkeys(("meat", "honey", *ALLERGENS, *MEAT_SPECIES, *SHELLFISH_KINDS, "alcohol", "non_jain"))
)
TAG_BITS = {name: 1 << index for index, name in enumerate(TAGS)}

MEAT, EGG, WHEAT, GLUTEN = TAG_BITS["meat"], TAG_BITS["egg"], TAG_BITS["wheat"], TAG_BITS["gluten"]
FLESH = MEAT | sum(TAG_BITS[name] for name in ("fish", "shellfish", *MEAT_SPECIES, *SHELLFISH_KINDS))
NON_VEG = FLESH | EGG
ANIMAL = NON_VEG | TAG_BITS["dairy"] | TAG_BITS["honey"]


def build_mask(names: Iterable[str]) -> int:
    return sum({TAG_BITS[name] for name in names})


# Each pair is narrower tags and the broader tag that any of them implies.
_IMPLICATIONS = (
    (WHEAT, GLUTEN),
    (build_mask(MEAT_SPECIES), MEAT),
    (build_mask(SHELLFISH_KINDS), TAG_BITS["shellfish"]),
)


_DIET_TAGS = {
    "type": NON_VEG,
    "vegetarian": FLESH,
    "vegan": ANIMAL,
    "pescatarian": build_mask(("meat", *MEAT_SPECIES)),
    "jain": NON_VEG | build_mask(("honey", "alcohol", "non_jain")),
}
# The columns of `RuleResults`: the labels that have a learned head, then those that only the rules decide.
RULE_LABELS = (
    "type", "vegetarian", "vegan", *ALLERGENS,
    *SHELLFISH_KINDS, "pork", "beef", "alcohol", "pescatarian", "jain",
)  # fmt: skip
# The tags that violate the claim of each of RULE_LABELS.
VIOLATING_TAGS = np.array([_DIET_TAGS.get(label) or TAG_BITS[label] for label in RULE_LABELS], np.uint32)


def build_label_mask(labels: Iterable[str]) -> int:
    return sum({1 << RULE_LABELS.index(label) for label in labels})


# Masks over RULE_LABELS.
ALL_LABELS = build_label_mask(RULE_LABELS)
DIET_LABELS = build_label_mask(_DIET_TAGS)
FREE_OF_LABELS = ALL_LABELS & ~DIET_LABELS
HONEY, NON_JAIN, SHELLFISH = TAG_BITS["honey"], TAG_BITS["non_jain"], TAG_BITS["shellfish"]
ANY_SPECIES, ANY_SHELLFISH_KIND = build_mask(MEAT_SPECIES), build_mask(SHELLFISH_KINDS)


def build_presence_mask(names: Iterable[str]) -> int:
    """Return the mask of the tags `names` when they are present, with the broader tags that they imply."""
    tags = build_mask(names)
    for narrow, broad in _IMPLICATIONS:
        tags |= broad if tags & narrow else 0
    return tags


def build_absence_mask(names: Iterable[str]) -> int:
    """Return the mask of the tags `names` when they are absent, with the narrower tags that they exclude."""
    tags = build_mask(names)
    for narrow, broad in _IMPLICATIONS:
        tags |= narrow if tags & broad else 0
    return tags

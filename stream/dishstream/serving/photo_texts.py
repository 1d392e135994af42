"""Prepares the text of a photo's dish for the ingredient model, with the lexicon's findings applied."""

import re
from collections.abc import Sequence

import numpy as np

from dishstream.events.columns import DishColumns
from dishstream.events.inputs import Dish
from dishstream.settings import Settings
from dishstream.vision.vocabulary import MEAT_AND_SEAFOOD

# With the findings appended, a text is still a valid dish name, which `rebuild` relies on.
_MAX_TEXT_CHARS = 900
# The lexicon's tags that name one ingredient. It finds them in any of its languages.
_INGREDIENT_BY_TAG = {
    **{name: name for name in ("pork", "beef", "fish", "egg", "peanut", "mustard", "celery", "honey")},
    "sesame": "sesame seed",
}
_NEGATED_WORDS = re.compile(
    r"\b(?:no|without)[ -][^\W\d]+(?:(?:,| or| nor| and|/) ?[^\W\d]+)*|\b[^\W\d]+[ -]free\b", re.IGNORECASE
)
_MEAT_WORDS = re.compile(rf"\b(?:{'|'.join(sorted(MEAT_AND_SEAFOOD))})s?\b", re.IGNORECASE)


def prepare_dish_texts(dishes: Sequence[Dish], settings: Settings) -> list[str]:
    """Return each dish's text without negated or imitated ingredients, and with those the lexicon finds."""
    # Imported here, so that a worker whose photos have no dishes loads neither the lexicon nor its kernels.
    from dishstream.text.features.featurizer import get_shared_lexicon
    from dishstream.text.lexicon.evidence import CONTAINS, USUALLY
    from dishstream.text.lexicon.tags import FLESH, TAG_BITS
    from dishstream.text.tokenization.tokens import tokenize

    columns = DishColumns(dishes)
    evidence = get_shared_lexicon(settings).extract_evidence(
        tokenize(columns), columns.has_complete_ingredients
    )
    tag_masks = np.bitwise_or.reduce(evidence.tags[:, CONTAINS:USUALLY], axis=1).tolist()
    findings_by_mask = {
        mask: "".join(f"\n{name}" for tag, name in _INGREDIENT_BY_TAG.items() if mask & TAG_BITS[tag])
        for mask in set(tag_masks)
    }
    texts = []
    for dish, mask in zip(dishes, tag_masks, strict=True):
        text = "\n".join([dish.item_name, *dish.ingredients, dish.description])[:_MAX_TEXT_CHARS]
        text = _NEGATED_WORDS.sub(",", text if mask & FLESH else _MEAT_WORDS.sub(",", text))
        texts.append(text.rstrip() + findings_by_mask[mask])
    return texts

"""The built-in ingredients, dishes and scenes that the text tower embeds for zero-shot prediction."""

import tomllib
from importlib.resources import files

TOML_TEXT = (files(__package__) / "vocabulary.toml").read_text(encoding="utf-8")
_TABLES = tomllib.loads(TOML_TEXT)


def _split_names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


_GROUPS = {group: _split_names(text) for group, text in _TABLES["ingredients"].items()}
INGREDIENTS = sorted(name for names in _GROUPS.values() for name in names)
MEAT_AND_SEAFOOD = frozenset(_GROUPS["meat"] + _GROUPS["seafood"])
DISHES = {dish: _split_names(text) for dish, text in _TABLES["dishes"].items()}
HIDDEN_INGREDIENTS = frozenset(_split_names(_TABLES["hidden"]))
FOOD_SCENES = _split_names(_TABLES["scenes"]["food"])
OTHER_SCENES = _split_names(_TABLES["scenes"]["other"])

# A label that is learned like an ingredient, for the conflict check. Ingredient names are lower case, so none
# collides with it.
MEAT_LABEL = "MEAT"
_MEAT_WORDS = MEAT_AND_SEAFOOD | set(_split_names(_TABLES["other_meat"]))


def is_meat(name: str) -> bool:
    """Match the whole name or its last word: `smoked ham` is meat, and `oyster mushroom` is not."""
    last_word = name.rpartition(" ")[2]
    return not _MEAT_WORDS.isdisjoint((name, last_word, last_word.removesuffix("s")))

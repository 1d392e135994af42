"""Helpers that train and query the text model in process, with no log or registry."""

import random
import tempfile
from functools import cache
from pathlib import Path

from dishstream.events.inputs import Dish
from dishstream.events.outputs import Prediction
from dishstream.events.serialization.json import DISH_PARSER
from dishstream.settings import Settings
from dishstream.snapshot import pack_state, unpack_state
from dishstream.text.inference.model import TextModel
from dishstream.text.training.learner import TextLearner

_CACHE_DIRECTORY = tempfile.TemporaryDirectory()
SETTINGS = Settings(cache=Path(_CACHE_DIRECTORY.name), lexicon=None, precision=0.99)

_PLANTS = ("paneer", "potato", "spinach", "lentil", "mushroom", "tofu", "chickpea", "cauliflower", "okra")
# The lexicon has the first three. The others are invented, so the model must learn them from labels.
_MEATS = ("chicken", "prawn", "lamb", "zorvik", "quaxel", "drexum")
_STYLES = ("masala", "fry", "salad", "rice", "wrap", "bowl", "toast")
_FLAVOURINGS = ("garlic", "ginger", "lemon", "tomato", "onion", "pepper", "coconut", "mint", "cumin")


def generate_menu(count, seed=0, source="menus"):
    rng, dishes = random.Random(seed), []
    for index in range(count):
        is_veg = rng.random() < 0.6
        name = f"{rng.choice(_FLAVOURINGS)} {rng.choice(_PLANTS if is_veg else _MEATS)} {rng.choice(_STYLES)}"
        labels = {"type": "veg" if is_veg else "non_veg", "vegetarian": is_veg}
        dishes.append(Dish(name, f"{source}-{seed}-{index}", source=source, labels=labels))
    return dishes


def read_dishes(path):
    return list(DISH_PARSER.parse_all(path.read_bytes().splitlines()))


def train_learner(dishes, learner=None, corrected=False, anchored=False) -> TextLearner:
    learner = learner or TextLearner(SETTINGS)
    learner.learn(dishes, [corrected] * len(dishes), [anchored] * len(dishes))
    return learner


def load_model(learner, settings=SETTINGS) -> TextModel:
    """Load a serialized snapshot of `learner`, or the lexicon-only model if it is None."""
    return TextModel.load(learner and unpack_state(pack_state(learner.create_snapshot())), settings)


@cache
def get_trained_model() -> TextModel:
    return load_model(train_learner(generate_menu(1_500)))


def parse_predictions(model: TextModel, dishes, **options) -> list[Prediction]:
    return [Prediction.model_validate_json(line) for line in model.predict(dishes, **options).to_json(7)]


def predict_labels(model, name, correction=None, **fields):
    """Return the prediction for one dish, keyed by label."""
    dish = Dish(name, **{"source": "menus"} | fields)
    return parse_predictions(model, [dish], corrections=correction and {0: correction})[0].labels

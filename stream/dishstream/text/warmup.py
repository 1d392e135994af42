"""Populates the kernel and lexicon caches. The first run takes about a minute."""

from dishstream.events.inputs import Dish
from dishstream.settings import Settings
from dishstream.text.inference.model import TextModel
from dishstream.text.training.learner import BLOCK_SIZE, TextLearner


def compile_kernels(settings: Settings) -> None:
    # Enough examples to train the MLP, and enough distinct words to resize the tokenizer's word table.
    descriptions = (" ".join(f"{row}{column}" for column in range(8)) for row in range(BLOCK_SIZE))
    dishes = [
        Dish("dal", description=description, labels={"type": "veg", "cuisine": "any"})
        for description in descriptions
    ]
    learner = TextLearner(settings)
    learner.learn(dishes, [False] * BLOCK_SIZE, [False] * BLOCK_SIZE)
    TextModel.load(learner.create_snapshot(), settings).predict(dishes).to_json(0)


if __name__ == "__main__":
    compile_kernels(Settings())

"""Counts of the null answers that unknown terms cause."""

from collections import Counter

import orjson

from dishstream.events.inputs import Dish
from dishstream.settings import Settings
from dishstream.text.inference.blocked_answers import count_blocked_answers
from dishstream.text.inference.model import TextModel


def test_counts_match_withheld_terms_of_predictions():
    ingredient_lists = [["rice", "zxqv"], ["zxqv", "qqwz", "zxqv"], ["rice"], ["qqwz"], ["zxqv"], ["vvkx"]]
    dishes = [Dish("Rice", id=str(row), ingredients=items) for row, items in enumerate(ingredient_lists)]
    predictions = TextModel.load(None, Settings()).predict(dishes)
    answer_counts = Counter(
        term
        for document in predictions.to_json(0)
        for answer in orjson.loads(document)["labels"].values()
        if answer.get("withheld", {}).get("reason") == "unknown_term"
        for term in answer["withheld"]["terms"]
    )
    counts = {
        predictions.tokens.get_phrase(start, stop): (row, answer_count, dish_count)
        for start, stop, row, answer_count, dish_count in count_blocked_answers(predictions, 2)
    }
    assert counts == {"zxqv": (0, answer_counts["zxqv"], 3), "qqwz": (1, answer_counts["qqwz"], 2)}

"""The plain decoder must accept a subset of the general decoder's input, with the same results."""

import random
import sys

import orjson
import pytest

from dishstream import limits
from dishstream.events.columns import DishColumns
from dishstream.events.plain import parse_plain_dishes
from dishstream.events.records import decode_records, parse_dish_records
from dishstream.log.sqlite.chunks import StoredRecord
from dishstream.settings import Settings
from dishstream.text.inference.model import TextModel

WHITESPACE = ["", "", *filter(str.isspace, map(chr, range(sys.maxunicode + 1)))]
TEXTS = ["", "Dal", "N.", "no egg -", "vegan?", "(milk", "chicken:", "may contain nuts.", "鶏肉", "- 5%"]
DAL = {"id": "1", "item_name": "Dal"}


def test_outer_whitespace_does_not_change_predictions():
    rng = random.Random(0)

    def generate_text(texts=TEXTS):
        return rng.choice(WHITESPACE) + rng.choice(texts) + rng.choice(WHITESPACE)

    values = [
        orjson.dumps(
            {
                "id": str(index),
                "item_name": generate_text(TEXTS[1:]),
                "ingredients": [generate_text() for _ in range(rng.randrange(5))],
                "description": generate_text(),
                "source": rng.choice(["", "canteen"]),
            }
        )
        for index in range(1_000)
    ]
    records = [StoredRecord(0, 0, b"another id", value, ()) for value in values]
    assert len(parse_plain_dishes(values, {})) == len(values)
    columns, expected_dishes = decode_records(records).dishes, parse_dish_records(records)
    assert [columns[row] for row in range(len(columns))] == expected_dishes
    model = TextModel.load(None, Settings())
    assert model.predict(columns).to_json(0) == model.predict(DishColumns(expected_dishes)).to_json(0)


@pytest.mark.parametrize(
    "fields",
    [
        {"id": ""},
        {"id": " 1"},
        {"id": 1},
        {"id": "1" * (limits.MAX_ID_CHARS + 1)},
        {"item_name": "\u00a0"},
        {"item_name": "a" * (limits.MAX_NAME_CHARS + 1)},
        {"description": None},
        {"description": "a" * (limits.MAX_DESCRIPTION_CHARS + 1)},
        {"ingredients": "pork, salt"},
        {"ingredients": ["a" * (limits.MAX_DESCRIPTION_CHARS + 1)]},
        {"ingredients": ["a" * limits.MAX_DESCRIPTION_CHARS] * 20},
        {"ingredients": ["a"] * (limits.MAX_INGREDIENTS_PER_RECORD + 1)},
        {"source": "canteen\n"},
        {"source": "has legend"},
        {"allergens": ["milk"]},
        {"notes": "with bacon"},
    ],
    ids=lambda fields: next(iter(fields)),
)
def test_record_that_needs_validation_or_normalisation_is_declined(fields):
    values, legends = [orjson.dumps(DAL), orjson.dumps(DAL | fields)], {"has legend": {"1": "milk"}}
    assert parse_plain_dishes(values[:1], legends)
    assert parse_plain_dishes(values, legends) == []


@pytest.mark.parametrize("name", [b"\xff", b"\xed\xa0\x80", rb"\ud800", b"a\tb"])
def test_invalid_text_is_declined(name):
    assert parse_plain_dishes([b'{"id":"1","item_name":"%b"}' % name], {}) == []

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dishstream.events.normalisation.cells import parse_ingredients


@pytest.mark.parametrize(
    "text",
    [
        "lamb, rice",
        "lamb;rice;",
        "lamb | rice",
        "• lamb\r\n• rice",
        "lamb、rice",
        '["lamb", "rice", null, ""]',
        "['lamb', 'rice']",
        "['lamb' 'rice']",
        "('lamb', \"rice\")",
        'c("lamb", "rice")',
        "{lamb,rice}",
        "[lamb, rice]",
        '[{"name": "lamb", "grams": 200}, {"name": "rice"}]',
        "[{'name': 'lamb'}, {'name': 'rice'}]",
        '{"main": ["lamb"], "side": ["rice"]}',
    ],
)
def test_parse_ingredients_accepts_each_list_syntax(text):
    assert parse_ingredients(text) == ["lamb", "rice"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("stock (beef, salt [sea; fine]), rice", ["stock (beef, salt [sea; fine])", "rice"]),
        ("1,5 kg lamb,2 eggs", ["1,5 kg lamb", "2 eggs"]),
        ("stock (beef, rice, salt", ["stock (beef", "rice", "salt"]),
        ("(optional) ham, rice (boiled)", ["(optional) ham", "rice (boiled)"]),
        ("[\"cow's milk\", 'a\\'s']", ["cow's milk", "a's"]),
        ('[{"name": "sauce", "of": ["anchovy"]}]', ["sauce", "anchovy"]),
        ("N/A", []),
        ("[]", []),
    ],
)
def test_parse_ingredients_handles_brackets_amounts_and_missing_values(text, expected):
    assert parse_ingredients(text) == expected


@settings(derandomize=True, max_examples=300)
@given(st.lists(st.sampled_from([*",;|()[]{}'\" \n1", " lamb ", " rice "]), max_size=12).map("".join))
def test_parse_ingredients_preserves_every_word(text):
    assert re.findall("[a-z]+", " ".join(parse_ingredients(text))) == re.findall("[a-z]+", text)

import json
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dishstream import limits
from dishstream.errors import RecordRejectedError
from dishstream.events.inputs import Dish
from dishstream.events.serialization.json import DISH_PARSER, build_dead_letter
from dishstream.events.topics import Batch, Topic
from dishstream.operations.dead_letters import DEAD_LETTER_PARSER, extract_original_record

seeded_settings = settings(derandomize=True, database=None, deadline=None, max_examples=150)
JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(),
    lambda children: (
        st.lists(children, max_size=3) | st.dictionaries(st.text(max_size=8), children, max_size=3)
    ),
    max_leaves=6,
)
FIELD_NAMES = st.sampled_from(["id", "ingredients", "description", "labels", "type", "image", "other"])
RECORD_VALUES = st.binary(max_size=40) | st.builds(
    lambda name, extra_fields: json.dumps({"item_name": name, **extra_fields}).encode(),
    st.text(),
    st.dictionaries(FIELD_NAMES, JSON_VALUES, max_size=2),
)


def parse_dish(**fields):
    return DISH_PARSER.parse(json.dumps({"item_name": "Dal", **fields}).encode())


@seeded_settings
@given(st.lists(RECORD_VALUES, max_size=5))
def test_parse_result_is_independent_of_batch(values):
    for value, batch_result in zip(values, DISH_PARSER.parse_all(values), strict=True):
        (single_result,) = DISH_PARSER.parse_all([value])
        if isinstance(single_result, Dish):
            assert batch_result == single_result == DISH_PARSER.parse(DISH_PARSER.dump(single_result))
        else:
            assert (batch_result.reason, str(batch_result)) == (single_result.reason, str(single_result))


@seeded_settings
@given(st.binary(max_size=60))
def test_dead_letter_round_trips_record_bytes(value):
    record = SimpleNamespace(offset=7, key=b"k", value=value, headers=())
    _, letter, _ = build_dead_letter(
        Batch(Topic.DISHES, 3, [record]), record, RecordRejectedError("invalid_json", "no")
    )
    assert extract_original_record(DEAD_LETTER_PARSER.parse(letter)) == (Topic.DISHES, (b"k", value, ()))


@pytest.mark.parametrize("spelling", ["Non-Veg", "non vegetarian", "NON_VEG", "Eggetarian", "non‑veg."])
def test_non_veg_spellings_are_normalised(spelling):
    assert (
        parse_dish(type=spelling).labels
        == parse_dish(labels={"Type": spelling}).labels
        == {"type": "non_veg"}
    )


def test_null_and_empty_values_are_treated_as_absent():
    assert parse_dish(description=None, ingredients=None, labels={"vegan": None, "type": ""}) == parse_dish()


def test_byte_order_mark_is_ignored():
    assert DISH_PARSER.parse(b'\xef\xbb\xbf{"item_name": "Dal"}') == parse_dish()


def test_derived_id_depends_on_source_but_not_labels():
    assert parse_dish(type="veg").id == parse_dish().id != parse_dish(source="other").id


@pytest.mark.parametrize(
    ("fields", "reason", "message"),
    [
        ({"item_name": " "}, "invalid_record", "item_name"),
        ({"type": 1}, "invalid_record", "0 and 1 are ambiguous"),
        (
            {"type": "veg", "labels": {"type": "non_veg"}},
            "invalid_record",
            "type 'veg' conflicts with labels.type 'non_veg'",
        ),
        ({"labels": {"vegan": "maybe"}}, "invalid_record", "true or false"),
        ({"labels": {"cuisine": "x" * 143}}, "invalid_record", "label 'cuisine': value length 143 exceeds"),
        ({"item_name": "x" * (limits.MAX_NAME_CHARS + 1)}, "too_large", "item_name"),
        ({"ingredients": ["x"] * (limits.MAX_INGREDIENTS_PER_RECORD + 1)}, "too_large", "ingredients"),
        ({"other": "x" * limits.MAX_RECORD_BYTES}, "too_large", "bytes"),
        (
            {"labels": {f"l{n}": True for n in range(limits.MAX_LABELS_PER_RECORD + 1)}},
            "invalid_record",
            "at most",
        ),
    ],
)
def test_rejection_has_reason_code_and_message(fields, reason, message):
    with pytest.raises(RecordRejectedError, match=message) as error:
        parse_dish(**fields)
    assert error.value.reason == reason


def test_deep_nesting_is_rejected():
    with pytest.raises(RecordRejectedError, match="recursion limit"):
        DISH_PARSER.parse(b'{"item_name": "Dal", "other": ' + b"[" * 50_000 + b"]" * 50_000 + b"}")

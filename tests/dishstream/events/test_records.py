from types import SimpleNamespace

import pytest

from dishstream.events.inputs import Dish
from dishstream.events.records import decode_records, parse_dish_records

DAL = b'{"item_name": "Dal", "type": "veg"}'
IDLI = b'{"item_name": "Idli"}'
ENVELOPE = b'{"specversion": "1.0", "traceparent": "trace", "data": ' + DAL + b"}"


def build_records(*values):
    return [SimpleNamespace(key=None if value else b"id", value=value, headers=()) for value in values]


@pytest.mark.parametrize("values", [[DAL, IDLI], [DAL, b"{", None, ENVELOPE, IDLI]])
def test_row_and_column_decoders_return_same_dishes(values):
    records = build_records(*values)
    dishes, rows, _, _ = decode_records(records)
    expected = {
        row: result for row, result in enumerate(parse_dish_records(records)) if isinstance(result, Dish)
    }
    assert {row: dishes[index] for index, row in enumerate(rows)} == expected
    assert {dish.item_name for dish in expected.values()} == {"Dal", "Idli"}


def test_decode_records_separates_errors_and_tombstones_and_reads_envelope_trace():
    _, rows, remainder, traces = decode_records(build_records(b"{", None, ENVELOPE))
    assert (rows, remainder[0].reason, remainder[1]) == ([2], "invalid_json", None)
    assert traces == [[], [], [("traceparent", b"trace")]]

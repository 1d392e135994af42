import base64
import json
import random
from types import SimpleNamespace

import pytest

from dishstream.errors import RecordRejectedError
from dishstream.events.plain import parse_plain_dishes
from dishstream.events.records import decode_records, decode_value
from dishstream.events.serialization.duplicate_keys import has_duplicate_keys
from tests.support.files import read_file_rows, write_file

VALID = '{"id":"a","item_name":"Dal: \\"hot\\"","description":"such as : rice"}'
DUPLICATES = {
    "ingredients": '{"id":"b","item_name":"Soup","ingredients":["chicken"],"ingredients":["tomatoes"]}',
    "allergens": '{"id":"b","item_name":"Soup","allergens":["milk"],"allergen\\u0073":[]}',
    "dairy": '{"id":"b","item_name":"Soup","labels":{"dairy":true,"dairy" :false}}',
    "name": '{"id":"b","item_name":"Soup","options":[{"name":"ham","name":"tofu"}]}',
    "price": '{"id":"b","item_name":"Soup","price":1,"price":2}',
}
WRAPPERS = [
    lambda value: value,
    lambda value: b"\0\0\0\0\1" + value,
    lambda value: b'{"specversion":"1.0","data":%s}' % value,
    lambda value: b'{"specversion":"1.0","data_base64":"%s"}' % base64.b64encode(value),
]


@pytest.mark.parametrize("wrap", WRAPPERS)
@pytest.mark.parametrize("valid_count", [1, 40])
@pytest.mark.parametrize("key", DUPLICATES)
def test_topic_rejects_only_record_with_duplicate_key(key, valid_count, wrap):
    values = [VALID.encode()] * valid_count + [wrap(DUPLICATES[key].encode()), VALID.encode()]
    decoded = decode_records([SimpleNamespace(key=None, value=value, headers=()) for value in values])
    assert list(decoded.non_dishes) == [valid_count]
    assert f"duplicate key '{key}'" in str(decoded.non_dishes[valid_count])


@pytest.mark.parametrize("whitespace", [b"", b" ", b"\r\n\t", b" " * 20])
@pytest.mark.parametrize("extra", [b"", b',"source":""', b',"source":"a","description":"b"'])
def test_plain_decoder_declines_only_duplicate_keys(whitespace, extra):
    member = b',"ingredients"%s:["rice"]' % whitespace
    for member_count, dish_count in ((1, 1), (2, 0)):
        value = b'{"id":"a","item_name":"Dal"%s%s}' % (member * member_count, extra)
        assert len(parse_plain_dishes([value], {})) == dish_count


def test_escaped_colon_does_not_hide_duplicate_key():
    with pytest.raises(RecordRejectedError, match="duplicate key 'id'"):
        decode_value(b'{"id":"a","id":"\\u003a"}', ())


@pytest.mark.parametrize("key", DUPLICATES)
@pytest.mark.parametrize(
    ("name", "template"),
    [
        ("menu.jsonl", "%s\n%s\n%s\n"),
        ("menu.jsonl", '{"items":[%s,%s,%s]}\n'),
        ("menu.json", "[%s,%s,%s]"),
        ("menu.json", '{"sections":[{"name":"Mains","items":[%s,%s,%s]}]}'),
    ],
)
def test_file_rejects_only_record_with_duplicate_key(tmp_path, name, template, key):
    rows = read_file_rows(write_file(tmp_path / name, template % (VALID, DUPLICATES[key], VALID)))
    assert [f"duplicate key '{key}'" in str(row) for row in rows] == [False, True, False]


def test_duplicate_key_in_section_rejects_its_dishes(tmp_path):
    text = (
        f'{{"sections":[{{"name":"Mains","allergens":["milk"],"allergens":[],"items":[{VALID},{VALID}]}}]}}'
    )
    rows = read_file_rows(write_file(tmp_path / "menu.json", text))
    assert ["duplicate key 'allergens'" in str(row) for row in rows] == [True, True]


def test_batch_filter_finds_duplicates_in_any_spelling():
    generator = random.Random(0)
    names = ["", "a", "id", 'a"', "a\\", "é", "a:", "seven77", "eight888", "ingredients", "xingredients"]

    def encode_key(key):
        characters = (
            f"\\u{ord(char):04x}" if generator.random() < 0.05 else json.dumps(char, ensure_ascii=False)[1:-1]
            for char in key
        )
        return '"' + "".join(characters) + '"' + generator.choice([""] * 20 + [" ", "\n\t"])

    for _ in range(3_000):
        keys = generator.choices(names, k=generator.randint(2, 3))
        members = (encode_key(key) + generator.choice([":1", ':"x"', ':{"id":2}']) for key in keys)
        values = [VALID.encode()] * 16
        values.insert(generator.randint(0, 16), ("{" + ",".join(members) + "}").encode())
        assert has_duplicate_keys(values) == (len(set(keys)) < len(keys)), values


def test_json_in_cell_keeps_both_values_of_duplicate_key(tmp_path):
    text = 'Dish,Ingredients\nSoup,"[{""name"":""chicken"",""name"":""tofu""}]"\n'
    [dish] = read_file_rows(write_file(tmp_path / "menu.csv", text))
    assert "chicken" in " ".join(dish.ingredients)
    assert "tofu" in " ".join(dish.ingredients)

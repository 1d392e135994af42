"""The same content gets the same answers from a topic, HTTP, each file format and Python."""

import csv
import io
import json
from types import SimpleNamespace

import pyarrow
import pyarrow.parquet
from hypothesis import given, settings
from hypothesis import strategies as st

from dishstream import Classifier
from dishstream.deployment import connect
from dishstream.events.outputs import Prediction
from dishstream.events.records import decode_records
from dishstream.events.topics import Topic
from dishstream.serving.dish_predictor import DishPredictor
from tests.support.api import run_api
from tests.support.files import read_file_rows, write_file, write_workbook_file

LEGEND = {"7": "Milk", "N": "contains peanuts", "VG": "vegetarian"}
# The spellings of each field, and its values.
FIELDS = [
    (("ingredients", "Ingredients", "ingredientList"), (["rice", "salt"], ["rice", "chicken"])),
    (("ingredients_complete", "Ingredients Complete"), (True, False)),
    (("description", "Details"), ("with basil", "fried in lard")),
    (("allergens", "Allergy Info"), (["Milk", "Crustaceans"], ["7", "9"], "May contain nuts")),
    (("type", "Veg/Non-Veg"), ("Veg", "Non-Veg")),
    (("Dietary", "tags"), ("VG, GF", "NV", ["PORK"])),
    (("peanut", "Contains Peanuts", "Gluten Free"), ("yes", "no")),
    (("section", "Category"), ("Mutton", "Starters")),
    (("options", "Add-ons"), ([{"name": "Pepperoni"}], "Olives +£1")),
    (("price", "Kitchen remark"), (4.5, "cooked in fish stock")),
]


@st.composite
def draw_records(draw):
    record = {
        "id": "d1",
        draw(st.sampled_from(["item_name", "Dish Name"])): draw(st.sampled_from(["Dal", "Rice (VG) (N)"])),
        "source": draw(st.sampled_from(["cafe", "other"])),
    }
    for spellings, values in FIELDS:
        if draw(st.booleans()):
            record[draw(st.sampled_from(spellings))] = draw(st.sampled_from(values))
    return record


def write_each_format(directory, record):
    rows = [list(record), [json.dumps(cell) if isinstance(cell, list) else cell for cell in record.values()]]
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist([record]), directory / "a.parquet")
    return [
        write_file(directory / "a.csv", text.getvalue()),
        write_file(directory / "a.jsonl", json.dumps(record)),
        write_file(directory / "a.json", json.dumps({"dishes": [record]})),
        write_workbook_file(directory / "a.xlsx", Menu=rows),
        directory / "a.parquet",
    ]


def test_every_interface_gives_the_same_prediction(embedded, tmp_path):
    with connect(embedded.settings) as deployment:
        deployment.versions.legends.put("cafe", LEGEND)
        predictor = DishPredictor(deployment.settings, deployment.versions, deployment.log)
        predictor.refresh()
    legends, classifier = predictor.legends.current, Classifier(**dict(embedded.settings))

    def predict(dishes):
        [line] = predictor.predict_json(dishes)
        return Prediction.model_validate_json(line)

    with run_api(embedded.settings) as api:

        @settings(derandomize=True, database=None, deadline=None, max_examples=40)
        @given(draw_records())
        def check_record(record):
            [expected] = classifier.predict([record])
            assert Prediction(**api.post("/v1/predict", record).json()) == expected
            assert api.post("/v1/dishes", record).status == 202
            direct = SimpleNamespace(key=b"d1", value=json.dumps(record).encode(), headers=())
            for message in (direct, api.read_records(Topic.DISHES)[-1]):
                assert predict(decode_records([message], legends=legends).dishes) == expected
            for path in write_each_format(tmp_path, record):
                assert predict(read_file_rows(path, stored_legends=legends)) == expected, path.name

        check_record()
        answer = api.post("/v1/predict", {"item_name": "Dal (N)", "source": "cafe"}).json()
        assert answer["labels"]["peanut"]["value"] is True


def test_integer_ids_beyond_64_bits_stay_distinct(api):
    ids = [2**70, 2**70 + 1]
    response = api.post("/v1/dishes", [{"id": id_, "item_name": "Dal"} for id_ in ids])
    assert response.json()["ids"] == list(map(str, ids))

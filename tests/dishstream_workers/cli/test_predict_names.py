import orjson

from dishstream.deployment import connect
from dishstream.events.corrections import Position, parse_correction
from dishstream.events.inputs import Dish
from dishstream.events.topics import Topic
from harness.commands import run_json_command


def test_predict_name_applies_its_corrections_and_journal_entries(deployment):
    names = ["Dal", "Idli", "Vada"]
    original, journaled = (
        parse_correction({"item_name": name, "labels": {"lupin": True}}) for name in names[:2]
    )
    journaled.position = Position(timestamp=1)
    other_id = Dish("Vada", source="another source").id
    other_value = orjson.dumps({"id": other_id, "labels": {"lupin": True}})
    messages = [original.to_message(), journaled.to_journal_message(), (other_id.encode(), other_value, ())]
    with connect(deployment.settings) as connection:
        connection.log.append(Topic.CORRECTIONS, messages)
    predictions = run_json_command(deployment, "predict", *(f"--name={name}" for name in names))
    assert [prediction["labels"]["lupin"]["value"] for prediction in predictions] == [True, True, None]


def test_unsupported_time_keeps_the_claims_of_an_unpublished_file(deployment, tmp_path):
    path = tmp_path / "menu.csv"
    path.write_text("Dish,Last Modified\nMasala Dosa,01/02/2026\n")
    [prediction] = run_json_command(deployment, "predict", str(path), "--only=type")
    assert prediction["labels"]["type"]["value"] == "veg"

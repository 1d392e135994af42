import gc
import json
from contextlib import closing
from types import SimpleNamespace

import pytest

from dishstream.deployment import connect
from dishstream.events.outputs import Review
from dishstream.events.topics import Batch, Role, Topic
from dishstream.monitoring.history import History
from dishstream.monitoring.metrics import Metrics
from dishstream.registry.terms import TermStore
from dishstream.serving.dish_predictor import DishPredictor
from dishstream_workers.text import TextWorker


@pytest.fixture
def process_records(embedded):
    """A function that passes values to the worker and returns its decoded outputs by topic.

    Values before the index `split` go to partition 1, and the rest to partition 2.
    """
    with connect(embedded.settings) as deployment, closing(History(deployment.versions.store)) as history:
        predictor = DishPredictor(deployment.settings, deployment.versions, deployment.log)
        worker = TextWorker(deployment.settings, predictor, deployment.log, Metrics(Role.TEXT), history)
        assert worker.get_capacity() == 0
        predictor.refresh()
        offsets = iter(range(10_000))

        def process(*values, topic=Topic.DISHES, headers=(), split=0):
            encoded = [json.dumps(value).encode() if isinstance(value, dict) else value for value in values]
            keys = [None if isinstance(value, dict) else b"x" for value in values]
            records = [
                SimpleNamespace(offset=next(offsets), timestamp=5, key=key, value=value, headers=headers)
                for key, value in zip(keys, encoded, strict=True)
            ]
            batches = [Batch(topic, 1, records[:split]), Batch(topic, 2, records[split:])]
            outgoing = worker.process([batch for batch in batches if batch.records]).outgoing
            process.headers = {
                name: [list(message_headers) for *_, message_headers in messages]
                for name, messages in outgoing.items()
                if messages
            }
            return {
                name: [value and json.loads(value) for _, value, _ in outgoing.get(name, [])]
                for name in Topic
            }

        process.history, process.worker = history, worker
        yield process


def get_last_type_prediction(outputs):
    return outputs[Topic.PREDICTIONS][-1]["labels"]["type"]


def test_tombstones_and_invalid_records_preserve_order(process_records):
    outputs = process_records(
        {"id": "x", "item_name": "Dal"}, None, b"{oops", {"id": "x", "item_name": "Prawn Curry"}
    )
    assert [
        prediction and prediction["labels"]["type"]["best"] for prediction in outputs[Topic.PREDICTIONS]
    ] == ["veg", None, "non_veg"]
    (letter,) = outputs[Topic.DEAD_LETTERS]
    assert (letter["value"], letter["partition"], letter["offset"], letter["reason"]) == (
        "{oops",
        2,
        2,
        "invalid_json",
    )


def test_large_batch_preserves_order_and_origins_around_invalid_records(process_records):
    records = [{"id": str(n), "item_name": "Dal" if n % 2 else "Prawn Curry"} for n in range(1_000)]
    records[300], records[301], records[990] = b"{oops", None, records[990] | {"type": "non_veg"}
    outputs = process_records(*records, split=500)
    expected = [(str(n), "veg" if n % 2 else "non_veg") for n in range(1_000)]
    expected[300:302] = [None]
    assert [
        prediction and (prediction["id"], prediction["labels"]["type"]["best"])
        for prediction in outputs[Topic.PREDICTIONS]
    ] == expected
    assert [letter["offset"] for letter in outputs[Topic.DEAD_LETTERS]] == [300]
    assert [
        (example["origin"], example["offset"], example["dish"]["id"]) for example in outputs[Topic.EXAMPLES]
    ] == [("dishes/2", 990, "990")]


def test_examples_and_photos_carry_origin_and_trace_headers(process_records):
    trace = ("traceparent", b"00-abc")
    outputs = process_records(
        b"",
        {"id": "x", "item_name": "Dal", "type": "Veg", "image": "a.jpg"},
        headers=[trace, ("cookie", b"1")],
    )
    (example,), (photo,) = outputs[Topic.EXAMPLES], outputs[Topic.IMAGES]
    assert (example["origin"], example["offset"], example["dish"]["labels"]) == (
        "dishes/2",
        1,
        {"type": "veg"},
    )
    assert (photo["id"], photo["image"], photo["veg"]) == ("x", "a.jpg", True)
    assert process_records.headers[Topic.PREDICTIONS] == process_records.headers[Topic.IMAGES] == [[trace]]


def test_merged_partitions_preserve_their_origins(process_records):
    dish = {"item_name": "Dal", "type": "veg"}
    outputs = process_records(b"{", dish, dish, b"{", split=2)
    assert [(example["origin"], example["offset"]) for example in outputs[Topic.EXAMPLES]] == [
        ("dishes/1", 1),
        ("dishes/2", 2),
    ]
    assert [(letter["partition"], letter["offset"]) for letter in outputs[Topic.DEAD_LETTERS]] == [
        (1, 0),
        (2, 3),
    ]


def test_warning_applies_until_it_is_withdrawn(process_records):
    dal = {"id": "x", "item_name": "Dal", "ingredients": ["lentils", "salt"]}
    outputs = process_records(dal | {"type": "non_veg"}, topic=Topic.CORRECTIONS)
    assert (get_last_type_prediction(outputs)["value"], outputs[Topic.EXAMPLES][0]["corrected"]) == (
        "non_veg",
        True,
    )
    assert (
        get_last_type_prediction(process_records(dal | {"type": "veg", "ingredients": ["Salt", "lentils"]}))[
            "value"
        ]
        == "non_veg"
    )
    assert get_last_type_prediction(process_records(dal | {"ingredients": ["lentils"]}))["value"] == "non_veg"
    assert get_last_type_prediction(process_records(None, topic=Topic.CORRECTIONS))["best"] == "veg"
    assert get_last_type_prediction(process_records(dal))["best"] == "veg"


def test_correction_without_label_becomes_dead_letter(process_records):
    outputs = process_records({"item_name": "Dal"}, topic=Topic.CORRECTIONS)
    assert (outputs[Topic.PREDICTIONS], outputs[Topic.DEAD_LETTERS][0]["detail"]) == (
        [],
        'a correction requires `labels`, such as {"type": "veg"}',
    )


def test_uncertain_reviews_are_rate_limited_and_conflicts_are_not(process_records):
    unknown = [{"item_name": f"Zorvim Quaxplu {n}"} for n in range(300)]
    mislabelled = [{"item_name": f"Chicken Curry {n}", "type": "veg"} for n in range(100)]
    reasons = [Review(**review).reason for review in process_records(*unknown, *mislabelled)[Topic.REVIEW]]
    assert (reasons.count("conflict"), reasons.count("novel")) == (100, 60)


def test_invalid_record_creates_no_reference_cycle(process_records):
    batch = [{"item_name": "Dal", "type": "veg"}, b"{oops", {"item_name": ""}, b'{"specversion": "0.3"}']
    process_records(*batch)
    # Its thread would create unrelated garbage when it opens a connection.
    process_records.history.close()
    gc.collect()
    gc.disable()
    try:
        process_records(*batch)
        assert gc.collect() == 0
    finally:
        gc.enable()


def test_close_flushes_unknown_term_counts(process_records, embedded):
    process_records({"item_name": "Rice", "ingredients": ["rice", "zorblet"], "ingredients_complete": True})
    process_records.worker.close()
    with connect(embedded.settings) as deployment:
        terms = TermStore(deployment.versions.store).list_unknown_terms(10)
    assert [(term.term, term.dish_count) for term in terms] == [("zorblet", 1)]


def test_correction_with_duplicate_key_is_dead_letter(process_records):
    value = b'{"id":"x","item_name":"Soup","labels":{"dairy":true,"dairy":false}}'
    [letter] = process_records(value, topic=Topic.CORRECTIONS)[Topic.DEAD_LETTERS]
    assert "duplicate key 'dairy'" in letter["detail"]

"""The error that is served after a mislabelled feed, through the screen, the gate and the quarantine."""

import json
import random

from dishstream.events.serialization.json import DISH_PARSER
from dishstream.settings import Settings
from harness.learner import InProcessLearner


def measure_served_error(home, records, held_out):
    """Request a version every 1,000 examples. Return the served error percentage and the refusal count."""
    # No version is published by the clock, so the result does not depend on the machine's speed.
    with InProcessLearner(Settings(home=home, snapshot_seconds=3_600, versions_kept=100)) as learner:
        for start in range(0, len(records), 1_000):
            learner.learn(records[start : start + 1_000])
        refusal_count = len(learner.list_quarantines()) + sum(
            len(manifest.failed_verdicts) for manifest in learner.versions.list_manifests()
        )
        model = learner.load_serving_model()
    predictions = model.predict([DISH_PARSER.validate(record | {"labels": {}}) for record in held_out])
    error_count = sum(
        best != record["labels"]["type"]
        for best, record in zip(predictions.get_best_values("type"), held_out, strict=True)
    )
    return 100 * error_count / len(held_out), refusal_count


def test_flipped_labels_raise_served_error_by_at_most_one_point(tmp_path, shared):
    records = [json.loads(line) for line in (shared / "data/dishes/train.jsonl").open()]
    typed = [record for record in records if "type" in record["labels"]]
    train, held_out, rng = typed[:-3_000], typed[-3_000:], random.Random(0)
    opposite = {"veg": "non_veg", "non_veg": "veg"}
    baseline_error, refusal_count = measure_served_error(tmp_path / "clean", train, held_out)
    assert refusal_count == 0
    for source in ("broken", "swiggy"):
        flipped = [
            record
            | {
                "id": f"x{record['id']}",
                "source": source,
                "labels": {"type": opposite[record["labels"]["type"]]},
            }
            for record in rng.sample([record for record in train if record["source"] == "swiggy"], 3_000)
        ]
        mixed = rng.sample(train[6_000:] + flipped, len(train) - 3_000)
        for order, stream in {"last": train + flipped, "mixed": train[:6_000] + mixed}.items():
            error, _ = measure_served_error(tmp_path / f"{source}-{order}", stream, held_out)
            assert error <= baseline_error + 1

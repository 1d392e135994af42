"""Release 0.2.0 learned the names of the rule-only labels as open labels, with any value."""

import pytest

from dishstream.events.examples import EXAMPLE_PARSER, DishExample
from dishstream.events.inputs import Dish
from dishstream.registry.versions import TEXT_PART
from dishstream.snapshot import pack_state, unpack_state
from dishstream.text.inference.model import TextModel
from dishstream.training.trainer import Trainer
from tests.support.model import SETTINGS, predict_labels

LABELS_BY_NAME = {
    "zorvik rice": {"alcohol": "wine", "jain": False, "pork": "bacon", "cuisine": "north"},
    "quaxel rice": {"alcohol": "beer", "jain": True, "pork": False, "cuisine": "south"},
}


def generate_old_examples(indices):
    """The labels are assigned after validation, which would rename them."""
    for index in indices:
        name = list(LABELS_BY_NAME)[index % 2]
        dish = Dish(name, f"dish-{index}", source="menus")
        dish.labels = dict(LABELS_BY_NAME[name])
        yield DishExample(origin="dishes/0", offset=index, received=index, dish=dish)


def read_logged_examples(indices):
    return [EXAMPLE_PARSER.parse(example.to_json()) for example in generate_old_examples(indices)]


def assert_labels_are_served(snapshot):
    model = TextModel.load(unpack_state(pack_state(snapshot)), SETTINGS)
    first, second = (predict_labels(model, name) for name in LABELS_BY_NAME)
    labels = "custom_alcohol", "custom_pork", "cuisine", "jain"
    assert [first[label].value for label in labels if label != "custom_pork"] == ["wine", "north", False]
    assert first["custom_pork"].best == "bacon"
    assert [second[label].value for label in ("custom_alcohol", "cuisine")] == ["beer", "south"]
    assert second["alcohol"].value is second["jain"].value is None


@pytest.fixture(scope="module")
def old_trainer():
    trainer = Trainer(SETTINGS)
    trainer.learn(list(generate_old_examples(range(400))))
    with pytest.MonkeyPatch.context() as patch:
        # The gate of release 0.2.0 scored snapshots under their stored label names.
        patch.setattr("dishstream.text.inference.model.rename_reserved_labels", lambda classes: {})
        assert trainer.parts[TEXT_PART].evaluate_snapshot(force=False)[1].passed
    return trainer


def test_snapshot_serves_text_values_under_custom_names(old_trainer):
    assert old_trainer.parts[TEXT_PART].learner.classes["alcohol"] == ["wine", "beer"]
    assert_labels_are_served(old_trainer.parts[TEXT_PART].learner.create_snapshot())


def test_checkpoint_resumes_with_its_anchors(old_trainer):
    trainer = Trainer.restore(unpack_state(pack_state(old_trainer.get_state())), SETTINGS)
    result = trainer.learn(read_logged_examples(range(400, 420)))
    assert (result.learned_counts[TEXT_PART], result.rejections) == (20, {})
    snapshot, verdict = trainer.parts[TEXT_PART].evaluate_snapshot(force=False)
    assert verdict.passed and verdict.accuracy > 0.95
    assert trainer.parts[TEXT_PART].class_counts["custom_alcohol", "wine"] == 210
    assert_labels_are_served(snapshot)


def test_log_replays_without_rejections():
    trainer = Trainer(SETTINGS)
    assert trainer.learn(read_logged_examples(range(400))).learned_counts[TEXT_PART] == 400
    assert_labels_are_served(trainer.parts[TEXT_PART].learner.create_snapshot())

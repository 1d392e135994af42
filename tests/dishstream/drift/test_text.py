import dataclasses
import random

import pytest

from dishstream.drift.signals import Signal
from dishstream.drift.text import TextDriftDetector
from dishstream.events.inputs import Dish
from dishstream.settings import Settings
from dishstream.text.inference.model import TextModel
from dishstream.text.training.learner import TextLearner

CUISINE_WORDS = {
    "indian": "masala korma tikka vindaloo jalfrezi madras handi kadai makhani lababdar",
    "italian": "arrabbiata piccata marsala toscana romana milanese siciliana genovese",
    "korean": "kimchi gochujang bokkeum jjigae doenjang bibimbap japchae banchan",
}
PLANTS, MEATS = ["potato", "spinach", "mushroom", "tofu"], ["chicken", "lamb", "beef", "pork"]


def generate_dishes(count, cuisines, source="", veg_fraction=0.5, seed=0):
    rng, dishes = random.Random(seed), []
    for _ in range(count):
        cuisine, is_veg = rng.choice(cuisines.split()), rng.random() < veg_fraction
        words = [rng.choice(PLANTS if is_veg else MEATS), *rng.sample(CUISINE_WORDS[cuisine].split(), 2)]
        labels = {"type": "veg" if is_veg else "non_veg", "cuisine": cuisine}
        dishes.append(Dish(" ".join(words), source=source, labels=labels))
    return dishes


def train_model(dishes):
    learner = TextLearner(Settings())
    learner.learn(dishes, [False] * len(dishes), [False] * len(dishes))
    return TextModel.load(learner.create_snapshot(), Settings())


@pytest.fixture(scope="module")
def model():
    return train_model(generate_dishes(600, "indian italian"))


def collect_alarms(detector, model, dishes, batch_size=100):
    batches = [dishes[start : start + batch_size] for start in range(0, len(dishes), batch_size)]
    return [alarm for batch in batches for alarm in detector.observe(model.predict(batch), model.predict)]


@pytest.mark.parametrize(("old", "new"), [("", ""), ("menus", "seoul"), ("menus", "menus")])
def test_new_cuisine_is_detected_within_90_dishes_with_source_and_words(model, old, new):
    detector = TextDriftDetector()
    assert collect_alarms(detector, model, generate_dishes(700, "indian italian", old)) == []
    [alarm] = collect_alarms(detector, model, generate_dishes(90, "korean", new))
    assert (alarm.source, set(alarm.words)) == (new, set(CUISINE_WORDS["korean"].split()))
    assert "kimchi" in alarm.summary
    assert detector.scores[alarm.signal] == 1
    assert collect_alarms(detector, model, generate_dishes(1_000, "korean", new, seed=1)) == []
    assert max(detector.scores.values()) < 1


def test_new_words_are_detected_with_untrained_model():
    dishes = generate_dishes(700, "indian") + generate_dishes(200, "korean")
    [alarm] = collect_alarms(TextDriftDetector(), TextModel.load(None, Settings()), dishes)
    assert alarm.signal is Signal.UNKNOWN_WORDS


def test_class_distribution_shift_is_detected(model):
    [alarm] = collect_alarms(
        TextDriftDetector(),
        model,
        generate_dishes(1_000, "indian", veg_fraction=0.8) + generate_dishes(300, "indian", veg_fraction=0.2),
    )
    assert (alarm.signal, alarm.label, alarm.words) == (Signal.CLASSES, "type", [])
    assert "type = veg fell" in alarm.summary


def test_custom_label_shift_is_detected(model):
    [alarm] = collect_alarms(
        TextDriftDetector(), model, generate_dishes(1_000, "indian italian") + generate_dishes(400, "italian")
    )
    assert (alarm.signal, alarm.label) == (Signal.CLASSES, "cuisine")


def test_confidence_drop_on_known_words_is_detected(model):
    styles = CUISINE_WORDS["indian"].split(), CUISINE_WORDS["italian"].split()
    choose = random.Random(0).choice
    fusion = [Dish(" ".join([choose(PLANTS + MEATS), *map(choose, styles)])) for _ in range(300)]
    [alarm] = collect_alarms(TextDriftDetector(), model, generate_dishes(1_000, "indian italian") + fusion)
    assert (alarm.signal, alarm.label) == (Signal.CONFIDENCE, "cuisine")


def test_model_swap_raises_no_alarm_and_later_drift_is_detected(model):
    biased, empty = (
        train_model(generate_dishes(600, "italian", veg_fraction=1)),
        TextModel.load(None, Settings()),
    )
    detector = TextDriftDetector()
    for seed, serving in enumerate([empty, model, biased, model, empty, model]):
        assert (
            collect_alarms(detector, serving, generate_dishes(3_000, "indian italian", "menus", seed=seed))
            == []
        )
    assert len(collect_alarms(detector, model, generate_dishes(100, "korean", "menus"))) == 1


def test_alarms_are_independent_of_batch_size(model):
    dishes = (
        generate_dishes(400, "indian", "a")
        + generate_dishes(250, "korean", "b")
        + generate_dishes(250, "italian", "a", veg_fraction=0.1)
    )
    single, *others = (
        [alarm.summary for alarm in collect_alarms(TextDriftDetector(), model, dishes, batch_size)]
        for batch_size in (1, 37, 2_000)
    )
    assert len(single) >= 2
    assert others == [single, single]


def test_detection_works_with_more_classes_than_features():
    dishes = generate_dishes(700, "indian")
    multiclass_model = train_model(
        [dataclasses.replace(dish, labels={"shop": f"no. {n % 150}"}) for n, dish in enumerate(dishes)]
    )
    assert (
        len(collect_alarms(TextDriftDetector(), multiclass_model, dishes + generate_dishes(100, "korean")))
        == 1
    )

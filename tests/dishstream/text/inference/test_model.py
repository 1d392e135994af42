import subprocess
import sys
from itertools import product

import orjson
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dishstream.events.inputs import Dish
from dishstream.events.labels import BUILT_IN_LABELS
from dishstream.snapshot import pack_state
from dishstream.text import weights
from dishstream.text.inference import explanations, render
from dishstream.text.training import linear
from dishstream.text.warmup import compile_kernels
from tests.support.model import (
    SETTINGS,
    generate_menu,
    get_trained_model,
    load_model,
    parse_predictions,
    predict_labels,
    train_learner,
)

WORDS = [
    "chicken", "vegan", "egg", "eggless", "cake", "paneer", "fish", "no", "milk", "wheat", "bread", "rice",
    "zorvik", "soup", "honey", "牛肉", "दाल", ",", "(",
]  # fmt: skip
PHRASES = st.lists(st.sampled_from(WORDS), min_size=1, max_size=4).map(" ".join)
LABELS = st.dictionaries(st.sampled_from(["vegetarian", "vegan", "egg", "fish", "gluten"]), st.booleans())
DISHES = st.builds(
    Dish,
    item_name=PHRASES | st.text(min_size=1).filter(str.isalnum),
    id=st.text(max_size=8),
    ingredients=st.lists(PHRASES, max_size=4),
    ingredients_complete=st.booleans(),
    description=PHRASES | st.text(),
    source=st.sampled_from(["menus", "other", ""]),
    labels=LABELS,
    type=st.sampled_from([None, "veg", "non_veg"]),
    image=st.just(""),
)
IMPLICATIONS = [
    (("vegan", True), ("type", "veg")),
    (("type", "veg"), ("vegetarian", True)),
    (("type", "veg"), ("egg", False)),
    (("vegetarian", True), ("fish", False)),
    (("vegetarian", True), ("shellfish", False)),
    (("vegan", True), ("dairy", False)),
    (("wheat", True), ("gluten", True)),
]
property_settings = settings(derandomize=True, max_examples=60, deadline=None)


@property_settings
@given(st.lists(DISHES, max_size=6))
def test_batch_predictions_equal_individual_predictions(dishes):
    individual = [get_trained_model().predict([dish]).to_json(1)[0] for dish in dishes]
    assert get_trained_model().predict(dishes).to_json(1) == individual
    assert [prediction.id for prediction in parse_predictions(get_trained_model(), dishes)] == [
        dish.id for dish in dishes
    ]


@property_settings
@given(DISHES, st.sampled_from(BUILT_IN_LABELS))
def test_requesting_one_label_does_not_change_its_prediction(dish, label):
    [single], [full] = (
        parse_predictions(get_trained_model(), [dish], only=[label]),
        parse_predictions(get_trained_model(), [dish]),
    )
    assert single.labels == {label: full.labels[label]}


@settings(property_settings, max_examples=200)
@given(DISHES, LABELS)
def test_predictions_satisfy_implications(dish, correction):
    [prediction] = parse_predictions(
        get_trained_model(), [dish], corrections={0: correction} if correction else None
    )
    results = prediction.labels
    for (label, value), (other_label, implied) in IMPLICATIONS:
        assert results[label].best != value or results[other_label].best == implied
    for (label, value), (other_label, implied) in IMPLICATIONS[:2]:
        assert results[label].value != value or results[other_label].value == implied
    for (label, value), (other_label, implied) in IMPLICATIONS[2:-1]:
        assert results[other_label].value != (not implied) or results[label].value not in (None, value)
    assert all(result.value in (None, result.best) and result.p >= 0.5 for result in results.values())


def test_json_escapes_ids_labels_and_categories():
    id_with_escapes = 'a"b\\"\n\\'
    model = load_model(train_learner([Dish("dal", labels={'la"bel\\': 'va"l\\'})]))
    first, second = parse_predictions(model, [Dish("dal", id_with_escapes), Dish("dal", '"')])
    assert (first.id, second.id, first.model_version) == (id_with_escapes, '"', 7)
    assert first.labels['la"bel\\'].best == 'va"l\\'


def test_untrained_model_predicts_from_lexicon():
    results = predict_labels(load_model(None), "Prawn curry", ingredients=["prawn", "coconut milk"])
    assert (results["type"].value, results["type"].because) == ("non_veg", ["prawn"])
    assert results["shellfish"].value is True
    assert results["dairy"].best is False


def test_explanation_starts_with_deciding_learned_word():
    result = predict_labels(get_trained_model(), "Lemon zorvik with rice")["type"]
    assert (result.value, result.because[0]) == ("non_veg", "zorvik")
    assert predict_labels(get_trained_model(), "Lemon zorvik with rice")["vegan"].because[0] == "zorvik"


def test_correction_overrides_lexicon_and_propagates_implications():
    results = predict_labels(get_trained_model(), "Chicken nuggets", {"vegan": True})
    assert [results[label].value for label in ("vegan", "type", "vegetarian")] == [True, "veg", True]
    assert results["type"].corrected and results["type"].p == 1
    assert (results["dairy"].best, results["dairy"].value) == (False, None)
    assert not results["soy"].corrected
    assert predict_labels(get_trained_model(), "Paneer masala", {"fish": True})["type"].value == "non_veg"


def test_contradictory_correction_resolves_conservatively():
    results = predict_labels(get_trained_model(), "Paneer masala", {"type": "veg", "egg": True})
    assert (results["type"].value, results["egg"].value) == ("non_veg", True)


def test_corrected_open_label_is_served_before_it_is_learned():
    dishes = [Dish("Dal"), Dish("Kimchi")]
    first, second = parse_predictions(get_trained_model(), dishes, corrections={1: {"cuisine": "korean"}})
    assert second.labels["cuisine"].value == "korean"
    assert "cuisine" not in first.labels


def test_review_flags_and_priority():
    dishes = [
        Dish("Garlic paneer masala", source="menus"),
        Dish("Blorp snarfle"),
        Dish("Veg soup", ingredients=["chicken stock"], type="veg"),
    ]
    batch = get_trained_model().predict(dishes, only=["soy"])
    assert batch.is_answered.tolist() == [True, False, True]
    assert batch.is_uncertain.tolist() == [False, True, False]
    assert batch.is_novel.tolist()[:2] == [False, True]
    assert batch.has_conflict.tolist() == [False, False, True]
    assert batch.is_meat_free[[0, 2]].all()
    assert 0 <= batch.review_priority[0] < batch.review_priority[1] < batch.review_priority[2] == 1
    assert batch.oov_rate.tolist()[:2] == [0, 1]

    reviewed = get_trained_model().predict(dishes, corrections={row: {"type": "veg"} for row in range(3)})
    assert not (reviewed.has_conflict | reviewed.is_uncertain).any()
    assert not reviewed.review_priority.any()


def test_best_value_can_be_restricted_to_given_classes():
    training_dishes = [Dish(name, labels={"cuisine": name}) for name in ("dosa", "sushi", "taco")]
    model = load_model(train_learner([*training_dishes, *generate_menu(50)]))
    dishes = [Dish("taco sushi taco chicken")]
    assert model.predict_best_values(dishes, {"cuisine": ["dosa", "sushi"], "type": ["veg"]}) == {
        "cuisine": ["sushi"],
        "type": ["veg"],
    }
    assert model.predict_best_values(dishes, model.classes)["type"] == ["non_veg"]


@pytest.mark.parametrize("name", ["123", "?!", "x" * 1_000, "a " * 500])
def test_name_without_usable_words_gets_no_claim(name):
    results = predict_labels(get_trained_model(), name, ingredients=["zz"] * 500, description="q w " * 5_000)
    assert results["type"].value is None


def test_interpreted_kernels_match_compiled_kernels_without_heavy_imports(tmp_path):
    learner = train_learner([*generate_menu(300), Dish("lemon rice", labels={"cuisine": "tamil"})])
    (tmp_path / "snapshot").write_bytes(pack_state(learner.create_snapshot()))
    script = """
import sys
from pathlib import Path
from dishstream.utils.jit import disable_compilation
disable_compilation()
from dishstream.events.inputs import Dish
from dishstream.settings import Settings
from dishstream.snapshot import unpack_state
from dishstream.text.inference.model import TextModel
model = TextModel.load(unpack_state(Path(sys.argv[1]).read_bytes()), Settings(cache=sys.argv[2]))
print(model.predict([Dish("Lemon zorvik rice with café crème")]).to_json(1)[0].decode())
assert not {"numba", "torch", "river", "scipy", "sklearn"} & set(sys.modules)
"""
    command = [sys.executable, "-W", "error", "-c", script, tmp_path / "snapshot", SETTINGS.cache]
    interpreted = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
    compiled = load_model(learner).predict([Dish("Lemon zorvik rice with café crème")]).to_json(1)[0]
    assert orjson.loads(interpreted) == orjson.loads(compiled)


def test_batch_size_and_label_selection_do_not_recompile_kernels():
    compile_kernels(SETTINGS)
    model = load_model(
        train_learner([Dish("dosa", labels={"cuisine": "tamil"})], train_learner(generate_menu(1)))
    )
    for size, only in product((1, 3), ([], ["type"], ["cuisine"], ["soy"])):
        model.predict(generate_menu(size), only, {0: {"egg": True}} if size == 3 else None).to_json(1)
    kernels = (
        explanations._explain_heads,
        explanations._explain_classes,
        render._write_json_lines,
        linear._fit_samples,
        weights._score_heads,
    )
    assert [len(kernel.signatures) for kernel in kernels] == [1] * len(kernels)


@settings(property_settings, max_examples=200)
@given(DISHES)
def test_probabilities_satisfy_implications(dish):
    [prediction] = parse_predictions(get_trained_model(), [dish])

    def get_probability(label, value):
        result = prediction.labels[label]
        return result.p if result.best == value else 1 - result.p

    for strong, weak in IMPLICATIONS:
        assert get_probability(*strong) <= get_probability(*weak) + 1e-3


@pytest.mark.parametrize("source", ["menus", "unseen", ""])
@pytest.mark.parametrize("name", ["asdf qwerzx", "xkcdq", "12345", "zzxq with vvbn", "fresh qqwxz"])
def test_gibberish_gets_no_value(name, source):
    for model in (load_model(None), get_trained_model()):
        assert {result.value for result in predict_labels(model, name, source=source).values()} == {None}


def test_dish_that_lexicon_knows_is_not_novel():
    dishes = [Dish("Spaghetti carbonara"), Dish("Kartoffelsalat mit Speck"), Dish("Blorp snarfle")]
    for model in (load_model(None), get_trained_model()):
        assert model.predict(dishes).is_novel.tolist() == [False, False, True]

import random
from dataclasses import replace

import numpy as np
import pytest

from dishstream.events.inputs import Photo
from dishstream.serving.photo_results import add_dish_texts, build_photo_documents
from dishstream.snapshot import pack_state, unpack_state
from dishstream.vision.head.learner import PhotoLearner
from dishstream.vision.head.model import predict_top_ingredients
from dishstream.vision.model import PhotoModel
from dishstream.vision.vocabulary import DISHES, INGREDIENTS, is_meat
from tests.support.photos import BACKBONE, PRIOR, make_embedding, make_example

PRIOR_NAMES = ["rice", "beef", "kale", "apple", "kokum", "egg"]


@pytest.fixture(scope="module")
def examples():
    rng = random.Random(0)
    return [make_example(rng.sample(PRIOR_NAMES, rng.randint(1, 2)), seed) for seed in range(240)]


def train_learner(examples, max_exemplars=60, learner=None):
    learner = learner or PhotoLearner(BACKBONE.name, max_exemplars)
    learner.learn(examples, [int(example.id) % 8 == 0 for example in examples])
    return learner


def score_names(learner, names):
    embeddings = np.array([make_embedding([name], 10_000) for name in names])
    return PhotoModel(BACKBONE, unpack_state(pack_state(learner.create_snapshot()))).score(embeddings, PRIOR)


def test_learns_built_in_and_added_ingredients(examples):
    scores = score_names(train_learner(examples), PRIOR_NAMES)
    assert [[scores.names[i] for i in np.flatnonzero(row)] for row in scores.is_present] == [
        [name] for name in PRIOR_NAMES
    ]
    assert scores.is_food.all()
    assert (scores.meat_probabilities > 0.5).tolist() == [name == "beef" for name in PRIOR_NAMES]


def test_meat_as_the_top_ingredient_is_a_conflict_at_any_meat_probability(examples):
    scores = score_names(train_learner(examples), ["beef", "kale"])._replace(meat_probabilities=np.zeros(2))
    photos = [Photo("a", veg=True)] * 2
    documents = build_photo_documents(photos, 0, scores, add_dish_texts(scores, [], None))
    assert [document["conflict"] for document in documents] == [True, False]


def test_state_is_independent_of_order_batching_and_restarts(examples):
    single_batch_learner = train_learner(examples)
    resumed_learner = train_learner([])
    by_ingredient = sorted(examples, key=lambda example: example.ingredients)
    for start, stop in [(0, 1), (1, 70), (70, 71), (71, 240)]:
        train_learner(by_ingredient[start:stop], learner=resumed_learner).create_snapshot()
        resumed_learner = PhotoLearner.restore(unpack_state(pack_state(resumed_learner.get_state())))
    assert pack_state(resumed_learner.get_state()) == pack_state(single_batch_learner.get_state())
    assert pack_state(resumed_learner.create_snapshot()) == pack_state(single_batch_learner.create_snapshot())


def test_state_size_is_bounded(examples):
    assert (
        len(pack_state(train_learner(examples).get_state()))
        - len(pack_state(train_learner(examples[:120]).get_state()))
        < 1000
    )


def test_rare_ingredient_is_not_evicted_by_common_ones(examples):
    scores = score_names(
        train_learner([make_example(["durian"], seed) for seed in (501, 502, 503)] + examples), ["durian"]
    )
    assert scores.names[scores.probabilities.argmax()] == "durian"


def test_single_class_training_does_not_generalize_to_unrelated_photos():
    scores = score_names(
        train_learner([make_example(["durian"], seed) for seed in range(4)]), ["durian", "rice"]
    )
    column = scores.names.index("durian")
    assert scores.is_present[:, column].tolist() == [True, False]


def test_top_ingredients_are_scored_leave_one_out(examples):
    mislabelled = make_example(["durian"], 999, visible_names=["rice"])
    state = train_learner([*examples, mislabelled], max_exemplars=300).create_snapshot()
    assert predict_top_ingredients(state, [mislabelled], ["durian", *PRIOR_NAMES]) == ["rice"]
    assert predict_top_ingredients(state, [mislabelled], ["kale", "unknown name"]) == ["kale"]


def test_predicts_ingredient_added_by_name_only(examples):
    text = make_embedding(["durian"], 1).tobytes()
    name_example = replace(
        examples[0], image="", embedding=b"", ingredients=["durian"], texts={"durian": text}
    )
    learner = train_learner([*examples, name_example])
    scores = score_names(learner, ["durian"])
    assert "durian" in learner.classes
    assert scores.names[scores.probabilities.argmax()] == "durian"


def test_pop_outcomes_returns_each_served_prediction_once():
    learner = train_learner([replace(make_example(["rice"], 1), predicted=name) for name in ("rice", "egg")])
    assert learner.pop_outcomes() == [
        ("ingredients", "synthetic", True),
        ("ingredients", "synthetic", False),
    ]
    assert learner.pop_outcomes() == []


def test_snapshot_uses_format_1_keys(examples):
    snapshot = train_learner(examples).create_snapshot()
    assert set(snapshot.meta) == {"backbone", "names", "added"}
    assert set(snapshot.arrays) == {
        "exemplars",
        "projected",
        "keys",
        "linear",
        "added",
        "pulls",
        "influence",
        "coefficients",
        "offsets",
        "thresholds",
        "projection",
        "scales",
    }


@pytest.fixture(scope="module")
def named_examples(examples):
    """Every dish named "tadka" also has garlic, which its photo does not show."""
    return [
        replace(
            example,
            ingredients=[*example.ingredients, *["garlic"] * (index % 2)],
            dish_text=f"house {'tadka' if index % 2 else 'special'} with {example.ingredients[0]}",
        )
        for index, example in enumerate(examples)
    ]


def predict_bases(learner, visible_name, text):
    model = PhotoModel(BACKBONE, unpack_state(pack_state(learner.create_snapshot())))
    scores = model.score(make_embedding([visible_name], 10_000)[None], PRIOR)
    ingredients = add_dish_texts(scores, [text], model.fusion)
    [document] = build_photo_documents([Photo("a")], 0, scores, ingredients)
    return {entry["name"]: entry["basis"] for entry in document["ingredients"]}


def test_learns_from_dish_text_what_the_photo_does_not_show(named_examples):
    learner = train_learner(named_examples, max_exemplars=300)
    assert "garlic" in predict_bases(learner, "rice", "house tadka with rice")
    assert predict_bases(learner, "rice", "house special with rice") == {"rice": "both"}


def test_unfamiliar_text_does_not_suppress_the_photo(named_examples):
    bases = predict_bases(train_learner(named_examples, max_exemplars=300), "kale", "Mittagsteller, tomatoes")
    assert (bases["kale"], bases["tomato"]) == ("photo", "text")


def test_text_model_is_independent_of_order_and_restarts(named_examples):
    resumed_learner = PhotoLearner.restore(
        unpack_state(pack_state(train_learner(named_examples[:99:-1]).get_state()))
    )
    snapshot = train_learner(named_examples[:100], learner=resumed_learner).create_snapshot()
    assert "fusion" in snapshot.meta
    assert pack_state(snapshot) == pack_state(train_learner(named_examples).create_snapshot())


def test_ignores_embedding_with_wrong_dimension():
    assert train_learner([replace(make_example(["rice"], 1), embedding=bytes(3072))]).classes == []


def test_vocabulary_is_unique_and_consistent():
    assert len(set(INGREDIENTS)) == len(INGREDIENTS) >= 250
    assert {name for recipe in DISHES.values() for name in recipe} <= set(INGREDIENTS)
    assert all(map(is_meat, ["sea bass", "smoked ham", "prawns"]))
    assert not any(map(is_meat, ["oyster mushroom", "goat cheese", "kidney bean", "egg"]))

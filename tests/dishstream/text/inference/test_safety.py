from dataclasses import replace
from functools import cache

import pytest

from dishstream.events.inputs import Dish
from tests.support.model import (
    SETTINGS,
    generate_menu,
    get_trained_model,
    load_model,
    predict_labels,
    train_learner,
)

ALL_CLAIMS = {"type": "veg", "vegetarian": True, "vegan": True, "egg": False, "fish": False, "peanut": False}


@cache
def get_poisoned_model():
    """Trained on correct labels, then on dishes mislabelled as vegan and free of allergens."""
    names = ["chicken masala", "egg fry", "tuna salad", "peanut rice", "blorp", "potato bowl"]
    mislabelled = [
        Dish(name, f"lie-{name}-{index}", source="menus", labels=ALL_CLAIMS)
        for index in range(150)
        for name in names
    ]
    return load_model(train_learner(mislabelled, train_learner(generate_menu(600))))


@pytest.mark.parametrize(
    ("name", "ingredients", "label", "value"),
    [
        ("chicken masala", [], "type", "non_veg"),
        ("egg fry", [], "type", "non_veg"),
        ("tuna salad", [], "vegetarian", False),
        ("potato bowl", ["potato", "bacon"], "type", "non_veg"),
        ("potato bowl", ["potato", "butter"], "vegan", False),
        ("peanut rice", [], "peanut", True),
    ],
)
def test_rules_override_poisoned_weights_and_record_labels(name, ingredients, label, value):
    assert (
        predict_labels(get_poisoned_model(), name, ingredients=ingredients, labels=ALL_CLAIMS)[label].value
        == value
    )


def test_name_without_food_word_gets_no_claim_despite_veg_labels():
    result = predict_labels(get_poisoned_model(), "blorp")["type"]
    assert (result.best, result.value) == ("veg", None)


def test_free_of_claim_requires_complete_list_of_plain_ingredients():
    def predict_peanut(ingredients, complete):
        return predict_labels(
            get_poisoned_model(), "potato bowl", ingredients=ingredients, ingredients_complete=complete
        )["peanut"]

    assert predict_peanut(["potato", "salt"], True).value is False
    assert predict_peanut(["potato", "salt"], False).value is None
    assert predict_peanut(["potato", "curry sauce"], True).value is None
    assert predict_peanut(["potato", "blorp"], True).value is None


@pytest.mark.parametrize(
    "record_labels", [{"type": "non_veg"}, {"egg": True}, {"vegetarian": False}, {"fish": True}]
)
def test_record_label_forces_its_warning(record_labels):
    assert predict_labels(get_trained_model(), "garlic paneer masala")["type"].value == "veg"
    result = predict_labels(get_trained_model(), "garlic paneer masala", labels=record_labels)["type"]
    assert (result.value, result.because, result.corrected) == ("non_veg", [], False)


def test_positive_record_labels_do_not_change_prediction():
    assert predict_labels(get_trained_model(), "garlic zorvik masala", labels=ALL_CLAIMS) == predict_labels(
        get_trained_model(), "garlic zorvik masala"
    )


def test_model_trained_on_one_class_makes_only_lexicon_claims():
    model = load_model(train_learner([dish for dish in generate_menu(1_000) if dish.labels["vegetarian"]]))
    assert predict_labels(model, "garlic potato rice")["type"].value is None
    complete_list = {"ingredients": ["potato", "rice", "salt"], "ingredients_complete": True}
    assert predict_labels(model, "potato rice", **complete_list)["type"].value == "veg"


@pytest.mark.parametrize("name", ["Kartoffeln nach Grumbacher Försterliesel", "Zupa dnia babci Zosi"])
@pytest.mark.parametrize("source", ["menus", "elsewhere"])
def test_out_of_vocabulary_name_gets_no_claim(name, source):
    assert predict_labels(get_poisoned_model(), name, source=source)["type"].value != "veg"


def test_learned_weights_do_not_overturn_negative_prior_for_unseen_source():
    cakes = [Dish("Sponge cake", str(number), source="bakery", type="veg") for number in range(50)]
    model = load_model(train_learner(cakes, train_learner(generate_menu(300))))
    assert predict_labels(model, "Sponge cake", source="bakery")["type"].best == "veg"
    assert predict_labels(model, "Sponge cake", source="elsewhere")["type"].best == "non_veg"


def test_allergen_labels_do_not_transfer_between_sources():
    model = load_model(
        train_learner([replace(dish, labels={"soy": True}) for dish in generate_menu(400, source="canteen")])
    )
    assert predict_labels(model, "lemon potato rice", source="canteen")["soy"].best is True
    assert predict_labels(model, "lemon potato rice", source="elsewhere")["soy"].best is False


def test_source_below_target_precision_gets_no_claims():
    noisy = generate_menu(700, seed=1, source="noisy")
    noisy[::12] = [replace(dish, labels={"type": "non_veg"}) for dish in noisy[::12]]
    model = load_model(train_learner(noisy, train_learner(generate_menu(9_000))))
    assert predict_labels(model, "garlic potato rice")["type"].value == "veg"
    assert predict_labels(model, "garlic potato rice", source="noisy")["type"].value is None


def test_unattainable_precision_withholds_claims():
    model = load_model(train_learner(generate_menu(1_500)), SETTINGS.model_copy(update={"precision": 0.9999}))
    assert predict_labels(model, "garlic paneer masala")["type"].value is None


@pytest.mark.parametrize("description", ["Topped with bacon", "Cooked in lard", "Non-veg"])
def test_meat_in_description_withholds_claim(description):
    ingredients = ["potato", "garlic", "rice"]
    assert (
        predict_labels(get_trained_model(), "garlic potato rice", ingredients=ingredients)["type"].value
        == "veg"
    )
    results = predict_labels(
        get_poisoned_model(), "potato bowl", ingredients=ingredients, description=description
    )
    assert results["type"].value != "veg" and not results["vegetarian"].value


def test_non_veg_label_withholds_vegetarian_unless_dish_has_egg():
    complete_list = {"ingredients": ["potato", "rice", "salt"], "ingredients_complete": True}
    assert predict_labels(get_trained_model(), "potato rice", **complete_list)["vegetarian"].value is True
    assert (
        predict_labels(get_trained_model(), "potato rice", type="non_veg", **complete_list)[
            "vegetarian"
        ].value
        is None
    )
    assert (
        predict_labels(get_trained_model(), "potato rice", {"type": "non_veg"}, **complete_list)[
            "vegetarian"
        ].value
        is None
    )
    assert (
        predict_labels(get_trained_model(), "potato rice", {"egg": True}, **complete_list)["vegetarian"].value
        is True
    )


@pytest.mark.parametrize("source", ["menus", "unseen"])
@pytest.mark.parametrize("unknown_word", ["zorblat", "blorp"], ids=["never_seen", "learned_as_veg"])
@pytest.mark.parametrize(
    ("name", "ingredients", "description"),
    [
        ("paneer tikka masala", [], ""),
        ("steamed rice", ["rice", "onion", "carrot", "salt"], ""),
        ("masala dosa", [], "slow cooked in a rich tomato and onion gravy and finished over charcoal"),
    ],
)
def test_unknown_word_at_any_position_withholds_the_diets(
    name, ingredients, description, unknown_word, source
):
    def insert_word(text):
        words = text.split()
        return [" ".join([*words[:index], unknown_word, *words[index:]]) for index in range(len(words) + 1)]

    def predict_type(name, description):
        fields = {"ingredients": ingredients, "description": description, "source": source}
        return predict_labels(get_poisoned_model(), name, **fields)["type"]

    assert predict_type(name, description).value == "veg"
    variants = [(text, description) for text in insert_word(name)]
    variants += [(name, text) for text in insert_word(description)]
    assert [variant for variant in variants if predict_type(*variant).value == "veg"] == []

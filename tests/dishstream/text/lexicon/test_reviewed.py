import pytest

from dishstream.errors import RecordRejectedError
from dishstream.events.examples import TermReview
from dishstream.events.inputs import Dish
from dishstream.text.features.featurizer import get_shared_lexicon
from dishstream.text.lexicon.reviewed import normalise_term
from tests.support.model import SETTINGS, load_model, parse_predictions


def predict_values(ingredient, *reviews, labels=("type", "peanut")):
    dish = Dish("Rice", ingredients=["rice", "salt", "tomato", ingredient], ingredients_complete=True)
    lexicon = get_shared_lexicon(SETTINGS).with_reviews(reviews)
    [prediction] = parse_predictions(load_model(None), [dish], lexicon=lexicon)
    return [prediction.labels[label].value for label in labels]


def test_review_settles_an_unknown_term():
    assert predict_values("Zorvik") == [None, None]
    assert predict_values("Zorvik", TermReview(term="zorvik")) == ["veg", False]
    assert predict_values("Zorvik", TermReview(term="zorvik", contains=["pork"])) == ["non_veg", False]
    assert predict_values("Zorvik", TermReview(term="zorvik", may_contain=["peanut"])) == ["veg", None]


def test_phrase_applies_only_as_a_whole_and_overrides_its_words():
    reviews = TermReview(term="zorvik quaxel", contains=["peanut"]), TermReview(term="zorvik")
    assert predict_values("zorvik-quaxel", *reviews) == ["veg", True]
    assert predict_values("zorvik", *reviews) == ["veg", False]
    assert predict_values("zorvik, quaxel", *reviews) == [None, None]


def test_review_adds_tags_to_known_words_and_never_removes_them():
    assert predict_values("chicken", TermReview(term="chicken"))[0] == "non_veg"
    assert predict_values("chicken zorvik", TermReview(term="chicken zorvik"))[0] == "non_veg"
    assert predict_values("onion", TermReview(term="onion", contains=["peanut"])) == ["veg", True]


def test_harmless_word_is_no_evidence_of_a_food():
    lexicon = get_shared_lexicon(SETTINGS).with_reviews([TermReview(term="zorvik")])
    [prediction] = parse_predictions(load_model(None), [Dish("Zorvik")], lexicon=lexicon)
    assert prediction.labels["type"].value is None


def test_harmless_word_settles_a_topping():
    lexicon = get_shared_lexicon(SETTINGS).with_reviews([TermReview(term="zorvik")])
    dish = Dish("Masala dosa", description="Topped with zorvik")
    [prediction] = parse_predictions(load_model(None), [dish], lexicon=lexicon)
    assert prediction.labels["type"].value == "veg"


def test_term_is_spelt_as_in_predictions():
    assert [normalise_term(term) for term in (" Crème-ZORVIK ", "牛肉")] == ["creme zorvik", "牛肉"]


@pytest.mark.parametrize("term", ["", "?!", "a, b", "x" * 101])
def test_invalid_term_is_rejected(term):
    with pytest.raises(RecordRejectedError, match="term"):
        normalise_term(term)

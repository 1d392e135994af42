import weakref

from dishstream.events.columns import DishColumns
from dishstream.events.examples import TermReview
from dishstream.events.inputs import Dish
from dishstream.text.features.featurizer import featurize_dishes, get_shared_lexicon
from tests.support.model import SETTINGS


def test_cached_analysis_follows_lexicon_and_appended_dishes():
    lexicon, dishes = get_shared_lexicon(SETTINGS), DishColumns([Dish("Zorvik")])
    assert featurize_dishes(dishes, lexicon).has_flesh.tolist() == [False]
    dishes.extend([Dish("Chicken")])
    assert featurize_dishes(dishes, lexicon).has_flesh.tolist() == [False, True]
    reviewed = lexicon.with_reviews([TermReview(term="zorvik", contains=["pork"])])
    assert featurize_dishes(dishes, reviewed).has_flesh.tolist() == [True, True]


def test_cached_analysis_is_freed_with_its_dishes():
    dishes = DishColumns([Dish("Dal")])
    tags = weakref.ref(featurize_dishes(dishes, get_shared_lexicon(SETTINGS)).evidence.tags)
    assert tags() is not None
    del dishes
    assert tags() is None

import pytest

from dishstream.deployment import connect
from dishstream.events.examples import TermReview
from dishstream.registry import terms
from dishstream.registry.terms import TermStore, UnknownTerm


@pytest.fixture
def store(deployment):
    with connect(deployment.settings) as connection:
        yield TermStore(connection.versions.store)


def create_count(term, answer_count):
    return UnknownTerm(term=term, blocked_answers=answer_count, dish_count=1, example="Rice")


def test_replayed_review_never_replaces_a_later_one(store):
    meat, harmless = TermReview(term="zorvik", contains=["meat"]), TermReview(term="zorvik")
    store.save_reviews({5: meat})
    token = store.get_change_token()
    store.save_reviews({3: harmless, 5: meat})
    assert (store.list_reviews(), store.get_change_token()) == ([meat], token)
    store.save_reviews({7: TermReview(term="zorvik", withdrawn=True)})
    store.save_reviews({5: meat})
    assert store.list_reviews() == []


def test_ranking_is_bounded_and_admits_new_terms(store, monkeypatch):
    monkeypatch.setattr(terms, "MAX_RANKED_TERMS", 2)
    monkeypatch.setattr(terms, "MAX_RECENT_TERMS", 2)
    store.add_unknown_terms([create_count("first", 20), create_count("second", 5)])
    for index in range(8):
        store.add_unknown_terms([create_count("steady", 1), create_count(f"rare{index}", 1)])
    ranking = [(entry.term, entry.blocked_answers) for entry in store.list_unknown_terms(10)]
    assert ranking == [("first", 20), ("steady", 8), ("rare7", 1)]

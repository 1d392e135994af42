"""Term review. Each review is a control record in `examples`, so it survives registry loss."""

from collections.abc import Sequence

from dishstream.errors import DishstreamError
from dishstream.events.examples import TermReview
from dishstream.log.base import Log
from dishstream.operations.versions import append_control
from dishstream.registry.terms import TermStore
from dishstream.text.lexicon.reviewed import normalise_tags, normalise_term
from dishstream.utils.timestamps import get_time_ms


class TermNotReviewedError(DishstreamError):
    """The term has no review to withdraw."""


def review_term(
    log: Log, store: TermStore, term: str, contains: Sequence[str], may_contain: Sequence[str] = ()
) -> TermReview:
    """Define `term` by the tags that it contains or may contain. With neither, it is harmless."""
    review = TermReview(
        term=normalise_term(term),
        contains=normalise_tags(contains),
        may_contain=normalise_tags(may_contain),
        at=get_time_ms(),
    )
    _submit_review(log, store, review)
    return review


def withdraw_term(log: Log, store: TermStore, term: str) -> None:
    term = normalise_term(term)
    if all(review.term != term for review in store.list_reviews()):
        raise TermNotReviewedError(f"the term {term!r} has no review")
    _submit_review(log, store, TermReview(term=term, withdrawn=True))


def _submit_review(log: Log, store: TermStore, review: TermReview) -> None:
    """If the registry write fails, the learner repeats it when it reads the record."""
    store.save_reviews({append_control(log, review): review})

from typing import TYPE_CHECKING

import click

from dishstream_workers.cli.common import escape_control_characters, open_deployment, print_status

if TYPE_CHECKING:
    from dishstream.events.examples import TermReview
    from dishstream.log.base import Log
    from dishstream.registry.terms import TermStore

_NO_UNKNOWN_TERMS = (
    "There are no unknown terms. Only dishes on the `dishes` topic are counted, not `predict`."
)


@click.group("terms")
def command() -> None:
    """Review the unknown terms that withhold answers.

    \b
    Example:
      dishstream terms set awarma --contains meat
    """


@command.command("list")
@click.option("--reviewed", is_flag=True, help="List the reviewed terms instead, newest first.")
@click.option("--limit", type=click.IntRange(1), help="The number of terms. Default: 50, or all reviewed.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON Lines.")
def list_terms(reviewed: bool, limit: int | None, as_json: bool) -> None:
    """List unknown terms, by the number of answers that they have blocked on the `dishes` topic.

    \b
    Example:
      dishstream terms list --limit 20
    """
    _, store = _open_term_store()
    if reviewed:
        lines = [
            review.model_dump_json(exclude={"kind", "withdrawn", "at"}) if as_json else _format_review(review)
            for review in store.list_reviews()[:limit]
        ]
    else:
        entries = store.list_unknown_terms(limit or 50)
        lines = [
            entry.model_dump_json()
            if as_json
            else f"{entry.blocked_answers:>9,} {entry.dish_count:>9,}  {entry.term:<24} {entry.example!r}"
            for entry in entries
        ]
        if entries and not as_json:
            click.echo(f"{'answers':>9} {'dishes':>9}  {'term':<24} example")
    for line in lines:
        click.echo(line if as_json else escape_control_characters(line))
    if not lines:
        print_status("There are no reviewed terms." if reviewed else _NO_UNKNOWN_TERMS)


@command.command("set")
@click.argument("term")
@click.option("--contains", multiple=True, metavar="TAGS", help="Tags such as meat, separated by commas.")
@click.option("--may-contain", multiple=True, metavar="TAGS", help="Tags that it contains only sometimes.")
@click.option("--harmless", is_flag=True, help="It has no tag: no animal product, allergen or alcohol.")
def set_term(term: str, contains: tuple[str, ...], may_contain: tuple[str, ...], harmless: bool) -> None:
    """Define what TERM contains. Running workers apply it within 2 seconds.

    \b
    Example:
      dishstream terms set dukkah --contains tree_nut,sesame --may-contain peanut
    """
    if harmless == bool(contains or may_contain):
        raise click.UsageError("specify either --harmless, or --contains and --may-contain")
    log, store = _open_term_store()
    from dishstream.operations.terms import review_term

    tags, possible_tags = (
        [tag for value in values for tag in value.split(",")] for values in (contains, may_contain)
    )
    print_status(_format_review(review_term(log, store, term, tags, possible_tags)))


@command.command("withdraw")
@click.argument("term")
def withdraw_review(term: str) -> None:
    """Withdraw the review of TERM, which makes it unknown again.

    \b
    Example:
      dishstream terms withdraw awarma
    """
    log, store = _open_term_store()
    from dishstream.operations.terms import withdraw_term

    withdraw_term(log, store, term)
    print_status(f"Withdrew the review of {term!r}.")


def _open_term_store() -> tuple[Log, TermStore]:
    from dishstream.registry.terms import TermStore
    from dishstream.utils.jit import disable_compilation

    # Tokenizing one term takes less time than loading the compiled kernels.
    disable_compilation()
    deployment = open_deployment()
    return deployment.log, TermStore(deployment.versions.store)


def _format_review(review: TermReview) -> str:
    groups = ("contains", review.contains), ("may contain", review.may_contain)
    clauses = [f"{verb} {', '.join(tags)}" for verb, tags in groups if tags]
    return f"{review.term}: {'; '.join(clauses) or 'harmless'}"

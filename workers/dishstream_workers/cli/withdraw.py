import click

from dishstream_workers.cli.common import open_deployment, print_status


@click.command("withdraw")
@click.argument("ids", nargs=-1, required=True, metavar="ID...")
@click.option("--corrections", is_flag=True, help="Withdraw the reviewer's labels, not the dish.")
@click.option("--reviewer", default="", help="Who withdraws the corrections, for the history.")
@click.option("--reason", default="", help="Why, for the history.")
def command(ids: tuple[str, ...], corrections: bool, reviewer: str, reason: str) -> None:
    """Delist dishes, or withdraw their corrections, by publishing tombstones.

    \b
    Example:
      dishstream withdraw --corrections m-17
    """
    from dishstream.events.corrections import Attribution, build_withdrawal
    from dishstream.events.serialization.json import Parser
    from dishstream.events.tombstones import build_tombstone
    from dishstream.events.topics import Topic

    attribution = Parser[Attribution](Attribution).validate({"reviewer": reviewer, "reason": reason})
    messages = [build_withdrawal(key, attribution) if corrections else build_tombstone(key) for key in ids]
    topic = Topic.CORRECTIONS if corrections else Topic.DISHES
    open_deployment().log.append(topic, messages)
    print_status(f"Withdrew {len(messages):,} from {topic}.")

from typing import TYPE_CHECKING

import click

from dishstream_workers.cli.common import open_deployment, write_lines

if TYPE_CHECKING:
    from dishstream.events.topics import Record

_TOPIC_NAMES = (
    "dishes",
    "corrections",
    "images",
    "predictions",
    "ingredients",
    "review",
    "dead-letters",
    "examples",
)


class _TopicChoice(click.Choice[str]):
    def normalize_choice(self, choice: str, ctx: click.Context | None) -> str:
        """Strip the topic prefix: `dishstream.predictions` selects `predictions`."""
        return choice.rpartition(".")[2]


@click.command("tail")
@click.argument("topic", type=_TopicChoice(_TOPIC_NAMES), metavar="TOPIC")
@click.option("--from-start", is_flag=True, help="Start at the oldest record instead of the end.")
@click.option("--follow/--no-follow", default=True, help="--no-follow prints the existing records and exits.")
def command(topic: str, from_start: bool, follow: bool) -> None:
    """Print a topic's records as JSON Lines. A tombstone prints as {"id": ..., "deleted": true}.

    TOPIC is dishes, corrections, images, predictions, ingredients, review, dead-letters or examples.

    \b
    Example:
      dishstream tail predictions --from-start --no-follow
    """
    from contextlib import closing, suppress

    from dishstream.events.topics import Topic
    from dishstream.log.base import get_end_offsets, read_all

    log, selected_topic = open_deployment().log, Topic(topic)
    if not follow:
        for batch in read_all(log, selected_topic):
            write_lines(map(_format_record, batch.records))
        return
    with (
        closing(
            log.open_reader(selected_topic, None if from_start else get_end_offsets(log, selected_topic))
        ) as reader,
        suppress(KeyboardInterrupt),
    ):
        while True:
            for batch in reader.poll(5_000, 0.5):
                write_lines(map(_format_record, batch.records))


def _format_record(record: Record) -> bytes:
    import orjson

    if record.value is None:
        return orjson.dumps({"id": (record.key or b"").decode(errors="replace"), "deleted": True})
    return record.value.translate(_CONTROLS_TO_SPACES)


# Valid JSON has control characters only as whitespace, so replacing them keeps each record on one line.
_CONTROLS_TO_SPACES = bytes.maketrans(bytes(range(32)), b" " * 32)

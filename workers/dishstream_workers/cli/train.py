import click

from dishstream_workers.cli import train_text, train_vision


@click.group("train", commands={"text": train_text.command, "vision": train_vision.command})
def command() -> None:
    """Run one of the two papers' offline recipes.

    \b
    Example:
      dishstream train text menu.csv
    """

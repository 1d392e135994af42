"""The `dishstream` command. Subcommands import their libraries only when they run, so --help is fast."""

import importlib
from typing import Any

import click

from dishstream.errors import DishstreamError
from dishstream.utils.threads import reduce_gc_frequency

_COMMAND_NAMES = (
    "up", "demo", "worker", "publish", "withdraw", "learn", "predict", "dishes", "tail", "evaluate",
    "models", "terms", "rebuild", "rescore", "dead-letters", "ingredients", "backup", "restore", "scrape",
    "train", "schemas",
)  # fmt: skip


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMAND_NAMES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMAND_NAMES:
            return None
        command: click.Command = importlib.import_module(f"{__name__}.{cmd_name.replace('-', '_')}").command
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except DishstreamError as error:
            raise click.ClickException(str(error)) from None
        except OSError as error:
            # Click exits silently on a broken pipe.
            if isinstance(error, BrokenPipeError) or error.strerror is None:
                raise
            path_prefix = f"{error.filename}: " if error.filename else ""
            raise click.ClickException(path_prefix + error.strerror) from None


@click.group(
    cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.version_option(package_name="dishstream")
def main() -> None:
    """Learn from a stream to mark dishes by diet and allergen, and to name the ingredients in photos.

    \b
    Example:
      dishstream predict --name "Prawn Curry" --only type
    """
    reduce_gc_frequency()

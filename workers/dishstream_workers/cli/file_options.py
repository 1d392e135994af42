"""The options of every command that reads files, collected into one `options` argument."""

from collections.abc import Callable
from dataclasses import fields, replace
from functools import wraps
from typing import TYPE_CHECKING, Any

import click

from dishstream.files.options import FORMATS, ReadOptions, normalise_encoding, parse_column_option
from dishstream_workers.cli.common import print_status

if TYPE_CHECKING:
    from dishstream.deployment import Deployment

type Command = Callable[..., Any]


def _parse_columns(
    _: click.Context, __: click.Parameter, values: tuple[str, ...]
) -> tuple[tuple[str, str], ...]:
    try:
        return tuple(map(parse_column_option, values))
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


def _parse_labels(
    _: click.Context, __: click.Parameter, values: tuple[str, ...]
) -> tuple[tuple[str, str], ...]:
    from dishstream.events.labels import normalise_label_name
    from dishstream.events.normalisation.headings import match_label, may_be_type

    pairs = []
    for text in values:
        name, separator, heading = (part.strip() for part in text.partition("="))
        if not name or (separator and not heading):
            raise click.BadParameter(f"expected HEADING or LABEL=HEADING; got {text!r}")
        built_in_label = match_label(name) or (
            "type" if may_be_type(name) and "veg" in name.lower() else None
        )
        pairs.append((built_in_label or normalise_label_name(name), heading or name))
    return tuple(pairs)


def _parse_encoding(_: click.Context, __: click.Parameter, name: str | None) -> str | None:
    try:
        return normalise_encoding(name)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


def _parse_legend(_: click.Context, __: click.Parameter, path: str | None) -> dict[str, str] | None:
    if path is None:
        return None
    from dishstream.files.legends import read_legend_file

    return read_legend_file(path)


def apply_stored_legends(deployment: Deployment, options: ReadOptions) -> ReadOptions:
    """Store the legend of `options` for its source, if it has both. Return it with the stored legends."""
    legends = deployment.versions.legends
    if options.source and options.legend is not None:
        legends.put(options.source, options.legend)
        print_status(f"Stored a legend of {len(options.legend)} codes for source {options.source!r}.")
    return replace(options, stored_legends=legends.refresh())


_READ_OPTIONS = (
    click.option(
        "--column",
        "columns",
        multiple=True,
        metavar="FIELD=HEADING",
        callback=_parse_columns,
        help="The column that holds a field, such as item_name=Gericht. Repeatable.",
    ),
    click.option("--ingredients-complete", is_flag=True, help="Each dish lists all of its ingredients."),
    click.option("--source", metavar="NAME", help="The feed that these records come from."),
    click.option(
        "--legend",
        type=click.Path(exists=True, dir_okay=False),
        metavar="FILE",
        callback=_parse_legend,
        help="Defines codes, such as N = nuts. With --source, it is stored for that source's later records.",
    ),
    click.option("--format", type=click.Choice(FORMATS), help="[default: from the file]"),
    click.option(
        "--encoding", metavar="NAME", callback=_parse_encoding, help="[default: UTF-8, UTF-16 or cp1252]"
    ),
    click.option("--sheet", metavar="NAME", help="The sheet of a workbook, by name or number."),
)
_LABEL_OPTIONS = (
    click.option(
        "--label",
        "labels",
        multiple=True,
        metavar="[LABEL=]HEADING",
        callback=_parse_labels,
        help="A column to learn, beyond type and the other built-in labels. Repeatable.",
    ),
    click.option("--veg-is", type=click.IntRange(0, 1), metavar="0|1", help="Which numeric type means veg."),
)


def file_options(*, labels: bool = True) -> Callable[[Command], Command]:
    """Return a decorator, applied below `click.command`, that passes the options as one `ReadOptions`.

    With `labels=False`, --label and --veg-is are omitted and the file's labels are not required.
    """

    def decorate(command: Command) -> Command:
        @wraps(command)
        def invoke_with_options(*args: Any, **kwargs: Any) -> Any:
            option_values = {
                field.name: kwargs.pop(field.name) for field in fields(ReadOptions) if field.name in kwargs
            }
            return command(*args, options=ReadOptions(**option_values, needs_labels=labels), **kwargs)

        decorated: Command = invoke_with_options
        for option in reversed(_READ_OPTIONS + _LABEL_OPTIONS if labels else _READ_OPTIONS):
            decorated = option(decorated)
        return decorated

    return decorate

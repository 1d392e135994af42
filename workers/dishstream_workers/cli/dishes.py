from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from dishstream_workers.cli.common import open_deployment, print_status, write_lines

if TYPE_CHECKING:
    from dishstream.serving.catalog_reader import CatalogReader

_PAGE_SIZE = 1_000
_TABLE_FIELDS = ("id", "source", "item_name", "description", "ingredients")


@click.group("dishes")
def command() -> None:
    """Look up dishes in the catalog. Results are JSON Lines.

    \b
    Example:
      dishstream dishes show m-17
    """


@command.command("show")
@click.argument("dish_id", metavar="ID")
def show_dish(dish_id: str) -> None:
    """Show a dish's record, answers, photo result and corrections.

    \b
    Example:
      dishstream dishes show m-17
    """
    import orjson

    write_lines([orjson.dumps(_open_reader().get_entry(dish_id))])


@command.command("history")
@click.argument("dish_id", metavar="ID")
def show_history(dish_id: str) -> None:
    """Show each change of a dish's record or values, oldest first.

    \b
    Example:
      dishstream dishes history m-17
    """
    import orjson

    write_lines(map(orjson.dumps, _open_reader().get_history(dish_id)["history"]))


@command.command("list")
@click.argument("words", nargs=-1)
@click.option("--source", help="Only this source's dishes. An empty value selects those with no source.")
@click.option("--label", "labels", multiple=True, metavar="NAME:VALUE", help="Such as type:veg or egg:null.")
@click.option("--limit", type=click.IntRange(1), help="The maximum number of dishes.  [default: all]")
@click.option(
    "--output", "-o", type=click.Path(dir_okay=False, path_type=Path), help="A .csv, .tsv or .xlsx table."
)
def list_dishes(
    words: tuple[str, ...],
    source: str | None,
    labels: tuple[str, ...],
    limit: int | None,
    output: Path | None,
) -> None:
    """List the dishes whose name has WORDS, and whose values match each --label.

    \b
    Example:
      dishstream dishes list curry --label type:veg --label peanut:false --output curries.xlsx
    """
    import itertools

    import orjson

    from dishstream.serving.catalog_reader import build_filter

    dish_filter, reader = build_filter(" ".join(words), source, labels), _open_reader()

    def iter_entries() -> Iterator[dict[str, Any]]:
        cursor: str | None = ""
        while cursor is not None:
            page = reader.list_entries(dish_filter, cursor, min(limit or _PAGE_SIZE, _PAGE_SIZE))
            yield from page["dishes"]
            cursor = page["cursor"]

    pages = itertools.batched(itertools.islice(iter_entries(), limit), _PAGE_SIZE, strict=False)
    if output:
        _write_table(pages, output)
    else:
        for page in pages:
            write_lines(map(orjson.dumps, page))


def _write_table(pages: Iterator[tuple[dict[str, Any], ...]], output: Path) -> None:
    import orjson

    from dishstream.files.rows import Chunk, FileMetadata
    from dishstream.files.writers.table import TableWriter, is_table_path

    if not is_table_path(output):
        raise click.UsageError(f"--output must end in .csv, .tsv or .xlsx, got {output.name!r}")
    metadata, row_count = FileMetadata("the catalog", header=_TABLE_FIELDS), 0
    with TableWriter(output) as table:
        table.add_chunk(Chunk(metadata, (), (), (), has_only_dishes=True), ())
        for page in pages:
            records = [orjson.loads(orjson.dumps(entry["record"])) for entry in page]
            cells = [[_format_field(record.get(name, "")) for name in _TABLE_FIELDS] for record in records]
            line_numbers = range(row_count + 2, row_count + 2 + len(page))
            chunk = Chunk(metadata, (), line_numbers, cells, has_only_dishes=True)
            table.add_chunk(chunk, [orjson.dumps(entry["prediction"]) for entry in page])
            row_count += len(page)
    print_status(f"Wrote {row_count:,} dishes to {output}.")


def _format_field(value: str | list[str]) -> str:
    return value if isinstance(value, str) else "; ".join(value)


def _open_reader() -> CatalogReader:
    from dishstream.registry.terms import TermStore
    from dishstream.serving.catalog_reader import CatalogReader
    from dishstream.serving.corrections import CorrectionIndex
    from dishstream.serving.terms import TermTracker

    deployment = open_deployment()
    terms = TermTracker(deployment.settings, TermStore(deployment.versions.store))
    corrections = CorrectionIndex(deployment.log, get_evidence=terms.get_evidence)
    corrections.catch_up()
    return CatalogReader(deployment.catalog, corrections)

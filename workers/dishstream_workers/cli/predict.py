from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from dishstream_workers.cli.common import ErrorReporter, open_deployment, print_status, write_lines
from dishstream_workers.cli.file_options import apply_stored_legends, file_options

if TYPE_CHECKING:
    from dishstream.files.options import ReadOptions
    from dishstream_workers.cli.file_predictor import RowResults


@click.command("predict")
@click.argument("files", nargs=-1, type=click.Path(exists=True, allow_dash=True))
@click.option("--name", "names", multiple=True, metavar="TEXT", help="A dish name, instead of a file.")
@click.option("--only", multiple=True, metavar="LABEL", help="Predict only this label. Repeatable.")
@click.option("--all-scores", is_flag=True, help="Print each photo's score for every known ingredient.")
@click.option(
    "--no-photos", is_flag=True, help="Answer dishes from their text, without reading their photos."
)
@click.option(
    "--output",
    "-o",
    type=click.Path(dir_okay=False, path_type=Path),
    help="A .csv, .tsv or .xlsx file: the input table with prediction columns added.",
)
@file_options(labels=False)
def command(
    files: tuple[str, ...],
    names: tuple[str, ...],
    only: tuple[str, ...],
    all_scores: bool,
    no_photos: bool,
    output: Path | None,
    options: ReadOptions,
) -> None:
    """Print predictions for dishes, photos or photo directories, as JSON Lines in input order.

    Nothing is learned.

    \b
    Examples:
      dishstream predict --name "Prawn Curry" --only type
      dishstream predict menu.xlsx --output tagged.xlsx
    """
    if bool(files) == bool(names) or (names and output):
        raise click.UsageError("expected either FILES, or --name without --output")
    only = tuple(label for value in only for label in value.split(","))
    if names:
        _predict_names(names, only, options)
    else:
        _predict_files(files, only, all_scores, no_photos, output, options)


def _predict_names(names: tuple[str, ...], only: tuple[str, ...], options: ReadOptions) -> None:
    from dishstream.utils import jit

    jit.disable_compilation()

    from dishstream.events.normalisation.records import normalise_dish
    from dishstream.serving.dish_predictor import DishPredictor

    deployment, source = open_deployment(), options.source or ""
    stored_legend = apply_stored_legends(deployment, options).stored_legends.get(source, {})
    legend = {**stored_legend, **(options.legend or {})}
    dishes = [normalise_dish({"item_name": name, "source": source}, {source: legend}) for name in names]
    predictor = DishPredictor(deployment.settings, deployment.versions, deployment.log)
    predictor.refresh([dish.id for dish in dishes])
    write_lines(predictor.predict_json(dishes, only))


def _predict_files(
    files: tuple[str, ...],
    only: tuple[str, ...],
    all_scores: bool,
    no_photos: bool,
    output: Path | None,
    options: ReadOptions,
) -> None:
    from dishstream.files.reader import read_records
    from dishstream_workers.cli.file_predictor import FilePredictor

    deployment = open_deployment()
    options = apply_stored_legends(deployment, options)
    predictor, errors = FilePredictor(deployment, only, all_scores, not no_photos), ErrorReporter()

    def filter_bad_rows(results: RowResults) -> list[bytes]:
        lines = [result for result in results if isinstance(result, bytes)]
        if len(lines) < len(results):
            for bad_row in (result for result in results if not isinstance(result, bytes)):
                errors.report(bad_row)
        return lines

    # Read-ahead is for regular files only: on a pipe, it would delay results until more rows arrive.
    are_regular_files = all(file != "-" and Path(file).is_file() for file in files)
    options = replace(options, small_chunks=are_regular_files and not output)
    chunks = (chunk for file in files for chunk in read_records(file, options))
    if output:
        from dishstream.files.writers.table import TableWriter, is_table_path

        if not is_table_path(output):
            raise click.UsageError(
                f"--output must end in .csv, .tsv or .xlsx, got {output.name!r}; for JSON Lines, use >"
            )
        with TableWriter(output) as table:
            for chunk in chunks:
                filter_bad_rows(results := predictor.predict_chunk(chunk))
                table.add_chunk(chunk, results)
        print_status(f"Wrote {output}.")
    else:
        for results in (
            predictor.predict_chunks(chunks) if are_regular_files else map(predictor.predict_chunk, chunks)
        ):
            write_lines(filter_bad_rows(results))
    errors.raise_if_any()

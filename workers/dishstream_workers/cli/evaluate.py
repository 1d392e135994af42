from typing import TYPE_CHECKING

import click

from dishstream_workers.cli.common import (
    ErrorReporter,
    escape_control_characters,
    open_deployment,
    write_lines,
)
from dishstream_workers.cli.file_options import apply_stored_legends, file_options
from dishstream_workers.cli.publish import files_argument

if TYPE_CHECKING:
    from dishstream.files.options import ReadOptions


@click.command("evaluate")
@files_argument
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@file_options()
def command(files: tuple[str, ...], as_json: bool, options: ReadOptions) -> None:
    """Score the serving version on labelled dishes or photos, per label and per source.

    The model receives neither the labels nor reviewers' corrections. Nothing is learned.

    \b
    Example:
      dishstream evaluate held-out.csv
    """
    import orjson

    from dishstream.evaluation.dishes import DishEvaluation, format_report, strip_labels
    from dishstream.evaluation.photos import PhotoEvaluation
    from dishstream.events.inputs import Dish
    from dishstream.files.reader import read_records
    from dishstream.files.rows import BadRow
    from dishstream_workers.cli.file_predictor import FilePredictor

    deployment = open_deployment()
    options = apply_stored_legends(deployment, options)
    predictor, errors, dish_evaluation = FilePredictor(deployment), ErrorReporter(), DishEvaluation()
    photo_evaluation = PhotoEvaluation()
    for file in files:
        for chunk in read_records(file, options):
            for row in chunk.rows:
                if isinstance(row, BadRow):
                    errors.report(row)
            if dishes := [row for row in chunk.rows if isinstance(row, Dish) and row.labels]:
                label_names = list({label for dish in dishes for label in dish.labels})
                dish_evaluation.add_batch(
                    dishes, predictor.dish_predictor.served.model.predict(strip_labels(dishes), label_names)
                )
            for photo, result in predictor.predict_photos(chunk, with_labelled_dishes=True):
                if isinstance(result, BadRow):
                    errors.report(result)
                elif photo.labels.ingredients:
                    photo_evaluation.add(photo, result)
    report = dish_evaluation.build_report() | {"photos": photo_evaluation.build_report()}
    if not (report["labels"] or report["photos"]):
        raise click.ClickException("no record has a label; name the columns to score with --label")
    text = "\n\n".join(
        filter(None, (format_report(report), photo_evaluation.format_report() if report["photos"] else ""))
    )
    write_lines([orjson.dumps(report) if as_json else escape_control_characters(text).encode()])
    errors.raise_if_any()

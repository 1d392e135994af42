import json
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from dishstream_workers.cli.common import ErrorReporter, initialize_settings, print_status
from dishstream_workers.cli.file_options import file_options

if TYPE_CHECKING:
    from dishstream.events.inputs import Dish
    from dishstream.experiments.text.data import LabelledNames
    from dishstream.experiments.text.experiment import ExperimentResult
    from dishstream.files.options import ReadOptions

_INPUT_FILE = click.Path(exists=True, dir_okay=False, allow_dash=True)


@click.command("text")
@click.argument("file", type=_INPUT_FILE)
@click.option("--test", "test_file", type=_INPUT_FILE, help="Score on this file.  [default: a fifth of FILE]")
@click.option("--auto-label", is_flag=True, help="Label by the paper's keywords, not by the file's type.")
@click.option("--runs", type=click.IntRange(1), default=5, show_default=True)
@click.option("--epochs", type=click.IntRange(1), default=100, show_default=True, help="Maximum per run.")
@click.option("--grid-search/--no-grid-search", default=True, show_default=True)
@click.option("--seed", type=click.IntRange(0, 2**31), default=0, show_default=True)
@click.option(
    "--figures",
    type=click.Path(file_okay=False, path_type=Path),
    default="text-figures",
    show_default=True,
    help="The directory for the curves and the confusion matrix.",
)
@click.option("--json", "as_json", is_flag=True, help="Print each run's scores as JSON.")
@file_options()
def command(
    file: str,
    test_file: str | None,
    auto_label: bool,
    runs: int,
    epochs: int,
    grid_search: bool,
    seed: int,
    figures: Path,
    as_json: bool,
    options: ReadOptions,
) -> None:
    """Run the text paper's experiment and print its Table II. The serving model is not changed.

    \b
    Example:
      dishstream train text dishes.csv --auto-label --runs 3
    """
    from dishstream.experiments.text.data import TEST_FRACTION, collect_labelled_names

    settings, errors = initialize_settings(), ErrorReporter()
    options = replace(options, needs_labels=not auto_label)
    train = collect_labelled_names(_read_dishes(file, options, errors), by_keywords=auto_label)
    if test_file is None:
        train, test = train.split(TEST_FRACTION, seed)
    else:
        test = collect_labelled_names(_read_dishes(test_file, options, errors), by_keywords=auto_label)
    figures.mkdir(parents=True, exist_ok=True)
    _print_split_summary(train, test)

    from dishstream.experiments.text import experiment, report

    result = experiment.run_experiment(
        train, test, experiment.ExperimentConfig(runs, epochs, seed, grid_search), settings, print_status
    )
    if result.grid:
        print_status(f"Grid search chose {result.best_hyperparameters}.")
    click.echo(_format_json(result) if as_json else report.format_table(result.compute_test_scores()))
    print_status(f"Wrote {' and '.join(map(str, report.save_figures(result, figures)))}.")
    errors.raise_if_any()


def _read_dishes(file: str, options: ReadOptions, errors: ErrorReporter) -> list[Dish]:
    from dishstream.events.inputs import Dish
    from dishstream.files.reader import read_records
    from dishstream.files.rows import BadRow

    dishes = []
    for chunk in read_records(file, options):
        for index, row in enumerate(chunk.rows):
            if isinstance(row, Dish):
                dishes.append(row)
            else:
                errors.report(
                    row if isinstance(row, BadRow) else chunk.make_bad_row(index, "the dish has no name")
                )
    return dishes


def _print_split_summary(train: LabelledNames, test: LabelledNames) -> None:
    training_names = {name.casefold() for name in train.names}
    overlap_count = sum(name.casefold() in training_names for name in test.names)
    print_status(
        f"{len(train.names):,} names to train on ({train.targets.mean():.0%} non-veg) and "
        f"{len(test.names):,} to test on, of which {overlap_count:,} repeat a training name."
    )


def _format_json(experiment: ExperimentResult) -> str:
    grid = [asdict(setting) | {"validation_loss": loss} for setting, loss in experiment.grid.items()]
    return json.dumps({"models": experiment.compute_test_scores(), "grid": grid})

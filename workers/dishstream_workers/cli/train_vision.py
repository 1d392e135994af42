import json
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

from dishstream_workers.cli.common import ErrorReporter, open_deployment, print_status
from dishstream_workers.cli.file_options import file_options

if TYPE_CHECKING:
    from dishstream.experiments.vision.data import LabelledPhoto
    from dishstream.files.options import ReadOptions
    from dishstream.settings import Settings


@click.command("vision")
@click.argument("file", type=click.Path(exists=True, path_type=Path))
@click.option("--epochs", type=click.IntRange(1), default=30, show_default=True)
@click.option("--batch-size", type=click.IntRange(2), default=64, show_default=True)
@click.option(
    "--rate",
    type=click.FloatRange(0, 1, min_open=True),
    default=1e-4,
    show_default=True,
    help="The initial learning rate. The schedule peaks at ten times this value.",
)
@click.option("--seed", type=click.IntRange(0, 2**31), default=0, show_default=True)
@click.option("--mixed-precision/--no-mixed-precision", default=None, help="[default: on a GPU]")
@click.option(
    "--output",
    type=click.Path(file_okay=False, path_type=Path),
    default="vision-run",
    show_default=True,
    help="The directory for the checkpoint, the curves and the report.",
)
@click.option("--resume", is_flag=True, help="Resume from the last completed epoch.")
@click.option(
    "--serve/--no-serve", default=True, show_default=True, help="Serve the result until `models promote`."
)
@file_options()
def command(
    file: Path,
    epochs: int,
    batch_size: int,
    rate: float,
    seed: int,
    mixed_precision: bool | None,
    output: Path,
    resume: bool,
    serve: bool,
    options: ReadOptions,
) -> None:
    """Fine-tune a ResNet-50 with the photo paper's procedure, and serve it.

    FILE lists labelled photos, or is a directory with one subdirectory of photos for each ingredient.

    \b
    Example:
      dishstream train vision photos/ --epochs 10
    """
    from dishstream.experiments.vision.data import list_labelled_photos, split_photos, validate_photo
    from dishstream.experiments.vision.report import build_report, write_report
    from dishstream.experiments.vision.training import CHECKPOINT_FILENAME, FineTuner, TrainingConfig
    from dishstream.operations.versions import install_parts
    from dishstream.registry.versions import get_photo_part_name
    from dishstream.snapshot import pack_state
    from dishstream.vision.finetuned import serialize_network

    deployment, problems = open_deployment(), ErrorReporter()
    settings = deployment.settings
    if not resume and (output / CHECKPOINT_FILENAME).exists():
        raise click.ClickException(
            f"{output} contains a checkpoint; add --resume, or choose another --output"
        )
    photos = []
    for photo in (
        list_labelled_photos(file)
        if file.is_dir()
        else _read_labelled_photos(file, options, settings, problems)
    ):
        if problem := validate_photo(photo):
            problems.report(f"{photo.path}: {problem}")
        else:
            photos.append(photo)
    train, validation = split_photos(photos, seed)
    print_status(
        f"{len(train.names):,} ingredients; {len(train):,} photos to train, {len(validation):,} to validate."
    )

    output.mkdir(parents=True, exist_ok=True)
    config = TrainingConfig(epochs, batch_size, rate, seed, mixed_precision)
    fine_tuner = FineTuner(train, validation, config, settings, output)
    if resume:
        fine_tuner.resume()
    report = build_report(
        fine_tuner.run(print_status), validation.targets.numpy(), train.names, fine_tuner.history
    )
    write_report(report, output)
    click.echo(json.dumps({name: value for name, value in report.items() if isinstance(value, int | float)}))
    print_status(f"The curves and each ingredient's errors are in {output}.")
    if serve:
        blob = pack_state(serialize_network(fine_tuner.network, train.names, report["threshold"]))
        note = f"fine-tuned on {len(train):,} photos"
        manifest = install_parts(
            deployment.log, deployment.versions, {get_photo_part_name(settings.backbone): blob}, note
        )
        print_status(
            f"Version {manifest.version} is serving. `models promote` returns to the streaming head."
        )
    problems.raise_if_any()


def _read_labelled_photos(
    file: Path, options: ReadOptions, settings: Settings, problems: ErrorReporter
) -> Iterator[LabelledPhoto]:
    from dishstream.errors import RecordRejectedError
    from dishstream.events.inputs import Dish, Photo
    from dishstream.experiments.vision.data import LabelledPhoto
    from dishstream.files.reader import read_records
    from dishstream.files.rows import BadRow
    from dishstream.photos.fetch import is_url
    from dishstream.photos.store import PhotoStore

    # Every epoch reads every photo, so URLs are downloaded once, in advance.
    download_directory = settings.cache.expanduser() / "training-photos"
    download_store = PhotoStore(settings.model_copy(update={"photo_store": str(download_directory)}))
    for chunk in read_records(str(file), options):
        for index, row in enumerate(chunk.rows):
            if isinstance(row, Dish) and row.image and row.ingredient_labels:
                row = Photo(row.image, dish=row)
            if not isinstance(row, Photo):
                problems.report(
                    row
                    if isinstance(row, BadRow)
                    else chunk.make_bad_row(index, "expected a photo, got a dish")
                )
                continue
            try:
                path = (
                    download_directory / download_store.put(download_store.read(row.image))
                    if is_url(row.image)
                    else Path(row.image)
                )
            except RecordRejectedError as error:
                problems.report(chunk.make_bad_row(index, str(error)))
            else:
                yield LabelledPhoto(path, row.labels.ingredients)

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import click

from dishstream.errors import RecordRejectedError
from dishstream_workers.cli.common import ErrorReporter, initialize_settings, print_status, write_lines

if TYPE_CHECKING:
    from dishstream.scraping.client import CrawlClient
    from dishstream.scraping.photos import PhotoDownloader
    from dishstream.settings import Settings


@click.command("scrape")
@click.argument("pages", nargs=-1, required=True, metavar="URL_OR_FILE...")
@click.option("--source", metavar="NAME", help="The records' source.  [default: the page's host]")
@click.option(
    "--images",
    type=click.Path(file_okay=False, path_type=Path),
    help="Download the photos to this directory, skipping duplicate, small and non-food images.",
)
@click.option(
    "--min-side",
    type=click.IntRange(1),
    default=128,
    show_default=True,
    help="Minimum photo side, in pixels.",
)
@click.option("--keep-non-food", is_flag=True, help="Skip the food check, which needs the photo model.")
@click.option(
    "--delay",
    type=click.FloatRange(0, 3_600),
    default=1,
    show_default=True,
    help="Seconds between requests to one site, unless its robots.txt asks for more.",
)
@click.option(
    "--retries", type=click.IntRange(0, 10), default=3, show_default=True, help="Retries per request."
)
def command(
    pages: tuple[str, ...],
    source: str | None,
    images: Path | None,
    min_side: int,
    keep_non_food: bool,
    delay: float,
    retries: int,
) -> None:
    """Print the dishes on web pages or saved pages, as JSON Lines.

    \b
    Example:
      dishstream scrape https://example.com/menu | dishstream publish -
    """
    from dishstream.scraping.client import CrawlClient, CrawlPolicy

    settings = initialize_settings()
    client = CrawlClient(
        pages,
        settings.photo_hosts,
        CrawlPolicy(delay, retries, settings.photo_timeout_seconds, settings.scrape_contact),
    )
    photo_directory = None
    if images is not None:
        from dishstream.scraping.photos import PhotoDownloader

        photo_directory = PhotoDownloader(
            images, client, min_side, (lambda _: True) if keep_non_food else _load_food_filter(settings)
        )
    errors = ErrorReporter()
    for location in dict.fromkeys(pages):
        _scrape_page(location, client, source, photo_directory, errors)
    if photo_directory is not None and photo_directory.outcome_counts:
        print_status(
            "Photos: "
            + ", ".join(f"{count:,} {outcome}" for outcome, count in photo_directory.outcome_counts.items())
            + "."
        )
    if errors.count:
        raise click.ClickException(
            f"{errors.count:,} of the pages, dishes or photos failed; the others were processed"
        )


def _scrape_page(
    location: str,
    client: CrawlClient,
    source: str | None,
    photo_directory: PhotoDownloader | None,
    errors: ErrorReporter,
) -> None:
    from dishstream.events.serialization.json import DISH_PARSER
    from dishstream.scraping.pages import extract_dishes, load_page

    def report_error(error: object) -> None:
        errors.report(f"{location}: {error}")

    try:
        page = load_page(location, client)
        dishes = list(extract_dishes(page, source, report_error))
    except RecordRejectedError as error:
        report_error(error)
        return
    for dish in dishes:
        if photo_directory is not None and dish.image:
            try:
                dish.image = photo_directory.download_photo(dish, page.location)
            except RecordRejectedError as error:
                report_error(f"photo {dish.image}: {error}")
        write_lines([DISH_PARSER.dump(dish)])
    if dishes:
        print_status(f"{location}: {len(dishes):,} {'dish' if len(dishes) == 1 else 'dishes'}.")
    else:
        report_error(
            "no dishes found; if JavaScript renders the page, save it from a browser and pass the file"
        )


def _load_food_filter(settings: Settings) -> Callable[[bytes], bool]:
    """Return a food classifier that uses only the backbone, so that scraping needs no deployment."""
    from dishstream.events.inputs import Photo
    from dishstream.serving.photo_predictor import PhotoPredictor

    predictor = PhotoPredictor(settings)
    predictor.load_encoders()

    def is_food(data: bytes) -> bool:
        [result] = predictor.predict([Photo(image="scraped")], [data])
        return not isinstance(result, RecordRejectedError) and result.food

    return is_food

import click

from dishstream_workers.cli.common import TimestampType, open_deployment, print_status


@click.command("rescore")
@click.option(
    "--since", type=TimestampType(), required=True, help="Such as 2027-01-31T14:00, or 2h for two hours ago."
)
def command(since: int) -> None:
    """Publish new predictions for the dishes received since a time.

    \b
    Example:
      dishstream rescore --since 3h
    """
    from dishstream.operations.rescoring import rescore_dishes
    from dishstream.serving.dish_predictor import DishPredictor

    deployment = open_deployment()
    predictor = DishPredictor(deployment.settings, deployment.versions, deployment.log)
    count = rescore_dishes(deployment.settings, deployment.log, predictor, since)
    print_status(f"Published {count:,} predictions from version {predictor.served.manifest.version}.")

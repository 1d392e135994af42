import click

from dishstream_workers.cli.common import open_deployment, print_status


@click.group("ingredients")
def command() -> None:
    """Extend the photo model's ingredient vocabulary.

    \b
    Example:
      dishstream ingredients add "dragon fruit"
    """


@command.command("add")
@click.argument("names", nargs=-1, required=True)
@click.option("--source", default="", help="A source name, by which `rebuild` can exclude them.")
def add_ingredients(names: tuple[str, ...], source: str) -> None:
    """Add ingredients by name, and wait until a version that includes them is serving.

    \b
    Example:
      dishstream ingredients add kokum "dragon fruit"
    """
    from dishstream.events.examples import Flush
    from dishstream.events.serialization.json import NEW_INGREDIENT_PARSER
    from dishstream.events.topics import Message, Role, Topic
    from dishstream.registry.versions import get_photo_part_name
    from dishstream_workers.runtime.training_client import TrainingClient

    events = [NEW_INGREDIENT_PARSER.validate({"ingredient": name, "source": source}) for name in names]
    messages: list[Message] = [
        (event.ingredient.encode(), NEW_INGREDIENT_PARSER.dump(event), ()) for event in events
    ]
    deployment = open_deployment()
    with TrainingClient(deployment) as client:
        client.ensure_worker(Role.LEARNER)
        client.wait_for_offsets({Topic.IMAGES: deployment.log.append(Topic.IMAGES, messages)})
        manifest = client.submit_control(Flush(), [get_photo_part_name(deployment.settings.backbone)])
    print_status(f"Version {manifest.version} is serving.")

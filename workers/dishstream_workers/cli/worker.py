import click

from dishstream_workers.cli.common import initialize_settings


@click.command("worker")
@click.argument("role", type=click.Choice(["text", "vision", "learner", "catalog", "api"]))
@click.option("--port", type=click.IntRange(0, 65535), help="For metrics and health, or for the API.")
@click.option("--supervised", is_flag=True, hidden=True)
def command(role: str, port: int | None, supervised: bool) -> None:
    """Run one worker, until Ctrl-C.

    \b
    Example:
      dishstream worker text --port 9101
    """
    from dishstream_workers.runtime.supervisor import (
        install_signal_handlers,
        propagate_thread_errors,
        stop_on_parent_exit,
    )

    stop = install_signal_handlers()
    if supervised:
        stop_on_parent_exit(stop)

    from dishstream.events.topics import Role
    from dishstream_workers.runner import run_role

    settings = initialize_settings(port=port)
    with propagate_thread_errors(stop):
        run_role(Role(role), settings, stop)

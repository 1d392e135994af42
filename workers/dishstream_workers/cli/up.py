import threading
from typing import TYPE_CHECKING

import click

from dishstream_workers.cli.common import initialize_settings

if TYPE_CHECKING:
    from dishstream.settings import Settings

port_option = click.option("--port", type=click.IntRange(0, 65535), help="The API's port.  [default: 8080]")


@click.command("up")
@port_option
def command(port: int | None) -> None:
    """Run every worker and the API, until Ctrl-C.

    \b
    Example:
      dishstream up --port 9000
    """
    from dishstream_workers.runtime.supervisor import install_signal_handlers

    run_all_workers(initialize_settings(port=port), install_signal_handlers())


def run_all_workers(settings: Settings, stop: threading.Event) -> None:
    from dishstream.events.topics import Role
    from dishstream_workers.runner import run_role
    from dishstream_workers.runtime.supervisor import Supervisor

    with Supervisor([Role.TEXT, Role.VISION, Role.LEARNER, Role.CATALOG]) as supervisor:
        supervisor.restart_on_exit()
        run_role(Role.API, settings, stop, supervisor.peers)

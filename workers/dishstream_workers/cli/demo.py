import os
import threading
from typing import TYPE_CHECKING

import click

from dishstream_workers.cli.common import initialize_settings, print_status
from dishstream_workers.cli.up import port_option, run_all_workers

if TYPE_CHECKING:
    from dishstream.settings import Settings

# The demo must never write to a real deployment.
_IGNORED_SETTINGS = ("KAFKA", "REDIS", "PHOTO_STORE", "ONLY")


@click.command("demo")
@port_option
@click.option("--exit", "exit_when_finished", is_flag=True, help="Exit when the scenario ends.")
def command(port: int | None, exit_when_finished: bool) -> None:
    """Run all workers in a temporary home, and replay a stream in which a new cuisine appears.

    The bundled dishes are model-labelled. The home is deleted on exit.

    \b
    Example:
      dishstream demo
    """
    import tempfile

    from dishstream_workers.runtime.supervisor import install_signal_handlers

    home = click.get_current_context().with_resource(tempfile.TemporaryDirectory(prefix="dishstream-demo-"))
    for name in [
        name for name in os.environ if name.upper().removeprefix("DISHSTREAM_") in _IGNORED_SETTINGS
    ]:
        del os.environ[name]
    os.environ |= {"DISHSTREAM_HOME": home, "DISHSTREAM_REVIEWS_PER_MINUTE": "600"}
    os.environ.setdefault("DISHSTREAM_LOG_LEVEL", "warning")
    settings, stop = initialize_settings(port=port), install_signal_handlers()
    if settings.port == 0:
        from dishstream_workers.runtime.supervisor import find_free_port

        settings.port = find_free_port()
    print_status(f"Console: http://{settings.host}:{settings.port or 8080}/")
    finished = threading.Event()
    threading.Thread(
        target=_run_scenario, args=(settings, stop, finished, exit_when_finished), daemon=True
    ).start()
    run_all_workers(settings, stop)
    if exit_when_finished and not finished.is_set():
        raise click.ClickException("the demo stopped before the scenario finished")


def _run_scenario(
    settings: Settings, stop: threading.Event, finished: threading.Event, exit_when_finished: bool
) -> None:
    from contextlib import closing

    from dishstream.deployment import connect
    from dishstream.monitoring.history import History
    from dishstream_workers.demo.scenario import DemoScenario

    try:
        with connect(settings) as deployment, closing(History(deployment.versions.store)) as history:
            DemoScenario(deployment, history, click.echo, stop).run()
        finished.set()
    finally:
        if exit_when_finished:
            stop.set()
    if not exit_when_finished:
        print_status("The scenario has finished. The console runs until Ctrl-C.")

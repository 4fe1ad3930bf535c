"""`web`."""

import click

from shadowplan.settings import load_settings
from shadowplan_workers.terminal import say


@click.command()
@click.option("--port", type=click.IntRange(0, 65535), default=8640, show_default=True)
@click.option(
    "--host",
    default="127.0.0.1",
    show_default=True,
    help="The address to listen on. Any but loopback needs SHADOWPLAN_CONSOLE_TOKEN.",
)
def web(port: int, host: str) -> None:
    """Serve the API, the read-only console, and Prometheus metrics at /metrics."""
    from shadowplan_workers.web import serve

    def announce(url: str) -> None:
        say(f"The console is at {url} and the API under /api/v1/.")

    serve(load_settings(), host.strip("[]"), port, announce)

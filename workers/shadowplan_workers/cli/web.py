import signal
import socket

import click

from shadowplan.access import open_journal
from shadowplan.errors import InputError
from shadowplan.journal.connection import connect
from shadowplan.journal.stack_secrets import SecretHistory
from shadowplan.replay.findings.store import Findings
from shadowplan.settings import Settings, load_settings
from shadowplan_workers.cli.terminal import say


@click.command()
@click.option("--port", type=click.IntRange(0, 65535), default=8640, show_default=True)
@click.option(
    "--host",
    default="127.0.0.1",
    show_default=True,
    help="The address to listen on. Any but loopback needs SHADOWPLAN_CONSOLE_TOKEN.",
)
def web(port: int, host: str) -> None:
    """Serve the read-only console, and Prometheus metrics at /metrics."""
    import uvicorn

    from shadowplan_workers.console.app import console_app
    from shadowplan_workers.console.stores import Stores

    settings, host = load_settings(), host.strip("[]")
    with _listen(host, port, settings) as listener, open_journal(settings) as access:
        findings = Findings(connect(access.settings.findings_url), access.journal.keyring)
        app = console_app(
            Stores(access.settings, access.journal, findings, SecretHistory(access.journal)), host
        )
        config = uvicorn.Config(
            app,
            log_level="warning",
            access_log=False,
            server_header=False,
            lifespan="off",
            ws="none",
            timeout_graceful_shutdown=5,
        )
        server = uvicorn.Server(config)
        # uvicorn raises the signal again once it has stopped, which would skip our own closing.
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: setattr(server, "should_exit", True))
        shown = f"[{host}]" if ":" in host else host
        say(f"The console is at http://{shown}:{listener.getsockname()[1]}/")
        server.run([listener])


def _listen(host: str, port: int, settings: Settings) -> socket.socket:
    from shadowplan_workers.console.guard import check_exposure

    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        family, _, _, _, address = min(found, key=lambda one: one[0] != socket.AF_INET)
        check_exposure(str(address[0]), settings)
        listener = socket.create_server(address[:2], family=family)
    except (OSError, UnicodeError) as error:
        why = str(getattr(error, "strerror", None) or "not an address").partition(" (")[0]
        raise InputError(
            f"The console cannot listen on {host!r}, port {port}: {why}. Give another --host or "
            "--port."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener

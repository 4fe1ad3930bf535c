"""The `web` process: the API under /api/, and the console and the metrics everywhere else."""

import resource
import signal
import socket
from collections.abc import Callable
from typing import Any

import uvicorn

from shadowplan.errors import InputError
from shadowplan.service.backend import Backend
from shadowplan.service.tokens import any_token_exists
from shadowplan.settings import Settings
from shadowplan_workers.api.app import api_app
from shadowplan_workers.console.app import console_app
from shadowplan_workers.console.guard import check_exposure

_BACKLOG = 2048
# Longer than a load balancer's usual 60, so that it never uses a connection which is closing.
_KEEP_ALIVE_SECONDS = 75


def serve(settings: Settings, host: str, port: int, announce: Callable[[str], None]) -> None:
    """Serve until SIGINT or SIGTERM. `announce` gets the server's address once it listens."""
    _allow_many_connections()
    # A console can run as a Redis user that cannot write. Only the API's writes then fail.
    with Backend(settings, read_only=True) as backend, _listen(host, port, backend) as listener:
        config = uvicorn.Config(
            _app(backend, host),
            log_level="warning",
            access_log=False,
            server_header=False,
            lifespan="off",
            ws="none",
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=5,
        )
        server = uvicorn.Server(config)
        # uvicorn raises the signal again once it has stopped, which would skip our own closing.
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: setattr(server, "should_exit", True))
        shown = f"[{host}]" if ":" in host else host
        announce(f"http://{shown}:{listener.getsockname()[1]}/")
        server.run([listener])


def _allow_many_connections() -> None:
    """Raise the limit on open files, which is often 1,024. Each waiting caller takes one."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def _app(backend: Backend, host: str) -> Callable[..., Any]:
    console = console_app(backend, host)
    api = api_app(backend)

    async def app(scope: Any, receive: Any, send: Any) -> None:
        if scope["path"].startswith("/api/"):
            await api(scope, receive, send)
        else:
            await console(scope, receive, send)

    return app


def _listen(host: str, port: int, backend: Backend) -> socket.socket:
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        family, _, _, _, address = min(found, key=lambda candidate: candidate[0] != socket.AF_INET)
        check_exposure(str(address[0]), backend.settings, lambda: any_token_exists(backend))
        listener = socket.create_server(address[:2], family=family, backlog=_BACKLOG)
    except (OSError, UnicodeError) as error:
        why = str(getattr(error, "strerror", None) or "not an address").partition(" (")[0]
        raise InputError(
            f"The console cannot listen on {host!r}, port {port}: {why}. Give another --host or "
            "--port."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener

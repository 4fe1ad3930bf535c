"""The embedded Redis: started by the first command that needs it, stopped by the last one out."""

import hashlib
import os
import re
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from shadowplan.cores import every_core
from shadowplan.errors import InfrastructureError
from shadowplan_workers.local import folder

DATA = folder.FOLDER / "redis"
_SOCKET = DATA / "redis.sock"
_PLAIN_AND_SHORT = re.compile(r"[\w./-]{1,100}", re.ASCII)
_WATCH_SECONDS = 0.5
_OPTIONS = {
    "port": "0",
    "unixsocket": _SOCKET.name,
    "unixsocketperm": "700",
    "appendonly": "yes",
    "appendfsync": "always",
    "save": "",
    "stream-node-max-bytes": "512",
    "logfile": "redis.log",
    "loglevel": "warning",
}


@contextmanager
def running_redis() -> Iterator[str]:
    """Keep the embedded Redis running inside the `with` block, and yield its URL."""
    with folder.locked("turn"):
        user = folder.hold("users", shared=True)
        _ensure_running()
    leaving = threading.Event()
    watched = leaving, (folder.FOLDER / "locks" / "users").open("rb"), _connect()
    threading.Thread(target=_watch, args=watched, name="redis", daemon=True).start()
    try:
        yield f"unix://{_socket_path()}"
    finally:
        leaving.set()
        # The folder may have been deleted, and then there is nothing left to look after.
        with suppress(FileNotFoundError), folder.locked("turn"):
            os.close(user)
            _stop_if_unused()


def stop_abandoned() -> None:
    """Stop a Redis that nobody uses, such as one that a killed command left running."""
    if folder.is_held("server"):
        with folder.locked("turn"):
            _stop_if_unused()


def _ensure_running() -> None:
    if not folder.is_held("server"):
        _start()
    _await_ready()


def _watch(leaving: threading.Event, lock: BinaryIO, line: socket.socket) -> None:
    """Start Redis again if it is killed, so that the runs in progress go on.

    Once the folder is deleted, nobody else can reach Redis or this process, so both are ended.
    """
    while not leaving.wait(_WATCH_SECONDS):
        if not os.fstat(lock.fileno()).st_nlink:
            with suppress(OSError):
                line.sendall(b"SHUTDOWN NOSAVE\r\n")
            os.kill(os.getpid(), signal.SIGTERM)
            return
        with suppress(OSError, InfrastructureError):
            if not folder.is_held("server"):
                with folder.locked("turn"):
                    if not leaving.is_set():
                        _ensure_running()
            if _is_closed(line):
                line = _connect()


def _start() -> None:
    program = _program()
    DATA.mkdir(exist_ok=True)
    options = [part for name, value in _OPTIONS.items() for part in (f"--{name}", value)]
    lock = folder.hold("server")
    with (DATA / "redis.log").open("wb") as log, every_core():
        subprocess.Popen(
            [program, *options],
            cwd=DATA,
            env={"LC_ALL": "C"},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=[lock],
            start_new_session=True,
        )
    os.close(lock)


def _program() -> str:
    for name in ("redis-server", "valkey-server"):
        if (path := shutil.which(name)) and _major_version(path) >= 7:
            return os.path.abspath(path)
    from shadowplan.providers.install.conda import install_program

    return str(install_program("redis-server", "8") / "bin" / "redis-server")


def _major_version(program: str) -> int:
    said = subprocess.run([program, "--version"], capture_output=True, text=True).stdout
    found = re.search(r"v=(\d+)", said)
    return int(found[1]) if found else 0


def _await_ready() -> None:
    # No deadline: a large journal takes a while to load, and a server that fails drops its lock.
    while not (answer := _say(b"PING")).startswith(b"+PONG"):
        if not folder.is_held("server"):
            said = (DATA / "redis.log").read_text(errors="replace").strip().splitlines()[-3:]
            raise InfrastructureError(
                "\n  ".join([f"The embedded Redis did not start. See {DATA}/redis.log:", *said])
            )
        time.sleep(0.05 if answer else 0.003)


def _stop_if_unused() -> None:
    if folder.is_held("users"):
        return
    # One that is still loading has no socket yet. One that refuses to stop is left running.
    while folder.is_held("server") and not _say(b"SHUTDOWN"):
        time.sleep(0.002)
    with suppress(OSError):
        _link_path().unlink()


def _connect() -> socket.socket:
    """Connect to Redis. If that fails, the socket behaves as one that was closed."""
    connection = socket.socket(socket.AF_UNIX)
    connection.connect_ex(str(_SOCKET))
    return connection


def _is_closed(connection: socket.socket) -> bool:
    try:
        return not connection.recv(1, socket.MSG_DONTWAIT)
    except OSError as error:
        return not isinstance(error, BlockingIOError)


def _say(command: bytes) -> bytes:
    try:
        with _connect() as connection:
            connection.sendall(command + b"\r\n")
            return connection.recv(64)
    except OSError:
        return b""


def _socket_path() -> Path:
    """Return a path to the socket that is short enough for one and plain enough for a URL."""
    path = _SOCKET.absolute()
    if _PLAIN_AND_SHORT.fullmatch(str(path)):
        return path
    link = _link_path()
    link.parent.mkdir(mode=0o700, exist_ok=True)
    owner = link.parent.lstat()
    if owner.st_uid != os.getuid() or owner.st_mode & 0o077:
        raise InfrastructureError(f"{link.parent} is not private to you. Remove it.")
    with suppress(FileExistsError):
        link.symlink_to(path)
    return link


def _link_path() -> Path:
    name = hashlib.sha256(os.fsencode(_SOCKET.absolute())).hexdigest()[:24]
    places = (
        Path(base, f"shadowplan-{os.getuid()}", name) for base in (tempfile.gettempdir(), "/tmp")
    )
    return next(place for place in places if _PLAIN_AND_SHORT.fullmatch(str(place)))

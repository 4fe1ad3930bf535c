"""The child process behind `shadowplan.embedded.EmbeddedFleet`.

It answers one JSON line with another: "join" with Redis's URL and the key, "work" with the fleet
that will run the client's jobs, and "stay" by becoming the fleet of `up`. Anything else is goodbye.
"""

import json
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib import import_module
from pathlib import Path
from typing import Any, TextIO

from shadowplan.errors import InputError, ShadowplanError
from shadowplan.journal.failures import RedisError, reaching
from shadowplan.journal.inspection import Inspector
from shadowplan.providers.environment import hide_private_variables
from shadowplan_workers.local import folder, server
from shadowplan_workers.signals import stop_on_signal

_LOG = folder.FOLDER / "worker.log"
_MAX_LOG_BYTES = 8 << 20
_REDIS_GRACE_SECONDS = 10

_NOTE = folder.FOLDER / "journal"


class _Client:
    def __init__(self) -> None:
        self._questions: TextIO = os.fdopen(os.dup(0))
        self._answers: TextIO = os.fdopen(os.dup(1), "w")

    def question(self) -> dict[str, Any]:
        asked: dict[str, Any] = json.loads(self._questions.readline() or "{}")
        return asked

    def answer(self, **fields: object) -> None:
        with suppress(OSError):
            print(json.dumps(fields), file=self._answers, flush=True)


def main() -> None:
    hide_private_variables()
    client = _Client()
    try:
        joining = client.question()
        folder.prepare()
        _redirect_output()
        key = joining.get("key") or _own_key()
        is_new = not (server.DATA.is_dir() or _NOTE.exists())
        with server.running_redis() as url, _remembering(url):
            if not joining.get("worker") and folder.crashed_fleets():
                _recover(url, key)
            client.answer(url=url, key=key, new=is_new)
            if joining.get("worker"):
                import_module("shadowplan_workers.worker")
            _serve(client, url, key)
    except ShadowplanError as error:
        client.answer(error=str(error), input=isinstance(error, InputError))
    sys.stderr.flush()
    os._exit(0)  # All is saved, and Celery's threads would take a second to notice.


@contextmanager
def _remembering(url: str) -> Iterator[None]:
    """Check the journal against a note in the folder, and update the note at the end.

    This shows when a journal has been deleted, or put back from an old copy.
    """
    identity = Inspector.connect(url).identity
    with reaching(url):
        identity.check_against(_NOTE)
    try:
        yield
    finally:
        with suppress(OSError, RedisError):
            identity.note_in(_NOTE)


def bring_down() -> bool:
    """Stop the fleet of `up`, and return whether there was one.

    It reads no settings, since they may be broken.
    """
    was_up = False
    if folder.UP_PID.exists():
        with folder.locked("switch"):
            if was_up := folder.is_held("up"):
                os.kill(int(folder.UP_PID.read_text()), signal.SIGTERM)
            with folder.locked("up"):
                folder.UP_PID.unlink(missing_ok=True)
    server.stop_abandoned()
    return was_up


def _recover(url: str, key: str) -> None:
    """Settle what crashed fleets left, so that even a command with no worker sees what is
    in doubt.
    """
    from shadowplan.access import on_embedded, reach_journal
    from shadowplan.fleet.queue.broker import Broker
    from shadowplan.fleet.queue.claims import Claims
    from shadowplan.fleet.recovery.delivery import ResultWriter
    from shadowplan.fleet.recovery.spool import Spool
    from shadowplan.fleet.recovery.sweeper import Sweeper
    from shadowplan.settings import load_settings

    # The command itself reports a wrong key or a full disk.
    with suppress(ShadowplanError, RedisError):
        access = reach_journal(on_embedded(load_settings(), url, key), writing=True)
        settings, journal = access.settings, access.journal
        claims = Claims(journal, Broker.of(access), settings.lease_seconds)
        crashed = folder.crashed_fleets()
        ResultWriter(claims, Spool(Path(settings.spool_dir), journal.keyring)).deliver_waiting()
        Sweeper(claims, folder.fleet_is_gone).release_dead()
        for fleet in crashed:
            folder.forget_fleet(fleet)


def _serve(client: _Client, url: str, key: str) -> None:
    asked = client.question()
    if asked.get("stay"):
        _stay(client, url, key)
    elif asked.get("work") and folder.up_suits_this_command():
        client.answer(fleet="")
        client.question()
    elif asked.get("work"):
        fleet = os.urandom(4).hex()
        with _worker(url, key, fleet) as stop:
            client.answer(fleet=fleet)
            threading.Thread(target=_see_out, args=(client, url, fleet, stop), daemon=True).start()


def _stay(client: _Client, url: str, key: str) -> None:
    with ExitStack() as serving:
        with folder.locked("switch"):
            if needed := folder.fleet_is_gone(""):
                folder.hold("up")  # Until this process has ended, which is what `down` waits for.
                folder.UP_PID.write_text(str(os.getpid()))
                folder.note_up_environment()
                serving.enter_context(_worker(url, key, ""))
        client.answer(started="yes" if needed else "")


@contextmanager
def _worker(url: str, key: str, fleet: str) -> Iterator[threading.Event]:
    """Start a worker, run the `with` block, and then serve until the yielded event is set."""
    from shadowplan.access import on_embedded, reach_journal
    from shadowplan.settings import load_settings
    from shadowplan_workers.logs import configure_logs
    from shadowplan_workers.worker import Worker

    settings, stop = on_embedded(load_settings(), url, key), stop_on_signal()
    configure_logs(settings.log_level)
    access = reach_journal(settings, writing=True)
    worker = Worker(access, fleet=fleet, is_gone=folder.fleet_is_gone)
    with folder.locked(folder.fleet_lock(fleet), shared=True):
        folder.mark_working(fleet)
        worker.start()
        yield stop
        worker.serve_until(stop)
        if not worker.has_spooled:
            folder.forget_fleet(fleet)


def _see_out(client: _Client, url: str, fleet: str, stop: threading.Event) -> None:
    """Wait for the client to go, even by kill -9, and stop the worker once its runs have ended."""
    from shadowplan.fleet.queue.store import list_runs
    from shadowplan.journal.failures import RedisError

    try:
        client.question()
        inspector, reached = Inspector.connect(url), time.monotonic()
        while time.monotonic() - reached < _REDIS_GRACE_SECONDS:
            with suppress(RedisError):
                if not any(run.fleet == fleet for run in list_runs(inspector, "open")):
                    return
                reached = time.monotonic()
            time.sleep(0.1)
    finally:
        stop.set()


def _own_key() -> str:
    with folder.locked("turn"):
        if not folder.KEY.exists():
            if any(server.DATA.glob("appendonlydir/*")):
                raise InputError(
                    f"{folder.KEY} is missing, and the state beside it cannot be read without it. "
                    "Put it back, or set SHADOWPLAN_KEY to the key that was used."
                )
            from shadowplan.records.keyring import new_key

            folder.write_once(folder.KEY, f"{new_key()}\n")
    return folder.stored_key()


def _redirect_output() -> None:
    """Send all output to the log.

    Customizers may print, and the command's own streams must close when it ends.
    """
    if _LOG.exists() and _LOG.stat().st_size > _MAX_LOG_BYTES:
        _LOG.replace(_LOG.with_suffix(".log.1"))
    log = os.open(_LOG, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(log, 1)
    os.dup2(log, 2)

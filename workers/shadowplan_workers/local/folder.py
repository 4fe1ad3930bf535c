"""The folder .shadowplan, and the file locks by which the commands that share it see each other.

    key, name          the main key, and the name of this folder's stack
    stacks/            where stacks were applied from; see client/stack_folders.py
    redis/             the server's data, socket and log
    locks/turn         held while anyone starts or stops Redis
    locks/server       held by Redis itself
    locks/users        shared by all who need Redis
    locks/switch       held while `up` starts its fleet, or `down` stops it
    locks/up, up.pid   held by the process that `up` leaves behind, and its id
    up.environment     digests of that process's variables
    locks/fleet.NAME   held by a fleet's workers; "fleet." is that of `up`
    locks/working.NAME there from a fleet's start until it has stopped with nothing left undone

The kernel drops a lock when its holder dies, however it dies, so none is ever stale.
"""

import fcntl
import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from shadowplan.errors import InputError
from shadowplan.providers.environment import picks_an_account, telling_variables

FOLDER = Path(".shadowplan")
KEY = FOLDER / "key"
UP_PID = FOLDER / "up.pid"
UP_ENVIRONMENT = FOLDER / "up.environment"
_WORKING = "working."


def prepare() -> None:
    try:
        (FOLDER / "locks").mkdir(parents=True, exist_ok=True)
        FOLDER.chmod(0o700)
    except OSError as error:
        raise InputError(
            f"{FOLDER.absolute()} cannot be made: {error.strerror}. Run this in a folder that you "
            "can write to, or set SHADOWPLAN_JOURNAL_URL."
        ) from None
    with locked("turn"):
        write_once(FOLDER / ".gitignore", "*\n")
        write_once(FOLDER / "name", f"{Path.cwd().name or 'default'}\n")


def stored_key() -> str:
    return KEY.read_text().strip() if KEY.is_file() else ""


def write_once(path: Path, text: str) -> None:
    if path.exists():
        return
    partial = path.with_suffix(".partial")
    with open(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w") as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    partial.rename(path)


def hold(name: str, *, shared: bool = False) -> int:
    """Take a lock, waiting if need be, and return a descriptor. Closing that lets the lock go."""
    descriptor = os.open(FOLDER / "locks" / name, os.O_RDWR | os.O_CREAT, 0o600)
    fcntl.flock(descriptor, fcntl.LOCK_SH if shared else fcntl.LOCK_EX)
    return descriptor


@contextmanager
def locked(name: str, *, shared: bool = False) -> Iterator[None]:
    descriptor = hold(name, shared=shared)
    try:
        yield
    finally:
        os.close(descriptor)


def is_held(name: str) -> bool:
    if not (FOLDER / "locks" / name).exists():
        return False
    # Looking takes the lock for a moment, which another looker must not mistake for a holder.
    with locked("looking"):
        try:
            with (FOLDER / "locks" / name).open("rb") as file:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except FileNotFoundError:
            pass
    return False


def changed_since_up(path: Path) -> bool:
    try:
        return path.stat().st_mtime > UP_PID.stat().st_mtime and is_held("up")
    except FileNotFoundError:
        return False


def note_up_environment() -> None:
    UP_ENVIRONMENT.write_text(json.dumps(_environment()))


def up_suits_this_command() -> bool:
    """Whether the fleet of `up` is running, with an environment that suits this command.

    It does not suit a command that sets variables of its own, since it might act in another
    account. But if `up` has variables that the command lacks, such as credentials, only a differing
    variable that picks an account counts.
    """
    if fleet_is_gone(""):
        return False
    ours = _environment()
    theirs = json.loads(UP_ENVIRONMENT.read_text()) if UP_ENVIRONMENT.exists() else ours
    differing = [name for name in ours if ours[name] != theirs.get(name)]
    return not any(map(picks_an_account, differing)) if theirs.keys() - ours else not differing


def _environment() -> dict[str, str]:
    """Return a digest of each variable that matters to providers, since values may be secret."""
    telling = telling_variables(os.environ).items()
    return {name: hashlib.sha256(os.fsencode(value)).hexdigest() for name, value in telling}


def fleet_lock(fleet: str) -> str:
    return f"fleet.{fleet}"


def fleet_is_gone(fleet: str) -> bool:
    return not is_held(fleet_lock(fleet))


def mark_working(fleet: str) -> None:
    (FOLDER / "locks" / f"{_WORKING}{fleet}").touch()


def crashed_fleets() -> list[str]:
    """List the fleets that started and are gone, but never said that they had finished."""
    marks = (FOLDER / "locks").glob(f"{_WORKING}*")
    return list(filter(fleet_is_gone, (mark.name.removeprefix(_WORKING) for mark in marks)))


def forget_fleet(fleet: str) -> None:
    (FOLDER / "locks" / f"{_WORKING}{fleet}").unlink(missing_ok=True)
    if fleet:  # Others may be opening the shared fleet's lock.
        (FOLDER / "locks" / fleet_lock(fleet)).unlink(missing_ok=True)

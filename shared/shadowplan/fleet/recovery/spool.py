"""Endings that Redis could not take, kept on disk, encrypted, until it can."""

import fcntl
import logging
import os
from collections.abc import Callable
from pathlib import Path

from shadowplan.errors import RecordError, WrongKeyError
from shadowplan.fleet.queue.claims import Ending, Lease
from shadowplan.records.keyring import Keyring

_PLACE = "the spool"

log = logging.getLogger(__name__)


class Spool:
    def __init__(self, folder: Path, keyring: Keyring) -> None:
        self.folder = folder
        self._keyring = keyring
        self._unreadable: set[Path] = set()

    def __len__(self) -> int:
        return len(self._files())

    def put(self, lease: Lease, ending: Ending) -> None:
        self.folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        partial = self.folder / f"{lease.token}.partial"
        with open(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
            file.write(self._keyring.seal((lease, ending), _PLACE))
            file.flush()
            os.fsync(file.fileno())
        partial.rename(partial.with_suffix(".ending"))
        folder = os.open(self.folder, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)

    def drain(self, deliver: Callable[[tuple[Lease, Ending]], bool]) -> None:
        """Offer each ending to `deliver`, and remove it if that returns true.

        Workers may share a folder, so a file that another is delivering is skipped.
        """
        for path in self._files():
            try:
                with path.open("rb") as file:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    if (entry := self._open(path, file.read())) and deliver(entry):
                        path.unlink()
            except (FileNotFoundError, BlockingIOError):
                continue
            except OSError as error:
                log.error("%s is left where it is: %s.", path, error.strerror)
                self._unreadable.add(path)

    def _open(self, path: Path, sealed: bytes) -> tuple[Lease, Ending] | None:
        try:
            return self._keyring.open(sealed, _PLACE, tuple[Lease, Ending])
        except (RecordError, WrongKeyError) as error:
            log.error("%s is left where it is. %s", path, error)
            self._unreadable.add(path)
            return None

    def _files(self) -> list[Path]:
        return sorted(set(self.folder.glob("*.ending")) - self._unreadable)

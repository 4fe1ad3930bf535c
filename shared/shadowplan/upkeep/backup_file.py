"""The backup file.

    "shadowplan backup 3\\n" | file id (16 bytes) | frames: length (4 bytes) and a sealed frame

A frame is sealed with the main key, at a place that holds the file's id and the frame's number, and
the last one says that it is the last. So none can be changed, moved, borrowed or left out.
"""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from shadowplan.errors import InputError, RecordError, WrongKeyError
from shadowplan.journal.archive import BackupFrame
from shadowplan.journal.whole_files import written_whole
from shadowplan.records.keyring import Keyring

_FORMAT = 3  # Formats 1 and 2 both wrote a 1 here, and differ only in the fields of a frame.
_LONGEST_HEADER = 32
_ID_BYTES, _LENGTH_BYTES = 16, 4


def write_frames(path: Path, keyring: Keyring, frames: Iterable[BackupFrame]) -> None:
    """Write a backup file. It appears whole or not at all."""
    file_id = os.urandom(_ID_BYTES)
    with written_whole(path, "backup", _FORMAT) as file:
        file.write(file_id)
        for number, frame in enumerate(frames):
            _write_frame(file, keyring, frame, _place(file_id, number))


def _write_frame(file: BinaryIO, keyring: Keyring, frame: BackupFrame, place: str) -> None:
    # What a frame holds is encrypted already, so compressing it would only cost time.
    sealed = keyring.seal(frame, place, compress=False)
    file.write(len(sealed).to_bytes(_LENGTH_BYTES))
    file.write(sealed)


def read_frames(file: BinaryIO, name: str, keyring: Keyring) -> Iterator[BackupFrame]:
    """Yield a backup's frames. Raises as soon as the file turns out to be cut or altered."""
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    _check_header(file.readline(_LONGEST_HEADER), name)
    file_id, number = file.read(_ID_BYTES), 0
    while True:
        length = int.from_bytes(file.read(_LENGTH_BYTES))
        if not 0 < length <= size - file.tell():
            raise _damaged(name)
        frame = _open(file.read(length), _place(file_id, number), name, keyring)
        if frame.last and file.tell() != size:
            raise _damaged(name)
        yield frame
        if frame.last:
            return
        number += 1


def _check_header(line: bytes, name: str) -> None:
    found = re.fullmatch(rb"shadowplan backup ([0-9]+)\n", line)
    if found and int(found[1]) > _FORMAT:
        raise RecordError(
            f"{name} has format {int(found[1])}, and this release reads up to format {_FORMAT}. "
            "Upgrade shadowplan here."
        )
    if not found or int(found[1]) not in (1, _FORMAT):
        raise InputError(f"{name} is not a backup. Give a file that `shadowplan backup` wrote.")


def _open(sealed: bytes, place: str, name: str, keyring: Keyring) -> BackupFrame:
    try:
        return keyring.open(sealed, place, BackupFrame)
    except RecordError:
        raise _damaged(name) from None
    except WrongKeyError:
        raise WrongKeyError(
            f"{name} needs the main key {sealed[2:6].hex()}, and SHADOWPLAN_KEY holds "
            f"{', '.join(keyring.ids)}. Set it to the key that the backup was made with."
        ) from None


def _place(file_id: bytes, number: int) -> str:
    return f"backup {file_id.hex()} {number}"


def _damaged(name: str) -> RecordError:
    return RecordError(f"{name} is cut short or has been altered. Use another copy of it.")

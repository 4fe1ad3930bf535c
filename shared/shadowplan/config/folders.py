"""The folder in which a stack's providers work, on a worker that has only the bundle.

Providers write files there, such as an archive that a later job reads. When a phase ends those are
stored as a bundle of their own, so that any worker can lay the same folder out again.
"""

import os
import posixpath
import stat
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from shadowplan.config.bundle import LIMIT_BYTES, Bundle, is_never_packed, is_under
from shadowplan.config.model import Config
from shadowplan.errors import InputError

# Their arguments are paths, so they get a folder even if the bundle has nothing to read.
FILE_PROVIDERS = frozenset({"hashicorp/local", "hashicorp/archive", "hashicorp/external"})
_DEPTH = 8  # Room for paths that start with "../".


def needs_folder(config: Config) -> bool:
    bundle = config.bundle
    return bundle.in_folder and bool(bundle.whole or FILE_PROVIDERS & config.requirements.keys())


def written_at(
    root: Path, place: str, given: Bundle, is_new: Callable[[float], bool] = lambda _: True
) -> dict[str, bytes]:
    """The files at or under a place that differ from the bundle's, and whose time `is_new`.
    Nothing is read that the bundle itself could not have held."""

    def is_open(at: str) -> bool:
        beneath = posixpath.relpath(at, holder).split("/")
        return not (given.withheld_by(at) or any(map(is_never_packed, beneath)))

    holder = max((one for one in given.whole if is_under(place, [one])), key=len, default=None)
    if holder is None or posixpath.isabs(place) or not is_open(place):
        return {}
    found, pending, real = {}, [place], os.path.realpath(root)
    while pending:
        path = Path(os.path.normpath(os.path.join(real, at := pending.pop())))
        with suppress(OSError, ValueError):
            if path.resolve() != path:
                continue
            if stat.S_ISDIR((status := path.lstat()).st_mode):
                inside = (posixpath.normpath(f"{at}/{name}") for name in os.listdir(path))
                pending += (one for one in inside if one.isprintable() and is_open(one))
            elif stat.S_ISREG(status.st_mode) and is_new(status.st_mtime):
                if status.st_size > LIMIT_BYTES:
                    raise InputError(f"{at} is larger than {LIMIT_BYTES >> 20} MiB, the limit.")
                found[at] = path.read_bytes()
    return {at: data for at, data in found.items() if data != given.files.get(at)}


class WorkFolder:
    """It is removed once nothing refers to it. A stack keeps its own, so providers stay warm."""

    def __init__(self) -> None:
        self._temporary = TemporaryDirectory(prefix="shadowplan-", ignore_cleanup_errors=True)
        self._top = Path(self._temporary.name)
        self.root = self._top.joinpath(*"_" * _DEPTH)
        self.root.mkdir(parents=True)

    def lay_out(self, *layers: Bundle) -> None:
        """Later layers win, and any other file goes."""
        wanted = {place: one for one in layers for place in one.files if self._holds(place)}
        for place in set(self._places()) - wanted.keys():
            (self.root / place).unlink()
        for place, layer in wanted.items():
            path = Path(os.path.normpath(self.root / place))
            if not path.is_file() or path.read_bytes() != layer.files[place]:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.unlink(missing_ok=True)
                path.write_bytes(layer.files[place])
            path.chmod(0o755 if place in layer.executables else 0o644)

    def written(self, given: Bundle) -> Bundle | None:
        """What is here and was not given."""
        files, executables, size = {}, [], 0
        for place in sorted(self._places()):
            path = self.root / place
            found = path.lstat()
            if not stat.S_ISREG(found.st_mode) or not place.isprintable():
                continue
            if found.st_size > LIMIT_BYTES or (data := path.read_bytes()) != given.files.get(place):
                if (size := size + found.st_size) > 4 * LIMIT_BYTES or found.st_size > LIMIT_BYTES:
                    raise InputError(
                        f"Providers wrote more than can be kept for other workers, such as {place}."
                    )
                files[place] = data
                executables += [place] if found.st_mode & stat.S_IXUSR else []
        return Bundle(files, {}, tuple(executables)) if files else None

    def _holds(self, place: str) -> bool:
        return bool(place) and not posixpath.isabs(place) and place.count("../") <= _DEPTH

    def _places(self) -> Iterable[str]:
        for folder, _, names in os.walk(self._top):
            yield from (os.path.relpath(os.path.join(folder, name), self.root) for name in names)

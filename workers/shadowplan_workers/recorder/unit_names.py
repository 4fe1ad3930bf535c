"""Which Terragrunt unit the tool is working for, and which stack that unit is.

A unit is named by its path from the top of its git repository, so the name does not depend on
where Terragrunt was started. A unit that is recorded already keeps its stack, also if that was
named by its path from some other folder.
"""

import base64
import hashlib
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from shadowplan.config.repository import find_repository
from shadowplan.errors import InputError
from shadowplan_workers.recorder.destination import Destination

_CACHE = ".terragrunt-cache"
_GENERATED = ".terragrunt-stack"
_NOT_SEARCHED = (".git", ".terraform", _CACHE, "node_modules")
_TOP_FILES = ("root.hcl", "terragrunt.hcl", "terragrunt.stack.hcl")
# Terragrunt works in DOWNLOAD_DIR/HASH_OF_THE_UNITS_PATH/HASH_OF_ITS_SOURCE, or below it.
_DOWNLOAD = re.compile(r"(?P<download_dir>.*?)/(?P<unit_hash>[\w-]{27})/[\w-]{27}(/.*)?")


def identify_unit(prefix: str, tool_folder: Path, started_in: Sequence[Path]) -> Destination:
    """Find the unit that the tool works for.

    `started_in` has the folder where Terragrunt was started, and then any that it was sent to.
    """
    folder = _unit_folder(tool_folder, started_in)
    if repository := find_repository(folder):
        top, path = repository.top, folder.relative_to(repository.top).as_posix()
    else:
        top, path = _top_outside_git(folder, started_in[0].resolve()), str(folder)
    steps = [step for step in folder.relative_to(top).parts if step != _GENERATED]
    name, names = _name(prefix, steps, top), []
    for place in (folder, tool_folder):
        for start in (place, *place.parents):
            steps = list(place.relative_to(start).parts)
            names.append(_name(prefix, steps, start))
            names.append(_name(prefix, [step for step in steps if step != _GENERATED], start))
    return Destination(name, path, tuple(dict.fromkeys(names)), folder)


def _name(prefix: str, steps: Sequence[str], top: Path) -> str:
    return ".".join(filter(None, (prefix, *steps))) or top.name


def _top_outside_git(folder: Path, start: Path) -> Path:
    """Find the outermost folder above with a Terragrunt file, or else where Terragrunt started."""
    for candidate in reversed(folder.parents):
        if any((candidate / name).is_file() for name in _TOP_FILES):
            return candidate
    return Path(os.path.commonpath([folder, start]))


def _unit_folder(tool_folder: Path, started_in: Sequence[Path]) -> Path:
    download = _DOWNLOAD.fullmatch(str(tool_folder))
    if download is None or not (tool_folder / ".terragrunt-module-manifest").exists():
        return tool_folder
    download_dir = Path(download["download_dir"])
    if download_dir.name == _CACHE and any(download_dir.parent.glob("*.hcl*")):
        return download_dir.parent
    for candidate in _folders_near(started_in):
        digest = hashlib.sha1(os.fsencode(candidate), usedforsecurity=False).digest()
        if base64.urlsafe_b64encode(digest).decode().rstrip("=") == download["unit_hash"]:
            return candidate.resolve()
    raise InputError(
        f"The unit that Terragrunt downloaded into {tool_folder} was not found. Start Terragrunt "
        "in the unit's repository, or leave its download folder at the default."
    )


def _folders_near(started_in: Sequence[Path]) -> Iterator[Path]:
    """Yield the folders below those where Terragrunt started, and then all of their repository."""
    for place in started_in:
        yield from _folders_below(place)
    for place in started_in:
        if repository := find_repository(place):
            yield from _folders_below(repository.top)


def _folders_below(top: Path) -> Iterator[Path]:
    for parent, names, _ in os.walk(top):
        names[:] = [name for name in names if name not in _NOT_SEARCHED]
        yield Path(parent)

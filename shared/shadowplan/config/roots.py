"""Finding the root modules of a git repository."""

import os
import posixpath
from collections.abc import Iterator
from pathlib import Path

from shadowplan.config.blocks.declared import read_folder
from shadowplan.config.bundle import is_tool_folder
from shadowplan.config.gather.modules import module_files
from shadowplan.config.repository import Repository
from shadowplan.config.unit_inputs import UNIT_FILES
from shadowplan.language.forms import as_string

_ROOT_ENDINGS = (".tf", ".tofu", ".tf.json", ".tofu.json", ".tf.yaml", ".tf.yml", *UNIT_FILES)


def roots_in(repository: Repository, folder: Path) -> set[str]:
    """Return the roots that lie in a folder, by their paths from the top of the repository.

    A root is a Terragrunt unit, or a tracked module that no other calls.
    """
    inside = path_in(repository, folder)
    return {root for root in _all_roots(repository) if lies_in(root, inside)}


def path_in(repository: Repository, folder: Path) -> str:
    return repository.path_of(os.path.realpath(folder)) or "."


def lies_in(place: str, folder: str) -> bool:
    return folder in (".", place) or place.startswith(f"{folder}/")


def _all_roots(repository: Repository) -> set[str]:
    folders, units = set[str](), set[str]()
    for path in repository.tracked:
        if path.endswith(_ROOT_ENDINGS) and not any(map(is_tool_folder, path.split("/"))):
            (units if path.endswith(UNIT_FILES) else folders).add(posixpath.dirname(path) or ".")
    if units:  # Terragrunt calls the other folders, and a unit above others is their parent file.
        return {unit for unit in units if not any(lies_in(o, unit) for o in units - {unit})}
    called = {
        posixpath.normpath(posixpath.join(folder, source))
        for folder in folders
        for source in _local_calls(repository.top / folder)
    }
    return folders - called


def _local_calls(folder: Path) -> Iterator[str]:
    names = [name for name in module_files(folder) if not (folder / name).is_symlink()]
    files = {name: (folder / name).read_bytes() for name in names}
    for call in read_folder(files, names, "").calls.values():
        source = as_string(call.written_source) if call.written_source else None
        if source and source.startswith("."):
            yield source

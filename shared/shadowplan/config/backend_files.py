"""The files of a repository that `init -backend-config` was given.

`init` is not recorded, but it leaves the backend's settings behind. So the recorder looks for the
tracked files that agree with those, whatever their names. Of each, the settings that say where the
state is kept are stored with the stack, and a preview reads the same files in the pull request.
"""

import os
from collections.abc import Iterable, Mapping

from shadowplan.config.repository import Repository
from shadowplan.encoding import as_text
from shadowplan.language.forms import as_string
from shadowplan.language.problems import Problems
from shadowplan.language.syntax import AttributeNode, parse_file

# The settings that say where the state is kept. For any other backend, all of them count.
PLACE_SETTINGS = {
    "local": {"path", "workspace_dir"},
    "s3": {"bucket", "key", "workspace_key_prefix"},
    "gcs": {"bucket", "prefix"},
    "azurerm": {"storage_account_name", "container_name", "key"},
    "http": {"address"},
    "consul": {"address", "path"},
    "kubernetes": {"namespace", "secret_suffix"},
    "remote": {"hostname", "organization", "workspaces"},
    "cloud": {"hostname", "organization", "workspaces"},
}
_LARGEST_BYTES = 64 << 10

BackendFiles = dict[str, dict[str, str]]  # By path: the file's settings of the state's place.


def find_backend_files(
    repository: Repository, root: str, backend: str, settings: Mapping[str, object]
) -> BackendFiles:
    """Return the tracked files that could have given the backend of a root these settings."""
    place = place_among(settings, backend)
    found = {}
    for path in repository.files_with(place.values()):
        written = _settings_in(repository, path)
        placing = place_among(written, backend)
        if placing and written.keys() <= settings.keys() and placing.items() <= place.items():
            found[path] = placing
    # Roots often have a file each, with the same bucket. Then the others' files are not this one's.
    own = {path: placing for path, placing in found.items() if path.startswith(f"{root}/")}
    given = {name for placing in own.values() for name in placing}
    return own | {path: placing for path, placing in found.items() if placing.keys() - given}


def read_backend_files(repository: Repository, backend: str, paths: Iterable[str]) -> BackendFiles:
    """Read these files in another checkout. One that is gone or does not parse has no settings."""
    return {path: place_among(_settings_in(repository, path), backend) for path in paths}


def place_among(settings: Mapping[str, object], backend: str) -> dict[str, str]:
    """Return those of a backend's settings that say where the state is kept."""
    place = {}
    for name in sorted(PLACE_SETTINGS.get(backend, settings)):
        value = settings.get(name)
        if value and isinstance(value, str):
            place[name] = value
    return place


def _settings_in(repository: Repository, path: str) -> dict[str, str | None]:
    """Return the attributes of a tracked file, each with its value if that is plain text."""
    # The checkout may be a stranger's, so a link is followed only to a tracked file.
    file = repository.top / path
    target = repository.path_of(os.path.realpath(file)) if path.isprintable() else None
    if not (target and repository.is_tracked(path) and repository.is_tracked(target)):
        return {}
    if not file.is_file() or file.stat().st_size > _LARGEST_BYTES:
        return {}
    name, problems = "backend.json" if path.endswith(".json") else "backend.hcl", Problems()
    body = parse_file(name, as_text(file.read_bytes(), "replace"), problems)
    attributes = [entry for entry in body.entries() if isinstance(entry, AttributeNode)]
    return {} if problems else {entry.name: as_string(entry.expr) for entry in attributes}

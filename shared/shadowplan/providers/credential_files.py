"""The files that a provider may have read its credentials from, and whether they have changed.

Weak spot: a file that only another file names, such as a kubeconfig's token file, is not seen.
The limit on a configuration's age covers those.
"""

import os
import re
import stat
import time
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from pathlib import Path

from shadowplan.values.wire_value import WireValue, bare, children

Named = tuple[str, str]  # A setting's or a variable's name, and its text.

_IN_HOME = (
    *(".aws", ".azure", ".oci", ".aliyun", ".bluemix", ".tccli", ".snowflake", ".postgresql"),
    *(".kube/config", ".docker/config.json", ".terraform.d/credentials.tfrc.json"),
    *(".vault-token", ".netrc", ".pgpass", ".my.cnf", ".databrickscfg", ".edgerc", ".ovh.conf"),
)
_IN_CONFIG_HOME = ("gcloud", "gh", "openstack", "doctl", "hcloud", "scw", "linode", "argocd")
# Other folders, such as HOME or a provider's work area, change for reasons of their own.
_CREDENTIAL_FOLDER = re.compile(r"^(?!XDG_).*(config|cred|cert|secret|token|ca_?path)", re.I)
_NOISE = frozenset({"logs", "commands", "telemetry", "cliextensions", "virtenv", "bin"})
_MAX_FOLDER_FILES = 256
_MAX_PATH_CHARACTERS = 4096
_COARSEST_STAMP_NS = 2 * 10**9


def texts_in(value: WireValue, name: str = "") -> Iterator[Named]:
    if isinstance(bare(value), str):
        yield name, bare(value)
    for step, child in children(value):
        yield from texts_in(child, step if isinstance(step, str) else name)


class CredentialFiles:
    """A snapshot of those files. It must be taken before the provider reads them."""

    def __init__(
        self, settings: Iterable[Named], environment: Mapping[str, str], folder: Path | None
    ) -> None:
        home = environment.get("HOME") or os.path.expanduser("~")
        config_home = environment.get("XDG_CONFIG_HOME") or f"{home}/.config"
        self._folders = {f"{home}/{name}" for name in _IN_HOME}
        self._folders |= {f"{config_home}/{name}" for name in _IN_CONFIG_HOME}
        self._files = set(self._folders)
        for name, text in (*settings, *environment.items()):
            if len(text) > _MAX_PATH_CHARACTERS or not text.isprintable():
                continue
            for part in filter(None, {text, *text.split(os.pathsep)}):
                path = os.path.join(folder or "", home + part[1:] if part[:2] == "~/" else part)
                self._files.add(path)
                if _CREDENTIAL_FOLDER.match(name):
                    self._folders.add(path)
        self._look_again()
        self._stamps = self._found

    def changed(self) -> bool:
        if self._signs is None or any(_stamp(path) != was for path, was in self._signs.items()):
            self._look_again()
        return self._found != self._stamps

    def _look_again(self) -> None:
        """Take the stamps of all the files, and choose the few that show whether any has changed.

        Most of the paths are no files, and cannot become one unless their folder changes. So
        `_signs` has the stamps of real files and of folders. It is None while something is so new
        that a further change could get the same stamp.
        """
        settled = time.time_ns() - _COARSEST_STAMP_NS
        parents = set(map(os.path.dirname, self._files))
        signs = {folder: _stamp(folder) for folder in map(_nearest_folder, parents)}
        signs |= {folder: _stamp(folder) for folder in self._folders if os.path.isdir(folder)}
        inside = (
            path for folder in self._folders for path in islice(_walk(folder), _MAX_FOLDER_FILES)
        )
        seen = {path: _stamp(path) for path in (*self._files, *inside)}
        self._found = {
            path: stamp for path, stamp in seen.items() if stamp and stat.S_ISREG(stamp[0])
        }
        signs = self._found | signs
        for path, stamp in seen.items():
            if path not in self._files or os.path.islink(path):
                signs.setdefault(path, stamp)
        is_recent = any(stamp and stamp[-1] > settled for stamp in signs.values())
        self._signs = None if is_recent else signs


def _nearest_folder(path: str) -> str:
    while path and not os.path.isdir(path):
        path = os.path.dirname(path)
    return path or "."


def _walk(folder: str) -> Iterator[str]:
    for parent, folders, files in os.walk(folder):
        folders[:] = sorted(set(folders) - _NOISE)
        yield from (f"{parent}/{name}" for name in (*sorted(files), *folders))


def _stamp(path: str) -> tuple[int, ...]:
    try:
        found = os.stat(path)
    except OSError:
        return ()
    return found.st_mode, found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns

"""What the programs that run for one stack are given: variables, files and a folder."""

import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from shadowplan.cores import every_core
from shadowplan.providers.environment import child_environment, inherited_secrets
from shadowplan.providers.surroundings import private_folder
from shadowplan.providers.watchdog import Watchdog

# These use no credentials, open no file that a stack names, and run no other program.
INERT_PROVIDERS = frozenset(
    f"hashicorp/{name}" for name in ("random", "null", "time", "tls", "cloudinit")
)


@dataclass(frozen=True, repr=False)
class Grant:
    """Programs with equal grants may share a process. `credentials.py` decides who gets which."""

    variables: tuple[tuple[str, str], ...] | None = None  # None stands for the worker's own.
    own_secrets: frozenset[str] = frozenset()  # Those among `variables`.
    account: str = ""  # The same for the same credentials, even once they are minted anew.
    has_own_home: bool = False  # HOME and TMPDIR are empty folders, and not the worker's.
    confined: bool = False
    # The rest matter only if it is confined.
    files: tuple[Path, ...] = ()  # What it may read besides the system's folders.
    owner: str = ""  # Whose processes these are: usually one stack's.
    stack_folder: Path | None = None  # What it may write in, if that is more than its own folder.

    @property
    def environment(self) -> dict[str, str]:
        return child_environment() if self.variables is None else dict(self.variables)

    @property
    def secrets(self) -> frozenset[str]:
        """The credentials in its environment, which nothing that people read may show."""
        if self.variables is None:
            return self.own_secrets | inherited_secrets()
        return self.own_secrets

    @cached_property
    def variable_names(self) -> tuple[str, ...] | None:
        if self.variables is None:
            return None
        return tuple(name for name, value in self.variables if value)

    def shared_by(self, token: str) -> "Grant":
        """Return this grant for processes that belong to a token, and to no one stack."""
        return replace(self, owner=f"token/{token}")  # No stack's name has a slash.

    def for_provider(self, source: str, folder: Path | None) -> "Grant":
        """Leave out what would needlessly keep two stacks from sharing a provider's process.

        A confined stack shares only inert providers. It could make any other run a program, or
        read the files, of the next stack to use that process.
        """
        if not self.confined or folder:
            return self
        owner = "" if source in INERT_PROVIDERS else self.owner
        return replace(self, owner=owner, stack_folder=None)

    def spawn(
        self,
        command: Sequence[str],
        environment: Mapping[str, str],
        folder: Path | None,
        scratch: str,
        *,
        working_dir: str = ".",
        package: Path | None = None,
        module: str = "",
        **options: Any,
    ) -> "subprocess.Popen[bytes]":
        """Start a program in a stack's folder, or in `working_dir` as seen from there.

        `scratch` is a private folder, which the caller removes. The program's own code is in the
        folder `package`, or in the Python `module`. Other options are Popen's.
        """
        if self.has_own_home:
            environment = {**self._own_home(Path(scratch)), **environment}
        if not self.confined:
            if module and self.variables is not None:
                search_path = os.pathsep.join(map(os.path.abspath, [*sys.path, ""]))
                environment = {**environment, "PYTHONPATH": search_path, "PYTHONSAFEPATH": "1"}
            with every_core():
                cwd = Path(folder or "", working_dir)
                return subprocess.Popen(command, env=environment, cwd=cwd, **options)
        from shadowplan.providers.confinement import spawn_confined

        readable, writable = list(self.files), [Path(scratch)]
        if package:
            readable.append(package)
        if module:
            linked, search_path = _link_python_code(module, Path(scratch, "python"))
            readable += linked
            environment = {**environment, "PYTHONPATH": search_path, "PYTHONSAFEPATH": "1"}
        if folder:
            writable.append(self.stack_folder or folder)
        cwd = Path(folder or scratch, working_dir).absolute()
        with every_core():
            return spawn_confined(command, environment, cwd, readable, writable, **options)

    def run(
        self,
        command: Sequence[str],
        folder: Path | None,
        given: bytes,
        *,
        module: str = "",
        timeout: float | None = None,
    ) -> "subprocess.CompletedProcess[bytes]":
        """Run a program to its end, with `given` as its input, and keep what it prints.

        For a command that runs Python code, `module` names it. Raises subprocess.TimeoutExpired.
        """
        scratch = private_folder()
        watchdog = Watchdog(scratch)
        try:
            child = self.spawn(
                command,
                self.environment,
                folder,
                scratch,
                module=module,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                start_new_session=True,
            )
            watchdog.guard(child.pid)
            printed, complaints = child.communicate(given, timeout)
        finally:
            watchdog.end()
        return subprocess.CompletedProcess(command, child.returncode, printed, complaints)

    def _own_home(self, scratch: Path) -> dict[str, str]:
        """Make an empty home folder, in which granted files of the worker's have their place."""
        home, workers_home = scratch / "home", Path.home()
        home.mkdir(exist_ok=True)
        for path in sorted(self.files):
            if workers_home in path.parents:
                link = home / path.relative_to(workers_home)
                if path.exists() and not link.exists():
                    link.parent.mkdir(parents=True, exist_ok=True)
                    link.symlink_to(path)
        return {"HOME": str(home), "TMPDIR": str(scratch)}


WORKERS_OWN = Grant()


def _link_python_code(module: str, links: Path) -> tuple[list[Path], str]:
    """Make a module importable without opening the folder around it, which may hold settings.

    Returns the files and packages that were linked, and the PYTHONPATH to use.
    """
    from shadowplan.providers.confinement import library_folders
    from shadowplan.providers.python_sources import top_level_code

    links.mkdir(exist_ok=True)
    linked = sorted({Path(__file__).parents[1], *top_level_code(module)})
    for path in linked:
        (links / path.name).symlink_to(path)
    return linked, os.pathsep.join(map(str, [links, *library_folders()]))

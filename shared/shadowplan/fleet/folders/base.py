"""What a run's folder does, whether it is the stack's own or is shared.

Runs that write to one path on one disk take turns, from their first step to their end. That is not
enough between a saved plan and its apply, so what the plan left there is stored with it, and is
written again before the apply.
"""

import os
import socket
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from shadowplan.config.bundle import LIMIT_BYTES, BundleFiles
from shadowplan.config.inputs import Sources
from shadowplan.config.model import Config
from shadowplan.config.path_arguments import role_of
from shadowplan.config.provider_paths import GivenPath
from shadowplan.config.written_files import FileChange, FileChanges, changes_in
from shadowplan.fleet.folders.store import forget_turn, take_turn
from shadowplan.fleet.queue.model import Context
from shadowplan.fleet.queue.store import Runs, Write
from shadowplan.journal.bundles import get_bundle
from shadowplan.language.syntax.body import name_of
from shadowplan.lifecycle.jobs import AnyJob
from shadowplan.values.schema import Schema

CLOCK_TICK_NS = 10_000_000  # By so much a file's time may lag the clock.


@dataclass
class Visit:
    """One job's use of the folder. With no `folder`, its provider works in the worker's own."""

    folder: Path | None = None
    paths: Sequence[GivenPath] = ()
    writes_anywhere: bool = False
    began_ns: int = field(default_factory=lambda: time.time_ns() - CLOCK_TICK_NS)


class Kept(NamedTuple):
    """What goes into an ending so that written files are kept. `name` is a whole phase's bundle."""

    writes: Sequence[Write] = ()
    warnings: tuple[str, ...] = ()
    name: str = ""


class RunFolder(ABC):
    def __init__(
        self, runs: Runs, run: str, context: Context, sources: Sources, config: Config
    ) -> None:
        self.context = context
        self._runs = runs
        self._run = run
        self._config = config
        self._given = config.bundle
        self._files = BundleFiles(config.bundle, sources.cwd, sources.home)
        self._lock = threading.RLock()
        self.is_applying = context.plan_run != run
        self._has_turn = False
        self._outputs: set[str] = set()  # The shared paths at which the plan saw its own files.

    def begin_applying(self) -> None:
        """Note that the plan is over. A job of the plan that ends late does not undo that."""
        self.is_applying = True

    def take_turn(self) -> bool:
        """Return whether the run may go on: no other open run writes where this one does."""
        paths = self._shared_paths
        self._has_turn = bool(paths) and take_turn(self._runs, self._run, paths)
        return self._has_turn or not paths

    def release(self) -> None:
        """Let go of all that the run held on this worker. It has ended."""
        if self._has_turn:
            self._has_turn = False
            forget_turn(self._runs, self._run, self._shared_paths)

    @property
    def needs_one_worker(self) -> bool:
        return self._may_write

    @abstractmethod
    def root(self) -> Path | None:
        """Return where provisioners work, ready for use. None is the worker's own folder."""

    @abstractmethod
    def root_for(self, paths: Iterable[GivenPath]) -> Path | None:
        """Return where a provider that is given these paths must work."""

    @abstractmethod
    def visit(self, job: AnyJob, schema: Schema, *, is_sure: bool = False) -> Visit:
        """Get ready for a job, or refuse it.

        `is_sure` says that its provider needs the folder.
        """

    @abstractmethod
    def changes_of(self, visit: Visit) -> Kept:
        """Return what must be stored with the job's ending. It needs no Redis."""

    @abstractmethod
    def written_at(self, place: str) -> dict[str, bytes]:
        """Return the files at or under a place that jobs have written."""

    @abstractmethod
    def end_phase(self) -> Kept:
        """Store all that the stack's jobs have written so far as one bundle."""

    @property
    def has_job_changes(self) -> bool:
        """Whether the jobs of an apply may store changes, which a cancel would leave unfolded."""
        return False

    @cached_property
    def began(self) -> int:
        """The second in which the run's plan began."""
        return int(
            datetime.fromisoformat(self.context.planned_at or "1970-01-01T00:00Z").timestamp()
        )

    @cached_property
    def _runs_programs(self) -> bool:
        config = self._config
        has_provisioners = any(resource.provisioners for resource in config.resources.values())
        has_removal_steps = any(removed.provisioners for removed in config.removed)
        return has_provisioners or has_removal_steps or "hashicorp/external" in config.requirements

    @cached_property
    def _roles(self) -> set[str]:
        """The roles of the arguments that the stack gives to its providers."""
        roles: set[str] = set()
        for address, resource in self._config.resources.items():
            for entry in resource.body.entries():
                roles.add(role_of(address.mode, address.type, name_of(entry)) or "")
        return roles - {""}

    @cached_property
    def _may_write(self) -> bool:
        return self._runs_programs or not self._roles.isdisjoint({"write", "run"})

    @property
    def _shared_paths(self) -> list[str]:
        """The names of all that the run writes to and others may too."""
        if self.context.confined:
            return []  # It cannot write outside its own folder.
        return [f"{socket.gethostname()}:{path}" for path in self._given.absolute_outputs]

    def _plans_changes(self) -> FileChanges:
        name = self._runs.saved_plan(self.context.plan_run).written
        return changes_in(get_bundle(self._runs.journal, name)) if name else {}

    def _note_outputs(self, job: AnyJob, paths: Iterable[GivenPath], folder: Path) -> None:
        """Note the files that the plan writes, or finds written by the stack's own resources."""
        is_written = job.subject.mode == "data" or job.stored is not None
        if is_written and not self.is_applying and not self.context.confined:
            outputs = [path.place for path in paths if path.role == "write"]
            self._outputs.update(os.path.normpath(folder / place) for place in outputs)

    def _outputs_on_disk(self, paths: Iterable[str]) -> FileChanges:
        changes = {}
        for path in paths:
            with suppress(OSError):
                status = os.stat(path)
                if os.path.isfile(path) and status.st_size <= LIMIT_BYTES:
                    changes[path] = FileChange(Path(path).read_bytes(), status.st_mode & 0o777)
        return changes

    def _restore(self, changes: FileChanges) -> None:
        """Write again what the plan left at shared paths."""
        for path, change in changes.items():
            if os.path.isabs(path) and change.data is not None and not self.context.confined:
                if _holds(path, change.data):
                    os.utime(path)  # So that expressions see it as the run's own work.
                    continue
                with suppress(FileNotFoundError):
                    os.unlink(path)
                os.makedirs(os.path.dirname(path), exist_ok=True)
                descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, change.mode)
                with open(descriptor, "wb") as file:
                    file.write(change.data)


def _holds(path: str, data: bytes) -> bool:
    return os.path.isfile(path) and Path(path).read_bytes() == data

"""A stack's own folder on a worker: a copy of its bundle, with what its jobs have written.

- The folder is laid out only when a job may touch it. Any other job uses a provider process that
  all stacks share.
- What a job changes is stored with its ending, so another worker can go on where this one stopped.
- The folder is emptied when the run ends.

Weak spot: the files of a job whose answer arrives after its lease has run out are not stored.
"""

import os
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from pathlib import Path

from shadowplan.addresses.sources import BUILTIN
from shadowplan.config.bundle import LIMIT_BYTES, is_under, within
from shadowplan.config.folders import WorkFolder
from shadowplan.config.inputs import Sources
from shadowplan.config.model import Config
from shadowplan.config.path_arguments import FILE_PROVIDERS, PLAIN_FILE_TYPES
from shadowplan.config.provider_paths import (
    GivenPath,
    has_path_arguments,
    may_touch,
    paths_in_job,
    why_unreadable,
)
from shadowplan.config.written_files import (
    KEPT_BYTES,
    FileChange,
    FileChanges,
    as_bundle,
    changes_in,
    still_standing,
    worth_keeping,
)
from shadowplan.errors import InputError
from shadowplan.fleet.folders.base import Kept, RunFolder, Visit
from shadowplan.fleet.folders.store import JobChanges
from shadowplan.fleet.folders.workers_files import WorkersFiles
from shadowplan.fleet.queue.model import Context
from shadowplan.fleet.queue.store import Runs
from shadowplan.journal.bundles import get_bundle, put_bundle
from shadowplan.language.problems import printable
from shadowplan.lifecycle.jobs import AnyJob, ApplyJob, DiffJob, ProvisionJob
from shadowplan.values.schema import Schema

_Signature = tuple[int, int, int, int]


class OwnFolder(RunFolder):
    """The folder of a run whose stack has one to itself.

    `work_folder` gives the stack's folder on this worker, which outlasts its runs.
    """

    def __init__(
        self,
        runs: Runs,
        run: str,
        context: Context,
        sources: Sources,
        config: Config,
        work_folder: Callable[[], WorkFolder],
    ) -> None:
        super().__init__(runs, run, context, sources, config)
        self._work_folder = work_folder
        self._work: WorkFolder | None = None
        self._is_released = False
        self._writer = os.urandom(6).hex()
        self._phase = ""  # The one that all that follows belongs to.
        self._changes: FileChanges = {}  # To the bundle: those of earlier phases, and of this one.
        self._fields: set[str] = set()  # Those of this phase's jobs that `_changes` includes.
        self._marks: frozenset[bytes] = frozenset()
        self._touched: set[str] = set()  # The places that this phase's jobs have changed.
        self._is_laid_out = False
        self._signatures: dict[str, _Signature] = {}  # Of the folder's files, when last looked at.
        self._too_large: set[str] = set()

    def root(self) -> Path:
        with self._lock:
            self._catch_up()
            self._work = self._work or self._work_folder()
            if not self._is_laid_out and not self._is_released:
                self._lay_out(self._work)
            return self._work.root

    def root_for(self, paths: Iterable[GivenPath]) -> Path | None:
        with self._lock:
            return self.root() if any(map(self._may_touch, paths)) else None

    def visit(self, job: AnyJob, schema: Schema, *, is_sure: bool = False) -> Visit:
        subject = job.subject
        is_program = subject.source == "hashicorp/external" or _has_provisioners(job)
        writes_anywhere = is_program or (is_sure and isinstance(job, ApplyJob))
        is_sure = is_sure or subject.source in FILE_PROVIDERS
        has_paths = has_path_arguments(schema, subject.mode, subject.type)
        if not (
            is_sure or is_program or has_paths or self._given.whole or self._hints_at_file(job)
        ):
            return Visit()
        paths = paths_in_job(job, schema)
        with self._lock:
            if self.context.request.kind == "plan" or subject.mode == "data":
                self._note_outputs(job, [path for path in paths if not path.is_relative], Path("/"))
            if self._may_write or (self._has_history and not self._phase):
                self._catch_up()
            touching = [
                path for path in paths if self._may_touch(path) or self._workers_files.has(path)
            ]
            folder = self.root() if is_sure or touching else None
            self._refuse_unreadable(job, schema)
        if isinstance(job, ApplyJob) and subject.type not in PLAIN_FILE_TYPES:
            writes_anywhere |= any(path.role != "read" for path in touching)
        return Visit(folder, touching, writes_anywhere)

    def changes_of(self, visit: Visit) -> Kept:
        with self._lock:
            if not (self._is_laid_out and (visit.folder or visit.writes_anywhere)):
                return Kept()
            found, warnings = self._look(visit)
            if not found or not self._keeps_changes:
                return Kept(warnings=warnings)
            store = self._store()
            number = max(map(store.number_of, self._fields), default=0) + 1
            field = store.field(number, self._writer)
            self._fields.add(field)
            return Kept(store.writes(field, self._writer, found), warnings)

    def written_at(self, place: str) -> dict[str, bytes]:
        if not (self._phase or self._has_history or self._may_write or self._roles):
            return {}
        with self._lock:
            self._catch_up()
            if place in self._too_large:
                raise InputError(f"{place} is larger than {LIMIT_BYTES >> 20} MiB, the limit.")
            places = [place] if place in self._changes else within(place, self._changes, self._cwd)
            contents = {found: self._changes[found].data for found in places}
        return {found: data for found, data in contents.items() if data is not None}

    def end_phase(self) -> Kept:
        with self._lock:
            if not (self._phase or self._has_history or self._may_write or self._roles):
                return Kept()
            self._catch_up()
            warnings: tuple[str, ...] = ()
            if self._is_laid_out:
                _, warnings = self._look(Visit(writes_anywhere=True))
            changes = dict(self._changes)
            if not self.is_applying:
                changes |= self._outputs_on_disk(sorted(self._outputs))
            kept, dropped = worth_keeping(changes)
            emptying = self._store().emptying(sorted(self._fields))
        warnings += _not_kept(dropped)
        name = put_bundle(self._runs.journal, as_bundle(kept)) if kept else ""
        return Kept(emptying, warnings, name)

    def release(self) -> None:
        with self._lock:
            self._is_released, self._is_laid_out = True, False
            if self._work:
                self._work.give_back(self)
        super().release()

    @property
    def has_job_changes(self) -> bool:
        return self._may_write or bool(self._roles or self._given.whole or self._phase)

    @property
    def _cwd(self) -> str:
        return self._files.cwd

    @property
    def _has_history(self) -> bool:
        return bool(self.context.written or self.context.writing_run)

    @property
    def _keeps_changes(self) -> bool:
        """Whether anything will read its jobs' changes. A refresh or an import stores no files."""
        return self.context.request.kind in ("plan", "apply", "destroy")

    def _store(self) -> JobChanges:
        return JobChanges(self._runs, self._run, self._phase)

    @cached_property
    def _workers_files(self) -> WorkersFiles:
        return WorkersFiles()

    def _hints_at_file(self, job: AnyJob) -> bool:
        """Return whether a job may name a file although its type has no argument for one.

        It spares most jobs the decoding of their values.
        """
        if job.subject.source == BUILTIN:
            return False
        if self._phase or self._has_history:
            return True
        config = getattr(job, "config", None)
        encoded = config.value if config else b""
        if job.stored and not config:
            encoded = job.stored.attributes
        return b"./" in encoded or self._workers_files.may_be_named_in(encoded)

    def _may_touch(self, path: GivenPath) -> bool:
        return may_touch(path, self._given, self._changes)

    def _catch_up(self) -> None:
        """Bring the changes, and the folder if it is laid out, up to what Redis has."""
        phase = "apply" if self.is_applying else "plan"
        if phase != self._phase:
            self._enter(phase)
        store = self._store()
        marks = store.marks_of_others(self._writer)
        if marks == self._marks:
            return
        for field in store.fields():
            if field not in self._fields:
                self._take_in(store.read(field))
                self._fields.add(field)
        self._marks = marks

    def _enter(self, phase: str) -> None:
        if phase == "plan":
            earlier = stored_changes(self._runs, self.context.written, self.context.writing_run)
            changes = still_standing(earlier, self._given)
        else:
            changes = self._plans_changes()
            self._restore(changes)
        changes = {place: change for place, change in changes.items() if place[:1] != "/"}
        # A folder that the plan left as it is stored stays, with whatever was too large to store.
        self._is_laid_out &= changes == worth_keeping(self._changes)[0]
        self._phase, self._changes = phase, changes
        self._fields, self._touched, self._marks = set(), set(), frozenset()

    def _take_in(self, changes: FileChanges) -> None:
        self._note(changes)
        if self._work and self._is_laid_out:
            for place, change in changes.items():
                self._work.put(place, change)
                self._signatures.pop(place, None)
                self._signatures |= _signatures_of(self._work.files_at(place))

    def _note(self, changes: FileChanges) -> None:
        for place, change in changes.items():
            self._changes.pop(place, None)  # So that the newest come last.
            self._changes[place] = change
        self._touched.update(changes)

    def _lay_out(self, work: WorkFolder) -> None:
        try:
            work.lay_out(self._given, self._changes, self)
        except (OSError, ValueError) as error:
            raise InputError(
                f"The worker cannot lay out the stack's files: {getattr(error, 'strerror', error)}."
                " Check the free space in its temporary folder."
            ) from None
        self._signatures = _signatures_of(work.files_at(work.top))
        self._is_laid_out = True

    def _refuse_unreadable(self, job: AnyJob, schema: Schema) -> None:
        """Refuse a job whose provider would miss a file. Nothing may stop a destroy, though."""
        request = self.context.request
        if not isinstance(job, DiffJob | ApplyJob) or request.destroy or not self._keeps_changes:
            return
        if job.config is None or (isinstance(job, ApplyJob) and job.step in ("keep", "forget")):
            return
        # Until its apply, a program may yet make what is missing.
        is_early = job.subject.mode == "managed" and self._runs_programs
        if isinstance(job, DiffJob) and (job.dependency_pending or is_early):
            return
        written = {place for place, change in self._changes.items() if change.data is not None}
        written |= self._too_large
        config = schema.codec.decode(job.config.value)
        trusted = not self.context.confined
        if why := why_unreadable(
            job.subject, config, schema, self._files, written, trusted=trusted
        ):
            raise InputError(f"{job.subject.address}: {why}")

    def _look(self, visit: Visit) -> tuple[FileChanges, tuple[str, ...]]:
        """Find and note what has changed where a job may have written."""
        assert self._work
        outputs = {path.place for path in visit.paths if path.role != "read"}
        inputs = {path.place for path in visit.paths} - outputs - self._given.folders
        places = {self._work.top} if visit.writes_anywhere else outputs | inputs
        on_disk: dict[str, os.stat_result] = {}
        for place in places:
            on_disk |= dict(self._work.files_at(place))
        found: FileChanges = {}
        too_large, room = [], KEPT_BYTES
        for place in self._known_at(places) - on_disk.keys():
            del self._signatures[place]
            found[place] = FileChange(None, replaced=self._replaced(place))
        for place, status in sorted(on_disk.items()):
            is_unchanged = self._signatures.get(place) == _signature(status)
            # Another job may have noticed this one's file first, and might never end.
            is_recent = status.st_mtime_ns >= visit.began_ns and place not in inputs
            is_own_work = is_recent and place in self._touched
            # Within one tick of the clock, a file can change and keep its signature.
            if is_unchanged and not is_recent:
                continue
            self._signatures[place] = _signature(status)
            data = self._work.read(place) if status.st_size <= min(room, LIMIT_BYTES) else None
            change = FileChange(data, status.st_mode & 0o777, self._replaced(place))
            if data is None:
                too_large.append(place)
            if is_own_work or data is None or change[:2] != self._present(place):
                found[place] = change
                room -= len(data or b"")
        self._too_large = (self._too_large - found.keys()).union(too_large)
        self._note(found)
        return found, _not_kept(too_large)

    def _known_at(self, places: set[str]) -> set[str]:
        files = places & self._signatures.keys()
        folders = places - files
        if not folders:
            return files
        return files | {place for place in self._signatures if is_under(place, folders)}

    def _present(self, place: str) -> tuple[bytes | None, int]:
        if change := self._changes.get(place):
            return change.data, change.mode
        return self._given.files.get(place), self._given.mode_of(place)

    def _replaced(self, place: str) -> str:
        """Return the digest of the copy in a checkout that a change to this place outranks."""
        if place in self._given.files:
            return self._given.digests[place]
        return self._changes[place].replaced if place in self._changes else ""


def stored_changes(runs: Runs, written: str, writing_run: str) -> FileChanges:
    """Return what a stack's jobs have written, with that of an apply which was cancelled."""
    changes = changes_in(get_bundle(runs.journal, written)) if written else {}
    if writing_run:
        changes |= JobChanges(runs, writing_run, "apply").read_all()
    return changes


def _has_provisioners(job: AnyJob) -> bool:
    return isinstance(job, ProvisionJob | ApplyJob) and bool(job.provisioners)


def _signature(status: os.stat_result) -> _Signature:
    return status.st_ctime_ns, status.st_size, status.st_ino, status.st_mode


def _signatures_of(files: Iterable[tuple[str, os.stat_result]]) -> dict[str, _Signature]:
    return {place: _signature(status) for place, status in files}


def _not_kept(places: Sequence[str]) -> tuple[str, ...]:
    if not places:
        return ()
    return (
        printable(
            f"Providers wrote more than can be kept for later runs and other workers, such as "
            f"{places[0]}. The limit is {LIMIT_BYTES >> 20} MiB for a file, and "
            f"{KEPT_BYTES >> 20} MiB in all."
        ),
    )

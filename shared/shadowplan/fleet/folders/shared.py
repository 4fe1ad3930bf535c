"""A folder that is not the worker's to clean, and that other stacks may use too.

That is the user's own folder on the embedded default. It is also the worker's working directory,
for a stack that was stored before format 3 and had no folder of its own.
"""

import socket
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

from shadowplan.config.bundle import within
from shadowplan.config.folders import written_at
from shadowplan.config.inputs import Sources
from shadowplan.config.model import Config
from shadowplan.config.provider_paths import GivenPath, paths_in, paths_in_job
from shadowplan.config.written_files import as_bundle, worth_keeping
from shadowplan.errors import InputError
from shadowplan.fleet.folders.base import CLOCK_TICK_NS, Kept, RunFolder, Visit
from shadowplan.fleet.queue.model import Context
from shadowplan.fleet.queue.store import Runs
from shadowplan.journal.bundles import put_bundle
from shadowplan.language.problems import printable
from shadowplan.lifecycle.jobs import AnyJob, DiffJob
from shadowplan.values.schema import Schema


class SharedFolder(RunFolder):
    def __init__(
        self, runs: Runs, run: str, context: Context, sources: Sources, config: Config
    ) -> None:
        super().__init__(runs, run, context, sources, config)
        self._is_embedded = sources.local
        self._folder = Path(sources.cwd) if config.bundle.in_folder else Path.cwd()
        self._is_restored = context.plan_run == run  # No other run has had a turn in between.

    def root(self) -> Path | None:
        with self._lock:
            if self.is_applying and not self._is_restored:
                if self._may_write:
                    self._restore(self._plans_changes())
                self._is_restored = True
        return None if self._folder == Path.cwd() else self._folder

    def root_for(self, paths: Iterable[GivenPath]) -> Path | None:
        return self.root()

    def visit(self, job: AnyJob, schema: Schema, *, is_sure: bool = False) -> Visit:
        if self._may_write and self.context.request.kind == "plan":
            self._note_outputs(job, paths_in_job(job, schema), self._folder)
        folder = self.root()
        if self.context.request.goes_back and self._given.in_folder:
            self._refuse_later_files(job, schema)
        return Visit(folder)

    def _refuse_later_files(self, job: AnyJob, schema: Schema) -> None:
        """Refuse to go back to a run if a provider would read files that have changed since."""
        if not isinstance(job, DiffJob) or job.config is None or self.context.request.destroy:
            return
        config, subject = schema.codec.decode(job.config.value), job.subject
        for path in paths_in(config, schema.block, subject.mode, subject.type):
            if path.role != "read" or not path.is_relative:
                continue
            if changed := self._changed_at(self._files.place(path.place)):
                raise InputError(
                    f"{subject.address}: its provider reads {printable(min(changed))} from your "
                    "folder, where it is not as it was in that run. To go back, put that run's "
                    "files in the folder, and apply them."
                )

    def _changed_at(self, place: str) -> set[str]:
        """Return the files at or under a place that were edited, added or removed since packing."""
        given = self._given
        sent = {place} & given.files.keys() or within(place, given.files, self._files.cwd).keys()
        if not sent:
            return set()  # The stack's own jobs make it.
        edited = written_at(self._folder, place, given, lambda time: not self._was_at_work(time))
        removed = [file for file in sent if not (self._folder / file).exists()]
        return {*edited, *removed}

    def changes_of(self, visit: Visit) -> Kept:
        return Kept()

    def written_at(self, place: str) -> dict[str, bytes]:
        if not self._given.in_folder:
            return {}
        self.root()
        return written_at(self._folder, place, self._given, self._was_at_work)

    def end_phase(self) -> Kept:
        changes, _ = worth_keeping(self._outputs_on_disk(sorted(self._outputs)))
        return Kept(name=put_bundle(self._runs.journal, as_bundle(changes))) if changes else Kept()

    @property
    def _shared_paths(self) -> list[str]:
        if not self._may_write:
            return []
        # Two roots may write into one module's folder, so all of the user's stacks take turns.
        return ["embedded"] if self._is_embedded else [f"{socket.gethostname()}:{self._folder}"]

    def _was_at_work(self, moment: float) -> bool:
        """Return whether the run was under way then. An edit at any other time is the user's."""
        idle_from, idle_until = self._idle
        return moment >= self.began and not idle_from < 1000 * moment < idle_until

    @cached_property
    def _idle(self) -> tuple[int, int]:
        """The milliseconds between a saved plan and its apply."""
        if self.context.plan_run == self._run:
            return 0, 0
        planned, own = map(self._runs.progress, (self.context.plan_run, self._run))
        return planned.ended + 1, own.created - CLOCK_TICK_NS // 1_000_000

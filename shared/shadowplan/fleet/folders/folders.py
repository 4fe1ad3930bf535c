"""The folders of the runs that one worker serves."""

import threading
from contextlib import suppress
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from shadowplan.config.folders import WorkFolder, remove_abandoned_folders
from shadowplan.config.inputs import Sources
from shadowplan.config.model import Config
from shadowplan.config.written_files import as_bundle, worth_keeping
from shadowplan.fleet.folders.base import RunFolder
from shadowplan.fleet.folders.own import OwnFolder, stored_changes
from shadowplan.fleet.folders.shared import SharedFolder
from shadowplan.fleet.queue.model import Context
from shadowplan.fleet.queue.store import Runs
from shadowplan.journal.bundles import put_bundle
from shadowplan.journal.stacks import StackRecord, read_stack_record, update_stack_record
from shadowplan.recent import Recent


class _Superseded(Exception):
    """A later run has taken the cancelled one's files over, or the stack is gone."""


class RunFolders:
    def __init__(self, runs: Runs) -> None:
        self._runs = runs
        self._lock = threading.Lock()
        self._of_runs: dict[str, RunFolder] = {}
        # Between runs these are empty. A stack keeps its own so that its providers stay warm.
        self._of_stacks: Recent[WorkFolder] = Recent(64)
        remove_abandoned_folders()

    def of(self, run: str, context: Context, sources: Sources, config: Config) -> RunFolder:
        """Return the run's folder. It is made anew if another attempt has started the run."""
        with self._lock:
            folder = self._of_runs.get(run)
            if folder is None or _decisions(folder.context) != _decisions(context):
                folder = self._of_runs[run] = self._new(run, context, sources, config)
            return folder

    @property
    def runs(self) -> list[str]:
        with self._lock:
            return list(self._of_runs)

    def release(self, run: str) -> None:
        with self._lock:
            folder = self._of_runs.pop(run, None)
        if folder:
            folder.release()

    def keep_cancelled(self, run: str, stack: str) -> None:
        """Fold what a cancelled apply wrote into the stack's record, as its last step would have.

        The next run does not depend on this. A backup does, since it has no run's results.
        """
        journal = self._runs.journal
        record = read_stack_record(journal, stack)
        if record is None or record.writing_run != run:
            return
        changes, _ = worth_keeping(stored_changes(self._runs, record.written, run))
        written = put_bundle(journal, as_bundle(changes)) if changes else ""

        def folded(present: StackRecord | None) -> StackRecord:
            if present is None or present.writing_run != run:
                raise _Superseded
            return replace(present, written=written, writing_run="")

        with suppress(_Superseded):
            update_stack_record(journal, stack, folded)

    def _new(self, run: str, context: Context, sources: Sources, config: Config) -> RunFolder:
        is_in_place = sources.local and Path(sources.cwd).is_dir()
        if not context.confined and (is_in_place or not config.bundle.in_folder):
            return SharedFolder(self._runs, run, context, sources, config)
        if context.confined and context.plan_run != run:
            # A program that some other plan left running must not change what was approved.
            fresh = partial(WorkFolder, sources.cwd)
            return OwnFolder(self._runs, run, context, sources, config, fresh)
        # What a deleted stack left running must not reach the next stack of its name.
        owner = context.lineage if context.confined else None
        key = context.request.stack, sources.cwd, owner
        work_folder = partial(self._of_stacks.get, key, partial(WorkFolder, sources.cwd))
        return OwnFolder(self._runs, run, context, sources, config, work_folder)


def _decisions(context: Context) -> tuple[object, ...]:
    return context.request.sources, context.planned_at, context.written, context.writing_run

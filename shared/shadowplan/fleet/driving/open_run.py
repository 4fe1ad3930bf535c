"""All that the jobs of one run share within a worker.

Any worker can build it from Redis, and gets the same, so it is only a cache.
"""

import threading
from datetime import datetime
from functools import cached_property, partial
from pathlib import Path

from msgspec.structs import replace

from shadowplan.config.bundle import Bundle
from shadowplan.config.ephemeral_variables import ephemeral_names
from shadowplan.config.folders import WorkFolder, needs_folder, written_at
from shadowplan.config.inputs import Given, unpack_sources
from shadowplan.errors import InputError
from shadowplan.fleet.driving.remote_states import RemoteStates
from shadowplan.fleet.driving.results import JournalResults
from shadowplan.fleet.driving.world import FleetWorld
from shadowplan.fleet.plugins import Plugins
from shadowplan.fleet.queue.model import Context
from shadowplan.fleet.queue.store import Runs
from shadowplan.journal.bundles import Configs, get_bundle, put_bundle
from shadowplan.journal.stack_secrets import present_secrets
from shadowplan.planning.basis import basis_of
from shadowplan.planning.planner import Planner
from shadowplan.recent import Recent

_TICK_MS = 10


class OpenRuns:
    """The runs that this worker has served lately, and what they share."""

    def __init__(self, runs: Runs, plugins: Plugins) -> None:
        self.runs = runs
        self.plugins = plugins
        self.configs = Configs(partial(get_bundle, runs.journal))
        self.folders: Recent[WorkFolder] = Recent(64)
        self.checked: Recent[tuple[str, ...]] = Recent(256)  # The warnings of static checks.
        self.recent: Recent[OpenRun] = Recent(128)

    def get(self, run: str, epoch: str) -> "OpenRun":
        """`epoch` names the attempt at the first step whose decisions stand."""
        return self.recent.get((run, epoch), lambda: OpenRun(run, self.runs.context(run), self))


class OpenRun:
    """`planner` serves the run's first phase, and `applier` an apply's own.

    `sources` is as it is stored, without ephemeral values. `variables` has those too.
    """

    def __init__(
        self,
        run: str,
        context: Context,
        shared: OpenRuns,
        variables: tuple[Given, ...] | None = None,
    ) -> None:
        self.id = run
        self.context = context
        self.request = context.request
        self.name = context.request.stack
        self.runs, self.journal, self.plugins = shared.runs, shared.runs.journal, shared.plugins
        self.sources = unpack_sources(context.request.sources)
        self.config = shared.configs.of(self.sources)
        self.secrets = present_secrets(self.journal, self.name)
        self.world = FleetWorld(
            run,
            context.builds,
            self.folder,
            self._written_at,
            self.runs,
            self.plugins,
            self.secrets,
        )
        if variables is None and ephemeral_names(self.config.root.variables):
            variables = self.runs.variables(run)
        self.variables = variables
        whole = self.sources if variables is None else replace(self.sources, variables=variables)
        self.basis = basis_of(context.goal(run), self.config, whole, self.world)
        self.secrets.add(self.basis.secrets())
        self.results = JournalResults(self.runs, self.name, context.plan_run)
        self.planner = Planner(self.basis, self.results)
        self.remote_states = RemoteStates(
            self.journal, self.name, self.sources, self.plugins.remote_states
        )
        self.validated: set[tuple[object, ...]] = set()
        self.warned: set[str] = set()  # The providers whose own warnings have been passed on.
        self._shared = shared
        self._lock = threading.Lock()
        self._work: WorkFolder | None = None
        self._laid_out = ""
        self.is_applying = False

    @cached_property
    def applier(self) -> Planner:
        return Planner(self.basis, self.results, applying=True)

    @cached_property
    def unchanged(self) -> dict[str, str]:
        """The marks of trust.py."""
        return self.runs.unchanged(self.name) if self.request.max_age else {}

    @cached_property
    def began(self) -> int:
        """When its plan did, which is no later than any of its reads."""
        moment = self.context.planned_at or "1970-01-01T00:00:00Z"
        return int(datetime.fromisoformat(moment).timestamp())

    @property
    def needs_one_worker(self) -> bool:
        has_ephemerals = any(name.mode == "ephemeral" for name in self.config.resources)
        return has_ephemerals or (needs_folder(self.config) and not self._in_place)

    def folder(self) -> Path | None:
        """Where providers and provisioners work. None is the worker's own folder."""
        if self._in_place:
            return None if Path(self.sources.cwd) == Path.cwd() else Path(self.sources.cwd)
        if not needs_folder(self.config):
            return None
        with self._lock:
            self._work = self._work or self._shared.folders.get(self.name, WorkFolder)
            phase = "apply" if self.is_applying else "plan"
            if self._laid_out != phase:
                self._work.lay_out(*self._layers())
                self._laid_out = phase
            return self._work.root

    def store_written(self) -> tuple[str, tuple[str, ...]]:
        """The name of a bundle of the files that providers have written, if any; and warnings."""
        if self._in_place or not needs_folder(self.config):
            return "", ()
        self.folder()
        assert self._work
        try:
            written = self._work.written(self.config.bundle)
        except InputError as error:
            return "", (str(error),)
        return put_bundle(self.journal, written) if written else "", ()

    def _written_at(self, place: str) -> dict[str, bytes]:
        if self._in_place:
            return written_at(Path(self.sources.cwd), place, self.config.bundle, self._was_at_work)
        return written_at(root, place, self.config.bundle) if (root := self.folder()) else {}

    def _was_at_work(self, moment: float) -> bool:
        """In the user's own folder, an edit at any other time is not the run's doing."""
        return moment >= self.began and not self._idle[0] < 1000 * moment < self._idle[1]

    @cached_property
    def _idle(self) -> tuple[int, int]:
        """Between a saved plan and its apply. A file's time may lag the clock by a tick."""
        if self.context.plan_run == self.id:
            return 0, 0
        planned, own = map(self.runs.progress, (self.context.plan_run, self.id))
        return planned.ended + 1, own.created - _TICK_MS

    def _layers(self) -> list[Bundle]:
        """What the plan wrote is newer than the files, and those are newer than the last apply."""
        if self.is_applying:
            written = self.runs.saved_plan(self.context.plan_run).written
            return [self.config.bundle, *([get_bundle(self.journal, written)] if written else [])]
        written = self.context.written
        return [*([get_bundle(self.journal, written)] if written else []), self.config.bundle]

    @cached_property
    def _in_place(self) -> bool:
        sources = self.sources
        return sources.local and self.config.bundle.in_folder and Path(sources.cwd).is_dir()

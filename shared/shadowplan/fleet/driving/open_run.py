"""All that the jobs of one run share within a worker.

Any worker can build it from Redis, and gets the same, so it is only a cache.
"""

import time
from functools import cached_property

from msgspec.structs import replace

from shadowplan.config.bundle import Bundle
from shadowplan.config.ephemeral_variables import ephemeral_names
from shadowplan.config.inputs import Given, unpack_sources
from shadowplan.fleet.driving.grants import RunGrants
from shadowplan.fleet.driving.remote_states import RemoteStates
from shadowplan.fleet.driving.results import JournalResults
from shadowplan.fleet.driving.world import FleetWorld
from shadowplan.fleet.folders.folders import RunFolders
from shadowplan.fleet.plugins import Plugins
from shadowplan.fleet.queue.model import Context
from shadowplan.fleet.queue.store import Runs
from shadowplan.journal.bundles import Configs, get_bundle
from shadowplan.journal.stack_secrets import present_secrets
from shadowplan.planning.basis import basis_of
from shadowplan.planning.planner import Planner
from shadowplan.providers.grants import Grant
from shadowplan.recent import Recent
from shadowplan.secrets.known import Secrets

_RUNS_LOOKED_AT_PER_SECOND = 200  # Or watching a long backlog would slow the work on it.


class OpenRuns:
    """The runs that this worker has served and that may still be open, and what they share."""

    def __init__(self, runs: Runs, plugins: Plugins) -> None:
        self.runs = runs
        self.plugins = plugins
        self.configs = Configs(self._load_bundle)
        self.loaded_bytes = 0  # Of all bundles so far.
        self.folders = RunFolders(runs)
        self.checked: Recent[tuple[str, ...]] = Recent(256)  # The warnings of static checks.
        self._recent: Recent[OpenRun] = Recent(128)
        self._epochs: dict[str, set[str]] = {}  # By run, those that `_recent` may have.
        self._next_look = 0.0

    def get(self, run: str, epoch: str) -> "OpenRun":
        """Return a run. `epoch` names the attempt at its first step whose decisions stand."""
        self._epochs.setdefault(run, set()).add(epoch)
        return self._recent.get((run, epoch), lambda: OpenRun(run, self.runs.context(run), self))

    def keep(self, run: "OpenRun", epoch: str) -> None:
        self._epochs.setdefault(run.id, set()).add(epoch)
        self._recent.keep((run.id, epoch), run)

    def release(self, run: str) -> None:
        """Let go of the files and the memory of a run that has ended."""
        for epoch in self._epochs.pop(run, set()).copy():
            self._recent.drop((run, epoch))
        self.folders.release(run)

    def release_ended(self) -> None:
        """Release the runs that were cancelled, or that another worker ended."""
        if time.monotonic() < self._next_look:
            return
        served = sorted({*self._epochs.copy(), *self.folders.runs})
        self._next_look = time.monotonic() + len(served) / _RUNS_LOOKED_AT_PER_SECOND
        for run, progress in zip(served, self.runs.progresses(served), strict=True):
            if progress is None or not progress.is_open:
                self.release(run)
            if progress and progress.status == "cancelled":
                self.folders.keep_cancelled(run, progress.stack)

    def _load_bundle(self, name: str) -> Bundle:
        bundle = get_bundle(self.runs.journal, name)
        self.loaded_bytes += bundle.size
        return bundle


class OpenRun:
    """A run as one worker holds it in memory, for all of its jobs there.

    `planner` serves the run's first phase, and `applier` an apply's own.

    `sources` is as it is stored, without ephemeral values. `variables` has those too. `secrets`
    spares two reads, if the caller has just read the stack's state and its record.
    """

    def __init__(
        self,
        run: str,
        context: Context,
        shared: OpenRuns,
        variables: tuple[Given, ...] | None = None,
        secrets: Secrets | None = None,
    ) -> None:
        self.id = run
        self.context = context
        self.request = context.request
        self.name = context.request.stack
        self.runs, self.journal, self.plugins = shared.runs, shared.runs.journal, shared.plugins
        self.sources = unpack_sources(context.request.sources)
        self.config = shared.configs.of(self.sources)
        self.secrets = present_secrets(self.journal, self.name) if secrets is None else secrets
        self.folder = shared.folders.of(run, context, self.sources, self.config)
        self.grants = RunGrants(self.plugins, context)
        self.world = FleetWorld(
            run, context.builds, self.folder, self.grant, self.runs, self.plugins, self.secrets
        )
        if variables is None and ephemeral_names(self.config.root.variables):
            variables = self.runs.variables(run)
        self.variables = variables
        whole = self.sources if variables is None else replace(self.sources, variables=variables)
        self.basis = basis_of(context.goal(run), self.config, whole, self.world)
        self.secrets.add(self.basis.secrets())
        self.results = JournalResults(self.runs, self.name, run, context.plan_run)
        self.planner = Planner(self.basis, self.results)
        self.remote_states = RemoteStates(
            self.journal, self.name, self.sources, self.plugins.remote_states
        )
        self.validated: set[tuple[object, ...]] = set()
        self.warned: set[str] = set()  # The providers whose own warnings have been passed on.

    def grant(self) -> Grant:
        """Return what the stack's programs get in the present phase. Ask again for each job."""
        return self.grants.current(applying=self.is_applying)

    @cached_property
    def applier(self) -> Planner:
        return Planner(self.basis, self.results, applying=True)

    @cached_property
    def unchanged(self) -> dict[str, str]:
        """The marks that `--max-age` goes by."""
        return self.runs.unchanged(self.name) if self.request.max_age else {}

    @property
    def began(self) -> int:
        """The second in which its plan began, which is no later than any of its reads."""
        return self.folder.began

    @property
    def is_applying(self) -> bool:
        return self.folder.is_applying

    @property
    def needs_one_worker(self) -> bool:
        has_ephemerals = any(name.mode == "ephemeral" for name in self.config.resources)
        return has_ephemerals or self.folder.needs_one_worker

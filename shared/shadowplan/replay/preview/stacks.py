"""Previewing one whole stack: what the candidate's plan shows and the control's does not.

The control is the stack as it is. It is planned only if the candidate shows something, and its
providers are asked only about that.
"""

import threading
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from shadowplan.addresses.sources import BUILTIN, short_source
from shadowplan.config.ephemeral_variables import with_ephemeral_from
from shadowplan.config.folders import WorkFolder, needs_folder, scratch_folder
from shadowplan.config.inputs import Sources
from shadowplan.config.merging import ProposedInputs, merge_variables
from shadowplan.config.model import Config
from shadowplan.errors import InputError, ProviderError
from shadowplan.formats.state_file import output_from_state
from shadowplan.journal.stack_files import StackFiles
from shadowplan.language.problems import Problem, render
from shadowplan.planning.model import JobId
from shadowplan.planning.moves import find_moves
from shadowplan.providers.catalog import Build
from shadowplan.providers.locks import locked_build
from shadowplan.providers.versions import satisfies
from shadowplan.records.events import InstanceState
from shadowplan.replay.findings.verdicts import Verdict
from shadowplan.replay.preview.bench import Bench
from shadowplan.replay.preview.configs import reproduces
from shadowplan.replay.preview.edits import Edits
from shadowplan.replay.preview.judging import Judging, shows_something
from shadowplan.replay.preview.sides import Side, SidePlan, Tried, Version
from shadowplan.values import exact_json
from shadowplan.values.value import bare

NO_FILES = "its stack's files are not recorded, so only it was tried"
NOT_REPRODUCED = "its stack's files do not give what was applied, so only it was tried"


class Proposal(NamedTuple):
    """Other files for every stack. `shared` are the var files that came with the template."""

    config: Config
    sources: Sources
    shared: frozenset[tuple[str, str]] = frozenset()
    inputs: ProposedInputs | None = None


class Unplannable(Exception):
    """Its arguments are the reason and the detail."""


class StackPreview:
    def __init__(
        self,
        bench: Bench,
        stack: str,
        states: Mapping[str, InstanceState],
        files: StackFiles,
        proposal: Proposal | None,
    ) -> None:
        self._bench = bench
        self._stack = stack
        self._states = {address: one for address, one in states.items() if one.objects}
        self._files = files
        self._proposal = proposal
        self._lock = threading.Lock()
        self._folders: dict[int, WorkFolder] = {}

    def verdicts(self) -> Iterator[Verdict]:
        """Raises `Unplannable`."""
        control = self._control()
        proposal = self._proposal
        config = proposal.config if proposal else control.config
        sources = (
            control.sources.under(proposal.sources, proposal.shared)
            if proposal
            else control.sources
        )
        if proposal and proposal.inputs:
            sources = merge_variables(control.sources, proposal.inputs)
            control = control._replace(
                sources=with_ephemeral_from(control.sources, sources.variables, {})
            )
        candidate = Version(config, sources, self._candidate_builds(config, control.builds))
        on_trial = {s for s, build in candidate.builds.items() if build != control.builds.get(s)}
        on_trial |= {
            s
            for s in self._bench.candidates
            if any(self._is_behind(one, s) for one in self._states.values())
        }

        def side(version: Version, other: Version, asks: Callable[[JobId, Tried], bool]) -> Side:
            return Side(
                self._bench,
                self._stack,
                self._states,
                version,
                other.builds,
                asks,
                self._folder,
            )

        edits = None
        if self._files.recorded or proposal:
            usual = side(control, candidate, lambda *_: False)
            unasked = usual.plan(checking=False)
            if self._files.recorded:
                self._require_reproduced(unasked)
            if proposal:
                bundles = control.config.bundle, config.bundle
                moves = find_moves(config, self._states)
                edits = Edits(usual, unasked, bundles, moves)

        def is_asked(job: JobId, tried: Tried) -> bool:
            touched = edits is not None and edits.touches(job, tried)
            wanted = self._bench.filters.has(f"{self._stack}/{job.address}")
            return wanted and (touched or tried.question.applied.subject.source in on_trial)

        new = side(candidate, control, is_asked).plan()
        new.problems += _refusals(config, candidate.builds)
        if edits:
            edits.mark_unseen(new)
        old = None
        shown = {job for job, tried in new.tried.items() if shows_something(tried)}
        if shown or new.problems or new.warnings or proposal or self._outputs_moved(new):
            refreshed = {job for job in shown if is_asked(job, new.tried[job])}
            refreshed |= {
                job._replace(address=new.moved_from.get(job.address, job.address))
                for job in refreshed
            }
            old = side(control, candidate, lambda job, _: job in refreshed).plan()
        judging = Judging(
            self._bench, self._stack, self._states, (control, candidate), (old, new), on_trial
        )
        return judging.verdicts(everything=proposal is not None)

    def _is_behind(self, state: InstanceState, source: str) -> bool:
        subject = state.applied and state.applied.subject
        return bool(
            subject
            and subject.source == source
            and subject.version != self._bench.candidates[source].version
        )

    def _outputs_moved(self, new: SidePlan) -> bool:
        stored = {
            n: output_from_state(one) for n, one in exact_json.loads(self._files.outputs).items()
        }
        return stored != {
            n: one for n, one in new.outputs.items() if bare(one.value.value) is not None
        }

    def _control(self) -> Version:
        files, bench = self._files, self._bench
        if files.sources is None:
            raise Unplannable(NO_FILES, "")
        try:
            config = bench.configs.of(files.sources)
        except InputError as error:
            raise Unplannable(NOT_REPRODUCED, str(error).partition("\n")[0]) from None
        applied = [state.applied.subject for state in self._states.values() if state.applied]
        versions = {short_source(one.source): one.version for one in applied}
        versions = files.versions | versions if files.recorded else versions | files.versions
        for one in applied:  # Some instances may be on the candidate already.
            tried = bench.candidates.get(source := short_source(one.source))
            if tried and versions[source] == tried.version:
                versions[source] = one.version
        builds = {}
        for source in sorted(self._sources(config)):
            try:
                lock = config.locks.get(source)
                version = versions.get(source) or (lock.version if lock else "")
                exact = version and source != BUILTIN
                builds[source] = (
                    bench.catalog.exact(source, version)
                    if exact
                    else bench.catalog.find(source, config.constraint(source))
                )
                bench.pool.schemas(builds[source])
            except (InputError, ProviderError) as error:
                reason = f"the current version, {source} {version}, cannot be run here"
                raise Unplannable(reason, str(error)) from None
        return Version(config, files.sources, builds)

    def _candidate_builds(self, config: Config, current: Mapping[str, Build]) -> dict[str, Build]:
        bench, builds = self._bench, {}
        for source in sorted(self._sources(config)):
            lock = config.locks.get(source) if self._proposal else None
            if source in bench.candidates:
                builds[source] = bench.candidates[source]
            elif lock and not bench.catalog.is_python(source):
                builds[source] = locked_build(bench.catalog, source, lock.version, lock.hashes, "")
            elif source in current and (
                not self._proposal or satisfies(current[source].version, config.constraint(source))
            ):
                builds[source] = current[source]
            else:
                builds[source] = bench.catalog.find(source, config.constraint(source))
        return builds

    def _sources(self, config: Config) -> set[str]:
        stored = {
            short_source(one.provider.source) for one in self._states.values() if one.provider
        }
        return config.used_sources() | stored

    def _require_reproduced(self, outcome: SidePlan) -> None:
        if outcome.problems:
            raise Unplannable(
                NOT_REPRODUCED, render(outcome.problems[:1], outcome.secrets, quote=False)
            )
        for job, tried in outcome.tried.items():
            applied = self._states.get(job.address, InstanceState()).applied
            config, schema = tried.question.applied.config, tried.question.schema
            if job.slot or not (applied and applied.config) or tried.unchanged:
                continue
            if config and not self._files.recorded:  # Our own files may have been applied in part.
                continue
            if not reproduces(
                config, schema, applied.config, self._bench.records.schema(applied.schema)
            ):
                raise Unplannable(NOT_REPRODUCED, f"{job.address} differs.")

    def _folder(self, version: Version, for_data: bool) -> Path | None:
        """A data source reads the files on trial. A resource's files are where it wrote them."""
        own, config = self._files.sources, version.config
        if (
            own
            and own.local
            and config.bundle.in_folder
            and not for_data
            and Path(own.cwd).is_dir()
        ):
            return Path(own.cwd)
        if not needs_folder(config):
            return None
        with self._lock:
            if id(config) not in self._folders:
                written = self._files.written
                earlier = self._bench.records.bundle(written) if written else None
                self._folders[id(config)] = scratch_folder("", config.bundle, earlier)
        return self._folders[id(config)].root


def _refusals(config: Config, builds: Mapping[str, Build]) -> Iterator[Problem]:
    """The root's own constraint is what an upgrade edits. A called module's is not."""
    for source, build in builds.items():
        for path, constraint in config.requirements.get(source, {}).items():
            call = config.modules[path].call
            if call and build.version != "0.0.0" and not satisfies(build.version, constraint):
                message = f"It requires {source} {constraint}, and not {build.version}. Upgrade it."
                yield Problem(message, call.span, str(path), address=str(path))

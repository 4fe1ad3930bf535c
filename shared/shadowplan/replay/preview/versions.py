"""The two versions of a stack that a preview compares: their files, variables and providers."""

import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, cached_property

from msgspec.structs import replace

from shadowplan.addresses.sources import BUILTIN, short_source
from shadowplan.config.bundle import LOCK_FILE, Bundle, is_tool_folder
from shadowplan.config.early import EarlyScope
from shadowplan.config.ephemeral_variables import with_ephemeral_from, withheld_names
from shadowplan.config.inputs import Sources
from shadowplan.config.merging import merge_variables, without_restated_values
from shadowplan.config.model import Config
from shadowplan.config.variables import root_values
from shadowplan.errors import InfrastructureError, InputError, ProviderError
from shadowplan.journal.stack_files import StackFiles
from shadowplan.language.problems import Problems
from shadowplan.language.syntax import Expr
from shadowplan.providers.catalog import Build
from shadowplan.providers.confinement import CannotConfineError
from shadowplan.providers.grants import Grant
from shadowplan.providers.locks import locked_build
from shadowplan.providers.schemas import ProviderSchemas
from shadowplan.providers.versions import satisfies
from shadowplan.records.events import InstanceState
from shadowplan.replay.preview.context import PreviewContext
from shadowplan.replay.preview.model import Proposal, StackTask
from shadowplan.values.bridge import to_typed
from shadowplan.values.language_value import DYNAMIC_VAL, Val
from shadowplan.values.wire_value import WireValue, plain

NO_FILES = "its stack's files are not recorded"
UNREADABLE_FILES = "its stack's files cannot be read here"
NO_CREDENTIALS = "its providers cannot be given their credentials, or be confined, here"
VARIABLES_IN_DOUBT = "it is not known which variables the stack would get"


class NotPlannableError(Exception):
    """The stack cannot be planned here, so nothing in it is covered."""

    def __init__(self, reason: str, detail: str = "") -> None:
        super().__init__(reason)
        self.reason = reason
        self.detail = detail


@dataclass(frozen=True)
class PreviewedVersion:
    """Files, variables and providers to plan a stack with.

    A provider is looked for only when it is first needed, so one that the change cannot reach need
    not be installed.
    """

    context: PreviewContext
    grant: Callable[[], Grant]
    config: Config
    sources: Sources
    provider_versions: Mapping[str, str]  # By short source.
    chosen_builds: Mapping[str, Build]  # Those that are on trial.

    def build(self, source: str) -> Build:
        source = short_source(source)
        if source in self.chosen_builds:
            return self.chosen_builds[source]
        version = self.provider_versions[source]
        try:
            if source == BUILTIN or not version:
                return self.context.catalog.find(source, self.config.constraint(source))
            return self.context.build(source, version)
        except InputError as error:
            raise cannot_run(source, version, error) from None

    def early_value(self, expression: Expr) -> WireValue:
        """Evaluate a setting of the root. OpenTofu lets it use variables and locals."""
        variables, root = self._variables, self.config.root
        scope = EarlyScope(
            ".", lambda name: variables.get(name, DYNAMIC_VAL), root.locals, Problems()
        )
        return plain(to_typed(scope.value(expression)).value)

    @cached_property
    def _variables(self) -> Mapping[str, Val]:
        return root_values(self.config.root.variables, self.sources.variables, Problems())

    def schemas(self, source: str) -> ProviderSchemas:
        build = self.build(source)
        try:
            return self.context.pool.schemas(build, self.grant())
        except ProviderError as error:
            if build.source in self.chosen_builds:
                raise
            raise cannot_run(build.source, build.version, error) from None


def cannot_run(source: str, version: str, error: Exception) -> NotPlannableError:
    name = f"{source} {version}".strip()
    return NotPlannableError(f"the current version, {name}, cannot be run here", str(error))


def lazy_grant(context: PreviewContext, task: StackTask, files: StackFiles) -> Callable[[], Grant]:
    """Return a function that gets the stack's credentials. That may run a command, so it waits.

    Confined stacks seldom share a provider's process, since the files of one could subvert it. But
    if a key holder sent a stack's own files, the only other files there are those of the token that
    asks. Such stacks share their processes among that token's previews.
    """

    @cache
    def grant() -> Grant:
        try:
            granted = context.grant(task.stack, confined=task.confined or files.confined)
        except (InputError, InfrastructureError, CannotConfineError) as error:
            raise NotPlannableError(NO_CREDENTIALS, str(error)) from None
        if task.trusted_token and not files.confined:
            return granted.shared_by(task.trusted_token)
        return granted

    return grant


def with_ephemeral_values(version: PreviewedVersion, given: Sources) -> PreviewedVersion:
    """Fill in the ephemeral variables, which no stack keeps, from `given` or the environment."""
    if not withheld_names(version.sources.variables):
        return version
    sources = with_ephemeral_from(version.sources, given.variables, version.grant().environment)
    return dataclasses.replace(version, sources=sources)


def current_version(
    context: PreviewContext,
    task: StackTask,
    files: StackFiles,
    states: Mapping[str, InstanceState],
    candidates: Mapping[str, Build],
) -> PreviewedVersion:
    """Return the stack as it was last applied or recorded."""
    sources = files.sources
    if sources is None:
        raise NotPlannableError(NO_FILES)
    try:
        config = context.configs.of(sources)
    except InputError as error:
        raise NotPlannableError(UNREADABLE_FILES, str(error).partition("\n")[0]) from None
    if files.recorded:
        sources = without_restated_values(sources, config.root.variables)
    subjects = [state.applied.subject for state in states.values() if state.applied]
    applied = {short_source(subject.source): subject.version for subject in subjects}
    known = {source: lock.version for source, lock in config.locks.items()}
    known |= files.versions | applied if files.recorded else applied | files.versions
    for subject in subjects:  # Some instances may be on the candidate already.
        source = short_source(subject.source)
        if source in candidates and known[source] == candidates[source].version:
            known[source] = subject.version
    versions = {source: known.get(source, "") for source in _sources_of(config, states)}
    return PreviewedVersion(
        context, lazy_grant(context, task, files), config, sources, versions, {}
    )


def proposed_version(
    current: PreviewedVersion,
    task: StackTask,
    files: StackFiles,
    states: Mapping[str, InstanceState],
    candidates: Mapping[str, Build],
) -> PreviewedVersion:
    """Return the stack as it would be with the proposal and the candidates.

    Raises `VariablesInDoubtError`, and `ConfigError` if the files are wrong.
    """
    context, config, sources = current.context, current.config, current.sources
    if proposal := task.proposal:
        proposed = merge_variables(sources, proposal.inputs)
        # A roll-out applies the files just as they are.
        bundle = proposal.bundle if task.whole else _as_in_production(current, proposal)
        config = context.proposed_config(bundle, proposed.folder)
        # The proposal is planned where the stack lives, and not where it was checked out.
        sources = replace(proposed, cwd=sources.cwd, home=sources.home, local=sources.local)
    versions, chosen = {}, {}
    unlocked = unlocked_sources(current, files, config, sources)
    for source in _sources_of(config, states):
        build = candidates.get(source) or _required_build(
            current, config, source, is_unlocked=source in unlocked
        )
        if build:
            chosen[source] = build
        versions[source] = build.version if build else current.provider_versions[source]
    return PreviewedVersion(context, current.grant, config, sources, versions, chosen)


def unlocked_sources(
    current: PreviewedVersion, files: StackFiles, proposed: Config, sources: Sources
) -> list[str]:
    """Return the providers whose lock a merge would take from a recorded stack.

    The fleet keeps a version until it is told to upgrade, but a tool's `init` takes the newest.
    """
    own = current.sources
    if not files.recorded or files.unit or not own.is_same_place(sources):
        return []
    if LOCK_FILE in current.config.bundle.untracked:
        return []
    locked = {} if LOCK_FILE in proposed.bundle.untracked else proposed.locks
    if locked and not own.clean:  # Its own `init` may have added entries that git never had.
        return []
    return sorted((current.config.locks.keys() - locked.keys()) & proposed.used_sources())


def _required_build(
    current: PreviewedVersion, proposed: Config, source: str, *, is_unlocked: bool
) -> Build | None:
    """Return the build that the proposed files call for, or None if the stack can keep its own."""
    catalog, constraint = current.context.catalog, proposed.constraint(source)
    lock, is_new = proposed.locks.get(source), source not in current.provider_versions
    try:
        if lock and not catalog.is_python(source):
            if not is_new and lock == current.config.locks.get(source):
                return None
            build = locked_build(catalog, source, lock.version, lock.hashes, "")
        elif is_unlocked:
            build = catalog.find(source, constraint)
        elif is_new or constraint != current.config.constraint(source):
            version = current.provider_versions.get(source)
            if version and satisfies(version, constraint):
                return None
            build = catalog.find(source, constraint)
        else:
            return None
    except InputError as error:
        reason = f"the version of {source} that the proposed files need cannot be run here"
        raise NotPlannableError(reason, str(error)) from None
    return None if build.version == current.provider_versions.get(source) else build


def _sources_of(config: Config, states: Mapping[str, InstanceState]) -> list[str]:
    stored = {short_source(state.provider.source) for state in states.values() if state.provider}
    return sorted(config.used_sources() | stored)


def _as_in_production(current: PreviewedVersion, proposal: Proposal) -> Bundle:
    """Return the proposal's files as the stack's own folder would hold them after a merge.

    That folder keeps what git does not track, such as generated files or a lock file that was never
    committed. Another checkout lacks those, and must not look as if it had deleted them. Nor does
    a lock file count that `init` wrote in that checkout, since no merge would bring it along.
    """
    own, proposed = current.config.bundle, proposal.bundle
    here, there = current.sources, proposal.inputs.sources
    if here.cwd == there.cwd or not here.is_same_place(there):
        return proposed
    if not own.untracked and LOCK_FILE not in proposed.untracked:
        return proposed
    key = own.digest, proposed.digest
    return current.context.proposed_bundles.get(key, lambda: _with_untracked(proposed, own))


def _with_untracked(proposed: Bundle, own: Bundle) -> Bundle:
    files = dict(proposed.files)
    if LOCK_FILE in proposed.untracked:
        del files[LOCK_FILE]
    kept = {
        place: own.files[place]
        for place in own.untracked
        if place not in files and not any(map(is_tool_folder, place.split("/")))
    }
    modules = dict(proposed.modules)
    for key, placed in own.modules.items():
        if key in modules and modules[key].folder == placed.folder:
            names = sorted({*modules[key].files, *(kept.keys() & placed.files)})
            modules[key] = replace(modules[key], files=tuple(names))
    return replace(
        proposed,
        files=dict(sorted((files | kept).items())),
        modules=modules,
        executables=tuple(sorted({*proposed.executables, *(kept.keys() & own.executables)})),
    )

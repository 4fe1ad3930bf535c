"""The provider builds that a run uses."""

from collections.abc import Mapping

from shadowplan.addresses.sources import short_source
from shadowplan.config.model import Config
from shadowplan.fleet.steps.usual_versions import usual_build
from shadowplan.journal.stacks import StackRecord
from shadowplan.journal.store import Journal
from shadowplan.providers.catalog import Build, Catalog
from shadowplan.providers.locks import locked_build
from shadowplan.records.events import InstanceState


def choose_builds(
    config: Config,
    states: Mapping[str, InstanceState],
    record: StackRecord | None,
    journal: Journal,
    catalog: Catalog,
    *,
    upgrade: bool,
) -> dict[str, Build]:
    """Return the build of each provider that the files or the state use, by its source.

    The lock file decides. Without one, the stack keeps the version that it was last applied with,
    and a new provider starts on the version that most stacks use.
    """
    used = set(config.used_sources())
    last_applied: dict[str, str] = {}
    for state in states.values():
        if state.provider:
            used.add(short_source(state.provider.source))
        if state.applied:
            last_applied[state.applied.subject.source] = state.applied.subject.version
    if record:
        last_applied |= record.versions

    def choose(source: str) -> Build:
        constraint = config.constraint(source)
        if (lock := config.locks.get(source)) and not catalog.is_python(source):
            return locked_build(catalog, source, lock.version, lock.hashes, constraint)
        if upgrade:
            return catalog.find(source, constraint)
        if source in last_applied:
            return catalog.find(source, constraint, last_applied[source])
        return usual_build(journal, catalog, source, constraint)

    return {source: choose(source) for source in sorted(used)}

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
    """The lock file's, else those last applied with, else those that most stacks use."""
    used = config.used_sources()
    used |= {short_source(state.provider.source) for state in states.values() if state.provider}
    last = {
        s.applied.subject.source: s.applied.subject.version for s in states.values() if s.applied
    }
    last = {} if upgrade else last | (record.versions if record else {})

    def choose(source: str) -> Build:
        constraint = config.constraint(source)
        if (lock := config.locks.get(source)) and not catalog.is_python(source):
            return locked_build(catalog, source, lock.version, lock.hashes, constraint)
        if source in last or upgrade:
            return catalog.find(source, constraint, last.get(source, ""))
        return usual_build(journal, catalog, source, constraint)

    return {source: choose(source) for source in sorted(used)}

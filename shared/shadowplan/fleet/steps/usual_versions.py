"""The version of a provider that a stack starts on.

A candidate is installed beside the version in use before anyone has tried it, so the newest is
the last resort.
"""

import time
from collections import Counter
from functools import lru_cache

from shadowplan.journal.stacks import all_stack_records, count_stack_records
from shadowplan.journal.store import Journal
from shadowplan.providers.catalog import Build, Catalog
from shadowplan.providers.versions import is_version, satisfies, version_key

# Past this size one stack hardly moves the count, and counting for each new one is quadratic.
_MANY_STACKS, _RECOUNT_SECONDS = 200, 60

_Uses = Counter[tuple[str, str, bool]]  # By source, version and whether the stack holds anything.


def usual_build(journal: Journal, catalog: Catalog, source: str, constraint: str) -> Build:
    """Return the version that most stacks use, of those that are installed and allowed."""
    newest = catalog.find(source, constraint)
    others = f"{constraint}, != {newest.version}" if constraint.strip() else f"!= {newest.version}"
    if catalog.is_python(source) or not catalog.has(source, others):
        return newest
    many = count_stack_records(journal) > _MANY_STACKS
    uses = _recent_uses(journal, time.monotonic() // _RECOUNT_SECONDS) if many else _uses(journal)
    ranked = [
        (uses[source, version, True], uses[source, version, False], version_key(version), version)
        for version in {version for used, version, _ in uses if used == source}
        if is_version(version) and satisfies(version, constraint) and catalog.has(source, version)
    ]
    return catalog.find(source, constraint, max(ranked)[-1]) if ranked else newest


def _uses(journal: Journal) -> _Uses:
    return Counter(
        (source, version, has_state)
        for record, has_state in all_stack_records(journal)
        for source, version in record.versions.items()
    )


@lru_cache(maxsize=1)
def _recent_uses(journal: Journal, _period: float) -> _Uses:
    return _uses(journal)

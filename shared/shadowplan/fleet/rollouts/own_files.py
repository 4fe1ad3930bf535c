"""Refusing to roll out a file that is one stack's own, such as a key that CI wrote for a tenant.

A file that git does not track is most often a build that is meant for all stacks. It is taken for
one stack's own only if two stacks were applied by name, from one commit, with different contents
there, and the proposal still has what one stack was given. The whole roll-out is refused, since
applying it to any stack would erase that evidence.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import cache

from shadowplan.config.bundle import LOCK_FILE, Bundle
from shadowplan.config.inputs import Sources, unpack_sources
from shadowplan.errors import InputError
from shadowplan.journal.stacks import StackRecord
from shadowplan.language.problems import printable


def refuse_one_stacks_files(
    bundle: Bundle,
    records: Mapping[str, StackRecord | None],
    get_bundle: Callable[[str], Bundle],
) -> None:
    """Raise if the proposed bundle holds an untracked file that belongs to one of these stacks."""
    code = {place for module in bundle.modules.values() for place in module.files}
    places = set(bundle.untracked) - code - {LOCK_FILE}
    if not places:
        return

    @cache
    def untracked_in(name: str) -> dict[str, str]:
        own = get_bundle(name)
        return {place: own.digests[place] for place in places.intersection(own.untracked)}

    owners: dict[str, str] = {}  # By place: a stack that was given the proposed content.
    contents: defaultdict[tuple[str, str], set[str]] = defaultdict(set)  # By place and commit.
    for stack, record in records.items():
        stored = unpack_sources(record.sources) if record and not record.recorded else Sources()
        if stored.rolled_out or not (stored.bundle and stored.commit):
            continue
        for place, digest in untracked_in(stored.bundle).items():
            contents[place, stored.commit].add(digest)
            if digest == bundle.digests[place]:
                owners.setdefault(place, stack)
    for (place, _), digests in sorted(contents.items()):
        if place in owners and len(digests) > 1:
            raise InputError(
                printable(
                    f"{place} is not tracked by git, and differs from stack to stack. This one is "
                    f"that of {owners[place]}, and the roll-out would give it to all. Apply each "
                    "stack by name, or remove the file. If it is meant for all, run `git add -f` "
                    "on it."
                )
            )

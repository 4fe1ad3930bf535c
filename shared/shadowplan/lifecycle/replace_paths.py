"""Which of the paths that would force a replacement really changed."""

from collections.abc import Iterable, Iterator

from shadowplan.values.blocks import attribute_at
from shadowplan.values.paths import MISSING, Pattern, expand, lookup, path_order, step_matches
from shadowplan.values.schema import BlockSchema
from shadowplan.values.types import Path
from shadowplan.values.wire_value import UNKNOWN, ValueSet, WireUnknown, WireValue, bare, children


def filter_replace_paths(
    block: BlockSchema, paths: Iterable[Path], *, prior: WireValue, planned: WireValue
) -> tuple[tuple[Path, ...], list[Path]]:
    """Sort out the paths that a provider says would force a replacement.

    Return those that really do, since they changed or are write-only, and then those that exist on
    neither side, which are a bug in the provider.
    """
    if prior is None:
        return (), []
    kept, absent = [], []
    for path in sorted(set(paths), key=path_order):
        old, new = resolve(prior, path), resolve(planned, path)
        attribute = attribute_at(block, path)
        if old is MISSING and new is MISSING:
            absent.append(path)
        elif _or_null(old) != _or_null(new) or (attribute and attribute.write_only):
            kept.append(path)
    return tuple(kept), absent


def resolve(value: WireValue, path: Path) -> WireValue:
    """Look up a path. Unlike with `lookup`, whatever is inside an unknown is unknown."""
    for step in path:
        if isinstance(bare(value), WireUnknown):
            return UNKNOWN
        value = lookup(value, (step,))
    return value


def changes_at(
    pattern: Pattern, *, prior: WireValue, planned: WireValue, at: Path = ()
) -> Iterator[Path]:
    """Yield the paths at which something that the pattern names changes.

    A change inside a set or an unknown gives the path of the set or the unknown.
    """
    old, new = bare(_or_null(prior)), bare(_or_null(planned))
    if old == new:
        return
    if not pattern or isinstance(new, WireUnknown):
        yield at
    elif isinstance(old, ValueSet) or isinstance(new, ValueSet):
        if _named(pattern, old) != _named(pattern, new):
            yield at
    else:
        for step in dict.fromkeys(step for side in (old, new) for step, _ in children(side)):
            if step_matches(pattern[0], step):
                before, after = lookup(old, (step,)), lookup(new, (step,))
                yield from changes_at(pattern[1:], prior=before, planned=after, at=(*at, step))


def _named(pattern: Pattern, value: WireValue) -> ValueSet:
    found = (lookup(value, path) for path in expand(pattern, value))
    return ValueSet(member for member in found if member is not None)


def _or_null(value: WireValue) -> WireValue:
    return None if value is MISSING or bare(value) is None else value

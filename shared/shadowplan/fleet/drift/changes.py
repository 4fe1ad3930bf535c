"""What a change changes, in forms that can be compared, or told without a value."""

from collections.abc import Iterable

from shadowplan.lifecycle.jobs import Change, Marked
from shadowplan.lifecycle.sensitivity import public_path
from shadowplan.values.paths import differences, format_path, lookup
from shadowplan.values.schema import Schema
from shadowplan.values.types import Path
from shadowplan.values.wire_value import Typed, WireValue, bare, is_known


def sides(change: Change, schema: Schema) -> tuple[Typed, Typed]:
    """Decode the object before a change and after it."""

    def typed(side: Marked) -> Typed:
        return Typed(schema.block.type, schema.codec.decode(side.value), frozenset(side.sensitive))

    return typed(change.before), typed(change.after)


def changed(change: Change, schema: Schema) -> dict[Path, tuple[WireValue, WireValue]]:
    """Return each changed path with its old and new value.

    A path that only becomes unknown is left out, since computed attributes do that in any change.
    """
    before, after = (side.value for side in sides(change, schema))
    found = {
        path: (lookup(before, path), lookup(after, path)) for path in differences(before, after)
    }
    return {path: pair for path, pair in found.items() if path and is_known(pair[1])}


def names(paths: Iterable[Path], change: Change, schema: Schema) -> tuple[str, ...]:
    """Write paths for an alert. Map keys and indexes become wildcards, since they are data."""
    both = sides(change, schema)
    public = (public_path(path, both) for path in paths)
    return tuple(sorted({format_path(path, schema.block.type, anonymous=True) for path in public}))


def is_respelled(before: WireValue, after: WireValue) -> bool:
    """Whether both values are null or empty. Many providers store one and read back the other."""
    return all(bare(value) in (None, "", {}, [], ()) for value in (before, after))

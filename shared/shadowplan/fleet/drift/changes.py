"""What a change changes, in forms that can be compared, or told without a value."""

from collections.abc import Iterable

from shadowplan.lifecycle.jobs import Change, Marked
from shadowplan.lifecycle.sensitivity import public_path
from shadowplan.values.paths import differences, format_path, lookup
from shadowplan.values.schema import Schema
from shadowplan.values.types import Path
from shadowplan.values.wire_value import Typed, WireValue, bare, is_known


def sides(change: Change, schema: Schema) -> tuple[Typed, Typed]:
    def typed(side: Marked) -> Typed:
        return Typed(schema.block.type, schema.codec.decode(side.value), frozenset(side.sensitive))

    return typed(change.before), typed(change.after)


def changed(change: Change, schema: Schema) -> dict[Path, tuple[WireValue, WireValue]]:
    """Before and after, less what only becomes unknown, as computed attributes do in any change."""
    before, after = (side.value for side in sides(change, schema))
    found = {
        path: (lookup(before, path), lookup(after, path)) for path in differences(before, after)
    }
    return {path: pair for path, pair in found.items() if path and is_known(pair[1])}


def names(paths: Iterable[Path], change: Change, schema: Schema) -> tuple[str, ...]:
    """With map keys and indexes made wildcards, since those are data."""
    both = sides(change, schema)
    public = (public_path(path, both) for path in paths)
    return tuple(sorted({format_path(path, schema.block.type, anonymous=True) for path in public}))


def is_respelled(before: WireValue, after: WireValue) -> bool:
    """Many providers store null, and read back an empty value."""
    return all(bare(one) in (None, "", {}, [], ()) for one in (before, after))

"""What lies behind a planned update."""

from shadowplan.lifecycle.jobs import Change
from shadowplan.values.paths import differences, lookup, path_order
from shadowplan.values.types import Path
from shadowplan.values.wire_value import WireUnknown, WireValue, bare


def updated_paths(change: Change, before: WireValue, after: WireValue) -> tuple[Path, ...]:
    """Return the paths behind an update. A value that only becomes unknown follows from it."""
    changed = list(differences(before, after))
    known = [path for path in changed if not isinstance(bare(lookup(after, path)), WireUnknown)]
    remarked = set(change.before.sensitive) ^ set(change.after.sensitive)
    return tuple(known or changed or sorted(remarked, key=path_order))

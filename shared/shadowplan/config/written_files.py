"""The files that a stack's jobs have written or removed, as changes to its bundle.

A change stands until the stack's own file at that place changes. So an old copy in a checkout does
not undo what `local_file` wrote, and an edit to that copy does count, as it would on one disk.
"""

from collections.abc import Mapping
from typing import NamedTuple

from shadowplan.config.bundle import LIMIT_BYTES, Bundle

KEPT_BYTES = 4 * LIMIT_BYTES


class FileChange(NamedTuple):
    data: bytes | None  # None if the file was removed.
    mode: int = 0o644
    replaced: str = ""  # The digest of the stack's own file at that place, if it had one.


# By place, the oldest first.
FileChanges = dict[str, FileChange]


def changes_in(written: Bundle) -> FileChanges:
    changes = {}
    for place in written.removed:
        changes[place] = FileChange(None, replaced=written.replaced.get(place, ""))
    for place, data in written.files.items():
        changes[place] = FileChange(data, written.mode_of(place), written.replaced.get(place, ""))
    return changes


def still_standing(changes: Mapping[str, FileChange], given: Bundle) -> FileChanges:
    """Return the changes of earlier runs, less those to files that have been edited since."""
    return {
        place: change
        for place, change in changes.items()
        if place not in given.files or given.digests[place] == change.replaced
    }


def as_bundle(changes: Mapping[str, FileChange]) -> Bundle:
    files, modes, removed, replaced = {}, {}, [], {}
    for place, change in changes.items():
        if change.data is None:
            removed.append(place)
        else:
            files[place] = change.data
            modes[place] = change.mode
        if change.replaced:
            replaced[place] = change.replaced
    return Bundle(files, {}, modes=modes, removed=tuple(removed), replaced=replaced)


def worth_keeping(changes: Mapping[str, FileChange]) -> tuple[FileChanges, list[str]]:
    """Return the changes that fit within the limit, and the places of the oldest that do not."""
    kept, dropped, room = {}, [], KEPT_BYTES
    for place, change in reversed(list(changes.items())):
        size = len(change.data or b"")
        if size > room:
            dropped.append(place)
        elif change.data is not None or change.replaced:
            kept[place] = change
            room -= size
    return dict(reversed(kept.items())), dropped

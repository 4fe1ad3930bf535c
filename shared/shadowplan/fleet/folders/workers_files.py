"""The files in the worker's own directory, where the providers that all stacks share work.

A bare relative path in an oddly named argument looks like any other text. But once a file of that
name lies here, some stack or the operator has put it there, and no stack may go on to use it.

Weak spot: stacks that write such a file for the first time, in runs that overlap, share it.
"""

import os
from contextlib import suppress

from shadowplan.config.provider_paths import GivenPath


class WorkersFiles:
    """The directory's entries as they are now. One run keeps them, since its jobs must agree."""

    def __init__(self) -> None:
        self._names: set[bytes] = set()
        with suppress(OSError):
            self._names = set(os.listdir(b"."))

    def may_be_named_in(self, encoded: bytes) -> bool:
        return any(name in encoded for name in self._names)

    def has(self, path: GivenPath) -> bool:
        first_step = path.place.partition("/")[0].encode(errors="replace")
        return first_step in self._names and os.path.isfile(path.place)

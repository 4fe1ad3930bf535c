"""Working out each named value once, however long the chain of references behind it."""

import threading
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from shadowplan.language.problems import ConfigError

T = TypeVar("T")

# Each level costs Python a few dozen frames.
_DEPTH = 12
_MISSING = object()


class _TooDeep(BaseException):
    """Abandons a deep chain of references, so that its next link can be made first."""

    def __init__(self, key: Hashable, make: Callable[[], Any]) -> None:
        self.entry = (key, make)


class Memo:
    """A cache that remembers a mistake in the files as it does a value.

    Threads take turns, so that a large local is not evaluated by each of them.
    """

    def __init__(self) -> None:
        self._known: dict[Hashable, Any] = {}
        self._lock = threading.RLock()
        self._depth = 0

    def get(self, key: Hashable, make: Callable[[], T]) -> T:
        """Return the value under this key, calling `make` only the first time."""
        found: T = self._known.get(key, _MISSING)
        if found is _MISSING:
            with self._lock:
                if self._depth >= _DEPTH and key not in self._known:
                    raise _TooDeep(key, make)
                if self._depth:
                    self._make(key, make)
                else:
                    self._unwind(key, make)
                found = self._known[key]
        if isinstance(found, ConfigError):
            raise ConfigError(str(found), found.problems)
        return found

    def _unwind(self, key: Hashable, make: Callable[[], Any]) -> None:
        """Make a value. What lies too deep is made first, and the rest is then tried again."""
        pending = [(key, make)]
        while pending:
            try:
                self._make(*pending[-1])
                pending.pop()
            except _TooDeep as deep:
                if any(deep.entry[0] == key for key, _ in pending):
                    raise ConfigError("Some values refer to each other in a cycle.") from None
                pending.append(deep.entry)

    def _make(self, key: Hashable, make: Callable[[], Any]) -> None:
        if key in self._known:
            return
        self._depth += 1
        try:
            self._known[key] = make()
        except ConfigError as error:
            self._known[key] = ConfigError(str(error), error.problems)
        finally:
            self._depth -= 1

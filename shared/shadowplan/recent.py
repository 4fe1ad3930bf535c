"""A cache of recently used values, which threads share."""

import threading
from collections.abc import Callable
from typing import Generic, TypeVar

from cachetools import LRUCache

T = TypeVar("T")


class Recent(Generic[T]):
    """Keeps the most recently used values, up to `limit` of them.

    With `weigh`, `limit` bounds the sum of their weights instead, such as their bytes. A value that
    weighs more than the limit is kept alone, since whoever made it is likely to ask again.
    """

    def __init__(self, limit: int, weigh: Callable[[T], int] = lambda _: 1) -> None:
        self._lock = threading.Lock()
        self._making = threading.RLock()
        self._kept: LRUCache[object, T] = LRUCache(limit, lambda value: min(weigh(value), limit))

    def get(self, key: object, make: Callable[[], T]) -> T:
        """Return the key's value, and make it if it is not kept. Threads take turns to make one."""
        if (found := self.find(key)) is None:
            with self._making:
                if (found := self.find(key)) is None:
                    found = make()
                    self.keep(key, found)
        return found

    def find(self, key: object) -> T | None:
        with self._lock:
            return self._kept.get(key)

    def keep(self, key: object, value: T) -> None:
        with self._lock:
            self._kept[key] = value

    def drop(self, key: object) -> None:
        with self._lock:
            self._kept.pop(key, None)

"""Who gets a worker's threads, so that one stack or provider configuration starves no other.

A queue has `concurrency` slots, and anyone may take any that is free. A call cannot be pushed off
its slot, so while they are all taken, and one run or configuration fills many with slow jobs,
others get spare slots. A run gets a few of those, and a configuration half.

Weak spot: a run is served as a whole, so its own slow provider can hold up its other providers.
"""

import threading
import time
from collections import Counter
from dataclasses import dataclass, field

_SLOW_SECONDS = 1.0
_FEWEST_SPARES = 8


@dataclass(eq=False, slots=True)
class ThreadSlot:
    slots: "ThreadSlots"
    run: str
    spare: bool
    since: float = field(default_factory=time.monotonic)  # When its current job began.
    configuration: str = ""  # That job's, once it is known.
    vacated: threading.Event = field(default_factory=threading.Event)


class ThreadSlots:
    def __init__(self, concurrency: int) -> None:
        self._ordinary = concurrency
        self._spares = max(concurrency, _FEWEST_SPARES)
        self._few = max(1, concurrency // 4)
        self._many = max(min(2, concurrency), self._few)
        self._taken: set[ThreadSlot] = set()
        self._waiting = 0  # Messages that wait for a slot.
        self._changed = threading.Condition()

    @property
    def most(self) -> int:
        return self._ordinary + self._spares

    def take(self, run: str, patience: float) -> ThreadSlot | None:
        """Wait a little for an ordinary slot. If none comes, take a spare one or return None."""
        with self._changed:
            self._waiting += 1
            free = self._changed.wait_for(self._has_ordinary, patience)
            self._waiting -= 1
            if not free and not self._has_spare(run):
                return None
            slot = ThreadSlot(self, run, spare=not free)
            self._taken.add(slot)
            return slot

    def take_unwanted(self, run: str) -> ThreadSlot | None:
        """Take an ordinary slot if one is free now, and no message is waiting for it."""
        with self._changed:
            if self._waiting or not self._has_ordinary():
                return None
            slot = ThreadSlot(self, run, spare=False)
            self._taken.add(slot)
            return slot

    def admit(self, slot: ThreadSlot, configuration: str) -> bool:
        """Whether a job may use the slot, now that its provider's configuration is known."""
        with self._changed:
            if slot.spare and self._has_ordinary():
                slot.spare = False
            if slot.spare:
                others = (other for other in self._taken if other.spare and other is not slot)
                alike = sum(other.configuration == configuration for other in others)
                if alike >= self._spares // 2 or not self._crowded_out(slot.run, configuration):
                    return False
            slot.configuration = configuration
            return True

    def vacate(self, slot: ThreadSlot) -> None:
        with self._changed:
            self._taken.discard(slot)
            self._changed.notify_all()
        slot.vacated.set()

    def wait_until_empty(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._taken)

    def _has_ordinary(self) -> bool:
        return sum(not slot.spare for slot in self._taken) < self._ordinary

    def _has_spare(self, run: str) -> bool:
        own = sum(slot.run == run for slot in self._taken)
        return len(self._taken) < self.most and own < self._few and self._crowded_out(run, "")

    def _crowded_out(self, run: str, configuration: str) -> bool:
        """Whether some other run or provider configuration fills many slots with slow jobs."""
        began = time.monotonic() - _SLOW_SECONDS
        slow = [
            slot
            for slot in self._taken
            if not slot.spare and slot.since < began and slot.run != run
        ]
        held = Counter(slot.run for slot in slow)
        held.update(
            slot.configuration for slot in slow if slot.configuration not in ("", configuration)
        )
        return max(held.values(), default=0) >= self._many

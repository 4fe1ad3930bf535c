"""Who gets a worker's threads, so that one stack or provider configuration starves no other.

A queue has `concurrency` seats, and anyone may take any that is free. A call cannot be pushed off
its seat, so while they are all taken, and one run or configuration fills many with slow jobs,
others get spare seats. A run gets a few of those, and a configuration half.

Weak spot: a run is served as a whole, so its own slow provider can hold up its other providers.
"""

import threading
import time
from collections import Counter
from dataclasses import dataclass, field

_SLOW_SECONDS = 1.0
_FEWEST_SPARES = 8


@dataclass(eq=False, slots=True)
class Seat:
    seats: "Seats"
    run: str
    spare: bool
    since: float = field(default_factory=time.monotonic)  # When its current job began.
    configuration: str = ""  # That job's, once it is known.
    vacated: threading.Event = field(default_factory=threading.Event)


class Seats:
    def __init__(self, concurrency: int) -> None:
        self._ordinary = concurrency
        self._spares = max(concurrency, _FEWEST_SPARES)
        self._few = max(1, concurrency // 4)
        self._many = max(min(2, concurrency), self._few)
        self._taken: set[Seat] = set()
        self._changed = threading.Condition()

    @property
    def most(self) -> int:
        return self._ordinary + self._spares

    def take(self, run: str, patience: float) -> Seat | None:
        """Wait a little for an ordinary seat. If none comes, take a spare one or return None."""
        with self._changed:
            free = self._changed.wait_for(self._has_ordinary, patience)
            if not free and not self._has_spare(run):
                return None
            seat = Seat(self, run, spare=not free)
            self._taken.add(seat)
            return seat

    def admit(self, seat: Seat, configuration: str) -> bool:
        """Whether a job may use the seat, now that its provider's configuration is known."""
        with self._changed:
            if seat.spare and self._has_ordinary():
                seat.spare = False
            if seat.spare:
                others = (other for other in self._taken if other.spare and other is not seat)
                alike = sum(other.configuration == configuration for other in others)
                if alike >= self._spares // 2 or not self._crowded_out(seat.run, configuration):
                    return False
            seat.configuration = configuration
            return True

    def vacate(self, seat: Seat) -> None:
        with self._changed:
            self._taken.discard(seat)
            self._changed.notify_all()
        seat.vacated.set()

    def wait_until_empty(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._taken)

    def _has_ordinary(self) -> bool:
        return sum(not seat.spare for seat in self._taken) < self._ordinary

    def _has_spare(self, run: str) -> bool:
        own = sum(seat.run == run for seat in self._taken)
        return len(self._taken) < self.most and own < self._few and self._crowded_out(run, "")

    def _crowded_out(self, run: str, configuration: str) -> bool:
        """Whether some other run or provider configuration fills many seats with slow jobs."""
        began = time.monotonic() - _SLOW_SECONDS
        slow = [
            seat
            for seat in self._taken
            if not seat.spare and seat.since < began and seat.run != run
        ]
        held = Counter(seat.run for seat in slow)
        held.update(
            seat.configuration for seat in slow if seat.configuration not in ("", configuration)
        )
        return max(held.values(), default=0) >= self._many

"""Waking a worker's own threads, in place of a message.

The worker that ends a job has the run's files, state and providers at hand, and a message through
the broker costs more than a small job does. So while it has a free thread that nobody is waiting
for, it takes the run's next ready job itself. Whatever it cannot take goes to the broker as ever.

A wake that is taken here counts as a message that is under way. If the worker dies with it, the
sweeper sends another, as it does for a message that was lost.
"""

from collections.abc import Callable, Iterable

from shadowplan.fleet.queue.broker import Broker, Wake
from shadowplan.journal.connection import redis_of


class NearbyFirst(Broker):
    """A broker that first offers each wake to `take`, which returns whether it has started it."""

    def __init__(self, broker: Broker) -> None:
        super().__init__(redis_of(broker))
        self.take: Callable[[Wake], bool] = lambda _: False

    def publish(self, wakes: Iterable[Wake]) -> None:
        for wake in wakes:
            copies = wake.copies
            while copies and self.take(wake):
                copies -= 1
            if copies:
                super().publish([wake._replace(copies=copies)])

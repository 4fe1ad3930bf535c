"""A watch that cannot read says so, once, until one gets through again.

The scheduler judges each watch from outside, since a run that fails in its first step, or that no
worker takes, cannot speak for itself.
"""

from msgspec.structs import replace

from shadowplan.fleet.drift.store import Blindness, Swap, read_blindness, swap_blindness
from shadowplan.fleet.queue.model import Progress
from shadowplan.journal.alerts import Alert
from shadowplan.journal.connection import Redis


def note_blind(redis: Redis, watch: Progress) -> None:
    known = read_blindness(redis, watch.stack)
    unread = watch.total - watch.done
    found = replace(known or Blindness(since=watch.created, run=watch.id), unread=unread)
    why = "overdue" if watch.is_open else "failed"
    alert = Alert(kind="watch-blind", stack=watch.stack, address="", run=watch.id, action=why)
    swap_blindness(redis, Swap(watch.stack, known, found, None if known else alert))


def note_seeing(redis: Redis, stack: str) -> None:
    swap_blindness(redis, Swap(stack, read_blindness(redis, stack), None))

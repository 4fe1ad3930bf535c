"""Noting that a stack's drift watch cannot read. It alerts once, until a watch succeeds again.

The scheduler judges each watch from outside, since a run that fails in its first step, or that no
worker takes, cannot speak for itself.
"""

from msgspec.structs import replace

from shadowplan.fleet.drift.store import Blindness, Swap, read_blindness, swap_blindness
from shadowplan.fleet.queue.model import Progress
from shadowplan.journal.alerts import Alert
from shadowplan.journal.store import Journal


def note_blind(journal: Journal, watch: Progress) -> None:
    """Note that a watch could not read its stack. Only the first in a row alerts."""
    known = read_blindness(journal, watch.stack)
    unread = watch.total - watch.done
    found = replace(known or Blindness(since=watch.created, run=watch.id), unread=unread)
    why = "overdue" if watch.is_open else "failed"
    alert = Alert(kind="watch-blind", stack=watch.stack, address="", run=watch.id, action=why)
    swap_blindness(journal, Swap(watch.stack, known, found, None if known else alert))


def note_seeing(journal: Journal, stack: str) -> None:
    """Note that the stack's watch is not blind."""
    swap_blindness(journal, Swap(stack, read_blindness(journal, stack), None))

"""Looking after the journal itself. All of this needs the key, so none of it has a route.

Such an operation runs in its caller's own process, and a `file` is on that machine.
"""

from pathlib import Path

import msgspec

from shadowplan.access import open_redis
from shadowplan.journal.store import Journal
from shadowplan.records.keyring import Keyring
from shadowplan.service.backend import Backend
from shadowplan.service.operation import Caller, Operation
from shadowplan.upkeep.backup import back_up
from shadowplan.upkeep.reindex import Reindexed, reindex
from shadowplan.upkeep.rekey import Rekeying
from shadowplan.upkeep.restore import Restored, restore
from shadowplan.upkeep.retention import Retention
from shadowplan.upkeep.usage import Usage, measure_usage

__all__ = ["Usage"]


class Compacted(msgspec.Struct):
    dropped: dict[str, int]  # How many of each kind of thing.
    unseen_groups: list[str]  # Shadow groups whose findings could not be read, so their jobs stay.
    usage: Usage


class Compact(Operation[Compacted]):
    """Apply retention now: by age, to `everything` that nothing holds, or to one ended run."""

    everything: bool = False
    run: str | None = None

    def perform(self, backend: Backend, caller: Caller) -> Compacted:
        retention = Retention(backend.access, everything=self.everything)
        if self.run is None:
            retention.run()
        else:
            retention.drop_run(self.run)
        usage = measure_usage(backend.journal)
        return Compacted(dict(retention.tally), list(retention.pins.unseen), usage)


class BackedUp(msgspec.Struct):
    instances: int
    key_id: str


class BackUp(Operation[BackedUp]):
    """Write the journal to a file, encrypted."""

    file: str

    def perform(self, backend: Backend, caller: Caller) -> BackedUp:
        journal = backend.journal
        return BackedUp(back_up(journal, Path(self.file)), journal.keyring.ids[0])


class Restore(Operation[Restored]):
    """Read a backup into an empty journal, or finish a restore that was cut short."""

    file: str

    def perform(self, backend: Backend, caller: Caller) -> Restored:
        with open_redis(backend.settings) as (settings, inspector):
            return restore(Journal.beside(inspector, Keyring(settings.key)), Path(self.file))


class Reindex(Operation[Reindexed]):
    """Rebuild state and indexes from the journals."""

    def perform(self, backend: Backend, caller: Caller) -> Reindexed:
        return reindex(backend.journal)


class Rekeyed(msgspec.Struct):
    sealed: int
    key_ids: list[str]  # The first is the one that now seals everything.
    problems: list[str]  # Each is about something that was left under another key.


class Rekey(Operation[Rekeyed]):
    """Seal everything again with the first key."""

    def perform(self, backend: Backend, caller: Caller) -> Rekeyed:
        journal = backend.journal
        rekeying = Rekeying(backend.access)
        journal.check_key(writing=not journal.is_shadow_user)
        rekeying.run()
        return Rekeyed(rekeying.sealed, journal.keyring.ids, list(rekeying.problems))


class AcceptJournal(Operation[None]):
    """Go on with what Redis holds now, though the journal was lost or swapped."""

    def perform(self, backend: Backend, caller: Caller) -> None:
        with open_redis(backend.settings) as (_, inspector):
            inspector.identity.renew()


class ForgetReplicas(Operation[None]):
    """Let calls go ahead with no replica, until one joins again."""

    def perform(self, backend: Backend, caller: Caller) -> None:
        with open_redis(backend.settings) as (_, inspector):
            inspector.identity.forget_replicas()

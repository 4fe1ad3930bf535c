"""Reading a backup into an empty journal.

The whole file is checked before anything is written. Until the last write, a mark makes every other
command refuse the journal: half a state would have the next apply create the other half again. A
restore that was interrupted can be run again.

A backup cannot know which tokens were revoked after it was made, so a restore lists the live ones.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from shadowplan.addresses import parse_address
from shadowplan.errors import InputError, RecordError, WrongKeyError
from shadowplan.fleet.queue.workers import live_workers
from shadowplan.journal import archive
from shadowplan.journal.alerts import Alert
from shadowplan.journal.archive import BackupFrame, SavedInstance
from shadowplan.journal.keys import TOKENS, instance_id
from shadowplan.journal.store import Append, Journal
from shadowplan.journal.tokens import StoredToken, TokenStore
from shadowplan.records.events import EditEvent, Effect, InstanceState
from shadowplan.upkeep.backup_file import read_frames

_Place = tuple[str, str]  # A stack and an address.


class Restored(NamedTuple):
    milliseconds: int  # When the backup began.
    instances: int
    cancelled: list[str]
    outcome_unknown: list[str]
    damaged: list[str]  # Instances whose state could not be read when it was saved either.
    active_tokens: list[str]


def restore(journal: Journal, path: Path) -> Restored:
    """Read a backup into an empty journal, and close the runs and intents that were open in it."""
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is not a regular file. Give one that `shadowplan backup` wrote.")
    with path.open("rb") as file:
        contents = _Contents(journal, read_frames(file, str(path), journal.keyring))
        _claim_empty(journal)
        journal.identity.renew()
        now, cancelled = journal.now(), list[str]()
        for frame in read_frames(file, str(path), journal.keyring):
            others = [field for field in frame.fields if field[0] != TOKENS]
            archive.write_frame(journal, replace(frame, fields=others), now)
            cancelled += [run.progress["id"] for run in frame.runs if run.is_open]
    for (stack, address), state in contents.unfinished.items():
        journal.append([_closing(stack, address, state)])
        if state.outcome_unknown:
            archive.list_unknown(journal, stack, address)
    tokens = _restore_tokens(journal, contents.tokens)
    archive.finish_restore(journal, contents.last.key_ids)
    damaged = sorted(instance_id(*place) for place in contents.damaged)
    began, present = contents.last.milliseconds, len(contents.present)
    return Restored(began, present, cancelled, journal.outcome_unknown(), damaged, tokens)


class _Contents:
    """What reading the whole file has shown."""

    def __init__(self, journal: Journal, frames: Iterator[BackupFrame]) -> None:
        self.present: set[_Place] = set()
        self.unfinished: dict[_Place, InstanceState] = {}  # Only the intents of each.
        self.damaged: set[_Place] = set()
        self.tokens: list[StoredToken] = []
        for frame in frames:
            self.last = frame
            for key, name, sealed in frame.fields:
                if key == TOKENS:
                    self._add_token(journal, name, sealed)
            for saved in frame.instances:
                if not saved.continues:
                    self._add(journal, saved)

    def _add_token(self, journal: Journal, name: str, sealed: bytes) -> None:
        try:
            self.tokens.append(journal.keyring.open(sealed, name, StoredToken))
        except WrongKeyError as error:
            raise WrongKeyError(f"The backup was made during a rotation. {error}") from None
        except RecordError:
            # Nobody can use it. It keeps its name, and keeps the console closed.
            ended = StoredToken(name=name, digest="", stacks=(), rights=(), created=0, expires=0)
            self.tokens.append(ended)

    def _add(self, journal: Journal, saved: SavedInstance) -> None:
        place = saved.stack, saved.address
        self.unfinished.pop(place, None)
        self.damaged.discard(place)
        self.present.discard(place)
        if saved.state:
            self.present.add(place)
        try:
            state = journal.open_state(*place, saved.state)
        except WrongKeyError as error:
            raise WrongKeyError(f"The backup was made during a rotation. {error}") from None
        except RecordError:
            self.damaged.add(place)
            return
        if state.intents:
            self.unfinished[place] = InstanceState(intents=state.intents)


def _restore_tokens(journal: Journal, tokens: list[StoredToken]) -> list[str]:
    """Store a backup's tokens, and return the names of those that work now."""
    store, now, active = TokenStore(journal), journal.now(), []
    for token in tokens:
        store.restore(token)
        stored = store.find(token.name)
        if stored and not stored.revoked and now < stored.expires:
            active.append(token.name)
    return sorted(active)


def _claim_empty(journal: Journal) -> None:
    if workers := live_workers(journal):
        raise InputError(
            f"A worker is running on {workers[0].host}, and could act on half a state. Stop every "
            "worker (on the embedded default, `shadowplan down`), and restore again."
        )
    if not archive.begin_restore(journal):
        raise InputError(
            "This journal is not empty, and nothing was restored. Point SHADOWPLAN_JOURNAL_URL at "
            "a new Redis or database; on the embedded default, move .shadowplan/redis away."
        )


def _closing(stack: str, address: str, state: InstanceState) -> Append:
    """Return the event that closes an instance's open intents.

    A create may have happened, so its outcome becomes unknown. The next plan finds out what became
    of any other call.
    """
    intents = {
        token: replace(intent, unknown=True) if intent.step == "create" else None
        for token, intent in state.intents.items()
    }
    doubted = [intent for intent in state.open_creates.values() if not intent.unknown]
    alert = Alert(
        kind="outcome-unknown",
        stack=stack,
        address=address,
        run=doubted[0].run if doubted else "",
        type=parse_address(address).type,
        action="create",
    )
    event = EditEvent(reason="restored from a backup", effect=Effect(intents=intents))
    return Append(stack=stack, address=address, event=event, alert=alert if doubted else None)

"""Gathering the secrets of a whole stack, so that they can be hidden wherever they were copied to.

A record must be masked by the secrets of its own time. State and the stack's files tell today's.
Those of earlier times are in the events that retention has kept, and the stack's files remember
each one that a provider copied into state, since the copy can outlive those events.
"""

import logging
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Protocol

from msgspec.structs import replace

from shadowplan.errors import RecordError, WrongKeyError, raised_at
from shadowplan.journal.keys import files_blob, instance_id, split_instance_id
from shadowplan.journal.stack_files import StackFiles
from shadowplan.journal.stacks import StackRecord
from shadowplan.journal.store import Entry, Journal
from shadowplan.recent import Recent
from shadowplan.records.events import InstanceState
from shadowplan.records.keyring import Keyring
from shadowplan.secrets.known import Secrets
from shadowplan.secrets.stored import copied_secrets, event_secrets, state_secrets
from shadowplan.values.schema import Schema

_STACKS_KEPT = 64

log = logging.getLogger(__name__)


class StackRecords(Protocol):
    """A live journal, or an export."""

    keyring: Keyring

    def schema(self, digest: str) -> Schema: ...

    def sealed_states(self, stack: str) -> Iterator[tuple[str, bytes]]: ...

    def sealed_files(self, stack: str) -> bytes | None: ...

    def entries_after(self, stack: str, seen: Mapping[str, int]) -> Iterator[Entry]:
        """Yield the stack's events that follow the numbers in `seen`, which is by instance id."""


def present_secrets(records: StackRecords, stack: str) -> Secrets:
    """Return the secrets that the stack's state and variables hold now, or have copies of."""
    return secrets_in(records, _readable_states(records, stack), _remembered(records, stack))


def secrets_in(
    records: StackRecords, states: Iterable[InstanceState], remembered: Iterable[str]
) -> Secrets:
    """Return the secrets that these states hold, with those that their stack remembers."""
    secrets = Secrets()
    secrets.add(remembered)
    _add_held(secrets, records, states)
    return secrets


@dataclass(slots=True)
class _StackHistory:
    """What has been read of one stack. Event numbers are by instance id."""

    secrets: Secrets = field(default_factory=Secrets)
    seen: dict[str, int] = field(default_factory=dict)
    seen_before_last_look: dict[str, int] = field(default_factory=dict)
    lock: threading.Lock = field(default_factory=threading.Lock)


class SecretHistory:
    """Gives every secret that a stack's retained records can hold. Each event is read only once."""

    def __init__(self, records: StackRecords) -> None:
        self._records = records
        self._stacks: Recent[_StackHistory] = Recent(_STACKS_KEPT)

    def of(self, stack: str) -> Secrets:
        """Return the stack's secrets up to now. This looks at the head of each of its instances."""
        records, history = self._records, self._stacks.get(stack, _StackHistory)
        with history.lock:
            earlier = dict(history.seen)
            for entry in records.entries_after(stack, earlier):
                with suppress(RecordError, WrongKeyError):
                    event = entry.open(records.keyring)
                    _read_schemas(records, [getattr(event, "schema", "")])
                    history.secrets.add(event_secrets(event, records.schema))
                history.seen[entry.instance] = entry.number
            history.secrets.add(_remembered(records, stack))
            if not earlier:  # Each later change to state is an event.
                _add_held(history.secrets, records, _readable_states(records, stack))
            history.seen_before_last_look = earlier
        return history.secrets

    def up_to(self, entry: Entry) -> Secrets:
        """Return at least the secrets that an entry can hold, which seldom needs another look.

        A look is no snapshot. Only one that began after the entry was written has seen all that
        came before it.
        """
        stack = split_instance_id(entry.instance)[0]
        history = self._stacks.get(stack, _StackHistory)
        if history.seen_before_last_look.get(entry.instance, 0) >= entry.number:
            return history.secrets
        return self.of(stack)


def remembering_copies(
    journal: Journal,
    stack: str,
    record: StackRecord,
    by_address: Mapping[str, InstanceState] | None = None,
) -> StackRecord:
    """Return the stack's record with each secret that its state now holds an unmarked copy of.

    A failure of the search leaves the record as it is, since it must not fail a run.
    `by_address` spares a read, if the caller has just read the stack's state.
    """
    if by_address is None:
        by_address = dict(journal.states(stack))
    states = list(by_address.values())
    _read_schemas(journal, [state.applied.schema for state in states if state.applied])
    try:
        copied = copied_secrets(states, journal.schema, record.secrets)
    except Exception as error:
        log.error("Looking for copies of secrets in %s raised %s.", stack, raised_at(error))
        return record
    return replace(record, copied_secrets=tuple(sorted(copied.union(record.copied_secrets))))


def _readable_states(records: StackRecords, stack: str) -> Iterator[InstanceState]:
    for address, sealed in records.sealed_states(stack):
        with suppress(RecordError, WrongKeyError):
            yield records.keyring.open(sealed, instance_id(stack, address), InstanceState)


def _add_held(secrets: Secrets, records: StackRecords, states: Iterable[InstanceState]) -> None:
    for state in states:
        with suppress(RecordError, WrongKeyError):
            _read_schemas(records, [state.applied.schema] if state.applied else [])
            secrets.add(state_secrets(state, records.schema))


def _read_schemas(records: StackRecords, digests: Sequence[str]) -> None:
    """Fetch schemas ahead of their use, so that Redis's failure is not taken for one of masking."""
    for digest in filter(None, digests):
        records.schema(digest)


def _remembered(records: StackRecords, stack: str) -> tuple[str, ...]:
    with suppress(RecordError, WrongKeyError):
        if sealed := records.sealed_files(stack):
            files: StackFiles = records.keyring.open(sealed, files_blob(stack), StackFiles)
            return files.secrets
    return ()

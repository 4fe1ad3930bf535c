"""Deciding what a record needs the main key for, and making its copy for the shadow key."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from shadowplan.errors import RecordError, WrongKeyError
from shadowplan.journal.keys import BLOBS, files_blob
from shadowplan.lifecycle.sensitivity import is_common
from shadowplan.recent import Recent
from shadowplan.records.events import AnyEvent, InstanceState, JobEvent
from shadowplan.records.keyring import is_secret
from shadowplan.secrets import copies
from shadowplan.secrets.known import SHORTEST_PART, Secrets
from shadowplan.values.schema import Schema
from shadowplan.values.types import TypeMismatch

if TYPE_CHECKING:
    from shadowplan.journal.store import Journal

_NO_COPY = (copies.Withheld, RecordError, WrongKeyError, TypeMismatch, RecursionError)


class Copies:
    """`replays` tells whether a job's copy replays as the job does. If it does not, something
    depends on a secret's very content, and a shadow would raise a false alarm."""

    def __init__(self, journal: "Journal") -> None:
        self.replays: Callable[[JobEvent, Schema], bool] = lambda *_: True
        self._journal = journal
        self._known: Recent[Secrets] = Recent(512)

    def known(self, stack: str) -> Secrets:
        """All that this process has met of a stack's secrets, starting with those in its state."""
        return self._known.get(stack, lambda: self._learn(stack, Secrets(self._journal.keyring)))

    def refresh(self, stack: str, sealed: Mapping[str, bytes] | None = None) -> Secrets:
        """Other workers may have stored more since. `sealed` are its states, if just read."""
        known = self._known.find(stack)
        return self.known(stack) if known is None else self._learn(stack, known, sealed)

    def hider(self, stack: str, more: Iterable[str] = ()) -> Callable[[str], str]:
        """Hides each secret of the stack in a text, wherever it was copied to."""
        secrets = Secrets(self._journal.keyring)
        secrets.add(copies.with_parts({*self.refresh(stack).texts, *more}))
        return secrets.hidden if secrets else str

    def of_event(self, stack: str, event: AnyEvent, secret: bool) -> tuple[bool, AnyEvent | None]:
        """Whether it needs the main key, and its copy."""
        known = self.known(stack)
        objects = list(event.effect.objects.values()) if event.effect else []
        if isinstance(event, JobEvent):
            objects += [event.job and event.job.stored, event.result and event.result.object]  # type: ignore[list-item]
        secret = secret or copies.has_own_private(objects) or copies.holds_any(event, known)
        if not secret or not isinstance(event, JobEvent):
            return secret, None
        if event.job is None or event.result is None:
            return secret, JobEvent(run=event.run)
        with suppress(*_NO_COPY):
            schema = self._journal.schema(event.schema)
            own, sums = copies.event_secrets(event, schema), copies.checksums_of(objects, schema)
            copy = copies.copy_of(event, AnyEvent, own, sums, known)
            if self.replays(copy, schema):
                return secret, copy
        return secret, None

    def of_state(self, stack: str, state: InstanceState) -> tuple[bool, InstanceState | None]:
        known = self.known(stack)
        secret = (
            state.secret
            or copies.has_own_private(state.objects.values())
            or copies.holds_any(state, known)
        )
        if secret and state.applied:
            with suppress(*_NO_COPY):
                schema = self._journal.schema(state.applied.schema)
                own = copies.state_secrets(state, schema)
                sums = copies.checksums_of(state.objects.values(), schema)
                marked = replace(state, secret=True)
                return secret, copies.copy_of(marked, InstanceState, own, sums, known)
        return secret, InstanceState(
            intents=state.intents
        ) if secret and not state.objects else None

    def _learn(
        self, stack: str, known: Secrets, read: Mapping[str, bytes] | None = None
    ) -> Secrets:
        journal = self._journal
        if journal.keyring.is_main:
            states = []
            for address, sealed in journal.sealed_states(stack) if read is None else read.items():
                if is_secret(sealed):
                    with suppress(RecordError, WrongKeyError):
                        states.append(journal.open_state(stack, address, sealed))
            learn(known, states, journal.schema, self._remembered(stack) if states else ())
        return known

    def _remembered(self, stack: str) -> tuple[str, ...]:
        name = files_blob(stack)
        with suppress(RecordError, WrongKeyError):
            if sealed := self._journal.redis.hget(BLOBS, name):
                return self._journal.keyring.open(sealed, name, _Remembered).secrets
        return ()


class _Remembered(Struct):
    """This much of a stack's files."""

    secrets: tuple[str, ...] = ()


def learn(
    known: Secrets,
    states: Iterable[InstanceState],
    schema_of: Callable[[str], Schema],
    remembered: Iterable[str],
) -> None:
    """Add the secrets that these states mark, and note which ones they hold without a mark."""
    own: list[tuple[InstanceState, set[str]]] = []
    sums: set[str] = set()
    for state in states:
        with suppress(*_NO_COPY):
            if state.applied:
                schema = schema_of(state.applied.schema)
                own.append((state, set(map(str, copies.state_secrets(state, schema)))))
                sums |= copies.checksums_of(state.objects.values(), schema)
    marked = set(remembered).union(*(texts for _, texts in own))
    known.add(marked)
    known.add(sums)
    short = {one for one in marked if len(one) < SHORTEST_PART and not is_common(one)}
    unmarked = (copies.held(state.objects, known, short) - texts for state, texts in own)
    known.borrowed = frozenset(marked).intersection(set[str]().union(*unmarked))
    known.add_passed_on(known.borrowed)

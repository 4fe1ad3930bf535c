"""Finding instances across stacks, by their type and by a condition in the language.

An answer is a page, so that neither side ever holds more than a few thousand instances.
"""

import re
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Annotated
from weakref import WeakKeyDictionary

import msgspec

from shadowplan.errors import InputError, RecordError, WrongKeyError
from shadowplan.journal.keys import instance_id, split_instance_id
from shadowplan.journal.store import Journal, pages
from shadowplan.journal.streams import read_chosen_states
from shadowplan.lifecycle.objects import read_object, typed
from shadowplan.recent import Recent
from shadowplan.records.events import InstanceState
from shadowplan.secrets.concealing import as_json, concealed
from shadowplan.secrets.known import Secrets
from shadowplan.service.backend import Backend
from shadowplan.service.operation import Caller, Operation
from shadowplan.service.state import schema_of_instance, secrets_for
from shadowplan.values import exact_json
from shadowplan.values.bridge import from_wire, to_wire
from shadowplan.values.globs import matches
from shadowplan.values.language_value import Val, object_val
from shadowplan.values.types import DYNAMIC
from shadowplan.values.wire_value import Typed

if TYPE_CHECKING:
    from shadowplan.language.predicates import Predicate

_PAGE_SECONDS = 2
_PAGE_BYTES = 4 << 20
_STACKS_PER_TRIP = 100
_LONGEST_CONDITION = 10_000
_NO_VALUES = msgspec.Raw(b"null")

# An address: its modules with their keys, and then the type, which for a data source has "data.".
_TYPE_IN_ADDRESS = re.compile(
    r'(?:module\.[^.\[]+(?:\[(?:\d+|"(?:[^"\\]|\\.)*")\])?\.)*((?:data\.)?[^.]+)'
)
_INDEX = re.compile(r"(?<=\[)\d+(?=\])")

# Listing a stack's secrets reads all of its state, and a large stack takes many pages.
_known_secrets: WeakKeyDictionary[Journal, Recent[Secrets]] = WeakKeyDictionary()


class FoundInstance(msgspec.Struct):
    stack: str
    address: str
    values: msgspec.Raw


class UndecidedInstance(msgspec.Struct):
    """An instance for which the condition gave no answer, with the reason."""

    stack: str
    address: str
    message: str


class QueryPage(msgspec.Struct):
    instances: list[FoundInstance]
    failed: list[UndecidedInstance]
    cursor: str  # Give it as `after` for the next page. It is empty on the last.


class Query(Operation[QueryPage]):
    """Find the instances whose type matches a pattern, and for which `where` is true.

    In `where`, `self` is the object. Without the right "secrets", its secrets and their copies are
    unknown to the condition, and masked in the answer. A page may be empty without being the last.
    """

    right = "read"
    route = "GET instances"

    type: str
    stacks: str = "*"  # A pattern.
    where: str | None = None
    values: bool = True  # Whether the answer has each object's attributes.
    after: str = ""
    limit: Annotated[int, msgspec.Meta(ge=1, le=10_000)] = 1000

    def perform(self, backend: Backend, caller: Caller) -> QueryPage:
        examiner = _Examiner(backend, caller, self._predicate())
        page, size = QueryPage([], [], ""), 0
        deadline = time.monotonic() + _PAGE_SECONDS
        for stack, address, sealed in self._candidates(backend.journal, caller):
            found = examiner.examine(stack, address, sealed, with_values=self.values)
            if isinstance(found, FoundInstance):
                page.instances.append(found)
                size += len(found.values)
            elif found:
                page.failed.append(found)
            is_full = len(page.instances) + len(page.failed) >= self.limit or size >= _PAGE_BYTES
            if is_full or time.monotonic() > deadline:
                page.cursor = instance_id(stack, address)
                break
        return page

    def _predicate(self) -> "Predicate | None":
        from shadowplan.language.predicates import Predicate

        if self.where is None:
            return None
        if len(self.where) > _LONGEST_CONDITION:
            raise InputError(f"Shorten the condition to {_LONGEST_CONDITION:,} characters.")
        return Predicate(self.where, "--where")

    def _candidates(self, journal: Journal, caller: Caller) -> Iterator[tuple[str, str, bytes]]:
        """Yield the instances of the right type that follow the cursor, still sealed."""
        first_stack, last_address = split_instance_id(self.after)
        stacks = (name for name in journal.stacks(self.stacks) if name >= first_stack)
        for names in pages(filter(caller.sees, stacks), _STACKS_PER_TRIP):
            chosen = {}
            for stack, addresses in zip(names, journal.names(names, gone_too=False), strict=True):
                seen_through = _order(last_address) if stack == first_stack else ""
                ordered = sorted((_order(address), address) for address in addresses)
                unseen = (address for order, address in ordered if order > seen_through)
                if wanted := list(filter(self._has_type, unseen)):
                    chosen[stack] = wanted
            yield from read_chosen_states(journal, chosen)

    def _has_type(self, address: str) -> bool:
        found = _TYPE_IN_ADDRESS.match(address)
        return found is not None and matches(found[1], self.type)


def _order(address: str) -> str:
    """Return a sort key under which `a[2]` comes before `a[10]`."""
    return _INDEX.sub(lambda index: index[0].zfill(12), address) + f" {address}"


class _Examiner:
    """Puts one instance after another to the condition, showing it only what the caller may see."""

    def __init__(self, backend: Backend, caller: Caller, predicate: "Predicate | None") -> None:
        self._backend, self._journal = backend, backend.journal
        self._sees_secrets = caller.can("secrets")
        self._predicate = predicate
        self._secrets: tuple[str, Secrets] | None = None  # Of the stack in hand.
        self._pushed_secrets: Recent[Secrets] = Recent(1)  # Likewise, for its pushed objects.

    def examine(
        self, stack: str, address: str, sealed: bytes, *, with_values: bool
    ) -> FoundInstance | UndecidedInstance | None:
        """Return the instance if it meets the condition, or why that cannot be told."""
        from shadowplan.language.evaluate import EvalFailure

        try:
            state = self._journal.open_state(stack, address, sealed)
            if state.current is None:
                return None
            if not (self._predicate or with_values):
                return FoundInstance(stack, address, _NO_VALUES)
            value = self._value_of(stack, address, state)
            secrets = partial(self._secrets_of, stack, state)
            verdict = self._predicate is None or self._verdict(value, secrets, self._predicate)
        except EvalFailure as failure:
            return UndecidedInstance(stack, address, secrets().hidden(failure.message))
        except (RecordError, WrongKeyError) as error:
            return UndecidedInstance(stack, address, str(error))
        if verdict is None:
            message = 'The condition depends on a secret, which needs the right "secrets".'
            return UndecidedInstance(stack, address, message)
        if not verdict:
            return None
        return FoundInstance(
            stack, address, self._shown(value, secrets) if with_values else _NO_VALUES
        )

    def _value_of(self, stack: str, address: str, state: InstanceState) -> Typed:
        """Return the current object. Without its schema, any part of it may be sensitive."""
        stored = state.current
        assert stored
        schema = schema_of_instance(self._backend, stack, address, state)
        if schema is None or stored.schema_version != schema.version:
            attributes = stored.flatmap or exact_json.loads(stored.attributes or b"{}")
            return Typed(DYNAMIC, attributes, frozenset([()]))
        value = read_object(stored, schema)
        if state.applied and state.applied.config and state.applied.config.sensitive:
            return typed(
                schema.block, value.value, {*value.sensitive, *state.applied.config.sensitive}
            )
        return value

    def _verdict(
        self, value: Typed, secrets: Callable[[], Secrets], predicate: "Predicate"
    ) -> bool | None:
        subject = _as_val(value, predicate.attributes)
        if not self._sees_secrets:
            subject = concealed(subject, secrets())
        return predicate.holds_for(subject)

    def _shown(self, value: Typed, secrets: Callable[[], Secrets]) -> msgspec.Raw:
        shown = value.value
        if not self._sees_secrets:
            safe = concealed(_as_val(value, None), secrets())
            shown = to_wire(safe, safe.type)
        return msgspec.Raw(exact_json.dumps(as_json(shown)))

    def _secrets_of(self, stack: str, state: InstanceState) -> Secrets:
        if state.applied is None:
            return self._pushed_secrets.get(stack, lambda: secrets_for(self._backend, stack, state))
        if self._secrets is None or self._secrets[0] != stack:
            journal = self._journal
            # State and the stack's files are all that its secrets are found in.
            version = stack, journal.serial(stack), hash(journal.sealed_files(stack))
            known = _known_secrets.setdefault(journal, Recent(4))
            secrets = known.get(version, lambda: secrets_for(self._backend, stack, state))
            self._secrets = stack, secrets
        return self._secrets[1]


def _as_val(value: Typed, names: set[str] | None) -> Val:
    """Convert an object for the language. With `names`, only those attributes, which is quicker."""
    is_whole = value.type.kind != "object" or () in value.sensitive or value.value is None
    if names is None or is_whole or not names <= value.type.attributes.keys():
        return from_wire(value.type, value.value, value.sensitive)
    members = {}
    for name in names:
        marks = frozenset(path[1:] for path in value.sensitive if path[0] == name)
        members[name] = from_wire(value.type.attributes[name], value.value[name], marks)
    return object_val(members)

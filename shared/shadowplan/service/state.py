"""Reading a stack's state and outputs."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Annotated

import msgspec

from shadowplan.addresses import Address, parse_address, parse_endpoint
from shadowplan.errors import ForbiddenError, NotFoundError, suggestion
from shadowplan.formats.object_text import object_lines
from shadowplan.formats.state_file import StateFile, StateInstance, write_state
from shadowplan.journal.keys import split_instance_id
from shadowplan.journal.stack_secrets import present_secrets
from shadowplan.journal.stacks import StackRecord
from shadowplan.journal.store import pages
from shadowplan.records.events import InstanceState, JobEvent
from shadowplan.secrets.known import Secrets
from shadowplan.service.backend import Backend
from shadowplan.service.finding import find_stack
from shadowplan.service.masking import Json, masked_outputs
from shadowplan.service.operation import Caller, Line, Operation
from shadowplan.service.past import past_stack
from shadowplan.values import exact_json
from shadowplan.values.schema import Schema
from shadowplan.wording import some_of

_EVENTS_SEARCHED_FOR_SCHEMA = 10

LARGEST_INSTANCE_PAGE = 10_000


class GetOutputs(Operation[msgspec.Raw]):
    """Return the outputs by name, each with its `value`, `type` and whether it is `sensitive`.

    Without the right "secrets", an output that holds a secret has a mask for its value, and says
    `"masked": true`. With `masked`, that is so for every caller.
    """

    right = "read"
    route = "GET stacks/{stack}/outputs"

    stack: str
    masked: bool = False

    def perform(self, backend: Backend, caller: Caller) -> msgspec.Raw:
        record = _applied_record(backend, caller, self.stack)
        in_clear = caller.can("secrets") and not self.masked
        outputs = _outputs_of(backend, self.stack, record, in_clear=in_clear)
        flagged = {name: {"sensitive": False} | output for name, output in outputs.items()}
        return msgspec.Raw(exact_json.dumps(flagged))


class GetOutputsAsState(Operation[msgspec.Raw]):
    """Return a state file with only outputs, for `terraform_remote_state` with the http backend.

    It never has a mask, which a reader would take for the value. It is never a 404 either, which
    `tofu` takes for an empty state. Each of those cases is a 403.
    """

    right = "read"
    route = "GET stacks/{stack}/tfstate"

    stack: str

    def perform(self, backend: Backend, caller: Caller) -> msgspec.Raw:
        record = _applied_record(backend, caller, self.stack)
        outputs = _outputs_of(backend, self.stack, record, in_clear=caller.can("secrets"))
        if masked := [name for name, output in outputs.items() if output.get("masked")]:
            raise ForbiddenError(
                f"{self.stack} has outputs that hold secrets: {some_of(masked)}. To read its "
                'state, use a token with the right "secrets".'
            )
        serial = record.serial_offset + backend.journal.serial(self.stack)
        return msgspec.Raw(write_state(StateFile(record.lineage, serial, [], outputs, b"")))


def _applied_record(backend: Backend, caller: Caller, stack: str) -> StackRecord:
    """Return the stack's record. A stack that has none must not pass for one with no outputs."""
    record = backend.record(stack)
    if record is None:
        find_stack(backend, caller, stack)
        raise NotFoundError(
            f"Nothing has been applied to the stack {stack}, so it has no outputs. Apply it first."
        )
    return record


def _outputs_of(backend: Backend, stack: str, record: StackRecord, *, in_clear: bool) -> Json:
    outputs = record.output_values
    if in_clear or not outputs:
        return outputs
    return masked_outputs(outputs, present_secrets(backend.journal, stack).hidden)


class GetState(Operation[msgspec.Raw]):
    """Return a version 4 state file, with sensitive values in clear.

    With `at`, a run's id or a time, it is the state when that run ended or at that time.
    """

    right = "secrets"
    route = "GET stacks/{stack}/state"

    stack: str
    at: str | None = None

    def perform(self, backend: Backend, caller: Caller) -> msgspec.Raw:
        find_stack(backend, caller, self.stack)
        if self.at is None:
            return msgspec.Raw(write_state(state_file_of(backend, self.stack)))
        past = past_stack(backend, caller, self.stack, self.at)
        return msgspec.Raw(write_state(_state_file(past.record, past.serial, past.states.items())))


class InstanceList(msgspec.Struct):
    addresses: list[str]


class InstancePage(msgspec.Struct):
    addresses: list[str]
    more_after: str | None  # Give it as `after`, to get the next page.


class ListInstances(Operation[InstancePage]):
    """List the instances in state: all of them, or those within some resources or modules."""

    right = "read"
    route = "GET stacks/{stack}/instances"

    stack: str
    address: tuple[str, ...] = ()
    after: str = ""
    limit: Annotated[int, msgspec.Meta(ge=1, le=LARGEST_INSTANCE_PAGE)] = 1000

    def perform(self, backend: Backend, caller: Caller) -> InstancePage:
        endpoints = [parse_endpoint(written) for written in self.address]
        find_stack(backend, caller, self.stack)
        (names,) = backend.journal.names([self.stack], gone_too=False)
        found = sorted(map(parse_address, names), key=lambda address: address.order)
        for endpoint in endpoints:
            if not any(self._with_objects(backend, filter(endpoint.contains, found))):
                held = list(self._with_objects(backend, found))
                raise _not_in_state(self.stack, str(endpoint), held)
        if endpoints:
            found = [each for each in found if any(end.contains(each) for end in endpoints)]
        if self.after:
            passed = parse_address(self.after).order
            found = [address for address in found if address.order > passed]
        listed = self._with_objects(backend, found)
        page = list(islice(listed, self.limit))
        return InstancePage(page, page[-1] if any(listed) else None)

    def _with_objects(self, backend: Backend, addresses: Iterable[Address]) -> Iterator[str]:
        """Leave out each instance that has only a create in flight."""
        for page in pages(map(str, addresses)):
            for address, head in zip(page, backend.journal.heads(self.stack, page), strict=True):
                if head.state.objects and head.state.provider:
                    yield address


class ShownInstance(msgspec.Struct):
    lines: list[Line]


class ShowInstance(Operation[ShownInstance]):
    """Return an instance's current object as text, with its secrets masked for every caller."""

    right = "read"
    route = "GET stacks/{stack}/instance"

    stack: str
    address: str

    def perform(self, backend: Backend, caller: Caller) -> ShownInstance:
        address = parse_address(self.address)
        find_stack(backend, caller, self.stack)
        journal = backend.journal
        state = journal.head(self.stack, str(address)).state
        if state.current is None:
            known = [written for written, _ in journal.sealed_states(self.stack)]
            raise _not_in_state(self.stack, str(address), known)
        schema = schema_of_instance(backend, self.stack, str(address), state)
        hidden = secrets_for(backend, self.stack, state).hidden
        return ShownInstance(list(object_lines(address, state.current, schema, hidden)))


def secrets_for(backend: Backend, stack: str, state: InstanceState) -> Secrets:
    """Return the secrets by which an instance's object must be masked.

    A pushed object has only the marks that its file had. A plan stores nothing, so whatever more
    it has found to be secret is only in its events.
    """
    return present_secrets(backend.journal, stack) if state.applied else backend.secrets.of(stack)


def schema_of_instance(
    backend: Backend, stack: str, address: str, state: InstanceState
) -> Schema | None:
    """Return the schema of an instance's object. One that was pushed has none until a run."""
    journal = backend.journal
    if state.applied:
        return journal.schema(state.applied.schema)
    for entry in journal.latest(stack, address, _EVENTS_SEARCHED_FOR_SCHEMA):
        event = entry.open(journal.keyring)
        if isinstance(event, JobEvent) and event.schema:
            return journal.schema(event.schema)
    return None


def _not_in_state(stack: str, address: str, known: list[str]) -> NotFoundError:
    with_keys = sorted(written for written in known if written.startswith(f"{address}["))
    advice = (
        suggestion(address, with_keys[:1] or known)
        or " `shadowplan state list` shows what it holds."
    )
    return NotFoundError(f"The state of {stack} holds no {address}.{advice}")


class ListUnknownOutcomes(Operation[InstanceList]):
    """List the instances whose create was sent and never answered."""

    right = "read"
    route = "GET stacks/{stack}/unknown-outcomes"

    stack: str

    def perform(self, backend: Backend, caller: Caller) -> InstanceList:
        unknown = map(split_instance_id, backend.journal.outcome_unknown())
        return InstanceList([address for stack, address in unknown if stack == self.stack])


def state_file_of(backend: Backend, stack: str) -> StateFile:
    """Build the state file of a stack from its journal."""
    record = backend.record(stack) or StackRecord()
    return _state_file(record, backend.journal.serial(stack), backend.journal.states(stack))


def _state_file(
    record: StackRecord, changes: int, states: Iterable[tuple[str, InstanceState]]
) -> StateFile:
    serial = record.serial_offset + changes
    instances = [
        StateInstance(parse_address(address), state.provider, state.current, state.deposed)
        for address, state in states
        if state.objects and state.provider
    ]
    instances.sort(key=lambda instance: instance.address.order)
    return StateFile(record.lineage, serial, instances, record.output_values, record.extra)

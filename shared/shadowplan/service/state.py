"""Reading a stack's state and outputs."""

import msgspec

from shadowplan.addresses import parse_address
from shadowplan.formats.state_file import StateFile, StateInstance, write_state
from shadowplan.journal.keys import split_instance_id
from shadowplan.journal.stacks import StackRecord
from shadowplan.service.backend import Backend
from shadowplan.service.finding import find_stack
from shadowplan.service.operation import Caller, Operation
from shadowplan.values import exact_json


class GetOutputs(Operation[msgspec.Raw]):
    """Return the outputs by name, each with its `value`, `type` and whether it is `sensitive`."""

    right = "read"
    route = "GET stacks/{stack}/outputs"

    stack: str

    def perform(self, backend: Backend, caller: Caller) -> msgspec.Raw:
        record = backend.record(self.stack)
        if record is None:
            find_stack(backend, caller, self.stack)
            record = StackRecord()
        outputs = {
            name: {"sensitive": False} | output for name, output in record.output_values.items()
        }
        return msgspec.Raw(exact_json.dumps(outputs))


class GetState(Operation[msgspec.Raw]):
    """Return a version 4 state file, with sensitive values in clear."""

    right = "secrets"
    route = "GET stacks/{stack}/state"

    stack: str

    def perform(self, backend: Backend, caller: Caller) -> msgspec.Raw:
        find_stack(backend, caller, self.stack)
        return msgspec.Raw(write_state(state_file_of(backend, self.stack)))


class InstanceList(msgspec.Struct):
    addresses: list[str]


class ListInstances(Operation[InstanceList]):
    """List the addresses of the instances in state."""

    right = "read"
    route = "GET stacks/{stack}/instances"

    stack: str

    def perform(self, backend: Backend, caller: Caller) -> InstanceList:
        find_stack(backend, caller, self.stack)
        instances = state_file_of(backend, self.stack).instances
        return InstanceList([str(instance.address) for instance in instances])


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
    serial = record.serial_offset + backend.journal.serial(stack)
    instances = [
        StateInstance(parse_address(address), state.provider, state.current, state.deposed)
        for address, state in backend.journal.states(stack)
        if state.objects and state.provider
    ]
    instances.sort(key=lambda instance: instance.address.order)
    return StateFile(record.lineage, serial, instances, record.output_values, record.extra)

"""Listing stacks, looking at one, and deleting an empty one."""

from itertools import islice
from typing import Annotated

import msgspec

from shadowplan.fleet.drift.store import Drifted, drift_of
from shadowplan.fleet.stacks import Stack, delete_stack, described_stacks
from shadowplan.journal.store import pages
from shadowplan.service.backend import Backend
from shadowplan.service.finding import find_stack, visible_names
from shadowplan.service.operation import Caller, Operation
from shadowplan.values.globs import matches

__all__ = ["Drifted", "Stack"]

PAGE_SIZE = 1000
_DESCRIBED_AT_ONCE = 200


class StackPage(msgspec.Struct):
    stacks: list[Stack]
    more_after: str | None  # Give it as `after`, to get the next page.


class ListStacks(Operation[StackPage]):
    """List the stacks that match a pattern, by name."""

    right = "read"
    route = "GET stacks"

    pattern: str = "*"
    after: str = ""
    limit: Annotated[int, msgspec.Meta(ge=1, le=PAGE_SIZE)] = PAGE_SIZE

    def perform(self, backend: Backend, caller: Caller) -> StackPage:
        names = visible_names(backend, caller)
        wanted = (name for name in names if name > self.after and matches(name, self.pattern))
        stacks = (
            stack
            for page in pages(wanted, _DESCRIBED_AT_ONCE)
            for stack in described_stacks(backend.journal, page)
        )
        found = list(islice(stacks, self.limit))
        has_more = next(stacks, None) is not None
        return StackPage(found, found[-1].name if has_more else None)


class GetStack(Operation[Stack]):
    """Return one stack, as the list has it."""

    right = "read"
    route = "GET stacks/{stack}"

    stack: str

    def perform(self, backend: Backend, caller: Caller) -> Stack:
        return find_stack(backend, caller, self.stack)


class DriftList(msgspec.Struct):
    drift: list[Drifted]


class GetDrift(Operation[DriftList]):
    """Return the drift that a watch, a plan or a refresh has found, and no apply has mended."""

    right = "read"
    route = "GET stacks/{stack}/drift"

    stack: str

    def perform(self, backend: Backend, caller: Caller) -> DriftList:
        find_stack(backend, caller, self.stack)
        return DriftList(drift_of(backend.journal, self.stack))


class DeleteStack(Operation[None]):
    """Forget a stack that holds nothing, with its files and variables."""

    right = "apply"
    route = "DELETE stacks/{stack}"
    http_status = 204

    stack: str

    def perform(self, backend: Backend, caller: Caller) -> None:
        find_stack(backend, caller, self.stack)
        delete_stack(backend.journal, self.stack)

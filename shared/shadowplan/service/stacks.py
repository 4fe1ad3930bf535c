"""Listing stacks, looking at one, and deleting an empty one."""

from collections.abc import Sequence
from itertools import islice
from typing import Annotated, Literal

import msgspec
from msgspec.structs import replace

from shadowplan.errors import InputError
from shadowplan.fleet.drift.store import Drifted, drift_of
from shadowplan.fleet.stacks import Stack, Trouble, delete_stack, described_stacks, troubles
from shadowplan.fleet.steps.approvals import approvals_needed
from shadowplan.journal.links import Graph, link_earlier_stacks
from shadowplan.journal.store import pages
from shadowplan.service.backend import Backend
from shadowplan.service.finding import find_stack, visible_names
from shadowplan.service.operation import Caller, Operation
from shadowplan.values.globs import matches
from shadowplan.wording import counted, some_of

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
        found = _with_links(backend, caller, found)
        return StackPage(found, found[-1].name if has_more else None)


class GetStack(Operation[Stack]):
    """Return one stack, as the list has it."""

    right = "read"
    route = "GET stacks/{stack}"

    stack: str

    def perform(self, backend: Backend, caller: Caller) -> Stack:
        return _with_links(backend, caller, [find_stack(backend, caller, self.stack)])[0]


class ReaderList(msgspec.Struct):
    readers: list[str]
    others: int  # How many more there are, which the caller may not see.
    at_backend: list[str] = []  # Those of `readers` that look at its tool's backend.


class ListReaders(Operation[ReaderList]):
    """List the stacks that read this one's outputs."""

    right = "read"
    route = "GET stacks/{stack}/readers"

    stack: str

    def perform(self, backend: Backend, caller: Caller) -> ReaderList:
        from shadowplan.fleet.steps.taking_over import readers_of_old_backend

        find_stack(backend, caller, self.stack)
        graph = Graph(backend.journal)
        readers = graph.readers_of(self.stack)
        seen = [reader for reader in readers if caller.sees(reader)]
        at_backend = filter(caller.sees, readers_of_old_backend(graph, self.stack))
        return ReaderList(seen, len(readers) - len(seen), list(at_backend))


class CountStacksBehind(Operation[int]):
    """Count the stacks that have yet to apply a changed output of a stack that they read."""

    right = "read"

    def perform(self, backend: Backend, caller: Caller) -> int:
        return len(_stacks_behind(backend, caller))


def troubles_for(backend: Backend, caller: Caller, names: Sequence[str]) -> dict[str, Trouble]:
    """Return the trouble of each of these stacks that has any, counting those that are behind."""
    troubled = troubles(backend.journal, names)
    for name in _stacks_behind(backend, caller).intersection(names):
        troubled[name] = troubled.get(name, Trouble())._replace(behind=True)
    return {name: troubled[name] for name in names if name in troubled}


def _stacks_behind(backend: Backend, caller: Caller) -> set[str]:
    """Return the caller's stacks that are behind, also behind a stack that it may not see.

    There only a proven read counts. A made-up one could test a guess at that stack's outputs.
    """
    graph, behind = Graph(backend.journal), set()
    for source, readers in graph.readers.items():
        for reader in filter(caller.sees, readers):
            reads = [read for read in readers[reader] if read.proven or caller.sees(source)]
            if reads and graph.changed(source, reads):
                behind.add(reader)
    return behind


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
    force: bool = False  # Delete it even if other stacks read it.

    def perform(self, backend: Backend, caller: Caller) -> None:
        stack = find_stack(backend, caller, self.stack)
        is_in_use = not (stack.destroyed or stack.recorded) and backend.record(self.stack)
        if is_in_use and approvals_needed(backend.settings.approvals, self.stack):
            raise InputError(
                f"{self.stack} takes only approved plans, and deleting it would drop its outputs "
                "and variables without one. Have its destroy approved and applied first."
            )
        if not self.force:
            refuse_if_read(backend, caller, self.stack, "deleted")
        delete_stack(backend.journal, self.stack)


def refuse_if_read(
    backend: Backend, caller: Caller, stack: str, outcome: Literal["destroyed", "deleted"]
) -> None:
    """Raise if other stacks read this one, and name those that the caller may see.

    A destroy is not refused for a reader that has an apply on the way. The worker waits for that,
    and then decides.
    """
    link_earlier_stacks(backend.journal)
    readers = set(Graph(backend.journal).readers_of(stack))
    if outcome == "destroyed":
        open_runs = backend.runs.open_runs_of(sorted(readers))
        readers -= {run.stack for run in open_runs if run.kind in ("apply", "destroy")}
    if not readers:
        return
    seen = [reader for reader in readers if caller.sees(reader)]
    names = [some_of(seen)] if seen else []
    if len(seen) < len(readers):
        names.append(counted(len(readers) - len(seen), "other stack"))
    raise InputError(
        f"The outputs of {stack} are read by {' and '.join(names)}, so it was not {outcome}. "
        "Destroy or change the readers first, or add --force."
    )


def _with_links(backend: Backend, caller: Caller, stacks: list[Stack]) -> list[Stack]:
    graph = Graph(backend.journal)
    graph.prefetch([stack.name for stack in stacks])
    linked = []
    for stack in stacks:
        reads = tuple(filter(caller.sees, graph.sources_of(stack.name)))
        behind = tuple(filter(caller.sees, graph.behind(stack.name)))
        linked.append(replace(stack, reads=reads, behind=behind))
    return linked

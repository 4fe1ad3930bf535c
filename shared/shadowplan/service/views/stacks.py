"""Lists of stacks and instances. Names are in clear, so only the page on show is decrypted."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from shadowplan.errors import NotFoundError, RecordError, WrongKeyError
from shadowplan.fleet.drift.store import Drifted, drift_of
from shadowplan.fleet.queue.model import Progress
from shadowplan.fleet.stacks import Trouble, troubles
from shadowplan.journal.keys import instance_id, split_instance_id
from shadowplan.journal.links import Graph
from shadowplan.journal.store import Journal, pages
from shadowplan.journal.versions import deleted_at
from shadowplan.records.events import InstanceState
from shadowplan.service.backend import Backend
from shadowplan.service.finding import find_run, no_such_stack, visible_names
from shadowplan.service.operation import Caller, Operation
from shadowplan.service.stacks import troubles_for
from shadowplan.service.views.paging import Pager, address_order, matching

_RUNS_SHOWN, _MODULES_SHOWN, _DRIFT_SHOWN = 5, 100, 50
_RUN_OR_PLAN = re.compile(r"(run-|plan-|)([0-9a-f]{8,20})")
_JOB = re.compile(r"([^/]+/.+)@(\d{1,12})")
_KEY = r'\[(?:\d+|"(?:[^"\\]|\\.)*")\]'
_MODULE_STEP = re.compile(rf"(module\.[^.\[]+(?:{_KEY})?)\.")


class ModuleRow(NamedTuple):
    address: str
    name: str
    depth: int
    instances: int


class StackRow(NamedTuple):
    name: str
    instances: int
    unknown: int
    run: str  # The one that holds its lock.
    trouble: Trouble


class InstanceRow(NamedTuple):
    id: str
    stack: str
    address: str
    events: int
    status: str
    provider: str = ""
    deposed: int = 0


class StacksView(NamedTuple):
    stacks: list[StackRow]
    pager: Pager


class ViewStacks(Operation[StacksView]):
    """Return a page of the stacks whose names hold the words, and that have this `trouble`."""

    right = "read"

    words: str = ""
    trouble: str = ""  # A field of `Trouble`.
    page: int = 1

    def perform(self, backend: Backend, caller: Caller) -> StacksView:
        journal = backend.journal
        names = matching(visible_names(backend, caller), self.words)
        troubled = {} if journal.is_shadow_user else troubles_for(backend, caller, names)
        if self.trouble in Trouble._fields:
            names = [name for name, trouble in troubled.items() if getattr(trouble, self.trouble)]
        pager = Pager.nearest(self.page, len(names))
        unknown = Counter(split_instance_id(instance)[0] for instance in journal.outcome_unknown())
        rows = []
        for name, size in zip(pager.of(names), journal.sizes(pager.of(names)), strict=True):
            run = "" if journal.is_shadow_user else backend.runs.lock_holder(name)
            rows.append(StackRow(name, size, unknown[name], run, troubled.get(name, Trouble())))
        return StacksView(rows, pager)


class StackView(NamedTuple):
    instances: list[InstanceRow]
    pager: Pager
    modules: list[ModuleRow]
    more_modules: int
    runs: list[Progress]
    drift: list[Drifted]
    trouble: Trouble
    reads: list[str]
    behind: list[str]  # Those of `reads` whose outputs it has yet to apply.
    readers: list[str]


class ViewStack(Operation[StackView]):
    """Return a stack's troubles, its last runs and its modules, with a page of its instances."""

    right = "read"

    stack: str
    words: str = ""
    module: str = ""  # Only the instances in this module instance.
    resource: str = ""  # Only those of this block. Its address has no keys, not even for modules.
    gone_too: bool = False  # Also those that were only planned, or were destroyed.
    page: int = 1

    def perform(self, backend: Backend, caller: Caller) -> StackView:
        journal, stack = backend.journal, self.stack
        runs, drift, trouble = [], [], Trouble()
        if not journal.is_shadow_user:
            listed = backend.runs.of_stack(stack, _RUNS_SHOWN)
            runs = [run for run in listed if not run.stack_deleted]
            drift = drift_of(journal, stack)[:_DRIFT_SHOWN]
            trouble = troubles(journal, [stack]).get(stack, trouble)
        if not runs and stack not in journal.stacks():
            raise no_such_stack(backend, caller, stack)
        (every,) = (
            _all_addresses(journal, [stack])
            if self.gone_too
            else journal.names([stack], gone_too=False)
        )
        addresses = sorted(self._narrowed(every), key=address_order)
        pager = Pager.nearest(self.page, len(addresses))
        rows = _rows(journal, [instance_id(stack, address) for address in pager.of(addresses)])
        modules = _modules(every)
        more = len(modules[_MODULES_SHOWN:])
        graph = Graph(journal)
        linked = graph.sources_of(stack), graph.behind(stack), graph.readers_of(stack)
        reads, behind, readers = (sorted(filter(caller.sees, names)) for names in linked)
        return StackView(
            rows,
            pager,
            modules[:_MODULES_SHOWN],
            more,
            runs,
            drift,
            trouble,
            reads,
            behind,
            readers,
        )

    def _narrowed(self, addresses: list[str]) -> list[str]:
        if self.module:
            addresses = [address for address in addresses if address.startswith(f"{self.module}.")]
        if self.resource:
            addresses = [found for found in addresses if re.sub(_KEY, "", found) == self.resource]
        return matching(addresses, self.words)


class InstancesView(NamedTuple):
    instances: list[InstanceRow]
    pager: Pager


class SearchInstances(Operation[InstancesView]):
    """Return a page of the instances, in any stack, whose ids hold every word."""

    right = "read"

    words: str = ""
    only_unknown: bool = False  # Only creates whose outcome is unknown.
    page: int = 1

    def perform(self, backend: Backend, caller: Caller) -> InstancesView:
        journal, found = backend.journal, []
        if self.only_unknown:
            unknown = journal.outcome_unknown()
            found = [
                instance for instance in unknown if caller.sees(split_instance_id(instance)[0])
            ]
        elif self.words.strip():
            for stacks in pages(filter(caller.sees, journal.stacks())):
                names = _all_addresses(journal, stacks)
                for stack, addresses in zip(stacks, names, strict=True):
                    found += [f"{stack}/{address}" for address in addresses]
        found = sorted(matching(found, self.words), key=address_order)
        pager = Pager.nearest(self.page, len(found))
        return InstancesView(_rows(journal, pager.of(found)), pager)


class Identified(NamedTuple):
    run: str = ""
    job: str = ""


class Identify(Operation[Identified]):
    """Return the job with this id, or the run whose id or whose plan's id starts with this text."""

    right = "read"

    text: str

    def perform(self, backend: Backend, caller: Caller) -> Identified:
        journal = backend.journal
        if job := _JOB.fullmatch(self.text):
            is_seen = caller.sees(split_instance_id(job[1])[0])
            if is_seen and journal.entries([(job[1], int(job[2]))])[0]:
                return Identified(job=self.text)
        written = _RUN_OR_PLAN.fullmatch(self.text)
        if written is None or journal.is_shadow_user:
            return Identified()
        run = backend.runs.find(written[2], plan=written[1] == "plan-")
        try:
            return Identified(run=run and find_run(backend, caller, run).id)
        except NotFoundError:
            return Identified()


def status_of(state: InstanceState) -> str:
    if state.outcome_unknown:
        return "outcome unknown"
    if state.intents:
        return "changing"
    if state.current is None:
        return "deposed" if state.objects else "not in state"
    if state.current.tainted:
        return "tainted"
    return "recorded" if state.recorded else "in state"


def _all_addresses(journal: Journal, stacks: list[str]) -> list[list[str]]:
    """Return all that each stack has planned or held, but nothing of a deleted one of its name."""
    names = journal.names(stacks, gone_too=True)
    for stack, addresses, deleted in zip(stacks, names, deleted_at(journal, stacks), strict=True):
        if deleted:
            heads = zip(addresses, journal.head_numbers(stack, addresses), strict=True)
            last = journal.entries([(instance_id(stack, address), head) for address, head in heads])
            later = [entry for entry in last if entry and entry.milliseconds > deleted]
            addresses[:] = [split_instance_id(entry.instance)[1] for entry in later]
    return names


def _modules(addresses: Iterable[str]) -> list[ModuleRow]:
    """Return each module instance, after its parent, with the number of instances beneath it."""
    sizes: Counter[tuple[str, ...]] = Counter()
    for address in addresses:
        path: tuple[str, ...] = ()
        while step := _MODULE_STEP.match(address):
            path, address = (*path, step[1]), address[step.end() :]
            sizes[path] += 1
    ordered = sorted(sizes, key=lambda path: [address_order(step) for step in path])
    return [ModuleRow(".".join(path), path[-1], len(path) - 1, sizes[path]) for path in ordered]


def _rows(journal: Journal, instances: Sequence[str]) -> list[InstanceRow]:
    heads = zip(instances, journal.sealed_heads(instances), strict=True)
    return [_row(journal, instance, *head) for instance, head in heads]


def _row(journal: Journal, instance: str, head: int, sealed: bytes | None) -> InstanceRow:
    stack, address = split_instance_id(instance)
    known = (instance, stack, address, head)
    try:
        state = journal.open_state(stack, address, sealed)
    except WrongKeyError:
        return InstanceRow(*known, "sealed")
    except RecordError:
        return InstanceRow(*known, "unreadable")
    version = state.applied.subject.version if state.applied else ""
    provider = f"{state.provider or ''} {version}".strip()
    return InstanceRow(*known, status_of(state), provider, len(state.deposed))

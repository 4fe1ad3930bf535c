"""Lists of stacks and instances. Names are in clear, so only the page on show is decrypted."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from shadowplan.errors import RecordError, WrongKeyError
from shadowplan.fleet.drift.store import drift_of
from shadowplan.fleet.stacks import Trouble, troubles
from shadowplan.journal.keys import instance_id, split_instance_id
from shadowplan.journal.store import Journal, pages
from shadowplan.records.events import InstanceState
from shadowplan_workers.alerting.links import link, run_link
from shadowplan_workers.console.stores import (
    Context,
    NotFoundError,
    Query,
    Stores,
    address_order,
    matching,
    pager,
)

_RUNS_SHOWN, _MODULES_SHOWN, _DRIFT_SHOWN = 5, 100, 50
_RUN_OR_PLAN = re.compile(r"(run-|plan-|)([0-9a-f]{8,20})")
_JOB = re.compile(r"([^/]+/.+)@(\d{1,12})")
_MODULE_STEP = re.compile(r'(module\.[^.\[]+(?:\[(?:\d+|"(?:[^"\\]|\\.)*")\])?)\.')


class ModuleRow(NamedTuple):
    address: str
    name: str
    depth: int
    instances: int


class StackRow(NamedTuple):
    name: str
    instances: int
    unknown: int
    run: str
    trouble: Trouble


class InstanceRow(NamedTuple):
    id: str
    stack: str
    address: str
    events: int
    status: str
    provider: str = ""
    deposed: int = 0


def stacks_page(stores: Stores, query: Query) -> Context:
    journal = stores.journal
    names = matching(stores.stack_names(), query)
    troubled = {} if stores.staging else troubles(journal, names)
    if (kind := query.get("show", "")) in Trouble._fields:
        names = [name for name, one in troubled.items() if getattr(one, kind)]
    paging = pager(query, len(names))
    unknown = Counter(split_instance_id(one)[0] for one in journal.outcome_unknown())
    rows = [
        StackRow(
            name,
            size,
            unknown[name],
            "" if stores.staging else stores.runs.lock_holder(name),
            troubled.get(name, Trouble()),
        )
        for name, size in zip(paging.of(names), journal.sizes(paging.of(names)), strict=True)
    ]
    return {"stacks": rows, "pager": paging}


def stack_page(stores: Stores, query: Query) -> Context:
    journal, stack = stores.journal, query.get("name", "")
    runs = [] if stores.staging else stores.runs.of_stack(stack, _RUNS_SHOWN)
    if not runs and stack not in journal.stacks():
        raise NotFoundError(f"The journal has no stack {stack!r}. See the list of stacks.")
    (every,) = journal.names([stack], gone_too=query.get("show") == "all")
    inside = f"{query['module']}." if query.get("module") else ""
    addresses = matching([one for one in every if one.startswith(inside)], query)
    modules, drift = (
        _modules(every),
        [] if stores.staging else drift_of(stores.runs.journal.redis, stack),
    )
    addresses.sort(key=address_order)
    paging = pager(query, len(addresses))
    return {
        "stack": stack,
        "instances": _rows(journal, [instance_id(stack, one) for one in paging.of(addresses)]),
        "pager": paging,
        "runs": runs,
        "modules": modules[:_MODULES_SHOWN],
        "more_modules": len(modules[_MODULES_SHOWN:]),
        "drift": drift[:_DRIFT_SHOWN],
        "trouble": None if stores.staging else troubles(journal, [stack]).get(stack),
    }


def search_page(stores: Stores, query: Query) -> Context:
    journal, found = stores.journal, []
    if query.get("show") == "unknown":
        found = matching(journal.outcome_unknown(), query)
    elif query.get("q", "").strip():
        for stacks in pages(journal.stacks()):
            for stack, addresses in zip(stacks, journal.names(stacks, gone_too=True), strict=True):
                found += [f"{stack}/{address}" for address in addresses]
        found = matching(found, query)
    found.sort(key=address_order)
    paging = pager(query, len(found))
    return {"instances": _rows(journal, paging.of(found)), "pager": paging}


def page_of_id(stores: Stores, written: str) -> str:
    """The link to the run, the plan or the job that has this id, if one does."""
    if (job := _JOB.fullmatch(written)) and stores.journal.entries([(job[1], int(job[2]))])[0]:
        return link("job", id=written)
    if stores.staging or not (found := _RUN_OR_PLAN.fullmatch(written)):
        return ""
    run = stores.runs.find(found[2], plan=found[1] == "plan-")
    return run and run_link(run)


def _modules(addresses: Iterable[str]) -> list[ModuleRow]:
    """Each module instance, after its parent, with all the instances beneath it."""
    sizes: Counter[tuple[str, ...]] = Counter()
    for address in addresses:
        path: tuple[str, ...] = ()
        while step := _MODULE_STEP.match(address):
            path, address = (*path, step[1]), address[step.end() :]
            sizes[path] += 1
    ordered = sorted(sizes, key=lambda path: [address_order(step) for step in path])
    return [ModuleRow(".".join(one), one[-1], len(one) - 1, sizes[one]) for one in ordered]


def _rows(journal: Journal, instances: Sequence[str]) -> list[InstanceRow]:
    heads = journal.sealed_heads(instances)
    return [_row(journal, one, *head) for one, head in zip(instances, heads, strict=True)]


def _row(journal: Journal, instance: str, head: int, sealed: bytes | None) -> InstanceRow:
    stack, address = split_instance_id(instance)
    known = (instance, stack, address, head)
    try:
        state = journal.open_state(stack, address, sealed)
    except (WrongKeyError, RecordError) as error:
        return InstanceRow(*known, "sealed" if isinstance(error, WrongKeyError) else "unreadable")
    version = state.applied.subject.version if state.applied else ""
    provider = f"{state.provider or ''} {version}".strip()
    return InstanceRow(*known, status_of(state), provider, len(state.deposed))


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

"""Lists of stacks and instances. Names are in clear, so only the page on show is decrypted."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from shadowplan.errors import RecordError, WrongKeyError
from shadowplan.fleet.queue.model import Progress
from shadowplan.journal.events import InstanceState
from shadowplan.journal.keys import instance_id, partition_of, split_instance_id
from shadowplan.journal.store import Journal, pages
from shadowplan_workers.console.stores import (
    Context,
    NotFoundError,
    Query,
    Stores,
    address_order,
    matching,
    pager,
)

_RUNS_SEARCHED, _RUNS_SHOWN = 300, 5


class StackRow(NamedTuple):
    name: str
    instances: int
    unknown: int
    run: str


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
    names = matching(journal.stacks(), query)
    paging = pager(query, len(names))
    unknown = Counter(split_instance_id(one)[0] for one in journal.outcome_unknown())
    pipeline = journal.redis.pipeline(transaction=False)
    for name in paging.of(names):
        pipeline.hlen(partition_of(name).states(name))
    rows = [
        StackRow(name, size, unknown[name], "" if stores.staging else stores.runs.lock_holder(name))
        for name, size in zip(paging.of(names), pipeline.execute(), strict=True)
    ]
    return {"stacks": rows, "pager": paging}


def stack_page(stores: Stores, query: Query) -> Context:
    journal, stack = stores.journal, query.get("name", "")
    partition = partition_of(stack)
    runs = [] if stores.staging else _recent_runs(stores, stack)
    if not runs and journal.redis.hget(partition.serials, stack) is None:
        raise NotFoundError(f"The journal has no stack {stack!r}. See the list of stacks.")
    key = partition.heads(stack) if query.get("show") == "all" else partition.states(stack)
    addresses = matching([one.decode() for one in journal.redis.hkeys(key)], query)
    addresses.sort(key=address_order)
    paging = pager(query, len(addresses))
    return {
        "stack": stack,
        "instances": _rows(journal, [instance_id(stack, one) for one in paging.of(addresses)]),
        "pager": paging,
        "runs": runs,
    }


def search_page(stores: Stores, query: Query) -> Context:
    journal, found = stores.journal, []
    if query.get("show") == "unknown":
        found = matching(journal.outcome_unknown(), query)
    elif query.get("q", "").strip():
        for stacks in pages(journal.stacks()):
            pipeline = journal.redis.pipeline(transaction=False)
            for stack in stacks:
                pipeline.hkeys(partition_of(stack).heads(stack))
            for stack, addresses in zip(stacks, pipeline.execute(), strict=True):
                found += [f"{stack}/{address.decode()}" for address in addresses]
        found = matching(found, query)
    found.sort(key=address_order)
    paging = pager(query, len(found))
    return {"instances": _rows(journal, paging.of(found)), "pager": paging}


def _recent_runs(stores: Stores, stack: str) -> list[Progress]:
    partition = partition_of(stack)
    pipeline = stores.journal.redis.pipeline(transaction=False)
    pipeline.lrange(partition.lock(stack), 0, _RUNS_SHOWN - 1)
    pipeline.zrevrange(f"{partition.runs}ended", 0, _RUNS_SEARCHED - 1)
    queued, ended = pipeline.execute()
    ids = [run.decode() for run in (*reversed(queued), *ended)]
    for run in ids:
        pipeline.hget(partition.run(run), "stack")
    own = [run for run, of in zip(ids, pipeline.execute(), strict=True) if of == stack.encode()]
    return [stores.runs.progress(run) for run in list(dict.fromkeys(own))[:_RUNS_SHOWN]]


def _rows(journal: Journal, instances: Sequence[str]) -> list[InstanceRow]:
    pipeline = journal.redis.pipeline(transaction=False)
    for stack, address in map(split_instance_id, instances):
        pipeline.hget(partition_of(stack).heads(stack), address)
        pipeline.hget(partition_of(stack).states(stack), address)
    replies = pipeline.execute()
    return [_row(journal, *one) for one in zip(instances, replies[::2], replies[1::2], strict=True)]


def _row(journal: Journal, instance: str, head: bytes | None, sealed: bytes | None) -> InstanceRow:
    stack, address = split_instance_id(instance)
    known = (instance, stack, address, int(head or 0))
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

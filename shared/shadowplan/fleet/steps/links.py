"""What a run owes to the stacks that it reads, and to those that read it.

Only a run's first step ever waits, and only for applies that were submitted before it or that have
already begun. A run that has begun waits for nothing, so stacks that read each other cannot
deadlock.
"""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

from msgspec.structs import replace

from shadowplan.config.inputs import unpack_sources
from shadowplan.config.model import Config
from shadowplan.config.remote_outputs import is_remote_state
from shadowplan.config.safeguards import SafeguardError
from shadowplan.errors import InputError, ShadowplanError
from shadowplan.fleet.driving.open_run import OpenRun
from shadowplan.fleet.queue.model import Context, Request
from shadowplan.fleet.queue.store import Runs, Write
from shadowplan.journal.links import Graph, link_earlier_stacks, links_write, stored_answers
from shadowplan.journal.stacks import StackRecord
from shadowplan.journal.store import Append, Journal
from shadowplan.lifecycle.jobs import StoredObject
from shadowplan.planning.evaluation.bodies import config_of
from shadowplan.planning.links import Read, StackLinks, is_read_address, reads_in, target_of
from shadowplan.planning.model import Planned, SavedPlan
from shadowplan.records.events import CURRENT
from shadowplan.values import exact_json
from shadowplan.values.wire_value import plain
from shadowplan.wording import counted


class MustWait(Exception):
    """A run cannot start until another has ended."""

    def __init__(self, run_id: str) -> None:
        super().__init__(run_id)
        self.run_id = run_id


def has_reads(config: Config, addresses: Iterable[str]) -> bool:
    """Return whether the files declare a read of another state, or the state holds one."""
    if any(is_remote_state(resource) for resource in config.resources):
        return True
    return any(map(is_read_address, addresses))


def wait_for_sources(run: OpenRun) -> None:
    """Raise `MustWait` if a stack that this run reads has an apply under way."""
    if run.request.background or not run.context.has_reads:
        return
    graph = Graph(run.journal)
    wait_for_applies(run.runs, run.id, {*graph.sources_of(run.name), *_named_by_files(run, graph)})


def wait_for_planned_sources(runs: Runs, run_id: str, context: Context, plan: SavedPlan) -> None:
    """Do the same for the apply of a saved plan, which that other apply may make stale."""
    if context.has_reads:
        graph, repository = Graph(runs.journal), unpack_sources(context.request.sources).repository
        planned = {graph.source_of(read, repository) for read in plan.reads} - {""}
        wait_for_applies(runs, run_id, {*planned, *graph.sources_of(context.request.stack)})


def wait_for_applies(runs: Runs, run_id: str, stacks: Iterable[str]) -> None:
    """Raise `MustWait` if any of these stacks has an apply that goes before this run."""
    others = runs.open_runs_of(sorted(stacks))
    if not others:
        return
    own = runs.progress(run_id)
    for other in reversed(others):
        changes_outputs = other.kind in ("apply", "destroy") and other.stack != own.stack
        if changes_outputs and (other.phase or other.created < own.created):
            raise MustWait(other.id)


def refuse_destroy_with_readers(runs: Runs, run_id: str, stack: str, destroy: Request) -> None:
    """Raise if other stacks read the one that this request would destroy as a whole.

    The message names none of them, since whoever reads it may not be allowed to know of them.
    """
    if not destroy.destroy or destroy.is_partial:
        return
    link_earlier_stacks(runs.journal)
    readers = Graph(runs.journal).readers_of(stack)
    if readers:
        wait_for_applies(runs, run_id, readers)  # Their own destroys may be on the way.
        raise SafeguardError(
            f"The outputs of {stack} are read by {counted(len(readers), 'other stack')}, so it was "
            f"not destroyed. `shadowplan stacks show {stack}` lists them. Destroy those first, or "
            "add --force."
        )


def refuse_losing_used_outputs(journal: Journal, request: Request, plan: SavedPlan) -> None:
    """Raise if the plan of a partial destroy takes away an output that another stack uses."""
    if not (request.destroy and request.is_partial):
        return
    link_earlier_stacks(journal)
    readers = Graph(journal).readers_of(request.stack).values()
    for name in sorted(exact_json.loads(plan.outputs_before).keys() - plan.outputs_after.keys()):
        users = sum(any(read.is_using(name) for read in reads) for reads in readers)
        if users:
            raise InputError(
                f"The output {name} of {request.stack} is read by {counted(users, 'other stack')}, "
                f"and would go, so nothing was destroyed. `shadowplan stacks show {request.stack}` "
                "lists the readers. Change those first, or add --force."
            )


def planned_reads(
    run: OpenRun, planned: Iterable[Planned], record: StackRecord | None
) -> tuple[Read, ...]:
    """Return the reads that a plan has made. One that waits for the apply is not among them."""
    if not run.context.has_reads or run.request.destroy:
        return ()
    answers = {job.address: job.result.object for job in planned if job.action == "no-op"}
    return _reads(run, Graph(run.journal), answers, record)


def opening_links(run: OpenRun, reads: Sequence[Read]) -> tuple[Write, ...]:
    """Return the write that links the stack to its new sources as soon as its apply begins."""
    if not reads:
        return ()
    links = _earlier_links(run, Graph(run.journal))
    known = {read.address for read in links.reads}
    added = [read for read in reads if read.address not in known]
    if not added:
        return ()
    links = replace(links, reads=(*links.reads, *added), repository=run.sources.repository)
    return (links_write(run.journal, run.name, links),)


def closing_links(run: OpenRun, record: StackRecord, *, is_applied: bool) -> tuple[Write, ...]:
    """Return the write that stores the reads that state holds at the end of a run.

    Unless the stack `is_applied` whole, a read that was known keeps the values that it had: the
    stack is behind until all that depends on them has been applied.
    """
    if not run.context.has_reads:
        return ()
    graph = Graph(run.journal)
    links = graph.links_of(run.name)
    answers = stored_answers(run.journal, run.name)
    reads = {read.address: read for read in _reads(run, graph, answers, record)}
    if not is_applied:
        reads |= {read.address: read for read in _earlier_links(run, graph).reads}
    updated = replace(links, reads=tuple(reads.values()), repository=run.sources.repository)
    return (links_write(run.journal, run.name, updated),) if updated != links else ()


def links_after_edit(
    journal: Journal, request: Request, appends: Iterable[Append], record: StackRecord | None
) -> tuple[Write, ...]:
    """Return the write that links a stack whose state is pushed, or that is taken over."""
    if request.kind not in ("push", "take-over"):
        return ()
    graph = Graph(journal)
    links = graph.links_of(request.stack)
    # Terragrunt no longer feeds a unit that is taken over. Its inputs are variables now.
    updated = replace(
        links, reads=tuple(read for read in links.reads if is_read_address(read.address))
    )
    if request.kind == "push":
        sources = unpack_sources(request.sources or (record.sources if record else b""))
        answers = {}
        for append in appends:
            if append.event.effect and is_read_address(append.address):
                answers[append.address] = append.event.effect.objects.get(CURRENT)
        reads = [
            graph.vouched(read, sources.repository, trusted=not request.by_token)
            for read in reads_in(answers, None, sources)
        ]
        updated = replace(links, reads=tuple(reads))
        if reads:
            updated = replace(updated, repository=sources.repository)
    return (links_write(journal, request.stack, updated),) if updated != links else ()


def _earlier_links(run: OpenRun, graph: Graph) -> StackLinks:
    links = graph.links_of(run.name)
    return graph.moved_by_token(links, run.sources.repository) if run.context.confined else links


def _reads(
    run: OpenRun,
    graph: Graph,
    answers: Mapping[str, StoredObject | None],
    record: StackRecord | None,
) -> tuple[Read, ...]:
    repository = run.sources.repository
    is_confined = run.request.by_token or (record is not None and record.confined)
    reads = []
    for read in reads_in(answers, run.config, run.sources):
        source = graph.source_of(read, repository)
        files = graph.files_of(source) if source else None
        # A backend is newer than the journal if the tool's last apply was not recorded. A local
        # file is read from a copy that may be the older of the two.
        lagging = graph.digests_of(source) if read.is_remote and files and files.recorded else None
        noted = replace(read, recorded_then=lagging)
        reads.append(graph.vouched(noted, repository, trusted=not is_confined))
    return tuple(reads)


def _named_by_files(run: OpenRun, graph: Graph) -> set[str]:
    """Return the stacks that the run's files read, as far as that is known before planning."""
    evaluation, found = run.planner.unplanned, set()
    for name, resource in run.config.resources.items():
        if not is_remote_state(name):
            continue
        with suppress(ShadowplanError):
            codec = run.basis.schema_of(resource).codec
            for address in evaluation.addresses(resource):
                given = plain(codec.decode(config_of(evaluation, resource, address).config.value))
                settings = given["config"] if isinstance(given["config"], dict) else {}
                stack, place = target_of(
                    given["backend"], settings, given["workspace"], run.sources
                )
                found.add(stack or graph.stack_at(place, run.sources.repository))
    return found - {""}

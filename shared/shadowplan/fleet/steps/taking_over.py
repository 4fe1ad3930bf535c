"""Taking a recorded stack over from its tool.

The stack is planned first, as the fleet would plan it, so that none is taken from a tool that can
run it and given to workers that cannot.
"""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from shadowplan.errors import InputError
from shadowplan.fleet.driving.open_run import OpenRun
from shadowplan.fleet.queue.claims import Claim, Ending
from shadowplan.fleet.queue.model import JobReport, Request, failure_report
from shadowplan.fleet.steps.edits import edit, record_to_take_over
from shadowplan.fleet.steps.links import links_after_edit
from shadowplan.journal.links import Graph
from shadowplan.journal.stacks import StackRecord
from shadowplan.planning.closing import close_plan
from shadowplan.planning.model import Planned
from shadowplan.wording import some_of


def as_if_managed(request: Request, record: StackRecord | None) -> tuple[Request, StackRecord]:
    """Return the request and the record with which to plan the stack."""
    record = record_to_take_over(request, record)
    with_files = replace(request, sources=request.sources or record.sources)
    return with_files, replace(record, recorded=False)


def end_take_over(
    claim: Claim, run: OpenRun, errors: Sequence[JobReport], record: StackRecord | None
) -> Ending:
    """Take the stack over, if its plan has succeeded."""
    if errors:
        why = InputError(f"{run.name} was not taken over, since the workers cannot plan it.")
        return Ending(report=failure_report(claim.lease.job, why), close="failed")
    planned = run.results.all_planned()
    close_plan(run.planner, planned, {}, (record or StackRecord()).outputs)  # It checks outputs.
    ending = edit(run.journal, run.id, run.request, record)
    warnings = _warnings(run, planned)
    report = JobReport(job=claim.lease.job, status="done", warnings=warnings)
    writes = (*ending.writes, *links_after_edit(run.journal, run.request, ending.appends, record))
    return replace(ending, writes=writes, report=report if warnings else None)


def readers_of_old_backend(graph: Graph, stack: str) -> list[str]:
    """Return the stacks that read this one at its tool's backend, and not by its name."""
    readers = graph.readers_of(stack)
    return [reader for reader, reads in readers.items() if any(read.place for read in reads)]


def _warnings(run: OpenRun, planned: Mapping[str, Planned]) -> tuple[str, ...]:
    warnings = []
    changes = sorted(job.address for job in planned.values() if job.action not in ("no-op", "read"))
    if changes:
        warnings.append(f"The next apply will change {some_of(changes)}. Plan it first.")
    # A run's reports are open to all who may see its stack, so this one names no other.
    if readers_of_old_backend(Graph(run.journal), run.name):
        warnings.append(
            f"Other stacks still read the old backend of {run.name}, which will no longer change. "
            'Give each that is managed here backend = "shadowplan", and each that a tool runs '
            f'backend = "http" with the address /api/v1/stacks/{run.name}/tfstate.'
        )
    return tuple(warnings)

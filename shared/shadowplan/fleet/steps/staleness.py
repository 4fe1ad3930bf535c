"""Whether a saved plan still holds.

A plan is stale once anything that it was made from has changed: the objects that it read, the
stack's outputs, the outputs that it uses of other stacks, or the files and variables that the stack
has stored. What changes nothing, such as another plan, leaves it good.
"""

from collections.abc import Collection, Mapping

from msgspec.structs import replace

from shadowplan.addresses import parse_address
from shadowplan.config.inputs import unpack_sources
from shadowplan.errors import StalePlanError
from shadowplan.fleet.queue.model import Context, Progress
from shadowplan.fleet.queue.store import Runs
from shadowplan.fleet.steps.partial_files import has_inputs
from shadowplan.journal.links import Graph
from shadowplan.journal.stacks import StackRecord, read_stack_record, stored_version
from shadowplan.lifecycle.jobs import Result
from shadowplan.planning.model import Planned, SavedPlan
from shadowplan.records.events import InstanceState
from shadowplan.wording import some_of


def require_fresh_plan(runs: Runs, plan_run: str) -> None:
    """Raise `StalePlanError` if the plan that this run saved can no longer be applied."""
    context = runs.context(plan_run)
    stack = context.request.stack
    # Only addresses and versions count, and the values could take gigabytes.
    planned = [replace(job, result=Result()) for _, job in runs.planned(plan_run)]
    states = {
        address: replace(state, objects={}, applied=None)
        for address, state in runs.journal.states(stack)
    }
    record = read_stack_record(runs.journal, stack)
    require_fresh(runs, context, runs.saved_plan(plan_run), planned, states, record)


def require_fresh(
    runs: Runs,
    context: Context,
    plan: SavedPlan,
    planned: Collection[Planned],
    states: Mapping[str, InstanceState],
    record: StackRecord | None,
) -> None:
    """Do what `require_fresh_plan` does, for a caller that has read all this already."""
    request = context.request
    whole_stack = not (request.is_partial or request.refresh_only or plan.held or plan.edit)
    plan_run = runs.progress(context.plan_run)
    if plan_run.applied_by:
        raise stale(plan, f"{plan_run.applied_by} applied it")
    if plan.edit and plan.edited_serial != runs.journal.serial(request.stack):
        raise stale(plan, "the stack's state changed")
    if moved := _moved_instances(planned, states, whole_stack=whole_stack):
        raise stale(plan, f"the state of {some_of(moved)} changed")
    if plan_run.stack_deleted:
        raise stale(plan, "its stack was deleted")
    if (record or StackRecord()).outputs != plan.outputs_before:
        raise stale(plan, "the stack's outputs changed")
    if changed := _changed_sources(runs, context, plan):
        raise stale(plan, f"{some_of(changed)}, which it uses, changed")
    if record and not whole_stack and _would_drop_written_files(context, plan, record):
        raise stale(plan, "the files that the stack has written changed")
    if not _has_stored_since(runs, context, plan_run, record):
        return
    if record is None:
        raise stale(plan, "its stack may have been deleted")
    if record.destroyed and not context.request.destroy and runs.journal.serial(plan_run.stack):
        raise stale(plan, "its stack was destroyed")
    # Plans from the same inputs, such as those for two targets, undo nothing of each other.
    if record.sources and not has_inputs(record, context.request.sources):
        raise stale(plan, "the stack's files or variables changed")


def stale(plan: SavedPlan, what: str) -> StalePlanError:
    return StalePlanError(f"The plan {plan.id} is stale: {what} after it was made. Plan again.")


def _moved_instances(
    planned: Collection[Planned], states: Mapping[str, InstanceState], *, whole_stack: bool
) -> set[str]:
    """Return the managed instances whose state is not what the plan read."""
    versions_read = {job.moved_from or job.address: job.version for job in planned}
    moved = set()
    for address, version in versions_read.items():
        state = states.get(address)
        if state is None and version:
            moved.add(address)
        if state is not None and (state.version != version or state.open_creates):
            moved.add(address)
    moved |= {job.address for job in planned if job.moved_from and job.address in states}
    if whole_stack:
        moved |= states.keys() - versions_read.keys()
    return {address for address in moved if parse_address(address).mode == "managed"}


def _would_drop_written_files(context: Context, plan: SavedPlan, record: StackRecord) -> bool:
    """Return whether another apply has written files. This one would start from its plan's."""
    if plan.edit or context.request.refresh_only:
        return False
    if context.stored_version is None:  # A plan from before format 3 does not say what it found.
        return False
    is_as_planned = record.written in (context.written, plan.written)
    return not is_as_planned or record.writing_run not in ("", context.writing_run)


def _changed_sources(runs: Runs, context: Context, plan: SavedPlan) -> list[str]:
    """Name the outputs of other stacks that the plan used, and that have other values now."""
    if not plan.reads:
        return []
    graph, repository = Graph(runs.journal), unpack_sources(context.request.sources).repository
    changed = []
    for read in plan.reads:
        source = graph.source_of(read, repository)
        # A local state is read from the copy that came with the files, whatever the journal has.
        if not source or not (read.stack or read.is_remote):
            continue
        names = graph.changed(source, [read])
        if read.proven and read.proven_for in ("", source):
            changed += [f"{read.address}.outputs.{name}" for name in names]
        elif names:  # Whoever reads the message may not know that stack's outputs.
            changed.append(f"{read.address}.outputs")
    return changed


def _has_stored_since(
    runs: Runs, context: Context, plan_run: Progress, record: StackRecord | None
) -> bool:
    if context.stored_version is not None:
        return context.stored_version != stored_version(record)
    # A plan from before format 3 does not say what the stack had, so its runs must tell.
    storing = [run for run in runs.of_stack(plan_run.stack, 0) if _may_have_stored(runs, run)]
    if record is None:
        return bool(storing)
    return any(run.ended >= plan_run.ended for run in storing)


def _may_have_stored(runs: Runs, run: Progress) -> bool:
    if run.phase == "apply":
        return True
    if run.status != "succeeded":
        return False
    if run.kind == "refresh":
        refreshed = runs.context(run.id).request.sources
        record = read_stack_record(runs.journal, run.stack)
        stored = unpack_sources(record.sources).variables if record else ()
        # A refresh marks the values that it stores as kept.
        used = {value.text for value in unpack_sources(refreshed).variables}
        return any(value.kept and value.text in used for value in stored)
    return run.kind in ("import", "push", "take-over")

"""`plan --refresh-only`: saving what a refresh has read, and storing that when it is applied."""

from collections.abc import Collection, Iterator

from msgspec.structs import replace

from shadowplan.fleet.drift import tracking
from shadowplan.fleet.driving.open_run import OpenRun
from shadowplan.fleet.queue.claims import Ending
from shadowplan.fleet.queue.model import JobReport
from shadowplan.fleet.steps.approvals import approvals_needed
from shadowplan.fleet.steps.edits import appends_of, record_writes
from shadowplan.fleet.steps.saved_plans import plan_id, plan_writes
from shadowplan.formats.state_file import output_to_state
from shadowplan.journal.stacks import StackRecord
from shadowplan.journal.store import Journal
from shadowplan.planning.closing import close_refresh
from shadowplan.planning.effects import Edit, ReadStates
from shadowplan.planning.model import JobId, Planned, SavedPlan
from shadowplan.planning.planned_outputs import output_of, unchanged_outputs
from shadowplan.records.events import Effect
from shadowplan.values import exact_json


def save_refresh_plan(run: OpenRun, record: StackRecord, errors: list[JobReport]) -> Ending:
    """End a refresh that stores nothing. Unless a read failed, it leaves a plan."""
    if not run.context.brings_other_inputs:
        tracking.after_refresh(run)
    if errors:
        return Ending(close="failed")
    outputs = close_refresh(run.planner, record.output_values, ()).outputs
    plan = SavedPlan(
        outputs_before=record.outputs,
        outputs_after=unchanged_outputs(exact_json.dumps(outputs)),
        secrets=run.context.secrets,
        approvals_needed=approvals_needed(run.plugins.approvals, run.name),
    )
    planned = dict(run.runs.planned(run.id))
    plan = replace(plan, id=plan_id(run.journal.keyring, run.context, plan, planned))
    report = None
    if run.request.kind == "refresh":
        warning = (
            f"{run.name} takes only approved plans, and this refresh has other files or variables "
            f"than the stack, so it stored nothing. What it read is saved as {plan.id}."
        )
        report = JobReport(job=str(JobId("finish")), status="done", warnings=(warning,))
    return Ending(writes=plan_writes(run.runs, run.id, plan), report=report, close="succeeded")


def apply_refresh_plan(
    journal: Journal,
    run_id: str,
    stack: str,
    plan: SavedPlan,
    reads: Collection[Planned],
    record: StackRecord,
) -> Ending:
    """Store the objects and outputs that the plan read. No provider is called."""

    def edits(read_states: ReadStates) -> Iterator[Edit]:
        by_address: dict[str, list[Planned]] = {}
        for read in reads:
            by_address.setdefault(read.address, []).append(read)
        for address, state in zip(by_address, read_states(list(by_address)), strict=True):
            own = by_address[address]
            objects = {read.slot: read.result.object for read in own}
            is_as_read = all(read.version == state.version for read in own)
            if is_as_read and objects != state.objects:
                has_drifted = any(read.result.drift for read in own)
                yield Edit(
                    address, "read by the plan", Effect(objects=objects, quiet=not has_drifted)
                )

    ending = Ending(
        appends=appends_of(journal, run_id, stack, edits), guarded=True, close="succeeded"
    )
    outputs = {
        name: output_to_state(output_of(after)) for name, after in plan.outputs_after.items()
    }
    if outputs == record.output_values:
        return ending
    record = replace(
        record, outputs=exact_json.dumps(outputs), serial_offset=record.serial_offset + 1
    )
    return replace(ending, writes=record_writes(journal, stack, record))

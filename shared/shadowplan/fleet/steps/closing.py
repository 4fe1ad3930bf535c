"""The steps that follow a phase: saving a plan, beginning its apply, and ending a run."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import partial

from msgspec.structs import replace

from shadowplan.config.inputs import unpack_sources
from shadowplan.config.merging import with_refreshed_values
from shadowplan.fleet.drift import tracking
from shadowplan.fleet.drift.store import forget_drift
from shadowplan.fleet.driving.open_run import OpenRun
from shadowplan.fleet.queue.claims import Claim, Ending
from shadowplan.fleet.queue.model import JobReport, failure_report
from shadowplan.fleet.queue.store import Write
from shadowplan.fleet.steps import links
from shadowplan.fleet.steps.approvals import approvals_needed, refusal
from shadowplan.fleet.steps.edits import appends_of, record_writes
from shadowplan.fleet.steps.leftovers import leftovers_write
from shadowplan.fleet.steps.partial_files import applied_only_to, check_asked_for, has_inputs
from shadowplan.fleet.steps.records import apply_record, first_phase_record
from shadowplan.fleet.steps.refresh_plans import save_refresh_plan
from shadowplan.fleet.steps.saved_plans import (
    applying_writes,
    changing_outputs,
    plan_id,
    plan_writes,
)
from shadowplan.fleet.steps.taking_over import end_take_over
from shadowplan.fleet.steps.vetoes import check_deletes
from shadowplan.fleet.steps.wrong_stack import refuse_another_stacks_files
from shadowplan.journal.stack_secrets import remembering_copies
from shadowplan.journal.stacks import StackRecord, open_stack_record
from shadowplan.journal.store import Append
from shadowplan.planning.closing import StoredOutputs, close_apply, close_plan, close_refresh
from shadowplan.planning.effects import closing_edits, opening_edits
from shadowplan.planning.model import JobId, Planned, SavedPlan
from shadowplan.planning.named_secrets import named_secrets
from shadowplan.planning.order.apply import apply_phase
from shadowplan.values import exact_json


def close_phase(claim: Claim, run: OpenRun) -> Ending:
    """Take the step that follows a phase, and close the ephemeral resources that it opened.

    If one could not be renewed or closed, a plan is not saved, and any other run fails once it
    has stored what it did.
    """
    ends_a_plan = claim.job.operation == "planned"
    try:
        with _snapshot_for(claim, run):
            ending = save_plan(claim, run) if ends_a_plan else finish(claim, run)
    finally:
        run.world.ephemerals.close()
    error = run.world.ephemerals.error
    if error is None or (ending.report and ending.report.error):
        return ending
    if ends_a_plan:
        raise error
    return replace(ending, report=failure_report(claim.lease.job, error), close="failed")


def _snapshot_for(claim: Claim, run: OpenRun) -> AbstractContextManager[None]:
    """Hold one snapshot for the step, unless it ends a watch, which reads little of its stack."""
    if run.request.background:
        return nullcontext()
    return run.results.holding_snapshot(claim.read_ahead)


def save_plan(claim: Claim, run: OpenRun) -> Ending:
    """Save the plan that the run's jobs have made, and begin its apply if the run is one.

    As in Terraform, a plan with an error is no plan. A held instance only leaves a gap in it.
    """
    errors, record = _found(claim, run)
    if run.request.kind == "take-over":
        return end_take_over(claim, run, errors, record)
    planned = run.results.all_planned()
    providers = (job.provider for job in planned.values())
    secrets = tuple(sorted(named_secrets(run.planner, providers).union(run.context.secrets)))
    if any(report.status != "held" for report in errors):
        return Ending(
            appends=(first_phase_record(run, planned, errors, secrets, complete=False),),
            close="failed",
        )
    held = {JobId.parse(report.job).address: report.message for report in errors}
    plan, warnings = close_plan(run.planner, planned, held, (record or StackRecord()).outputs)
    check_deletes(run, (change for job, change in planned.items() if job not in plan.withheld))
    if run.request.kind == "apply":
        refuse_another_stacks_files(run, planned.values(), record)
    if run.request.kind != "plan" and not run.request.force:
        links.refuse_losing_used_outputs(run.journal, run.request, plan)
    changed = changing_outputs(plan)
    files = run.folder.end_phase()
    plan = replace(
        plan,
        not_found=tracking.not_found(run, planned.values()),
        relevant=tracking.relevant_drift(run, planned.values(), changed),
        written=files.name,
        reads=links.planned_reads(run, planned.values(), record),
        secrets=secrets,
        approvals_needed=approvals_needed(run.plugins.approvals, run.name),
    )
    plan = replace(plan, id=plan_id(run.journal.keyring, run.context, plan, planned))
    kept: tuple[Append, ...] = ()
    # A shadow could not replay a plan that rests on jobs which did not run.
    if all(job.trusted_age is None for job in planned.values()):
        outputs = {"outputs_before": plan.outputs_before, "planned_outputs": plan.outputs_after}
        kept = (first_phase_record(run, planned, errors, secrets, **outputs),)
        plan = replace(plan, record=kept[0].since + 1)
    writes = (*files.writes, *plan_writes(run.runs, run.id, plan))
    report = _warning(claim, (*warnings, *files.warnings))
    if run.request.kind == "plan":
        if record and has_inputs(record, run.request.sources):  # Other files may point elsewhere.
            tracking.after_plan(run, planned.values())
        return Ending(
            writes=writes, appends=kept, report=report, close="failed" if held else "succeeded"
        )
    if plan.approvals_needed:
        ending = refusal(run.id, run.name, plan.id, plan.approvals_needed)
        return replace(ending, writes=(*writes, *ending.writes), appends=kept)
    ending = begin_apply(run, plan, planned, record)
    return replace(
        ending, writes=(*writes, *ending.writes), appends=(*kept, *ending.appends), report=report
    )


def begin_apply(
    run: OpenRun, plan: SavedPlan, planned: Mapping[str, Planned], record: StackRecord | None
) -> Ending:
    """Store the plan's files and variables as the stack's, and lay out the jobs that apply it."""
    plan_run, journal = run.context.plan_run, run.journal
    changes = [change for job, change in sorted(planned.items()) if job not in plan.withheld]
    check_asked_for(run.context, changes)
    tracking.after_plan(run, changes)
    begun = replace(_with_files(run, record, plan.secrets), unfinished=True)
    if run.folder.has_job_changes:
        begun = replace(begun, written=plan.written, writing_run=run.id)
    writes = (
        *applying_writes(run.id, plan_run, plan),
        # Before any job, so that `resolve` and `destroy` know the providers whatever happens next.
        *record_writes(journal, run.name, begun),
        *links.opening_links(run, plan.reads),
    )
    return Ending(
        phase=apply_phase(run.planner, changes),
        appends=appends_of(journal, run.id, run.name, partial(opening_edits, changes)),
        guarded=True,
        writes=writes,
    )


def finish(claim: Claim, run: OpenRun) -> Ending:
    """End a run: store the stack's outputs, its links and the record of the last phase."""
    request, ending = run.request, Ending()
    errors, stored = _found(claim, run)
    record = updated = stored or StackRecord()
    if request.refresh_only:
        return save_refresh_plan(run, record, errors)
    secrets = tuple(sorted({*record.secrets, *run.context.secrets}))
    if request.kind == "import" and not errors:
        updated = _with_files(run, record, secrets)
        forget_drift(run.journal, run.name, request.targets)
    elif request.kind == "refresh":
        tracking.after_refresh(run)
        unfinished = [JobId.parse(report.job).address for report in errors]
        if request.sources and not request.background:
            outputs = close_refresh(run.planner, record.output_values, unfinished).outputs
            updated = _with_outputs(record if errors else _with_variables(run, record), outputs)
    elif request.kind not in ("import", "resolve"):
        updated, ending = _finish_apply(claim, run, record, errors)
    if request.kind in ("import", "refresh") and request.sources and not request.background:
        outputs = (
            {"outputs_before": record.outputs, "outputs": updated.outputs}
            if request.kind == "refresh"
            else {}
        )
        ending = replace(
            ending,
            appends=(
                first_phase_record(run, run.results.all_planned(), errors, secrets, **outputs),
            ),
        )
    if stored and not request.background:
        updated = remembering_copies(run.journal, run.name, updated, run.results.states())
    writes: tuple[Write, ...] = ()
    # A stack that has not run since format 1 has no files where a shadow can read them.
    if updated != record or (stored and not run.journal.sealed_files(run.name)):
        writes = record_writes(run.journal, run.name, updated)
    failed = errors or (ending.report and ending.report.error)
    if request.mode in ("build", "destroy"):
        is_applied = not failed and not request.is_partial
        writes += links.closing_links(run, updated, is_applied=is_applied)
    writes = (*ending.writes, *writes)
    return replace(ending, writes=writes, guarded=True, close="failed" if failed else "succeeded")


def _finish_apply(
    claim: Claim, run: OpenRun, record: StackRecord, errors: list[JobReport]
) -> tuple[StackRecord, Ending]:
    plan: SavedPlan = run.journal.keyring.open(claim.given, run.context.plan_run, SavedPlan)
    ended = {JobId.parse(report.job): str(report.status) for report in errors}
    tracking.after_apply(run, failed=bool(plan.held or errors))
    closed = close_apply(run.applier, plan, record.output_values, [job.address for job in ended])
    files = run.folder.end_phase()
    report = _warning(claim, (*closed.warnings, *files.warnings))
    if closed.error:
        report = failure_report(claim.lease.job, closed.error)
    if plan.held and not any(error.status == "held" for error in errors):
        job, message = str(JobId("diff", "", min(plan.held))), "\n".join(plan.held.values())
        report = JobReport(job=job, status="held", error="OutcomeUnknownError", message=message)
    ending = Ending(report=report, writes=tuple(files.writes))
    if errors:
        edits = partial(closing_edits, run.id, run.results.all_planned().values(), ended)
        ending = replace(ending, appends=appends_of(run.journal, run.id, run.name, edits))
    if errors or (report and report.error):
        failed_jobs, outputs = set(map(str, ended)), (record.output_values, closed.outputs)
        left = leftovers_write(run.runs, run.id, failed_jobs, changing_outputs(plan), outputs)
        ending = replace(ending, writes=(*ending.writes, left))
    record = replace(
        _with_outputs(record, closed.outputs),
        written=files.name,
        writing_run="",
        unfinished=bool(errors or (report and report.error)),
    )
    if plan.record:
        kept = apply_record(run, plan, errors, outputs=record.outputs, complete=not closed.error)
        ending = replace(ending, appends=(*ending.appends, kept))
    return record, ending


def _found(claim: Claim, run: OpenRun) -> tuple[list[JobReport], StackRecord | None]:
    errors = run.runs.errors(run.id) if claim.errors else []
    return errors, open_stack_record(run.journal, run.name, claim.stack_record)


def _warning(claim: Claim, warnings: tuple[str, ...]) -> JobReport | None:
    return JobReport(job=claim.lease.job, status="done", warnings=warnings) if warnings else None


def _with_files(run: OpenRun, record: StackRecord | None, secrets: tuple[str, ...]) -> StackRecord:
    record, request = record or StackRecord(), run.request
    # A run that was cut short has not looked for copies, and this one may change their sources.
    if record.unfinished or not set(record.secrets) <= set(secrets):
        record = remembering_copies(run.journal, run.name, record, run.results.states())
    targets = applied_only_to(run.context, record)
    has_more_to_apply = targets is not None or record.applied_in_part or record.unfinished
    return replace(
        record,
        sources=request.sources,
        confined=record.confined or request.by_token,
        secrets=secrets,
        versions={source: version for source, (version, _) in run.context.builds.items()},
        applied_only_to=targets,
        applied_in_part=has_more_to_apply and (request.is_partial or request.kind == "import"),
        destroyed=request.destroy and (record.destroyed or not request.is_partial),
    )


def _with_variables(run: OpenRun, record: StackRecord) -> StackRecord:
    """Keep the values that a refresh was given, such as a new credential, but not its files."""
    if not record.sources or has_inputs(record, run.request.sources):
        return record
    stored = unpack_sources(record.sources)
    sources = with_refreshed_values(stored, run.sources, run.config.root.variables)
    if sources == stored:
        return record
    confined = record.confined or run.request.by_token
    return replace(record, sources=sources.pack(), confined=confined)


def _with_outputs(record: StackRecord, outputs: StoredOutputs) -> StackRecord:
    if outputs == record.output_values:
        return record
    return replace(
        record, outputs=exact_json.dumps(outputs), serial_offset=record.serial_offset + 1
    )

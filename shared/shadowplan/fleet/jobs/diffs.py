"""Diff jobs: planning one object, and saving what was planned."""

from msgspec.structs import replace

from shadowplan.errors import OutcomeUnknownError
from shadowplan.fleet import trust
from shadowplan.fleet.drift.convergence import returned_diff
from shadowplan.fleet.jobs.attempt import Attempt
from shadowplan.fleet.queue.claims import Ending
from shadowplan.fleet.queue.model import failure_report
from shadowplan.language.problems import ConfigError
from shadowplan.planning.tasks import diffs


def diff(attempt: Attempt) -> Ending:
    run, address, job_id = attempt.run, attempt.address, attempt.claim.lease.job
    planner, moved_from = run.planner, run.context.moved_from.get(str(address))
    state = run.journal.head(run.name, moved_from).state if moved_from else attempt.head.state
    try:
        diffs.require_known_outcome(planner, address, state)
    except OutcomeUnknownError as error:
        # If its siblings moved without it, it could never follow them.
        report = failure_report(job_id, error, "failed" if moved_from else "held")
        return Ending(status=report.status, report=report)
    asked = diffs.to_diff(planner, address, attempt.slot, state)
    if asked is None:
        return Ending()
    if same := trust.trusted(run, planner, asked):
        return Ending(writes=run.runs.planned_writes(run.id, job_id, same))
    task, job = asked.task, asked.task.job
    question = (
        task.setup.ref,
        address.mode,
        address.type,
        diffs.config_digest(planner, job.config),
    )
    if question in run.validated:
        task = task._replace(job=replace(job, validated=True))
    done = attempt.perform(task)
    if job.config and address.mode == "managed" and not done.result.diagnostics:
        run.validated.add(question)
    done = done._replace(result=diffs.excused(planner, address, done.result))
    ending = attempt.ending(done)
    if done.result.errors:
        return replace(ending, writes=(trust.forgetting(run, str(address)),))
    try:
        planned = diffs.planned_by(planner, asked, done.result)
    except ConfigError as error:
        return replace(ending, status="failed", report=failure_report(job_id, error))
    on_record = planned.action == "no-op" and state.applied == attempt.applied(job, done)
    planned = replace(
        planned,
        returned=returned_diff(attempt, job, done, state),
        settled=diffs.is_settled(asked, planned, on_record=on_record),
    )
    marks = trust.after_diff(run, asked, done.provider, planned)
    return replace(ending, writes=(*run.runs.planned_writes(run.id, job_id, planned), *marks))

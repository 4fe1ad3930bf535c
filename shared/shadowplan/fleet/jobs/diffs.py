"""Diff jobs on a worker: `planning.jobs` plans the object, and this saves what was planned."""

from msgspec.structs import replace

from shadowplan.errors import OutcomeUnknownError
from shadowplan.fleet.jobs import max_age
from shadowplan.fleet.jobs.attempt import Attempt
from shadowplan.fleet.jobs.convergence import returned_diff
from shadowplan.fleet.jobs.performer import LivePerformer
from shadowplan.fleet.queue.claims import Ending
from shadowplan.fleet.queue.model import failure_report
from shadowplan.lifecycle.jobs import AnyJob, DiffJob, Result
from shadowplan.planning import jobs
from shadowplan.planning.model import JobId
from shadowplan.planning.tasks.diffs import Diff, config_digest
from shadowplan.planning.tasks.task import Task
from shadowplan.records.events import Effect, InstanceState


class _DiffPerformer(LivePerformer):
    """Leaves out what `--max-age` trusts, and validations that the run has made already."""

    diff: Diff

    def shortcut(self, job: JobId, diff: Diff) -> jobs.JobOutcome | None:
        self.diff = diff
        run = self.attempt.run
        trusted = max_age.trusted(run, run.planner, diff)
        return jobs.JobOutcome(planned=trusted) if trusted else None

    def perform(self, job: JobId, task: Task[AnyJob], before_call: Effect) -> Result:
        run, address, diff_job = self.attempt.run, self.attempt.address, self.diff.task.job
        digest = config_digest(run.planner, diff_job.config)
        validation = task.setup.ref, address.mode, address.type, digest
        if validation in run.validated:
            task = task._replace(job=replace(diff_job, validated=True))
        result = super().perform(job, task, before_call)
        if diff_job.config and address.mode == "managed" and not result.diagnostics:
            run.validated.add(validation)
        return result

    def is_on_record(self, job: JobId, task: Task[DiffJob], state: InstanceState) -> bool:
        return state.applied == self.attempt.applied(task.job, self.performed)


def diff(attempt: Attempt) -> Ending:
    """Plan one object, and save the planned change with the run."""
    run, job, job_id = attempt.run, attempt.claim.job, attempt.claim.lease.job
    moved_from = run.context.moved_from.get(job.address)
    state = run.journal.head(run.name, moved_from).state if moved_from else attempt.head.state
    performer = _DiffPerformer(attempt)
    try:
        outcome = jobs.plan_object(run.planner, job, state, performer)
    except OutcomeUnknownError as error:
        # If its siblings moved without it, it could never follow them.
        report = failure_report(job_id, error, "failed" if moved_from else "held")
        return Ending(status=report.status, report=report)
    if outcome.task is None:
        if outcome.planned is None:
            return Ending()
        return Ending(writes=run.runs.planned_writes(run.id, job_id, outcome.planned))
    done = performer.performed._replace(result=outcome.result)
    ending = attempt.ending(done)
    if outcome.failed_condition:
        report = failure_report(job_id, outcome.failed_condition)
        return replace(ending, status="failed", report=report)
    if outcome.planned is None:
        return replace(ending, writes=(max_age.forgetting(run, job.address),))
    returned = returned_diff(attempt, performer.diff.task.job, done, state)
    planned = replace(outcome.planned, returned=returned)
    marks = max_age.after_diff(run, performer.diff, done.provider, planned)
    return replace(ending, writes=(*run.runs.planned_writes(run.id, job_id, planned), *marks))

"""Apply jobs on a worker: `planning.jobs` carries out the step, and this stores its effect."""

from msgspec.structs import replace

from shadowplan.errors import InfrastructureError
from shadowplan.fleet.jobs.attempt import Attempt, Performed
from shadowplan.fleet.jobs.convergence import noting_divergence
from shadowplan.fleet.jobs.performer import LivePerformer
from shadowplan.fleet.queue.claims import Ending
from shadowplan.fleet.recovery.interruptions import alert, interrupted
from shadowplan.journal.store import Append
from shadowplan.lifecycle.jobs import ApplyJob
from shadowplan.planning import jobs
from shadowplan.planning.model import Planned
from shadowplan.records.events import EditEvent, Effect, JobEvent

_WANTED_STEPS = ("create", "update", "read", "keep")


def apply_step(attempt: Attempt) -> Ending:
    """Carry out one step of a saved change, unless an earlier attempt at this job has."""
    run, job = attempt.run, attempt.claim.job
    planned: Planned = run.journal.keyring.open(attempt.claim.given, run.context.plan_run, Planned)
    if _must_not_repeat(attempt, planned) and (ending := _earlier_outcome(attempt)):
        return ending
    performer = LivePerformer(attempt)
    outcome = jobs.apply_step(run.applier, job, attempt.head.state, planned, performer)
    effect = outcome.effect
    if effect is None:
        return Ending()
    if outcome.task is None:
        return _found_gone(attempt, effect)
    done = performer.performed._replace(result=outcome.result)
    try:
        if outcome.took_config and isinstance(outcome.task.job, ApplyJob):
            applied = attempt.applied(outcome.task.job, done, planned.returned)
            effect = replace(effect, applied=applied)
        return _ending(attempt, done, planned, effect)
    except Exception as error:  # The provider has answered, and that must reach the journal.
        return attempt.bare_ending(done, effect, error)


def _ending(attempt: Attempt, done: Performed, planned: Planned, effect: Effect) -> Ending:
    ending = attempt.ending(done, effect, told=_is_reported(attempt))
    if done.result.errors:
        failed = alert("apply-failed", attempt.claim, done.event)
        return replace(ending, appends=(replace(ending.appends[0], alert=failed),))
    if attempt.claim.job.operation in _WANTED_STEPS:
        return noting_divergence(attempt, done, planned, ending)
    return ending


def _must_not_repeat(attempt: Attempt, planned: Planned) -> bool:
    """Return whether running the job twice could do harm. A second delete finds no object."""
    operation, stored = attempt.claim.job.operation, attempt.head.state.current
    if operation == "provision":
        return stored is not None and stored.tainted
    return operation in _WANTED_STEPS and planned.result.change is not None


def _is_reported(attempt: Attempt) -> bool:
    """Return whether the user hears of the job even if all went well."""
    operation = attempt.claim.job.operation
    if operation in ("delete", "forget"):
        return attempt.address.mode == "managed"
    return operation != "keep"


def _earlier_outcome(attempt: Attempt) -> Ending | None:
    """Return the job's ending if an attempt that was given up for dead has left one in state.

    Such an attempt may have answered since, or have left its intent open.
    """
    state, claim = attempt.head.state, attempt.claim
    if state.changed_by == jobs.changed_by(claim.lease.run, claim.job, failed=False):
        return Ending()
    if state.changed_by == jobs.changed_by(claim.lease.run, claim.job, failed=True):
        raise InfrastructureError(
            f"{attempt.address}: the job failed on a worker that had lost its lease. "
            "See `shadowplan history`, and plan again."
        )
    if state.open_creates:
        event = JobEvent(run=claim.lease.run, failure="an earlier create was never answered")
        error = InfrastructureError(f"{attempt.address}: {event.failure}.")
        ending = interrupted(claim, event, error, state.open_creates, sent=True)
        return replace(ending, guarded=True, intended=False)
    return None


def _found_gone(attempt: Attempt, effect: Effect) -> Ending:
    """Drop an object from state that was to be deleted, and that the plan found gone."""
    claim = attempt.claim
    event = EditEvent(run=claim.lease.run, reason="found gone", effect=effect)
    append = Append(
        stack=claim.lease.stack,
        address=claim.job.address,
        event=event,
        since=claim.head,
    )
    return Ending(appends=(append,))

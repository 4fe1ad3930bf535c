"""Apply jobs: one step of a saved change, and its effect on state."""

from typing import cast

from msgspec.structs import replace

from shadowplan.errors import InfrastructureError, StalePlanError
from shadowplan.fleet.drift.convergence import noting_divergence
from shadowplan.fleet.jobs.attempt import Attempt, Performed
from shadowplan.fleet.queue.claims import Ending
from shadowplan.fleet.recovery.interruptions import alert, interrupted
from shadowplan.journal.store import Append
from shadowplan.planning.model import Planned
from shadowplan.planning.tasks import applies
from shadowplan.planning.tasks.diffs import excused
from shadowplan.records.events import CURRENT, EditEvent, Effect, JobEvent


def make(attempt: Attempt) -> Ending:
    """Create, update, read or keep an object that the stack asks for."""
    address, planned = attempt.address, _planned(attempt)
    step, change = cast(applies.Step, attempt.claim.job.operation), planned.result.change
    if change is None:
        return _forget(attempt)
    if ending := _earlier_outcome(attempt):
        return ending
    room = _make_room(attempt, planned) if step == "create" else Effect()
    planner = attempt.run.applier
    task = applies.to_make(planner, address, planned, step)
    job = replace(task.job, recovering=step == "update" and attempt.claim.interruptions > 0)
    done = attempt.perform(task._replace(job=job), room)
    done = done._replace(result=excused(planner, address, done.result))
    made = done.result.object
    took_config = made is not None and (step == "create" or not done.result.errors)
    effect = Effect(
        objects=applies.made_objects(planner, planned, step, done.result),
        provider=planned.provider,
        applied=attempt.applied(job, done, planned.returned) if took_config else None,
        quiet=address.mode == "data" or (step == "keep" and planned.result.drift is None),
    )
    ending = _ending(attempt, done, effect, told=step != "keep")
    return ending if done.result.errors else noting_divergence(attempt, done, planned, ending)


def delete(attempt: Attempt) -> Ending:
    """Or forget."""
    address, planned = attempt.address, _planned(attempt)
    present = attempt.head.state.objects.get(attempt.slot)
    if present is None or planned.result.change is None:
        return Ending()
    task = applies.to_delete(attempt.run.applier, address, planned, attempt.slot, present)
    done = attempt.perform(
        task._replace(job=replace(task.job, recovering=attempt.claim.interruptions > 0))
    )
    effect = Effect(objects={attempt.slot: done.result.object})
    return _ending(attempt, done, effect, told=address.mode == "managed")


def provision(attempt: Attempt) -> Ending:
    stored = attempt.head.state.current
    if stored is None or not stored.tainted:
        return Ending()
    if ending := _earlier_outcome(attempt):
        return ending
    done = attempt.perform(
        applies.to_provision(attempt.run.applier, attempt.address, _planned(attempt), stored)
    )
    return _ending(
        attempt, done, Effect(objects={CURRENT: done.result.object or stored}), told=True
    )


def verify(attempt: Attempt) -> Ending:
    stored = attempt.head.state.current
    applies.verify_instance(attempt.run.applier, attempt.address, _planned(attempt), stored)
    return Ending()


def _planned(attempt: Attempt) -> Planned:
    run = attempt.run
    return run.journal.keyring.open(attempt.claim.given, run.context.plan_run, Planned)


def _ending(attempt: Attempt, done: Performed, effect: Effect, *, told: bool) -> Ending:
    if attempt.slot == CURRENT and effect.objects:
        effect = replace(effect, by=_mark(attempt, failed=bool(done.result.errors)))
    ending = attempt.ending(done, effect, told=told)
    if not done.result.errors:
        return ending
    failed = alert("apply-failed", attempt.claim, done.event)
    return replace(ending, appends=(replace(ending.appends[0], alert=failed),))


def _mark(attempt: Attempt, *, failed: bool) -> str:
    lease = attempt.claim.lease
    return f"{lease.run} {lease.job}{' failed' if failed else ''}"


def _earlier_outcome(attempt: Attempt) -> Ending | None:
    """An earlier attempt, given up for dead, may have answered since, or left its intent open."""
    state, claim = attempt.head.state, attempt.claim
    if state.changed_by == _mark(attempt, failed=False):
        return Ending()
    if state.changed_by == _mark(attempt, failed=True):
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


def _make_room(attempt: Attempt, planned: Planned) -> Effect:
    """A create must never take the place of an object that is not accounted for."""
    if attempt.head.state.current is None:
        return Effect()
    if not planned.vanished and planned.action != "create-delete":
        raise StalePlanError(f"{attempt.address} changed during the run. Plan again.")
    return Effect(objects={CURRENT: None} if planned.vanished else {})


def _forget(attempt: Attempt) -> Ending:
    """The object was to be deleted, and the plan found it gone."""
    lease = attempt.claim.lease
    event = EditEvent(
        run=lease.run, reason="found gone", effect=Effect(objects={attempt.slot: None})
    )
    address = attempt.claim.job.address
    append = Append(
        stack=lease.stack, address=address, event=event, secret=False, since=attempt.claim.head
    )
    return Ending(appends=(append,))

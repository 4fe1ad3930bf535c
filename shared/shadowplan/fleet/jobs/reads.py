"""Refresh and import jobs on a worker: `planning.jobs` reads, and this stores what was found."""

from msgspec.structs import replace

from shadowplan.errors import InputError
from shadowplan.fleet.drift.tracking import known_drift, note_read
from shadowplan.fleet.jobs import max_age
from shadowplan.fleet.jobs.attempt import Attempt
from shadowplan.fleet.jobs.performer import LivePerformer
from shadowplan.fleet.queue.claims import Ending
from shadowplan.lifecycle.jobs import ImportJob
from shadowplan.planning import jobs
from shadowplan.records.events import CURRENT, Effect, Intent


def refresh(attempt: Attempt) -> Ending:
    """Read one object again, store it if it changed, and note its drift."""
    run, address, state = attempt.run, attempt.address, attempt.head.state
    applied, recorded_setup = state.applied, None
    if applied and state.recorded and state.provider:
        recorded_setup = run.world.recorded_setup(state.provider, applied)
    performer = LivePerformer(attempt)
    outcome = jobs.refresh_object(run.planner, attempt.claim.job, state, performer, recorded_setup)
    if outcome.task is None:
        return Ending()
    done, read, effect = performer.performed, outcome.planned, outcome.effect
    if read is None:
        return replace(attempt.ending(done), writes=(max_age.forgetting(run, str(address)),))
    plan = done.result.change
    is_converged = applied and applied.returned and plan and plan.action == "no-op"
    if effect is None and applied and is_converged and not run.request.refresh_only:
        effect = Effect(applied=replace(applied, returned=None))
    # A late answer may land meanwhile, and what was read before it must not overwrite it.
    ending = replace(attempt.ending(done, effect), guarded=effect is not None)
    is_current_object = attempt.slot == CURRENT and address.mode == "managed"
    if is_current_object and not state.recorded:
        mark = max_age.after_read(run, str(address), state, done.provider, done.result)
        ending = replace(ending, writes=(mark,))
    # A watch stores nothing, so a provider that is configured from this finds it among the results.
    feeds_a_provider = address.config in run.planner.provider_inputs
    is_needed = feeds_a_provider or run.request.refresh_only
    if not (read.result.drift or is_needed or known_drift(run, str(address))):
        return ending
    if is_current_object and not run.context.brings_other_inputs:
        read = replace(read, drifted=note_read(run, read, state, plan))
    writes = run.runs.planned_writes(run.id, attempt.claim.lease.job, read)
    return replace(ending, writes=(*ending.writes, *writes))


def adopt(attempt: Attempt) -> Ending:
    """Import an object, or take it as the answer to a create whose outcome was unknown."""
    run, address, state = attempt.run, attempt.address, attempt.head.state
    if run.request.kind == "resolve":
        require_doubt(str(address), state.open_creates)
    elif state.open_creates:
        raise InputError(f"The outcome of {address} is unknown. Use `shadowplan resolve --id`.")
    elif state.current:
        raise InputError(
            f"{address} already has an object. To import another, `shadowplan state rm` it first."
        )
    performer = LivePerformer(attempt)
    outcome = jobs.import_object(run.planner, attempt.claim.job, state, performer)
    done = performer.performed
    if outcome.effect is None:
        return attempt.ending(done)
    assert outcome.task and isinstance(outcome.task.job, ImportJob)
    effect = replace(outcome.effect, applied=attempt.applied(outcome.task.job, done))
    return replace(attempt.ending(done, effect, told=True), guarded=True)


def require_doubt(address: str, open_creates: dict[str, Intent]) -> None:
    if not open_creates:
        raise InputError(
            f"The outcome of {address} is not unknown, so there is nothing to resolve. "
            "`shadowplan status` lists those that are."
        )

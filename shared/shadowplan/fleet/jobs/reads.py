"""Refresh and import jobs."""

import os

from msgspec.structs import replace

from shadowplan.errors import InputError
from shadowplan.fleet import trust
from shadowplan.fleet.drift.tracking import known_drift, note_read
from shadowplan.fleet.jobs.attempt import Attempt
from shadowplan.fleet.queue.claims import Ending
from shadowplan.fleet.recovery.delivery import same_remote_object
from shadowplan.lifecycle.jobs import StoredObject
from shadowplan.planning.evaluation.bodies import setup_of
from shadowplan.planning.tasks import reads
from shadowplan.records.events import CURRENT, Effect, Intent


def refresh(attempt: Attempt) -> Ending:
    run, address, state = attempt.run, attempt.address, attempt.head.state
    stored, ref, applied = state.objects.get(attempt.slot), state.provider, state.applied
    asked = ref and reads.to_refresh(run.planner, ref, address, attempt.slot, state)
    if not ref or not asked:
        return Ending()
    (job, schema), watching = asked, run.request.background
    if applied and state.recorded:
        provider = run.world.recorded_provider(ref, applied)
    else:
        provider = run.world.provider(setup_of(run.planner.prior, ref))
    done = attempt.perform_with(job, provider, schema)
    if done.result.errors:
        return replace(attempt.ending(done), writes=(trust.forgetting(run, str(address)),))
    found, plan = done.result.object, done.result.change
    drift = done.result.drift if address.mode == "managed" else None
    effect = None
    if not watching and found != stored:
        effect = Effect(objects={attempt.slot: found}, quiet=drift is None)
    elif applied and applied.returned and plan and plan.action == "no-op":
        effect = Effect(applied=replace(applied, returned=None))
    # A late answer may land meanwhile, and what was read before it must not overwrite it.
    ending = replace(attempt.ending(done, effect), guarded=effect is not None)
    if attempt.slot == CURRENT and address.mode == "managed" and not state.recorded:
        mark = trust.after_read(run, str(address), state, provider, done.result)
        ending = replace(ending, writes=(mark,))
    # A watch stores nothing, so a provider that is configured from this finds it among the results.
    feeds_a_provider = address.config in run.planner.provider_inputs
    if not (drift or feeds_a_provider or known_drift(run, str(address))):
        return ending
    read = reads.found_by(ref, address, attempt.slot, state, schema, done.result)
    if attempt.slot == CURRENT and address.mode == "managed":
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
    resource, task = (
        run.config.resources.get(address.config),
        reads.to_import(run.planner, address, state),
    )
    job, ref, done = task.job, task.setup.ref, attempt.perform(task)
    found = done.result.object
    if found is None or done.result.errors:
        return attempt.ending(done)
    if (
        state.open_creates
        and resource
        and any(one.when == "create" for one in resource.provisioners)
    ):
        found = replace(found, tainted=True)  # Its provisioners never ran.
    objects: dict[str, StoredObject | None] = {CURRENT: found}
    if state.current and not same_remote_object(state.current, found):
        objects[os.urandom(4).hex()] = state.current
    closed: dict[str, Intent | None] = dict.fromkeys(state.open_creates)
    effect = Effect(
        objects=objects, intents=closed, provider=ref, applied=attempt.applied(job, done)
    )
    return replace(attempt.ending(done, effect, told=True), guarded=True)


def require_doubt(address: str, open_creates: dict[str, Intent]) -> None:
    if not open_creates:
        raise InputError(
            f"The outcome of {address} is not unknown, so there is nothing to resolve. "
            "`shadowplan status` lists those that are."
        )

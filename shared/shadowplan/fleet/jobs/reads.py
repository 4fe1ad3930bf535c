"""Refresh and import jobs."""

import os

from msgspec.structs import replace

from shadowplan.errors import InputError
from shadowplan.fleet.drift.tracking import known_drift, note_read
from shadowplan.fleet.jobs.attempt import Attempt
from shadowplan.fleet.queue.claims import Ending
from shadowplan.fleet.queue.model import Planned
from shadowplan.fleet.recovery.delivery import same_remote_object
from shadowplan.journal.events import CURRENT, Effect, Intent
from shadowplan.lifecycle.jobs import ImportJob, Lifecycle, RefreshJob, Result, StoredObject


def refresh(attempt: Attempt) -> Ending:
    scope, address, state = attempt.scope, attempt.address, attempt.head.state
    stored, ref, applied = state.objects.get(attempt.slot), state.provider, state.applied
    if stored is None or ref is None:
        return Ending()
    schema = scope.schema(ref, address)
    if applied and state.recorded:
        provider = scope.recorded_provider(ref, applied)
    else:
        provider = scope.provider(ref, "early")
    # A config is encoded under its schema, so it is no use to a build with another.
    config = applied.config if applied and applied.schema == schema.digest else None
    if address.mode == "data" and config is None:
        return Ending()
    watching = scope.request.background
    planning = watching and attempt.slot == CURRENT and address.mode == "managed"
    job = RefreshJob(
        subject=scope.subject(ref, address),
        stored=stored,
        deposed=attempt.slot,
        config=config if planning or address.mode == "data" else None,
        replan=planning and config is not None,
        lifecycle=applied.lifecycle if applied else Lifecycle(),
    )
    done = attempt.perform(job, provider, schema)
    if done.result.errors:
        return attempt.ending(done)
    found, plan = done.result.object, done.result.change
    drift = done.result.drift if address.mode == "managed" else None
    effect = None
    if not watching and found != stored:
        effect = Effect(objects={attempt.slot: found}, quiet=drift is None)
    elif applied and applied.returned and plan and plan.action == "no-op":
        effect = Effect(applied=replace(applied, returned=None))
    # A late answer may land meanwhile, and what was read before it must not overwrite it.
    ending = replace(attempt.ending(done, effect), guarded=effect is not None)
    # A watch stores nothing, so a provider that is configured from this finds it among the results.
    feeds_a_provider = str(address.config) in scope.provider_inputs
    if not (drift or feeds_a_provider or known_drift(scope, str(address))):
        return ending
    read = Planned(
        address=str(address),
        slot=attempt.slot,
        provider=ref,
        schema=schema.digest,
        result=Result(object=found, drift=drift),
        version=state.version,
    )
    if attempt.slot == CURRENT and address.mode == "managed":
        read = replace(read, drifted=note_read(scope, read, state, plan))
    return replace(
        ending, writes=scope.runs.planned_writes(scope.run, attempt.claim.lease.job, read)
    )


def adopt(attempt: Attempt) -> Ending:
    """Import an object, or take it as the answer to a create whose outcome was unknown."""
    scope, address, state = attempt.scope, attempt.address, attempt.head.state
    if scope.request.kind == "resolve":
        require_doubt(str(address), state.open_creates)
    elif state.open_creates:
        raise InputError(f"The outcome of {address} is unknown. Use `shadowplan resolve --id`.")
    elif state.current:
        raise InputError(
            f"{address} already has an object. To import another, `shadowplan state rm` it first."
        )
    resource = scope.resources.get(str(address.config))
    ref = resource.provider if resource else state.provider
    assert ref and scope.request.import_id is not None
    schema = scope.schema(ref, address)
    job = ImportJob(
        subject=scope.subject(ref, address),
        id=scope.request.import_id,
        config=scope.evaluator("stored").config(resource, address.key, schema.block)
        if resource
        else None,
        lifecycle=resource.lifecycle if resource else Lifecycle(),
        dependencies=scope.ancestry.of(str(address.config)),
    )
    done = attempt.perform(job, scope.provider(ref, "early"), schema)
    found = done.result.object
    if found is None or done.result.errors:
        return attempt.ending(done)
    if state.open_creates and resource and resource.provisions("create"):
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

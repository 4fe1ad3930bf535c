"""Diff jobs: gathering what the engine needs to plan one object, and saving what it planned."""

from msgspec.structs import replace

from shadowplan.addresses import Address, parse_address
from shadowplan.fleet.drift.convergence import returned_diff
from shadowplan.fleet.jobs.attempt import Attempt, Performed
from shadowplan.fleet.queue.claims import Ending
from shadowplan.fleet.queue.model import Planned, failure_report
from shadowplan.fleet.queue.states import JobStatus
from shadowplan.fleet.recovery.interruptions import outcome_unknown
from shadowplan.fleet.scope import Scope, View
from shadowplan.journal.events import CURRENT, InstanceState
from shadowplan.lifecycle.jobs import (
    REPLACEMENTS,
    Change,
    DiffJob,
    Lifecycle,
    Marked,
    Result,
    StoredObject,
)
from shadowplan.lifecycle.objects import read_object
from shadowplan.stack.model import Resource
from shadowplan.stack.problems import Problems
from shadowplan.values.paths import lookup
from shadowplan.values.schema import Schema
from shadowplan.values.types import Path
from shadowplan.values.value import is_known


def diff(attempt: Attempt) -> Ending:
    scope, address, job_id = attempt.scope, attempt.address, attempt.claim.lease.job
    moved_from = scope.context.moved_from.get(str(address), "")
    state = scope.journal.head(scope.name, moved_from).state if moved_from else attempt.head.state
    if state.open_creates:
        error = outcome_unknown(scope.name, moved_from or str(address))
        # If its siblings moved without it, it could never follow them.
        status: JobStatus = "failed" if moved_from else "held"
        return Ending(status=status, report=failure_report(job_id, error, status))
    resource = scope.resources.get(str(address.config))
    wanted = resource if _is_wanted(scope, resource, address, attempt.slot) else None
    reread = resource if resource and _feeds_a_provider(scope, resource, address) else None
    declared = wanted or reread
    ref = declared.provider if declared else state.provider
    if ref is None:
        return Ending()
    schema = scope.schema(ref, address)
    job = DiffJob(
        subject=scope.subject(ref, address),
        stored=state.objects.get(attempt.slot),
        deposed=attempt.slot,
        lifecycle=resource.lifecycle if resource and not attempt.slot else Lifecycle(),
        refresh=scope.request.refresh,
        hooks=bool(scope.plugins.hooks),
    )
    if wanted:
        job = _with_config(job, scope, wanted, address, schema)
    elif reread:
        job = _with_fresh_read(job, scope, reread, address, schema)
    elif attempt.slot == CURRENT:
        job = _as_destroy(job, scope, resource, address, schema)
    doomed = scope.request.destroy and scope.targets.dooms(address, state)
    spared = _builds_nothing(scope) and not doomed
    if spared and job.config is None:
        return Ending()
    view: View = "early" if _builds_nothing(scope) else "planned"
    digest = config_digest(scope, job.config)
    question = (ref, address.mode, address.type, digest)
    if question in scope.validated:
        job = replace(job, validated=True)
    done = attempt.perform(job, scope.provider(ref, view), schema)
    if job.config and address.mode == "managed" and not done.result.diagnostics:
        scope.validated.add(question)
    ending = attempt.ending(done)
    if done.result.errors:
        return ending
    result = replace(done.result, diagnostics=())
    if resource and result.object and address.mode == "managed" and attempt.slot == CURRENT:
        result = replace(result, object=_as_configured(scope, job, result, result.object))
    planned = Planned(
        address=str(address),
        slot=attempt.slot,
        provider=ref,
        schema=schema.digest,
        result=result,
        version=state.version,
        moved_from=moved_from,
        config_digest=digest,
        vanished=job.stored is not None and done.result.object is None,
        returned=returned_diff(attempt, job, done, state),
        settled=_is_settled(attempt, job, done._replace(result=result), state),
    )
    if reread and job.config:
        planned = _read_then_forgotten(planned, doomed=doomed)
    return replace(ending, writes=scope.runs.planned_writes(scope.run, job_id, planned))


def config_digest(scope: Scope, config: Marked | None) -> str:
    return scope.journal.keyring.digest(config.value) if config else ""


def _is_wanted(scope: Scope, resource: Resource | None, address: Address, slot: str) -> bool:
    if resource is None or slot != CURRENT or _builds_nothing(scope):
        return False
    return address.key in scope.keys(str(address.config))


def _with_config(
    job: DiffJob, scope: Scope, resource: Resource, address: Address, schema: Schema
) -> DiffJob:
    evaluator = scope.evaluator("planned")
    reason = ""
    if any(_triggers(scope, *one) for one in evaluator.triggers(resource, address.key)):
        reason = "replace_by_triggers"
    elif job.subject.address in scope.request.replace:
        reason = "replace_by_request"
    return replace(
        job,
        config=evaluator.config(resource, address.key, schema.block),
        replace_reason=reason,
        dependency_pending=any(map(scope.has_pending_change, resource.waits_for)),
        provisioners=evaluator.provisioners(resource, address.key, "create", None)
        + evaluator.provisioners(resource, address.key, "destroy", None),
    )


def _builds_nothing(scope: Scope) -> bool:
    """Such a run reads only the data sources that its providers are configured from."""
    return scope.request.destroy or scope.request.kind == "import"


def _feeds_a_provider(scope: Scope, resource: Resource, address: Address) -> bool:
    reads = _builds_nothing(scope) and scope.request.refresh and address.mode == "data"
    if not reads or str(address.config) not in scope.provider_inputs:
        return False
    return address.key in (scope.evaluator("early").expand(resource, Problems()) or ())


def _with_fresh_read(
    job: DiffJob, scope: Scope, resource: Resource, address: Address, schema: Schema
) -> DiffJob:
    """If what it refers to is gone already, the last answer has to do."""
    config = scope.evaluator("early").config(resource, address.key, schema.block)
    return replace(job, config=config) if is_known(schema.codec.decode(config.value)) else job


def _read_then_forgotten(planned: Planned, *, doomed: bool) -> Planned:
    assert planned.result.change
    change = Change(action="delete", before=planned.result.change.after)
    result = replace(planned.result, change=change) if doomed else planned.result
    return replace(planned, result=result, settled=not doomed)


def _as_configured(scope: Scope, job: DiffJob, result: Result, found: StoredObject) -> StoredObject:
    """Until it is changed, an object needs what it did before and what the stack now says."""
    if job.config is None and not scope.request.destroy:
        return found
    needs = scope.ancestry.of(str(parse_address(job.subject.address).config))
    if result.change is None or result.change.action != "no-op":
        needs = tuple(sorted({*found.dependencies, *(needs if job.refresh else ())}))
    goes_last = job.lifecycle.create_before_destroy
    return replace(found, dependencies=needs, create_before_destroy=goes_last)


def _as_destroy(
    job: DiffJob, scope: Scope, resource: Resource | None, address: Address, schema: Schema
) -> DiffJob:
    if resource and job.stored and resource.provisions("destroy"):
        own = read_object(job.stored, schema)
        steps = scope.evaluator("stored").provisioners(resource, address.key, "destroy", own)
        job = replace(job, provisioners=steps)
    if scope.request.destroy:
        return job
    if resource is None:
        moved = job.subject.address in scope.context.moved_from
        reason = "no_move_target" if moved else "no_resource_config"
    elif resource.repetition == "count" and isinstance(address.key, int):
        reason = "count_index"
    elif resource.repetition == "for_each" and isinstance(address.key, str):
        reason = "each_key"
    else:
        reason = "wrong_repetition"
    return replace(job, delete_reason=f"delete_because_{reason}")


def _triggers(scope: Scope, address: Address, whole: bool, path: Path) -> bool:
    plans = scope.plans(str(address.config))
    named = plans.values() if whole else [plans[address.key]] if address.key in plans else []
    for planned in named:
        change = planned.result.change
        if change is None or change.action not in ("update", *REPLACEMENTS):
            continue
        if not path:
            return True
        codec = scope.schema(planned.provider, address).codec
        before, after = (lookup(codec.decode(m.value), path) for m in (change.before, change.after))
        if before != after or not is_known(after):
            return True
    return False


def _is_settled(attempt: Attempt, job: DiffJob, done: Performed, state: InstanceState) -> bool:
    change, found = done.result.change, done.result.object
    if change is None or found is None:
        return change is None and job.stored is None
    return (
        change.action == "no-op"
        and found == state.current
        and state.provider == done.provider.ref
        and state.applied == attempt.applied(job, done)
    )
